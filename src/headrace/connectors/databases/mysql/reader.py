"""One snapshot of a MySQL database, on one connection, since a snapshot cannot be shared."""

import os
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import pymysql
from pymysql.constants import ER

from headrace.connectors.databases.mysql import catalog, hashing, queries, wire
from headrace.connectors.databases.mysql.connection import DENIED, Session, code_of
from headrace.connectors.databases.mysql.types import DIALECT
from headrace.connectors.databases.reader import PREPARED, Reader, Selection
from headrace.connectors.databases.tables import Described, TableName, name_list
from headrace.flow.context import Context
from headrace.flow.names import require
from headrace.table.plan import Scan
from headrace.table.types import Type

_BROKEN_VIEW = 1356
# The server lists its transactions anew only when nobody has asked for 0.1 s.
_LIST_SECONDS = 0.11
_UNSEEN_SECONDS = 3600
_TRANSACTIONS = """SELECT '{}', trx_mysql_thread_id, trx_started, trx_is_read_only, trx_query
    FROM information_schema.innodb_trx"""


class MySqlReader(Reader):
    dialect = DIALECT
    text = "CHAR"

    def __init__(self, session: Session) -> None:
        super().__init__(session.server.location)
        self._session, self._is_frozen = session, False
        self._modes = queries.reading_modes(session.usual_modes)
        self._derived: Mapping[str, Type] = {}
        self.usual_schema = session.database
        session.set_modes(self._modes)
        session.rows("SET SESSION TRANSACTION READ ONLY")

    def identity(self) -> str:
        """By address, since no identifier of a server outlasts a failover or its container."""
        return f"database {self._session.database} of the MySQL server {self._session.address}"

    def tables(self) -> dict[TableName, bool]:
        names = catalog.table_names(self._session, self._session.database)
        return {TableName(None, n): names[n] for n in names if not n.startswith(catalog.DRAFT)}

    def find(self, name: str) -> TableName:
        wanted = TableName.parse(name)
        names = catalog.table_names(self._session, wanted.schema or self._session.database)
        known = [name for name in names if not name.startswith(catalog.DRAFT)]
        return replace(wanted, name=require(wanted.name, known, "table", str(self.location)))

    def describe(self, tables: Collection[TableName]) -> dict[TableName, Described]:
        with self._session.server.explained():
            found = {name: catalog.describe(self._session, self._whole(name)) for name in tables}
        return {name: self._as_read(table) for name, table in found.items() if table}

    def freeze(self, tables: Collection[TableName]) -> None:
        self.rows("START TRANSACTION")
        self._is_frozen = True
        # This locks a table and reads nothing. The snapshot is taken by the first read after it,
        # or a table that was rebuilt in between would look empty.
        for table in tables:
            try:
                self._session.rows(f"SELECT 1 FROM {self._whole(table).sql} LIMIT 0")
            except pymysql.Error as error:
                if code_of(error) not in (*DENIED, ER.NO_SUCH_TABLE, _BROKEN_VIEW):
                    raise

    def rows(self, sql: str, values: Mapping[str, Any] | None = None) -> list[Any]:
        with self._session.server.explained():
            return self._session.rows(queries.with_literals(sql, self._modes, values or {}))

    @contextmanager
    def scan(self, selection: Selection, context: Context, final: bool) -> Iterator[Scan]:
        from headrace.connectors.databases.mysql.source import Query, scan

        options, session, was_frozen = selection.options, self._session, self._is_frozen
        tables = [] if options.table is None else [self._whole(self.find(options.table))]
        query, rows = options.query or "", 0
        if selection.is_users_query:
            query = queries.with_single_quotes(query, session.usual_modes)
        query = queries.with_literals(query, self._modes, selection.values)
        with session.server.explained():
            if not was_frozen:
                self.freeze(tables)
            for table in tables:
                # The catalog would silently leave out the columns that this user may not read.
                session.rows(f"SELECT * FROM {table.sql} LIMIT 0")
                names = name_list(column.name for column in catalog.columns_of(session, table))
                query, rows = f"SELECT {names} FROM {table.sql}", catalog.rows_in(session, table)
            try:
                with scan(
                    Query(session, query, selection.label, rows, self._derived), context, final
                ) as opened:
                    yield opened
            finally:
                if not was_frozen:
                    self._is_frozen = False
                    with suppress(pymysql.Error):
                        session.rows("ROLLBACK")

    def subquery(self, query: str) -> str:
        from headrace.connectors.databases.mysql.source import result_types

        query = queries.with_single_quotes(query, self._session.usual_modes)
        nulls = dict.fromkeys(queries.parameters_in(query))
        blank = queries.with_literals(query, self._modes, nulls)
        # MariaDB does not tell where the columns of a derived table come from.
        with suppress(pymysql.Error), wire.prepared(self._session.connection, blank) as (_, fields):
            found = zip(fields, result_types(self._session, fields, {}), strict=True)
            self._derived = {field.name: type for field, type in found}
        return f"({query})"

    def literal(self, text: str) -> str:
        return self._session.literal(text)

    def row_hash(
        self, columns: Sequence[str], source: str, values: Mapping[str, Any] | None = None
    ) -> str:
        with self._session.server.explained():
            bound = queries.with_literals(source, self._modes, values or {})
            return hashing.row_hash(self._session, columns, bound)

    def cancel(self) -> None:
        self._session.kill("QUERY")

    def open_transactions(self) -> set[str]:
        """Where they cannot be seen, each is taken to last for up to an hour."""
        for _ in range(5):
            try:
                if (found := self._listed_transactions()) is not None:
                    return found
            except pymysql.Error as error:
                if code_of(error) != ER.SPECIFIC_ACCESS_DENIED_ERROR:
                    raise
                break
            time.sleep(_LIST_SECONDS)
        hour = int(self.clock()[0].timestamp()) // _UNSEEN_SECONDS
        return {f"unseen in hour {hour - 1}", f"unseen in hour {hour}"}

    def clock(self) -> tuple[datetime, datetime]:
        local = "CONVERT_TZ(UTC_TIMESTAMP(6), '+00:00', @@global.time_zone)"
        [(now, local)] = self.rows(f"SELECT UTC_TIMESTAMP(6), {local}")
        return now.replace(tzinfo=UTC), min(now, local or now)

    def _listed_transactions(self) -> set[str] | None:
        """None if the list is stale, which shows in that it lacks this very query."""
        session, token = self._session, os.urandom(8).hex()
        session.rows("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        try:
            rows = session.rows(_TRANSACTIONS.format(token))
        finally:
            session.rows("ROLLBACK")
        if not any(token in (query or "") for *_, query in rows):
            return None
        return {
            f"{thread} {started}" if thread else PREPARED
            for _, thread, started, is_read_only, _ in rows
            if not is_read_only and thread != session.id
        }

    def _as_read(self, table: Described) -> Described:
        if not self._session.server.nulls_zero_dates:
            return table
        dates = ("date", "timestamp", "timestamptz")
        columns = [
            replace(c, required=False) if c.type.family in dates else c for c in table.columns
        ]
        return replace(table, columns=columns)

    def _whole(self, table: TableName) -> TableName:
        return TableName(table.schema or self._session.database, table.name)
