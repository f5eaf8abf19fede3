"""Any other database that SQLAlchemy has a dialect for."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

import sqlalchemy as sa

from headrace.connectors.databases.connector import DatabaseConnector, Transactions
from headrace.connectors.databases.dialect import Database
from headrace.connectors.databases.generic.connection import connect, engine_for, explained
from headrace.connectors.databases.generic.reader import GenericReader
from headrace.connectors.databases.generic.sink import GenericDatabase
from headrace.connectors.databases.reader import QueryOptions, Reader
from headrace.connectors.databases.tables import TableName
from headrace.connectors.location import Location
from headrace.flow.context import Context
from headrace.flow.errors import UsageError
from headrace.table.plan import Table


@dataclass(frozen=True, kw_only=True)
class _Options(QueryOptions):
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cursor:
            raise UsageError("a cursor cannot follow a database that only SQLAlchemy knows")


class Generic(DatabaseConnector):
    name = "SQLAlchemy"
    guarantee = (
        "A load's rows, receipt and bookmark are one transaction, and each value is read back "
        "first. Where DDL commits, a new or wider column stays if the load fails, and a kill can "
        "leave a new table empty."
    )
    read_options = _Options
    dialect = GenericReader.dialect
    can_be_replica = False

    @contextmanager
    def reader(self, location: Location, lock_timeout: float, context: Context) -> Iterator[Reader]:
        with engine_for(location) as engine, connect(engine, location, lock_timeout) as connection:
            yield GenericReader(location, connection)

    @contextmanager
    def sync_reader(
        self, location: Location, lock_timeout: float, context: Context
    ) -> Iterator[Reader]:
        """A sync's SQL is not portable, so it runs on a private copy."""
        from headrace.connectors.replicas.staged import StagedReader

        with (
            self.reader(location, lock_timeout, context) as reader,
            StagedReader.opened(_Tables(self, reader, location), context) as staged,
        ):
            yield staged

    @contextmanager
    def writer(
        self, location: Location, lock_timeout: float, context: Context
    ) -> Iterator[Transactions]:
        @contextmanager
        def transaction() -> Iterator[Database]:
            with explained(location), ExitStack() as stack:
                holder = stack.enter_context(connecting())
                # SQLite has one writer, so its lock cannot be another connection's.
                is_single = engine.dialect.name == "sqlite"
                own = holder if is_single else stack.enter_context(connecting())
                database = GenericDatabase(own, holder, lock_timeout, context)
                try:
                    yield database
                finally:
                    with suppress(sa.exc.SQLAlchemyError):  # the next load drops what is left
                        database.tidy()

        with engine_for(location) as engine:
            connecting = partial(connect, engine, location, lock_timeout, writes=True)
            yield transaction


@dataclass(frozen=True)
class _Tables:
    """A database as `StagedReader` takes it."""

    connector: Generic
    reader: Reader
    location: Location
    table: str = ""

    @property
    def identity(self) -> str:
        return self.reader.identity()

    def at(self, table: str) -> "_Tables":
        return replace(self, table=str(TableName(None, table)))

    def tables(self, context: Context) -> list[str]:
        return [table.name for table, is_view in self.reader.tables().items() if not is_view]

    def key(self, context: Context) -> tuple[str, ...]:
        name = self.reader.find(self.table)
        return tuple(self.reader.describe([name])[name].key)

    def rows(self, context: Context) -> Table:
        return self.connector.read(self.location, QueryOptions(table=self.table), context)
