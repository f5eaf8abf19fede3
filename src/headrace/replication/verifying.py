"""Compares one table with its replica in every value, and mends what differs if asked to."""

from __future__ import annotations

import os
from dataclasses import fields, replace
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import msgspec

from headrace.connectors.databases.mirroring import DELETED_AT
from headrace.connectors.matching import paired
from headrace.flow.errors import HeadraceError
from headrace.flow.names import find
from headrace.replication.bookmark import Bookmark
from headrace.replication.probe import Probe
from headrace.replication.refusals import has_columns, refuse_disclosure
from headrace.replication.results import VerifiedTable
from headrace.replication.settings import Deletes
from headrace.replication.table_sync import TableSync

if TYPE_CHECKING:
    from headrace.replication.difference import Difference

_decode = msgspec.json.Decoder(float_hook=Decimal).decode


class _Repair(TableSync):
    def bookmark(self, made: bool) -> Bookmark | None:
        """A repair claims no table for a sync, and has the next sync of one that is compare."""
        return self.stored and msgspec.structs.replace(
            self.stored, position=None, turn=os.urandom(8).hex()
        )


def verified(sync: TableSync, repair: bool, most_keys: int) -> VerifiedTable:
    job = _Repair(**{f.name: getattr(sync, f.name) for f in fields(sync)})
    held, source = job.held, job.source
    if held.error:
        raise HeadraceError(held.error)
    if job.old:
        refuse_disclosure(source, job.old)
    # Rows that a sync keeps on purpose are no difference.
    if find(DELETED_AT, held.columns) and not find(DELETED_AT, source.names):
        job.deletes = Deletes.MARK
    [(count,)] = source.side.reader.rows(f"SELECT count(*) {source.side.clauses()}")
    job.probe = Probe("checksums", lambda: None, count, True)
    result = VerifiedTable(table=str(source.name), rows=job.arriving(), exists=bool(held.columns))
    difference = None
    if held.columns:
        pairs = paired(source.names, held.columns)
        absent = [name for name in pairs if pairs[name] not in held.columns]
        difference = job.difference()
        result = replace(result, absent=absent, **_counted(job, difference, most_keys))
    else:
        result = replace(result, missing=result.rows)
    if not repair or result.is_equal:
        return result
    can_mend = held.has_rows and has_columns(held, source.key)
    job.refitting(lambda: job.mend(difference) if can_mend else job.reload())
    if left := sum(n for kind, n in _counted(job, job.difference(), 0).items() if kind != "keys"):
        return replace(result, error=f"{left:,} rows still differ after the repair")
    return replace(result, repaired=True)


def _counted(job: TableSync, difference: Difference | None, most_keys: int) -> dict[str, Any]:
    if difference is None:
        return {}
    from headrace.replication.difference import first_keys

    kinds = {
        "missing": difference.missing,
        "extra": difference.extra,
        "changed": difference.changed,
    }
    if job.deletes is Deletes.IGNORE:
        del kinds["extra"]
    keys = {
        kind: [*map(_decode, first_keys(rows, job.source.key, most_keys))]
        for kind, rows in kinds.items()
    }
    return {"keys": keys, **{kind: len(rows) for kind, rows in kinds.items()}}
