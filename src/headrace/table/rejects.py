"""Bad rows. Without a place to keep them the first one fails the run; with one, the rest go on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from headrace.flow.context import Context
from headrace.flow.errors import DataError
from headrace.flow.rejects import Raised
from headrace.table.arrays import from_numpy, strings
from headrace.table.batch import BadRows, Batch, Origin, each_of
from headrace.table.convert import AMBIGUOUS_NUMBER
from headrace.table.notation import trimmed
from headrace.table.render import json_strings
from headrace.table.types import Type

if TYPE_CHECKING:
    from headrace.table.notation import Notation

T = TypeVar("T")

_FEW_ROWS = 128


class BadRow(NamedTuple):
    error: DataError
    origin: Origin | None = None
    """It leads to the row as its source gave it, unless the source could not read the row."""
    names: Sequence[str] = ()
    fields: Sequence[str | None] = ()
    """For a row that could not be read: its fields as text, perhaps too many or too few."""
    text: str | None = None
    """Or else its text."""
    unread: Mapping[str | None, str | None] | None = None
    """The text of the values that its reader refused, by column."""


@dataclass(frozen=True)
class Original:
    """A batch as its source gave it, for the rows of it that turn out bad."""

    batch: Batch
    written: Mapping[str, pa.Array] = field(default_factory=dict)
    """The text of the columns that have a declared format, by which they will be read again."""

    @property
    def names(self) -> list[str]:
        names: list[str] = self.batch.data.schema.names
        return names

    def __reduce__(self) -> tuple[Any, ...]:
        # In Arrow's own form, since pickling a slice would take all that it was cut from.
        data, origin, spellings = self.batch.data, self.batch.origin, self.batch.spellings
        return _unpickled, (data.serialize(), data.schema, origin, spellings, self.written)

    def rows(self, places: Sequence[str | None], as_json: bool) -> list[tuple[str | None, ...]]:
        """The values at each place, as plain text or as JSON."""
        indexes = self.batch.origin.indexes(places, len(self.batch))
        assert indexes.min() >= 0
        wanted, order = np.unique(indexes, return_inverse=True)
        mask = np.zeros(len(self.batch), bool)
        mask[wanted] = True
        kept = from_numpy(mask)
        some = self.batch.filter(kept)
        columns = [self._column(some, kept, name, as_json).to_pylist() for name in self.names]
        rows = list(zip(*columns, strict=True))
        return [rows[index] for index in order.tolist()]

    def _column(self, some: Batch, kept: pa.Array, name: str, as_json: bool) -> pa.Array:
        if name in self.written:
            text = self.written[name].filter(kept)
        else:
            type = Type.of(some.data.schema.field(name))
            try:
                return some.json(name, type) if as_json else some.plain_text(name)
            except DataError:  # a date beyond the year 9999, which may be why the row is bad
                text = _as_any_text(some.data[name])
        return json_strings(text) if as_json else text


def _unpickled(
    data: Any, schema: pa.Schema, origin: Origin, spellings: Any, written: Any
) -> Original:
    return Original(Batch(pa.ipc.read_record_batch(data, schema), origin, spellings), written)


def _as_any_text(values: pa.Array) -> pa.Array:
    if pa.types.is_nested(values.type):
        return strings([values[index : index + 1].to_string() for index in range(len(values))])
    return values.cast(pa.string())


def remembered(batch: Batch, written: Mapping[str, pa.Array] | None = None) -> Batch:
    """A row that no source gave, such as a query's, is remembered as it first appears."""
    if batch.origin.original is not None:
        return batch
    return replace(batch, origin=replace(batch.origin, original=Original(batch, written or {})))


def keep(rows: Iterable[BadRow], context: Context) -> None:
    """Or fail on the first, in a run that keeps no rejects."""
    if context.rejects is not None:
        context.rejects.add(list(rows), context)
        return
    for row in rows:
        raise row.error


def reject(errors: Iterable[DataError], origin: Origin, context: Context) -> None:
    keep((BadRow(error, origin) for error in errors), context)


def without_unread(batch: Batch, errors: Sequence[DataError], context: Context) -> Batch:
    """Reject the rows in which a reader has put null for values that it refused."""
    batch, by_place = remembered(batch), defaultdict(list)
    for error in errors:
        by_place[error.place].append(error)
    rows = [
        BadRow(own[0], batch.origin, unread={error.column: error.value for error in own})
        for own in by_place.values()
    ]
    keep(rows, context)
    kept = np.ones(len(batch), bool)
    kept[batch.origin.indexes(list(by_place), len(batch))] = False
    return batch.filter(from_numpy(kept))


def in_plain_notation(rows: Sequence[BadRow], notations: Mapping[str, Notation]) -> list[BadRow]:
    """Ragged rows with their numbers and dates written as those of all other rejected rows are.

    A column's value may stand where it does counted from the left, or counted from the right.
    """
    fields = [list(row.fields) for row in rows]
    for name, notation in notations.items():
        slots = [
            (number, at)
            for number, row in enumerate(rows)
            if name in row.names
            for left in [row.names.index(name)]
            for at in (left, left + len(row.fields) - len(row.names))
            if 0 <= at < len(row.fields)
        ]
        texts = trimmed(strings([rows[number].fields[at] or "" for number, at in slots]))
        for (number, at), plain in zip(slots, notation.plain(texts).to_pylist(), strict=True):
            fields[number][at] = plain or fields[number][at]
    return [row._replace(fields=own) for row, own in zip(rows, fields, strict=True)]


def sifted(change: Callable[[Batch], T], context: Context) -> Callable[[Batch], T]:
    """`change`, applied to the rows that it does not refuse. It may be tried on them many times."""
    return change if context.rejects is None else partial(_sifted, change, context)


def _sifted(change: Callable[[Batch], T], context: Context, batch: Batch) -> T:
    def rejected(errors: Mapping[int, DataError]) -> None:
        reject(errors.values(), batch.origin, context)

    return sift_rows(lambda kept: change(batch.filter(kept)), batch.origin, len(batch), rejected)


def sifted_values(
    make: Callable[[Batch, list[Any]], T], batch: Batch, values: list[Any], context: Context
) -> T:
    """`make`, on the rows that a function did not fail on and whose values it does not refuse."""
    if context.rejects is None:
        return make(batch, values)
    if Raised in set(map(type, values)):
        failed = np.array([type(value) is Raised for value in values], bool)
        indexes, origin = np.flatnonzero(failed).tolist(), batch.origin
        reject((DataError(values[n].reason, origin.place(n)) for n in indexes), origin, context)
        batch, values = batch.filter(from_numpy(~failed)), list(compress(values, ~failed))

    def attempt(kept: pa.Array) -> T:
        some = batch.filter(kept)
        return make(some, values if some is batch else list(compress(values, kept.to_pylist())))

    def rejected(errors: Mapping[int, DataError]) -> None:
        reject(errors.values(), batch.origin, context)

    return sift_rows(attempt, batch.origin, len(batch), rejected)


def sift_rows(
    attempt: Callable[[pa.Array], T],
    origin: Origin,
    count: int,
    rejected: Callable[[Mapping[int, DataError]], object],
    trial: Callable[[pa.Array], object] | None = None,
) -> T:
    """The result of `attempt` on the mask of the rows that it does not refuse.

    Its errors must name their rows by `origin`, and `rejected` gets them by index. `trial` is an
    attempt that leaves no trace.
    """
    kept = np.ones(count, bool)
    dropped: dict[int, DataError] = {}

    def drop(error: DataError, among: Any) -> int:
        errors, before = list(each_of(error)), len(dropped)
        # No row is at fault, and in the rejects file the value would look plain.
        for ambiguous in (one for one in errors if AMBIGUOUS_NUMBER in one.reason):
            raise DataError(*ambiguous.args)
        indexes = origin.indexes([one.place for one in errors], count).tolist()
        for index, one in zip(indexes, errors, strict=True):
            if index >= 0 and among[index] and kept[index]:
                # A copy, since a traceback would keep the batch alive.
                kept[index], dropped[index] = False, DataError(*one.args) if one is error else one
        if len(dropped) == before:
            raise error
        return len(dropped) - before

    def clean(start: int, end: int) -> None:
        part = np.zeros(count, bool)
        part[start:end] = True
        while True:
            try:
                (trial or attempt)(from_numpy(part & kept))
            except DataError as error:
                drop(error, part)
            else:
                return

    singles = 0
    while True:
        try:
            result = attempt(from_numpy(kept))
        except DataError as error:
            singles += drop(error, kept) == 1 and not isinstance(error, BadRows)
        else:
            if dropped:
                rejected(dropped)
            return result
        # Where refusals come one at a time, trying all the rows for each would take quadratic time.
        for start in range(0, count, _FEW_ROWS) if singles == 3 else ():
            clean(start, start + _FEW_ROWS)
        singles += singles == 3
