"""Bad rows. Without a place to keep them the first one fails the run; with one, the rest go on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from headrace.flow.context import Context
from headrace.flow.errors import DataError
from headrace.flow.rejects import Raised
from headrace.table.arrays import from_numpy
from headrace.table.batch import Batch, Origin, each_of, refuse_rows
from headrace.table.render import json_strings
from headrace.table.types import types_of

T = TypeVar("T")

_FEW_ROWS = 128


@dataclass(frozen=True)
class BadRow:
    error: DataError
    origin: Origin | None = None
    """It leads to the row as its source gave it, unless the source could not read the row."""
    names: Sequence[str] = ()
    fields: Sequence[str | None] = ()
    """For a row that could not be read: its fields as text, perhaps too many or too few."""
    text: str | None = None
    """Or else its text."""
    unread: Mapping[str | None, str | None] = field(default_factory=dict)
    """The text of the values that its reader refused, by column."""


class Original:
    """A batch as its source gave it, for the rows of it that turn out bad."""

    def __init__(self, batch: Batch) -> None:
        self._batch, self.names = batch, batch.data.schema.names
        self._columns: list[pa.Array] = []
        self._positions: Any = None

    def row(self, position: int, as_json: bool) -> list[str | None]:
        batch = self._batch
        if not self._columns:
            known = types_of(batch.data.schema)
            self._positions = batch.origin.positions(np.arange(len(batch)))
            self._columns = [self._column(name, known[name], as_json) for name in self.names]
        index = int(self._positions.searchsorted(position))
        return [column[index].as_py() for column in self._columns]

    def _column(self, name: str, type: Any, as_json: bool) -> pa.Array:
        try:
            return self._batch.json(name, type) if as_json else self._batch.plain_text(name)
        except DataError:  # a date beyond the year 9999, which may be why the row is bad
            text = self._batch.data[name].cast(pa.string())
            return json_strings(text) if as_json else text


def remembered(batch: Batch) -> Batch:
    """A row that no source gave, such as a query's, is remembered as it first appears."""
    if batch.origin.original is not None:
        return batch
    return replace(batch, origin=replace(batch.origin, original=Original(batch)))


def reject(error: DataError, origin: Origin, context: Context) -> None:
    if context.rejects is None:
        raise error
    context.rejects.add(BadRow(error, origin), context)


def without_unread(batch: Batch, errors: Sequence[DataError], context: Context) -> Batch:
    """Reject the rows in which a reader has put null for values that it refused."""
    assert context.rejects is not None
    origin, by_place = remembered(batch).origin, defaultdict(list)
    for error in errors:
        by_place[error.place].append(error)
    kept = np.ones(len(batch), bool)
    for index, position in enumerate(origin.positions(np.arange(len(batch))).tolist()):
        if own := by_place.get(f"{origin.label} {position}"):
            unread = {error.column: error.value for error in own}
            context.rejects.add(BadRow(own[0], origin, unread=unread), context)
            kept[index] = False
    return batch.filter(from_numpy(kept))


def sifted(change: Callable[[Batch], T], context: Context) -> Callable[[Batch], T]:
    """`change`, applied to the rows that it does not refuse. It may be tried on them many times."""
    return change if context.rejects is None else partial(_sifted, change, context)


def _sifted(change: Callable[[Batch], T], context: Context, batch: Batch) -> T:
    def rejected(index: int, error: DataError) -> None:
        reject(error, batch.origin, context)

    return sift(lambda kept: change(batch.filter(kept)), batch.origin, len(batch), rejected)


def sifted_values(
    make: Callable[[Batch, list[Any]], T], batch: Batch, values: list[Any], context: Context
) -> T:
    """`make`, on the rows that a function did not fail on and whose values it does not refuse."""
    if context.rejects is None:
        return make(batch, values)

    def attempt(kept: pa.Array) -> T:
        some, left = batch.filter(kept), list(compress(values, kept.to_pylist()))
        failed = from_numpy(np.array([type(value) is Raised for value in left], bool))
        refuse_rows(failed, lambda n: DataError(left[n].reason, some.origin.place(n)))
        return make(some, left)

    return sift(attempt, batch.origin, len(batch), lambda _, e: reject(e, batch.origin, context))


def sift(
    attempt: Callable[[pa.Array], T],
    origin: Origin,
    count: int,
    rejected: Callable[[int, DataError], object],
    trial: Callable[[pa.Array], object] | None = None,
) -> T:
    """The result of `attempt` on the mask of the rows that it does not refuse.

    Its errors must name their rows by `origin`. `trial` is an attempt that leaves no trace.
    """
    kept = np.ones(count, bool)
    indexes: dict[str, int] = {}

    def drop(error: DataError, among: Any) -> int:
        if not indexes:
            positions = origin.positions(np.arange(count)).tolist()
            indexes.update((f"{origin.label} {at}", index) for index, at in enumerate(positions))
        dropped = 0
        for one in each_of(error):
            row = indexes.get(one.place or "")
            if row is not None and among[row] and kept[row]:
                kept[row], dropped = False, dropped + 1
                rejected(row, one)
        if not dropped:
            raise error
        return dropped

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
            return attempt(from_numpy(kept))
        except DataError as error:
            singles += drop(error, kept.copy()) == 1
        # Where refusals come one at a time, trying all the rows for each would take quadratic time.
        for start in range(0, count, _FEW_ROWS) if singles == 3 else ():
            clean(start, start + _FEW_ROWS)
        singles += singles == 3
