"""How a plan's partitions are worked through: here, all in one go, unless a load has other ways.

A load that resumes, or runs on a cluster, puts its own `Spread` into the context. Its partitions
are then done in parts, some by another process or by an earlier run, each of which opens the same
plan. So a plan tells the spread of all that crosses from one partition to another.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from typing import Any, NamedTuple, TypeVar

from headrace.flow.context import Context
from headrace.flow.state import StepState

T = TypeVar("T")
Work = Callable[[Sequence[Any]], Generator[Any, None, None]]
Look = Callable[[Sequence[Any]], None]
"""Both get the partitions of one part."""


class Kept(NamedTuple):
    """What some work gave. It can be read by partition, again and again."""

    partitions: Sequence[Any]
    read: Callable[[Any], Iterable[Any]]


class Spread:
    is_opening = True
    """If not, a table that is opened now is no part of the plan, but a user's function's own."""

    def part_bytes(self, total: int) -> int | None:
        """How large a source of this size should make its partitions. None if it need not."""
        return None

    def cut(
        self, partitions: Sequence[Any], sizes: Sequence[int], stamp: Callable[[Any], object]
    ) -> None:
        """The source's partitions. One's `stamp` changes whenever its rows may have."""

    def depends_on(self, fact: object) -> None:
        """The rows would be others from here on, if this were otherwise."""

    def opening(self, state: StepState) -> AbstractContextManager[None]:
        return nullcontext()

    def agreed(self, name: str, find: Callable[[], T]) -> T:
        """Something that one process finds out, and that the others take from it."""
        return find()

    def effect(self, name: str, apply: Callable[[T], object]) -> Callable[[T], object]:
        """`apply`, which is also called here with what it got in a part that others did."""
        return apply

    def look(self, partitions: Sequence[Any], look: Look, given: object) -> None:
        """Inside `agreed`: go through all the partitions for effects, which depend on `given`."""
        look(partitions)

    def keep(self, partitions: Sequence[Any], work: Work) -> Kept:
        """Likewise, for what it gives."""
        from headrace.table.spool import Spool

        with closing(work(partitions)) as values:
            spool = Spool(values)
        return Kept((None,), lambda _: spool)

    def left_open(self, key: Hashable) -> list[Any]:
        """A place for readers that a later part in this process can go on with."""
        return []


HERE = Spread()


def spread_of(context: Context) -> Spread:
    return context.spread if context.spread and context.spread.is_opening else HERE
