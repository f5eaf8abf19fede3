"""Several files as one table. A partition is one file, or a run of small ones."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from headrace.connectors.files.source import Bytes, Input
from headrace.connectors.matching import paired
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.flow.names import first_repeat, loosely
from headrace.table import arrays
from headrace.table.batch import Batch, Origin
from headrace.table.cells import Block, Piece
from headrace.table.evidence import Evidence
from headrace.table.gathering import BATCH_BYTES, Gathered, runs
from headrace.table.inference import Untyped
from headrace.table.plan import Batches, Scan
from headrace.table.spread import spread_of
from headrace.table.threads import mapped

_FETCHERS = 8

_Chunk = Callable[[Mapping[str, Evidence]], Block]


def partitions_of(files: Sequence[Input], context: Context) -> list[range]:
    """The indexes of each one's files."""
    wanted = spread_of(context).part_bytes(sum(file.size for file in files)) or BATCH_BYTES
    weight = max(BATCH_BYTES // wanted, 1)
    found = runs(range(len(files)), size=lambda index: files[index].size * weight)
    return [range(run[0], run[-1] + 1) for run in found]


def opened(
    files: Sequence[Input], indexes: Sequence[int]
) -> Generator[tuple[int, Bytes], None, None]:
    """Each in turn. Small ones are held in memory, and if remote, fetched several at a time."""

    def held(index: int) -> Bytes | None:
        if files[index].size > BATCH_BYTES:
            return None
        with files[index].open() as data:
            return data.held()

    is_remote = len(indexes) > 1 and files[0].location.is_remote
    contents = mapped(held, indexes, _FETCHERS) if is_remote else (held(n) for n in indexes)
    with closing(contents):
        for index, small in zip(indexes, contents, strict=True):
            with nullcontext(small) if small else files[index].open() as data:
                yield index, data


class _Part(NamedTuple):
    file: int
    piece: Piece
    alone: _Chunk


@dataclass(frozen=True)
class United:
    """The values of all the files decide a column's type, as if they were one."""

    files: Sequence[Input]
    untyped: Callable[[Bytes], Untyped[Any]]

    def source(self, name: str, context: Context) -> Untyped[_Chunk]:
        return Untyped(
            name,
            self._chunks,
            lambda chunk, known: chunk(known),
            partitions_of(self.files, context),
            open_columns=True,
            paired=paired,
        )

    def _chunks(self, partition: range) -> Generator[_Chunk, None, None]:
        if len(partition) == 1:
            with self.files[partition[0]].open() as data:
                source = self.untyped(data)
                with closing(source.chunks(None)) as own:
                    yield from (partial(self._split, source, chunk, partition[0]) for chunk in own)
            return
        with closing(self._parts(partition)) as parts:
            for run in runs(parts, lambda part: part.piece.size, lambda part: part.piece.kind):
                yield from self._gathered(run)

    def _split(
        self, source: Untyped[Any], chunk: Any, file: int, known: Mapping[str, Evidence]
    ) -> Block:
        block = source.split(chunk, known)
        progress = (file + (block.origin.progress or 0)) / len(self.files)
        return replace(block, origin=replace(block.origin, progress=progress))

    def _parts(self, partition: range) -> Generator[_Part, None, None]:
        with closing(opened(self.files, partition)) as contents:
            for index, data in contents:
                source = self.untyped(data)
                assert source.cut
                with closing(source.chunks(None)) as own:
                    for chunk in own:
                        yield _Part(index, source.cut(chunk), partial(source.split, chunk))

    def _gathered(self, run: Sequence[_Part]) -> list[_Chunk]:
        """One block, unless that has a bad record, or one file has `id` and another `ID`."""
        files, pieces, _ = zip(*run, strict=True)
        origin = self._origin([p.origin for p in pieces], [p.rows for p in pieces], files)
        with suppress(HeadraceError):
            block = Piece.together(pieces, origin, {})
            if first_repeat(map(loosely, block.columns)) is None:
                return [lambda known: block]
        return [partial(self._alone, part) for part in run]

    def _alone(self, part: _Part, known: Mapping[str, Evidence]) -> Block:
        block = part.alone(known)
        return replace(block, origin=self._origin([block.origin], [block.rows], [part.file]))

    def _origin(self, parts: Sequence[Origin], rows: Sequence[int], files: Sequence[int]) -> Origin:
        return replace(Gathered.of(parts, rows, files), progress=(files[-1] + 1) / len(self.files))


def with_file_columns(scan: Scan, values: pa.RecordBatch) -> Scan:
    """More columns, of which `values` has a row for each file."""
    schema = pa.schema([*scan.schema, *values.schema])
    others = {name: name for name in scan.schema.names}

    def files_of(batch: Batch, partition: Any) -> Any:
        if isinstance(batch.origin, Gathered):
            return batch.origin.sources_of(len(batch))
        return np.full(len(batch), partition[0] if len(values) > 1 else 0)

    def read(partition: Any) -> Batches:
        with closing(scan.read(partition)) as batches:
            for batch in batches:
                own = values.take(arrays.from_numpy(files_of(batch, partition)))
                yield batch.project(schema, others | {n: own[n] for n in own.schema.names})

    return replace(scan, schema=schema, read=read)
