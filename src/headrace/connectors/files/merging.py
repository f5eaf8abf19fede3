"""Merges new rows into old ones by a key. Only the keys go through a database.

An old row keeps its place, and rows of new keys follow. The database tells each new row its place,
and the rows are brought into that order by way of buckets on disk.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from headrace.table import arrays
from headrace.table.batch import Batch
from headrace.table.duck import scratch
from headrace.table.gathering import BATCH_BYTES, runs
from headrace.table.spool import Spool

_BUCKET_BYTES = 16 << 20
_KEYS_BYTES = 4 << 20
_DATABASE_MEMORY = "100MB"

Rows = Callable[[], Iterable[Batch]]
_Placed = tuple[Any, pa.RecordBatch]
"""The places of some new rows, and the rows."""


class Merge:
    """Both kinds of rows are read twice, and have the same schema."""

    def __init__(self, old: Rows, new: Rows, key: Sequence[str]) -> None:
        self._old, self._spool = old, Spool()
        self._buckets: dict[int, list[int]] = defaultdict(list)
        aliases = [f"c{n}" for n in range(len(key))]
        with scratch() as db:
            db.execute(f"SET memory_limit = '{_DATABASE_MEMORY}'")
            before = _fill(db, "old", old(), dict(zip(aliases, key, strict=True)))
            given = _fill(db, "new", new(), dict(zip(aliases, key, strict=True)))
            columns = ", ".join(aliases)
            last = f"SELECT max(n) AS n, max(size) AS size, {columns} FROM new GROUP BY ALL"
            db.execute(
                "CREATE TABLE moves AS SELECT n, place, "
                "sum(size) OVER (ORDER BY place ROWS UNBOUNDED PRECEDING) AS total "
                f"FROM (SELECT new.n, new.size, coalesce(old.n, {before} + new.n) AS place "
                f"FROM ({last}) new LEFT JOIN old USING ({columns})) ORDER BY n"
            )
            counts = f"count(*), count_if(place < {before})"
            places = "SELECT min(place) AS place FROM moves GROUP BY n"
            [(kept, updated)] = db.execute(f"SELECT {counts} FROM ({places})").fetchall()
            self.updated, self.superseded = int(updated or 0), given - int(kept)
            self._distribute(db, (batch.data for batch in new()))

    def rows(self, given: Collection[str]) -> Iterator[pa.RecordBatch]:
        """An updated row keeps its values in the columns that are not `given`."""
        placed, first = self._in_order(), 0
        waiting = next(placed, None)
        for batch in self._old():
            old = batch.data
            while waiting and (count := int(waiting[0].searchsorted(first + len(old)))):
                places, new = waiting
                end = int(places[count - 1]) + 1 - first if count == len(places) else len(old)
                yield _updated(old[:end], places[:count] - first, new[:count], given)
                old, first = old[end:], first + end
                waiting = (places[count:], new[count:]) if count < len(new) else next(placed, None)
            yield old
            first += len(old)
        while waiting:
            yield waiting[1]
            waiting = next(placed, None)

    def _distribute(self, db: duckdb.DuckDBPyConnection, new: Iterable[pa.RecordBatch]) -> None:
        first = 0
        for run in runs(new, _size, most=_BUCKET_BYTES):
            data = pa.concat_batches(run)
            indexes, places, buckets = (
                db.execute(
                    f"SELECT n - {first}, place, (total // {_BUCKET_BYTES})::BIGINT FROM moves "
                    f"WHERE n >= {first} AND n < {first + len(data)} ORDER BY place"
                )
                .fetchnumpy()
                .values()
            )
            for own in np.split(np.arange(len(places)), np.flatnonzero(np.diff(buckets)) + 1):
                if len(own):
                    self._buckets[buckets[own[0]]].append(len(self._spool))
                    self._spool.append((places[own], data.take(arrays.from_numpy(indexes[own]))))
            first += len(data)

    def _in_order(self) -> Iterator[_Placed]:
        for _, pieces in sorted(self._buckets.items()):
            places, parts = zip(*map(self._spool.__getitem__, pieces), strict=True)
            every, data = np.concatenate(places), pa.concat_batches(parts)
            del parts
            count = min(_size(data) // (2 * BATCH_BYTES) + 1, len(data))
            for own in np.array_split(every.argsort(kind="stable"), count):
                yield every[own], data.take(arrays.from_numpy(own))


def _fill(
    db: duckdb.DuckDBPyConnection, table: str, batches: Iterable[Batch], key: dict[str, str]
) -> int:
    """Each row's number, about its size, and its key as text, which every value survives."""

    def keys(batch: Batch) -> pa.RecordBatch:
        sizes = arrays.from_numpy(np.full(len(batch), _size(batch.data) // len(batch) + 16))
        return pa.record_batch([sizes, *map(batch.text, key.values())], ["size", *key])

    db.execute(f"CREATE TABLE {table} (n INT8, size INT8, {', '.join(f'{c} TEXT' for c in key)})")
    done = 0
    for run in runs(map(keys, filter(len, batches)), _size, most=_KEYS_BYTES):
        data = pa.Table.from_batches(run)
        numbers = arrays.from_numpy(np.arange(done, done := done + len(data)))
        db.register("batch", data.add_column(0, "n", numbers))
        db.execute(f"INSERT INTO {table} FROM batch")
    return done


def _updated(
    old: pa.RecordBatch, indexes: Any, new: pa.RecordBatch, given: Collection[str]
) -> pa.RecordBatch:
    order = np.arange(len(old))
    order[indexes] = len(old) + np.arange(len(new))
    mixed = pa.concat_batches([old, new]).take(arrays.from_numpy(order))
    columns = [(mixed if name in given else old).column(name) for name in old.schema.names]
    return pa.RecordBatch.from_arrays(columns, schema=old.schema)


def _size(data: pa.RecordBatch) -> int:
    return int(data.nbytes)
