"""The errors that Headrace raises."""

from typing import Any

_LONGEST_VALUE = 80


class HeadraceError(Exception):
    """A failure whose message is written for the user."""


class UsageError(HeadraceError, ValueError):
    """A wrong option, name, type or workflow."""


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
    """A run failed. `step` names the step at fault and `__cause__` is the original error."""

    def __init__(self, step: str, reason: str) -> None:
        super().__init__(step, reason)
        self.step, self.reason = step, reason

    def __str__(self) -> str:
        return f"step {self.step!r} failed: {self.reason}"


class Cancelled(BaseException):
    """The run was told to stop. Like KeyboardInterrupt, it passes `except Exception`."""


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
