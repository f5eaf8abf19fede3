"""Reads DuckDB."""

import re
import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import pyarrow as pa

from headrace.connectors.databases.duckdb.catalog import DIALECT, is_table
from headrace.connectors.databases.duckdb.connection import (
    Connection,
    explained,
    lookup_name,
    table_names,
)
from headrace.connectors.databases.duckdb.memory import VECTOR_ROWS, limited
from headrace.connectors.databases.embedded import path_of
from headrace.connectors.databases.queries import subquery
from headrace.connectors.databases.reader import Selection
from headrace.connectors.databases.selected import Selected, Selecting, outside_calendar
from headrace.flow.context import Context
from headrace.flow.names import require
from headrace.table.duck import exported, read_out
from headrace.table.plan import Scan
from headrace.table.threads import prefetched
from headrace.table.types import Native

_BATCH_ROWS = 16_384
_BATCH_BYTES = 4 << 20


@contextmanager
def scan(
    connection: Connection, selection: Selection, context: Context, final: bool
) -> Iterator[Scan]:
    options, values = selection.options, dict(selection.values) or None
    if options.query is None:
        tables = table_names(connection)
        name = require(lookup_name(options.table or ""), tables, "table", str(selection.location))
        source = tables[name].sql
        stored = f"SELECT 1 FROM duckdb_tables() WHERE {is_table(tables[name])}"
        streams = bool(connection.execute(stored).fetchall())
    else:
        source, streams = subquery(options.query), selection.streams
    described = connection.sql(f"SELECT * FROM {source} LIMIT 0", params=values)
    fields = zip(described.types, described.to_arrow_table().schema, strict=True)
    columns = [_selected(f"c{index}", type, field) for index, (type, field) in enumerate(fields)]
    aliased = f"{source} s({', '.join(column.alias for column in columns)})"

    # Statistics tell nothing of the size of a list, or of a query's rows.
    is_open = not streams or any(column.type.family == "nested" for column in columns)
    rows, batch_rows, batch_bytes = 0, VECTOR_ROWS if is_open else _BATCH_ROWS, 0.0
    if streams:
        rows, widest = _size(connection, aliased, columns)
        batch_rows = max(min(_BATCH_BYTES // widest, batch_rows), 1)
        batch_bytes = widest * min(rows, VECTOR_ROWS)

    def query(select: str) -> Any:
        return connection.sql(f"SELECT {select} FROM {aliased}", params=values)

    def fetched(select: str) -> Generator[pa.RecordBatch, None, None]:
        with explained(selection.location), query(select).to_arrow_reader(batch_rows) as batches:
            yield from _gathered(batches)

    def stop_on_ctrl_c() -> None:
        """A reader that merely leaves may still need its transaction, which this would end."""
        if isinstance(sys.exception(), KeyboardInterrupt):
            connection.interrupt()

    def fetch(select: str, partition: None) -> Generator[pa.RecordBatch, None, None]:
        # In a thread, since a wait for a query's rows through Arrow does not heed Ctrl-C.
        return fetched(select) if streams else prefetched(fetched(select), stop_on_ctrl_c, 1)

    selecting = Selecting(
        selection.label, columns, [None], fetch, lambda s: query(s).fetchall()[0], rows
    )
    limit = nullcontext() if is_open else limited(connection, len(columns), batch_bytes)
    with limit, selecting.scan(context, final) as opened:
        holds = frozenset([str(path_of(selection.location))])
        yield replace(opened, holds=holds, interrupt=connection.interrupt)


def _gathered(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    """Small batches joined, since each has a fixed cost in every later step."""
    held: list[pa.RecordBatch] = []
    for batch in read_out(reader):
        held.append(batch)
        if sum(map(len, held)) >= _BATCH_ROWS or 2 * sum(b.nbytes for b in held) > _BATCH_BYTES:
            yield pa.concat_batches(held) if held[1:] else batch
            held = []
    if held:
        yield pa.concat_batches(held)


def _size(connection: Connection, source: str, columns: list[Selected]) -> tuple[int, int]:
    """The number of rows, and about the most bytes in one, from DuckDB's statistics."""
    [(rows,)] = connection.sql(f"SELECT count(*) FROM {source}").fetchall()
    every = ", ".join(f"stats({column.alias})::VARCHAR" for column in columns)
    found = connection.sql(f"SELECT {every} FROM {source} LIMIT 1").fetchall()
    lengths = re.findall(r"max.string.length\W+(\d+)", str(found), re.IGNORECASE)
    return rows, sum(map(int, lengths)) + 16 * len(columns)


def _selected(alias: str, own_type: Any, field: pa.Field) -> Selected:
    sql, type = exported(alias, own_type, field)
    odd = None
    if type.family == "time":
        odd = f"hour({alias}) = 24"
    elif getattr(type.arrow, "unit", None) == "ns":
        odd = f"{alias} IN ('infinity', '-infinity')"
    elif type.family in ("date", "timestamp", "timestamptz"):
        odd = outside_calendar(alias)
    return Selected(
        field.name, alias, sql, replace(type, native=Native(DIALECT, str(own_type))), odd
    )
