"""Calls in other processes: in a pool of our own, or in the user's executor."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from headrace.flow.errors import Cancelled
from headrace.flow.scope import Scope

if TYPE_CHECKING:
    from concurrent.futures import Executor


def size_of(executor: object) -> int:
    """No executor tells its size in public. Dask's has the threads of its cluster."""
    client = getattr(executor, "_client", None)
    threads = sum(client.nthreads().values()) if client and hasattr(client, "nthreads") else 0
    return threads or getattr(executor, "_max_workers", None) or os.cpu_count() or 1


def process_pool(size: int, stack: ExitStack) -> Executor:
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    def shut_down() -> None:
        # Unlike a thread, a process that a timeout gave up on can be ended.
        processes: Mapping[int, Any] = getattr(pool, "_processes", None) or {}
        for process in (
            list(processes.values()) if getattr(pool, "_pending_work_items", None) else ()
        ):
            process.terminate()
        pool.shutdown(cancel_futures=True)

    # A fork would copy the locks that other threads hold.
    pool = ProcessPoolExecutor(size, get_context("spawn"))
    stack.callback(shut_down)
    return pool


def in_executor(
    executor: Executor,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    named: Mapping[str, Any],
    scope: Scope,
) -> Any:
    changes: SimpleQueue[object] = SimpleQueue()
    future = executor.submit(_Errand(partial(_portable(function, executor), *arguments, **named)))
    future.add_done_callback(changes.put)
    with scope.watching(lambda: changes.put(None)):
        while not future.done():
            if scope.cancelled and (future.cancel() or scope.expired):
                raise Cancelled
            changes.get()
    return future.result()


class _Errand:
    """A call that an executor cannot look into.

    Dask would take a list or a tuple for a graph of tasks, and two equal calls for one.
    """

    def __init__(self, call: Callable[[], Any]) -> None:
        self._call = call

    def __call__(self) -> Any:
        return self._call()

    def __dask_tokenize__(self) -> str:
        return os.urandom(16).hex()


def _portable(function: Callable[..., Any], executor: Executor) -> Callable[..., Any]:
    """Pickle finds a function by its name, which `@step` has given to the step."""
    module, name = (getattr(function, n, "") for n in ("__module__", "__qualname__"))
    found = getattr(sys.modules.get(module), name, None)
    # A cluster's workers do not have the script. They are sent the function's code.
    is_unknown = module == "__main__" and type(executor).__module__.startswith("distributed")
    if is_unknown or getattr(found, "function", None) is not function:
        return function
    return partial(_call_decorated, module, name)


def _call_decorated(module: str, name: str, /, *arguments: Any, **named: Any) -> Any:
    return getattr(import_module(module), name).function(*arguments, **named)
