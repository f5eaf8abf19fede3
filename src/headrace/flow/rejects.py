"""What a run needs of the place where its bad rows go."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import CoroutineType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from headrace.flow.errors import StepError, UsageError, explain

if TYPE_CHECKING:
    from pathlib import Path

    from headrace.flow.context import Context


class Rejects(Protocol):
    def attempt(self, context: Context, *, commits: bool = False) -> AbstractContextManager[None]:
        """Around a step's work on its rows. What a failed attempt rejected is judged anew."""

    def add(self, rows: Sequence[Any], context: Context) -> None:
        """Take bad rows of the context's step."""

    def count_read(self, rows: int, context: Context, *, is_reloading: bool) -> None:
        """Learn how many rows a source has given so far, and whether it is a rejects file."""

    def owns(self, path: Path) -> bool:
        """Whether they may be written to this file."""

    def flush(self, context: Context) -> None:
        """At the run's end, however it went: put the bad rows on disk."""

    def settle(self, context: Context, *, replaces: bool = False) -> None:
        """Before a commit: put them on disk, and fail if there are too many."""


class Ignored:
    """For a look at rows that were dealt with before."""

    def attempt(self, context: Context, *, commits: bool = False) -> AbstractContextManager[None]:
        return nullcontext()

    def owns(self, path: Path) -> bool:
        return False

    def add(self, rows: Sequence[Any], context: Context) -> None: ...
    def count_read(self, rows: int, context: Context, *, is_reloading: bool) -> None: ...
    def flush(self, context: Context) -> None: ...
    def settle(self, context: Context, *, replaces: bool = False) -> None: ...


def attempt_at_rows(context: Context, *, commits: bool = False) -> AbstractContextManager[None]:
    return (context.rejects or Ignored()).attempt(context, commits=commits)


keepers: list[Callable[[Any, Any], Rejects]] = []
"""What `rejects=` and `max_rejects=` make. The package root fills this in."""


def rejects_for(place: object, limit: object) -> Rejects | None:
    if place is None and limit is not None:
        raise UsageError("max_rejects needs rejects, the file that keeps the bad rows")
    return None if place is None else keepers[0](place, limit)


class Raised(NamedTuple):
    """Stands for the result of a function that failed on a row."""

    reason: str


def catching(function: Callable[[Any], Any], context: Context) -> Callable[[Any], Any]:
    from headrace.flow.calls import settled

    def call(item: Any) -> Any:
        try:
            result = function(item)
            return settled(result, context) if type(result) is CoroutineType else result
        except Exception as error:
            is_blamed = isinstance(error, StepError)
            if isinstance(error.__cause__ if is_blamed else error, UsageError):
                raise  # no row is at fault
            return Raised(error.reason if isinstance(error, StepError) else explain(error))

    return call
