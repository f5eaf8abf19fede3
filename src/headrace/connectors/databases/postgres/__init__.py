"""PostgreSQL."""

from collections.abc import Iterator
from contextlib import contextmanager

from headrace.connectors.databases.connector import DatabaseConnector, QueryOptions, Selection
from headrace.connectors.databases.dialect import Database
from headrace.connectors.databases.postgres import source
from headrace.connectors.databases.postgres.catalog import table_names
from headrace.connectors.databases.postgres.connection import connected
from headrace.connectors.databases.postgres.sink import PostgresDatabase
from headrace.connectors.location import Location
from headrace.flow.context import Context
from headrace.table.plan import Scan


class Postgres(DatabaseConnector):
    name = "Postgres"

    def tables(self, location: Location) -> list[str]:
        with connected(location, QueryOptions.lock_timeout) as connection:
            return table_names(connection)

    @contextmanager
    def scan(self, selection: Selection, context: Context, final: bool) -> Iterator[Scan]:
        with (
            connected(selection.location, selection.options.lock_timeout) as connection,
            source.scan(connection, selection, context, final) as scan,
        ):
            yield scan

    @contextmanager
    def transaction(
        self, location: Location, lock_timeout: float, context: Context
    ) -> Iterator[Database]:
        with connected(location, lock_timeout) as connection:
            # Whatever the role's default: each statement must see what the lock's last holder did.
            connection.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
            yield PostgresDatabase(connection, lock_timeout, context)
