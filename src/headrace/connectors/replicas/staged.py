"""A user's source as a database: its tables are copied into a private one, and read there."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Protocol

from headrace.connectors.contract import Mode
from headrace.connectors.databases.connector import TableOptions
from headrace.connectors.databases.duckdb import DuckDb
from headrace.connectors.databases.duckdb.connection import connected, in_transaction
from headrace.connectors.databases.duckdb.reader import DuckDbReader
from headrace.connectors.databases.reader import Reader
from headrace.connectors.databases.tables import Described, TableName
from headrace.connectors.loading import load_table
from headrace.connectors.location import Location
from headrace.connectors.replicas.replica import BLANK, private
from headrace.flow.context import Context
from headrace.table import types
from headrace.table.plan import Table
from headrace.table.spool import Spool, Spooled
from headrace.table.temporary import temporary_folder


class Tables(Protocol):
    """A source. `at` gives it for one table, which `key` and `rows` are about."""

    @property
    def location(self) -> Location: ...
    @property
    def identity(self) -> str: ...
    def tables(self, context: Context) -> list[str]: ...
    def at(self, table: str) -> Tables: ...
    def key(self, context: Context) -> tuple[str, ...]: ...
    def rows(self, context: Context) -> Table: ...


class StagedReader(DuckDbReader):
    """It has no connection before `freeze`, which is when the source is read."""

    def __init__(self, source: Tables, has_keys: bool, context: Context, stack: ExitStack) -> None:
        folder = stack.enter_context(temporary_folder())
        Reader.__init__(self, Location(source.location.text, path=Path(folder, "copy.duckdb")))
        self._source, self._has_keys, self._context, self._stack = source, has_keys, context, stack
        self._failures: dict[str, Exception] = {}

    @staticmethod
    @contextmanager
    def opened(
        source: Tables, context: Context, *, has_keys: bool = True
    ) -> Iterator[StagedReader]:
        with ExitStack() as stack:
            yield StagedReader(source, has_keys, context, stack)

    def identity(self) -> str:
        return self._source.identity

    def tables(self) -> dict[TableName, bool]:
        return {TableName(None, name): False for name in self._source.tables(self._context)}

    def freeze(self, tables: Collection[TableName]) -> None:
        for table in tables:
            try:
                self._stage(table)
            except Exception as error:  # which is this table's failure, and not the others'
                self._failures[table.name] = error
                self._load(table, _blank())
        file = self._stack.enter_context(connected(self.location, 0, self._context, writes=True))
        self._connection = self._stack.enter_context(in_transaction(file, "READ ONLY"))

    def source_sql(self, table: Described) -> str:
        if failure := self._failures.get(table.table.name):
            raise failure
        return super().source_sql(table)

    def _stage(self, table: TableName) -> None:
        source = self._source.at(table.name)
        key = source.key(self._context) if self._has_keys else ()
        rows = source.rows(self._context)
        with rows.open(self._context, final=False) as scan:
            has_columns = bool(scan.schema.names)
        if not has_columns:
            self._load(table, _blank())
        elif repeats := self._load(table, rows, key):
            self._context.notice(f"{source}: {repeats:,} rows gave way to a later one of their key")

    def _load(self, table: TableName, rows: Table, key: tuple[str, ...] = ()) -> int:
        options = TableOptions(table=str(table), mode=Mode.MERGE if key else None, key=key)
        return load_table(rows, DuckDb(), self.location, options, private(self._context)).superseded


def _blank() -> Table:
    return Spooled(types.schema_of({BLANK: types.TEXT}), Spool())
