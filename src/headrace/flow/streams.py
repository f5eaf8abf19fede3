"""Results whose work is done as they are consumed: tables and iterators."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from contextlib import closing, suppress
from io import IOBase
from itertools import chain, islice
from types import AsyncGeneratorType, GeneratorType
from typing import TYPE_CHECKING, Any

from headrace.flow.context import Context
from headrace.flow.state import StepState

if TYPE_CHECKING:
    from headrace.flow.elements import PerElement

Stream = Generator[Any, None, None]


class Deferred(ABC):
    """A result whose work is done when a later step consumes it, as a `Table`'s is."""

    @property
    @abstractmethod
    def made_by(self) -> StepState | None: ...

    @abstractmethod
    def traced(self, state: StepState) -> Deferred:
        """The same result, reporting its counts, its failures and its end to `state`."""

    @abstractmethod
    def ends(self, state: StepState) -> bool:
        """Whether that step ends when this has been consumed."""

    @abstractmethod
    def finished(self, context: Context) -> Any:
        """Do the work now, and keep its outcome for any number of readers."""

    @abstractmethod
    def on_demand(self) -> tuple[Deferred, Callable[[], Deferred]]:
        """A copy that does the work if it is read, and a way to get the one to go on with."""

    @abstractmethod
    def streamed(self, context: Context) -> Stream:
        """Do the work, and yield each element as it comes."""

    @abstractmethod
    def per_element(self, step: PerElement[Any, Any], context: Context) -> Deferred:
        """Plan `each` or one of its kin."""


def is_stream(value: object) -> bool:
    """Whether it is nothing but elements that come once. A file or a cursor is more than that."""
    kind = type(value)
    once = hasattr(kind, "__next__") or hasattr(kind, "__anext__")
    return once and not hasattr(value, "read") and not hasattr(value, "fetchone")


def finished(value: Any, context: Context) -> Any:
    return value.finished(context) if isinstance(value, Deferred) else value


def synchronous(items: Any, context: Context, *, owned: bool = False) -> Iterator[Any]:
    """The elements of any iterable, async ones included."""
    if not hasattr(items, "__aiter__"):
        plain: Iterator[Any] = iter(items)
        return plain
    if isinstance(items, AsyncGeneratorType) and items in context.session.beneath:
        beneath: Iterator[Any] = context.session.beneath[items]
        return beneath
    from headrace.flow.loop import as_sync

    return as_sync(aiter(items), context, owned=owned)


def like(original: object, items: Iterator[Any], context: Context) -> Any:
    """`items`, as an async iterator if `original` is one."""
    if not isinstance(original, AsyncIterator):
        return items
    from headrace.flow.loop import as_async

    made = as_async(items, context)
    context.session.beneath[made] = items
    return made


def owner(stream: object, context: Context) -> StepState | None:
    """The step that ends with this stream."""
    if isinstance(stream, AsyncGeneratorType):
        stream = context.session.beneath.get(stream)
    return context.session.streams.get(stream) if isinstance(stream, GeneratorType) else None


def traced(generator: Any, context: Context) -> Any:
    """A step's generator, with its failures blamed on that step and not on its consumer."""

    def watched() -> Stream:
        state = context.state
        with state.blamed(), closing(items):
            try:
                for item in items:
                    yield item
                    context.checkpoint()
            except GeneratorExit:
                pass
        state.end_stream()

    items: Any = synchronous(generator, context, owned=True)
    stream = watched()
    context.session.streams[stream] = context.state
    return like(generator, stream, context)


def begun(value: Any, context: Context) -> Any:
    """Do as much of a result's work as a guard can still take back if it fails.

    That is all of a table's. For an iterator, which may be endless, it is the first element's.
    """
    if not is_stream(value):
        return finished(value, context)
    items = synchronous(value, context)
    first = context.scope.abandonable(lambda: list(islice(items, 1)))
    return like(value, chain(first, items), context)


class Reusable:
    """A value for more than one reader. Of an iterator, each gets a copy that starts afresh."""

    def __init__(self, value: Any, context: Context, *, in_turn: bool = True) -> None:
        """A file that is open for reading is wound back, if its readers come `in_turn`."""
        self._value, self._context = value, context
        is_input = isinstance(value, IOBase) and not value.closed and not value.writable()
        self._start = None
        if is_input and in_turn:
            with suppress(OSError):  # a pipe
                self._start = value.tell()
        is_replayed = is_stream(value) or (is_input and not in_turn)
        self._replay = _Replay(synchronous(value, context)) if is_replayed else None
        self._table = value.on_demand() if isinstance(value, Deferred) else None

    def again(self) -> Any:
        """For a reader that takes the last one's place. A table is read from its source again."""
        return self._value if self._table else self.copy()

    def copy(self) -> Any:
        if self._start is not None and not self._value.closed:
            self._value.seek(self._start)
        if self._replay:
            return like(self._value, self._replay.from_start(), self._context)
        return self._table[0] if self._table else self._value

    def last(self) -> Any:
        """For the final reader. If nobody has read a copy, this is the value itself."""
        if self._replay:
            return self.copy() if self._replay.was_read else self._value
        return self._table[1]() if self._table else self.copy()


class _Replay:
    """Like `itertools.tee`, but safe in threads, and each copy meets the source's failure."""

    def __init__(self, items: Iterator[Any]) -> None:
        self._source = _Source(items)
        self._first: list[Any] = []

    @property
    def was_read(self) -> bool:
        return self._source.was_read

    def from_start(self) -> Iterator[Any]:
        return self._source.following(self._first)


class _Source:
    def __init__(self, items: Iterator[Any]) -> None:
        self._items, self._lock = items, threading.Lock()
        self._failure: BaseException | None = None
        self.was_read = False

    def following(self, link: list[Any]) -> Iterator[Any]:
        # A linked list, so that what every copy has passed is freed.
        while link or self._fill(link):
            item, link = link
            yield item

    def _fill(self, link: list[Any]) -> bool:
        with self._lock:
            self.was_read = True
            if not link and self._failure is None:
                try:
                    link += [next(self._items), []]
                except BaseException as error:
                    self._failure = error
            if not link and self._failure and not isinstance(self._failure, StopIteration):
                raise self._failure
            return bool(link)
