"""One snapshot of a SQLite file."""

import sqlite3
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from headrace.connectors.databases.embedded import path_of
from headrace.connectors.databases.queries import bindable
from headrace.connectors.databases.reader import Reader, Selection
from headrace.connectors.databases.sqlite import catalog, hashing
from headrace.connectors.databases.sqlite.connection import explained
from headrace.connectors.databases.sqlite.types import DIALECT
from headrace.connectors.databases.tables import Described, TableName
from headrace.connectors.location import Location
from headrace.flow.context import Context
from headrace.flow.names import quoted, require
from headrace.table.plan import Scan


class SqliteReader(Reader):
    dialect = DIALECT

    def __init__(
        self, location: Location, connection: sqlite3.Connection, patiently: Callable[[str], None]
    ) -> None:
        super().__init__(location)
        self._connection, self._patiently = connection, patiently
        hashing.install(connection)
        self.freeze([])

    def freeze(self, tables: Collection[TableName]) -> None:
        self._connection.rollback()
        self._connection.execute("BEGIN")
        self._patiently("SELECT 1 FROM sqlite_master LIMIT 1")

    def identity(self) -> str:
        return str(path_of(self.location))

    def tables(self) -> dict[TableName, bool]:
        names = catalog.table_names(self._connection)
        return {TableName(None, name): is_view for name, is_view in names.items()}

    def find(self, name: str) -> TableName:
        names = catalog.table_names(self._connection)
        meant = catalog.name_meant(name, names)
        return TableName(None, require(meant, names, "table", str(self.location)))

    def describe(self, tables: Collection[TableName]) -> dict[TableName, Described]:
        found = {t: catalog.describe(self._connection, TableName("main", t.name)) for t in tables}
        return {name: self._keyed(table) for name, table in found.items() if table}

    def rows(self, sql: str, values: Mapping[str, Any] | None = None) -> list[Any]:
        with explained(self.location):
            return self._connection.execute(sql, bindable(values or {})).fetchall()

    def scan(
        self, selection: Selection, context: Context, final: bool
    ) -> AbstractContextManager[Scan]:
        from headrace.connectors.databases.sqlite.source import scan

        return scan(self._connection, selection, context, final)

    def row_hash(self, columns: Sequence[str], source: str, values: object = None) -> str:
        return hashing.row_hash(columns)

    def cancel(self) -> None:
        self._connection.interrupt()

    def _keyed(self, table: Described) -> Described:
        """SQLite lets a primary key hold nulls, and then it tells no rows apart."""
        nulls = " OR ".join(f"{quoted(name)} IS NULL" for name in table.key)
        has_nulls = nulls and self.rows(f"SELECT 1 FROM {table.table.sql} WHERE {nulls} LIMIT 1")
        return replace(table, key=[]) if has_nulls else table
