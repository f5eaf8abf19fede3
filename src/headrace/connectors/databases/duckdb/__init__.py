"""DuckDB."""

from collections.abc import Iterator
from contextlib import contextmanager

from headrace.connectors.databases import embedded
from headrace.connectors.databases.connector import DatabaseConnector, QueryOptions, Selection
from headrace.connectors.databases.dialect import Database
from headrace.connectors.databases.duckdb import source
from headrace.connectors.databases.duckdb.connection import connected, table_names
from headrace.connectors.databases.duckdb.sink import DuckDbDatabase
from headrace.connectors.location import Location
from headrace.flow.context import Context
from headrace.table.plan import Scan


class DuckDb(DatabaseConnector):
    name = "DuckDB"

    def tables(self, location: Location) -> list[str]:
        with connected(location, QueryOptions.lock_timeout, Context(), writes=False) as connection:
            return list(table_names(connection))

    @contextmanager
    def scan(self, selection: Selection, context: Context, final: bool) -> Iterator[Scan]:
        location, seconds = selection.location, selection.options.lock_timeout
        with (
            connected(location, seconds, context, writes=False) as connection,
            source.scan(connection, selection, context, final) as scan,
        ):
            yield scan

    @contextmanager
    def transaction(
        self, location: Location, lock_timeout: float, context: Context
    ) -> Iterator[Database]:
        with (
            embedded.writing(location, lock_timeout, context) as path,
            connected(location, lock_timeout, context, writes=True) as connection,
        ):
            yield DuckDbDatabase(connection, path)
