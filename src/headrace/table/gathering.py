"""Rows of several small sources in one batch, since most of a small batch's cost is fixed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np

from headrace.table.batch import Origin
from headrace.table.threads import WORKERS

T = TypeVar("T")

BATCH_BYTES = 1 << 20


def enlargement(columns: int) -> int:
    """By how much a wide table's batches are larger, since each of their columns has a fixed cost.

    It is less with more workers, each of which holds one.
    """
    return min(columns // 50 + 1, 3, 8 // WORKERS)


@dataclass(frozen=True, kw_only=True)
class Gathered(Origin):
    """A position counts the rows of all the parts, and a place is that in the row's own source."""

    parts: Sequence[Origin]
    bounds: Sequence[int]
    """The position at which each part begins, and that after the last."""
    sources: Sequence[int]
    """The index of each part's source."""

    @staticmethod
    def of(parts: Sequence[Origin], rows: Sequence[int], sources: Sequence[int]) -> Gathered:
        label = f"the rows from {parts[0].label.rpartition(', ')[0]} on, row"
        bounds = [*accumulate(rows, initial=1)]
        return Gathered(label, 1, parts=parts, bounds=bounds, sources=sources)

    def place(self, index: int) -> str:
        part = int(self._parts_of(index))
        return self.parts[part].place(self.position(index) - self.bounds[part])

    def indexes(self, places: Sequence[str | None], count: int) -> Any:
        asked = defaultdict(list)
        for at, place in enumerate(places):
            asked[(place or "").rpartition(" ")[0]].append(at)
        ours: list[str | None] = [None] * len(places)
        for part, (first, end) in zip(self.parts, pairwise(self.bounds), strict=True):
            if own := asked.get(part.label):
                found = part.indexes([places[at] for at in own], end - first).tolist()
                for at, index in zip(own, found, strict=True):
                    ours[at] = ours[at] if index < 0 else f"{self.label} {first + index}"
        return super().indexes(ours, count)

    def sources_of(self, rows: int) -> Any:
        return np.take(self.sources, self._parts_of(np.arange(rows)))

    def _parts_of(self, indexes: Any) -> Any:
        return np.searchsorted(self.bounds, self.positions(indexes), "right") - 1


def runs(
    items: Iterable[T],
    size: Callable[[T], int],
    kind: Callable[[T], object] = lambda _: None,
    most: int | None = None,
) -> Iterator[list[T]]:
    """Neighbours of one kind that together fit a batch, or `most` bytes.

    An error comes after the items before it.

    >>> list(runs([1, 2, BATCH_BYTES, 3], size=int))
    [[1, 2], [1048576], [3]]
    """
    run: list[T] = []
    total = 0
    try:
        for item in items:
            total += (own := size(item))
            if run and (total > (most or BATCH_BYTES) or kind(item) != kind(run[-1])):
                yield run
                run, total = [], own
            run.append(item)
    except Exception:
        yield from filter(None, [run])
        raise
    yield from filter(None, [run])
