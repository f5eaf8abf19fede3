"""A web server on a loopback port, whose answers a test gives as a function."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from decimal import Decimal
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import msgspec

encode = msgspec.json.Encoder(decimal_format="number").encode


@dataclass
class Asked:
    method: str
    target: str
    headers: Message
    body: bytes

    @property
    def path(self):
        return self.target.partition("?")[0]

    @property
    def query(self):
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    def number(self, name, default=0):
        return int(self.query.get(name, default))

    def json(self):
        return json.loads(self.body, parse_float=Decimal)

    def __str__(self):
        return f"{self.target}\n{self.headers}\n{self.body}"


@dataclass
class Answer:
    body: object = b""
    """Text or bytes as they are, and anything else as JSON."""
    status: int = 200
    type: str | None = "application/json"
    headers: dict = field(default_factory=dict)
    cut: int | None = None
    """After how many bytes of the body the connection is dropped."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        asked = Asked(self.command, self.path, self.headers, body)
        self.server.asked.append(asked)
        answer = self.server.answer(asked)
        answer = answer if isinstance(answer, Answer) else Answer(answer)
        body = answer.body.encode() if isinstance(answer.body, str) else answer.body
        body = body if isinstance(body, bytes) else encode(body)
        usual = {"Content-Type": answer.type, "Date": self.date_time_string()}
        self.send_response_only(answer.status)
        for name, value in (usual | {"Content-Length": len(body)} | answer.headers).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: answer.cut])
        self.close_connection = answer.cut is not None

    do_POST = do_PUT = do_GET

    def handle(self):
        with suppress(OSError):  # a client may leave
            super().handle()


class Web(ThreadingHTTPServer):
    request_queue_size = 128

    def serve(self, answer):
        """`answer` is a function of the request, or else the answer to every request."""
        self.asked, self.answer = [], answer if callable(answer) else lambda _: answer
        return f"{self.url}/items"

    def serve_in_turn(self, *answers):
        """The last is repeated."""
        return self.serve(lambda _: answers[min(len(self.asked), len(answers)) - 1])


@contextmanager
def web(tls=None):
    with Web(("127.0.0.1", 0), _Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
