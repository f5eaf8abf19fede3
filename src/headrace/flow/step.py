"""Steps, and the two ways to make one: from a function and by `>>`."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Generic, Self, TypeVar, get_args, get_origin, overload

from headrace.flow import interpreter
from headrace.flow.context import Context
from headrace.flow.errors import UsageError, excerpt
from headrace.flow.middleware import Middleware
from headrace.flow.names import require
from headrace.flow.state import RunState

In = TypeVar("In", contravariant=True)
Out = TypeVar("Out", covariant=True)
A = TypeVar("A")
B = TypeVar("B")


class Step(Generic[In, Out]):
    """An immutable description of work. Subclasses override `apply` and keep no state in it.

    >>> import headrace as hr
    >>> (hr.step(str.strip) >> int >> abs).run(" -4 ")
    4
    """

    name: str = "step"
    parts: Sequence[Step[Any, Any]] = ()
    """The steps inside this one, which `apply` runs through `context.parts`."""
    takes: Any = Any
    gives: Any = Any
    """The types of its value and of its result. A subclass gets them from its generic base."""
    needs: Collection[str] = ()
    """The names of the run's inputs that it cannot do without."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" not in vars(cls):
            cls.name = cls.__name__.strip("_").lower()
        for base in vars(cls).get("__orig_bases__", ()):
            if get_origin(base) is Step:
                cls.takes, cls.gives = (
                    Any if isinstance(a, TypeVar) else a for a in get_args(base)
                )

    def apply(self, value: In, context: Context) -> Out:
        raise NotImplementedError(f"{type(self).__name__} must override apply(value, context)")

    @property
    def steps(self) -> Sequence[Step[Any, Any]]:
        """The steps that a run reports on, in order."""
        return [self, *(inner for part in self.parts for inner in part.steps)]

    def named(self, name: str) -> Self:
        """The same step under the name that errors and history should use."""
        if not name.strip():
            raise UsageError("a step's name cannot be blank")
        renamed = copy.copy(self)
        renamed.name = name
        return renamed

    @overload
    def __rshift__(self, other: Step[Out, B]) -> Step[In, B]: ...
    @overload
    def __rshift__(self, other: Callable[[Out], B]) -> Step[In, B]: ...
    @overload
    def __rshift__(self, other: Callable[[Out, Context], B]) -> Step[In, B]: ...
    def __rshift__(self, other: Any) -> Step[In, Any]:
        return Chain(self, as_step(other))

    def __rrshift__(self, other: Callable[[A], In]) -> Step[A, Out]:
        return Chain(as_step(other), self)

    def run(
        self,
        value: In | None = None,
        *,
        inputs: Mapping[str, Any] | None = None,
        record: bool | str = False,
        middleware: Sequence[Middleware] = (),
    ) -> Out:
        """Do all the work and return the result.

        `inputs` are the values of `$name` in SQL. `record=True` keeps the run in the history,
        and a string does so under that name.
        """
        self.check_inputs(inputs or {})
        recorders = [make() for make in interpreter.recorders if record]
        context = Context(
            inputs=dict(inputs or {}),
            run=RunState(record if isinstance(record, str) else self.name),
            middleware=[*recorders, *middleware],
        )
        result: Out = interpreter.interpret(self, value, context)
        return result

    def check_inputs(self, names: Collection[str]) -> None:
        for inner in self.steps:
            for name in inner.needs:
                require(name, names, "input", "this run")

    def __repr__(self) -> str:
        return f"<Step {self.name}>"


class Chain(Step[Any, Any]):
    """Steps in a row, each fed the result of the one before."""

    def __init__(self, *steps: Step[Any, Any]) -> None:
        self.parts = tuple(
            part for link in steps for part in (link.parts if isinstance(link, Chain) else [link])
        )
        self.name = " >> ".join(part.name for part in self.parts)

    @property
    def steps(self) -> Sequence[Step[Any, Any]]:
        return super().steps[1:]

    def apply(self, value: Any, context: Context) -> Any:
        for part in context.parts:
            value = part(value)
        return value


class Function(Step[Any, Any]):
    """A plain function. It gets the value, and the `Context` if a parameter has that type."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name = getattr(function, "__name__", type(function).__name__)
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:  # some built-ins, such as int, have no signature
            parameters = [inspect.Parameter("value", inspect.Parameter.POSITIONAL_ONLY)]
        self._context_names = [p.name for p in parameters if _is_context(p.annotation)]
        self._takes_value = len(parameters) > len(self._context_names)

    def apply(self, value: Any, context: Context) -> Any:
        arguments = [value] if self._takes_value else []
        return self.function(*arguments, **dict.fromkeys(self._context_names, context))


def _is_context(annotation: object) -> bool:
    postponed = isinstance(annotation, str) and annotation.rpartition(".")[2] == "Context"
    return postponed or annotation is Context


def as_step(work: object) -> Step[Any, Any]:
    if isinstance(work, Step):
        return work
    if callable(work):
        return Function(work)
    raise TypeError(f"expected a step or a function, got {excerpt(work)}")


@overload
def step(function: Callable[[A], B], *, name: str | None = None) -> Step[A, B]: ...
@overload
def step(function: Callable[[A, Context], B], *, name: str | None = None) -> Step[A, B]: ...
@overload
def step(function: Callable[[], B], *, name: str | None = None) -> Step[None, B]: ...
@overload
def step(*, name: str | None = None) -> Callable[[Callable[[A], B]], Step[A, B]]: ...
def step(function: Callable[..., Any] | None = None, *, name: str | None = None) -> Any:
    """Make a step of a function. Works as a decorator, bare or with a name.

    >>> import headrace as hr
    >>> @hr.step(name="double")
    ... def twice(number: int) -> int:
    ...     return 2 * number
    >>> twice.name, twice.run(21)
    ('double', 42)
    """
    if function is None:
        return lambda decorated: step(decorated, name=name)
    made = as_step(function)
    return made if name is None else made.named(name)
