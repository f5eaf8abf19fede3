"""The guards as a workflow file writes them, beside a step's code. Each takes the step first."""

from collections.abc import Sequence
from typing import Any

from headrace.flow.durations import seconds_of
from headrace.flow.errors import UsageError
from headrace.workflows.combinators import AnyStep, Branch, Code
from headrace.workflows.registry import Maker


def ensure(
    step: AnyStep,
    output: Sequence[Code] = (),
    input: Sequence[Code] = (),
    both: Sequence[Code] = (),
    warn: bool = False,
) -> Any:
    """Check the step's result, its input, or both together, with functions of yours."""
    return step.ensure(output, input=input, both=both, warn=warn)


def timeout(step: AnyStep, seconds: str) -> Any:
    """Fail after this many seconds, or after a time such as 10m."""
    return step.timeout(seconds_of(seconds))


def retry(
    step: AnyStep,
    attempts: int = 3,
    on: Sequence[Code] = (),
    delay: str = "0.1",
    backoff: float = 2.0,
    max_delay: str = "30",
    jitter: float = 0.5,
) -> Any:
    """Try up to this many times in all, with growing waits."""
    waits = {"delay": seconds_of(delay), "max_delay": seconds_of(max_delay)}
    return step.retry(attempts, on=_errors(on), backoff=backoff, jitter=jitter, **waits)


def or_else(step: AnyStep, other: Branch, on: Sequence[Code] = ()) -> Any:
    """If the step fails, run another on the same input."""
    return step.or_else(other, on=_errors(on))


def recover(step: AnyStep, call: Code, on: Sequence[Code] = ()) -> Any:
    """Turn an error into a result, with a function of yours."""
    return step.recover(call, on=_errors(on))


def tap(step: AnyStep, call: Code) -> Any:
    """Show the result to a function of yours."""
    return step.tap(call)


def on_finished(step: AnyStep, call: Code) -> Any:
    """After a success, show the input and the result to a function of yours."""
    return step.on_finished(call)


def _errors(on: Sequence[Any]) -> Any:
    if len(on) > 1 and not all(isinstance(one, type) for one in on):
        raise UsageError("on takes classes of errors, or one test of an error")
    return tuple(on) if len(on) > 1 else next(iter(on), None)


GUARDS: dict[str, Maker] = {
    guard.__name__: guard for guard in (ensure, timeout, retry, or_else, recover, tap, on_finished)
}
"""From the innermost to the outermost."""
