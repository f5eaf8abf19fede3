"""Sync and verify of a table in a user's sink, which can replace or merge but cannot delete."""

from __future__ import annotations

from dataclasses import fields, replace

from headrace.connectors.contract import Loaded, Mode, WriteOptions
from headrace.connectors.replicas.sink import SinkReplica
from headrace.flow.errors import HeadraceError
from headrace.replication.refusals import refuse_disclosure
from headrace.replication.results import SyncedTable, VerifiedTable
from headrace.replication.settings import Deletes
from headrace.replication.table_sync import TableSync
from headrace.replication.verifying import verified
from headrace.table.plan import Table


class SinkSync(TableSync):
    replica: SinkReplica

    @staticmethod
    def like(job: TableSync) -> SinkSync:
        return SinkSync(**{field.name: getattr(job, field.name) for field in fields(job)})

    def run(self) -> SyncedTable:
        is_new = not (self.old or self.settings.adopt or self.held.error)
        if is_new and self._mirrors and self.replica.holds_rows(self.source.name) is None:
            raise HeadraceError(
                "the target cannot tell whether it holds rows. If any that it holds may be "
                "replaced, use adopt"
            )
        return super().run()

    def verified(self, repair: bool, most_keys: int) -> VerifiedTable:
        result = self._examined(most_keys)
        if not repair or result.is_equal:
            return result
        if self.old:
            refuse_disclosure(self.source, self.old)
        self._send(None)
        if not self._examined(0).is_equal:
            return replace(result, error="it still differs after the repair")
        return replace(result, repaired=True)

    def _examined(self, most_keys: int) -> VerifiedTable:
        with self.replica.examined(self.source.name, self.held) as held:
            result = verified(replace(self, held=held), False, most_keys)
        # A sink without rows need not know its columns.
        return replace(result, exists=result.exists or not result.rows)

    @property
    def _mirrors(self) -> bool:
        return self.deletes is Deletes.MIRROR

    def _bring_in_step(self) -> SyncedTable:
        probed, is_as_left = self.probe, self._is_as_left()
        if self.old and is_as_left and not probed.has_news and probed.rows == self.old.source_rows:
            return self._result("unchanged", probed.method)
        can_merge = self.source.key and Mode.MERGE in self.replica.connector.modes
        return self._send(
            probed.news if is_as_left and can_merge and not self.source.transform else None
        )

    def _send(self, news: Table | None) -> SyncedTable:
        """The news if that is enough, and else every row."""
        source, had = self.source, self.held.live_rows or 0
        self._refuse_what_it_cannot()
        if self.settings.dry_run:
            return self._whole(self.arriving(), 0)
        bookmark = self.bookmark(made=True)
        assert bookmark is not None
        change = self.held.bookmark, str(bookmark), source.names, bookmark.rows
        with self.replica.changing(source.name, *change):
            if news is not None:
                merged = self._load(news, Mode.MERGE)
                # Once the news is in, it has every key. So it is larger by the deletes.
                if not self._mirrors or had + merged.inserted == self.probe.rows:
                    return self._result(
                        "updated", self.probe.method, merged.inserted, merged.updated
                    )
            loaded = self._load(source.rows(), Mode.REPLACE if self._mirrors else Mode.MERGE)
            return self._whole(loaded.inserted, loaded.updated)

    def _refuse_what_it_cannot(self) -> None:
        modes = self.replica.connector.modes
        if self._mirrors and Mode.REPLACE not in modes:
            raise HeadraceError("the target cannot replace, so deletes must be ignore")
        if not self._mirrors and not (self.source.key and Mode.MERGE in modes):
            raise HeadraceError("to ignore deletes, it needs a key and a target that can merge")

    def _load(self, rows: Table, mode: Mode) -> Loaded:
        key = tuple(self.source.key) if mode is Mode.MERGE else ()
        timeout = self.settings.lock_timeout
        options = WriteOptions(mode=mode, key=key, allow_empty=True, lock_timeout=timeout)
        return self.replica.load(self.source.name, rows, options)

    def _whole(self, inserted: int, updated: int) -> SyncedTable:
        action = "created" if not self.held.columns else "reloaded" if self._mirrors else "updated"
        deleted = self.held.live_rows or 0 if self._mirrors else 0
        return self._result(action, None, inserted, updated, deleted)
