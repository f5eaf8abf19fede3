"""What is known about a run and its steps while it goes on and afterwards."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, NamedTuple

from headrace.flow.errors import StepError, explain
from headrace.flow.story import Story

# One for all states, which keeps them picklable. The collector may close a stream while it is held.
lock = threading.RLock()


class Status(StrEnum):
    """Where a run or a step stands.

    >>> import headrace as hr
    >>> hr.step(abs).attempt(-1).run.status is Status.COMPLETED
    True
    """

    PENDING = "pending"
    SCHEDULED = "scheduled"
    RUNNING = "running"
    PAUSED = "paused"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"


class Counts(NamedTuple):
    """How often a step was called. For `each` and its kin, these count elements.

    >>> import headrace as hr
    >>> hr.each(int).attempt(["1", "2", "x"]).trace[0].counts
    Counts(created=3, running=0, done=2, failed=1, interrupted=0)
    """

    created: int = 0
    running: int = 0
    done: int = 0
    failed: int = 0
    interrupted: int = 0


_RUNNING = Counts._fields.index("running")
_OUTCOMES = {Status.COMPLETED: "done", Status.FAILED: "failed"}


def now() -> datetime:
    return datetime.now(UTC)


@dataclass(kw_only=True, eq=False)
class _Timed:
    status: Status = Status.PENDING
    started_at: datetime | None = None
    finished_at: datetime | None = None
    error: str | None = None

    @property
    def seconds(self) -> float | None:
        if self.started_at is None:
            return None
        return ((self.finished_at or now()) - self.started_at).total_seconds()

    @property
    def is_active(self) -> bool:
        return self.started_at is not None and self.finished_at is None

    def start(self) -> None:
        self.status, self.started_at = Status.RUNNING, self.started_at or now()
        self.finished_at = self.error = None

    def finish(self, status: Status, error: str | None = None) -> None:
        self.status, self.error = status, error
        self.finished_at = now() if self.started_at else None


@dataclass(eq=False)
class StepState(_Timed):
    """One step in one run. Its name is unique in that run.

    >>> import headrace as hr
    >>> [(step.name, step.status.value) for step in (hr.step(int) >> abs).attempt("x").trace]
    [('int', 'failed'), ('abs', 'skipped')]
    """

    name: str
    rows_in: int | None = None
    rows_out: int | None = None
    progress: float | None = None
    """The share of a source that has been read, where its size is known."""
    details: dict[str, Any] = field(default_factory=dict)
    counters: dict[str, float] = field(default_factory=dict)
    gauges: dict[str, float] = field(default_factory=dict)
    spans: dict[str, dict[str, float]] = field(default_factory=dict)
    """For each name, its `count` and its `seconds` in all."""
    story: Story = field(default_factory=Story, repr=False)
    """Its log, its failed attempts, and what kind of value it got and gave."""
    committed: list[str] = field(default_factory=list, repr=False)
    """The targets that it has loaded."""
    repeated: bool = field(default=False, repr=False)
    """Whether it runs once for each element, and so ends only with the step around it."""
    inner: list[StepState] = field(default_factory=list, repr=False)
    total: int | None = field(default=None, repr=False)
    """How many elements there are to go through, if that is known."""
    tally: list[int] = field(default_factory=lambda: list(Counts()), repr=False)
    _live: set[Callable[[], Counts]] = field(default_factory=set, repr=False)
    _waiters: int = field(default=0, repr=False)

    @property
    def counts(self) -> Counts:
        with lock:
            live = [look() for look in self._live.copy()]
            return Counts(*map(sum, zip(self.tally, *live, strict=True)))

    @property
    def share_done(self) -> float | None:
        """From 0 to 1, where the size of the work is known."""
        return min(self.counts.done / self.total, 1) if self.total else self.progress

    def enter(self) -> None:
        with lock:
            self.tally[0] += 1
            self.tally[_RUNNING] += 1

    def leave(self, status: Status) -> None:
        with lock:
            if self.tally[_RUNNING]:
                self.tally[_RUNNING] -= 1
                self.tally[Counts._fields.index(_OUTCOMES.get(status, "interrupted"))] += 1

    def finish(self, status: Status, error: str | None = None) -> None:
        super().finish(status, error)
        if not self.repeated:
            self.leave(status)
        for inner in self.inner:
            if inner.repeated and inner.is_active:
                inner.finish(status if status is Status.COMPLETED else Status.CANCELLED)

    def end_stream(self) -> None:
        if self.is_active and not self.repeated:
            self.finish(Status.COMPLETED)

    def add_rows(self, count: int) -> None:
        with lock:
            self.rows_out = (self.rows_out or 0) + count

    @contextmanager
    def tallied(self, look: Callable[[], Counts]) -> Iterator[None]:
        """Count elements by asking `look` on demand, which costs the elements nothing."""
        self._live.add(look)
        try:
            yield
        finally:
            with lock:
                self._live.discard(look)
                self.tally = list(map(sum, zip(self.tally, look(), strict=True)))

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Show the step as paused, if none of its other calls is at work."""
        with lock:
            self._waiters += 1
            if self.status is Status.RUNNING and self._waiters >= self.counts.running:
                self.status = Status.PAUSED
        try:
            yield
        finally:
            with lock:
                self._waiters -= 1
                if self.status is Status.PAUSED:
                    self.status = Status.RUNNING

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Lay a failure at this step's door, unless another step has been blamed for it."""
        try:
            yield
        except StepError:
            raise
        except Exception as error:
            raise StepError(self.name, explain(error)) from error


@dataclass(eq=False)
class RunState(_Timed):
    """One run, with its steps in the order in which they were written.

    >>> import headrace as hr
    >>> run = hr.step(abs).attempt(-1).run
    >>> run.workflow, run["abs"].counts.done
    ('abs', 1)
    """

    workflow: str
    id: str = field(default_factory=lambda: os.urandom(6).hex())
    attempt: int = 1
    """Above 1 when a recorded run is being tried again."""
    first_started_at: datetime | None = None
    """When an earlier attempt began, if there was one."""
    inputs: dict[str, str] = field(default_factory=dict)
    """As text, with secrets masked."""
    steps: list[StepState] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    def __getitem__(self, name: str) -> StepState:
        return {step.name: step for step in self.steps}[name]
