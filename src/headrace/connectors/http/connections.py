"""One exchange with a server, over connections that are kept."""

import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from urllib.request import getproxies, proxy_bypass

import httpx

from headrace.connectors.files.source import Bytes, InMemory
from headrace.flow.scope import Scope
from headrace.table.temporary import temporary_file

_HELD_BYTES = 1 << 20
_PACKED = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_UNLIMITED = httpx.Limits(max_connections=None, max_keepalive_connections=None)


class Connections:
    """httpx's transports without its client, which logs each URL with its keys and has cookies."""

    def __init__(self, timeout: float, scope: Scope) -> None:
        self._timeout, self._scope = httpx.Timeout(timeout).as_dict(), scope
        self._transports: dict[tuple[str, bytes], httpx.HTTPTransport] = {}
        self._lock = threading.Lock()

    def exchange(self, request: httpx.Request, name: str) -> tuple[httpx.Response, Bytes]:
        request.extensions["timeout"] = self._timeout
        with closing(self._to(request.url).handle_request(request)) as response:
            # Raw, since httpx would not notice that gzip is cut short, nor limit its size.
            data = self._stored(name, response.iter_raw())
        if data.codec and "content-encoding" in response.headers:
            with data.reader() as file:  # what was packed for the way may be a packed file
                data = self._stored(name, iter(partial(file.read, _HELD_BYTES), b""))
        return response, data

    def close(self) -> None:
        with self._lock:
            for transport in self._transports.values():
                transport.close()

    def _to(self, url: httpx.URL) -> httpx.HTTPTransport:
        with self._lock:
            self._scope.raise_if_cancelled()
            if (origin := (url.scheme, url.netloc)) not in self._transports:
                proxies = {} if proxy_bypass(url.netloc.decode()) else getproxies()
                proxy = proxies.get(url.scheme) or proxies.get("all")
                self._transports[origin] = httpx.HTTPTransport(
                    verify=url.scheme == "https",  # loading the certificates takes 30 ms
                    limits=_UNLIMITED,
                    proxy=proxy if not proxy or "://" in proxy else f"http://{proxy}",
                )
            return self._transports[origin]

    def _stored(self, name: str, chunks: Iterator[bytes]) -> Bytes:
        """In memory, or if it is long, in a temporary file without a name."""
        head = bytearray()
        while len(head) < _HELD_BYTES and (chunk := next(chunks, None)) is not None:
            self._scope.raise_if_cancelled()
            head += chunk
        codec = next((codec for mark, codec in _PACKED.items() if head.startswith(mark)), None)
        if len(head) < _HELD_BYTES:
            return Bytes(name, InMemory(bytes(head)), codec)
        with ExitStack() as stack:
            file = stack.enter_context(temporary_file())
            file.write(head)
            for chunk in chunks:
                self._scope.raise_if_cancelled()
                file.write(chunk)
            data = Bytes(name, file.fileno(), codec)
            weakref.finalize(data, stack.pop_all().close)
        return data
