"""Cuts batches into slices, for a step that takes each as a frame or as a table."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

import numpy as np
import pyarrow as pa

from headrace.flow.context import Context
from headrace.flow.errors import DataError
from headrace.table.arrays import from_numpy
from headrace.table.batch import Batch, Origin
from headrace.table.plan import Batches, Scan, Table

_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class TableSlice(Table):
    """Its rows still know their lines and their spelling."""

    pieces: Sequence[tuple[Batch, range]]

    @contextmanager
    def open(self, context: Context, *, final: bool) -> Iterator[Scan]:
        yield Scan(self.pieces[0][0].data.schema, self._read)

    def _read(self, partition: None) -> Batches:
        for batch, rows in self.pieces:
            mask = np.zeros(len(batch), bool)
            mask[rows.start : rows.stop] = True
            yield batch.filter(from_numpy(mask))

    def joined(self) -> Batch:
        """It knows only where its first row is from."""
        first, rows = self.pieces[0]
        data = pa.concat_batches([one.data.slice(r.start, len(r)) for one, r in self.pieces])
        return Batch(data, Origin(first.origin.label, first.origin.position(rows.start)))

    def __repr__(self) -> str:
        return f"<Table of {sum(len(rows) for _, rows in self.pieces):,} rows>"


def sliced(
    batches: Iterator[Batch], size: int, cut: Callable[[Iterator[Any]], Iterator[list[Any]]] | None
) -> Iterator[TableSlice]:
    """Of `size` rows but for the last, or else as `cut` has them, which goes by their values."""
    sizes: Iterator[int] = repeat(size)
    if cut:
        batches, ahead = _twice(batches)
        sizes = map(len, cut(chain.from_iterable(map(row_texts, ahead))))
    pieces: list[tuple[Batch, range]] = []
    missing = next(sizes, 0)
    for batch in batches if missing else ():
        rest = range(len(batch))
        while rest:
            rows, rest = rest[:missing], rest[missing:]
            pieces.append((batch, rows))
            if not (missing := missing - len(rows)):
                yield TableSlice(pieces)
                pieces, missing = [], next(sizes, 0)
        if not missing:
            return
    if pieces:
        yield TableSlice(pieces)


def _twice(batches: Iterator[Batch]) -> tuple[Iterator[Batch], Iterator[Batch]]:
    """The first follows the second. `tee` would hold on to dozens of batches."""
    passed: deque[Batch] = deque()

    def leading() -> Iterator[Batch]:
        for batch in batches:
            passed.append(batch)
            yield batch

    return iter(passed.popleft, None), leading()


def row_texts(batch: Batch) -> Iterator[str]:
    """What a checkpoint knows rows by. Mending one value may give its column another type."""
    names = batch.data.schema.names
    texts = pa.RecordBatch.from_arrays([_text(batch, name) for name in names], names)
    for start in range(0, len(batch), _ROWS_AT_ONCE):
        columns = [column.to_pylist() for column in texts.slice(start, _ROWS_AT_ONCE).columns]
        yield from (f"{names}{row}" for row in zip(*columns, strict=True))


def _text(batch: Batch, name: str) -> pa.Array:
    try:
        return batch.text(name)
    except DataError:  # such as a year of five digits
        return batch.data.column(name).cast(pa.string())
