"""What a request carries to its own origin, and to no other."""

from __future__ import annotations

import math
import threading
import time
from base64 import b64encode
from collections.abc import Callable
from urllib.parse import quote_plus

import httpx
import msgspec

from headrace.connectors.http.options import SHORTEST_KEY, ClientAuth, RequestOptions
from headrace.connectors.http.requests import Request, Template, pairs_of, with_query
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, UsageError
from headrace.flow.secrets import is_credential, masks, passwords_in

_SHARE_OF_LIFETIME = 0.9

Post = Callable[[Request, RequestOptions, str], bytes]
"""Sends a request that has options and a name of its own, and gives the body of its reply."""


class Credentials:
    def __init__(self, home: httpx.URL, options: RequestOptions, post: Post, context: Context):
        self._home, self._options, self._post, self._context = home, options, post, context
        self._headers = dict(options.headers)
        self._params = {name: value for name, value in pairs_of(home) if is_credential(name)}
        self._lock, self._expires = threading.Lock(), 0.0
        self._secrets = options.secrets | passwords_in(options.token_url or "")
        self._hide(*self._params.values(), home.password or home.username)
        if home.userinfo and (options.user or options.token_url or options.token):
            raise UsageError("the URL has a user, and other credentials are given as well")
        if options.token:
            self._headers["authorization"] = f"Bearer {options.token.strip()}"
        elif options.user is not None or home.userinfo:
            pair = f"{options.user or home.username}:{options.password or home.password}"
            self._hide(encoded := b64encode(pair.encode()).decode())
            self._headers["authorization"] = f"Basic {encoded}"
        if options.api_key and options.api_key_param:
            self._params[options.api_key_param] = options.api_key.strip()
        elif options.api_key:
            self._headers[options.api_key_header.lower()] = options.api_key.strip()

    def belong_at(self, url: httpx.URL) -> bool:
        home = self._home
        is_same = (url.scheme, url.port) == (home.scheme, home.port)
        is_upgrade = url.scheme == "https" and url.port is None and home.port is None
        return url.host == home.host and (is_same or is_upgrade)

    def applied(self, url: httpx.URL) -> tuple[httpx.URL, dict[str, str]]:
        """The URL to ask for, and its headers."""
        url = url.copy_with(userinfo=b"") if url.userinfo else url
        if not self.belong_at(url):
            # A server may repeat our key in the link that it gives.
            repeated = {name: None for name, value in pairs_of(url) if value in self._secrets}
            accept = {name: value for name, value in self._headers.items() if name == "accept"}
            return with_query(url, repeated), accept
        if self._options.token_url:
            with self._lock:
                if time.monotonic() >= self._expires:
                    self._get_token(self._options.token_url)
        absent = {name: value for name, value in self._params.items() if name not in url.params}
        return with_query(url, absent), dict(self._headers)

    def renew(self, refused: dict[str, str]) -> bool:
        """Whether another token can be had than the one in these headers."""
        with self._lock:
            if refused.get("authorization") == self._headers.get("authorization"):
                self._expires = 0.0
        return bool(self._options.token_url) and "authorization" in refused

    def mask(self, text: str) -> str:
        """For what a server says, which may quote any part of the request."""
        values = (value for _, value in pairs_of(self._home))
        suspects = masks(value for value in values if len(value) >= SHORTEST_KEY)
        return self._context.but(secrets=suspects | self._context.secrets).mask(text)

    def _hide(self, *secrets: str) -> None:
        self._secrets = self._secrets | masks(filter(None, secrets))
        self._context.secrets.update(self._secrets | self._context.secrets)

    def _get_token(self, url: str) -> None:
        """The client credentials grant of RFC 6749, section 4.4."""
        given = self._options
        client = {"client_id": given.client_id or "", "client_secret": given.client_secret or ""}
        form = {
            "grant_type": "client_credentials",
            "scope": given.scope,
            "audience": given.audience,
        }
        user, password = map(quote_plus, client.values())
        in_body = given.client_auth is ClientAuth.BODY
        options = RequestOptions(
            headers={
                "accept": "application/json",
                "content-type": "application/x-www-form-urlencoded",
            },
            user=None if in_body else user,
            password=None if in_body else password,
            timeout=given.timeout,
            retries=given.retries,
            retry_delay=given.retry_delay,
            max_wait=given.max_wait,
        )
        template, asked = (
            Template.of(url, options, form | client if in_body else form),
            time.monotonic(),
        )
        reply = self._post(template.request({}), options, template.name)
        try:
            grant = msgspec.json.decode(reply, type=_Grant, strict=False)
        except ValueError:
            raise HeadraceError(f"{template.name} gave no access_token as JSON") from None
        self._hide(grant.access_token)
        if not grant.access_token.isprintable():
            raise HeadraceError(f"{template.name} gave an access_token that no header can hold")
        self._headers["authorization"] = f"Bearer {grant.access_token}"
        self._expires = asked + _SHARE_OF_LIFETIME * (grant.expires_in or math.inf)


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float | None = None
