"""A load into a replica: it also deletes, and keeps the table shaped like its source."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import pyarrow as pa

from headrace.connectors.contract import Mode, WriteOptions
from headrace.connectors.databases.dialect import (
    Column,
    Database,
    Index,
    TableName,
    definitions,
    literal,
    name_list,
)
from headrace.connectors.databases.evolution import evolve, plan_feeds
from headrace.connectors.databases.fitting import Feed
from headrace.connectors.databases.load import DatabaseLoad
from headrace.connectors.databases.merging import among, same_key
from headrace.connectors.databases.reader import OvertakenError
from headrace.connectors.databases.sending import Sender
from headrace.connectors.databases.state import BOOKMARK
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.flow.names import listed, numbered, quoted
from headrace.table import types
from headrace.table.plan import Scan, Table
from headrace.table.types import Type

DELETED_AT = "_deleted_at"
ROW_HASH = "_headrace_hash"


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
    keeps_rows: bool = False
    """Whether it has rows that the source has deleted."""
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
                Feed(name, replace(type, native=column.type.native), column, True, False)
                for name, type in types.types_of(scan.schema).items()
                for column in [replace(self._columns[name], required=False)]
            ]
            sender = Sender(self._database, scan, feeds, self._removals, self.name, self._context)
            self._database.rows(
                f"CREATE TEMP TABLE {self._removals.sql} ({definitions(sender.columns)})"
            )
            sender.send(scan.partitions)
            self._removal_key = scan.schema.names

    def remove_copies(self, rows: Table) -> None:
        """Without a key: delete or mark one row for each of these, known by its hash."""
        database, table, removals = self._database, self._table.sql, self._removals.sql
        with rows.open(self._context, final=True) as scan:
            column = database.column_for(ROW_HASH, types.INTEGER)
            database.rows(f"CREATE TEMP TABLE {removals} ({definitions([column])})")
            feed = Feed(ROW_HASH, types.INTEGER, column, True, False)
            sender = Sender(database, scan, [feed], self._removals, self.name, self._context)
            sender.send(scan.partitions)
        row_id, row_hash = database.row_handle([n for n in self._columns if n != DELETED_AT])
        live = f" AND {DELETED_AT} IS NULL" * (
            self._blueprint.marks and DELETED_AT in self._columns
        )
        doomed = f"{row_hash} IN (SELECT {ROW_HASH} FROM {removals}){live}"
        copies = (
            f"SELECT {row_id} AS id, {row_hash} AS hash, "
            f"row_number() OVER (PARTITION BY {row_hash}) AS copy FROM {table} WHERE {doomed}"
        )
        counts = f"SELECT {ROW_HASH} AS hash, count(*) AS most FROM {removals} GROUP BY 1"
        chosen = f"SELECT id FROM ({copies}) c JOIN ({counts}) n USING (hash) WHERE copy <= most"
        if self._remove_where(f"{doomed} AND {row_id} IN ({chosen})") != sender.sent:
            raise OvertakenError("its rows in the target changed meanwhile")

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
        return replace(feed, column=replace(column, required=required), keeps_text=True)

    def _primary_key(self) -> Sequence[str]:
        return self._blueprint.key

    def _shape_table(self) -> None:
        database, is_first = self._database, not self._is_adjusted
        self._is_adjusted = True
        if is_first and self._removal_key:
            # Before the new rows, which may take over a unique value of a deleted one.
            self._remove_where(among(self._removal_key, self._removals.sql))
        if is_first and self._target and self.is_ours:
            for name in self._blueprint.old_indexes:
                database.drop_index(self._table, name)
            self._allow_nulls()
            self._empty_retyped()
        super()._shape_table()
        if self._blueprint.marks:
            evolve(database, self._table, self._columns, [self._marker()])

    def _allow_nulls(self) -> None:
        """Where the source now does, and in the columns that it no longer has."""
        required = {column.name for column in self._sender.columns if column.required}
        for old in [c for c in self._columns.values() if c.required and c.name not in required]:
            if old.default is None and old.name not in (self._target.key if self._target else ()):
                self._columns[old.name] = replace(old, required=False)
                self._database.retype(self._table, old, self._columns[old.name])

    def _empty_retyped(self) -> None:
        """Every row is about to be written again, so no cast is needed, which might fail."""
        database, blueprint = self._database, self._blueprint
        text = database.column_for("text", types.TEXT).declared
        for new in self._sender.columns if self._options.mode is not Mode.APPEND else ():
            old = self._columns.get(new.name)
            if (
                old is None
                or new.declared in (old.declared, text)
                or _holds_all(new.type, old.type)
            ):
                continue
            if new.name not in blueprint.retyped or (new.name in self._key and not self._replaces):
                continue
            if blueprint.keeps_rows and not self._replaces:
                name = numbered([*self._columns, f"_was_{old.name}"])[-1]
                evolve(database, self._table, self._columns, [Column(name, old.declared, old.type)])
                database.rows(f"UPDATE {self._table.sql} SET {quoted(name)} = {quoted(old.name)}")
                self._context.notice(f"{self.name}: {old.name!r} as it was is kept in {name!r}")
            self._columns[new.name] = replace(new, required=new.required and self._replaces)
            database.retype(self._table, old, self._columns[new.name], keeps_values=False)

    def _remove_where(self, condition: str) -> int:
        database, table = self._database, self._table.sql
        change = f"DELETE FROM {table} AS t"
        if self._blueprint.marks:
            evolve(database, self._table, self._columns, [self._marker()])
            now = literal(self._context.now.isoformat(" "))
            change = f"UPDATE {table} AS t SET {DELETED_AT} = {now}"
        removed = database.change(f"{change} WHERE {condition}")
        database.rows(f"DROP TABLE {self._removals.sql}")
        return removed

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
        if self._target and self.is_ours and self._blueprint.key and not self._target.key:
            self._database.create_index(self._table, _key_index(self._table, self._blueprint.key))
        for index in self._blueprint.new_indexes if self.is_ours else ():
            self._database.create_index(self._table, index)


def _key_index(table: TableName, key: Sequence[str]) -> Index:
    """For a table that has gained a key. Not every database can add a primary key later."""
    return Index(f"_headrace_key_{table.name}", False, f"({name_list(key)})")


def _holds_all(new: Type, old: Type) -> bool:
    """Whether a cast from `old` keeps every value."""
    if new.family == "decimal" and pa.types.is_integer(old.arrow):
        return True  # a cast that does not fit fails, and rounds nothing
    if new.is_exact_number and old.is_exact_number and not old.meaning and new.length is None:
        pairs = (
            ()
            if new.meaning
            else zip(types.digits(new.arrow), types.digits(old.arrow), strict=True)
        )
        return all(room >= need for room, need in pairs)
    is_same_text = old.is_text and new.native and old.native and new.native.name == old.native.name
    return bool(is_same_text) and (new.length is None or new.length >= (old.length or 1 << 31))
