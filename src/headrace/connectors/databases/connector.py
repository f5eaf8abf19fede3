"""The connector that each dialect extends."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import ClassVar

from headrace.connectors.contract import Connector, Load, WriteOptions
from headrace.connectors.databases.dialect import Database
from headrace.connectors.databases.load import DatabaseLoad
from headrace.connectors.databases.reader import QueryOptions, Reader, Selection
from headrace.connectors.databases.state import is_users
from headrace.connectors.location import Location
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, UsageError
from headrace.flow.names import listed, require
from headrace.table.plan import Scan, Table

Transactions = Callable[[], AbstractContextManager[Database]]
"""Begins a write transaction each time that it is called."""


@dataclass(frozen=True, kw_only=True)
class TableOptions(WriteOptions):
    table: str = ""

    def __post_init__(self) -> None:
        if not self.table.strip():
            raise UsageError("name the table to write to")


class DatabaseConnector(Connector):
    guarantee = "A load is one transaction, which also holds its receipt and its bookmark."
    read_options: ClassVar[type[QueryOptions]] = QueryOptions
    write_options = TableOptions
    dialect: ClassVar[str]
    writers: ClassVar[int] = 1
    """How many tables can be loaded at once."""
    cuts_tables: ClassVar[bool] = False
    """Like `Reader.cuts_tables`."""
    can_be_replica: ClassVar[bool] = True
    has_schemas: ClassVar[bool] = True
    names_ignore_case: ClassVar[bool] = True

    @abstractmethod
    def reader(
        self, location: Location, lock_timeout: float, context: Context
    ) -> AbstractContextManager[Reader]: ...

    @abstractmethod
    def writer(
        self, location: Location, lock_timeout: float, context: Context
    ) -> AbstractContextManager[Transactions]:
        """For any number of transactions. It may keep connections from one to the next."""

    def parameters_in(self, sql: str) -> set[str]:
        return self.read_options(query=sql).needs

    def sync_reader(
        self, location: Location, lock_timeout: float, context: Context
    ) -> AbstractContextManager[Reader]:
        """One that takes the SQL of a sync."""
        return self.reader(location, lock_timeout, context)

    def describe(self, location: Location) -> list[str]:
        with self.reader(location, QueryOptions.lock_timeout, Context()) as reader:
            return sorted(str(table) for table in reader.tables() if is_users(table))

    def read(self, location: Location, options: QueryOptions, context: Context) -> Table:
        inputs = context.inputs
        values = {name: inputs[require(name, inputs, "input")] for name in options.needs}
        if options.table:
            context.state.details["table"] = options.table
        return _Planned(self, Selection(location, options, values))

    @contextmanager
    def begin(self, location: Location, options: TableOptions, context: Context) -> Iterator[Load]:
        with (
            ExitStack() as until_closed,
            self.writer(location, options.lock_timeout, context) as transaction,
            transaction() as database,
        ):
            name = f"{options.table} in {location}"
            yield DatabaseLoad(database, options.table, name, options, context, until_closed)


@dataclass(frozen=True)
class _Planned(Table):
    connector: DatabaseConnector
    selection: Selection

    @property
    def can_be_cut(self) -> bool:
        options = self.selection.options
        return self.connector.cuts_tables and options.table is not None and not options.cursor

    @contextmanager
    def open(self, context: Context, *, final: bool) -> Iterator[Scan]:
        location, options = self.selection.location, self.selection.options
        if options.table is None and options.query is None:
            tables = listed(self.connector.describe(location)) or "none"
            raise HeadraceError(f"name a table or give a query. {location} has: {tables}")
        with self.connector.reader(location, options.lock_timeout, context) as reader:
            opened: AbstractContextManager[Scan]
            if options.cursor:
                from headrace.connectors.databases.incremental import scan_news

                opened = scan_news(reader, self.selection, context, final)
            else:
                opened = reader.scan(self.selection, context, final)
            with opened as scan:
                yield scan
