"""A load into a database table, in one transaction.

Rows go straight into the table where they can. With a key, or when other tables point to the
rows that are being replaced, they go through a staging table. Where DDL commits, so do the rows
for a table that may have to be altered, and a new table is filled under another name.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from headrace.connectors.contract import Load, Loaded, Mode, WriteOptions
from headrace.connectors.databases.dialect import Database
from headrace.connectors.databases.evolution import evolve, plan_feeds
from headrace.connectors.databases.fitting import Feed
from headrace.connectors.databases.merging import Merge
from headrace.connectors.databases.pruning import prune, refuse_if_pruned
from headrace.connectors.databases.refusals import apply_staged
from headrace.connectors.databases.sending import Sender, Share
from headrace.connectors.databases.state import BOOKMARK, RECEIPT, STATE_TABLE, State
from headrace.connectors.databases.tables import Column, TableName
from headrace.connectors.matching import key_columns, schema_change
from headrace.connectors.receipts import kept_by_run
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, UsageError
from headrace.flow.names import UnknownNameError
from headrace.table.batch import Origin
from headrace.table.plan import Scan

if TYPE_CHECKING:
    from headrace.connectors.databases.postgres.staging import TableArea
    from headrace.connectors.staging.area import Area


class DatabaseLoad(Load):
    def __init__(
        self,
        database: Database,
        table: str | TableName,
        name: str,
        options: WriteOptions,
        context: Context,
        until_closed: ExitStack,
    ) -> None:
        """`until_closed` is left once the connection is."""
        self.name = name
        self._database, self._options, self._context = database, options, context
        self._until_closed = until_closed
        self._table = database.lock(table)
        self._target = database.describe(self._table)
        if self._target and self._target.is_view:
            raise HeadraceError(f"{name} is a view, not a table")
        self._state = State(database, self._table)
        self.blocked_by = database.holds(self._table)
        # An append does not ask, so that a role that may only insert can do it.
        self._held_rows = options.mode is not Mode.APPEND and self._has_rows()
        self._columns = {c.name: c for c in self._target.columns} if self._target else {}
        self._replaces = self._target is not None and options.mode is Mode.REPLACE
        self._references = self._target.references if self._target and self._replaces else ()
        self._staging: dict[str, Column] | None = None
        self._area: TableArea | None = None
        self._is_shuffled = False
        self._key: Sequence[str] = ()
        self._refused = 0
        self._bookmarks: dict[str, str] = {}

    def holds_rows(self) -> bool:
        return self._held_rows

    def receipt(self) -> Loaded | None:
        found = self._state.get(RECEIPT, self._context.occasion)
        if not (found or kept_by_run(self.name, self._context)):
            refuse_if_pruned(self._state, self.name, self._context)
        return Loaded(target=self.name, **json.loads(found)) if found else None

    def bookmark(self, name: str) -> str | None:
        return self._state.get(BOOKMARK, name) if self._has_rows() else None

    def keep_bookmark(self, name: str, value: str) -> None:
        self._bookmarks[name], self.is_incremental = value, True

    @property
    def is_new(self) -> bool:
        return self._target is None

    def area(self) -> Area | None:
        return self._database.area(self._table)

    def plan(self, scan: Scan) -> list[Feed]:
        database = self._database
        if not scan.schema.names and self._target is None:
            raise HeadraceError(f"the input is empty, so {self.name} cannot be made from it")
        key = key_columns(self._wanted_key(scan), scan.schema.names)
        database.expect_key(self._primary_key() or key)
        feeds = self._plan_feeds(scan, key)
        if self._target and not self._options.schema_changes:
            for feed in (feed for feed in feeds if feed.column.name not in self._columns):
                raise schema_change(self.name, f"it has no column {feed.source!r}")
            feeds = [replace(feed, may_widen=False) for feed in feeds]
        self._key = self._key_in_table(key, feeds)
        return feeds

    def take_staged(
        self,
        area: TableArea,
        scan: Scan,
        feeds: Sequence[Feed],
        shares: Sequence[Share],
        origins: Sequence[Origin],
        *,
        is_shuffled: bool,
    ) -> None:
        """In the place of `prepare` and `stage`: the rows are in the area's table."""
        database, self._area, self._is_shuffled = self._database, area, is_shuffled
        feeds = area.hand_over(database, feeds)
        self._staging = {feed.column.name: feed.column for feed in feeds}
        self._sender = Sender(database, scan, feeds, database.staging, self.name, self._context)
        self._sender.stand_for(shares, origins)
        self.received = self._sender.sent

    def prepare(self, scan: Scan) -> None:
        database, feeds = self._database, self.plan(scan)
        if self._target is None:
            self._table = database.draft(self._table)
        alters_first = self._must_alter_first(feeds)
        stages = database.always_stages or self._key or self._references or alters_first
        if feeds and (stages or self._looks_for_refusals()):
            self._create_staging(feeds)
            self._sender = Sender(
                database,
                scan,
                feeds,
                database.staging,
                self.name,
                self._context,
                self._shape_staging,
            )
        else:
            self._sender = Sender(
                database, scan, feeds, self._table, self.name, self._context, self._shape_table
            )
            self._clear_if_replacing()
            self._shape_table()

    def stage(self, partitions: Sequence[Any]) -> None:
        self._sender.send(partitions)
        self.received = self._sender.sent

    def publish(self) -> Loaded:
        superseded, inserted = 0, self.received
        self._account_for(self.received - self._sender.taken)
        if self._area and self._target is None:
            superseded = self._plan_merge().drop_superseded() if self._key else 0
            self._area.rename(self._database)
            self._columns = {column.name: column for column in self._sender.columns}
            self._shape_table()
            inserted -= superseded
        elif self._staging is not None:
            self._shape_table()
            superseded, inserted = self._merge()
        self._finish_table()
        self._database.drop_areas(self._table)
        self._context.settle_rejects(replaces=self._options.mode is Mode.REPLACE)
        rows = self.received - superseded - self._refused
        loaded = Loaded(target=self.name, rows=rows, updated=rows - inserted, superseded=superseded)
        if self._target is None or self._replaces:
            self._state.forget_bookmarks()
        for name, value in self._bookmarks.items():
            if not self._state.put(BOOKMARK, name, value):
                raise HeadraceError(
                    f"this role may not write {STATE_TABLE}, which holds the bookmark"
                )
        # What a bookmark vouches for is not loaded twice, so it needs no receipt.
        if not self._bookmarks:
            self._keep_receipt(loaded)
        self._until_closed.enter_context(self._context.uninterrupted())
        self._database.commit()
        return loaded

    def _must_alter_first(self, feeds: Sequence[Feed]) -> bool:
        """Whether a change to the table may come, and would commit the rows that came before."""
        database = self._database
        return (
            self._target is not None
            and not database.has_transactional_ddl
            and any(
                feed.column.name not in self._columns
                or (feed.may_widen and database.widenings(feed.column, feed.type))
                for feed in feeds
            )
        )

    def _create_staging(self, feeds: Sequence[Feed]) -> None:
        database = self._database
        self._staging = {f.column.name: replace(f.column, required=f.is_key) for f in feeds}
        keys = [r.columns for r in self._references if set(r.columns) <= set(self._staging)]
        merges = self._options.mode is Mode.MERGE and self._target
        if self._key and (self._references or (merges and not merges.finds_by(self._key))):
            keys.append(self._key)
        database.create_staging(list(self._staging.values()), self._key, keys)

    def _looks_for_refusals(self) -> bool:
        """Among staged rows. Only in a table that exists can a constraint refuse one."""
        if self._target is None or self._context.rejects is None:
            return False
        return self._database.has_savepoints or bool(self._database.constraints(self._table))

    def _has_rows(self) -> bool:
        return self._target is not None and self._database.has_rows(self._table)

    def _plan_feeds(self, scan: Scan, key: Sequence[str]) -> list[Feed]:
        return plan_feeds(self._database, self._target, scan.schema, key, self.name, self._context)

    def _wanted_key(self, scan: Scan) -> Sequence[str]:
        if self._options.key or self._options.mode is not Mode.MERGE:
            return self._options.key
        if not (key := (self._target and self._target.key) or scan.key):
            raise UsageError(f"merging needs a key, and {self.name} has no primary key. Name one")
        return key

    def _key_in_table(self, key: Sequence[str], feeds: Sequence[Feed]) -> list[str]:
        names = {feed.source: feed.column.name for feed in feeds}
        for computed in (name for name in key if name not in names):
            raise UsageError(f"column {computed!r} is computed in {self.name}, so it is no key")
        if self._options.mode is Mode.MERGE and self._held_rows:
            for new in (names[name] for name in key if names[name] not in self._columns):
                raise UnknownNameError("column", new, self._columns, self.name)
        return [names[name] for name in key]

    def _primary_key(self) -> Sequence[str]:
        return self._key

    def _shape_staging(self) -> None:
        assert self._staging is not None
        have = self._staging
        want = [replace(c, required=have[c.name].required) for c in self._sender.columns]
        evolve(self._database, self._database.staging, have, want)

    def _shape_table(self) -> None:
        columns = self._sender.columns
        if not self._columns:
            self._database.create(self._table, columns, self._primary_key())
            self._columns = {column.name: column for column in columns}
        for change in evolve(self._database, self._table, self._columns, columns):
            if self._target is not None:
                self._context.notice(f"{self.name}: {change}")

    def _finish_table(self) -> None:
        if self._target is None and self._primary_key():
            self._database.add_key(self._table, self._primary_key())
        if self._target is not None and self.received:
            self._database.advance_counters(self._table, self._sender.columns)

    def _clear_if_replacing(self) -> None:
        if self._references:
            self._merging([], [], False).drop_absent(self._references)
        elif self._replaces:
            self._database.clear(self._table)

    @property
    def _merging(self) -> Callable[..., Merge]:
        return partial(self._database.merging or Merge, self._database, self._table)

    def _plan_merge(self) -> Merge:
        columns, key, target = self._sender.columns, self._key, self._target
        loaded = {column.name for column in columns}
        others = [c for name, c in self._columns.items() if name not in loaded and not c.computed]
        merge = partial(self._merging, columns)
        if self._references:
            pointed_to = next(
                (r.columns for r in self._references if set(r.columns) <= loaded), key
            )
            return merge(pointed_to, bool(pointed_to), reset=others)
        if target is None or self._options.mode is not Mode.MERGE:
            return merge(key, False)
        reset = [column for column in others if self._is_reset(column)]
        reinserts = self._reinserts() and not target.references
        return merge(key, True, reset, [c for c in others if c not in reset] if reinserts else None)

    def _is_reset(self, column: Column) -> bool:
        """Whether a column that the input lacks loses its value in a row that is merged."""
        return False

    def _reinserts(self) -> bool:
        return not self._database.updates_faithfully

    def _merge(self) -> tuple[int, int]:
        """The numbers of rows that were superseded and inserted."""
        merge = replace(self._plan_merge(), in_order=self._is_shuffled and self._shows_order())
        if merge.updates:
            self._database.before_merge(self._table, merge.key)
        superseded = merge.drop_superseded() if merge.key else 0
        if self._references:
            merge.drop_absent(self._references)
        else:
            self._clear_if_replacing()
        inserted, self._refused = apply_staged(merge, self._sender, self._context)
        if merge.updates:
            return superseded, inserted
        expected = self.received - superseded - self._refused
        self._account_for(expected - inserted)
        return superseded, expected

    def _shows_order(self) -> bool:
        """Whether the table may number its rows as they come."""
        loaded = {column.name for column in self._sender.columns}
        counts = (c.default or c.identity for n, c in self._columns.items() if n not in loaded)
        return any(counts) or self._database.has_triggers(self._table)

    def _account_for(self, missing: int) -> None:
        if missing and not (self._target and self._database.has_triggers(self._table)):
            raise HeadraceError(f"{self.name} did not take {missing:,} of the rows sent to it")
        if missing:
            self._context.notice(f"{self.name}: its triggers or rules diverted {missing:,} rows")

    def _keep_receipt(self, loaded: Loaded) -> None:
        counts = {name: count for name, count in vars(loaded).items() if name != "target"}
        prune(self._state)
        if not self._state.put(RECEIPT, self._context.occasion, json.dumps(counts)):
            self._context.notice(
                f"{self.name}: this role may not write {STATE_TABLE}, so the load has no receipt "
                "and a retry of it would load again"
            )
