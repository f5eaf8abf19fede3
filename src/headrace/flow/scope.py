"""Telling work to stop or to pause, and the threads that such work runs in."""

from __future__ import annotations

import contextvars
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from headrace.flow.errors import Cancelled

T = TypeVar("T")

_blocked: contextvars.ContextVar[tuple[Any, ...]] = contextvars.ContextVar("blocked", default=())


class Scope:
    """Some work that can be stopped, along with all the scopes inside it.

    It takes no lock, so a signal handler may cancel it.
    """

    def __init__(self, outer: Scope | None = None, *, timed: bool = False) -> None:
        self._outer: tuple[Scope, ...] = (outer, *outer._outer) if outer else ()
        self.timed: bool = timed or bool(outer and outer.timed)
        self._cancelled = self._expired = self._paused = False
        self._watchers: set[Callable[[], object]] = set()

    @property
    def root(self) -> Scope:
        return self._outer[-1] if self._outer else self

    @property
    def cancelled(self) -> bool:
        for scope in self._outer:  # any() would take three times as long, for each element
            if scope._cancelled:
                return True
        return self._cancelled

    @property
    def expired(self) -> bool:
        return self._expired or any(scope._expired for scope in self._outer)

    @property
    def paused(self) -> bool:
        return self.root._paused

    def cancel(self) -> None:
        self._cancelled = True
        self._tell()

    def expire(self) -> None:
        self._expired = True
        self.cancel()

    def set_paused(self, paused: bool) -> None:
        self.root._paused = paused
        self.root._tell()

    def raise_if_cancelled(self) -> None:
        if self.cancelled:
            raise Cancelled

    def _tell(self) -> None:
        for watcher in self._watchers.copy():
            watcher()

    @contextmanager
    def watching(self, watcher: Callable[[], object]) -> Iterator[None]:
        """Call `watcher` at each change, from any thread, and now if there has been one."""
        scopes = (self, *self._outer)
        for scope in scopes:
            scope._watchers.add(watcher)
        try:
            if self.cancelled or self.paused:
                watcher()
            yield
        finally:
            for scope in scopes:
                scope._watchers.discard(watcher)

    def wait(self, seconds: float = 0) -> None:
        """Wait that long, and then for as long as the run is paused. A cancel cuts it short."""
        changes: SimpleQueue[None] = SimpleQueue()
        end = time.monotonic() + seconds
        with self.watching(lambda: changes.put(None)):
            while not self.cancelled and ((left := end - time.monotonic()) > 0 or self.paused):
                with suppress(Empty):
                    changes.get(timeout=left if left > 0 else None)
        self.raise_if_cancelled()

    def abandonable(self, work: Callable[[], T]) -> T:
        """Call code that cannot be stopped. If time runs out, it is left to end by itself."""
        if not self.timed:
            return work()
        changes: SimpleQueue[None] = SimpleQueue()
        job = Job(work, "headrace-timed", then=lambda: changes.put(None))
        with self.watching(lambda: changes.put(None)):
            while not job.done:
                if self.expired:
                    raise Cancelled
                changes.get()
        result: T = job.result()
        return result


class Job:
    """A call in a thread of its own, which sees the caller's context variables."""

    def __init__(
        self,
        work: Callable[[], Any],
        name: str,
        *,
        then: Callable[[], object] = lambda: None,
        blocks_caller: bool = True,
    ) -> None:
        self.done = False
        self.error: BaseException | None = None
        self._value = None
        variables = inherited() if blocks_caller else contextvars.copy_context()
        self._thread = threading.Thread(
            target=variables.run, args=(self._do, work, then), name=name, daemon=True
        )
        self._thread.start()

    def _do(self, work: Callable[[], Any], then: Callable[[], object]) -> None:
        try:
            self._value = work()
        except BaseException as error:
            self.error = error
        self.done = True
        then()

    def wait(self, seconds: float | None = None) -> bool:
        self._thread.join(seconds)
        return self.done

    def result(self) -> Any:
        self.wait()
        if self.error:
            raise self.error
        return self._value


def blocked_loops() -> tuple[Any, ...]:
    """The event loops that wait for this thread. Giving one of them work would be a deadlock."""
    asyncio = sys.modules.get("asyncio")
    # Another thread may be half way through importing it.
    running = getattr(asyncio, "_get_running_loop", lambda: None)()
    return (*_blocked.get(), running) if running else _blocked.get()


def inherited() -> contextvars.Context:
    """The context variables for a thread that this one is going to wait for."""
    variables = contextvars.copy_context()
    variables.run(_blocked.set, blocked_loops())
    return variables
