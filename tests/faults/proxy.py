"""A loopback proxy in front of one of our servers, whose network can be broken."""

import ctypes
import socket
import struct
import threading
from contextlib import suppress

import pytest

_ATTACH_FILTER, _DETACH_FILTER = 26, 27  # Linux's
_KEEP_NOTHING = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))


class Proxy:
    def __init__(self, port):
        self._upstream, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._pairs, self._flowing, self._last_words = [], threading.Event(), None
        self._asked = threading.Event()
        self._flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        """The connections that there are."""
        pairs, self._pairs = self._pairs, []
        for end in (end for pair in pairs for end in pair):
            _end(end)

    def cut_after(self, words):
        """The server gets the next request that has them, and its answer is lost."""
        self._last_words = words

    def freeze(self):
        """As a server that is stuck: its machine still acknowledges each packet."""
        self._asked.clear()
        self._flowing.clear()

    def wait_until_asked(self):
        assert self._asked.wait(30)

    def silence(self):
        """As a network that is gone: the kernel drops each packet, and acknowledges none."""
        try:
            _drop_packets(self._listener)
        except PermissionError:
            pytest.skip("this kernel lets only root have a socket drop its packets")
        self.freeze()
        for client, _ in self._pairs:
            with suppress(OSError):  # it has ended
                _drop_packets(client)

    def mend(self):
        self._last_words = None
        self.cut()
        with suppress(OSError):
            self._listener.setsockopt(socket.SOL_SOCKET, _DETACH_FILTER, 0)
        self._flowing.set()

    def close(self):
        self.mend()
        _end(self._listener)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.socket()
                self._pairs.append((client, server))
                if server.connect_ex(("127.0.0.1", self._upstream)):
                    _end(client)
                is_last = threading.Event()
                for ends in ((client, server, True), (server, client, False)):
                    threading.Thread(target=self._pass, args=[*ends, is_last], daemon=True).start()

    def _pass(self, source, target, asks, is_last):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while (data := source.recv(1 << 16)) and (asks or not is_last.is_set()):
                self._asked.set()
                self._flowing.wait()
                if asks and self._last_words and self._last_words.lower() in data.lower():
                    self._last_words = None
                    is_last.set()
                target.sendall(data)
        self._flowing.wait()
        _end(source)
        _end(target)


def _drop_packets(connection):
    program = struct.pack("HP", 1, ctypes.addressof(_KEEP_NOTHING))
    connection.setsockopt(socket.SOL_SOCKET, _ATTACH_FILTER, program)


def _end(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
