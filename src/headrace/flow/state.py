"""What is known about a run and its steps while it goes on and afterwards."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from headrace.flow.errors import StepError, explain


class Status(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"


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

    def start(self) -> None:
        self.status, self.started_at = Status.RUNNING, self.started_at or now()
        self.finished_at = self.error = None

    def finish(self, status: Status, error: str | None = None) -> None:
        self.status, self.error = status, error
        self.finished_at = now() if self.started_at else None


@dataclass(eq=False)
class StepState(_Timed):
    """One step in one run. Its name is unique in that run."""

    name: str
    rows_in: int | None = None
    rows_out: int | None = None
    progress: float | None = None
    """The share of a source that has been read, where its size is known."""
    details: dict[str, Any] = field(default_factory=dict)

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
    """One run, with its steps in the order in which they were written."""

    workflow: str
    id: str = field(default_factory=lambda: os.urandom(6).hex())
    inputs: dict[str, str] = field(default_factory=dict)
    """As text, with secrets masked."""
    steps: list[StepState] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
