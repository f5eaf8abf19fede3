"""How `each` and its kin go through a collection."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from inspect import GEN_CREATED, getgeneratorstate
from itertools import islice
from types import CoroutineType, GeneratorType
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar

from headrace.flow import streams
from headrace.flow.base import Base
from headrace.flow.belts import Belt, mapped
from headrace.flow.calls import settled
from headrace.flow.containers import unpacked
from headrace.flow.context import Context
from headrace.flow.crew import Crew, in_turn
from headrace.flow.errors import StepError, blame, excerpt
from headrace.flow.executors import process_pool
from headrace.flow.going_on import past_failures, surviving
from headrace.flow.identities import Identity, fingerprint
from headrace.flow.pace import Pace, RateLimit
from headrace.flow.rejects import catching
from headrace.flow.scope import Scope
from headrace.flow.slices import Checkpointed, Key, Recovery
from headrace.flow.step import Function, Step
from headrace.flow.streams import Deferred, Stream

if TYPE_CHECKING:
    from headrace.flow.guards import Guard

A = TypeVar("A")
B = TypeVar("B")
Kind = Literal["each", "each_slice", "collect_each", "filter_each"]

# Enough for the other workers to stay busy beside an element that is some forty times slower.
_AHEAD_PER_WORKER = 32
_DROPPED: Any = object()


class PerElement(Step[Any, Any], Generic[A, B]):
    """What `each` and its kin return. Type checkers know it as `Each[element, result]`.

    >>> import headrace as hr
    >>> isinstance(hr.each(str), hr.Each)
    True
    """

    repeats = True

    def __init__(self, kind: Kind, inner: Base, pace: Pace, size: int, recovery: Recovery) -> None:
        self.kind, self.parts, self.pace, self.size = kind, (inner,), pace, size
        self.recovery = recovery
        # A function and the `each` around it are one step in errors and in the history.
        self.stands_for_part = isinstance(inner, Function)
        self.name = inner.name if self.stands_for_part else kind
        self.description = inner.description if self.stands_for_part else ""

    @property
    def heading(self) -> str:
        many = f", {self.pace.concurrency} at a time" * (self.pace.concurrency > 1)
        own = "" if self.stands_for_part or self.name == self.kind else f"{self.name}: "
        kept = f", checkpoint {self.recovery.checkpoint}" * bool(self.recovery.checkpoint)
        return own + self.kind + f" of {self.size}" * (self.kind == "each_slice") + many + kept

    @property
    def recovers(self) -> bool:
        return self.recovery != Recovery()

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
        if self.recovery.checkpoint and isinstance(items, set | frozenset):
            items = sorted(items, key=fingerprint)  # its own order differs from process to process
        if isinstance(items, Sized) and not context.element:
            context.state.total = -(-len(items) // self.size)
        if rebuild is None or context.node in context.session.streamed:
            context = context.but(scope=Scope(context.scope))
            results = self._lazily(streams.synchronous(items, context), context)
            context.session.streams[results] = context.state
            return streams.like(value, results, context)
        if type(items) in (list, tuple, range) and (function := self._for_map(context)):
            return rebuild(context.scope.abandonable(partial(mapped, function, items, context)))
        with self.running(context) as elements:
            return rebuild(elements.gathered(self._results(elements, items)))

    def _lazily(self, items: Iterator[Any], context: Context) -> Stream:
        def in_full() -> Stream:
            with context.state.blamed(), self.running(context) as elements, suppress(GeneratorExit):
                yield from self._results(elements, items)
            context.state.end_stream()

        function, belts = self._for_map(context), context.session.belts
        if function is None:
            return in_full()
        # A belt goes on from the one before it, unless a function could get hold of that too.
        before = None
        if isinstance(items, GeneratorType) and not context.session.keeps_results:
            before = belts.get(items) if getgeneratorstate(items) == GEN_CREATED else None
        belt = (before or Belt(items)).then(function, context.state)
        belts[stream := belt.stream(context)] = belt
        return stream

    def _for_map(self, context: Context) -> Callable[[Any], Any] | None:
        is_simple = self.kind == "each" and self.pace == Pace() and self.stands_for_part
        return self.direct(context) if is_simple and self.parts[0].calls[0].is_sync else None

    def direct(self, context: Context) -> Callable[[Any], Any] | None:
        """The user's function itself, where the interpreter would add nothing to a call."""
        inner = self.parts[0]
        if type(inner) is not Function or inner.guards or context.executor or self.pace.rate:
            return None
        return None if self.recovers else inner.call.plain(context)

    def _results(self, elements: Elements, items: Iterable[Any]) -> Stream:
        items = streams.synchronous(items, elements.context)
        if self.kind == "each_slice":
            return elements.results(elements.slices(items), "slice", weight=self.size)
        if self.kind == "each":
            return elements.results(items)
        if self.kind == "collect_each":
            return _without(None, elements.results(items), elements.context)
        return _without(_DROPPED, elements.results(items, keeps=True), elements.context)

    @contextmanager
    def running(self, context: Context) -> Iterator[Elements]:
        with ExitStack() as stack:
            executor = self.pace.executor
            if executor == "processes":
                executor = process_pool(self.pace.concurrency, stack)
            yield Elements(self, context.but(executor=executor or context.executor))


class Elements:
    """One step's way through one collection, which may come in several pieces."""

    def __init__(self, step: PerElement[Any, Any], context: Context) -> None:
        if rate := step.pace.rate:
            limit = context.session.once((context.state, "rate"), lambda: RateLimit(rate))
            context = context.but(pace=limit.wait)
        self._step, self.context = step, context
        self._is_direct = False
        self._seen: Counter[str] = Counter()
        self._checkpointed = None
        if step.recovery.checkpoint:
            self._checkpointed = Checkpointed(step.recovery, step.parts[0], context)

    def slices(self, items: Iterator[Any], key: Key = None) -> Iterator[list[Any]]:
        """`results` must be given one item for each of these, in their order."""
        if self._checkpointed:
            return self._checkpointed.slices(items, self._step.size, key)
        return slices(items, self._step.size)

    def results(
        self,
        items: Iterable[Any],
        place: str | Callable[[int], str] = "element",
        *,
        weight: int = 1,
        keeps: bool = False,
        in_order: bool = False,
        catches: bool = False,
    ) -> Stream:
        """With `keeps`, the step is a test, and an item that passes is its own result.

        `weight` is the number of elements in an item. Fewer of the heavy ones are read ahead.
        `in_order` also keeps the place of a slice that failed, with None.
        With `catches`, an exception gives a `Raised` as its result.
        """

        def locate(error: Exception, index: int, item: Any) -> StepError:
            item = item if self._is_direct else item[1]
            where = f"{place} {index} ({excerpt(item)})" if isinstance(place, str) else place(index)
            failure = blame(context.state.name, error).at(where, index)
            if weight == 1 and not hasattr(item, "__arrow_c_stream__"):  # else it is many rows
                failure.row = failure.row or repr(item)
            return failure

        pace, context = self._step.pace, self.context
        if pace.concurrency > 1:
            context = context.but(scope=Scope(context.scope))
        function = self._step.direct(context)
        self._is_direct = function is not None
        if function is None:
            function, items = partial(self._interpreted, context, keeps), self._numbered(items)
        elif keeps:
            function = partial(_kept, function, context)
        if catches:
            function = catching(function, context)
        if self._step.recovery.keep_going:
            function = partial(surviving, function, locate)
        if pace.concurrency == 1:
            results = in_turn(function, items, context, locate)
        else:
            ahead = pace.ahead or pace.concurrency * max(_AHEAD_PER_WORKER // weight, 2)
            crew, ordered = Crew(function, context, locate), in_order or pace.ordered
            results = crew.tallied(crew.results(items, pace.concurrency, ahead, ordered))
        if self._step.recovery.keep_going:
            results = past_failures(results, context, leaves_gaps=in_order)
        return self._checkpointed.to_the_end(results) if self._checkpointed else results

    def gathered(self, results: Stream, count: int | None = None) -> list[Any]:
        def gather() -> list[Any]:
            return list(results if count is None else islice(results, count))

        return self.context.scope.abandonable(gather) if self._is_direct else gather()

    def _numbered(self, items: Iterable[Any]) -> Iterator[tuple[int, Any, Any]]:
        inner = list(self._step.walk())
        is_kept = any(isinstance(one, PerElement) and one.recovery.checkpoint for one in inner)
        by_content = is_kept or self.context.receipts.outlive_the_process
        is_needed = is_kept or any(one.commits for one in inner)
        for index, item in enumerate(items):
            if self._checkpointed:
                yield index, item, self._checkpointed.cut.popleft()
                continue
            identity = Identity(item, self._seen) if by_content else index
            # Where it is sure to be needed, before a function can change the item.
            yield index, item, str(identity) if is_needed else identity

    def _interpreted(self, outer: Context, keeps: bool, numbered: tuple[int, Any, Any]) -> Any:
        index, item, identity = numbered
        context = outer.but(
            element=(*outer.element, index),
            identity=(*outer.identity, identity),
            results=ChainMap({}, outer.results) if outer.session.keeps_results else outer.results,
            kept=outer.kept if outer.may_be_retried else {},
            chosen=[],
        )
        if self._checkpointed:
            return self._checkpointed.once(identity, partial(self._called, item), context)
        result = self._called(item, context)
        return (item if result else _DROPPED) if keeps else result

    def _called(self, item: Any, context: Context) -> Any:
        assert context.node
        if self._step.pace.rate and context.pace:
            context.pace(context)
        return streams.finished(context.node.parts[0].call(context, item), context)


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
