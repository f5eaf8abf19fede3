"""What `each_slice` needs of the place that remembers its slices from one run to the next."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

from headrace.flow.context import Context


class Slice(NamedTuple):
    collection: str
    """Which one it is of, where the step is inside an `each`."""
    content: str
    twin: int
    """Counts equal slices, from 1."""
    head: str
    """Of its first element. With `size`, this finds it again when it has moved."""
    size: int
    position: int

    def __str__(self) -> str:
        return f"{self.content}.{self.twin}"


class Purpose(NamedTuple):
    """A name that is used for other work is another checkpoint."""

    name: str
    work: str
    """The functions that each slice goes through, and where it is written."""
    file: str
    """Where their code is."""


class Checkpoint(Protocol):
    """One run has it at a time."""

    def attempted(self, collection: str) -> Iterable[tuple[Slice, bool]]:
        """The slices that were begun, each with whether it is done."""

    def once(self, slice: Slice, work: Callable[[Context], Any], context: Context) -> Any:
        """The result that it has on record, or else that of a further attempt."""

    def close(self, *, forget: bool) -> None:
        """At the run's end. `forget` is for the slices that the run has come by."""


keepers: list[Callable[[Purpose, Context], Checkpoint]] = []
"""Waits for a checkpoint and takes it. The package root fills this in."""
