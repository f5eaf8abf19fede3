"""Where async code runs: on the loop of the run's caller, or else on one that all runs share."""

from __future__ import annotations

import asyncio
import atexit
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.flow.scope import Job, Scope, blocked_loops

T = TypeVar("T")

_END: Any = object()
_lock = threading.RLock()


class _SharedLoop:
    """It lives on, since sessions and locks are tied to it. Its thread ends with the last run."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._holders = 0
        atexit.register(lambda: self.loop.is_running() or self.loop.close())

    @contextmanager
    def held(self) -> Iterator[None]:
        with _lock:
            self._holders += 1
            if self._holders == 1:
                self._job = Job(self.loop.run_forever, "headrace-loop", blocks_caller=False)
        try:
            yield
        finally:
            with _lock:
                self._holders -= 1
                if not self._holders:
                    self.loop.call_soon_threadsafe(self.loop.stop)
                    if self.loop not in blocked_loops():
                        self._job.wait()


# The later ones serve an async function that blocks the first by calling `run`.
_shared: list[_SharedLoop] = []


@contextmanager
def _loop_for(context: Context) -> Iterator[asyncio.AbstractEventLoop]:
    session, blocked = context.session, blocked_loops()
    own = session.loop if session.loop not in blocked else None
    shared = next((one for one in _shared if one.loop is own), None)
    if own and own.is_running() and not shared:
        yield own
        return
    # Each call holds a shared loop itself, since its run may end and let go before it does.
    with ExitStack() as this_call:
        with _lock:
            shared = shared or next((one for one in _shared if one.loop not in blocked), None)
            if shared is None:
                _shared.append(shared := _SharedLoop())
            this_call.enter_context(shared.held())
        if session.is_open:
            session.once(shared, lambda: session.resources.enter_context(shared.held()))
        session.loop = session.loop or shared.loop
        yield shared.loop


def awaited(work: Awaitable[T], context: Context) -> T:
    """Wait for async work. A cancel reaches it as `CancelledError`, and waits for its clean-up."""
    outcomes: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
    tasks: list[asyncio.Task[None]] = []

    async def outcome() -> None:
        try:
            outcomes.put((await work, None))
        except BaseException as error:
            outcomes.put((None, error))

    def cancel() -> None:
        if tasks:
            loop.call_soon(tasks.pop().cancel)  # after its first step, or it would never report

    def watch() -> None:
        if scope.cancelled:
            with suppress(RuntimeError):  # the caller's loop has closed
                loop.call_soon_threadsafe(cancel)

    scope = Scope(context.scope)
    with _loop_for(context) as loop:
        loop.call_soon_threadsafe(lambda: tasks.append(loop.create_task(outcome())))
        with scope.watching(watch):
            try:
                value, error = _next_from(outcomes, loop)
            except KeyboardInterrupt:
                scope.cancel()
                _next_from(outcomes, loop)
                raise
    if isinstance(error, asyncio.CancelledError):
        scope.raise_if_cancelled()
        raise HeadraceError("its task was cancelled") from error
    if error:
        raise error
    result: T = value
    return result


def _next_from(outcomes: SimpleQueue[T], loop: asyncio.AbstractEventLoop) -> T:
    while not loop.is_closed() or not outcomes.empty():
        with suppress(Empty):
            return outcomes.get(timeout=1)
    raise HeadraceError("the event loop closed before the work was done")


def as_sync(items: AsyncIterator[T], context: Context, *, owned: bool) -> Generator[T, None, None]:
    try:
        while (item := awaited(anext(items, _END), context)) is not _END:
            yield item
    finally:
        if owned and isinstance(items, AsyncGenerator):
            awaited(items.aclose(), context.but(scope=Scope()))


async def as_async(items: Iterator[T], context: Context) -> AsyncGenerator[T, None]:
    """`context.scope` is cancelled if the consumer is."""
    loop = asyncio.get_running_loop()
    context.session.loop = context.session.loop or loop
    thread = ThreadPoolExecutor(1, "headrace-stream")
    try:
        while (item := await loop.run_in_executor(thread, next, items, _END)) is not _END:
            yield item
    except asyncio.CancelledError:
        context.scope.cancel()
        raise
    finally:
        closed = loop.run_in_executor(thread, getattr(items, "close", bool))
        thread.shutdown(wait=False)  # in case the loop ends before the wait below does
        await asyncio.shield(closed)
        thread.shutdown()


async def in_thread(work: Callable[[], T], context: Context) -> T:
    """Do a run's work beside the caller's loop, which its async functions then run on."""
    loop = context.session.loop = asyncio.get_running_loop()
    done = asyncio.Event()
    job = Job(
        work, "headrace-run", then=lambda: loop.call_soon_threadsafe(done.set), blocks_caller=False
    )
    try:
        await done.wait()
    except asyncio.CancelledError:
        context.cancel()
        await done.wait()
        job.wait()
        raise
    result: T = job.result()
    return result
