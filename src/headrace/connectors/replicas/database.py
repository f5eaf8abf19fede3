"""A database as the target of a sync."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from headrace.connectors.contract import WriteOptions
from headrace.connectors.databases.connector import DatabaseConnector, Transactions
from headrace.connectors.databases.mirroring import Blueprint, MirrorLoad
from headrace.connectors.databases.reader import OvertakenError, Reader
from headrace.connectors.databases.state import BOOKMARK, STATE_TABLE, understood
from headrace.connectors.databases.tables import Described, TableName, literal
from headrace.connectors.location import Location
from headrace.connectors.replicas.replica import SYNC, Held, Replica, Survey, live
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError


@dataclass
class DatabaseReplica(Replica):
    connector: DatabaseConnector
    location: Location
    transaction: Transactions
    lock_timeout: float
    context: Context

    def __post_init__(self) -> None:
        self.dialect, self.workers = self.connector.dialect, self.connector.writers

    @staticmethod
    @contextmanager
    def opened(
        connector: DatabaseConnector, location: Location, lock_timeout: float, context: Context
    ) -> Iterator[DatabaseReplica]:
        with connector.writer(location, lock_timeout, context) as transaction:
            yield DatabaseReplica(connector, location, transaction, lock_timeout, context)

    def survey(self, tables: Collection[TableName], counts: bool) -> Survey:
        if self.location.path is not None and not self.location.path.exists():
            return Survey(dict.fromkeys(tables, Held()))
        with self._reader() as reader:
            there = self._by_name(reader)
            names = {table: there.get(self._folded(table), self._name(table)) for table in tables}
            schemas = {None, *(table.schema for table in names.values())}
            states = [TableName(schema, STATE_TABLE) for schema in schemas]
            reader.freeze([*names.values(), *states])
            described = reader.describe([*names.values(), *states])
            bookmarks = {
                TableName(state.schema, name): understood(format, value)
                for state in states
                if state in described
                for name, format, value in reader.rows(
                    f"SELECT target, format, value FROM {described[state].table.sql} "
                    f"WHERE kind = {literal(BOOKMARK)} AND name = {literal(SYNC)}"
                )
            }
            held = {
                table: _held(reader, described.get(name), bookmarks.get(name), counts)
                for table, name in names.items()
            }
            kept = [value for name, value in bookmarks.items() if self._folded(name) in there]
            return Survey(held, kept, reader.identity())

    @contextmanager
    def reading(self, table: TableName) -> Iterator[tuple[Reader, Described]]:
        with self._reader() as reader:
            name = self._name(table)
            if self.connector.names_ignore_case:
                name = self._by_name(reader).get(self._folded(table), name)
            described = reader.describe([name]).get(name)
            if described is None:
                raise OvertakenError(f"{table} was dropped from {self.location} meanwhile")
            reader.freeze([name])
            yield reader, described

    @contextmanager
    def begin(
        self, table: TableName, options: WriteOptions, blueprint: Blueprint
    ) -> Iterator[MirrorLoad]:
        label = f"{table} in {self.location}"
        with ExitStack() as until_closed, self.transaction() as database:
            name = self._name(table)
            yield MirrorLoad(database, name, label, options, self.context, until_closed, blueprint)

    def adopt_types(self, definitions: Sequence[Any]) -> None:
        # In a transaction of its own, since a new enum label cannot be used before it commits.
        with self.transaction() as database:
            database.adopt_types(definitions)
            database.commit()

    def _reader(self) -> AbstractContextManager[Reader]:
        return self.connector.reader(self.location, self.lock_timeout, self.context)

    def _name(self, table: TableName) -> TableName:
        if self.connector.has_schemas or table.schema is None:
            return table
        return TableName(None, f"{table.schema}.{table.name}")

    def _folded(self, table: TableName) -> str:
        name = self._name(table).sql
        return name.encode().lower().decode() if self.connector.names_ignore_case else name

    def _by_name(self, reader: Reader) -> dict[str, TableName]:
        return {self._folded(table): table for table in reader.tables()}


def _held(reader: Reader, table: Described | None, bookmark: str | None, counts: bool) -> Held:
    if table is None:
        return Held(bookmark)
    source = f"FROM {table.table.sql}"
    count = f"(SELECT count(*) {source} WHERE {live(table)})" if counts else "NULL"
    try:
        [(has_rows, live_rows)] = reader.rows(f"SELECT EXISTS (SELECT 1 {source}), {count}")
    except OvertakenError:
        raise
    except HeadraceError as error:
        return Held(bookmark, error=str(error))
    columns = [column.name for column in table.columns]
    return Held(bookmark, columns, table.ours, bool(has_rows), live_rows)
