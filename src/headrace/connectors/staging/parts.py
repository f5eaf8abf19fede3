"""Doing one part of a load, and noting its effects. It is the same here and on a worker."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from headrace.connectors.staging.area import Area, Draft, Record
from headrace.connectors.staging.codec import decoded
from headrace.connectors.staging.recipe import Words, digest
from headrace.connectors.staging.tallies import Tally
from headrace.flow.context import Context
from headrace.flow.state import StepState
from headrace.table.plan import Scan, Table
from headrace.table.spread import Kept, Look, Spread, Work

T = TypeVar("T")

ROWS = "rows"
"""The last phase. Those before it look at all the rows to settle their types."""


class Part(NamedTuple):
    number: int
    partitions: Sequence[Any]


class Sizes(NamedTuple):
    """How a source is cut. It does not depend on the cluster, which may differ on a later run."""

    parts: int
    least: int
    most: int


class Task(NamedTuple):
    scan: Scan | None
    """For the last phase."""
    part: Part
    token: str
    draft: Draft
    context: Context


PartWork = Callable[[Task], Generator[Any, None, None]]


@dataclass
class Staged:
    """The values of a phase, by the first partition of each part."""

    area: Area
    records: dict[Any, Record]

    def __call__(self, partition: Any) -> Iterator[Any]:
        return (
            values_of(self.area, self.records[partition]) if partition in self.records else iter(())
        )


def values_of(area: Area, record: Record) -> Generator[Any, None, None]:
    with area.chunks(record) as chunks:
        for index in range(len(chunks) - 1):  # the last holds its effects
            yield decoded(chunks[index])


@dataclass(eq=False)
class InParts(Spread):
    area: Area
    sizes: Sizes
    context: Context
    answers: dict[str, Any] = field(default_factory=dict)
    readers: dict[Hashable, list[Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.parts: list[Part] = []
        self.scan: Scan | None = None
        self.states: dict[str, StepState] = {}
        self.appliers: dict[str, tuple[StepState, Callable[[Any], object]]] = {}
        self.basis, self._uses = "", Counter[str]()
        self._asked = ""
        self._opening: list[StepState] = []
        self._effects: list[tuple[str, Any]] | None = None
        self._part_bytes: int | None = None
        self._stamps: dict[int, str] = {}

    @abstractmethod
    def go_through(self, phase: str, work: PartWork) -> list[Record]:
        """Have every part done."""

    def opened(self, table: Table, stack: ExitStack, final: bool) -> Scan:
        self._opening.append(self.context.state)
        self.scan = stack.enter_context(table.open(self.context, final=final))
        self._opening.clear()
        return self.scan

    @property
    def is_opening(self) -> bool:  # type: ignore[override]
        return bool(self._opening) and self._effects is None

    def _named(self, name: str) -> str:
        """Every process opens the plan in the same order, and so gives the same names."""
        self._uses[name := f"{self._opening[-1].name}: {name}"] += 1
        return f"{name} {self._uses[name]}"

    @contextmanager
    def opening(self, state: StepState) -> Iterator[None]:
        waiting = [state]
        while waiting:
            self.states[waiting[-1].name] = waiting[-1]
            waiting += waiting.pop().inner
        self._opening.append(state)
        try:
            yield
        finally:
            self._opening.pop()

    def part_bytes(self, total: int) -> int:
        # A power of two, so that the parts stay as they are while the source grows a little.
        share = 1 << (total // self.sizes.parts).bit_length()
        self._part_bytes = self._part_bytes or min(max(share, self.sizes.least), self.sizes.most)
        return self._part_bytes

    def cut(
        self, partitions: Sequence[Any], sizes: Sequence[int], stamp: Callable[[Any], object]
    ) -> None:
        wanted, room = self.part_bytes(sum(sizes)), 0
        runs: list[list[Any]] = []
        for partition, size in zip(partitions, sizes, strict=True):
            if not runs or size > 2 * room:
                runs, room = [*runs, []], wanted
            runs[-1].append(partition)
            room -= size
        self.parts, self._stamp = [Part(*run) for run in enumerate(runs)], stamp

    def depends_on(self, fact: object) -> None:
        self.basis = digest(self.basis + Words().of(fact))

    def stamp(self, part: Part) -> str:
        """Its first half is of the source's rows, and its second of how they are read."""
        if part.number not in self._stamps:
            self._stamps[part.number] = digest(repr([*map(self._stamp, part.partitions)]))
        return self._stamps[part.number] + self.basis

    def agreed(self, name: str, find: Callable[[], T]) -> T:
        if (name := self._named(name)) not in self.answers:
            self._asked = name  # a phase is named by the answer that it is for
            self.answers[name] = find()
        answer: T = self.answers[name]
        return answer

    def effect(self, name: str, apply: Callable[[T], object]) -> Callable[[T], object]:
        def applied(value: T) -> None:
            self.note(name, value)
            apply(value)

        self.appliers[name := self._named(name)] = self._opening[-1], apply
        return applied

    def note(self, name: str, value: Any) -> None:
        if self._effects is not None:
            self._effects.append((name, value))

    def look(self, partitions: Sequence[Any], look: Look, given: object) -> None:
        def nothing(task: Task) -> Generator[Any, None, None]:
            look(task.part.partitions)
            yield from ()

        basis = self.basis
        self.depends_on(given)
        self.go_through(digest(self._asked), nothing)
        self.basis = basis

    def keep(self, partitions: Sequence[Any], work: Work) -> Kept:
        records = self.go_through(digest(self._asked), lambda t: work(t.part.partitions))
        return self.kept(partitions, records)

    def kept(self, partitions: Sequence[Any], records: Sequence[Record]) -> Kept:
        firsts = (part.partitions[0] for part in self.parts)
        return Kept(partitions, Staged(self.area, dict(zip(firsts, records, strict=True))))

    def left_open(self, key: Hashable) -> list[Any]:
        return self.readers.setdefault(key, [])

    def doing(self, phase: str, part: Part, work: PartWork) -> Generator[Any, None, Record]:
        """Its values as they come. They are staged in one commit, together with its effects."""
        record = Record(phase, part.number, self.stamp(part), os.urandom(6).hex())
        self.tally = Tally(self.states.values(), self.context.run.notices)
        self._effects = effects = list[tuple[str, Any]]()
        try:
            with self.area.drafting(record) as draft:
                with closing(
                    work(Task(self.scan, part, record.token, draft, self.context))
                ) as values:
                    for value in values:
                        draft.add(value)
                        yield value
                draft.add((effects, self.tally.since()))
                self.context.checkpoint()
                return draft.commit()
        finally:
            self._effects = None


def drained(doing: Generator[Any, None, Record]) -> Record:
    while True:
        try:
            next(doing)
        except StopIteration as end:
            record: Record = end.value
            return record
