"""What `retry`, `timeout` and the other guards do around a step."""

from __future__ import annotations

import random
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from headrace.flow.base import Base, Checks, Errors
from headrace.flow.calls import Call
from headrace.flow.context import Context
from headrace.flow.errors import (
    Cancelled,
    CheckError,
    StepError,
    UsageError,
    amount,
    blame,
    excerpt,
    explain,
    whole_number,
)
from headrace.flow.nodes import Work
from headrace.flow.scope import Scope
from headrace.flow.state import now
from headrace.flow.step import as_step
from headrace.flow.story import shortened
from headrace.flow.streams import Reusable, begun, finished

# The rest are counted, so that a check on each of a million rows does not flood the log.
_MOST_WARNINGS = 10


class Guard:
    label: str
    """What a drawing says about it."""
    calls: Sequence[Call] = ()
    fallback: Base | None = None
    per_element = False
    """Whether on `each` it belongs to one element and not to the whole."""

    def around(self, work: Work, value: Any, context: Context) -> Any:
        raise NotImplementedError


class _Catching(Guard):
    def __init__(self, on: Errors) -> None:
        kinds = on if isinstance(on, tuple) else (on,)
        if all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
            self._kinds, self._test = kinds, None
        elif on is None or (callable(on) and not isinstance(on, type)):
            self._kinds, self._test = (Exception,), on
        else:
            raise UsageError(f"on takes classes of errors or a test of one, not {excerpt(on)}")
        self._is_default = on is None

    def _try(self, work: Work, value: Any, context: Context) -> tuple[Any, StepError | None]:
        try:
            return begun(work(value, context), context), None
        except Exception as error:
            failure = blame(context.state.name, error)
        if not all(self._catches(original(one)) for one in failure.errors):
            raise failure
        context.scope.raise_if_cancelled()
        return None, failure

    def _catches(self, error: Exception) -> bool:
        if self._is_default:
            return not isinstance(error, UsageError)  # a mistake, which hiding would not mend
        kinds: Any = self._kinds
        return isinstance(error, kinds) and (self._test is None or bool(self._test(error)))


def original(error: StepError) -> Exception:
    return error.__cause__ if isinstance(error.__cause__, Exception) else error


class Retry(_Catching):
    per_element = True

    def __init__(
        self,
        attempts: int,
        on: Errors,
        delay: float,
        backoff: float,
        max_delay: float,
        jitter: float,
    ) -> None:
        super().__init__(on)
        self._attempts = whole_number("attempts", attempts)
        self._max_delay = amount("max_delay", max_delay, may_be_zero=True)
        self._delay = min(amount("delay", delay, may_be_zero=True), max_delay)
        self._backoff = amount("backoff", backoff)
        self._jitter = amount("jitter", jitter, may_be_zero=True)
        if jitter > 1:
            raise UsageError(f"jitter is a share from 0 to 1, not {jitter}")
        self.label = f"retry {attempts}"

    def around(self, work: Work, value: Any, context: Context) -> Any:
        given, delay, tried = Reusable(value, context), self._delay, 0
        while True:
            tried, started = tried + 1, now()
            this = context.but(attempt=context.attempt + tried - 1, may_be_retried=True, chosen=[])
            result, failure = self._try(work, given.again(), this)
            if failure is None:
                return result
            if tried == self._attempts:
                failure.reason += f" (after {tried} attempts)" * (tried > 1)
                raise failure
            context.count("retries")
            context.state.story.tries.append(
                {
                    "attempt": tried,
                    "element": list(context.element),
                    "started_at": started.isoformat(),
                    "finished_at": now().isoformat(),
                    "error": shortened(context.mask(failure.reason)),
                }
            )
            context.log.debug("attempt %d failed: %s", tried, failure)
            context.sleep(delay * (1 - self._jitter * random.random()))
            delay = min(delay * self._backoff, self._max_delay)
            if context.pace:
                context.pace(context)


class Timeout(Guard):
    per_element = True

    def __init__(self, seconds: float) -> None:
        self._seconds = amount("timeout", seconds)
        self.label = f"timeout {seconds:g} s"

    def around(self, work: Work, value: Any, context: Context) -> Any:
        scope = Scope(context.scope, timed=True)
        timed = context.but(scope=scope)
        timer = threading.Timer(self._seconds, scope.expire)
        timer.name, timer.daemon = "headrace-timer", True
        timer.start()
        try:
            return begun(work(value, timed), timed)
        except Cancelled:
            context.scope.raise_if_cancelled()
            if not scope.expired:
                raise
        finally:
            timer.cancel()
            timer.join()
        raise blame(context.state.name, TimeoutError(f"not done after {self._seconds:g} s"))


class Recover(_Catching):
    label = "recover"

    def __init__(self, handler: Callable[..., Any], on: Errors) -> None:
        super().__init__(on)
        call = Call(handler, arity=2)
        # A second parameter with a default, as `print` and `str` have, is not meant for the input.
        wants_input = len(call.values) == 2 and call.values[1].default is call.values[1].empty
        self.calls = [call if wants_input else Call(handler)]
        self._wants_input = wants_input

    def around(self, work: Work, value: Any, context: Context) -> Any:
        given = Reusable(value if self._wants_input else None, context)
        result, failure = self._try(work, given.again() if self._wants_input else value, context)
        if failure is None:
            return result
        context.count("recovered")
        return self.calls[0](context, original(failure), given.again())


class OrElse(_Catching):
    label = "or else"

    def __init__(self, other: object, on: Errors, position: int) -> None:
        super().__init__(on)
        self.fallback, self._position = as_step(other), position

    def around(self, work: Work, value: Any, context: Context) -> Any:
        given = Reusable(value, context)
        result, failure = self._try(work, given.again(), context)
        if failure is None:
            return result
        context.count("fallbacks")
        assert context.node
        try:
            return context.node.fallbacks[self._position].call(context, given.again())
        except StepError as error:
            if error is not failure:
                error.reason += f" (in place of {failure.step!r}: {failure.reason})"
            raise


class Observe(Guard):
    def __init__(self, function: Callable[..., object], *, with_input: bool) -> None:
        self.calls, self._with_input = [Call(function, 1 + with_input)], with_input
        self.label = f"{'on finished' if with_input else 'tap'} {self.calls[0].name}"

    def around(self, work: Work, value: Any, context: Context) -> Any:
        if not self._with_input:
            result = Reusable(work(value, context), context)
            self.calls[0](context, result.copy())
            return result.last()
        given = Reusable(value, context)
        # A table's step has succeeded only once the table has been read.
        result = Reusable(finished(work(given.again(), context), context), context)
        self.calls[0](context, given.again(), result.copy())
        given.last()  # winds a file back, for a lazy result that has yet to read it
        return result.last()


class Ensure(Guard):
    label = "ensure"

    def __init__(self, input: Checks, output: Checks, both: Checks, warn: bool) -> None:
        self._input, self._output, self._both = _named(input, 1), _named(output, 1), _named(both, 2)
        self.calls = [call for _, call in (*self._input, *self._output, *self._both)]
        self._warn = warn
        if not self.calls:
            raise UsageError("ensure needs at least one check")

    def around(self, work: Work, value: Any, context: Context) -> Any:
        given = Reusable(value, context)
        self._report(_failures(self._input, context, input=given), context)
        result = Reusable(work(given.copy() if self._both else given.last(), context), context)
        failures = _failures(self._output, context, output=result)
        failures += _failures(self._both, context, input=given, output=result)
        self._report(failures, context)
        return result.last()

    def _report(self, failures: list[str], context: Context) -> None:
        if failures and not self._warn:
            raise blame(context.state.name, CheckError(failures))
        for failure in failures:
            context.count("warnings")
            if context.state.counters["warnings"] <= _MOST_WARNINGS:
                context.log.warning(failure)


def _named(checks: Checks, arity: int) -> list[tuple[str, Call]]:
    if isinstance(checks, Mapping):
        return [(name, Call(check, arity)) for name, check in checks.items()]
    several = isinstance(checks, list | tuple)
    calls = [Call(check, arity) for check in (checks if several else [checks])]  # type: ignore[arg-type,union-attr]
    return [(call.name, call) for call in calls]


def _failures(checks: list[tuple[str, Call]], context: Context, **values: Reusable) -> list[str]:
    failures = []
    for name, check in checks:
        try:
            if check(context, *(value.copy() for value in values.values())):
                continue
            why = ""
        except StepError:
            raise
        except Exception as error:
            why = f" ({explain(error)})"
        what = " with ".join(f"{role} {excerpt(value.copy())}" for role, value in values.items())
        failures.append(f"{what} fails the check {name!r}{why}")
    return failures
