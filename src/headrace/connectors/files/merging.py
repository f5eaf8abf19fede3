"""Merges new rows into old ones by a key, in flat memory.

An old row keeps its place, and rows of new keys follow. The keys alone tell each new row its place,
a share of them at a time. Then the new rows are sorted by their places, and meet the old ones.
"""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.files.shuffling import Heaps
from headrace.table import arrays
from headrace.table.batch import Batch
from headrace.table.gathering import BATCH_BYTES
from headrace.table.render import json_strings
from headrace.table.spool import Spool

_SHARE_BYTES = 16 << 20
_STRETCHES = 1 << 18

Rows = Callable[[], Iterable[Batch]]


class Merge:
    """Both kinds of rows are read twice, and have the same schema."""

    def __init__(self, old: Rows, new: Rows, key: Sequence[str]) -> None:
        self._old, self._placed = old, Heaps()
        old_keys, new_keys = _Keys(old(), key), _Keys(new(), key)
        self.updated, self.superseded = 0, new_keys.count
        moves = Heaps()
        # The bytes that go to each stretch of places, by which those are cut into shares.
        stretch, loads = (old_keys.count + new_keys.count) // _STRETCHES + 1, np.zeros(_STRETCHES)
        firsts, row_sizes = np.array(new_keys.firsts), np.array(new_keys.row_sizes)
        for numbers, places in self._moves(old_keys, new_keys):
            batches = firsts.searchsorted(numbers, "right") - 1
            moves.add(_table(index=numbers - firsts[batches], place=places), batches)
            np.add.at(loads, places // stretch, row_sizes[batches])
        shares = (loads.cumsum() // _SHARE_BYTES).astype(int)
        for number, batch in enumerate(filter(len, new())):
            for indexes, places in (own.columns for own in moves.batches(number)):
                data = batch.data.take(indexes).append_column("", places)
                self._placed.add(data, shares[arrays.to_numpy(places) // stretch])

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

    def _moves(self, old: "_Keys", new: "_Keys") -> Iterator[tuple[Any, Any]]:
        """The numbers of new rows, and their places. A key that is there twice gives two places."""
        count = new.size // _SHARE_BYTES + 1
        olds, news = old.in_shares(count), new.in_shares(count)
        for share in news.numbers():
            keys, numbers = arrays.strings([]), np.zeros(0, np.int64)
            for part in news.batches(share, _SHARE_BYTES):  # one, unless keys are repeated
                keys, numbers = _last_of_each(
                    pa.concat_arrays([keys, part["key"]]),
                    np.concatenate([numbers, arrays.to_numpy(part["number"])]),
                )
            is_new = np.ones(len(keys), bool)
            for part in olds.batches(share, _SHARE_BYTES):
                found = pc.index_in(part["key"], keys)
                own = arrays.to_numpy(found.drop_null())
                is_new[own] = False
                yield numbers[own], arrays.to_numpy(part["number"].filter(found.is_valid()))
            yield numbers[is_new], numbers[is_new] + old.count
            self.updated += int(np.count_nonzero(~is_new))
            self.superseded -= len(keys)

    def _in_order(self) -> Iterator[tuple[Any, pa.RecordBatch]]:
        """The places of some new rows, and those rows."""
        for share in self._placed.numbers():
            [data] = self._placed.batches(share, sys.maxsize)
            places = arrays.to_numpy(data.columns[-1])
            data = data.remove_column(data.num_columns - 1)
            count = min(data.nbytes // (2 * BATCH_BYTES) + 1, len(data))
            for own in np.array_split(places.argsort(kind="stable"), count):
                yield places[own], data.take(arrays.from_numpy(own))


class _Keys:
    """Those of all the rows, as text, which every value survives."""

    def __init__(self, batches: Iterable[Batch], key: Sequence[str]) -> None:
        self._spool = Spool()
        self.count = self.size = 0
        self.firsts: list[int] = []
        self.row_sizes: list[float] = []
        for batch in filter(len, batches):
            texts = [batch.text(name) for name in key]
            keys = arrays.joined(*map(json_strings, texts)) if texts[1:] else texts[0]
            self._spool.append(pa.concat_arrays([keys]))  # or a slice would take all its source
            self.firsts.append(self.count)
            self.row_sizes.append(batch.data.nbytes / len(batch) + 8)
            self.count += len(batch)
            self.size += keys.nbytes + 40 * len(batch)  # with the room that finding them takes

    def in_shares(self, count: int) -> Heaps:
        """Equal keys get into the same one, with the numbers of their rows."""
        shares = Heaps()
        for first, keys in zip(self.firsts, self._spool, strict=True):
            hashes = np.zeros(len(keys), int)
            if count > 1:
                hashes = np.fromiter(map(hash, keys.to_pylist()), int, len(keys))
            data = _table(number=first + np.arange(len(keys))).append_column("key", keys)
            shares.add(data, hashes % count)
        return shares


def _last_of_each(keys: pa.Array, numbers: Any) -> tuple[pa.Array, Any]:
    distinct = keys.dictionary_encode()
    last = np.zeros(len(distinct.dictionary), np.int64)
    np.maximum.at(last, arrays.to_numpy(distinct.indices), numbers)
    return distinct.dictionary, last


def _table(**columns: Any) -> pa.RecordBatch:
    return pa.record_batch([*map(arrays.from_numpy, columns.values())], [*columns])


def _updated(
    old: pa.RecordBatch, indexes: Any, new: pa.RecordBatch, given: Collection[str]
) -> pa.RecordBatch:
    order = np.arange(len(old))
    order[indexes] = len(old) + np.arange(len(new))
    mixed = pa.concat_batches([old, new]).take(arrays.from_numpy(order))
    columns = [(mixed if name in given else old).column(name) for name in old.schema.names]
    return pa.RecordBatch.from_arrays(columns, schema=old.schema)
