"""Compares one table with its replica in every value, and mends what differs if asked to."""

import os
from dataclasses import fields, replace
from decimal import Decimal
from typing import Any

import msgspec

from headrace.connectors.databases.mirroring import DELETED_AT
from headrace.flow.errors import HeadraceError
from headrace.flow.names import find
from headrace.replication.bookmark import Bookmark
from headrace.replication.probe import Probe
from headrace.replication.results import VerifiedTable
from headrace.replication.settings import Deletes
from headrace.replication.table_sync import TableSync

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
    # Rows that a sync keeps on purpose are no difference.
    job.deletes = job.old.deletes if job.old else Deletes.MIRROR
    if find(DELETED_AT, held.columns) and not find(DELETED_AT, source.names) and source.key:
        job.deletes = Deletes.MARK
    [(count,)] = source.side.reader.rows(f"SELECT count(*) {source.side.clauses()}")
    job.probe = Probe("checksums", lambda: None, count, True)
    absent = [name for name in source.names if not find(name, held.columns)]
    result = VerifiedTable(table=str(source.name), rows=job.arriving(), absent=absent)
    if not held.columns:
        return replace(result, missing=result.rows, repaired=repair and bool(job.reload()))
    difference = job.difference()
    if difference:
        from headrace.replication.difference import first_keys

        kinds = {
            "missing": difference.missing,
            "extra": difference.extra,
            "changed": difference.changed,
        }
        if job.deletes is Deletes.IGNORE:
            del kinds["extra"]
        keys = {
            kind: [*map(_decode, first_keys(rows, source.key, most_keys))]
            for kind, rows in kinds.items()
        }
        counts: dict[str, Any] = {kind: len(rows) for kind, rows in kinds.items()}
        result = replace(result, keys=keys, **counts)
    if repair and not result.is_equal:
        job.mend(difference)
        return replace(result, repaired=True)
    return result
