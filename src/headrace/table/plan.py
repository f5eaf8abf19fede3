"""`Table`, the plan, and `Scan`, that plan once it is open."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, overload

import pyarrow as pa

from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, UsageError, excerpt
from headrace.flow.state import StepState
from headrace.flow.streams import Deferred, Stream
from headrace.table.batch import Batch, Origin
from headrace.table.spread import HERE, Spread

if TYPE_CHECKING:
    from headrace.flow.elements import PerElement

T = TypeVar("T")
Batches = Generator[Batch, None, None]


class WrongGuess(BaseException):
    """A source guessed its schema from its first rows, and later ones disagree.

    Whoever opened the table starts over, asking for a final schema. It is no failure, so it
    passes every `except Exception` on its way there.
    """


class RawRows(NamedTuple):
    """Rows in their database's own binary form."""

    data: bytes | bytearray
    rows: int
    origin: Origin
    """That of the first row of their partition."""


Relay = Callable[[Any, Sequence[str], Sequence[str]], Generator[RawRows, None, None]]
"""Gets a partition, the names of its columns, and SQL for further ones."""


def _nothing() -> None:
    pass


@dataclass(frozen=True)
class Scan:
    """An open table: its schema, its partitions in order, and the way to read one."""

    schema: pa.Schema
    read: Callable[[Any], Batches]
    partitions: Sequence[Any] = (None,)
    relay: Relay | None = None
    """Reads some columns of a partition undecoded. Any change to the rows takes this away."""
    holds: frozenset[str] = frozenset()
    """What the source keeps locked while it is open, so that a sink need not wait for it."""
    interrupt: Callable[[], object] = _nothing
    """Wakes a read that is waiting for a server. Called from another thread."""
    row_type: type | None = None
    """The class that the rows are known to fit."""
    key: tuple[str, ...] = ()
    """The columns that tell the rows apart, as their source says. A merge falls back on them."""
    rows: Sequence[int] | None = None
    """How many each partition has, where the source states that."""
    spread: Spread = HERE
    """That which its source was cut for. A step that gathers the partitions takes it away."""

    def batches(self, partitions: Sequence[Any] | None = None) -> Batches:
        for partition in self.partitions if partitions is None else partitions:
            yield from self.read(partition)

    def through(self, change: Callable[[Batch], Batch], schema: pa.Schema) -> Scan:
        """The scan with `change` applied to each batch."""
        changed = replace(
            self, schema=schema, read=partial(_changed, change, self.read), relay=None
        )
        return changed if schema is self.schema else replace(changed, row_type=None, key=())


def _changed(
    change: Callable[[Batch], Batch], read: Callable[[Any], Batches], part: Any
) -> Batches:
    with closing(read(part)) as batches:
        yield from map(change, batches)


class Table(Deferred):
    """Rows on their way: a plan that can be pickled, and opened any number of times.

    >>> import headrace as hr
    >>> table = hr.read([{"id": 1}, {"id": 2}]).run()
    >>> table.schema.names, table.to_pylist()
    (['id'], [{'id': 1}, {'id': 2}])
    """

    @abstractmethod
    def open(self, context: Context, *, final: bool) -> AbstractContextManager[Scan]:
        """Unless `final` is set, the schema may be a guess, and reading may raise `WrongGuess`."""

    @property
    def made_by(self) -> StepState | None:
        """The last step that these rows passed through."""
        return None

    @property
    def can_be_cut(self) -> bool:
        """Whether it is a source that may tell a `Spread` of its partitions."""
        return False

    def traced(self, state: StepState) -> Table:
        from headrace.table.tracing import Traced

        return Traced(self, state)

    def ends(self, state: StepState) -> bool:
        return False

    def per_element(self, step: PerElement[Any, Any], context: Context) -> Table:
        from headrace.table.rows.mapping import Mapped

        return Mapped.of(self, step)

    def on_demand(self) -> tuple[Table, Callable[[], Table]]:
        from headrace.table.spool import OnDemand

        copy = OnDemand(self)
        return copy, copy.latest

    def finished(self, context: Context) -> Table:
        from headrace.table.spool import Spooled

        def spool(final: bool) -> Table:
            with self.open(context, final=final) as scan:
                return Spooled.of(scan, self.made_by)

        return guessing_first(spool)

    @property
    def makes_objects(self) -> bool:
        """Whether its rows begin as Python objects, which `streamed` can hand on as they are."""
        return False

    def streamed(self, context: Context) -> Stream:
        return self._rows(None, context)

    @overload
    def rows(self, kind: type[T]) -> Generator[T, None, None]: ...
    @overload
    def rows(self) -> Generator[Any, None, None]: ...
    def rows(self, kind: type | None = None) -> Stream:
        """Each row as `kind`. Without one, as the class that it was read or made as, or a dict.

        >>> import headrace as hr
        >>> from typing import NamedTuple
        >>> class Place(NamedTuple):
        ...     zip: str
        >>> list(hr.read([{"zip": 10115}]).run().rows(Place))
        [Place(zip='10115')]
        """
        return self._rows(kind, Context.current())

    def _rows(self, kind: type | None, context: Context) -> Stream:
        from headrace.table.rows.layout import read_rows, row_layout
        from headrace.table.rows.values import Seen

        with self.open(context, final=True) as scan, closing(scan.batches()) as batches:
            if kind := kind or scan.row_type:
                row_layout(kind).check(scan.schema.names)
            for batch in batches:
                yield from read_rows(batch, kind, Seen())

    @property
    def schema(self) -> pa.Schema:
        with self._opened() as scan:
            return scan.schema

    def to_arrow(self) -> pa.Table:
        with self._opened() as scan:
            return pa.Table.from_batches((batch.data for batch in scan.batches()), scan.schema)

    def to_pylist(self) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = self.to_arrow().to_pylist()
        return rows

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        def stream(context: Context) -> Iterator[Any]:
            with self.open(context, final=True) as scan:
                yield scan.schema
                yield from (batch.data for batch in scan.batches())

        items = stream(Context.current())
        reader = pa.RecordBatchReader.from_batches(next(items), items)
        return reader.__arrow_c_stream__(requested_schema)

    @contextmanager
    def _opened(self) -> Iterator[Scan]:
        with self.open(Context.current(), final=True) as scan:
            yield scan


@dataclass(frozen=True)
class Changed(Table):
    """A plan that makes its partitions of those of one other."""

    source: Table

    @property
    def made_by(self) -> StepState | None:
        return self.source.made_by


def require_table(value: object, step: str) -> Table:
    if not isinstance(value, Table):
        raise UsageError(f"{step} needs a table, and got {excerpt(value)}. Put read before it")
    return value


def guessing_first(attempt: Callable[[bool], T]) -> T:
    """Call `attempt(final=False)`, and again with a final schema if the guess was wrong."""
    try:
        return attempt(False)
    except WrongGuess:
        pass
    return attempt(True)


def wrong_guess(final: bool, source: str) -> BaseException:
    """What a source raises for a value that its schema has no room for."""
    return HeadraceError(f"{source} changed while it was read") if final else WrongGuess()
