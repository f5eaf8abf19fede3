"""Scans of databases that give Arrow: each column in its Arrow type, unless a value forbids it.

A date column may hold `infinity`, and a numeric one `NaN`. Such a column is carried as text. To
spare a pass over the table we guess that there is none, and let the server flag rows that say so.
"""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.flow.names import first_repeat
from headrace.table import arrays, types
from headrace.table.batch import Batch, Origin
from headrace.table.evidence import Evidence, examine_decimals
from headrace.table.foreign import adopted
from headrace.table.inference import Block, Cells, Untyped, or_else
from headrace.table.plan import Batches, Scan, wrong_guess
from headrace.table.spread import spread_of
from headrace.table.types import Type


@dataclass(frozen=True)
class Selected:
    name: str
    alias: str
    """The column in SQL."""
    sql: str
    """The expression that fetches it."""
    type: Type
    odd: str | None = None
    """A condition that is true for a value that `type` cannot hold."""

    @property
    def is_inferred(self) -> bool:
        """Whether it holds numbers of no declared size, which get the decimal type they fit."""
        return self.type.meaning is types.Meaning.NUMERIC


def outside_calendar(alias: str) -> str:
    return f"({alias} < '0001-01-01' OR {alias} > '9999-12-31 23:59:59.999999')"


def _as_text(column: Selected) -> str:
    """Ordinary values are spelled as they are when typed, so that a key stays the same key."""
    text = f"CAST({column.alias} AS TEXT)"
    return (
        f"regexp_replace({text}, '[+]00$', '+00:00')"
        if column.type.family == "timestamptz"
        else text
    )


def _any_of(conditions: Sequence[str]) -> str:
    """As a balanced tree, since parsers limit an expression's depth."""
    if len(conditions) < 2:
        return "".join(conditions)
    half = len(conditions) // 2
    return f"({_any_of(conditions[:half])} OR {_any_of(conditions[half:])})"


@dataclass(frozen=True)
class Selecting:
    """A table or query, and the ways to fetch expressions from it."""

    label: str
    columns: Sequence[Selected]
    partitions: Sequence[Any]
    fetch: Callable[[str, Any], Generator[pa.RecordBatch, None, None]]
    """Gets a select list and a partition."""
    aggregate: Callable[[str], Sequence[Any]]
    expected_rows: float = 0

    @contextmanager
    def scan(self, context: Context, final: bool) -> Iterator[Scan]:
        if repeated := first_repeat(column.name for column in self.columns):
            raise HeadraceError(f"{self.label} gives two columns named {repeated!r}. Use AS")
        spread = spread_of(context)
        columns = spread.agreed("columns", self._settled) if final else self.columns
        spread.depends_on(columns)
        reader = _Reader(replace(self, columns=columns), final)
        if not any(column.is_inferred for column in reader.source.columns):
            yield Scan(reader.schema, reader.read, self.partitions)
            return
        untyped = Untyped(self.label, reader.chunks, reader.split, self.partitions, workers=1)
        with untyped.scan(context, final=final) as scan:
            natives = {column.name: column.type.native for column in self.columns}
            found = types.types_of(scan.schema)
            schema = types.schema_of({n: replace(t, native=natives[n]) for n, t in found.items()})
            same = {name: name for name in natives}
            yield scan.through(lambda batch: batch.project(schema, same), schema)

    def _settled(self) -> Sequence[Selected]:
        doubtful = [column for column in self.columns if column.odd]
        if not doubtful:
            return self.columns
        answers = self.aggregate(", ".join(f"bool_or({column.odd})" for column in doubtful))
        odd = {column.name for column, answer in zip(doubtful, answers, strict=True) if answer}
        return [
            replace(c, sql=_as_text(c), type=types.as_text(c.type), odd=None)
            if c.name in odd
            else c
            for c in self.columns
        ]

    def origin(self, partition: Any, first: int, done: int) -> Origin:
        """For the rows of a partition from `first`, when `done` of its rows have been read."""
        index, count = self.partitions.index(partition), len(self.partitions)
        part = f"part {index + 1}, " if count > 1 else ""
        progress = None
        if self.expected_rows > 0:
            progress = min(index / count + done / self.expected_rows, 1.0)
        return Origin(f"{self.label}, {part}row", first, progress)


@dataclass(frozen=True)
class _Reader:
    source: Selecting
    final: bool

    @property
    def schema(self) -> pa.Schema:
        return types.schema_of({column.name: column.type for column in self.source.columns})

    def read(self, partition: Any) -> Batches:
        source, schema = self.source, self.schema
        flag = _any_of([column.odd for column in source.columns if column.odd])
        wanted = [column.sql for column in source.columns] + [flag] * bool(flag)
        select = ", ".join(f"{sql} AS v{index}" for index, sql in enumerate(wanted))
        first = 1
        with closing(source.fetch(select, partition)) as batches:
            for batch in batches:
                if flag and arrays.some(batch.columns[-1]):
                    raise wrong_guess(self.final, source.label)
                columns = [adopted(batch.column(n), field.type) for n, field in enumerate(schema)]
                origin = source.origin(partition, first, first + len(batch))
                yield Batch(pa.RecordBatch.from_arrays(columns, schema=schema), origin)
                first += len(batch)

    def chunks(self, partition: Any) -> Batches:
        return or_else(self.read(partition), Batch.empty(self.schema))

    def split(self, batch: Batch, known: Mapping[str, Evidence]) -> Block:
        cells = {
            column.name: Cells(values, examine_decimals(values))
            if column.is_inferred
            else Cells.typed(values, column.type)
            for column, values in zip(self.source.columns, batch.data.columns, strict=True)
        }
        return Block(cells, len(batch), batch.origin)
