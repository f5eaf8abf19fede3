"""The errors that Headrace raises."""

from collections.abc import Sequence
from typing import Any

_LONGEST_VALUE = 80


class HeadraceError(Exception):
    """A failure whose message is written for the user. Every error of ours is one.

    >>> issubclass(StepError, HeadraceError)
    True
    """


class UsageError(HeadraceError, ValueError):
    """A wrong option, name, type or workflow.

    >>> import headrace as hr
    >>> hr.each(str, concurrency=0)
    Traceback (most recent call last):
    headrace.flow.errors.UsageError: concurrency must be a whole number of 1 or more, not 0
    """


class DataError(HeadraceError, ValueError):
    """A row that cannot be read or loaded as it is.

    >>> print(DataError("is not an integer", place="a.csv, line 3", column="n", value="3.7"))
    a.csv, line 3, column 'n': '3.7' is not an integer
    """

    def __init__(
        self,
        reason: str,
        place: str | None = None,
        column: str | None = None,
        value: str | None = None,
    ) -> None:
        super().__init__(reason, place, column, value)
        self.reason, self.place, self.column, self.value = reason, place, column, value

    def __str__(self) -> str:
        where = [self.place, None if self.column is None else f"column {self.column!r}"]
        prefix = ", ".join(part for part in where if part)
        what = self.reason if self.value is None else f"{excerpt(self.value)} {self.reason}"
        return f"{prefix}: {what}" if prefix else what


class StepError(HeadraceError):
    """A run failed. `step` names the step at fault and `__cause__` is the original error.

    >>> import headrace as hr
    >>> error = hr.each(int).attempt(["1", "x"]).error
    >>> error.step, error.element, type(error.__cause__)
    ('int', (1,), <class 'ValueError'>)
    """

    def __init__(self, step: str, reason: str) -> None:
        super().__init__(step, reason)
        self.step, self.reason = step, reason
        self.element: tuple[int, ...] = ()
        """The position in each collection that was being gone through, outermost first."""
        self.others: list[StepError] = []
        """What else failed at the same time."""
        self.committed: list[str] = []
        """The targets that a fan-out had loaded by then."""
        self.row: str | None = None
        """The row or element that it failed on, as text."""

    @property
    def errors(self) -> list["StepError"]:
        """This failure and the others."""
        return [self, *self.others]

    def at(self, place: str, *element: int) -> "StepError":
        """A copy that says where, since several elements may meet one error that they share."""
        copied = StepError(self.step, f"{place}: {self.reason}").with_traceback(self.__traceback__)
        copied.element, copied.committed = (*element, *self.element), self.committed
        copied.others = [other.at(place, *element) for other in self.others]
        copied.__cause__, copied.row = self.__cause__, self.row
        return copied

    def __str__(self) -> str:
        lines = [f"step {error.step!r} failed: {error.reason}" for error in self.errors]
        committed = f"\nCommitted all the same: {', '.join(self.committed)}"
        return "\nAlso, ".join(lines) + (committed if self.committed else "")


class CheckError(HeadraceError, ValueError):
    """The checks of `ensure` that did not hold. `failures` has a line for each.

    >>> import headrace as hr
    >>> checked = hr.step(abs).ensure(output={"is even": lambda number: number % 2 == 0})
    >>> checked.attempt(3).error.__cause__.failures
    ["output 3 fails the check 'is even'"]
    """

    def __init__(self, failures: list[str]) -> None:
        super().__init__(failures)
        self.failures = failures

    def __str__(self) -> str:
        return "; ".join(self.failures)


class Cancelled(BaseException):
    """The run was told to stop. Like KeyboardInterrupt, it passes `except Exception`.

    >>> import headrace as hr
    >>> context = hr.Context()
    >>> context.cancel()
    >>> try:
    ...     context.checkpoint()
    ... except Cancelled:
    ...     print("stopped")
    stopped
    """


def blame(step: str, error: Exception) -> StepError:
    """The error as a failure of this step, unless another step has been blamed for it."""
    if isinstance(error, StepError):
        return error
    failure = StepError(step, explain(error))
    failure.__cause__ = error
    return failure


def together(errors: Sequence[BaseException]) -> BaseException:
    """One error to raise for work that ran side by side. A cancel gives way to a failure."""
    for error in errors:
        if not isinstance(error, StepError | Cancelled):
            return error
    failures = [one for error in errors if isinstance(error, StepError) for one in error.errors]
    if not failures:
        return errors[0]
    first, *others = dict.fromkeys(failures)
    for other in others:
        other.others = []
    first.others = others
    return first


def whole_number(name: str, value: object) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or value < 1:
        raise UsageError(f"{name} must be a whole number of 1 or more, not {excerpt(value)}")
    return value


def amount(name: str, value: object, *, may_be_zero: bool = False) -> float:
    if isinstance(value, int | float) and (0 < value < 1e9 or (may_be_zero and value == 0)):
        return value
    least = "of 0 or more" if may_be_zero else "above 0"
    raise UsageError(f"{name} must be a finite number {least}, not {excerpt(value)}")


def explain(error: BaseException) -> str:
    """Say what went wrong, in one message with no traceback."""
    if isinstance(error, HeadraceError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def excerpt(value: Any) -> str:
    """A value's repr, cut to a length that suits a message."""
    text = repr(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
