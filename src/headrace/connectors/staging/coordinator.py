"""Sees to it that each part of a load is done once: by an earlier run, by a worker, or here."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence, Sized
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from headrace.connectors.rejects import RejectsFile
from headrace.connectors.staging import tallies
from headrace.connectors.staging.area import Record
from headrace.connectors.staging.codec import decoded
from headrace.connectors.staging.parts import ROWS, InParts, PartWork, drained, values_of
from headrace.connectors.staging.rejects import REJECTS, PartRejects
from headrace.table.spread import HERE, Kept, Look, Work

if TYPE_CHECKING:
    from headrace.connectors.staging.cluster import Tasks


class NothingKept(BaseException):
    """None of an earlier run's parts counts. The plan is opened again, as for the first time."""


@dataclass(eq=False, kw_only=True)
class Coordinator(InParts):
    target: str
    begin: Callable[[], list[Record] | None]
    """Takes the area, and gives the parts that are in it. None if it is new."""
    submit: Callable[[Coordinator, str, PartWork | None, Sequence[int]], Tasks] | None
    stack: ExitStack

    def __post_init__(self) -> None:
        super().__post_init__()
        rejects = self.context.rejects
        self.rejects = rejects if isinstance(rejects, RejectsFile) else None
        own = self.rejects and PartRejects(self.rejects.format, self.note, self.rejects)
        self.context = self.context.but(spread=self, rejects=own or rejects)
        self._earlier: list[Record] = []
        self._is_quiet = self.has_begun = False

    @property
    def is_worth_it(self) -> bool:
        return len(self.parts) > 1 or self.submit is not None

    def look(self, partitions: Sequence[Any], look: Look, given: object) -> None:
        go, self._is_quiet = super().look if self.is_worth_it else HERE.look, True
        go(partitions, look, given)  # the user is told of the phase after it
        self._is_quiet = False

    def keep(self, partitions: Sequence[Any], work: Work) -> Kept:
        keep = super().keep if self.is_worth_it else HERE.keep
        return keep(partitions, work)

    def hand_out(self, partitions: Sequence[Any], work: Work) -> Kept:
        """Like `keep`, for rows that only this process can read."""
        if self.submit is None:
            return Kept(partitions, lambda partition: work([partition]))
        submit, self.submit, self._is_quiet = self.submit, None, True
        records = self.go_through("source", lambda task: work(task.part.partitions))
        self.submit, self._is_quiet = submit, False
        return self.kept(partitions, records)

    def go_through(self, phase: str, work: PartWork) -> list[Record]:
        return self.phase(phase, work).records()

    def phase(
        self, name: str, work: PartWork, prepare: Callable[[bool], None] = lambda anew: None
    ) -> Phase:
        """`prepare` is called before any part is begun, and learns whether none is done yet."""
        found = None if self.has_begun else self.begin()
        self._earlier, self.has_begun = found or self._earlier, True
        done, reasons = self._still_valid([one for one in self._earlier if one.phase == name])
        if found is not None and not done:
            self._tell(done, reasons)
            raise NothingKept
        self.area.drop(
            [one for one in self._earlier if one.phase == name and done.get(one.number) != one]
        )
        if not self._is_quiet:
            self._tell(done, reasons)
        prepare(not done)
        rest = [part.number for part in self.parts if part.number not in done]
        tasks = None
        if self.submit and rest:
            tasks = self.submit(self, name, work if name == ROWS else None, rest)
            self.stack.enter_context(closing(tasks))
        return Phase(self, name, work, done, tasks)

    def _still_valid(self, earlier: Sequence[Record]) -> tuple[dict[int, Record], set[str]]:
        """Also what has changed for the others."""
        done, reasons = {}, set()
        for record in earlier:
            self.context.checkpoint()
            now = self.stamp(self.parts[record.number]) if record.number < len(self.parts) else ""
            if now == record.stamp:
                done[record.number] = record
            else:
                is_same_source = now[: len(now) // 2] == record.stamp[: len(record.stamp) // 2]
                reasons.add(
                    "the types or the settings have" if is_same_source else "the source has"
                )
        return done, reasons

    def _tell(self, done: Sized, reasons: set[str]) -> None:
        why = f"{max(reasons, default='')} changed since"
        if done:
            others = f". Others are done again, as {why}" * bool(reasons)
            self.context.notice(
                f"{self.target}: resuming, with {len(done)} of {len(self.parts)} parts done{others}"
            )
            self.context.state.details["resumed"] = len(done)
        elif reasons:
            self.context.notice(f"{self.target}: starting over, as {why} its parts were staged")
        self.context.state.details["parts"] = len(self.parts)

    def replay(self, record: Record, *, is_fresh: bool) -> None:
        """Have here what a part that was done elsewhere or earlier would have done here."""
        with self.area.chunks(record) as chunks:
            effects, tally = decoded(chunks[-1])
        tallies.add(tally, self.states, self.context)
        if is_fresh:
            tallies.log(tally, self.states, self.context)
        for name, value in effects:
            if name == REJECTS:
                assert self.rejects
                state = self.states.get(value[0], self.context.state)
                with state.blamed():
                    self.rejects.take(decoded(value[1]), self.context.of_step(state))
            else:
                state, apply = self.appliers[name]
                with state.blamed():
                    apply(value)


@dataclass(frozen=True)
class Phase:
    """One way through all the parts, which are taken in order."""

    coordinator: Coordinator
    name: str
    work: PartWork
    done: dict[int, Record]
    tasks: Tasks | None

    def records(self) -> list[Record]:
        return [
            self._of_others(part.number)
            or drained(self.coordinator.doing(self.name, part, self.work))
            for part in self.coordinator.parts
        ]

    def values(self, number: int) -> Generator[Any, None, None]:
        coordinator = self.coordinator
        if record := self._of_others(number):
            for value in values_of(coordinator.area, record):
                coordinator.context.checkpoint()
                yield value
        else:
            yield from coordinator.doing(self.name, coordinator.parts[number], self.work)

    def _of_others(self, number: int) -> Record | None:
        self.coordinator.context.checkpoint()
        record = self.done.get(number) or (self.tasks.result(number) if self.tasks else None)
        if record:
            self.coordinator.replay(record, is_fresh=number not in self.done)
        return record
