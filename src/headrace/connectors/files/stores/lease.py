"""Taking turns at a remote file, where nothing ends a lock when its holder dies.

A run puts a marker into a folder beside the file, and has its turn if it then finds nothing else
there. It rewrites the marker every few seconds. What stays unchanged for long is a dead run's, and
is removed by whoever waits. Each goes by its own clock, so no two clocks need agree.
"""

from __future__ import annotations

import posixpath
import random
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from headrace.connectors.files.stores.store import Entry
from headrace.connectors.locks import wait_for
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError

if TYPE_CHECKING:
    from headrace.connectors.files.stores.remote import Remote

RENEWAL_SECONDS = 5.0
EXPIRY_SECONDS = 30.0
_LONGEST_PAUSE = 1.0


class Lease:
    def __init__(self, store: Remote, path: str) -> None:
        self._store, self._name = store, store.url(path)
        self._parent, name = posixpath.split(path)
        self._folder = posixpath.join(self._parent, f".{name[:50]}.headrace")
        self.marker = f"{self._folder}/.{secrets.token_hex(8)}"
        self._seen: tuple[list[Entry], float] = [], 0.0
        self._pause = 0.05

    @contextmanager
    def held(self, seconds: float, context: Context) -> Iterator[None]:
        done = threading.Event()
        renewing = threading.Thread(None, self._renew, "headrace-lease", [done], daemon=True)
        try:
            wait_for(lambda: self._attempt(context), self._name, seconds, context)
            renewing.start()
            yield
        finally:
            done.set()
            if renewing.is_alive():
                renewing.join()
            with suppress(HeadraceError):  # then it expires
                self._store.remove([self.marker], self._parent)

    def confirm(self) -> None:
        if not self._store.entry(self.marker):
            raise HeadraceError(
                f"this run gave no sign of life for {EXPIRY_SECONDS:g} s and lost its turn at "
                f"{self._name}, so nothing was loaded. Run again"
            )

    def _attempt(self, context: Context) -> bool | None:
        if not (others := self._others()):
            self._store.put(self.marker, b"")
            if not (others := self._others()):
                return True
            self._store.remove([self.marker], self._folder)
        if others != self._seen[0]:
            self._seen = others, time.monotonic()
        elif time.monotonic() - self._seen[1] > EXPIRY_SECONDS:
            self._store.remove([entry.path for entry in others], self._folder)
            return None
        # By chance, or two that backed away from each other would meet again.
        context.sleep(random.uniform(0, self._pause))
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        return None

    def _others(self) -> list[Entry]:
        return sorted(e for e in self._store.entries(self._folder) if e.path != self.marker)

    def _renew(self, done: threading.Event) -> None:
        while not done.wait(RENEWAL_SECONDS):
            with suppress(HeadraceError):  # the commit will tell whether it lasted
                self.confirm()
                self._store.put(self.marker, secrets.token_hex(8).encode())
