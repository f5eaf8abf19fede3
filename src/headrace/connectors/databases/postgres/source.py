"""Reads Postgres: as Arrow through ADBC, or undecoded for a relay. All in one snapshot."""

import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import psycopg
import pyarrow as pa
from psycopg import sql
from psycopg.conninfo import make_conninfo

from headrace.connectors.databases.connector import Selection
from headrace.connectors.databases.dialect import TableName, literal
from headrace.connectors.databases.postgres.catalog import (
    Catalog,
    find_table,
    identities,
    table_names,
)
from headrace.connectors.databases.postgres.connection import SESSION, Connection, explained
from headrace.connectors.databases.postgres.copying import copy_out
from headrace.connectors.databases.postgres.types import PgType
from headrace.connectors.databases.queries import subquery
from headrace.connectors.databases.selected import Selected, Selecting, outside_calendar
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.flow.names import UnknownNameError
from headrace.table import types
from headrace.table.plan import RawRows, Scan
from headrace.table.threads import prefetched
from headrace.table.types import Type

PARTITION_PAGES = 32_768
_BATCH_BYTES = 2 << 20
_BEGIN = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
# So that text comes out the same, and rows in the same order, whatever the server's settings.
_SETTINGS = [
    "SET LOCAL TimeZone = 'UTC'",
    "SET LOCAL DateStyle = ISO",
    "SET LOCAL extra_float_digits = 1",
    "SET LOCAL bytea_output = hex",
    "SET LOCAL synchronize_seqscans = off",
    "SET LOCAL idle_in_transaction_session_timeout = 0",
]
_NATIVE_IN_LISTS = {"bool", "int2", "int4", "int8", "float4", "float8", "text", "bytea"}


@contextmanager
def scan(
    connection: Connection, selection: Selection, context: Context, final: bool
) -> Iterator[Scan]:
    settings, is_query = _SETTINGS, selection.options.query is not None
    if is_query:
        values = {
            n: f"({sql.Literal(v).as_string(connection)})" for n, v in selection.values.items()
        }
        source = subquery(selection.options.query or "", values.__getitem__)
    else:
        source = _table(connection, selection).sql
        # A table is read whole or not at all, and in the order in which it is stored.
        settings = [
            *settings,
            "SET LOCAL row_security = off",
            "SET LOCAL max_parallel_workers_per_gather = 0",
        ]
    connection.execute("; ".join([_BEGIN, *settings]))
    partitions, rows = ([""], 0.0) if is_query else _partitions(connection, source)
    columns = _columns(connection, source)
    source += f" s({', '.join(column.alias for column in columns)})"
    arrow = _ArrowReader(connection, selection, source, settings)

    def aggregate(select: str) -> Sequence[Any]:
        [row] = connection.execute(f"SELECT {select} FROM {source}")
        return list(row)

    def relay(partition: str, names: Sequence[str]) -> Generator[RawRows, None, None]:
        aliases = {column.name: column.alias for column in columns}
        query = f"SELECT {', '.join(aliases[name] for name in names)} FROM {source} {partition}"
        pieces = copy_out(connection, f"COPY ({query}) TO STDOUT (FORMAT binary)")
        with explained(selection.location), closing(pieces):
            done = 0
            for data, count in pieces:
                done += count
                yield RawRows(data, count, selecting.origin(partition, 1, done))

    locked = "SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation'"
    holds = identities(connection, locked)
    selecting = Selecting(selection.label, columns, partitions, arrow.fetch, aggregate, rows)
    with selecting.scan(context, final) as opened:
        # A query that has begun to run for its types is not run a second time.
        has_begun = is_query and any(column.is_inferred for column in columns)
        yield replace(
            opened, relay=None if has_begun else relay, holds=holds, interrupt=arrow.cancel
        )


def _table(connection: Connection, selection: Selection) -> TableName:
    name = selection.options.table or ""
    found = find_table(connection, TableName.parse(name))
    if found is None:
        raise UnknownNameError("table", name, table_names(connection), str(selection.location))
    return found


def _partitions(connection: Connection, table: str) -> tuple[list[str], float]:
    """Ranges of pages, each as a WHERE clause, and about how many rows there are."""
    # Locked before the snapshot is taken, or a rewrite meanwhile would make the table look empty.
    with (
        suppress(psycopg.errors.WrongObjectType, psycopg.errors.InsufficientPrivilege),
        connection.transaction(),
    ):
        connection.execute(f"LOCK {table} IN ACCESS SHARE MODE")
    [(pages, rows)] = connection.execute(
        "SELECT CASE WHEN relkind IN ('r', 'm') AND NOT relhassubclass THEN "
        "pg_relation_size(oid) / current_setting('block_size')::int ELSE 0 END, reltuples "
        f"FROM pg_class WHERE oid = {literal(table)}::regclass"
    )
    if pages <= PARTITION_PAGES or connection.info.server_version < 14_00_00:
        return [""], rows
    starts = [f"'({page},0)'" for page in range(0, pages, PARTITION_PAGES)]
    ranges = [f"WHERE ctid >= {start} AND ctid < {end}" for start, end in pairwise(starts)]
    return [*ranges, f"WHERE ctid >= {starts[-1]}"], rows


def _columns(connection: Connection, source: str) -> list[Selected]:
    cursor = connection.execute(f"SELECT * FROM {source} s LIMIT 0")
    result, catalog = cursor.pgresult, Catalog(connection)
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


@dataclass
class _ArrowReader:
    """Each partition has a connection of its own, which joins the snapshot of the first."""

    connection: Connection
    selection: Selection
    source: str
    settings: Sequence[str]
    _running: set[Any] = field(default_factory=set)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        [(self._snapshot,)] = self.connection.execute("SELECT pg_export_snapshot()")
        info = self.connection.info
        reached = {"host": info.host, "hostaddr": info.hostaddr, "port": info.port}
        given: dict[str, Any] = {**info.get_parameters(), **reached, "password": info.password}
        self._address = make_conninfo(**{name: value for name, value in given.items() if value})

    def fetch(self, select: str, partition: str) -> Generator[pa.RecordBatch, None, None]:
        # In a thread, so that Ctrl-C reaches us while ADBC waits for a slow query.
        return prefetched(
            self._fetch(f"SELECT {select} FROM {self.source} {partition}"), self.cancel
        )

    def cancel(self) -> None:
        with self._lock:
            for connection in self._running:
                connection.cancel()

    def _fetch(self, query: str) -> Generator[pa.RecordBatch, None, None]:
        import adbc_driver_manager as adbc
        import adbc_driver_postgresql

        joining = [_BEGIN, f"SET TRANSACTION SNAPSHOT {literal(self._snapshot)}"]
        try:
            with (
                adbc_driver_postgresql.connect(self._address) as database,
                adbc.AdbcConnection(database) as connection,
                adbc.AdbcStatement(connection) as statement,
                self._cancellable(connection),
            ):
                for setting in [*SESSION, *joining, *self.settings]:
                    statement.set_sql_query(setting)
                    statement.execute_update()
                statement.set_options(
                    **{"adbc.postgresql.batch_size_hint_bytes": str(_BATCH_BYTES)}
                )
                statement.set_sql_query(query)
                stream, _ = statement.execute_query()
                with pa.RecordBatchReader.from_stream(stream) as batches:
                    yield from batches
        except (adbc.Error, OSError, pa.ArrowException) as error:
            reason = str(error).rpartition("ERROR:")[2].strip().splitlines()[0]
            raise HeadraceError(f"{self.selection.label}: {reason}") from error

    @contextmanager
    def _cancellable(self, connection: Any) -> Iterator[None]:
        self._running.add(connection)
        try:
            yield
        finally:
            with self._lock:
                self._running.discard(connection)
