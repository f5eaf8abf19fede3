"""SQLite."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from headrace.connectors.databases import embedded
from headrace.connectors.databases.connector import DatabaseConnector, Transactions
from headrace.connectors.databases.dialect import Database
from headrace.connectors.databases.reader import Reader
from headrace.connectors.databases.sqlite.connection import connected, when_free
from headrace.connectors.databases.sqlite.reader import SqliteReader
from headrace.connectors.databases.sqlite.sink import SqliteDatabase
from headrace.connectors.files.source import existing
from headrace.connectors.location import Location
from headrace.flow.context import Context


class Sqlite(DatabaseConnector):
    name = "SQLite"
    dialect = SqliteReader.dialect
    has_schemas = False

    @contextmanager
    def reader(self, location: Location, lock_timeout: float, context: Context) -> Iterator[Reader]:
        existing(location)
        # Not read-only, or it could not roll back what a killed writer left.
        with connected(location, "rw") as connection:
            patiently = partial(when_free, connection, location, lock_timeout, context)
            yield SqliteReader(location, connection, patiently)

    @contextmanager
    def writer(
        self, location: Location, lock_timeout: float, context: Context
    ) -> Iterator[Transactions]:
        @contextmanager
        def transaction() -> Iterator[Database]:
            with (
                embedded.writing(location, lock_timeout, context) as file,
                connected(location, "rwc") as connection,
            ):
                patiently = partial(when_free, connection, location, lock_timeout, context)
                # Enforced, they would make a rebuild delete other tables' rows.
                patiently("PRAGMA foreign_keys = OFF")
                patiently("BEGIN IMMEDIATE")
                yield SqliteDatabase(connection, file, patiently)

        yield transaction
