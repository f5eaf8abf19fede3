"""DuckDB."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from headrace.connectors.databases import embedded
from headrace.connectors.databases.connector import DatabaseConnector, Transactions
from headrace.connectors.databases.dialect import Database
from headrace.connectors.databases.duckdb.connection import (
    Connection,
    connected,
    explained,
    in_transaction,
)
from headrace.connectors.databases.duckdb.reader import DuckDbReader
from headrace.connectors.databases.duckdb.sink import DuckDbDatabase
from headrace.connectors.databases.reader import Reader
from headrace.connectors.location import Location
from headrace.flow.context import Context


class DuckDb(DatabaseConnector):
    name = "DuckDB"
    dialect = DuckDbReader.dialect

    @contextmanager
    def reader(self, location: Location, lock_timeout: float, context: Context) -> Iterator[Reader]:
        with (
            connected(location, lock_timeout, context, writes=False) as file,
            in_transaction(file, "READ ONLY") as connection,
        ):
            yield DuckDbReader(location, connection)

    @contextmanager
    def writer(
        self, location: Location, lock_timeout: float, context: Context
    ) -> Iterator[Transactions]:
        # The file stays open from the first transaction on, since closing it writes a checkpoint.
        @cache
        def opened() -> tuple[embedded.Written, Connection]:
            written = stack.enter_context(embedded.writing(location, lock_timeout, context))
            return written, stack.enter_context(
                connected(location, lock_timeout, context, writes=True)
            )

        @contextmanager
        def transaction() -> Iterator[Database]:
            written, file = opened()
            with explained(location), in_transaction(file, "READ WRITE") as connection:
                yield DuckDbDatabase(connection, written)

        with ExitStack() as stack:
            yield transaction
