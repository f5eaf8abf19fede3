"""Requests, and how users' values get into them: encoded, never pasted."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, time
from typing import Any
from urllib.parse import parse_qsl, quote, unquote_plus, urlencode

import httpx

from headrace.connectors.http.options import RequestOptions
from headrace.connectors.mappings import as_mapping, decode_exactly, encode_exactly
from headrace.flow.errors import UsageError, excerpt
from headrace.flow.names import require

_PLACEHOLDER = re.compile(r"\{(\w[\w .@-]*)\}")
_PARTS = re.compile(r"(https?://)([^/?#]*@)?([^/?#]+)([^?#]*)([^#]*).*", re.DOTALL)
_FORM_TEXT = re.compile(r"[\w.%\[\]-]+=\S*")
_FORM = "application/x-www-form-urlencoded"


@dataclass(frozen=True, repr=False)
class Request:
    method: str
    url: httpx.URL
    body: Any = None

    def with_params(self, params: Mapping[str, Any]) -> Request:
        """A name that begins with / is a JSON Pointer into the body."""
        body = self.body
        for pointer in (name for name in params if name.startswith("/")):
            body = _with_member(_structured(body), steps_of(pointer), params[pointer])
        in_query = {name: value for name, value in params.items() if not name.startswith("/")}
        return replace(self, url=with_query(self.url, in_query), body=body)

    def param(self, name: str) -> Any:
        if not name.startswith("/"):
            return self.url.params.get(name)
        found = _structured(self.body)
        for step in steps_of(name):
            found = found.get(step) if isinstance(found, Mapping) else None
        return found

    def content(self, content_type: str) -> bytes | None:
        if self.body is None or isinstance(self.body, bytes):
            return self.body
        if isinstance(self.body, str):
            return self.body.encode()
        if content_type.startswith(_FORM):
            return _query_string(self.body).encode()
        return encode_exactly(self.body)


@dataclass(frozen=True, repr=False)
class Template:
    """A request whose URL may have placeholders."""

    method: str
    origin: str
    path: str
    query_string: str
    query: Mapping[str, Any]
    body: Any
    name: str
    """For messages: the URL without its user and its query."""

    @staticmethod
    def of(url: str, options: RequestOptions, body: Any) -> Template:
        found = _PARTS.fullmatch(url.strip())
        if not found:
            raise UsageError("a URL begins with http:// or https://, and then its host")
        scheme, user, host, path, query = found.groups("")
        if _PLACEHOLDER.search(host):
            raise UsageError("a URL's host cannot be a placeholder, since credentials go there")
        try:
            encode_exactly(None if isinstance(body, bytes) else body)
        except TypeError as error:
            raise UsageError(f"body cannot be sent as JSON: {error}") from None
        method = (options.method or ("GET" if body is None else "POST")).upper()
        origin = scheme + user + host
        parsed(origin)
        return Template(method, origin, path, query, options.query, body, scheme + host + path)

    def placeholders(self) -> list[str]:
        """Those of the URL, and the values of the query and the body that are nothing but one."""
        names = _PLACEHOLDER.findall(self.path + self.query_string)
        _filled([self.query, self.body], names.append)
        return list(dict.fromkeys(names))

    def home(self) -> httpx.URL:
        """The origin, with the parameters that are the same for each row."""
        url = with_query(parsed(self.origin + self.query_string), self.query)
        return with_query(url, {n: None for n, text in pairs_of(url) if _PLACEHOLDER.search(text)})

    def request(self, values: Mapping[str, Any]) -> Request:
        def encoded(found: re.Match[str]) -> str:
            value = values[require(found[1], values, "value", "values or the run's inputs")]
            if value is None:
                raise UsageError(f"{found[0]} has no value")
            return quote(text_of(value), safe="")

        segments = self.path.split("/")
        filled = [_PLACEHOLDER.sub(encoded, segment) for segment in segments]
        for before, after in zip(segments, filled, strict=True):
            # No spelling of these keeps a server from taking them for another path.
            if after != before and after in ("", ".", ".."):
                raise UsageError(f"{after!r} cannot stand for {before} in a URL's path")
        url = parsed(self.origin + "/".join(filled) + _PLACEHOLDER.sub(encoded, self.query_string))
        return Request(self.method, with_query(url, self.query), self.body)

    def request_for(self, texts: Mapping[str, Any], as_json: Mapping[str, Any]) -> Request:
        """With the placeholders of the query and the body filled too."""
        query, body = _filled(self.query, texts.get), _filled(self.body, as_json.get)
        return replace(self, query=query, body=body).request(texts)


def parsed(url: str) -> httpx.URL:
    try:
        found = httpx.URL(url)
        if found.scheme in ("http", "https") and found.host and (found.port or 0) < 1 << 16:
            return found
    except (httpx.InvalidURL, UnicodeError):
        pass
    # It is not shown: what makes it invalid is often a password.
    raise UsageError("the URL is not valid. In a password, write / as %2F, ? as %3F and # as %23")


def text_of(value: Any) -> str:
    if isinstance(value, Mapping | list):
        return encode_exactly(value).decode()
    if isinstance(value, bool):
        return str(value).lower()
    return value.isoformat() if isinstance(value, date | time) else str(value)


def steps_of(pointer: str) -> list[str]:
    steps = pointer.removeprefix("/").split("/") if pointer else []
    return [step.replace("~1", "/").replace("~0", "~") for step in steps]


def pairs_of(url: httpx.URL) -> list[tuple[str, str]]:
    return parse_qsl(url.query.decode(), keep_blank_values=True)


def with_query(url: httpx.URL, params: Mapping[str, Any]) -> httpx.URL:
    """None takes a parameter away. The others keep their spelling, which a signature may cover."""
    if not params:
        return url
    pairs = url.query.decode().split("&")
    kept = [pair for pair in pairs if unquote_plus(pair.partition("=")[0]) not in params]
    query = "&".join(filter(None, [*kept, _query_string(params)]))
    try:
        return url.copy_with(query=query.encode() or None)
    except httpx.InvalidURL:
        raise UsageError("the query is too long for a URL. Send it as a body") from None


def _query_string(params: Mapping[str, Any]) -> str:
    pairs = [
        (name, text_of(value))
        for name, values in params.items()
        for value in (values if isinstance(values, list | tuple) else [values])
        if value is not None
    ]
    return urlencode(pairs, quote_via=quote)


def _filled(value: Any, fill: Callable[[str], Any]) -> Any:
    if isinstance(value, Mapping):
        return {key: _filled(member, fill) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_filled(element, fill) for element in value]
    found = _PLACEHOLDER.fullmatch(value) if isinstance(value, str) else None
    return fill(found[1]) if found else value


def members_in(body: Any) -> Any:
    """A body that is text, as the JSON or the form that it spells. Any other stays as it is."""
    text = body.decode(errors="replace") if isinstance(body, bytes) else body
    if not isinstance(text, str):
        return body
    with suppress(ValueError):
        return decode_exactly(text)
    return as_mapping("body", text) if _FORM_TEXT.fullmatch(text) else text


def _structured(body: Any) -> Any:
    try:
        found = decode_exactly(body) if isinstance(body, str | bytes) else body
    except ValueError:
        found = None
    if not isinstance(found, Mapping):
        raise UsageError("a parameter that begins with / needs a body that is a JSON object")
    return found


def _with_member(target: Any, steps: list[str], value: Any) -> Any:
    if not steps:
        return value
    if not isinstance(target, Mapping):
        raise UsageError(f"the body has no object to put {excerpt(steps[0])} into")
    return {**target, steps[0]: _with_member(target.get(steps[0], {}), steps[1:], value)}
