"""Several files as one table. A partition is one file, or a run of small ones."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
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
from headrace.table.batch import Batch
from headrace.table.cells import Block, Piece
from headrace.table.evidence import Evidence
from headrace.table.gathering import BATCH_BYTES, Gathered, runs
from headrace.table.inference import Untyped
from headrace.table.plan import Batches, Scan

_Chunk = Callable[[Mapping[str, Evidence]], Block]


def partitions_of(files: Sequence[Input], context: Context) -> list[range]:
    """The indexes of each one's files. A rejected row must be of a batch of its own file."""
    if context.rejects is not None:
        return [range(index, index + 1) for index in range(len(files))]
    found = runs(range(len(files)), size=lambda index: files[index].size)
    return [range(run[0], run[-1] + 1) for run in found]


def opened(files: Sequence[Input], indexes: range) -> Generator[tuple[int, Bytes], None, None]:
    """Each in turn."""
    for index in indexes:
        with files[index].open() as data:
            yield index, data.held() if data.size <= BATCH_BYTES else data


class _Part(NamedTuple):
    file: int
    piece: Piece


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
            matched=_matched,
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
                yield from (partial(_as_it_is, block) for block in self._blocks(run))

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
                    yield from (_Part(index, source.cut(chunk)) for chunk in own)

    def _blocks(self, run: Sequence[_Part]) -> Iterator[Block]:
        """One for them all, unless they are sound only apart: one has `id`, another `ID`."""
        with suppress(HeadraceError):
            block = self._examined(run)
            if first_repeat(map(loosely, block.columns)) is None:
                return iter([block])
        return (self._examined([part]) for part in run)

    def _examined(self, run: Sequence[_Part]) -> Block:
        files, pieces = zip(*run, strict=True)
        origin = Gathered.of([p.origin for p in pieces], [p.rows for p in pieces], files)
        progress = (files[-1] + 1) / len(self.files)
        return Piece.together(pieces, replace(origin, progress=progress), {})


def _as_it_is(block: Block, known: Mapping[str, Evidence]) -> Block:
    return block


def _matched(block: Block, known: Mapping[str, Evidence]) -> Block:
    names = paired(list(block.columns), list(known))
    return replace(block, columns={names[name]: cells for name, cells in block.columns.items()})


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
