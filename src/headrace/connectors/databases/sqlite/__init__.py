"""SQLite."""

from collections.abc import Iterator
from contextlib import contextmanager

from headrace.connectors.databases import embedded
from headrace.connectors.databases.connector import DatabaseConnector, QueryOptions, Selection
from headrace.connectors.databases.dialect import Database
from headrace.connectors.databases.sqlite.connection import connected, reading, when_free
from headrace.connectors.databases.sqlite.sink import SqliteDatabase, table_names
from headrace.connectors.location import Location
from headrace.flow.context import Context
from headrace.table.plan import Scan


class Sqlite(DatabaseConnector):
    name = "SQLite"

    def tables(self, location: Location) -> list[str]:
        with reading(location, QueryOptions.lock_timeout, Context()) as connection:
            return table_names(connection)

    @contextmanager
    def scan(self, selection: Selection, context: Context, final: bool) -> Iterator[Scan]:
        from headrace.connectors.databases.sqlite.source import scan

        with reading(selection.location, selection.options.lock_timeout, context) as connection:  # noqa: SIM117
            with scan(connection, selection, context, final) as opened:
                yield opened

    @contextmanager
    def transaction(
        self, location: Location, lock_timeout: float, context: Context
    ) -> Iterator[Database]:
        with (
            embedded.writing(location, lock_timeout, context) as path,
            connected(location, "rwc") as connection,
        ):

            def patiently(sql: str) -> None:
                when_free(connection, sql, location, lock_timeout, context)

            # Enforcing them would make a rebuild delete other tables' rows. Replace checks them.
            patiently("PRAGMA foreign_keys = OFF")
            patiently("BEGIN IMMEDIATE")
            yield SqliteDatabase(connection, path, patiently)
