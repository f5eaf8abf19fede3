"""Runs a step from start to end, inside the middleware."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from os import PathLike
from typing import TYPE_CHECKING, Any, TypedDict

from headrace.flow import streams
from headrace.flow.cluster import cluster_for
from headrace.flow.context import Context
from headrace.flow.errors import StepError, explain
from headrace.flow.middleware import Middleware, checked, in_use
from headrace.flow.names import UnknownNameError, numbered
from headrace.flow.nodes import Node, reported
from headrace.flow.rejects import rejects_for
from headrace.flow.state import RunState, Status, StepState
from headrace.flow.story import Story
from headrace.flow.streams import Deferred, Stream

if TYPE_CHECKING:
    from headrace.flow.base import Base

recorders: list[Callable[[], Middleware]] = []
"""What `record=` turns on. The package root fills this in, since the store is in a higher layer."""


class RunOptions(TypedDict, total=False):
    inputs: Mapping[str, Any] | None
    config: object
    record: bool | str
    middleware: Sequence[Middleware]
    rejects: str | PathLike[str] | None
    max_rejects: int | str | None
    resume: bool
    cluster: object


def new_context(step: Base, options: RunOptions) -> Context:
    """The context of a run that has all it needs."""
    for name in options.keys() - RunOptions.__annotations__.keys():
        raise UnknownNameError("option", name, RunOptions.__annotations__, "a run")
    record, config = options.get("record", False), options.get("config", ())
    given = map(checked, options.get("middleware", ()))
    context = Context(
        inputs=dict(options.get("inputs") or {}),
        config=tuple(config) if isinstance(config, list) or type(config) is tuple else (config,),
        run=RunState(record if isinstance(record, str) else step.name),
        middleware=[*(make() for make in recorders if record), *given],
        rejects=rejects_for(options.get("rejects"), options.get("max_rejects")),
        resume=options.get("resume", False),
        cluster=cluster_for(options.get("cluster")),
    )
    step.check_needs(context)
    return context


class Run:
    def __init__(self, step: Base, value: Any, context: Context) -> None:
        ordered = sorted(
            [*context.middleware, *in_use], key=lambda middleware: -middleware.priority
        )
        self.context = context.but(middleware=ordered, input=value)
        for inner in step.walk():
            for secret, mask in inner.secrets.items():
                context.secrets.setdefault(secret, mask)
        self._value, self._run, self._session = value, context.run, context.session
        self._session.keeps_results = any(inner.sees_context for inner in step.walk())
        self._node = Node(step, iter(_new_states(step, context)), context, outermost=True)

    def result(self, *, drained: bool = False) -> Any:
        """An iterator comes back lazy, and the run then lasts as long as it does."""
        with ExitStack() as running:
            running.enter_context(self._running())
            result = self._node.call(self.context, self._value)
            if isinstance(result, Deferred):
                with self._run.steps[-1].blamed():
                    return result.finished(self.context)
            if not streams.is_stream(result) or not self._session.streams:
                return result
            items = streams.synchronous(result, self.context)
            if drained:
                with self._run.steps[-1].blamed():
                    return streams.like(result, iter(list(items)), self.context)
            rest = self._rest(items, running.pop_all())
            next(rest)  # only a generator that has begun cleans up when it is dropped
            return streams.like(result, rest, self.context)

    def stream(self) -> Stream:
        last = self._node.parts if self._node.state is None else [self._node]
        for node in reversed(last):
            if not node.step.repeats or node.step.guards:
                break
            self._session.streamed.add(node)
        with self._running():
            result = self._node.call(self.context, self._value)
            with self._run.steps[-1].blamed():
                if isinstance(result, Deferred):
                    yield from result.streamed(self.context)
                elif streams.is_stream(result) or type(result) in (list, tuple, set, frozenset):
                    yield from streams.synchronous(result, self.context)
                else:
                    yield result

    def _rest(self, items: Iterator[Any], running: ExitStack) -> Stream:
        with running, self._run.steps[-1].blamed():
            yield None
            yield from items

    @contextmanager
    def _running(self) -> Iterator[None]:
        context, run = self.context, self._run
        run.inputs = {
            name: context.mask(str(value).lower() if isinstance(value, bool) else str(value))
            for name, value in context.inputs.items()
            if value is not None
        }
        run.start()
        around = ExitStack()
        try:
            for middleware in context.middleware:
                middleware.on_context(context)
                around.enter_context(middleware.around_run(run))
            self._session.is_open = True
            if context.cluster is not None:
                context.cluster.reach(context)
            try:
                yield
            finally:
                if context.rejects is not None:
                    context.rejects.flush(context)
            with run.steps[-1].blamed():
                context.settle_rejects()
        except GeneratorExit:  # the caller has all the elements that it wants
            self._end(Status.COMPLETED, close_streams=True)
            raise
        except BaseException as error:
            self._end_badly(error)
            raise
        else:
            self._end(Status.COMPLETED, close_streams=False)
        finally:
            around.close()

    def _end_badly(self, error: BaseException) -> None:
        mask = self.context.mask
        if isinstance(error, StepError):
            for one in error.errors:
                one.reason = mask(one.reason)
                one.args = (one.step, one.reason)
            self._session.record_failure(error, self.context)
            after = False
            for state in self._run.steps:
                if after and state.is_active and not state.repeated:
                    state.finish(Status.SKIPPED)
                after = after or state.name == error.step
        if isinstance(error, Exception | SystemExit):
            self._end(Status.FAILED, mask(explain(error)), close_streams=True)
        else:
            self._end(Status.CANCELLED, close_streams=True)

    def _end(self, status: Status, error: str | None = None, *, close_streams: bool) -> None:
        session = self._session
        for state in self._run.steps:
            if state.status is Status.PENDING:
                state.finish(Status.SKIPPED)
            elif state.is_active:
                state.finish(status if status is Status.COMPLETED else Status.CANCELLED)
        self.context.results.clear()
        # After a success the result may hold one. Those that it does not hold are closed already.
        for stream in reversed(list(session.streams)) if close_streams else ():
            with suppress(ValueError):  # it is running in a thread that a timeout left behind
                stream.close()
        session.is_open = False
        session.report_finished()
        self._run.finish(status, error)
        session.resources.close()  # last, since a checkpoint goes by the run's outcome


def call_chosen(step: Base, value: Any, context: Context) -> Any:
    """Steps of the same names share their states, so the history does not grow by element."""
    step.check_needs(context)
    with context.session.lock:
        context.chosen.append(None)
        turn = len(context.chosen)
        key = (context.state, *(inner.name for inner in reported(step)))
        states = context.session.once(key, lambda: _new_states(step, context))
        node = Node(step, iter(states), context, outermost=True)
        context.state.inner += [one for one in node.states if one not in context.state.inner]
    return node.call(context.but(branch=(*context.branch, f"call {turn}")), value)


def placed(step: Base, context: Context) -> Context:
    """A context that can run the step's parts, also for a table that has left its run."""
    if context.node and context.node.step is step:
        return context
    states = (StepState(inner.name) for inner in reported(step))
    node = Node(step, states, context)
    return context.but(node=node)


def _new_states(step: Base, context: Context) -> list[StepState]:
    known = context.run.steps
    plain = [one.name for one in reported(step)]
    names = numbered([*(state.name for state in known), *plain])[len(known) :]
    states = [StepState(name, story=Story(own)) for name, own in zip(names, plain, strict=True)]
    known += states
    return states
