"""Stages, the work that they start in the background, and pipelines of stages."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, overload

from headrace.flow import streams
from headrace.flow.base import Base, checked_name
from headrace.flow.context import Context
from headrace.flow.each import each
from headrace.flow.errors import UsageError, excerpt
from headrace.flow.nodes import with_jobs_awaited
from headrace.flow.scope import Job
from headrace.flow.shapes import AnyWork, Work, copies, exhaust, run_parts, steps_of
from headrace.flow.state import now
from headrace.flow.step import Step, as_step

if TYPE_CHECKING:
    from headrace.flow.guards import Guard

X = TypeVar("X", bound=Any)
A = TypeVar("A", bound=Any)
B = TypeVar("B")
C = TypeVar("C")
Processed = TypeVar("Processed", covariant=True)
Converted = TypeVar("Converted", covariant=True)


@dataclass(frozen=True, kw_only=True)
class Task(Generic[Processed, Converted]):
    """What a stage did.

    >>> import headrace as hr
    >>> task = hr.stage("tidy", sorted).run([2, 1])
    >>> task.name, task.processed, task.converted, task.seconds >= 0
    ('tidy', [1, 2], [1, 2], True)
    """

    id: str
    name: str
    started_at: datetime
    finished_at: datetime
    processed: Processed
    """What the last processor returned."""
    converted: Converted
    """Its items after `convert`."""

    @property
    def seconds(self) -> float:
        return (self.finished_at - self.started_at).total_seconds()


@overload
def stage(name: str, a: Work[X, A], /) -> Step[X, Task[A, A]]: ...
@overload
def stage(name: str, a: Work[X, A], b: Work[A, B], /) -> Step[X, Task[B, B]]: ...
@overload
def stage(
    name: str, a: Work[X, list[A]], /, *, convert: Work[A, C], concurrency: int = ...
) -> Step[X, Task[list[A], list[C]]]: ...
@overload
def stage(
    name: str, *processors: AnyWork, convert: AnyWork | None = ..., concurrency: int = ...
) -> Step[Any, Task[Any, Any]]: ...
def stage(
    name: str, *processors: Any, convert: Any = None, concurrency: int = 8
) -> Step[Any, Task[Any, Any]]:
    """Feed each processor's output to the next, then `convert` the items, several at a time.

    >>> import headrace as hr
    >>> task = hr.stage("words", str.strip, str.split, convert=len).run(" one three ")
    >>> task.processed, task.converted
    (['one', 'three'], [3, 5])
    """
    converter = [] if convert is None else [each(convert, concurrency=concurrency)]
    steps = steps_of(f"stage {checked_name(name)!r}", [*processors, *converter])
    return _Stage(name, steps, bool(converter))


def background(step: AnyWork) -> Step[Any, Any]:
    """Start a step on a shallow copy of the value, and hand the value on at once.

    The stage around it, or else the run, waits for it, and fails if it does.

    >>> import headrace as hr
    >>> seen = []
    >>> hr.stage("clear", hr.background(seen.extend), list.clear).run([1, 2]).name, seen
    ('clear', [1, 2])
    """
    return _Background(as_step(step))


def pipeline(
    name: str, *stages: Step[Any, Task[Any, Any]], concurrent: bool = False
) -> Step[Any, list[Task[Any, Any]]]:
    """Feed each stage's `processed` to the next, or with `concurrent` give each the input.

    The result lists the stages' tasks as the stages were written.

    >>> import headrace as hr
    >>> words = hr.pipeline("words", hr.stage("split", str.split), hr.stage("order", sorted))
    >>> [task.processed for task in words.run("b a")]
    [['b', 'a'], ['a', 'b']]
    """
    steps = steps_of(f"pipeline {checked_name(name)!r}", stages)
    for step in steps:
        if step.gives not in (Any, Task) and getattr(step.gives, "__origin__", None) is not Task:
            raise UsageError(f"a pipeline is made of stages, and {step.name} is none")
    return (_SideBySide if concurrent else _Pipeline)(name, steps)


class _Stage(Step[Any, Task[Any, Any]]):
    def __init__(self, name: str, steps: Sequence[Base], converts: bool) -> None:
        self.name, self.parts, self._converts = name, steps, converts
        self.takes = steps[0].takes

    def apply(self, value: Any, context: Context) -> Task[Any, Any]:
        def work(value: Any, context: Context) -> tuple[Any, Any]:
            parts = list(context.parts)
            convert = parts.pop() if self._converts else lambda items: items
            for part in parts:
                value = part(value)
            processed = _whole(value, context)
            return processed, _whole(convert(processed), context)

        started = now()
        processed, converted = with_jobs_awaited(work, value, context)
        return Task(
            id=os.urandom(6).hex(),
            name=self.name,
            started_at=started,
            finished_at=now(),
            processed=processed,
            converted=converted,
        )


def _whole(value: Any, context: Context) -> Any:
    """A task is read more than once, so it holds no iterator and no unread table."""
    if streams.is_stream(value):
        return list(streams.synchronous(value, context))
    return streams.finished(value, context)


class _Background(Step[Any, Any]):
    layout = "aside"
    starts_job = True

    def __init__(self, step: Base) -> None:
        self.parts = (step,)

    def _guarded(self, guard: Guard) -> Self:
        return self._but(parts=(self.parts[0]._guarded(guard),))

    def apply(self, value: Any, context: Context) -> Any:
        if streams.is_stream(value) or isinstance(value, streams.Deferred):
            snapshot, value = copies(value, 2, context)
        else:
            snapshot = copy.copy(value)
        given, (part,) = [snapshot], context.parts

        def work() -> None:
            with context.state.blamed():
                exhaust(part(given.pop()), context)

        assert context.background is not None
        context.background.append(Job(work, "headrace-background"))
        return value


class _Pipeline(Step[Any, list[Task[Any, Any]]]):
    def __init__(self, name: str, stages: Sequence[Base]) -> None:
        self.name, self.parts = name, stages

    def apply(self, value: Any, context: Context) -> list[Task[Any, Any]]:
        tasks: list[Task[Any, Any]] = []
        for part in context.parts:
            tasks += _tasks([part(tasks[-1].processed if tasks else value)])
        return tasks


class _SideBySide(_Pipeline):
    layout = "side by side"

    def apply(self, value: Any, context: Context) -> list[Task[Any, Any]]:
        values = copies(value, len(self.parts), context)
        return _tasks(run_parts(values, context, concurrent=True))


def _tasks(results: Iterable[Any]) -> list[Task[Any, Any]]:
    for result in results:
        if not isinstance(result, Task):
            raise UsageError(f"a pipeline is made of stages, and one returned {excerpt(result)}")
    return list(results)
