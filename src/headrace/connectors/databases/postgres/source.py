"""Reads Postgres: as Arrow through ADBC, or undecoded for a relay. All in one snapshot."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

import psycopg
import pyarrow as pa
from psycopg.pq import TransactionStatus

from headrace.connectors.databases.postgres import pages
from headrace.connectors.databases.postgres.arrow import ArrowReader
from headrace.connectors.databases.postgres.catalog import (
    Catalog,
    find_table,
    identities,
    table_names,
)
from headrace.connectors.databases.postgres.connection import (
    Connection,
    explained,
    reading_statements,
    with_literals,
)
from headrace.connectors.databases.postgres.copying import copy_out
from headrace.connectors.databases.postgres.pages import WHOLE
from headrace.connectors.databases.postgres.types import PgType
from headrace.connectors.databases.reader import Selection
from headrace.connectors.databases.selected import Selected, Selecting, outside_calendar
from headrace.connectors.databases.tables import TableName
from headrace.connectors.location import Location
from headrace.flow.context import Context
from headrace.flow.names import UnknownNameError
from headrace.table import types
from headrace.table.plan import RawRows, Scan
from headrace.table.spread import Spread, spread_of
from headrace.table.types import Type

_NATIVE_IN_LISTS = {"bool", "int2", "int4", "int8", "float4", "float8", "text", "bytea"}


@contextmanager
def scan(
    connection: Connection, catalog: Catalog, selection: Selection, context: Context, final: bool
) -> Iterator[Scan]:
    """Begins a transaction on the connection, unless it is in one."""
    query, table, stored = selection.options.query, selection.options.table, selection.stored
    if table is not None:
        stored = table_named(connection, table, selection.location)
        query = f"SELECT * FROM {stored.sql} WHERE true"
    else:
        query = with_literals(connection, query or "", selection.values)
    if connection.info.transaction_status is TransactionStatus.IDLE:
        _begin(connection, stored, spread_of(context), whole=not selection.is_users_query)
    partitions, rows, context = pages.cut(connection, stored, context)
    columns = _columns(connection, catalog, f"({query})")

    def source(partition: str) -> str:
        own = query if partition == WHOLE else f"{query} AND {partition}"
        return f"({own}) s({', '.join(column.alias for column in columns)})"

    def aggregate(select: str) -> Sequence[Any]:
        [row] = connection.execute(f"SELECT {select} FROM {source(WHOLE)}")
        return list(row)

    def fetch(select: str, partition: str) -> Generator[pa.RecordBatch, None, None]:
        return arrow.fetch(f"SELECT {select} FROM {source(partition)}")

    def relay(
        partition: str, names: Sequence[str], more: Sequence[str]
    ) -> Generator[RawRows, None, None]:
        aliases = {column.name: column.alias for column in columns}
        query = f"SELECT {', '.join([*map(aliases.__getitem__, names), *more])}"
        query += f" FROM {source(partition)}"
        pieces = copy_out(connection, f"COPY ({query}) TO STDOUT (FORMAT binary)")
        with explained(selection.location), closing(pieces):
            done = 0
            for data, count in pieces:
                done += count
                yield RawRows(data, count, selecting.origin(partition, 1, done))

    locked = "SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation'"
    holds = frozenset() if selection.name else identities(connection, locked)
    selecting = Selecting(selection.label, columns, partitions, fetch, aggregate, rows)
    with (
        closing(ArrowReader(connection, selection)) as arrow,
        selecting.scan(context, final) as opened,
    ):
        # A user's query that has begun to run for its types is not run a second time.
        has_begun = selection.is_users_query and any(column.is_inferred for column in columns)
        yield replace(
            opened,
            relay=None if has_begun else relay,
            holds=holds,
            interrupt=arrow.cancel,
            spread=spread_of(context),
        )


def table_named(connection: Connection, name: str, location: Location) -> TableName:
    found = find_table(connection, TableName.parse(name))
    if found is None:
        raise UnknownNameError("table", name, table_names(connection), str(location))
    return found


def _begin(connection: Connection, table: TableName | None, spread: Spread, whole: bool) -> None:
    """On a cluster, the workers join the snapshot of the process that began the load."""

    def begun(snapshot: str | None = None) -> str:
        connection.execute("; ".join(reading_statements(whole=whole, snapshot=snapshot)))
        # Locked before the snapshot is taken, or a rewrite meanwhile would make it look empty.
        if table is not None:
            with (
                suppress(psycopg.errors.WrongObjectType, psycopg.errors.InsufficientPrivilege),
                connection.transaction(),
            ):
                connection.execute(f"LOCK {table.sql} IN ACCESS SHARE MODE")
        [(name,)] = connection.execute("SELECT pg_export_snapshot()")
        return str(name)

    snapshot = spread.agreed("snapshot", begun)
    if connection.info.transaction_status is TransactionStatus.IDLE:
        begun(snapshot)


def _columns(connection: Connection, catalog: Catalog, source: str) -> list[Selected]:
    cursor = connection.execute(f"SELECT * FROM {source} s LIMIT 0")
    result = cursor.pgresult
    assert result is not None
    return [
        _selected(column.name, f"c{n}", catalog.type(result.ftype(n), result.fmod(n)))
        for n, column in enumerate(cursor.description or ())
    ]


def _selected(name: str, alias: str, column: PgType) -> Selected:
    type = replace(column.type, length=None)
    if column.element:
        odd = f"(array_ndims({alias}) > 1 OR array_lower({alias}, 1) <> 1)"
        if column.element.built_in in _NATIVE_IN_LISTS:
            return Selected(name, alias, f"{alias}::{column.element.name}[]", type, odd)
        texts = pa.list_(types.as_text(column.element.type).bare.field("item"))
        return Selected(name, alias, f"{alias}::text[]", Type(texts, native=type.native), odd)
    conditions = {
        "decimal": f"{alias} = 'NaN'",
        "time": f"{alias} = '24:00'",
        **dict.fromkeys(["date", "timestamp", "timestamptz"], outside_calendar(alias)),
    }
    if column.built_in in ("numeric", "money"):
        fetched = f"{alias}::numeric::text"
    elif column.built_in == "inet":
        fetched = f"abbrev({alias})"  # as text it would gain a mask
    else:
        fetched = alias if column.is_binary else f"{alias}::text"
    return Selected(name, alias, fetched, type, conditions.get(type.family))
