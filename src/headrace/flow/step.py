"""Steps, and the two ways to make one: from a function and by `>>`."""

# Overloads go from the narrow to the wide. mypy does not see that only the last take no value.
# mypy: disable-error-code="overload-overlap, overload-cannot-match"

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterable, Iterator
from contextlib import suppress
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    Protocol,
    TypeAlias,
    TypedDict,
    TypeVar,
    Unpack,
    get_args,
    get_origin,
    overload,
)

from headrace.flow.base import Base
from headrace.flow.calls import Call, is_config
from headrace.flow.context import Context
from headrace.flow.errors import UsageError, excerpt
from headrace.flow.interpreter import Run, RunOptions, new_context
from headrace.flow.streams import Deferred

if TYPE_CHECKING:
    from headrace.flow.each_types import Each
    from headrace.flow.outcomes import Attempt, Handle

In = TypeVar("In", contravariant=True)
Out = TypeVar("Out", covariant=True)
# Without a bound, pyright lets a lambda do nothing with its parameter.
X = TypeVar("X", bound=Any)
A = TypeVar("A", bound=Any)
B = TypeVar("B")
D = TypeVar("D", bound=Deferred)

# The second form allows for the context and configuration. mypy needs the first for a lambda.
Plain: TypeAlias = Callable[[A], B] | Callable[Concatenate[A, ...], B]
Async: TypeAlias = Plain[A, Coroutine[Any, Any, B]]


class Step(Base, Generic[In, Out]):
    """An immutable description of work. Subclasses override `apply` and keep no state in it.

    >>> import headrace as hr
    >>> (hr.step(str.strip) >> int >> abs).run(" -4 ")
    4
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" not in vars(cls):
            cls.name = cls.__name__.strip("_").lower()
        if "description" not in vars(cls):
            cls.description = (cls.__doc__ or "").strip().partition("\n")[0]
        for base in vars(cls).get("__orig_bases__", ()):
            if get_origin(base) is Step:
                cls.takes, cls.gives = (
                    Any if isinstance(a, TypeVar) else a for a in get_args(base)
                )

    def apply(self, value: In, context: Context) -> Out:
        raise NotImplementedError(f"{type(self).__name__} must override apply(value, context)")

    @overload
    def __rshift__(self, other: Through) -> Step[In, Out]: ...
    @overload
    def __rshift__(self, other: Step[Out, B]) -> Step[In, B]: ...
    @overload
    def __rshift__(self: Step[X, list[A]], other: Each[A, B]) -> Step[X, list[B]]: ...
    @overload
    def __rshift__(self: Step[X, tuple[A, ...]], other: Each[A, B]) -> Step[X, tuple[B, ...]]: ...
    @overload
    def __rshift__(self: Step[X, set[A]], other: Each[A, B]) -> Step[X, set[B]]: ...
    @overload
    def __rshift__(self: Step[X, frozenset[A]], other: Each[A, B]) -> Step[X, frozenset[B]]: ...
    @overload
    def __rshift__(self: Step[X, Iterator[A]], other: Each[A, B]) -> Step[X, Iterator[B]]: ...
    @overload
    def __rshift__(
        self: Step[X, AsyncIterator[A]], other: Each[A, B]
    ) -> Step[X, AsyncIterator[B]]: ...
    @overload
    def __rshift__(self: Step[X, D], other: Each[Any, Any]) -> Step[X, D]: ...
    @overload
    def __rshift__(self: Step[X, Iterable[A]], other: Each[A, B]) -> Step[X, list[B]]: ...
    @overload
    def __rshift__(self, other: Async[Out, B]) -> Step[In, B]: ...
    @overload
    def __rshift__(self, other: Plain[Out, B]) -> Step[In, B]: ...
    def __rshift__(self, other: Any) -> Step[Any, Any]:
        return Chain(self, as_step(other))

    def __rrshift__(
        self, other: Callable[Concatenate[A, ...], In | Coroutine[Any, Any, In]]
    ) -> Step[A, Out]:
        return Chain(as_step(other), self)

    def run(self, value: In | None = None, **options: Unpack[RunOptions]) -> Out:
        """Do all the work and return the result. An iterator comes back lazy.

        `inputs` are the values of `$name` in SQL, and `config` is what functions ask for by type.
        `record=True` keeps the run in the history, and a string does so under that name.
        `middleware` watches the run.

        >>> import headrace as hr
        >>> hr.step(len).run("four")
        4
        """
        result: Out = self._prepared(value, options).result()
        return result

    async def run_async(self, value: In | None = None, **options: Unpack[RunOptions]) -> Out:
        """Like `run`, without blocking the caller's event loop, on which async functions run.

        >>> import asyncio, headrace as hr
        >>> asyncio.run(hr.step(len).run_async("four"))
        4
        """
        from headrace.flow.loop import in_thread

        run = self._prepared(value, options)
        result: Out = await in_thread(run.result, run.context)
        return result

    def attempt(self, value: In | None = None, **options: Unpack[RunOptions]) -> Attempt[Out]:
        """Like `run`, but a failure is returned, with the trace of the steps.

        >>> import headrace as hr
        >>> outcome = hr.step(int).attempt("x")
        >>> outcome.ok, outcome.error.step
        (False, 'int')
        """
        from headrace.flow.outcomes import Attempt

        return Attempt.at(self._prepared(value, options))

    def start(self, value: In | None = None, **options: Unpack[RunOptions]) -> Handle[Out]:
        """Run in the background, and return a handle on the run.

        >>> import headrace as hr
        >>> hr.step(len).start("four").result()
        4
        """
        from headrace.flow.outcomes import Handle

        return Handle(self._prepared(value, options))

    @overload
    def stream(
        self: Step[X, list[A] | set[A] | tuple[A, ...] | Iterator[A] | AsyncIterator[A]],
        value: X | None = None,
        **options: Unpack[RunOptions],
    ) -> Generator[A, None, None]: ...
    @overload
    def stream(
        self, value: In | None = None, **options: Unpack[RunOptions]
    ) -> Generator[Any, None, None]: ...
    def stream(
        self, value: Any = None, **options: Unpack[RunOptions]
    ) -> Generator[Any, None, None]:
        """Yield the result's elements, or a table's rows, as they come. Closing it ends the run.

        >>> import headrace as hr
        >>> next(hr.each(int).stream(["1", "never reached"]))
        1
        """
        return self._prepared(value, options).stream()

    def _prepared(self, value: Any, options: RunOptions) -> Run:
        return Run(self, value, new_context(self, options))


class Through(Step[Any, Any]):
    """One that hands on the kind of value that it gets, so that type checkers follow past it."""

    if TYPE_CHECKING:

        def run(self, value: B | None = None, **options: Unpack[RunOptions]) -> B: ...


class Chain(Step[Any, Any]):
    """Steps in a row, each fed the result of the one before."""

    has_state = False

    def __init__(self, *steps: Base) -> None:
        self.parts = tuple(
            part for link in steps for part in ([link] if link.has_state else link.parts)
        )
        self.name = " >> ".join(part.name for part in self.parts)
        self.takes, self.gives = self.parts[0].takes, self.parts[-1].gives

    def apply(self, value: Any, context: Context) -> Any:
        for part in context.parts:
            value = part(value)
        return value


class Function(Step[Any, Any]):
    """A plain function, sync or async."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.call = call = Call(function)
        self.calls, self.name, self.description = [call], call.name, call.description
        self.takes, self.gives = call.takes, call.gives

    def apply(self, value: Any, context: Context) -> Any:
        if value is None and context.config and not context.element and is_config(self.takes):
            with suppress(UsageError):  # a source has no value, so it may begin with configuration
                value = context.get(self.takes)
        return self.call(context, value)


def as_step(work: object) -> Step[Any, Any]:
    if isinstance(work, Step):
        return work
    if isinstance(work, type) and issubclass(work, Step):
        raise TypeError(f"{work.__name__} is a class of steps. Make one: {work.__name__}()")
    if callable(work):
        return Function(work)
    raise TypeError(f"expected a step or a function, got {excerpt(work)}")


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Async[A, B], /) -> Step[A, B]: ...
    @overload
    def __call__(self, function: Plain[A, B], /) -> Step[A, B]: ...
    @overload
    def __call__(self, function: Callable[..., Coroutine[Any, Any, B]], /) -> Step[None, B]: ...
    @overload
    def __call__(self, function: Callable[..., B], /) -> Step[None, B]: ...


class _Naming(TypedDict, total=False):
    name: str | None
    description: str | None


@overload
def step(function: Async[A, B], **naming: Unpack[_Naming]) -> Step[A, B]: ...
@overload
def step(function: Plain[A, B], **naming: Unpack[_Naming]) -> Step[A, B]: ...
@overload
def step(
    function: Callable[..., Coroutine[Any, Any, B]], **naming: Unpack[_Naming]
) -> Step[None, B]: ...
@overload
def step(function: Callable[..., B], **naming: Unpack[_Naming]) -> Step[None, B]: ...
@overload
def step(**naming: Unpack[_Naming]) -> _Decorator: ...
def step(
    function: Callable[..., Any] | None = None,
    *,
    name: str | None = None,
    description: str | None = None,
) -> Any:
    """Make a step of a function, sync or async. Works as a decorator, bare or with a name.

    >>> import headrace as hr
    >>> @hr.step(name="double")
    ... def twice(number: int) -> int:
    ...     return 2 * number
    >>> twice.name, twice.run(21)
    ('double', 42)
    """
    if function is None:
        return lambda decorated: step(decorated, name=name, description=description)
    made = as_step(function)
    if name is None and description is None:
        return made
    return made.named(made.name if name is None else name, description)
