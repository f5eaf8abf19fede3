"""What every request must pass: a token or a session, proof of its origin, and a limit of size."""

import hmac
import os
import time
from urllib.parse import parse_qs

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from headrace.web.rendering import refusal

LARGEST_BODY = 1 << 20
SESSION_SECONDS = 7 * 86400
_OPEN = ("/login", "/health")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; "
    "frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}


class Keys:
    """Sessions are signed with the token, so a new token ends them all."""

    def __init__(self, token: str, port: int) -> None:
        self._token = token.encode()
        self.ended: set[str] = set()
        """The sessions that have logged out since the start."""
        self.cookie = f"headrace-{port}"  # a browser sends a cookie to every port of its host

    def is_token(self, given: str) -> bool:
        return _same(given, self._token)

    def new_session(self) -> str:
        claim = f"{int(time.time()) + SESSION_SECONDS}.{os.urandom(16).hex()}"
        return f"{claim}.{self._signed('session', claim)}"

    def is_session(self, given: str) -> bool:
        claim, _, signature = given.rpartition(".")
        is_ours = _same(signature, self._signed("session", claim).encode())
        return is_ours and given not in self.ended and time.time() < int(claim.partition(".")[0])

    def proof(self, session: str) -> str:
        """What a page of ours sends along, and another site cannot know."""
        return self._signed("proof", session)

    def _signed(self, purpose: str, text: str) -> str:
        return hmac.new(self._token, f"{purpose} {text}".encode(), "sha256").hexdigest()


def _same(given: str, expected: bytes) -> bool:
    return hmac.compare_digest(given.encode(), expected)


class Guard:
    def __init__(self, app: ASGIApp, keys: Keys) -> None:
        self._app, self._keys = app, keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        request = Request(scope, receive)

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers["Cache-Control"] = "no-cache" if _is_static(request) else "no-store"
            await send(message)

        refused = await self._objection(request)
        await (refusal(request, *refused) if refused else self._app)(scope, receive, with_headers)

    async def _objection(self, request: Request) -> tuple[int, str] | None:
        """It leaves the body, the form and the session's proof in the request's state."""
        keys, state = self._keys, request.state
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        has_token = scheme.lower() == "bearer" and keys.is_token(token.strip())
        session = request.cookies.get(keys.cookie, "")
        state.proof = keys.proof(session) if keys.is_session(session) else ""
        is_open = request.scope["path"] in _OPEN or _is_static(request)
        if not (has_token or state.proof or is_open):
            return 401, "this needs the token, as `Authorization: Bearer TOKEN`"
        if request.method in ("GET", "HEAD"):
            return None
        state.body = bytearray()
        async for chunk in request.stream():
            state.body += chunk
            if len(state.body) > LARGEST_BODY:
                return 413, f"a request may have up to {LARGEST_BODY >> 20} MB"
        is_form = "x-www-form-urlencoded" in request.headers.get("Content-Type", "")
        fields = parse_qs(state.body.decode(errors="replace")) if is_form else {}
        state.form = {name: values[-1] for name, values in fields.items()}
        proof = request.headers.get("X-CSRF-Token") or state.form.get("csrf", "")
        if not (has_token or is_open or _same(proof, state.proof.encode())):
            return 403, "this did not come from a page of the console. Load the page again"
        return None


def _is_static(request: Request) -> bool:
    return bool(request.scope["path"].startswith("/static/"))
