"""PostgreSQL."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from headrace.connectors.databases.connector import DatabaseConnector, Transactions
from headrace.connectors.databases.dialect import Database
from headrace.connectors.databases.postgres.pool import Pool
from headrace.connectors.databases.postgres.reader import PostgresReader
from headrace.connectors.databases.postgres.sink import PostgresDatabase
from headrace.connectors.databases.reader import Reader
from headrace.connectors.location import Location
from headrace.flow.context import Context


class Postgres(DatabaseConnector):
    name = "Postgres"
    dialect = PostgresReader.dialect
    writers = 4
    cuts_tables = PostgresReader.cuts_tables
    names_ignore_case = PostgresDatabase.names_ignore_case

    @contextmanager
    def reader(self, location: Location, lock_timeout: float, context: Context) -> Iterator[Reader]:
        with closing(Pool(location, lock_timeout)) as pool, pool.session() as holder:
            yield PostgresReader(location, pool, holder)

    @contextmanager
    def writer(
        self, location: Location, lock_timeout: float, context: Context
    ) -> Iterator[Transactions]:
        @contextmanager
        def transaction() -> Iterator[Database]:
            with pool.session() as (connection, catalog):
                # Whatever the role's default: a statement must see what the lock's last holder did.
                connection.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
                yield PostgresDatabase(connection, catalog, location, lock_timeout, context)

        with closing(Pool(location, lock_timeout, writes=True)) as pool:
            yield transaction
