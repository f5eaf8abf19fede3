"""Reads through SQLAlchemy. Nothing is ever committed."""

import re
from collections.abc import Collection, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from typing import Any

import sqlalchemy as sa

from headrace.connectors.databases.generic.catalog import DIALECT, Catalog, clause, readable
from headrace.connectors.databases.generic.connection import explained, with_values
from headrace.connectors.databases.objects import Fetched
from headrace.connectors.databases.queries import statements
from headrace.connectors.databases.reader import Reader, Selection
from headrace.connectors.databases.tables import Described, TableName
from headrace.connectors.location import Location
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, UsageError
from headrace.flow.names import UnknownNameError, first_repeat
from headrace.table import types
from headrace.table.plan import Scan, Table

STAGING = "headrace_staging_"
"""Begins the name of a table that a load is using."""

_BUFFERED_ROWS = 1000
# They may be kept as text, and are read as these if every value fits.
_TYPED = {"timestamptz": types.TIMESTAMPTZ, "time": types.TIME}


class GenericReader(Reader):
    dialect = DIALECT

    def __init__(self, location: Location, connection: sa.Connection) -> None:
        super().__init__(location)
        self._connection, self._catalog = connection, Catalog(connection)
        self.usual_schema = connection.dialect.default_schema_name

    def identity(self) -> str:
        url = self._connection.engine.url
        return f"{url.get_backend_name()}://{url.host or ''}:{url.port or ''}/{url.database or ''}"

    def tables(self) -> dict[TableName, bool]:
        names = self._catalog.names(None)
        return {TableName(None, n): names[n] for n in sorted(names) if not n.startswith(STAGING)}

    def find(self, name: str) -> TableName:
        wanted = TableName.parse(name)
        if (found := self._catalog.find(wanted)) is None:
            known = self._catalog.names(wanted.schema)
            raise UnknownNameError("table", wanted.name, known, str(self.location))
        return found

    def describe(self, tables: Collection[TableName]) -> dict[TableName, Described]:
        return {table: found for table in tables if (found := self._catalog.describe(table))}

    def rows(self, sql: str, values: Mapping[str, Any] | None = None) -> list[Any]:
        return list(map(tuple, self._connection.execute(with_values(sql, values or {}))))

    def spelled(self, table: TableName) -> str:
        return self._catalog.spelled(table)

    def count(self, table: TableName) -> int:
        return self._connection.scalars(sa.select(sa.func.count()).select_from(clause(table))).one()

    def highest(self, table: TableName, column: str) -> Table:
        name = self._connection.dialect.identifier_preparer.quote(column)
        return self.select(f"SELECT max({name}) AS {name} FROM {self.spelled(table)}", str(table))

    def scan(
        self, selection: Selection, context: Context, final: bool
    ) -> AbstractContextManager[Scan]:
        options = selection.options
        if options.table is None:
            return self._scan_query(selection, context, final)
        table = self.find(options.table)
        columns = self.describe([table])[table].columns
        source = clause(table, *(column.name for column in columns))
        values = [readable(source.c[c.name], self._catalog.sql_type(c)) for c in columns]
        statement = sa.select(*(value.label(f"v{n}") for n, value in enumerate(values)))
        declared = {c.name: _TYPED.get(c.type.family, c.type.bare) for c in columns}
        rows = Fetched(selection.label, declared, lambda: self._rows(self._run(statement)))
        return rows.scan(context, final)

    def row_hash(self, columns: Sequence[str], source: str, values: object = None) -> str:
        raise UsageError(f"{self.location} cannot hash rows, so it can have no cursor")

    def freeze(self, tables: Collection[TableName]) -> None:
        """Each statement sees what the database gives one statement."""

    def cancel(self) -> None:
        """DB-API has no way to."""

    def _scan_query(
        self, selection: Selection, context: Context, final: bool
    ) -> AbstractContextManager[Scan]:
        query = list(statements(selection.options.query or ""))
        # Anything else might commit by itself.
        if len(query) != 1 or not re.match(r"(?i)[\s(]*(SELECT|WITH|VALUES|TABLE)\b", query[0]):
            raise HeadraceError(f"{selection.label} is not one SELECT. For others, use execute")
        statement = with_values(query[0], selection.values)
        begun = [self._run(statement)]  # only that tells the names of its columns
        if repeated := first_repeat(names := list(begun[0].keys())):
            raise HeadraceError(f"{selection.label} gives two columns named {repeated!r}. Use AS")

        def rows() -> Generator[Any, None, None]:
            return self._rows(begun.pop() if begun else self._run(statement))

        return Fetched(selection.label, dict.fromkeys(names, types.NULL), rows).scan(context, final)

    def _run(self, statement: Any) -> sa.CursorResult[Any]:
        streaming = {"stream_results": True, "max_row_buffer": _BUFFERED_ROWS}
        with explained(self.location):
            return self._connection.execute(statement, execution_options=streaming)

    def _rows(self, result: sa.CursorResult[Any]) -> Generator[Any, None, None]:
        with explained(self.location), closing(result):
            yield from result
