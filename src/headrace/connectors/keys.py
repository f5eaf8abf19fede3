"""Finding the rows that share a key, in flat memory."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from headrace.connectors.matching import refuse_nulls
from headrace.flow.context import Context
from headrace.flow.names import require
from headrace.table.batch import Batch
from headrace.table.plan import Scan
from headrace.table.rejects import sifted

if TYPE_CHECKING:
    from headrace.table.picking import Picked


def last_of_each_key(scan: Scan, names: Sequence[str], context: Context) -> "Picked":
    """With no names, a row is its own key."""
    key = [require(name, scan.schema.names) for name in names]
    return picked_by_key(with_key(scan, key, context), key or scan.schema.names, "max", context)


def with_key(scan: Scan, key: Sequence[str], context: Context) -> Scan:
    """The scan, in which null in one of these columns is a bad row."""

    def checked(batch: Batch) -> Batch:
        for name in key:
            refuse_nulls(batch.data[name], name, batch.origin, "it is part of the key")
        return batch

    return scan.through(sifted(checked, context), scan.schema)


def picked_by_key(scan: Scan, key: Sequence[str], which: str, context: Context) -> "Picked":
    """The first (`min`) or the last (`max`) row of each key."""
    from headrace.table.duck import scratch
    from headrace.table.picking import Hashed, key_text

    def texts(batch: Batch) -> dict[str, list[pa.Array]]:
        return {"key": [key_text(batch, name) for name in key]}

    with scratch() as db:
        hashed = Hashed.of(db, "keys", scan, texts, context)
        return hashed.picked(f"SELECT {which}(n) FROM keys GROUP BY key")
