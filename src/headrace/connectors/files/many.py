"""Several files as one table, each a partition."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import pyarrow as pa

from headrace.connectors.files.source import Bytes, Input
from headrace.connectors.matching import paired
from headrace.flow.errors import UsageError
from headrace.flow.names import find
from headrace.table import arrays, types
from headrace.table.cells import Block
from headrace.table.evidence import Evidence
from headrace.table.inference import Untyped
from headrace.table.plan import Batches, Scan

_Chunk = tuple[Untyped[Any], Any, int]


def united_source(
    name: str, files: Sequence[Input], untyped: Callable[[Bytes], Untyped[Any]]
) -> Untyped[_Chunk]:
    """The values of all the files decide a column's type, as if they were one."""

    def chunks(index: int) -> Generator[_Chunk, None, None]:
        with files[index].open() as data:
            source = untyped(data)
            with closing(source.chunks(None)) as own:
                yield from ((source, chunk, index) for chunk in own)

    def split(chunk: _Chunk, known: Mapping[str, Evidence]) -> Block:
        source, own, index = chunk
        block = source.split(own, known)
        names = paired(list(block.columns), list(known))
        progress = (index + (block.origin.progress or 0)) / len(files)
        columns = {names[name]: cells for name, cells in block.columns.items()}
        return replace(block, columns=columns, origin=replace(block.origin, progress=progress))

    return Untyped(name, chunks, split, range(len(files)), open_columns=True)


def with_source_column(scan: Scan, column: str, name_of: Callable[[Any], str]) -> Scan:
    if find(column, scan.schema.names):
        raise UsageError(f"there is a column {column!r} already. Give source_column another name")
    schema = scan.schema.append(types.TEXT.field(column))
    others = {name: name for name in scan.schema.names}

    def read(partition: Any) -> Batches:
        path = arrays.strings([name_of(partition).encode(errors="replace").decode()])[0]
        with closing(scan.read(partition)) as batches:
            for batch in batches:
                yield batch.project(schema, {**others, column: pa.repeat(path, len(batch))})

    return replace(scan, schema=schema, read=read)
