"""An API of made-up reviews, on this machine."""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

PAGE = 10
REVIEWS = [
    {"id": n, "sku": f"00{n % 4 + 1}0", "rating": {"stars": n % 5 + 1, "day": f"2026-03-{n:02}"}}
    for n in range(1, 26)
]


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        start = int(self.path.partition("?after=")[2] or 0)
        end = start + PAGE
        following = f"/reviews?after={end}" if end < len(REVIEWS) else None
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"reviews": REVIEWS[start:end], "next": following}).encode())


@contextmanager
def api():
    with HTTPServer(("127.0.0.1", 0), Pages) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/reviews"
        server.shutdown()
