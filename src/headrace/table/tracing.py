"""Ties a table to the step that made it: that step starts and ends with its stream."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from headrace.flow.context import Context
from headrace.flow.errors import StepError
from headrace.flow.rejects import attempt_at_rows
from headrace.flow.state import StepState
from headrace.flow.story import table_summary
from headrace.flow.streams import Stream
from headrace.table.batch import Batch
from headrace.table.plan import Batches, Changed, RawRows, Scan, WrongGuess
from headrace.table.rejects import remembered
from headrace.table.spread import spread_of
from headrace.table.types import types_of

Rows = TypeVar("Rows", Batch, RawRows)


@dataclass(frozen=True)
class Traced(Changed):
    state: StepState

    @property
    def made_by(self) -> StepState:
        return self.state

    def ends(self, state: StepState) -> bool:
        return state is self.state

    def _begin(self, context: Context) -> Context:
        if not self.state.repeated:
            self.state.start()
            self.state.rows_in = self.state.rows_out = 0
        return context.of_step(self.state)

    @contextmanager
    def open(self, context: Context, *, final: bool) -> Iterator[Scan]:
        context = self._begin(context)
        with attempt_at_rows(context), ExitStack() as stack:
            with self.state.blamed(), spread_of(context).opening(self.state):
                scan = stack.enter_context(self.source.open(context, final=final))
                meter = _Meter(scan, self.state, self.source.made_by, context)
            self.state.story.output = context.mask(table_summary(types_of(scan.schema).items()))
            if self.source.made_by is None:
                stack.enter_context(context.scope.watching(meter.wake_if_cancelled))
            try:
                yield replace(scan, read=meter.read, relay=scan.relay and meter.relay)
            except WrongGuess:
                self.state.add_rows(-meter.rows)
                raise

    def streamed(self, context: Context) -> Stream:
        if not self.source.makes_objects:
            yield from super().streamed(context)
            return
        state, before = self.state, self.source.made_by
        context = self._begin(context)
        with (
            attempt_at_rows(context),
            state.blamed(),
            closing(self.source.streamed(context)) as rows,
        ):
            for row in rows:
                state.add_rows(1)
                yield row
        state.rows_in = (before or state).rows_out
        state.end_stream()


def _remembered(batches: Batches) -> Batches:
    with closing(batches):
        yield from map(remembered, batches)


class _Meter:
    def __init__(
        self, scan: Scan, state: StepState, before: StepState | None, context: Context
    ) -> None:
        self._scan, self._state, self._before, self._context = scan, state, before, context
        self._unread = len(scan.partitions)
        self.rows = 0
        self._count = scan.spread.effect("rows", self._counted_more)
        self._end = scan.spread.effect("ends", self._ended)

    def wake_if_cancelled(self) -> None:
        if self._context.scope.cancelled and self._unread:
            with suppress(Exception):  # the read has just ended by itself
                self._scan.interrupt()

    def read(self, partition: Any) -> Batches:
        batches = self._counted(self._scan.read(partition))
        return batches if self._context.rejects is None else _remembered(batches)

    def relay(self, *arguments: Any) -> Generator[RawRows, None, None]:
        assert self._scan.relay
        return self._counted(self._scan.relay(*arguments))

    def _rows_in(self) -> int | None:
        if self._before:
            return self._before.rows_out
        return int((self._state.rows_out or 0) + self._state.details.get("rejected", 0))

    def _counted(self, stream: Generator[Rows, None, None]) -> Generator[Rows, None, None]:
        state = self._state
        try:
            with state.blamed(), closing(stream):
                for rows in stream:
                    self._context.checkpoint()
                    state.progress = rows.origin.progress
                    self._count(len(rows) if isinstance(rows, Batch) else rows.rows)
                    yield rows
        except StepError:
            if self._before is None:  # what a woken read raises is no failure
                self._context.scope.raise_if_cancelled()
            raise
        self._end(None)

    def _counted_more(self, count: int) -> None:
        self.rows += count
        self._state.add_rows(count)
        self._state.rows_in = self._rows_in()

    def _ended(self, _: None) -> None:
        state = self._state
        state.rows_in = self._rows_in()
        self._unread -= 1
        state.progress = max(state.progress or 0, 1 - self._unread / len(self._scan.partitions))
        if not self._unread:
            state.end_stream()
