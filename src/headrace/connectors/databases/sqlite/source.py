"""Reads SQLite. A column has its declared type if every value fits that, else the one they do."""

import sqlite3
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from headrace.connectors.databases.embedded import path_of
from headrace.connectors.databases.queries import bindable, subquery
from headrace.connectors.databases.reader import Selection
from headrace.connectors.databases.sqlite.catalog import table_names
from headrace.connectors.databases.sqlite.connection import explained
from headrace.connectors.databases.sqlite.types import type_of
from headrace.flow.context import Context
from headrace.flow.names import quoted, require
from headrace.table import evidence, types
from headrace.table.batch import Origin
from headrace.table.convert import convert
from headrace.table.inference import Block, Cells, Untyped, or_else
from headrace.table.objects import cells_of
from headrace.table.plan import Scan
from headrace.table.render import render
from headrace.table.types import Type

_BATCH_VALUES = 200_000
_BATCH_BYTES = 4 << 20

_Chunk = tuple[Sequence[Any], int]


@contextmanager
def scan(
    connection: sqlite3.Connection, selection: Selection, context: Context, final: bool
) -> Iterator[Scan]:
    options = selection.options
    if options.query is None:
        table = require(
            options.table or "", table_names(connection), "table", str(selection.location)
        )
        source = described = f"main.{quoted(table)}"
    else:
        source, described = subquery(options.query), subquery(options.query, lambda _: "NULL")
    # Only a view tells the declared types of a query's columns.
    connection.execute(f"CREATE TEMP VIEW _headrace_source AS SELECT * FROM {described}")
    columns = connection.execute("SELECT name, type FROM pragma_table_info('_headrace_source')")
    declared = {name: type_of(type) for name, type in columns}
    connection.execute("DROP VIEW temp._headrace_source")
    reader = _Reader(connection, selection, f"SELECT * FROM {source}", declared)
    untyped = Untyped(selection.label, reader.chunks, reader.split, workers=1)
    with untyped.scan(context, final=final) as opened:
        holds = frozenset([str(path_of(selection.location))])
        yield replace(opened, holds=holds, interrupt=connection.interrupt)


@dataclass(frozen=True)
class _Reader:
    connection: sqlite3.Connection
    selection: Selection
    sql: str
    declared: Mapping[str, Type]

    def chunks(self, partition: None) -> Generator[_Chunk, None, None]:
        return or_else(self._fetched(), ([], 1))

    def _fetched(self) -> Generator[_Chunk, None, None]:
        values = bindable(self.selection.values)
        first = 1
        with (
            explained(self.selection.location),
            closing(self.connection.execute(self.sql, values)) as rows,
        ):
            while chunk := rows.fetchmany(1):
                size = sum(len(value) for value in chunk[0] if isinstance(value, str | bytes))
                count = min(_BATCH_VALUES // len(self.declared), _BATCH_BYTES // (size + 1))
                chunk += rows.fetchmany(count + 1)
                yield chunk, first
                first += len(chunk)

    def split(self, chunk: _Chunk, known: Mapping[str, evidence.Evidence]) -> Block:
        rows, first = chunk
        origin = Origin(f"{self.selection.label}, row", first)
        columns = zip(*rows, strict=True) if rows else [()] * len(self.declared)
        cells = {
            name: _as_declared(cells_of(values, name, origin), type)
            for (name, type), values in zip(self.declared.items(), columns, strict=True)
        }
        return Block(cells, len(rows), origin)


def _as_declared(cells: Cells, type: Type) -> Cells:
    values, found = cells.values, cells.evidence
    if type.family == "null" or (
        (values.type == pa.binary()) != (type.family == "bytes") and found != evidence.Evidence()
    ):
        return cells
    if type.family == "boolean" and values.type == pa.string():
        return cells
    try:
        typed = convert(values, Type(values.type), type)
    except ValueError:
        return cells
    # Parsing takes empty text for null and overlooks spaces. Here both are values.
    if typed.null_count != values.null_count or (typed.type == values.type and typed != values):
        return cells
    if type.meaning is types.Meaning.NUMERIC:
        text = render(values)
        return Cells(text, evidence.examine_decimals(text))
    return Cells(values, replace(found, declared=type), typed)
