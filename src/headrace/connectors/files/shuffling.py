"""Sorts rows into numbered heaps on disk, in flat memory."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from headrace.table import arrays
from headrace.table.gathering import runs
from headrace.table.spool import Spool

HELD_BYTES = 16 << 20


class Heaps:
    """Each keeps its rows in the order in which they were added."""

    def __init__(self) -> None:
        self._held: list[tuple[pa.RecordBatch, Any]] = []
        self._held_bytes = 0
        self._spool = Spool()
        self._pieces: dict[int, list[int]] = defaultdict(list)
        self.sizes: Counter[int] = Counter()

    def add(self, data: pa.RecordBatch, heaps: Any) -> None:
        """`heaps` has a number for each row."""
        self._schema = data.schema
        self._held.append((data, heaps))
        self._held_bytes += data.nbytes + heaps.nbytes
        if self._held_bytes >= HELD_BYTES:
            self._sort_out()

    def numbers(self) -> list[int]:
        """Those of the heaps that have rows, once all have been added."""
        self._sort_out()
        return sorted(self._pieces)

    def batches(self, heap: int, most: int | None = None) -> Iterator[pa.RecordBatch]:
        """Each of about `most` bytes, or of the usual size."""
        self._sort_out()
        for run in runs(map(self._spool.__getitem__, self._pieces.get(heap, ())), len, most=most):
            yield pa.concat_batches([pa.ipc.read_record_batch(p, self._schema) for p in run])

    def _sort_out(self) -> None:
        if not self._held:
            return
        data = pa.concat_batches([data for data, _ in self._held])
        heaps = np.concatenate([heaps for _, heaps in self._held])
        self._held, self._held_bytes = [], 0
        counts = np.bincount(heaps)
        # NumPy sorts short integers by their digits, in linear time.
        order = heaps.astype(np.min_scalar_type(len(counts))).argsort(kind="stable")
        data, start = data.take(arrays.from_numpy(order)), 0
        for heap in np.flatnonzero(counts).tolist():
            self._pieces[heap].append(len(self._spool))
            self._spool.append(piece := data.slice(start, counts[heap]).serialize())
            self.sizes[heap] += len(piece)
            start += counts[heap]
