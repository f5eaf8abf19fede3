"""Bounded hand-overs between threads, so that reading, transforming and writing overlap."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from queue import Empty, Queue
from typing import Any, TypeVar

from headrace.flow.scope import inherited

A = TypeVar("A")
B = TypeVar("B")

# Each worker holds a block in memory, and with a fourth, wide or nested rows take over 400 MB.
WORKERS = min(os.cpu_count() or 1, 3)

# glibc hands large blocks back to the system, to fault them in again, until it has seen a larger
# one freed. This one is never touched, and takes a tenth to a third off the work on text.
bytes(16 << 20)


def prefetched(
    items: Generator[A, None, None], interrupt: Callable[[], object], ahead: int = 2
) -> Generator[A, None, None]:
    """Run a generator in a thread of its own, a little ahead of its consumer.

    `interrupt` wakes the generator if the consumer leaves while it waits for a slow source.
    """
    queue: Queue[tuple[bool, Any]] = Queue(ahead)
    stop = threading.Event()

    def produce() -> None:
        try:
            with closing(items):
                for item in items:
                    queue.put((True, item))
                    if stop.is_set():
                        return
            queue.put((False, None))
        except BaseException as error:
            queue.put((False, error))

    thread = threading.Thread(None, inherited().run, "headrace-prefetch", [produce], daemon=True)
    try:
        thread.start()  # it waits for the thread, and so Ctrl-C may come from here
        while (next_up := _next_from(queue))[0]:
            yield next_up[1]
        thread.join()  # it has nothing left to be woken from
        if next_up[1] is not None:
            raise next_up[1]
    finally:
        stop.set()
        while thread.is_alive():
            with suppress(Empty):
                queue.get_nowait()
            thread.join(0.05)
            if thread.is_alive():
                interrupt()


def _next_from(queue: Queue[A]) -> A:
    # In short waits, since Python misses a Ctrl-C that comes just as a wait begins until it ends.
    while True:
        with suppress(Empty):
            return queue.get(timeout=0.25)


def mapped(
    function: Callable[[A], B], items: Iterable[A], workers: int = WORKERS
) -> Generator[B, None, None]:
    """Like `map`, on several threads. Results, and failures too, come in the order of `items`."""
    pending: deque[Future[B]] = deque()
    pool = ThreadPoolExecutor(workers, "headrace-map")
    source = iter(items)
    try:
        while True:
            try:
                item = next(source)
            except StopIteration:
                break
            except Exception as error:
                pending.append(Future())
                pending[-1].set_exception(error)
                break
            pending.append(pool.submit(function, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
