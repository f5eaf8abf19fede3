"""A load into a replica: it also deletes, and keeps the table shaped like its source."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa

from headrace.connectors.contract import Mode, WriteOptions
from headrace.connectors.databases.dialect import Database
from headrace.connectors.databases.evolution import evolve, plan_feeds
from headrace.connectors.databases.fitting import Feed
from headrace.connectors.databases.load import DatabaseLoad
from headrace.connectors.databases.merging import among, same_key
from headrace.connectors.databases.reader import OvertakenError
from headrace.connectors.databases.sending import Sender
from headrace.connectors.databases.state import BOOKMARK
from headrace.connectors.databases.tables import Column, Index, TableName, definitions, name_list
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.flow.names import listed, numbered, quoted
from headrace.table import types
from headrace.table.plan import Scan, Table
from headrace.table.types import Type

DELETED_AT = "_deleted_at"
ROW_HASH = "_headrace_hash"

_SURPLUS = "_headrace_copy <= _headrace_most"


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
        self._removals = database.temporary("_headrace_removals")
        self._remove: Callable[[], object] = lambda: None
        self._own_table = self._table
        self._reshapes = self.is_ours
        """Whether the table follows the source in more than new columns."""
        self._is_adjusted = False

    def bookmark(self, name: str) -> str | None:
        return self._state.get(BOOKMARK, name)

    def new_keys(self) -> int:
        """How many of the staged rows the table does not have, or has marked as deleted."""
        live = f" AND t.{DELETED_AT} IS NULL" * self._blueprint.marks
        same = same_key(self._key, self._database)
        [(count,)] = self._database.rows(
            f"SELECT count(*) FROM {self._database.staging.sql} s LEFT JOIN {self._table.sql} t "
            f"ON {same}{live} WHERE t.{quoted(self._key[0])} IS NULL"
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
                f"CREATE TEMPORARY TABLE {self._removals.sql} ({definitions(sender.columns)})"
            )
            sender.send(scan.partitions)
        doomed = among(scan.schema.names, self._removals.sql, self._database)
        self._remove = partial(self._remove_where, doomed)

    def remove_copies(self, rows: Table) -> None:
        """Without a key: have one row deleted or marked for each of these, known by its hash."""
        database = self._database
        with rows.open(self._context, final=True) as scan:
            column = database.column_for(ROW_HASH, types.INTEGER)
            database.rows(f"CREATE TEMPORARY TABLE {self._removals.sql} ({definitions([column])})")
            feed = Feed(ROW_HASH, types.INTEGER, column, True, False)
            sender = Sender(database, scan, [feed], self._removals, self.name, self._context)
            sender.send(scan.partitions)
        handle = database.row_handle([name for name in self._columns if name != DELETED_AT])
        self._remove = partial(self._remove_copies, *handle, sender.sent)

    def _remove_copies(self, row_id: str | None, row_hash: str, count: int) -> None:
        table, removals = self._table.sql, self._removals.sql
        is_marked = self._blueprint.marks and DELETED_AT in self._columns
        doomed = f"{row_hash} IN (SELECT {ROW_HASH} FROM {removals})"
        doomed += f" AND {DELETED_AT} IS NULL" * is_marked
        copy = f"row_number() OVER (PARTITION BY {row_hash}) AS _headrace_copy"
        copies = f"{row_hash} AS {ROW_HASH}, {copy} FROM {table} WHERE {doomed}"
        counts = f"SELECT {ROW_HASH}, count(*) AS _headrace_most FROM {removals} GROUP BY 1"
        counted = f"JOIN ({counts}) n USING ({ROW_HASH})"
        if row_id is None:
            removed = self._remove_and_put_back(copies, counted, doomed)
        else:
            chosen = (
                f"SELECT id FROM (SELECT {row_id} AS id, {copies}) c {counted} WHERE {_SURPLUS}"
            )
            removed = self._remove_where(f"{doomed} AND {row_id} IN ({chosen})")
        if removed != count:
            raise OvertakenError("its rows in the target changed meanwhile")

    def _remove_and_put_back(self, copies: str, counted: str, doomed: str) -> int:
        """Where equal rows cannot be told apart, all go, and those that are to stay come back."""
        database, table = self._database, self._table.sql
        taken = replace(self._removals, name="_headrace_taken").sql
        if self._blueprint.marks:
            evolve(database, self._table, self._columns, [self._marker()])
        names = name_list(column.name for column in self._columns.values() if not column.computed)
        database.rows(f"CREATE TEMPORARY TABLE {taken} AS SELECT {names}, {copies}")
        database.rows(f"{database.delete.format(table=table)} WHERE {doomed}")
        rows = f"FROM {taken} c {counted} WHERE"
        [(removed,)] = database.rows(f"SELECT count(*) {rows} {_SURPLUS}")
        if self._blueprint.marks:
            database.rows(f"UPDATE {taken} c {counted} SET {self._marking} WHERE {_SURPLUS}")
        back = "1 = 1" if self._blueprint.marks else f"NOT ({_SURPLUS})"
        database.rows(f"INSERT INTO {table} ({names}) SELECT {names} {rows} {back}")
        database.rows(f"{database.drop_temporary} {taken}, {self._removals.sql}")
        return int(removed)

    def _plan_feeds(self, scan: Scan, key: Sequence[str]) -> list[Feed]:
        database = self._database
        target = self._target and replace(
            self._target, columns=[c for c in self._target.columns if c.name != DELETED_AT]
        )
        plain = plan_feeds(database, target, scan.schema, key, self.name, self._context)
        feeds = [self._followed(feed) for feed in plain] if self.is_ours else plain
        if database.has_transactional_ddl or target is None:
            return feeds
        # DDL would commit half of the load, so a copy is altered, and takes the table's place.
        needs_copy = self.is_ours and self._is_reshaped(feeds)
        if needs_copy and (copy := database.redraft(self._table, with_rows=not self._replaces)):
            self._table = copy
            return feeds
        self._reshapes = False
        return [replace(feed, may_widen=False, keeps_text=self.is_ours) for feed in plain]

    def _is_reshaped(self, feeds: Sequence[Feed]) -> bool:
        blueprint, columns = self._blueprint, [feed.column for feed in feeds]
        columns += [self._marker()] * blueprint.marks
        return bool(
            blueprint.retyped
            or blueprint.old_indexes
            or self._new_indexes()
            or self._too_strict(columns)
            or any(column.name not in self._columns for column in columns)
        )

    def _must_alter_first(self, feeds: Sequence[Feed]) -> bool:
        if self._table != self._own_table or self._database.has_transactional_ddl:
            return False
        lacks_marker = self._blueprint.marks and DELETED_AT not in self._columns
        return lacks_marker or super()._must_alter_first(feeds)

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
        if not self._reshapes:
            self._add_columns()  # first, since that may commit
        if is_first:
            self._remove()  # before the new rows, which may take over a unique value
        if is_first and self._target and self._reshapes:
            for name in self._blueprint.old_indexes:
                database.drop_index(self._table, name)
            for old in self._too_strict(self._sender.columns):
                self._columns[old.name] = replace(old, required=False)
                database.retype(self._table, old, self._columns[old.name])
            self._empty_retyped()
        self._add_columns()

    def _add_columns(self) -> None:
        super()._shape_table()
        if self._blueprint.marks:
            evolve(self._database, self._table, self._columns, [self._marker()])

    def _too_strict(self, loaded: Sequence[Column]) -> list[Column]:
        """The NOT NULL columns in which the source allows nulls, or which it no longer has."""
        stay = {column.name for column in loaded if column.required}
        stay.update(self._target.key if self._target else ())
        required = (c for c in self._columns.values() if c.required and c.default is None)
        return [column for column in required if column.name not in stay]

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
        change = database.delete.format(table=table)
        if self._blueprint.marks:
            evolve(database, self._table, self._columns, [self._marker()])
            change = f"UPDATE {table} AS t SET {self._marking}"
        removed = database.change(f"{change} WHERE {condition}")
        database.rows(f"{database.drop_temporary} {self._removals.sql}")
        return removed

    @property
    def _marking(self) -> str:
        return f"{DELETED_AT} = {self._database.moment(self._context.now)}"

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
        for index in self._new_indexes() if self._reshapes else ():
            self._database.create_index(self._table, index)
        self._database.swap_in()

    def _new_indexes(self) -> list[Index]:
        key, target, new = list(self._blueprint.key), self._target, self._blueprint.new_indexes
        name = f"_headrace_key_{self._own_table.name}"
        if not key or not target or target.key:
            return list(new)
        # The table has gained a key, and not every database can add a primary key later.
        has_index = any(name.startswith(i.name) and i.columns == key for i in target.indexes)
        return [*new, *[Index(name, False, f"({name_list(key)})", key)] * (not has_index)]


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
    names = [re.sub(r"\(\d+\)", "", type.native.name) for type in (old, new) if type.native]
    is_same_text = old.is_text and len(names) == 2 and names[0] == names[1]
    return is_same_text and (new.length is None or new.length >= (old.length or 1 << 31))
