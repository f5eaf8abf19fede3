"""Ties a table to the step that made it: that step starts and ends with its stream."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from headrace.flow.context import Context
from headrace.flow.state import Status, StepState
from headrace.table.batch import Batch
from headrace.table.plan import Batches, RawRows, Scan, Table

Rows = TypeVar("Rows", Batch, RawRows)


@dataclass(frozen=True)
class Traced(Table):
    table: Table
    state: StepState

    @property
    def made_by(self) -> StepState:
        return self.state

    @contextmanager
    def open(self, context: Context, *, final: bool) -> Iterator[Scan]:
        self.state.start()
        self.state.rows_in = self.state.rows_out = 0
        with ExitStack() as stack:
            with self.state.blamed():
                scan = stack.enter_context(
                    self.table.open(context.of_step(self.state), final=final)
                )
            meter = _Meter(scan, self.state, self.table.made_by, context)
            yield replace(scan, read=meter.read, relay=scan.relay and meter.relay)


class _Meter:
    def __init__(
        self, scan: Scan, state: StepState, before: StepState | None, context: Context
    ) -> None:
        self._scan, self._state, self._before, self._context = scan, state, before, context
        self._unread = len(scan.partitions)

    def read(self, partition: Any) -> Batches:
        return self._counted(self._scan.read(partition))

    def relay(self, partition: Any, names: Sequence[str]) -> Generator[RawRows, None, None]:
        assert self._scan.relay
        return self._counted(self._scan.relay(partition, names))

    def _counted(self, stream: Generator[Rows, None, None]) -> Generator[Rows, None, None]:
        state = self._state
        with state.blamed(), closing(stream):
            for rows in stream:
                self._context.checkpoint()
                state.progress = rows.origin.progress
                count = len(rows) if isinstance(rows, Batch) else rows.rows
                state.rows_out = (state.rows_out or 0) + count
                state.rows_in = (self._before or state).rows_out
                yield rows
        state.rows_in = (self._before or state).rows_out
        self._unread -= 1
        if not self._unread:
            state.finish(Status.COMPLETED)
