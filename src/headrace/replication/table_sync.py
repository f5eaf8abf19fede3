"""Brings one table of a replica in step, in one transaction together with its bookmark."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from headrace.connectors.contract import Mode, WriteOptions
from headrace.connectors.databases.cursors import Window
from headrace.connectors.databases.fitting import MisfitError
from headrace.connectors.databases.mirroring import Blueprint, MirrorLoad
from headrace.connectors.databases.reader import OvertakenError
from headrace.connectors.loading import run_load
from headrace.connectors.matching import paired
from headrace.connectors.replicas.replica import SYNC, Held, Replica
from headrace.connectors.staging.places import Staging
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.flow.names import find
from headrace.replication.bookmark import Bookmark
from headrace.replication.comparing import compared
from headrace.replication.probe import Probe, probe
from headrace.replication.refusals import (
    has_columns,
    refuse_disclosure,
    refuse_others_rows,
    refuse_unfit_key,
)
from headrace.replication.results import SyncedTable
from headrace.replication.settings import Deletes, Settings
from headrace.replication.shape import Shape
from headrace.replication.source import SourceTable, as_text
from headrace.table.plan import Table

if TYPE_CHECKING:
    from headrace.replication.difference import Difference
    from headrace.table.picking import Picked


_MANY_ROWS = 10_000
"""A first load of fewer is not looked at for whether it should go in parts."""


class _DriftError(Exception):
    """The replica lacks rows that did not change, so only a comparison can mend it."""


@dataclass
class TableSync:
    source: SourceTable
    replica: Replica
    held: Held
    identity: str
    settings: Settings
    context: Context
    staging: Staging
    window: Window | None = None
    before_writing: Callable[[], object] = lambda: None

    def __post_init__(self) -> None:
        stored = Bookmark.of(self.held.bookmark)
        is_own = stored is not None and (stored.source, stored.table) == self._owner
        is_same_table = (
            stored is not None and self.held.columns and self.held.is_ours >= stored.made
        )
        self.stored, self.old = stored, stored if is_own and is_same_table else None
        # Rows that were kept so far are not deleted because the option was left out once.
        self.deletes = self.settings.deletes or (self.old.deletes if self.old else Deletes.MIRROR)
        self._misfits: list[str] = []

    def run(self) -> SyncedTable:
        if self.held.error:
            raise HeadraceError(self.held.error)
        if self.old and not self.settings.adopt:
            refuse_disclosure(self.source, self.old)
        elif not self.settings.adopt:
            refuse_others_rows(self.held, self.stored, self._owner)
        return self.refitting(self._bring_in_step)

    def refitting(self, write: Callable[[], SyncedTable]) -> SyncedTable:
        """A column that cannot take a new value gets the type that a first sync would give it."""
        while True:
            try:
                return write()
            except MisfitError as error:
                if error.column in (None, *self._misfits) or not self.held.is_ours:
                    raise
                self._misfits.append(error.column or "")

    def _bring_in_step(self) -> SyncedTable:
        source, probed, held = self.source, self.probe, self.held
        is_as_left = self._is_as_left() and not self._misfits
        if self.old and is_as_left and not probed.has_news and probed.rows == self.old.source_rows:
            return self._result("unchanged", probed.method)
        refuse_unfit_key(source, held, self.old, self.deletes)
        only_has_sources = set(held.columns) <= set(paired(source.names, held.columns).values())
        may_reload = self.deletes is Deletes.MIRROR and only_has_sources
        if not held.has_rows or not has_columns(held, source.key) or (may_reload and self._retyped):
            return self.reload()
        can_merge = source.key and source.transform is None and not self.settings.dry_run
        if is_as_left and probed.news is not None and can_merge:
            with suppress(_DriftError):
                return self._merge_news(probed.news)
        return self.mend(self.difference())

    @cached_property
    def probe(self) -> Probe:
        counts = self.deletes is not Deletes.IGNORE
        return probe(self.source, self.old and self.old.position, self.window, counts)

    def difference(self) -> Difference | None:
        columns = self.source.names
        if not self.source.key and self.deletes is Deletes.IGNORE:
            # Without a key no old row can be given a new column, and it would look like a new row.
            columns = [name for name in columns if find(name, self.held.columns)]
        return self._compared(columns)

    def reload(self) -> SyncedTable:
        """Load every row, into a table that is new, empty or emptied first."""
        if self.settings.dry_run:
            inserted = self.arriving()
        else:
            is_large = self.probe.rows is None or self.probe.rows >= _MANY_ROWS
            staging = self.staging if is_large and not self.held.has_rows else None
            rows = self.source.all_rows() if staging else self.source.rows()
            inserted, _ = self._write(rows, Mode.REPLACE, self.probe.rows, staging=staging)
        action = "reloaded" if self.held.columns else "created"
        return self._result(action, None, inserted, deleted=self.held.live_rows or 0)

    def mend(self, difference: Difference | None) -> SyncedTable:
        """Write the rows that differ, and remove the extra ones."""
        source, rows, extra, counts = self.source, self.source.rows("1 = 0"), None, [0, 0]
        if difference is not None:
            rows = difference.missing | difference.changed
            extra = None if self.deletes is Deletes.IGNORE else difference.extra
            counts = [len(difference.missing), len(difference.changed)]
        if source.key and self._retyped:
            rows = source.rows()  # a cast in the target need not give what the source's gave
        if not self.settings.dry_run:
            self._write(rows, Mode.MERGE if source.key else Mode.APPEND, None, lambda _: extra)
        deleted = len(extra) if extra else 0
        action = (
            "updated" if any(counts) or deleted or self._shape != self._old_shape else "unchanged"
        )
        return self._result(action, "checksums", counts[0], counts[1], deleted)

    def _compared(self, columns: Sequence[str]) -> Difference | None:
        rows, with_marked = self.probe.rows or 1 << 20, self.deletes is Deletes.MIRROR
        return compared(self.source, self.replica, columns, rows, with_marked, self.context)

    def _merge_news(self, news: Table) -> SyncedTable:
        removed = 0

        def deleted_keys(load: MirrorLoad) -> Picked | None:
            """Once the news is in, the replica has every key. So it is larger by the deletes."""
            nonlocal removed
            if self.deletes is Deletes.IGNORE:
                return None
            removed = (self.held.live_rows or 0) + load.new_keys() - (self.probe.rows or 0)
            if not removed:
                return None
            keys = self._compared(self.source.key)
            if keys is None or len(keys.extra) != removed:
                raise _DriftError
            return keys.extra

        inserted, updated = self._write(news, Mode.MERGE, self.probe.news_count, deleted_keys)
        return self._result("updated", self.probe.method, inserted, updated, removed)

    def _write(
        self,
        rows: Table,
        mode: Mode,
        expected: int | None,
        removals: Callable[[MirrorLoad], Picked | None] = lambda load: None,
        staging: Staging | None = None,
    ) -> tuple[int, int]:
        key = tuple(self.source.key) if mode is Mode.MERGE else ()
        options = WriteOptions(mode=mode, key=key, allow_empty=True)

        @contextmanager
        def begin() -> Iterator[MirrorLoad]:
            with self.replica.begin(self.source.name, options, self._blueprint()) as load:
                # It was read before our snapshot. If it is still there, nothing newer is.
                if load.bookmark(SYNC) != self.held.bookmark or load.exists != bool(
                    self.held.columns
                ):
                    raise OvertakenError("another run wrote the table meanwhile")
                if not key and (copies := removals(load)):
                    load.remove_copies(copies)
                yield load

        def finish(load: MirrorLoad) -> None:
            if expected not in (None, load.received) and self.source.transform is None:
                raise OvertakenError(
                    f"it has {expected:,} rows to send, and {load.received:,} came"
                )
            if key and (keys := removals(load)):
                load.remove(keys)
            if bookmark := self.bookmark(load.is_ours):
                load.keep_bookmark(SYNC, str(bookmark))

        self.before_writing()
        rows = as_text(rows) if self.replica.holds_only_text else rows
        # A retry must look afresh, and not take an earlier attempt's receipt for its own.
        context = self.context.but(attempt=1, cluster=None)
        loaded = run_load(rows, begin, options, context, finish, staging)
        return loaded.inserted, loaded.updated

    def bookmark(self, made: bool) -> Bookmark | None:
        source = self.source
        return Bookmark(
            source=self.identity,
            table=str(source.name),
            turn=os.urandom(8).hex(),
            made=made,
            deletes=self.deletes,
            shape=self._shape,
            key=list(source.key),
            source_rows=self.probe.rows,
            rows=None if self.probe.rows is None else self.arriving(),
            position=self.probe.position(),
        )

    def _is_as_left(self) -> bool:
        """Whether the replica, the settings and the table's shape are as the bookmark has them."""
        old, held = self.old, self.held
        if (
            old is None
            or held.is_doubtful
            or (old.deletes, old.shape) != (self.deletes, self._shape)
        ):
            return False
        if not has_columns(held, list(self.source.untouched)):
            return False
        if old.rows is None or held.live_rows is None:
            side = self.source.side
            return held.has_rows or not side.reader.rows(f"SELECT 1 {side.clauses()} LIMIT 1")
        keeps_more = self.deletes is Deletes.IGNORE and held.live_rows > old.rows
        return keeps_more or held.live_rows == old.rows

    def arriving(self) -> int:
        if self.source.transform is None and self.probe.rows is not None:
            return self.probe.rows
        with self.source.rows(columns=self.source.names[:1]).open(self.context, final=True) as scan:
            return sum(map(len, scan.batches()))

    def _blueprint(self) -> Blueprint:
        blueprint = Blueprint(
            self.source.key,
            self.source.untouched,
            self._is_alike,
            self._retyped,
            keeps_rows=self.deletes is not Deletes.MIRROR,
            marks=self.deletes is Deletes.MARK,
        )
        return self._shape.applied_to(blueprint, self._old_shape)

    @property
    def _retyped(self) -> list[str]:
        return [*self._shape.retyped(self._old_shape), *self._misfits]

    def _result(
        self, action: str, method: str | None, inserted: int = 0, updated: int = 0, deleted: int = 0
    ) -> SyncedTable:
        return SyncedTable(
            table=str(self.source.name),
            action=action,
            method=method,
            inserted=inserted,
            updated=updated,
            deleted=deleted,
            rows=self.probe.rows,
            changes=self._shape.changes(self._old_shape),
        )

    @property
    def _owner(self) -> tuple[str, str]:
        return self.identity, str(self.source.name)

    @property
    def _is_alike(self) -> bool:
        return self.replica.dialect == self.source.side.reader.dialect

    @cached_property
    def _shape(self) -> Shape:
        is_exact = self.deletes is Deletes.MIRROR and self.window is None
        return Shape.of(self.source, is_alike=self._is_alike, is_exact=is_exact)

    @property
    def _old_shape(self) -> Shape | None:
        return self.old.shape if self.old else None
