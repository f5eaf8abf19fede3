"""Calls a function on each of some items: in turn, or in several threads."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import compress, repeat
from operator import length_hint
from queue import SimpleQueue
from sys import maxsize
from types import CoroutineType
from typing import Any

from headrace.flow.calls import settled
from headrace.flow.context import Context
from headrace.flow.errors import Cancelled, together
from headrace.flow.scope import Job
from headrace.flow.state import Counts
from headrace.flow.streams import Stream

Locate = Callable[[Exception, int, Any], Exception]
"""Says of an error which item, at which position, it came from."""


def in_turn(
    function: Callable[[Any], Any],
    items: Iterable[Any],
    context: Context,
    locate: Locate,
) -> Stream:
    def counts() -> Counts:
        taken = maxsize - length_hint(ticks)
        if ending is None:
            return Counts(taken, min(taken, 1), max(taken - 1, 0))
        return ending._replace(created=taken, done=taken - sum(ending))

    # `compress` and `repeat` count the items in C. Adding 1 in Python would cost as much as a call.
    ticks = repeat(True, maxsize)
    ending: Counts | None = None
    changes: list[None] = []
    state, type_of, coroutine = context.state, type, CoroutineType
    with (
        state.blamed(),
        state.tallied(counts),
        context.scope.watching(lambda: changes.append(None)),
    ):
        try:
            for item in compress(items, ticks):
                try:
                    if changes:
                        changes.clear()
                        context.checkpoint()
                    result = function(item)
                    if type_of(result) is coroutine:
                        result = settled(result, context)
                except Exception as error:
                    ending = Counts(failed=1)
                    failure = locate(error, maxsize - length_hint(ticks) - 1, item)
                    raise failure from failure.__cause__
                except BaseException:
                    ending = Counts(interrupted=1)
                    raise
                yield result
        finally:
            ending = ending or Counts()


class _Worker:
    __slots__ = ("begun", "done", "failed", "job")
    job: Job

    def __init__(self) -> None:
        self.begun = self.done = self.failed = 0


class Crew:
    """Threads that take items from one queue. A future for each item would cost ten times as much.

    The consumer's thread reads the source, so a source that is tied to its thread works. The first
    failure cancels `context.scope`, which must be the crew's own.
    """

    def __init__(self, function: Callable[[Any], Any], context: Context, locate: Locate) -> None:
        self._function, self._context, self._locate = function, context, locate
        self._todo: SimpleQueue[tuple[int, Any] | None] = SimpleQueue()
        self._done: SimpleQueue[tuple[int, Any]] = SimpleQueue()
        self._workers: list[_Worker] = []
        self._failures: dict[int, BaseException] = {}
        self._sent = 0
        self._halted = self._ended = False

    def counts(self) -> Counts:
        workers = self._workers.copy()
        done, failed = sum(w.done for w in workers), sum(w.failed for w in workers)
        if self._ended:
            return Counts(self._sent, 0, done, failed, self._sent - done - failed)
        return Counts(self._sent, sum(w.begun for w in workers) - done - failed, done, failed)

    def tallied(self, results: Stream) -> Stream:
        """The results, counted as the step's elements."""
        with self._context.state.tallied(self.counts):
            yield from results

    def results(self, items: Iterable[Any], size: int, ahead: int, ordered: bool = True) -> Stream:
        """At most `size` items are at work, and at most `ahead` are read and not yet yielded."""
        scope, put, done = self._context.scope, self._todo.put, self._done
        source = iter(items)
        ready: dict[int, Any] = {}
        sent = given = 0
        source_error = None
        try:
            with scope.watching(self._on_change):
                while not (self._halted and scope.cancelled):
                    if self._halted:
                        with suppress(Cancelled):
                            self._context.checkpoint()
                    # A result that is ready goes first, since the source may be slow.
                    while ahead and sent - given < ahead and done.empty():
                        try:
                            put((sent, next(source)))
                        except Exception as error:
                            source_error = None if isinstance(error, StopIteration) else error
                            ahead = 0
                        else:
                            self._sent = sent = sent + 1
                            if sent <= size:
                                self._hire()
                    if given == sent and not ahead:
                        break
                    index, result = done.get()
                    if index >= 0:
                        ready[index if ordered else given] = result
                        while given in ready and not (self._halted and scope.cancelled):
                            yield ready.pop(given)
                            given += 1
        finally:
            self._dismiss(finished=given == sent)
        if self._failures:
            # What came before the failure is handed on, as it would be without threads.
            while not done.empty():
                index, result = done.get()
                if index >= 0:
                    ready[index if ordered else given + len(ready)] = result
            while given in ready:
                yield ready.pop(given)
                given += 1
            raise together([self._failures[index] for index in sorted(self._failures)])
        if given < sent or ahead:
            raise Cancelled
        if source_error:
            raise source_error

    def _on_change(self) -> None:
        scope = self._context.scope
        self._halted = True
        # Lowered only if nothing has changed again meanwhile.
        if not (scope.cancelled or scope.paused):
            self._halted = False
            if scope.cancelled or scope.paused:
                self._halted = True
        self._done.put((-1, None))

    def _hire(self) -> None:
        worker = _Worker()
        worker.job = Job(lambda: self._work(worker), "headrace-each")
        self._workers.append(worker)

    def _work(self, worker: _Worker) -> None:
        function, context, get, put = self._function, self._context, self._todo.get, self._done.put
        while task := get():
            index, item = task
            try:
                if self._halted:
                    context.checkpoint()
                worker.begun += 1
                result = function(item)
                if type(result) is CoroutineType:
                    result = settled(result, context)
            except BaseException as error:
                if isinstance(error, Exception):
                    worker.failed += 1
                    error = self._locate(error, index, item)
                if not (isinstance(error, Cancelled) and context.scope.cancelled):
                    self._failures[index] = error
                    context.scope.cancel()
                return
            worker.done += 1
            put((index, result))

    def _dismiss(self, *, finished: bool) -> None:
        if not finished:
            self._halted = True
            self._context.scope.cancel()
        # One more, for a thread whose start Ctrl-C cut short.
        for _ in range(len(self._workers) + 1):
            self._todo.put(None)
        for worker in self._workers:
            worker.job.wait()
        self._ended = True
