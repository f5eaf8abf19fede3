"""A batch of rows that remembers where each of them came from."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from heapq import merge
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.flow.errors import DataError
from headrace.table.arrays import from_numpy, nulled
from headrace.table.convert import convert
from headrace.table.refusing import searched_refusals, told_refusals
from headrace.table.render import render, to_json
from headrace.table.types import TEXT, Meaning, Type

T = TypeVar("T")


@dataclass(frozen=True)
class Origin:
    """The place of a batch's rows in their source. It costs at most two bits a row to keep."""

    label: str
    """What a position is counted in, such as "orders.csv, line"."""
    first: int
    progress: float | None = None
    starts: pa.Array | None = None
    """Which lines begin a row, where blank lines or quoted line breaks make them differ."""
    kept: pa.Array | None = None
    """Which of the rows that were read are still in the batch."""
    original: Any = None
    """The rows as they were read, in a run that keeps its rejects."""

    def positions(self, indexes: Any) -> Any:
        return np.add(self.first, indexes if self._offsets is None else self._offsets[indexes])

    @cached_property
    def _offsets(self) -> Any:
        """Those of the rows from `first`, unless they follow each other."""
        offsets = None
        for mask in (self.starts, self.kept):
            if mask is not None:
                own = np.from_dlpack(pc.indices_nonzero(mask)).astype(np.int64)
                offsets = own if offsets is None else offsets[own]
        return offsets

    def position(self, index: int) -> int:
        return int(self.positions(index))

    def only(self, mask: pa.Array) -> Origin:
        """For a reader that leaves out the other rows."""
        before = self.starts
        starts = mask if before is None else pc.replace_with_mask(before, before, mask)
        return replace(self, starts=starts)

    def place(self, index: int) -> str:
        return f"{self.label} {self.position(index)}"

    def indexes(self, places: Sequence[str | None], count: int) -> Any:
        """The other way, among `count` rows. -1 stands for a place that is none of theirs."""
        parts = ((place or "").rpartition(" ") for place in places)
        wanted = [int(n) if label == self.label and n.isdecimal() else -1 for label, _, n in parts]
        positions = np.append(self.positions(np.arange(count)), -2)
        found = positions[:-1].searchsorted(wanted)
        return np.where(positions[found] == wanted, found, -1)


@dataclass(frozen=True)
class Batch:
    data: pa.RecordBatch
    origin: Origin
    spellings: Mapping[str, pa.Array] = field(default_factory=dict)
    """For columns that were parsed: the source's own text, of all the rows that were read."""

    @staticmethod
    def empty(schema: pa.Schema) -> Batch:
        columns = [pa.nulls(0, field.type) for field in schema]
        return Batch(pa.RecordBatch.from_arrays(columns, schema=schema), Origin("row", 1))

    def __len__(self) -> int:
        return int(self.data.num_rows)

    def spelling(self, name: str, *, plain: bool = False) -> pa.Array | None:
        """With `plain`, 1.234,50 is given as 1234.50 and 31/01/2024 as 2024-01-31."""
        text, kept = self.spellings.get(name), self.origin.kept
        if isinstance(text, pa.StructArray):
            text = text.field("plain" if plain else "written")
        return text if text is None or kept is None else text.filter(kept)

    def plain_text(self, name: str) -> pa.Array:
        """Like `text`, in a notation that any program reads."""
        spelling = self.spelling(name, plain=True)
        return self.text(name) if spelling is None else spelling

    def text(self, name: str) -> pa.Array:
        """A column as text: as the source spelled it, if it came as text."""
        return self.converted(name, Type(self.data.schema.field(name).type), TEXT)

    def json(self, name: str, type: Type, spell: Callable[..., Any] = to_json) -> Any:
        spelling = self.spelling(name, plain=True)
        if spelling is None:
            return self.checked(name, lambda values: spell(values, type))
        return spell(self.data.column(name), type, spelling)

    def converted(self, name: str, source: Type, target: Type) -> pa.Array:
        """A column as `target`. Text reaches a text column as the source spelled it."""
        if target.meaning is Meaning.JSON and name in self.spellings:
            return self.json(name, source)
        is_text = target.arrow == pa.string()
        spelling = self.spelling(name, plain=not target.is_text) if is_text else None
        if spelling is None:
            return self.checked(name, lambda values: convert(values, source, target))
        return checked(lambda text: convert(text, TEXT, target), spelling, name, self.origin)

    def filter(self, mask: pa.Array) -> Batch:
        """Keep the rows where `mask` is true."""
        if mask.true_count == len(mask):
            return self
        mask = pc.and_kleene(mask, mask.is_valid())
        before = self.origin.kept
        kept = mask if before is None else pc.replace_with_mask(before, before, mask)
        return Batch(self.data.filter(mask), replace(self.origin, kept=kept), self.spellings)

    def head(self, rows: int) -> Batch:
        return self.filter(from_numpy(np.arange(len(self)) < rows))

    def project(self, schema: pa.Schema, sources: Mapping[str, str | pa.Array]) -> Batch:
        """A batch of `schema`, each column of it an old one by name or a new array."""
        columns, spellings = [], {}
        for name, source in sources.items():
            columns.append(self.data.column(source) if isinstance(source, str) else source)
            if isinstance(source, str) and source in self.spellings:
                spellings[name] = self.spellings[source]
        return Batch(pa.RecordBatch.from_arrays(columns, schema=schema), self.origin, spellings)

    def checked(self, name: str, change: Callable[[pa.Array], T]) -> T:
        return checked(change, self.data.column(name), name, self.origin)


def respelled(written: pa.Array, plain: pa.Array) -> pa.Array:
    """A batch's spelling of a column that the source writes in a notation of its own."""
    return pa.StructArray.from_arrays([written, plain], ["written", "plain"])


class BadRows(DataError):
    """The first of a batch's bad rows. The others are looked for only when `each` is called."""

    each: Callable[[], Iterable[DataError]]
    as_nulls: Callable[[], Any]
    """From `checked`: its result, had the bad values been null."""

    @classmethod
    def among(cls, each: Callable[[], Iterable[DataError]], as_nulls: Any = None) -> Self:
        found = cls(*next(iter(each())).args)
        found.each, found.as_nulls = each, as_nulls
        return found

    @classmethod
    def of(cls, error: DataError, change: Callable[[DataError], DataError]) -> Self:
        each = error.each if isinstance(error, BadRows) else partial(list, [error])
        return cls.among(lambda: map(change, each()))

    def __reduce__(self) -> tuple[Any, ...]:
        return DataError, self.args


def each_of(error: DataError) -> Iterable[DataError]:
    return error.each() if isinstance(error, BadRows) else [error]


def refuse_rows(mask: pa.Array, error: Callable[[int], DataError]) -> None:
    if mask.true_count:
        raise BadRows.among(lambda: map(error, pc.indices_nonzero(mask).to_pylist()))


def checked(change: Callable[[pa.Array], T], array: pa.Array, column: str, origin: Origin) -> T:
    """Apply a change that works value by value. If it refuses, name the row, column and value."""
    try:
        return change(array)
    except ValueError as error:
        refusal = str(error)
        told, rest = told_refusals(change, array, error)
    is_bad = np.zeros(len(array), bool)
    indexes = from_numpy(np.fromiter(told, np.int64, len(told)))
    values = dict(zip(told, shown_each(array.take(indexes)), strict=True))

    def refused() -> Iterator[DataError]:
        searched = () if rest is None else searched_refusals(change, rest)
        for index, reason in merge(sorted(told.items()), searched):
            is_bad[index] = True
            value = values[index] if index in values else shown(array.slice(index, 1))
            yield DataError(reason, origin.place(index), column, value)

    if next(refused(), None) is None:
        raise DataError(refusal, origin.label.rpartition(", ")[0], column)
    # No name holds the error, or it and this frame would keep each other and the batch alive.
    raise BadRows.among(refused, lambda: change(nulled(array, from_numpy(is_bad))))


def shown(value: pa.Array) -> str | None:
    """The text of a one-value array, for a message."""
    return shown_each(value)[0]


def shown_each(values: pa.Array) -> list[str | None]:
    """None for a value that has no text."""
    try:
        texts: list[str | None] = render(values).to_pylist()
    except ValueError:
        if len(values) == 1:
            return [None]
        half = len(values) // 2
        return shown_each(values.slice(0, half)) + shown_each(values.slice(half))
    return texts
