"""A load into a replica: it also deletes, and keeps the table shaped like its source."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from headrace.connectors.contract import WriteOptions
from headrace.connectors.databases.dialect import (
    Column,
    Database,
    Index,
    TableName,
    definitions,
    literal,
)
from headrace.connectors.databases.evolution import evolve, plan_feeds
from headrace.connectors.databases.fitting import Feed
from headrace.connectors.databases.load import DatabaseLoad
from headrace.connectors.databases.merging import among, same_key
from headrace.connectors.databases.sending import Sender
from headrace.connectors.databases.state import BOOKMARK
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.flow.names import listed, quoted
from headrace.table import types
from headrace.table.plan import Scan, Table

DELETED_AT = "_deleted_at"


@dataclass(frozen=True)
class Blueprint:
    """What a replica's table should be like."""

    key: Sequence[str] = ()
    columns: Mapping[str, Column] = field(default_factory=dict)
    """Those of the source that arrive as they are."""
    is_alike: bool = False
    """Whether the source is a database of the same kind."""
    retyped: Collection[str] = ()
    new_indexes: Sequence[Index] = ()
    old_indexes: Collection[str] = ()
    marks: bool = False
    """Whether a deleted row stays, with the time in `_deleted_at`."""


class MirrorLoad(DatabaseLoad):
    def __init__(
        self,
        database: Database,
        table: TableName,
        name: str,
        options: WriteOptions,
        context: Context,
        until_closed: ExitStack,
        blueprint: Blueprint,
    ) -> None:
        super().__init__(database, table, name, options, context, until_closed)
        self._blueprint = blueprint
        self.exists = self._target is not None
        self.is_ours = self._target is None or self._target.ours
        self._removals = replace(database.staging, name="_headrace_removals")
        self._removal_key: Sequence[str] = ()
        self._is_adjusted = False

    def bookmark(self, name: str) -> str | None:
        return self._state.get(BOOKMARK, name)

    def new_keys(self) -> int:
        """How many of the staged rows the table does not have, or has marked as deleted."""
        live = f" AND t.{DELETED_AT} IS NULL" * self._blueprint.marks
        [(count,)] = self._database.rows(
            f"SELECT count(*) FROM {self._database.staging.sql} s LEFT JOIN {self._table.sql} t "
            f"ON {same_key(self._key)}{live} WHERE t.{quoted(self._key[0])} IS NULL"
        )
        return int(count)

    def remove(self, keys: Table) -> None:
        """Have the rows with these keys, which were read from the table, deleted or marked."""
        with keys.open(self._context, final=True) as scan:
            feeds = [
                Feed(name, type, replace(self._columns[name], required=False), True, False)
                for name, type in types.types_of(scan.schema).items()
            ]
            sender = Sender(self._database, scan, feeds, self._removals, self.name)
            self._database.rows(
                f"CREATE TEMP TABLE {self._removals.sql} ({definitions(sender.columns)})"
            )
            sender.send(scan.partitions)
            self._removal_key = scan.schema.names

    def _plan_feeds(self, scan: Scan, key: Sequence[str]) -> list[Feed]:
        target = self._target and replace(
            self._target, columns=[c for c in self._target.columns if c.name != DELETED_AT]
        )
        feeds = plan_feeds(self._database, target, scan.schema, key, self.name, self._context)
        return [self._followed(feed) for feed in feeds] if self.is_ours else feeds

    def _followed(self, feed: Feed) -> Feed:
        blueprint, column = self._blueprint, feed.column
        source = blueprint.columns.get(feed.source)
        if column.name not in self._columns or feed.source in blueprint.retyped:
            # Without a native type, its values did not fit what the source declares.
            is_exact = source is not None and blueprint.is_alike and feed.type.native is not None
            exact = self._database.column_like(source) if source and is_exact else None
            column = replace(
                exact or self._database.column_for(column.name, feed.type), name=column.name
            )
        old = self._columns.get(column.name)
        may_require = old.required if old else self._target is None
        required = may_require and (
            feed.source in blueprint.key or bool(source and source.required)
        )
        return replace(feed, column=replace(column, required=required), may_become_text=True)

    def _primary_key(self) -> Sequence[str]:
        return self._blueprint.key

    def _shape_table(self) -> None:
        database, is_first = self._database, not self._is_adjusted
        self._is_adjusted = True
        if is_first and self._removal_key:
            self._apply_removals()
        if is_first and self._target and self.is_ours:
            for name in self._blueprint.old_indexes:
                database.drop_index(self._table, name)
            self._allow_nulls()
        super()._shape_table()
        if self._blueprint.marks and DELETED_AT not in self._columns:
            evolve(database, self._table, self._columns, [self._marker()])

    def _allow_nulls(self) -> None:
        """Where the source now does, and in the columns that it no longer has."""
        required = {column.name for column in self._sender.columns if column.required}
        for old in [c for c in self._columns.values() if c.required and c.name not in required]:
            if old.default is None and old.name not in (self._target.key if self._target else ()):
                self._columns[old.name] = replace(old, required=False)
                self._database.retype(self._table, old, self._columns[old.name])

    def _apply_removals(self) -> None:
        # Before the new rows, which may take over a unique value of a deleted one.
        database, table = self._database, self._table.sql
        gone = among(self._removal_key, self._removals.sql)
        if self._blueprint.marks:
            evolve(database, self._table, self._columns, [self._marker()])
            now = literal(self._context.now.isoformat(" "))
            database.rows(f"UPDATE {table} AS t SET {DELETED_AT} = {now} WHERE {gone}")
        else:
            database.rows(f"DELETE FROM {table} AS t WHERE {gone}")
        database.rows(f"DROP TABLE {self._removals.sql}")

    def _marker(self) -> Column:
        found = self._columns.get(DELETED_AT)
        return found or self._database.column_for(DELETED_AT, types.TIMESTAMPTZ)

    def _is_reset(self, column: Column) -> bool:
        return column.name == DELETED_AT

    def _reinserts(self) -> bool:
        indexes = self._target.indexes if self._target else ()
        return super()._reinserts() or any(index.unique for index in indexes)

    def _merge(self) -> tuple[int, int]:
        superseded, inserted = super()._merge()
        if superseded:
            raise HeadraceError(f"{listed(self._key)} is no key: {superseded:,} rows repeat it")
        return superseded, inserted

    def _finish_table(self) -> None:
        super()._finish_table()
        for index in self._blueprint.new_indexes if self.is_ours else ():
            self._database.create_index(self._table, index)
