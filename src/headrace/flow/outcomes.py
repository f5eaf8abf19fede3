"""What `attempt` and `start` return."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from headrace.flow.errors import StepError
from headrace.flow.interpreter import Run
from headrace.flow.scope import Job
from headrace.flow.state import RunState, Status, StepState

Out = TypeVar("Out", covariant=True)


@dataclass(frozen=True)
class Attempt(Generic[Out]):
    """A run's result or its failure, with what each step did.

    >>> import headrace as hr
    >>> outcome = (hr.step(str.strip) >> int).attempt(" 4 ")
    >>> outcome.ok, outcome.value, [step.name for step in outcome.trace]
    (True, 4, ['strip', 'int'])
    """

    run: RunState
    error: StepError | None = None
    _value: Any = None

    @staticmethod
    def at(run: Run) -> Attempt[Any]:
        try:
            return Attempt(run.context.run, None, run.result(drained=True))
        except StepError as error:
            return Attempt(run.context.run, error)

    @property
    def ok(self) -> bool:
        return self.error is None

    @property
    def value(self) -> Out:
        """The result. If there is none, this raises the failure."""
        if self.error:
            raise self.error
        value: Out = self._value
        return value

    @property
    def trace(self) -> Sequence[StepState]:
        return self.run.steps


class Handle(Generic[Out]):
    """A run in the background. Any thread may look at it, pause it or cancel it.

    >>> import headrace as hr
    >>> handle = hr.each(abs).start([-1, -2])
    >>> handle.result(), handle.status.value, handle.progress, handle.run["abs"].counts.done
    ([1, 2], 'completed', 1.0, 2)
    """

    def __init__(self, run: Run) -> None:
        self.run = run.context.run
        self._scope = run.context.scope
        self._job = Job(lambda: run.result(drained=True), "headrace-run", blocks_caller=False)

    @property
    def steps(self) -> Sequence[StepState]:
        """Each with its `status`, `counts` and `seconds`, as they are now."""
        return self.run.steps

    @property
    def status(self) -> Status:
        if self.run.finished_at:
            return self.run.status
        return Status.PAUSED if self._scope.paused else Status.RUNNING

    @property
    def progress(self) -> float:
        """From 0 to 1: the mean over the steps. One of unknown size counts at its end."""
        if self.run.status is Status.COMPLETED:
            return 1.0
        shares = [
            1.0 if step.status is Status.COMPLETED else step.share_done or 0.0
            for step in self.run.steps
            if not step.repeated
        ]
        return sum(shares) / len(shares)

    def pause(self) -> None:
        """Start no further step, element or batch until `resume`."""
        self._scope.set_paused(True)

    def resume(self) -> None:
        self._scope.set_paused(False)

    def cancel(self) -> None:
        """Tell the run to stop. `wait` returns once it has."""
        self._scope.cancel()

    def wait(self, timeout: float | None = None) -> bool:
        """Whether the run has ended, after waiting at most this long for that."""
        return self._job.wait(timeout)

    def result(self, timeout: float | None = None) -> Out:
        """Wait for the result. Raises the run's `StepError`, `Cancelled`, or `TimeoutError`."""
        if not self.wait(timeout):
            raise TimeoutError(f"run {self.run.id} is still going after {timeout} s")
        result: Out = self._job.result()
        return result
