"""Steps that run several others on one value, or on its parts."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar, overload

from headrace.flow import streams
from headrace.flow.base import Base
from headrace.flow.context import Context
from headrace.flow.crew import Crew
from headrace.flow.errors import StepError, UsageError, blame, excerpt
from headrace.flow.scope import Scope
from headrace.flow.state import StepState
from headrace.flow.step import Async, Plain, Step, as_step

X = TypeVar("X", bound=Any)
Y = TypeVar("Y", bound=Any)
Z = TypeVar("Z", bound=Any)
W = TypeVar("W", bound=Any)
V = TypeVar("V", bound=Any)
U = TypeVar("U", bound=Any)
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
E = TypeVar("E")
F = TypeVar("F")
G = TypeVar("G")
H = TypeVar("H")

Work: TypeAlias = Step[X, A] | Async[X, A] | Plain[X, A]
AnyWork: TypeAlias = Base | Callable[..., Any]


# fmt: off
@overload
def fanout(a: Work[X, A], b: Work[X, B], /, *, concurrent: bool = ...) -> Step[X, tuple[A, B]]: ...
@overload
def fanout(
    a: Work[X, A], b: Work[X, B], c: Work[X, C], /, *, concurrent: bool = ...
) -> Step[X, tuple[A, B, C]]: ...
@overload
def fanout(
    a: Work[X, A], b: Work[X, B], c: Work[X, C], d: Work[X, D], /, *, concurrent: bool = ...
) -> Step[X, tuple[A, B, C, D]]: ...
@overload
def fanout(
    a: Work[X, A], b: Work[X, B], c: Work[X, C], d: Work[X, D], e: Work[X, E], /,
    *, concurrent: bool = ...,
) -> Step[X, tuple[A, B, C, D, E]]: ...
@overload
def fanout(
    a: Work[X, A], b: Work[X, B], c: Work[X, C], d: Work[X, D], e: Work[X, E], f: Work[X, F], /,
    *, concurrent: bool = ...,
) -> Step[X, tuple[A, B, C, D, E, F]]: ...
@overload
def fanout(
    a: Work[X, A], b: Work[X, B], c: Work[X, C], d: Work[X, D], e: Work[X, E], f: Work[X, F],
    g: Work[X, G], /, *, concurrent: bool = ...,
) -> Step[X, tuple[A, B, C, D, E, F, G]]: ...
@overload
def fanout(
    a: Work[X, A], b: Work[X, B], c: Work[X, C], d: Work[X, D], e: Work[X, E], f: Work[X, F],
    g: Work[X, G], h: Work[X, H], /, *, concurrent: bool = ...,
) -> Step[X, tuple[A, B, C, D, E, F, G, H]]: ...
@overload
def fanout(*steps: Work[X, A], concurrent: bool = ...) -> Step[X, tuple[A, ...]]: ...
@overload
def fanout(*steps: AnyWork, concurrent: bool = ...) -> Step[Any, tuple[Any, ...]]: ...
# fmt: on
def fanout(*steps: Any, concurrent: bool = False) -> Step[Any, tuple[Any, ...]]:
    """Give each step the same input, and return a tuple of their results. A table is read once.

    >>> import headrace as hr
    >>> hr.fanout(min, max, len, concurrent=True).run([3, 1, 2])
    (1, 3, 3)
    """
    return _Fanout(steps_of("fanout", steps), concurrent)


# fmt: off
@overload
def split(
    a: Work[X, A], b: Work[Y, B], /, *, concurrent: bool = ...
) -> Step[tuple[X, Y], tuple[A, B]]: ...
@overload
def split(
    a: Work[X, A], b: Work[Y, B], c: Work[Z, C], /, *, concurrent: bool = ...
) -> Step[tuple[X, Y, Z], tuple[A, B, C]]: ...
@overload
def split(
    a: Work[X, A], b: Work[Y, B], c: Work[Z, C], d: Work[W, D], /, *, concurrent: bool = ...
) -> Step[tuple[X, Y, Z, W], tuple[A, B, C, D]]: ...
@overload
def split(
    a: Work[X, A], b: Work[Y, B], c: Work[Z, C], d: Work[W, D], e: Work[V, E], /,
    *, concurrent: bool = ...,
) -> Step[tuple[X, Y, Z, W, V], tuple[A, B, C, D, E]]: ...
@overload
def split(
    a: Work[X, A], b: Work[Y, B], c: Work[Z, C], d: Work[W, D], e: Work[V, E], f: Work[U, F], /,
    *, concurrent: bool = ...,
) -> Step[tuple[X, Y, Z, W, V, U], tuple[A, B, C, D, E, F]]: ...
@overload
def split(*steps: AnyWork, concurrent: bool = ...) -> Step[tuple[Any, ...], tuple[Any, ...]]: ...
# fmt: on
def split(*steps: Any, concurrent: bool = False) -> Step[Any, tuple[Any, ...]]:
    """Hand each step its part of a tuple, and return a tuple of their results.

    >>> import headrace as hr
    >>> hr.split(int, str.upper).run(("1", "a"))
    (1, 'A')
    """
    return _Split(steps_of("split", steps), concurrent)


@overload
def sequence(a: Work[X, Any], b: Work[X, B], /) -> Step[X, B]: ...
@overload
def sequence(a: Work[X, Any], b: Work[X, Any], c: Work[X, C], /) -> Step[X, C]: ...
@overload
def sequence(*steps: AnyWork) -> Step[Any, Any]: ...
def sequence(*steps: Any) -> Step[Any, Any]:
    """Run steps in order on the same input, and keep the last one's result.

    >>> import headrace as hr
    >>> hr.sequence(print, len).run("four")
    four
    4
    """
    return _Sequence(steps_of("sequence", steps))


def steps_of(owner: str, steps: Sequence[object]) -> tuple[Base, ...]:
    if not steps:
        raise UsageError(f"{owner} needs at least one step")
    return tuple(map(as_step, steps))


class _Fanout(Step[Any, tuple[Any, ...]]):
    layout = "side by side"

    def __init__(self, steps: Sequence[Base], concurrent: bool) -> None:
        self.parts, self.concurrent, self.takes = steps, concurrent, _table_if_any(steps)

    def apply(self, value: Any, context: Context) -> tuple[Any, ...]:
        values = copies(value, len(self.parts), context)
        return tuple(run_parts(values, context, concurrent=self.concurrent))


class _Split(Step[Any, tuple[Any, ...]]):
    layout = "side by side"

    def __init__(self, steps: Sequence[Base], concurrent: bool) -> None:
        self.parts, self.concurrent = steps, concurrent

    def apply(self, value: Any, context: Context) -> tuple[Any, ...]:
        if not isinstance(value, tuple | list) or len(value) != len(self.parts):
            raise UsageError(f"split needs a tuple of {len(self.parts)}, and got {excerpt(value)}")
        return tuple(run_parts(list(value), context, concurrent=self.concurrent))


class _Sequence(Step[Any, Any]):
    def __init__(self, steps: Sequence[Base]) -> None:
        self.parts, self.takes, self.gives = steps, _table_if_any(steps), steps[-1].gives

    def apply(self, value: Any, context: Context) -> Any:
        values = copies(value, len(self.parts), context)
        *earlier, last = context.parts
        try:
            for part in earlier:
                exhaust(part(values.pop()), context)
            return last(values.pop())
        except StepError as error:
            error.committed = _committed(context.state)
            raise


def _table_if_any(steps: Sequence[Base]) -> Any:
    """What they take. All get the same value, so one that needs a table settles it."""
    kinds = (step.takes for step in steps if isinstance(step.takes, type))
    return next((kind for kind in kinds if issubclass(kind, streams.Deferred)), Any)


def copies(value: Any, count: int, context: Context) -> list[Any]:
    """A table goes to disk first, or two loads into one file would wait for each other."""
    given = streams.Reusable(streams.finished(value, context), context, in_turn=False)
    return [given.copy() for _ in range(count)]


def exhaust(result: Any, context: Context) -> None:
    """Do the work of a lazy result that nobody is going to read."""
    if streams.is_stream(streams.finished(result, context)):
        deque(streams.synchronous(result, context), 0)


def run_parts(values: list[Any], context: Context, *, concurrent: bool) -> list[Any]:
    """Run each part on its value. `values` is emptied, so that a read copy can be freed."""

    def run(index: int) -> Any:
        value, values[index] = values[index], None
        return streams.finished(parts[index](value), inner)

    inner = context.but(scope=Scope(context.scope))
    parts, count = inner.parts, len(values)
    try:
        if not concurrent:
            return [run(index) for index in range(count)]
        crew = Crew(run, inner, lambda error, *_: blame(context.state.name, error))
        return list(crew.results(range(count), count, count + 1))
    except StepError as error:
        error.committed = _committed(context.state)
        raise


def _committed(state: StepState) -> list[str]:
    return [*state.committed, *(target for inner in state.inner for target in _committed(inner))]
