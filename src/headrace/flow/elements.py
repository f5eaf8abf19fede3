"""How `each` and its kin go through a collection."""

from __future__ import annotations

import threading
import time
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from types import CoroutineType
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar

from headrace.flow import streams
from headrace.flow.base import Base
from headrace.flow.calls import settled
from headrace.flow.containers import unpacked
from headrace.flow.context import Context
from headrace.flow.crew import Crew, in_turn
from headrace.flow.errors import UsageError, amount, blame, excerpt, whole_number
from headrace.flow.scope import Scope
from headrace.flow.step import Function, Step
from headrace.flow.streams import Deferred, Stream

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from headrace.flow.guards import Guard

A = TypeVar("A")
B = TypeVar("B")
Kind = Literal["each", "each_slice", "collect_each", "filter_each"]

# Enough for the other workers to stay busy beside an element that is some forty times slower.
_AHEAD_PER_WORKER = 32
_DROPPED: Any = object()


@dataclass(frozen=True)
class Pace:
    """The options that all four share."""

    concurrency: int = 1
    ordered: bool = True
    rate: float | None = None
    ahead: int | None = None
    executor: Executor | Literal["processes"] | None = None

    def __post_init__(self) -> None:
        whole_number("concurrency", self.concurrency)
        if self.rate is not None:
            amount("rate", self.rate)
        if self.ahead is not None and whole_number("ahead", self.ahead) < self.concurrency:
            raise UsageError(f"ahead={self.ahead} leaves no room for {self.concurrency} at a time")
        if self.executor not in (None, "processes") and not hasattr(self.executor, "submit"):
            raise UsageError(
                f"executor is 'processes' or a concurrent.futures executor, not {self.executor!r}"
            )


class PerElement(Step[Any, Any], Generic[A, B]):
    """What `each` and its kin return. Type checkers know it as `Each[element, result]`.

    >>> import headrace as hr
    >>> isinstance(hr.each(str), hr.Each)
    True
    """

    repeats = True

    def __init__(self, kind: Kind, inner: Base, pace: Pace, size: int = 1) -> None:
        self.kind, self.parts, self.pace, self.size = kind, (inner,), pace, size
        # A function and the `each` around it are one step in errors and in the history.
        self.stands_for_part = isinstance(inner, Function)
        self.name = inner.name if self.stands_for_part else kind
        self.description = inner.description if self.stands_for_part else ""

    @property
    def heading(self) -> str:
        many = f", {self.pace.concurrency} at a time" * (self.pace.concurrency > 1)
        own = "" if self.stands_for_part or self.name == self.kind else f"{self.name}: "
        return own + self.kind + f" of {self.size}" * (self.kind == "each_slice") + many

    def named(self, name: str, description: str | None = None) -> Self:
        parts = [self.parts[0].named(name, description)] if self.stands_for_part else self.parts
        return super().named(name, description)._but(parts=parts)

    def _guarded(self, guard: Guard) -> Self:
        if guard.per_element:
            return self._but(parts=(self.parts[0]._guarded(guard),))
        return super()._guarded(guard)

    def apply(self, value: Any, context: Context) -> Any:
        if isinstance(value, Deferred):
            return value.per_element(self, context)
        items, rebuild = unpacked(value, self.kind)
        if isinstance(items, Sized) and not context.element:
            context.state.total = -(-len(items) // self.size)
        if rebuild is None or context.node in context.session.streamed:
            context = context.but(scope=Scope(context.scope))
            results = self._lazily(streams.synchronous(items, context), context)
            context.session.streams[results] = context.state
            return streams.like(value, results, context)
        with self.running(context) as elements:
            gathered: list[Any] = []
            gathered += elements.gathered(self._results(elements, items, gathered))
            return rebuild(gathered)

    def _lazily(self, items: Iterator[Any], context: Context) -> Stream:
        def in_full() -> Stream:
            with context.state.blamed(), self.running(context) as elements, suppress(GeneratorExit):
                yield from self._results(elements, items)
            context.state.end_stream()

        if self.kind == "each" and self.pace == Pace():
            return Elements(self, context).results(items, then=context.state.end_stream)
        return in_full()

    def _results(
        self, elements: Elements, items: Iterable[Any], into: list[Any] | None = None
    ) -> Stream:
        items = streams.synchronous(items, elements.context)
        if self.kind == "each_slice":
            return elements.results(slices(items, self.size), "slice", weight=self.size)
        if self.kind == "each":
            return elements.results(items, into=into)
        if self.kind == "collect_each":
            return _without(None, elements.results(items), elements.context)
        return _without(_DROPPED, elements.results(items, keeps=True), elements.context)

    @contextmanager
    def running(self, context: Context) -> Iterator[Elements]:
        with ExitStack() as stack:
            executor = self.pace.executor
            if executor == "processes":
                executor = _pool(self.pace.concurrency, context, stack)
            yield Elements(self, context.but(executor=executor or context.executor))


class Elements:
    """One step's way through one collection, which may come in several pieces."""

    def __init__(self, step: PerElement[Any, Any], context: Context) -> None:
        if rate := step.pace.rate:
            limit = context.session.once((context.state, "rate"), lambda: _RateLimit(rate))
            context = context.but(pace=limit.wait)
        self._step, self.context = step, context
        self._is_direct = False

    def results(
        self,
        items: Iterable[Any],
        place: str | Callable[[int], str] = "element",
        *,
        weight: int = 1,
        keeps: bool = False,
        in_order: bool = False,
        then: Callable[[], object] = lambda: None,
        into: list[Any] | None = None,
    ) -> Stream:
        """With `keeps`, the step is a test, and an item that passes is its own result.

        `weight` is the number of elements in an item. Fewer of the heavy ones are read ahead.
        Results may be put `into` a list and not yielded.
        """

        def locate(error: Exception, index: int, item: Any) -> Exception:
            # A copy, since several elements may meet one error of a source that they share.
            failure = blame(context.state.name, error).copy()
            item = item if self._is_direct else item[1]
            where = f"{place} {index} ({excerpt(item)})" if isinstance(place, str) else place(index)
            for one in failure.errors:
                one.reason, one.element = f"{where}: {one.reason}", (index, *one.element)
            return failure

        pace, context = self._step.pace, self.context
        if pace.concurrency > 1:
            context = context.but(scope=Scope(context.scope))
        function = self._direct(context)
        self._is_direct = function is not None
        if function is None:
            function, items = partial(self._interpreted, context, keeps), enumerate(items)
        elif keeps:
            function = partial(_kept, function, context)
        if pace.concurrency == 1:
            return in_turn(function, items, context, locate, then, into)
        ahead = pace.ahead or pace.concurrency * max(_AHEAD_PER_WORKER // weight, 2)
        crew = Crew(function, context, locate)
        return crew.tallied(crew.results(items, pace.concurrency, ahead, in_order or pace.ordered))

    def gathered(self, results: Stream, count: int | None = None) -> list[Any]:
        def gather() -> list[Any]:
            return list(results if count is None else islice(results, count))

        return self.context.scope.abandonable(gather) if self._is_direct else gather()

    def _direct(self, context: Context) -> Callable[[Any], Any] | None:
        """The user's function itself, where the interpreter would add nothing to a call."""
        inner = self._step.parts[0]
        if type(inner) is not Function or inner.guards or context.executor or self._step.pace.rate:
            return None
        return inner.call.plain(context)

    def _interpreted(self, outer: Context, keeps: bool, numbered: tuple[int, Any]) -> Any:
        index, item = numbered
        assert outer.node
        context = outer.but(
            element=(*outer.element, index),
            results=ChainMap({}, outer.results) if outer.session.keeps_results else outer.results,
            kept=outer.kept if outer.may_be_retried else {},
            chosen=[],
        )
        if self._step.pace.rate and context.pace:
            context.pace(context)
        result = streams.finished(outer.node.parts[0].call(context, item), context)
        return (item if result else _DROPPED) if keeps else result


def _kept(test: Callable[[Any], Any], context: Context, item: Any) -> Any:
    verdict = test(item)
    if type(verdict) is CoroutineType:
        verdict = settled(verdict, context)
    return item if verdict else _DROPPED


def _without(dropped: object, results: Stream, context: Context) -> Stream:
    context.count("dropped", 0)
    with closing(results):
        for result in results:
            if result is dropped:
                context.count("dropped")
            else:
                yield result


def slices(items: Iterator[Any], size: int) -> Iterator[list[Any]]:
    while some := list(islice(items, size)):
        yield some


def _pool(size: int, context: Context, stack: ExitStack) -> Executor:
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


class _RateLimit:
    """Spaces starts evenly. Time that was not used is not saved up for a burst."""

    def __init__(self, per_second: float) -> None:
        self._gap, self._next = 1 / per_second, 0.0
        self._lock = threading.Lock()

    def wait(self, context: Context) -> None:
        while True:
            with self._lock:
                now = time.monotonic()
                start = max(now, self._next)
                self._next = start + self._gap
            if start > now:
                context.sleep(start - now)
            # After a pause, all who waited would start at once.
            if time.monotonic() - start < max(self._gap, 0.05):
                return
