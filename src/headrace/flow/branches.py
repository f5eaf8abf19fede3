"""Steps that pick another: by a test, by the value's type, or by asking a function."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import NoneType
from typing import Any, Generic, get_origin, is_typeddict, overload

from headrace.flow.base import Base
from headrace.flow.calls import Call, options_of
from headrace.flow.context import Context
from headrace.flow.errors import UsageError, excerpt
from headrace.flow.shapes import A, AnyWork, B, C, D, W, Work, X, Y, Z
from headrace.flow.step import Async, Plain, Step, as_step
from headrace.flow.streams import Reusable


class When(Step[X, X | A], Generic[X, A]):
    """Cases that are tried in order. With no match and no `otherwise`, the value passes through.

    >>> import headrace as hr
    >>> sign = hr.when(lambda n: n < 0, lambda n: "-").when(lambda n: n > 0, lambda n: "+")
    >>> hr.each(sign).run([-5, 0, 5]), sign.otherwise(lambda n: "zero").run(0)
    (['-', 0, '+'], 'zero')
    """

    layout = "one of"
    description = ""
    takes = gives = Any

    def __init__(self) -> None:
        self.labels = ["otherwise"]

    @overload
    def when(self, test: Plain[X, object], step: Step[X, B] | Async[X, B]) -> When[X, A | B]: ...
    @overload
    def when(self, test: Plain[X, object], step: Plain[X, B]) -> When[X, A | B]: ...
    @overload
    def when(self, test: Plain[X, object], step: Base) -> When[X, Any]: ...
    def when(self, test: Callable[..., object], step: object) -> When[X, Any]:
        """Add a case."""
        calls = [*self.calls, Call(test)]
        labels = [*(call.name for call in calls), "otherwise"]
        parts = self._with(step)
        takes = next((one.takes for one in (calls[0], parts[0]) if one.takes is not Any), Any)
        return self._but(calls=calls, labels=labels, parts=parts, takes=takes)

    @overload
    def otherwise(self, step: Step[X, B] | Async[X, B]) -> Step[X, A | B]: ...
    @overload
    def otherwise(self, step: Plain[X, B]) -> Step[X, A | B]: ...
    @overload
    def otherwise(self, step: Base) -> Step[X, Any]: ...
    def otherwise(self, step: object) -> Step[X, Any]:
        """Add the step for a value that matches no case."""
        return self._but(parts=self._with(step))

    def _with(self, step: object) -> Sequence[Base]:
        if len(self.parts) > len(self.calls):
            raise UsageError("otherwise comes last: nothing after it could be reached")
        return (*self.parts, as_step(step))

    def apply(self, value: X, context: Context) -> Any:
        given = Reusable(value, context)
        passed = (n for n, test in enumerate(self.calls) if test(context, given.copy()))
        chosen = next(passed, len(self.calls))
        return context.parts[chosen](given.last()) if chosen < len(self.parts) else given.last()


@overload
def when(test: Plain[X, object], step: Step[X, A] | Async[X, A]) -> When[X, A]: ...
@overload
def when(test: Plain[X, object], step: Plain[X, A]) -> When[X, A]: ...
@overload
def when(test: Callable[..., object], step: AnyWork) -> When[Any, Any]: ...
def when(test: Callable[..., object], step: Any) -> When[Any, Any]:
    """Run a step if a test of the value is true. Go on with `.when` and `.otherwise`.

    >>> import headrace as hr
    >>> hr.each(hr.when(str.isdigit, int)).run(["1", "x"])
    [1, 'x']
    """
    cases: When[Any, Any] = When()
    return cases.when(test, step)


# fmt: off
@overload
def route(a: Work[X, A], b: Work[Y, B], /) -> Step[X | Y, A | B]: ...
@overload
def route(a: Work[X, A], b: Work[Y, B], c: Work[Z, C], /) -> Step[X | Y | Z, A | B | C]: ...
@overload
def route(
    a: Work[X, A], b: Work[Y, B], c: Work[Z, C], d: Work[W, D], /
) -> Step[X | Y | Z | W, A | B | C | D]: ...
@overload
def route(a: Work[Any, A], /, *, otherwise: Work[Any, D]) -> Step[Any, A | D]: ...
@overload
def route(
    a: Work[Any, A], b: Work[Any, B], /, *, otherwise: Work[Any, D]
) -> Step[Any, A | B | D]: ...
@overload
def route(
    a: Work[Any, A], b: Work[Any, B], c: Work[Any, C], /, *, otherwise: Work[Any, D]
) -> Step[Any, A | B | C | D]: ...
@overload
def route(
    *cases: AnyWork | Mapping[Any, AnyWork], otherwise: AnyWork | None = None
) -> Step[Any, Any]: ...
# fmt: on
def route(
    *cases: AnyWork | Mapping[Any, AnyWork], otherwise: AnyWork | None = None
) -> Step[Any, Any]:
    """Pick a step by the value's type: the nearest among its classes.

    A case is a mapping from types to steps, or a step whose annotation gives its type.

    >>> import headrace as hr
    >>> def shout(text: str) -> str:
    ...     return text.upper()
    >>> hr.each(hr.route(shout, {int | float: abs}, otherwise=repr)).run(["a", -1, None])
    ['A', 1, 'None']
    """
    pairs: list[tuple[Any, Base]] = []
    for case in cases:
        if isinstance(case, Mapping):
            pairs += [(kind, as_step(step)) for kind, step in case.items()]
        else:
            pairs.append(((step := as_step(case)).takes, step))
    if not pairs:
        raise UsageError("route needs at least one case")
    return _Route([*pairs, *([] if otherwise is None else [(object, as_step(otherwise))])])


class _Route(Step[Any, Any]):
    layout = "one of"

    def __init__(self, pairs: Sequence[tuple[Any, Base]]) -> None:
        self.parts = [step for _, step in pairs]
        self._positions: dict[type, int] = {}
        kinds = [_classes(hint, step) for hint, step in pairs]
        self.labels = [" | ".join(kind.__name__ for kind in some) for some in kinds]
        for position, some in enumerate(kinds):
            for kind in some:
                if self._positions.setdefault(kind, position) != position:
                    raise UsageError(f"route has two steps for {kind.__name__}")

    def apply(self, value: Any, context: Context) -> Any:
        fitting = [kind for kind in self._positions if isinstance(value, kind)]
        if not fitting:
            raise UsageError(
                f"no route for {excerpt(value)}, a {type(value).__name__}. "
                f"There are routes for {', '.join(self.labels)}"
            )
        # An abstract class such as Mapping is not among the bases, and ranks just above object.
        order = [*type(value).__mro__[:-1], *fitting]
        nearest = [k for k in fitting if not any(o is not k and issubclass(o, k) for o in fitting)]
        return context.parts[self._positions[min(nearest or fitting, key=order.index)]](value)


def _classes(hint: Any, step: Base) -> list[type]:
    options = hint if isinstance(hint, tuple) else options_of(hint)
    kinds: list[Any] = [NoneType if one is None else get_origin(one) or one for one in options]
    if not all(isinstance(kind, type) and kind is not Any for kind in kinds):
        raise UsageError(
            f"route cannot tell which class {step.name} is for. Annotate its parameter with one, "
            f"or write {{SomeClass: {step.name}}}"
        )
    return [dict if is_typeddict(kind) else kind for kind in kinds]


@overload
def choose(chooser: Async[X, Step[X, A]]) -> Step[X, A]: ...
@overload
def choose(chooser: Plain[X, Step[X, A] | Async[X, A] | Plain[X, A]]) -> Step[X, A]: ...
@overload
def choose(chooser: Plain[X, Any]) -> Step[X, Any]: ...
def choose(chooser: Callable[..., Any]) -> Step[Any, Any]:
    """Ask a function at run time for the next step, and run that on the same value.

    >>> import headrace as hr
    >>> hr.each(hr.choose(lambda text: float if "." in text else int)).run(["1", "1.5"])
    [1, 1.5]
    """
    return _Choose(Call(chooser))


class _Choose(Step[Any, Any]):
    commits = True  # the step that it picks may

    def __init__(self, call: Call) -> None:
        self.calls, self.takes = [call], call.takes
        self.name, self.description = call.name, call.description

    @property
    def sees_context(self) -> bool:
        return True  # the step that it picks may

    def apply(self, value: Any, context: Context) -> Any:
        given = Reusable(value, context)
        return context.call(self.calls[0](context, given.copy()), given.last())
