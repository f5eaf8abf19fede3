"""The connector that each dialect extends."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from headrace.connectors.contract import Connector, Load, ReadOptions, WriteOptions
from headrace.connectors.databases.dialect import Database
from headrace.connectors.databases.load import DatabaseLoad
from headrace.connectors.databases.queries import parameters_in
from headrace.connectors.databases.state import STATE_TABLE
from headrace.connectors.location import Location
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, UsageError
from headrace.flow.names import listed, require
from headrace.table.plan import Scan, Table


@dataclass(frozen=True, kw_only=True)
class QueryOptions(ReadOptions):
    table: str | None = None
    query: str | None = None
    lock_timeout: float = 600.0

    def __post_init__(self) -> None:
        if self.table is not None and self.query is not None:
            raise UsageError("give a table or a query, not both")

    @property
    def needs(self) -> set[str]:
        return parameters_in(self.query or "")


@dataclass(frozen=True, kw_only=True)
class TableOptions(WriteOptions):
    table: str = ""

    def __post_init__(self) -> None:
        if not self.table.strip():
            raise UsageError("name the table to write to")


@dataclass(frozen=True)
class Selection(Table):
    """A database's table or query, as a plan."""

    connector: DatabaseConnector
    location: Location
    options: QueryOptions
    values: Mapping[str, Any]

    @property
    def label(self) -> str:
        table = self.options.table
        return f"the query on {self.location}" if table is None else f"{table} in {self.location}"

    def open(self, context: Context, *, final: bool) -> AbstractContextManager[Scan]:
        if self.options.table is None and self.options.query is None:
            tables = listed(self.connector.describe(self.location)) or "none"
            raise HeadraceError(f"name a table or give a query. {self.location} has: {tables}")
        return self.connector.scan(self, context, final)


class DatabaseConnector(Connector):
    guarantee = "A load is one transaction, which also holds its receipt."
    read_options = QueryOptions
    write_options = TableOptions

    @abstractmethod
    def tables(self, location: Location) -> list[str]: ...

    @abstractmethod
    def scan(
        self, selection: Selection, context: Context, final: bool
    ) -> AbstractContextManager[Scan]: ...

    @abstractmethod
    def transaction(
        self, location: Location, lock_timeout: float, context: Context
    ) -> AbstractContextManager[Database]: ...

    def describe(self, location: Location) -> list[str]:
        return [name for name in self.tables(location) if not name.endswith(STATE_TABLE)]

    def read(self, location: Location, options: QueryOptions, context: Context) -> Table:
        inputs = context.inputs
        values = {name: inputs[require(name, inputs, "input")] for name in options.needs}
        if options.table:
            context.state.details["table"] = options.table
        return Selection(self, location, options, values)

    @contextmanager
    def begin(self, location: Location, options: TableOptions, context: Context) -> Iterator[Load]:
        with self.transaction(location, options.lock_timeout, context) as database:
            name = f"{options.table} in {location}"
            yield DatabaseLoad(database, options.table, name, options, context)
