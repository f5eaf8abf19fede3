"""Cuts files into partitions that can be read apart: by another process, or by a later run."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from headrace.connectors.files import text
from headrace.connectors.files.format import Inferring, inferred
from headrace.connectors.files.many import partitions_of
from headrace.connectors.files.source import Bytes, Input, changed
from headrace.flow.context import Context
from headrace.table.arrays import from_numpy
from headrace.table.batch import Batch
from headrace.table.inference import Untyped
from headrace.table.plan import Batches, Scan
from headrace.table.spread import Spread, spread_of

if TYPE_CHECKING:
    from headrace.connectors.files.table import FileTable

Stamp = Callable[[Any], object]
"""Fails for a file that is no longer as the load first saw it."""

_SAMPLE_BYTES = 4 << 20
_TYPED_GROWS = 3
"""About how much larger the rows of a typed file are once they are read."""


class Stretch(NamedTuple):
    """Of a file's blocks, or of the rows in one of its own partitions."""

    first: int
    end: int | None
    within: Any = None


def cut(table: FileTable, context: Context, final: bool) -> AbstractContextManager[Scan]:
    spread, files = spread_of(context), table.files
    versions = spread.agreed("files", lambda: [_settled(file) for file in files])

    def checked(indexes: range, partition: object = None) -> object:
        for index in indexes:
            if files[index].identity() != versions[index]:
                raise changed(files[index].name)
        return indexes, partition, versions[indexes.start : indexes.stop]

    if len(files) == 1:
        return _of_one(table, partial(checked, range(1)), context, final)
    return _of_many(table, checked, context, final)


def _settled(file: Input) -> tuple[str, Any]:
    file.settle()
    return file.identity()


@contextmanager
def _of_many(table: FileTable, stamp: Stamp, context: Context, final: bool) -> Iterator[Scan]:
    spread, runs = spread_of(context), partitions_of(table.files, context)
    spread.cut(runs, [sum(table.files[index].size for index in run) for run in runs], stamp)
    with table.format.united(table.name, table.files, table.options, context, final) as scan:
        yield replace(scan, spread=spread)


@contextmanager
def _of_one(table: FileTable, stamp: Stamp, context: Context, final: bool) -> Iterator[Scan]:
    [file], format, options, spread = table.files, table.format, table.options, spread_of(context)
    with file.open() as data:
        if not (isinstance(format, Inferring) and format.has_lines):
            with format.scan(data, options, context.but(spread=None), final) as scan:
                yield _by_rows(scan, data.size * _TYPED_GROWS, stamp, spread) if scan.rows else scan
            return
        blocks = _Blocks(file, lambda own: format.untyped(own, options, Context()), stamp, spread)
        stretches = blocks.cut(spread.agreed("size", lambda: _unpacked_size(data)))
        whole = format.untyped(data, options, context)
        source = replace(whole, chunks=blocks.chunks, partitions=stretches)
        with inferred(source, options, context, final) as scan:
            yield replace(scan, spread=spread)


def _unpacked_size(data: Bytes) -> int:
    """An estimate will do, since the last stretch takes all that is left."""
    if not data.codec:
        return data.size
    with data.reader() as reader:
        return round(len(reader.read(_SAMPLE_BYTES)) / (reader.progress or 1))


@dataclass
class _Blocks:
    """Only a reader that came from the start knows where a row begins, and on which line.

    So a stretch is read by one that has stopped before it, and passes over the blocks between.
    """

    file: Input
    untyped: Callable[[Bytes], Untyped[Any]]
    stamp: Stamp
    spread: Spread

    def cut(self, total: int) -> list[Stretch]:
        size = self.spread.part_bytes(total) or total
        step = max(-(-size // text.BLOCK_BYTES), 2)  # a guess of the types takes two
        count, self._block_bytes = max(round(total / size), 1), size // step + 1
        ends = [*range(step, count * step, step), None]
        stretches = [Stretch(number * step, end) for number, end in enumerate(ends)]
        self.spread.cut(stretches, [size] * count, lambda own: self.stamp((own, size)))
        self._stopped = self.spread.left_open((self.file.name, size))
        return stretches

    def chunks(self, stretch: Stretch) -> Generator[Any, None, None]:
        position, rest = self._nearest(stretch.first)
        try:
            yield from islice(
                rest, stretch.first - position, stretch.end and stretch.end - position
            )
        except BaseException:
            rest.close()
            raise
        if stretch.end:
            self._stopped.append((stretch.end, rest))

    def _nearest(self, first: int) -> tuple[int, Generator[Any, None, None]]:
        for position, reader in sorted(self._stopped, key=lambda one: -one[0]):
            if position <= first:
                with suppress(ValueError):  # another thread was faster
                    self._stopped.remove((position, reader))
                    return position, reader
        return 0, _all_blocks(self.file, self.untyped, self.stamp, self._block_bytes)


def _all_blocks(
    file: Input, untyped: Callable[[Bytes], Untyped[Any]], stamp: Stamp, size: int
) -> Generator[Any, None, None]:
    with file.open() as data:
        stamp(None)
        source = untyped(data)
        data.block_bytes = size  # only now, since the layout was found from a usual block
        with closing(source.chunks(None)) as chunks:
            yield from chunks


def between(batch: Batch, first: int, end: int) -> Batch:
    rows = np.arange(len(batch))
    return batch.filter(from_numpy((first <= rows) & (rows < end)))


def _by_rows(scan: Scan, total: int, stamp: Stamp, spread: Spread) -> Scan:
    """A partition of the file's own is cut further only where it is far too large."""
    assert scan.rows
    per_row = total / max(sum(scan.rows), 1)
    most = max(int((spread.part_bytes(total) or total) / per_row), 1)
    stretches = [
        Stretch(first, min(first + step, rows), partition)
        for partition, rows in zip(scan.partitions, scan.rows, strict=True)
        for step in [most if rows > 2 * most else max(rows, 1)]
        for first in range(0, max(rows, 1), step)
    ]
    spread.cut(stretches, [int(((one.end or 0) - one.first) * per_row) for one in stretches], stamp)

    def read(stretch: Stretch) -> Batches:
        first, end = stretch.first, stretch.end or 0
        with closing(scan.read(stretch.within)) as batches:
            for batch in batches:
                if first < len(batch):
                    yield between(batch, first, end)
                first, end = first - len(batch), end - len(batch)
                if end <= 0:
                    return

    return replace(scan, read=read, partitions=stretches, rows=None, spread=spread)
