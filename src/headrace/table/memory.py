"""Tables of what is in memory already: Python rows, and anything that offers Arrow data."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.table.batch import Origin
from headrace.table.evidence import Evidence
from headrace.table.foreign import adopted_schema, numbered_batches
from headrace.table.inference import Block, Untyped
from headrace.table.objects import cells_of, columns_of
from headrace.table.plan import Scan, Table
from headrace.table.rows.results import column_name, named_values, usable
from headrace.table.rows.typed import Instances
from headrace.table.spool import Spool, Spooled

BATCH_ROWS = 16_384

_Chunk = tuple[dict[str, Any], int, Origin]


def in_memory(data: Any) -> Table:
    """A table of `data`. What can be read only once is read now, into a spool."""
    if isinstance(data, Table):
        return data
    if hasattr(data, "__arrow_c_stream__"):
        table = _Arrow(data)
        if isinstance(data, pa.Table | pa.RecordBatch):
            return table
        with table.open(Context(), final=True) as scan:
            return Spooled.of(scan)
    if getattr(data, "gi_frame", True) is None:
        raise HeadraceError("this generator has been read to its end already. Pass a new one")
    rest = iter(data)
    head = list(islice(rest, 1))
    rows = chain(head, rest) if rest is data else data
    if head and (kind := usable(type(head[0]))):
        return Instances.of(rows, kind)
    return _Rows(Spool(_chunks(rows)) if rest is data else _Reread(data))


@dataclass(frozen=True)
class _Arrow(Table):
    data: Any

    @contextmanager
    def open(self, context: Context, *, final: bool) -> Iterator[Scan]:
        with pa.RecordBatchReader.from_stream(self.data) as reader:
            schema = adopted_schema(reader.schema)
            yield Scan(schema, lambda _: numbered_batches(reader, schema, "row"))


@dataclass(frozen=True)
class _Reread:
    rows: Iterable[Any]

    def __iter__(self) -> Iterator[_Chunk]:
        return _chunks(iter(self.rows))


@dataclass(frozen=True)
class _Rows(Table):
    chunks: Iterable[_Chunk]

    def open(self, context: Context, *, final: bool) -> AbstractContextManager[Scan]:
        source = Untyped("the rows", self._read, _split, open_columns=True, workers=1)
        return source.scan(context, final=final)

    def _read(self, partition: None) -> Generator[_Chunk, None, None]:
        yield from self.chunks


def _chunks(rows: Iterator[Any]) -> Iterator[_Chunk]:
    first = 1
    # Each row is copied as it comes, since a generator may hand out one dict again and again.
    while chunk := [_members(row, n) for n, row in enumerate(islice(rows, BATCH_ROWS), first)]:
        origin = Origin("row", first)
        yield columns_of(chunk, origin), len(chunk), origin
        first += len(chunk)


def _members(row: Any, number: int) -> dict[str, Any]:
    return dict(row if type(row) is dict else named_values(row, Origin("row", number), 0))


def _split(chunk: _Chunk, known: Mapping[str, Evidence]) -> Block:
    columns, rows, origin = chunk
    cells = {column_name(name): cells_of(values, name, origin) for name, values in columns.items()}
    return Block(cells, rows, origin)
