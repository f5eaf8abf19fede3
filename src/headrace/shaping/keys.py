"""`dedupe`, and the finding of repeated keys that `check` shares with it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow as pa

from headrace.connectors.matching import refuse_nulls
from headrace.flow.context import Context
from headrace.flow.names import require
from headrace.flow.step import Step
from headrace.table.batch import Batch
from headrace.table.plan import Scan, Table
from headrace.table.rejects import sifted
from headrace.table.render import render
from headrace.table.transforms import Transform

if TYPE_CHECKING:
    from headrace.table.picking import Picked


def dedupe(*key: str) -> Step[Table, Table]:
    """Keep the last row of each key. With no key, keep the last of rows that are equal throughout.

    >>> import headrace as hr
    >>> rows = hr.read([{"id": 1, "v": "old"}, {"id": 2, "v": "b"}, {"id": 1, "v": "new"}])
    >>> (rows >> hr.dedupe("id")).run().to_pylist()
    [{'id': 2, 'v': 'b'}, {'id': 1, 'v': 'new'}]
    """
    return _Dedupe(key)


class _Dedupe(Transform):
    def __init__(self, key: Sequence[str]) -> None:
        self.key = key

    def change(self, scan: Scan, context: Context) -> Scan:
        key = [require(name, scan.schema.names) for name in self.key]

        def with_key(batch: Batch) -> Batch:
            for name in key:
                refuse_nulls(batch.data[name], name, batch.origin, "it is part of the key")
            return batch

        keyed = scan.through(sifted(with_key, context), scan.schema)
        last = picked_by_key(keyed, key or scan.schema.names, "max", context)
        context.state.details["superseded"] = len(last.mask) - len(last)
        return replace(last.scan, holds=scan.holds, row_type=scan.row_type)


def picked_by_key(scan: Scan, key: Sequence[str], which: str, context: Context) -> "Picked":
    """The first (`min`) or the last (`max`) row of each key."""
    from headrace.table.duck import scratch
    from headrace.table.picking import Hashed

    def texts(batch: Batch) -> dict[str, list[pa.Array]]:
        return {"key": [batch.checked(name, render) for name in key]}

    with scratch() as db:
        hashed = Hashed.of(db, "keys", scan, texts, context)
        return hashed.picked(f"SELECT {which}(n) FROM keys GROUP BY key")
