"""Runs a step: keeps each step's state, names the one that failed, and calls the middleware."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from headrace.flow.context import Context
from headrace.flow.errors import StepError
from headrace.flow.middleware import Middleware
from headrace.flow.names import numbered
from headrace.flow.state import Status, StepState

recorders: list[Callable[[], Middleware]] = []
"""What `record=` turns on. The package root fills this in, since the store is in a higher layer."""


class Runnable(Protocol):
    """What the interpreter needs of a step."""

    @property
    def name(self) -> str: ...
    @property
    def parts(self) -> Sequence[Runnable]: ...
    @property
    def steps(self) -> Sequence[Runnable]: ...
    def apply(self, value: Any, context: Context) -> Any: ...


class Deferred(ABC):
    """A result whose work is done when a later step consumes it, as a `Table`'s is."""

    @abstractmethod
    def traced(self, state: StepState) -> Deferred:
        """The same result, reporting its counts, its failures and its end to `state`."""

    @abstractmethod
    def finished(self, context: Context) -> Any:
        """Do the work now, since no step is left to consume it."""


def interpret(step: Runnable, value: Any, context: Context) -> Any:
    return _Interpreter(context).run(step, value)


class _Interpreter:
    def __init__(self, context: Context) -> None:
        ordered = sorted(context.middleware, key=lambda middleware: -middleware.priority)
        self._context = replace(context, middleware=ordered)
        self._run = context.run
        self._open: dict[StepState, ExitStack] = {}

    def run(self, step: Runnable, value: Any) -> Any:
        self._run.steps += [StepState(name) for name in numbered(s.name for s in step.steps)]
        call = self._bind(step, iter(self._run.steps))
        inputs = self._context.inputs
        self._run.inputs = {name: self._context.mask(str(inputs[name])) for name in inputs}
        self._run.start()
        with ExitStack() as around:
            for middleware in self._context.middleware:
                around.enter_context(middleware.around_run(self._run))
            try:
                result = call(value)
                if isinstance(result, Deferred):
                    with self._run.steps[-1].blamed():
                        result = result.finished(self._context)
            except BaseException as error:
                self._end_badly(error)
                around.close()
                raise
            self._end(Status.COMPLETED)
            return result

    def _bind(self, step: Runnable, states: Iterator[StepState]) -> Callable[[Any], Any]:
        """Pair each step with its state. One step object may stand in several places."""
        state = next(states) if step.steps[0] is step else None
        context = replace(self._context, parts=[self._bind(part, states) for part in step.parts])
        if state is None:
            return lambda value: step.apply(value, context)
        return partial(self._call, step, context.of_step(state))

    def _call(self, step: Runnable, context: Context, value: Any) -> Any:
        context.checkpoint()
        state = context.state
        state.start()
        if state not in self._open:
            around = self._open[state] = ExitStack()
            for middleware in context.middleware:
                around.enter_context(middleware.around_step(self._run, state))
        with state.blamed(), context.made_current():
            result = step.apply(value, context)
        if isinstance(result, Deferred):
            return result.traced(state)
        state.finish(Status.COMPLETED)
        self._leave_finished()
        return result

    def _leave_finished(self) -> None:
        for state in list(self._open):
            if state.status is not Status.RUNNING and (around := self._open.pop(state, None)):
                around.close()

    def _end_badly(self, error: BaseException) -> None:
        if not isinstance(error, Exception):
            self._end(Status.CANCELLED)
            return
        if isinstance(error, StepError):
            error.reason = self._context.mask(error.reason)
            error.args = (error.step, error.reason)
            self._fail_step(error)
        self._end(Status.FAILED, self._context.mask(str(error)))

    def _fail_step(self, error: StepError) -> None:
        after = False
        for state in self._run.steps:
            if state.name == error.step:
                state.finish(Status.FAILED, error.reason)
                after = True
            elif after and state.status is Status.RUNNING:
                state.finish(Status.SKIPPED)

    def _end(self, status: Status, error: str | None = None) -> None:
        for state in self._run.steps:
            if state.status is Status.PENDING:
                state.finish(Status.SKIPPED)
            elif state.status is Status.RUNNING:
                state.finish(status if status is Status.COMPLETED else Status.CANCELLED)
        self._leave_finished()
        self._run.finish(status, error)
