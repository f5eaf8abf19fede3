"""A step in its place in a run: keeps its state, applies its guards, and takes the blame."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from types import AsyncGeneratorType, GeneratorType
from typing import TYPE_CHECKING, Any

from headrace.flow import streams
from headrace.flow.context import Context, current
from headrace.flow.errors import StepError, blame, explain, together
from headrace.flow.scope import Job
from headrace.flow.state import Status, StepState
from headrace.flow.story import Story, summary
from headrace.flow.streams import Deferred

if TYPE_CHECKING:
    from headrace.flow.base import Base

Work = Callable[[Any, Context], Any]


def reported(step: Base, *, merged: bool = False) -> Iterator[Base]:
    """The steps that get a state of their own, in order."""
    if step.has_state and not merged:
        yield step
    for part in step.parts:
        yield from reported(part, merged=step.stands_for_part)
    for fallback in step.fallbacks:
        yield from reported(fallback)


class Node:
    """One step object may stand in several places, and has a node for each."""

    def __init__(
        self,
        step: Base,
        states: Iterator[StepState],
        context: Context,
        *,
        merged: bool = False,
        outermost: bool = False,
    ) -> None:
        self.step, self.may_loop = step, step.is_users
        self.state = next(states) if step.has_state and not merged else None
        self.parts = [
            Node(part, states, context, merged=step.stands_for_part, outermost=step.repeats)
            for part in step.parts
        ]
        self.fallbacks = [Node(fallback, states, context) for fallback in step.fallbacks]
        inner = [*self.parts, *self.fallbacks]
        self.states: list[StepState] = [state for node in inner for state in node.states]
        if self.state:
            self.state.inner += [state for state in self.states if state not in self.state.inner]
            self.states = [self.state]
            context.session.nodes[self.state] = self
        self._work: Work = self._apply
        self.leaves_jobs: bool = step.starts_job or any(node.leaves_jobs for node in inner)
        if self.leaves_jobs and (outermost or step.guards):
            self._work, self.leaves_jobs = partial(with_jobs_awaited, self._work), False
        for guard in step.guards:
            self._work = partial(_guarded, guard.around, self._work)

    def call(self, outer: Context, value: Any) -> Any:
        state = self.state
        if state is None:
            return self._work(value, outer.but(node=self))
        outer.scope.raise_if_cancelled()
        context, session = outer.but(node=self, state=state, chosen=[]), outer.session
        state.repeated = bool(context.element)
        if state.started_at is None:
            state.story.given = _told(value)
        session.begin_step(context)
        if not self.step.repeats:
            state.enter()
        try:
            context.checkpoint()
            result = self._work(value, context)
        except BaseException as error:
            failure = blame(state.name, error) if isinstance(error, Exception) else error
            self._end_badly(failure, context)
            if failure is error:
                raise
            raise failure from error
        if state.story.output is None and not isinstance(result, Deferred):
            state.story.output = summary(result)
        if session.keeps_results:
            context.results[state.name] = result
        if state.repeated:
            state.leave(Status.COMPLETED)
        elif not self._ends_later(result, context):
            state.finish(Status.COMPLETED)
            session.report_finished()
        return result

    def _apply(self, value: Any, context: Context) -> Any:
        token = current.set(context)
        try:
            result = self.step.apply(value, context)
        except StepError:
            raise
        except Exception as error:
            raise blame(context.state.name, error) from error
        finally:
            current.reset(token)
        if self.state is None:
            return result
        if isinstance(result, Deferred):
            return result.traced(self.state)
        is_new = type(result) in (GeneratorType, AsyncGeneratorType) and result is not value
        if is_new and not streams.owner(result, context):
            return streams.traced(result, context)
        return result

    def _ends_later(self, result: Any, context: Context) -> bool:
        if isinstance(result, Deferred):
            return result.ends(context.state)
        return streams.owner(result, context) is context.state

    def _end_badly(self, error: BaseException, context: Context) -> None:
        state, names = context.state, [step.name for step in context.run.steps]
        status, reason = Status.CANCELLED, None
        if isinstance(error, StepError):
            before = names[: names.index(state.name)] if state.name in names else []
            # A sink whose source failed is not at fault itself.
            status = Status.SKIPPED if error.step in before else Status.FAILED
            reason = context.mask(error.reason) if status is Status.FAILED else None
        elif isinstance(error, SystemExit):
            status, reason = Status.FAILED, context.mask(explain(error))
        if state.repeated:
            state.leave(status)
            return
        if isinstance(error, StepError):
            context.session.record_failure(error, context)
        state.finish(status, reason)
        context.session.report_finished()


def _told(value: Any) -> str | Story | None:
    if isinstance(value, Deferred):
        return value.made_by.story if value.made_by else "table"
    return summary(value)


def _guarded(around: Callable[..., Any], work: Work, value: Any, context: Context) -> Any:
    token = current.set(context)
    try:
        return around(work, value, context)
    finally:
        current.reset(token)


def with_jobs_awaited(work: Work, value: Any, context: Context) -> Any:
    jobs: list[Job] = []
    errors: list[BaseException] = []
    try:
        try:
            result = work(value, context.but(background=jobs))
        except Exception as error:
            errors.append(error)
        for job in jobs:
            job.wait()
    except BaseException:
        if not context.scope.cancelled:
            context.cancel()  # Ctrl-C, which only this thread has seen
        for job in jobs:
            job.wait()
        raise
    if errors := errors + [job.error for job in jobs if job.error]:
        raise together(errors)
    return result
