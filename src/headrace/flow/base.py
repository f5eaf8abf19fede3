"""What every step has, whatever its types: a name, parts, needs and guards."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypeAlias

from headrace.flow.calls import Call
from headrace.flow.context import Context
from headrace.flow.errors import UsageError, excerpt
from headrace.flow.names import require

if TYPE_CHECKING:
    from headrace.flow.guards import Guard

Errors: TypeAlias = (
    type[Exception] | tuple[type[Exception], ...] | Callable[[Exception], object] | None
)
Test: TypeAlias = Callable[..., object]
Checks: TypeAlias = Test | Sequence[Test] | Mapping[str, Test]


class Base:
    name: str = "step"
    description: str = ""
    parts: Sequence[Base] = ()
    """The steps inside this one, which `apply` runs through `context.parts`."""
    takes: Any = Any
    gives: Any = Any
    """The types of its value and of its result. A subclass gets them from its generic base."""
    needs: Collection[str] = ()
    """The names of the run's inputs that it cannot do without."""
    needs_config: Collection[type] = ()
    """The types of configuration that it cannot do without."""
    secrets: Mapping[str, str] = {}
    """Those among its options, each with its mask. One of the run's inputs may have given them."""
    layout: ClassVar[Literal["in a row", "side by side", "one of", "aside", "feeding"]] = "in a row"
    labels: Sequence[str] = ()
    """How a drawing arranges the parts, and what it writes on the way to each."""

    # The rest tells the interpreter how to treat the step.
    guards: Sequence[Guard] = ()
    calls: Sequence[Call] = ()
    has_state = True
    repeats = False
    stands_for_part = False
    starts_job = False
    commits = False
    replaces = False

    def apply(self, value: Any, context: Context) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must override apply(value, context)")

    @property
    def heading(self) -> str:
        """What a drawing calls it."""
        return self.name

    @property
    def fallbacks(self) -> Sequence[Base]:
        return [guard.fallback for guard in self.guards if guard.fallback]

    def walk(self) -> Iterator[Base]:
        """This step and all those inside it."""
        yield self
        for inner in (*self.parts, *self.fallbacks):
            yield from inner.walk()

    @property
    def steps(self) -> Sequence[Base]:
        """The leaves in order, each with its `name`, `description`, `takes` and `gives`.

        >>> import headrace as hr
        >>> def half(number: int) -> float:
        ...     "Divide by two."
        ...     return number / 2
        >>> leaf = (hr.step(sorted) >> hr.each(half)).steps[1]
        >>> leaf.name, leaf.description, leaf.takes, leaf.gives
        ('half', 'Divide by two.', <class 'int'>, <class 'float'>)
        """
        return [inner for inner in self.walk() if not inner.parts]

    def graph(self, format: Literal["mermaid", "dot"] = "mermaid") -> str:
        """Draw the steps, without running them.

        >>> import headrace as hr
        >>> print((hr.step(sorted) >> len).graph())
        flowchart TD
          n1["sorted"]
          n2["len"]
          n1 --> n2
        """
        from headrace.flow.drawing import draw

        return draw(self, format)

    def _all_calls(self) -> list[Call]:
        return [*self.calls, *(call for guard in self.guards for call in guard.calls)]

    @property
    def is_users(self) -> bool:
        return not type(self).__module__.startswith("headrace.")

    @property
    def sees_context(self) -> bool:
        return self.is_users or any(call.sees_context for call in self._all_calls())

    def check_inputs(self, names: Collection[str]) -> None:
        for name in self.needs:
            require(name, names, "input", "this run")
        for inner in (*self.parts, *self.fallbacks):
            inner.check_inputs(names)

    def check_needs(self, context: Context) -> None:
        self.check_inputs(context.inputs)
        problems = []
        for inner in self.walk():
            asked = [kind for call in inner._all_calls() for kind in call.needs_config]
            for kind in (*inner.needs_config, *asked):
                try:
                    context.get(kind)
                except UsageError as error:
                    problems.append(f"step {inner.name!r} needs configuration: {error}")
        if problems:
            raise UsageError("\n".join(dict.fromkeys(problems)))

    def _but(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def _guarded(self, guard: Guard) -> Self:
        return self._but(guards=(*self.guards, guard), has_state=True)

    def named(self, name: str, description: str | None = None) -> Self:
        """The same step under the name that errors and history should use.

        >>> import headrace as hr
        >>> hr.step(abs).named("size").name
        'size'
        """
        described = self.description if description is None else description
        return self._but(name=checked_name(name), description=described, has_state=True)

    def retry(
        self,
        attempts: int = 3,
        *,
        on: Errors = None,
        delay: float = 0.1,
        backoff: float = 2.0,
        max_delay: float = 30.0,
        jitter: float = 0.5,
    ) -> Self:
        """Try up to `attempts` times in all. On `each`, this is for one element.

        The waits start at `delay` seconds and grow by `backoff` up to `max_delay`. Each is cut by
        a random share of up to `jitter`. `on` is a class of error, several, or a test of one.

        >>> import headrace as hr
        >>> def flaky(value, context: hr.Context):
        ...     if context.attempt < 3:
        ...         raise ConnectionError
        ...     return value
        >>> hr.step(flaky).retry(3, on=ConnectionError, delay=0).run("made it")
        'made it'
        """
        return self._guarded(_guards().Retry(attempts, on, delay, backoff, max_delay, jitter))

    def timeout(self, seconds: float) -> Self:
        """Fail with `TimeoutError` after this long. On `each`, this is for one element.

        >>> import asyncio, headrace as hr
        >>> print(hr.step(asyncio.sleep).timeout(0.01).attempt(60).error)
        step 'sleep' failed: TimeoutError: not done after 0.01 s
        """
        return self._guarded(_guards().Timeout(seconds))

    def recover(self, handler: Callable[..., Any], *, on: Errors = None) -> Self:
        """Turn an error into a result. `handler` gets the error, and the input if it takes two.

        >>> import headrace as hr
        >>> hr.each(hr.step(int).recover(lambda error: -1, on=ValueError)).run(["7", "x"])
        [7, -1]
        """
        return self._guarded(_guards().Recover(handler, on))

    def or_else(self, other: Base | Callable[..., Any], *, on: Errors = None) -> Self:
        """If this step fails, run another on the same input.

        >>> import headrace as hr
        >>> hr.step(int).or_else(float).run("2.5")
        2.5
        """
        return self._guarded(_guards().OrElse(other, on, len(self.fallbacks)))

    def tap(self, function: Callable[..., object]) -> Self:
        """Show each result to a function, and hand it on unchanged.

        >>> import headrace as hr
        >>> (hr.step(abs).tap(print) >> str).run(-3)
        3
        '3'
        """
        return self._guarded(_guards().Observe(function, with_input=False))

    def on_finished(self, function: Callable[..., object]) -> Self:
        """After a success, call a function with the step's input and its output.

        >>> import headrace as hr
        >>> _ = hr.step(abs).on_finished(lambda given, result: print(given, result)).run(-3)
        -3 3
        """
        return self._guarded(_guards().Observe(function, with_input=True))

    def ensure(
        self, output: Checks = (), *, input: Checks = (), both: Checks = (), warn: bool = False
    ) -> Self:
        """Check the result, the input, or `both` together. One error lists all that fail.

        Each is a function, a list of them, or a mapping from a description to one. With `warn`,
        a failure is logged and counted, and the run goes on.

        >>> import headrace as hr
        >>> checked = hr.step(sorted).ensure(input=len, both=lambda a, b: len(a) == len(b))
        >>> print(checked.attempt([]).error)
        step 'sorted' failed: input [] fails the check 'len'
        """
        return self._guarded(_guards().Ensure(input, output, both, warn))

    def __repr__(self) -> str:
        return f"<Step {self.name}>"


def checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise UsageError(f"a name must be text, not {excerpt(name)}")
    if not name.strip():
        raise UsageError("a step's name cannot be blank")
    return name


def _guards() -> Any:
    from headrace.flow import guards  # most commands use none

    return guards
