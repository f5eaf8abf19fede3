"""One snapshot of a DuckDB file."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from headrace.connectors.databases.duckdb import catalog, source
from headrace.connectors.databases.duckdb.connection import (
    Connection,
    explained,
    lookup_name,
    table_names,
)
from headrace.connectors.databases.embedded import path_of
from headrace.connectors.databases.reader import Reader, Selection
from headrace.connectors.databases.tables import Described, TableName
from headrace.connectors.location import Location
from headrace.flow.context import Context
from headrace.flow.names import require
from headrace.table.plan import Scan


class DuckDbReader(Reader):
    dialect = catalog.DIALECT

    def __init__(self, location: Location, connection: Connection) -> None:
        super().__init__(location)
        self._connection = connection

    def freeze(self, tables: Collection[TableName]) -> None:
        self.rows("ROLLBACK; BEGIN TRANSACTION READ ONLY")

    def identity(self) -> str:
        return str(path_of(self.location))

    def tables(self) -> dict[TableName, bool]:
        rows = self.rows(
            "SELECT nullif(table_schema, 'main'), table_name, table_type = 'VIEW' FROM "
            "information_schema.tables WHERE table_catalog = current_database() ORDER BY ALL"
        )
        return {TableName(schema, name): is_view for schema, name, is_view in rows}

    def find(self, name: str) -> TableName:
        tables = table_names(self._connection)
        return _short(tables[require(lookup_name(name), tables, "table", str(self.location))])

    def describe(self, tables: Collection[TableName]) -> dict[TableName, Described]:
        found = catalog.describe(self._connection, *(tables if len(tables) == 1 else ()))
        return {_short(name): table for name, table in found.items() if _short(name) in tables}

    def rows(self, sql: str, values: Mapping[str, Any] | None = None) -> list[Any]:
        with explained(self.location):
            return self._connection.execute(sql, dict(values or {}) or None).fetchall()

    def scan(
        self, selection: Selection, context: Context, final: bool
    ) -> AbstractContextManager[Scan]:
        return source.scan(self._connection, selection, context, final)

    def row_hash(self, columns: Sequence[str], source: str, values: object = None) -> str:
        return catalog.row_hash(columns)

    def cancel(self) -> None:
        self._connection.interrupt()


def _short(table: TableName) -> TableName:
    return TableName(None if table.schema == "main" else table.schema, table.name)
