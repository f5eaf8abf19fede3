"""Sends a request until it has a whole reply: retries, throttling, redirects and credentials."""

from __future__ import annotations

import logging
import random
import re
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from email.utils import formatdate, mktime_tz, parsedate_tz
from functools import partial
from queue import Empty, SimpleQueue
from typing import Self, TypeVar
from urllib.parse import urljoin

import httpx

from headrace.connectors.files.source import Bytes
from headrace.connectors.http.connections import Connections
from headrace.connectors.http.credentials import Credentials
from headrace.connectors.http.options import RequestOptions
from headrace.connectors.http.requests import Request, parsed
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.flow.pace import RateLimit
from headrace.flow.scope import Job, Scope

T = TypeVar("T")

MOST_REDIRECTS = 10

_TRANSIENT = {408, 425, 429, 500, 502, 503, 504, *range(520, 525)}
_REDIRECTS = {301, 302, 303, 307, 308}
_KEEP_THE_METHOD = {307, 308}
_WHOLE_URL = ("http://", "https://")
_LONGEST_BACKOFF = 30
_NOTICEABLE_SECONDS = 2
_SECONDS = re.compile("[0-9]{1,10}")
_A_MOMENT = 10**9  # more seconds than this count from 1970
_HEAD_BYTES = 64 << 10
_QUOTED_CHARACTERS = 300
_HTML = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:<[?!][^>]*>\s*)*?<(?:!doctype\s+)?html[\s>]", re.I)

_may_block: ContextVar[bool] = ContextVar("headrace_abandonable", default=False)


class StatusError(HeadraceError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True, repr=False)
class Reply:
    status: int
    headers: httpx.Headers
    url: httpx.URL
    data: Bytes

    def head(self) -> bytes:
        with self.data.reader() as file:
            return file.read(_HEAD_BYTES)

    @property
    def is_html(self) -> bool:
        return bool(_HTML.match(self.head()))


class Client:
    """For many threads at once. Leaving its context stops all their waits."""

    def __init__(self, home: httpx.URL, options: RequestOptions, context: Context) -> None:
        self.context = context.but(scope=Scope(context.scope))
        self._options = options
        self._credentials = Credentials(home, options, self._post, self.context)
        self.mask = self._credentials.mask
        self._limit = RateLimit(options.rate) if options.rate else None
        self._quiet_until = 0.0
        self._connections = Connections(options.timeout, self.context.scope)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._connections.close()

    def stop(self) -> None:
        self.context.scope.cancel()

    def send(
        self, request: Request, name: str, *, delivery: Mapping[str, str] | None = None
    ) -> Reply:
        """A reply of status 2xx. `delivery` has the headers of a request that carries rows."""
        tries, may_renew = 0, True
        while True:
            tries, told = tries + 1, None
            try:
                reply, sent = self._followed(request, name, delivery)
            except httpx.TransportError as error:
                status, problem = 0, f"{name} {self._trouble(error)}"
                is_transient = not _is_about_a_certificate(error)
            else:
                if 200 <= (status := reply.status) < 300:
                    return reply
                if status == 401 and may_renew and self._credentials.renew(sent):
                    tries, may_renew = tries - 1, False
                    continue
                told, problem = _retry_after(reply.headers), f"{name} {self._refusal(reply)}"
                # 409 says that an earlier try with this idempotency key is still at work.
                is_at_work = status == 409 and delivery is not None and tries > 1
                is_throttled = status == 403 and told is not None
                is_transient = status in _TRANSIENT or is_at_work or is_throttled
            if not is_transient or tries > self._options.retries:
                raise StatusError(problem + f" (after {tries} tries)" * (tries > 1), status)
            may_renew = True
            self._back_off(tries, told, problem)

    def abandonable(self, work: Callable[[], T]) -> T:
        """In a thread of its own, since nothing wakes one that waits for a socket.

        Each request gets one, unless all of them are made inside such work.
        """
        if _may_block.get():
            return work()

        def marked() -> T:
            _may_block.set(True)
            return work()

        scope, changes = self.context.scope, SimpleQueue[None]()
        wake = partial(changes.put, None)
        job = Job(marked, "headrace-request", then=wake)
        with scope.watching(wake):
            while not job.done:
                scope.raise_if_cancelled()
                with suppress(Empty):
                    changes.get(timeout=0.25)
        result: T = job.result()
        return result

    def quote(self, said: bytes | str) -> str:
        """What a server says, fit for a message."""
        text = self.mask(said if isinstance(said, str) else said.decode(errors="replace"))
        text = " ".join(text.split())
        return text if len(text) <= _QUOTED_CHARACTERS else f"{text[:_QUOTED_CHARACTERS]}…"

    def led_to(self, request: Request, base: httpx.URL, link: str, name: str) -> Request:
        try:
            url = parsed(link if link.startswith(_WHOLE_URL) else urljoin(str(base), link))
        except ValueError:
            raise HeadraceError(f"{name} points to something that is no HTTP URL") from None
        if request.body is not None and not self._credentials.belong_at(url):
            raise HeadraceError(
                f"{name} points to {_origin(url)}, and a body is not sent to another origin"
            )
        return replace(request, url=url)

    def _back_off(self, tries: int, told: float | None, problem: str) -> None:
        if told is not None and told > self._options.max_wait:
            raise HeadraceError(f"{problem}. It asks for {told:,.0f} s, which is over max_wait")
        delay = min(self._options.retry_delay * 2 ** min(tries - 1, 30), _LONGEST_BACKOFF)
        self._quiet_until = max(self._quiet_until, time.monotonic() + (told or 0))
        self.context.count("retries")
        wait = max(delay, told or 0)
        level = logging.INFO if wait >= _NOTICEABLE_SECONDS else logging.DEBUG
        self.context.log.log(level, "%s. Trying again in %.0f s", problem, wait)
        self.context.sleep(delay * random.uniform(0.75, 1))

    def _followed(
        self, request: Request, name: str, delivery: Mapping[str, str] | None
    ) -> tuple[Reply, dict[str, str]]:
        for _ in range(MOST_REDIRECTS + 1):
            self._wait_for_turn()
            url, headers = self._credentials.applied(request.url)
            prepared = self._prepared(request, url, {**(delivery or {}), **headers})
            reply = self.abandonable(partial(self._exchange, prepared, name))
            if reply.status not in _REDIRECTS or "location" not in reply.headers:
                return reply, headers
            if reply.status not in _KEEP_THE_METHOD and request.method != "GET":
                if delivery is not None or reply.status != 303:
                    raise HeadraceError(
                        f"{name} answered {reply.status}, a redirect that would drop the body. "
                        "Use the URL that it leads to"
                    )
                request = replace(request, method="GET", body=None)
            request = self.led_to(request, request.url, reply.headers["location"], name)
        raise HeadraceError(f"{name} redirects more than {MOST_REDIRECTS} times")

    def _wait_for_turn(self) -> None:
        self.context.checkpoint()
        while (left := self._quiet_until - time.monotonic()) > 0:
            self.context.sleep(left)
        if self._limit:
            self._limit.wait(self.context)

    def _prepared(self, request: Request, url: httpx.URL, given: dict[str, str]) -> httpx.Request:
        headers = {"user-agent": "headrace", "accept": "*/*", "accept-encoding": "gzip"}
        if request.body is not None:
            headers["content-type"] = "application/json"
        headers |= given
        content = request.content(headers.get("content-type", ""))
        encoded = {name.encode(): value.encode() for name, value in headers.items()}
        return httpx.Request(request.method, url, headers=encoded, content=content)

    def _exchange(self, request: httpx.Request, name: str) -> Reply:
        self.context.count("requests")
        response, data = self._connections.exchange(request, name)
        return Reply(response.status_code, response.headers, request.url, data)

    def _post(self, request: Request, options: RequestOptions, name: str) -> bytes:
        with Client(request.url, options, self.context) as other:
            return other.send(request, name).head()

    def _trouble(self, error: httpx.TransportError) -> str:
        if isinstance(error, httpx.TimeoutException):
            return f"was silent for {self._options.timeout:g} s, which is the timeout"
        what = "cannot be reached" if isinstance(error, httpx.ConnectError) else "broke off"
        return f"{what}: {self.quote(str(error))}"

    def _refusal(self, reply: Reply) -> str:
        answer = f"answered {reply.status} {httpx.codes.get_reason_phrase(reply.status)}".strip()
        if not self._credentials.belong_at(reply.url):
            answer = f"led to {_origin(reply.url)}, which gets no credentials, and that {answer}"
        said = "" if reply.is_html else self.quote(reply.head())
        return f"{answer}: {said}" if said else answer


def _origin(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


def _is_about_a_certificate(error: BaseException | None) -> bool:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


def _retry_after(headers: httpx.Headers) -> float | None:
    """In seconds. A date is measured on the server's clock, which may differ from ours."""
    given, reset = headers.get("retry-after", "").strip(), headers.get("x-ratelimit-reset", "")
    if not given and headers.get("x-ratelimit-remaining") == "0" and _SECONDS.fullmatch(reset):
        given = formatdate(float(reset)) if float(reset) > _A_MOMENT else reset
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", given):
        return float(given)
    then, now = parsedate_tz(given), parsedate_tz(headers.get("date", ""))
    with suppress(ValueError, OverflowError):
        return then and max(mktime_tz(then) - (mktime_tz(now) if now else time.time()), 0)
    return None
