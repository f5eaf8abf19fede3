"""`each` and its kin on a table."""

from __future__ import annotations

from array import array
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from operator import itemgetter
from sys import maxsize
from types import NoneType
from typing import Any, NamedTuple, get_args, get_origin

import numpy as np
import pyarrow as pa

from headrace.flow.context import Context
from headrace.flow.elements import Elements, PerElement
from headrace.flow.errors import DataError, UsageError
from headrace.flow.interpreter import placed
from headrace.flow.rejects import Raised
from headrace.flow.streams import Stream
from headrace.table import types
from headrace.table.arrays import from_numpy
from headrace.table.batch import Batch, Origin, refuse_rows
from headrace.table.plan import Batches, Changed, Scan, Table
from headrace.table.rejects import reject, sifted, sifted_values
from headrace.table.rows import frames
from headrace.table.rows.collector import collecting_rarely
from headrace.table.rows.hints import unwrapped
from headrace.table.rows.layout import Pieces, read_rows, row_layout
from headrace.table.rows.records import is_record
from headrace.table.rows.results import Results, known_columns, pieces_of, scan_of, stoppable
from headrace.table.rows.slicing import row_texts, sliced
from headrace.table.rows.values import Seen
from headrace.table.threads import prefetched

_MOST_ROWS = 8_192


class _Given(NamedTuple):
    """A batch whose elements are with the function."""

    batch: Batch
    seen: Seen
    first: int
    elements: int


@dataclass(frozen=True)
class Mapped(Changed):
    step: PerElement[Any, Any]
    takes: Any
    """A class of rows or of frames, or Table for a slice. None stands for dicts."""
    gives: type | None

    @staticmethod
    def of(source: Table, step: PerElement[Any, Any]) -> Mapped:
        takes, gives = (unwrapped(hint)[0] for hint in (step.parts[0].takes, step.parts[0].gives))
        if step.kind == "each_slice":
            takes, gives = _element_of(takes), _element_of(gives)
        if step.kind == "each" and step.parts[0].gives is NoneType:
            raise UsageError(f"{step.name} returns None, and each needs a row. Return the row")
        if isinstance(takes, str):
            raise UsageError(
                f"cannot resolve the annotation {takes!r}. Define or import it at the top of its "
                "module, and outside `if TYPE_CHECKING`"
            )
        if step.kind == "each_slice" and any(inner.replaces for inner in step.walk()):
            raise UsageError("each slice would replace the one before. Append or merge them")
        if takes is Table and step.kind == "each_slice":
            return Mapped(source, step, Table, gives if is_record(gives) else None)
        if not (is_record(takes) or frames.is_frame(takes)):
            origin = get_origin(takes) or takes
            if takes is not Any and not (isinstance(origin, type) and issubclass(dict, origin)):
                row_layout(takes)
            takes = None
        gives = gives if is_record(gives) and step.kind != "filter_each" else None
        for kind in filter(is_record, (takes, gives)):
            row_layout(kind)
        return Mapped(source, step, takes, gives)

    @property
    def takes_batches(self) -> bool:
        return self.takes is Table or frames.is_frame(self.takes)

    @contextmanager
    def _running(self, context: Context) -> Iterator[tuple[Scan, Elements]]:
        context = placed(self.step, context)
        if self.step.kind == "each_slice":
            context.state.details["slice"] = self.step.size
        with self.source.open(context, final=True) as scan:
            if is_record(self.takes):
                row_layout(self.takes).check(scan.schema.names)
            if self.step.recovers:  # a source's partitions may differ from run to run
                scan = replace(scan, partitions=[scan.partitions], read=scan.batches)
            scan, context = stoppable(scan, context)
            with self.step.running(context) as elements:
                yield scan, elements

    @contextmanager
    def open(self, context: Context, *, final: bool) -> Iterator[Scan]:
        with self._running(context) as (scan, elements):
            read = partial(self._read, scan, elements)
            if self.step.kind == "filter_each":
                yield replace(scan, read=read, relay=None)
            else:
                known = known_columns(self.gives) if self.gives else None
                yield scan_of(scan, read, known, self.gives)

    @property
    def makes_objects(self) -> bool:
        return self.step.kind in ("each", "collect_each") and not frames.is_frame(self.takes)

    def streamed(self, context: Context) -> Stream:
        if not self.makes_objects:
            yield from super().streamed(context)
            return
        with self._running(context) as (scan, elements):
            for partition in scan.partitions:
                with _Pass(self, scan, partition, elements).open() as run:
                    for given, first in run.batch_by_batch():
                        results = chain([first], islice(run.results, given.elements - 1))
                        yield from self._passing(results, given.batch.origin, elements.context)

    def _passing(self, results: Iterator[Any], origin: Origin, context: Context) -> Stream:
        failed = []
        try:
            for index, result in enumerate(results):
                if type(result) is Raised:
                    failed.append(DataError(result.reason, origin.place(index)))
                elif result is None and self.step.kind == "collect_each":
                    context.count("dropped")
                else:
                    yield result
        finally:
            reject(failed, origin, context)

    def _read(self, scan: Scan, elements: Elements, partition: Any) -> Generator[Any, None, None]:
        with _Pass(self, scan, partition, elements).open() as run:
            if self.step.kind == "filter_each":
                yield from run.filtered()
            elif self.takes_batches:
                yield from run.from_frames()
            else:
                yield from run.from_slices() if self.step.kind == "each_slice" else run.from_rows()


def _element_of(hint: Any) -> Any:
    origin = get_origin(hint) or hint
    if isinstance(origin, type) and origin is not object and issubclass(list, origin):
        return unwrapped(next(iter(get_args(hint)), Any))[0]
    return hint


class _Pass:
    """One way through one partition. The function's workers run on across the batches' ends."""

    results: Stream

    def __init__(self, plan: Mapped, scan: Scan, partition: Any, elements: Elements) -> None:
        self._plan, self._step, self._scan, self._partition = plan, plan.step, scan, partition
        self._part = list(scan.partitions).index(partition)
        branch = (*elements.context.branch, f"part {self._part}")
        self._context = elements.context.but(branch=branch)
        self._elements = Elements(plan.step, self._context)
        self._given: deque[_Given] = deque()
        self._is_whole = plan.takes_batches
        self._starts = array("q", [0])
        """Of the slices of rows."""

    @contextmanager
    def open(self) -> Iterator[_Pass]:
        batches = prefetched(self._scan.read(self._partition), self._scan.interrupt)
        is_sliced = self._step.kind == "each_slice"
        items: Iterator[Any]
        if is_sliced:
            items = self._whole_slices(batches) if self._is_whole else self._row_slices(batches)
        else:
            items = chain.from_iterable(self._elements_of(batches))
        weight = maxsize if self._is_whole else self._step.size
        catches = self._context.rejects is not None and not (self._is_whole or is_sliced)
        self.results = self._elements.results(
            items, self._place, in_order=True, weight=weight, catches=catches
        )
        try:
            with collecting_rarely():
                yield self
        finally:
            for stream in (self.results, batches):
                with suppress(ValueError):  # it is running in a thread that a timeout left behind
                    stream.close()

    def _elements_of(self, batches: Iterator[Batch]) -> Iterator[Sequence[Any]]:
        first, takes = 0, self._plan.takes

        def read(batch: Batch) -> tuple[Batch, Seen, Sequence[Any]]:
            seen = Seen()
            if self._is_whole:
                return batch, seen, [frames.as_asked(batch.data, takes)]
            return batch, seen, read_rows(batch, takes, seen)

        for batch, seen, some in map(sifted(read, self._context), filter(len, batches)):
            if len(some):
                self._given.append(_Given(batch, seen, first, len(some)))
                first += len(some)
                yield some

    def _whole_slices(self, batches: Batches) -> Iterator[Any]:
        cut = self._elements.slices if self._step.recovery.checkpoint else None
        for index, one in enumerate(sliced(batches, self._step.size, cut)):
            batch, takes = one.joined(), self._plan.takes
            self._given.append(_Given(batch, Seen(), index, 1))
            yield one if takes is Table else frames.as_asked(batch.data, takes)

    def _row_slices(self, batches: Batches) -> Iterator[list[Any]]:
        rows = self._elements_of(batches)
        if self._step.recovery.checkpoint and self._plan.takes is None:
            pairs = (zip(row_texts(self._given[-1].batch), some, strict=True) for some in rows)
            known = self._elements.slices(chain.from_iterable(pairs), key=itemgetter(0))
            slices: Iterator[list[Any]] = ([row for _, row in some] for some in known)
        else:
            slices = self._elements.slices(chain.from_iterable(rows))
        for some in slices:
            self._starts.append(self._starts[-1] + len(some))
            yield some

    def _place(self, index: int) -> str:
        is_many = self._is_whole or self._step.kind == "each_slice"
        index = self._starts[index] if is_many and not self._is_whole else index
        given = next(one for one in self._given.copy() if index < one.first + one.elements)
        return "the rows from " * is_many + given.batch.origin.place(index - given.first)

    def _next(self, count: int) -> list[Any]:
        with self._context.made_current():
            return self._elements.gathered(self.results, count)

    def batch_by_batch(self) -> Iterator[tuple[_Given, Any]]:
        """Each batch with its first result. The caller takes its other results."""
        while first := self._next(1):
            yield self._given[0], first[0]
            self._given.popleft()

    def _whole_batches(self) -> Iterator[tuple[_Given, list[Any]]]:
        for given, first in self.batch_by_batch():
            yield given, [first, *self._next(given.elements - 1)]

    def _kept(self, batch: Batch, mask: pa.Array) -> Batch:
        self._context.count("dropped", len(batch) - mask.true_count)
        return batch.filter(mask)

    def filtered(self) -> Batches:
        for (batch, *_), verdicts in self._whole_batches():
            if not self._is_whole:
                batch, verdicts = sifted_values(lambda *kept: kept, batch, verdicts, self._context)
                mask = from_numpy(np.fromiter(map(bool, verdicts), bool, len(batch)))
            else:
                mask = frames.series_piece(verdicts[0], len(batch)).values
                if types.Type(mask.type).family not in ("boolean", "null"):
                    raise UsageError(f"a test of a batch must give booleans, not {mask.type}")
            yield self._kept(batch, mask.cast(pa.bool_()))

    def from_rows(self) -> Results:
        for given, rows in self._whole_batches():
            yield sifted_values(partial(self._written, given), given.batch, rows, self._context)

    def _written(self, given: _Given, batch: Batch, rows: list[Any]) -> tuple[Pieces, Origin]:
        seen, count = given.seen if batch is given.batch else Seen(), len(rows)
        if NoneType in set(map(type, rows)):
            kept = [row is not None for row in rows]
            if self._step.kind == "each":
                reason = "the result is None, and not a row. collect_each would drop it"
                place = batch.origin.place
                refuse_rows(from_numpy(~np.array(kept)), lambda n: DataError(reason, place(n)))
            mask = from_numpy(np.array(kept))
            batch, seen = batch.filter(mask), seen.filtered(kept, mask)
            rows = [row for row in rows if row is not None]
        pieces = pieces_of(rows, self._plan.gives, batch.origin, seen)
        if len(rows) < count:
            self._context.count("dropped", count - len(rows))
        return pieces, batch.origin

    def from_slices(self) -> Results:
        """A slice's result is a row, a list of rows, or None."""
        rows: list[Any] = []
        count, written = 0, 0
        while True:
            some = self._next(1)
            done = self._starts[count := count + len(some)]
            while self._given and self._given[0].first + self._given[0].elements <= done:
                self._given.popleft()
            for result in some:
                rows += result if type(result) is list else [] if result is None else [result]
            if len(rows) >= _MOST_ROWS or not some:
                origin = self._origin(written)
                yield pieces_of(rows, self._plan.gives, origin, Seen()), origin
                rows, written = [], written + len(rows)
            if not some:
                return

    def from_frames(self) -> Results:
        written = 0
        for (batch, *_), (frame,) in self._whole_batches():
            if frame is None and self._step.kind != "each":
                self._context.count("dropped", len(batch))
                continue
            origin = self._origin(written)
            if isinstance(frame, Mapping) or is_record(type(frame)):
                pieces = pieces_of([frame], self._plan.gives, origin, Seen())
            elif type(frame) in (list, tuple):  # as from a fan-out of loads
                pieces = pieces_of(frame, self._plan.gives, origin, Seen())
            else:
                pieces = frames.frame_pieces(frame, batch)
            yield pieces, origin
            written += max((len(piece.values) for piece in pieces.values()), default=0)

    def _origin(self, written: int) -> Origin:
        """Such rows stand for no one row of the source."""
        part = f"part {self._part + 1}, " * (len(self._scan.partitions) > 1)
        return Origin(f"the result of {self._context.state.name}, {part}row", written + 1)
