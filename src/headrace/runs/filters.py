"""Which runs a command or a query is about."""

from dataclasses import dataclass
from datetime import datetime

from headrace.flow.durations import moment_of
from headrace.flow.names import require
from headrace.runs.lifecycle import MOVES
from headrace.runs.store import Where


@dataclass(frozen=True, kw_only=True)
class Filter:
    workflow: str | None = None
    status: str | None = None
    """One, or several with commas between them."""
    since: str | None = None
    until: str | None = None
    """When the run was made: a date, a time, or an age such as 7d. `until` includes its day."""
    lane: str | None = None
    """Leaves out the runs of other files that have the workflow's name."""

    def where(self) -> Where:
        where = Where()
        if self.workflow is not None:
            where = where.also("workflow = ?", self.workflow)
        if self.lane is not None:
            where = where.also("coalesce(lane, workflow) IN (?, workflow)", self.lane)
        if self.status is not None:
            known = [status.value for status in MOVES]
            where = where.among(
                "status", (require(s, known, "state") for s in self.status.split(","))
            )
        if self.since is not None:
            where = where.also("created_at >= ?", moment_of(self.since, ahead=False))
        if self.until is not None:
            where = where.also("created_at <= ?", _end_of(self.until))
        return where


def _end_of(moment: str) -> datetime:
    is_day = len(str(moment)) == len("2027-01-31") and str(moment).count("-") == 2
    return moment_of(f"{moment}T23:59:59.999999" if is_day else moment, ahead=False)
