"""The messages that ask about runs. `hr.dispatch` answers one now, and `hr.enqueue` later."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import ceil
from typing import Any

from headrace.flow.state import Status, now
from headrace.runs.deaths import reap
from headrace.runs.dispatch import Message, handler
from headrace.runs.filters import Filter
from headrace.runs.lifecycle import FINISHED
from headrace.runs.record import Record
from headrace.runs.store import Where, open_store
from headrace.runs.syncs import synced_tables

_POLL_SECONDS = 0.05
_RUNS_OF_LATE = 1000
_MOST_OTHERS = 20
_IDLE_POLL = timedelta(seconds=3)


@dataclass(frozen=True, kw_only=True)
class ListRuns(Filter, Message[list[Record]]):
    """Newest first."""

    limit: int = 50
    offset: int = 0


@handler
def _list_runs(query: ListRuns) -> list[Record]:
    with open_store() as store:
        reap(store)
        return store.records(_listed(query), query.limit, query.offset)


@dataclass(frozen=True)
class ShowRun(Message[Record]):
    """By its id, or the start of that."""

    id: str
    wait: float = 0
    """How many seconds to wait for its end. `math.inf` is no limit."""


@handler
def _show_run(query: ShowRun) -> Record:
    end = time.monotonic() + query.wait
    with open_store() as store:
        while True:
            reap(store)
            run = store.find(query.id)
            if run.status in FINISHED or time.monotonic() >= end:
                return run
            time.sleep(_POLL_SECONDS)


@dataclass(frozen=True, kw_only=True)
class WorkflowStats:
    """A run counts once, by its latest attempt."""

    workflow: str
    runs: int
    completed: int
    failed: int
    cancelled: int
    success_rate: float | None
    """The share of completed runs among those that completed or failed."""
    mean_seconds: float | None
    median_seconds: float | None
    p95_seconds: float | None
    max_seconds: float | None
    """All four of the completed runs."""
    last_success: datetime | None


@dataclass(frozen=True, kw_only=True)
class Stats(Filter, Message[list[WorkflowStats]]):
    """For each workflow, by name."""


@handler
def _stats(query: Stats) -> list[WorkflowStats]:
    where, runs = query.where(), defaultdict(list)
    sql = f"SELECT workflow, status, started_at, finished_at FROM runs WHERE {where.sql}"
    with open_store() as store:
        reap(store)
        for row in store.database.rows(sql, *where.values):
            runs[row["workflow"]].append(row)
    return [_stats_of(name, runs[name]) for name in sorted(runs)]


def _stats_of(workflow: str, runs: list[dict[str, Any]]) -> WorkflowStats:
    counts, time_of = Counter(run["status"] for run in runs), datetime.fromisoformat
    good = [run for run in runs if run["status"] == Status.COMPLETED]
    seconds = sorted(
        (time_of(r["finished_at"]) - time_of(r["started_at"])).total_seconds() for r in good
    )
    decided = len(good) + counts[Status.FAILED]

    def quantile(share: float) -> float | None:
        return seconds[ceil(share * len(seconds)) - 1] if seconds else None

    return WorkflowStats(
        workflow=workflow,
        runs=len(runs),
        **{status.value: counts[status] for status in FINISHED},
        success_rate=len(good) / decided if decided else None,
        mean_seconds=sum(seconds) / len(seconds) if seconds else None,
        median_seconds=quantile(0.5),
        p95_seconds=quantile(0.95),
        max_seconds=quantile(1),
        last_success=time_of(max(run["finished_at"] for run in good)) if good else None,
    )


@dataclass(frozen=True)
class Standing:
    workflow: str
    recent: list[Record]
    """Newest first, without their steps."""
    last_success: Record | None


@dataclass(frozen=True)
class Overview(Message[list[Standing]]):
    """Of these workflows, each with its lane, and of the others that have run lately."""

    lanes: dict[str, str]
    runs: int = 20


@handler
def _overview(query: Overview) -> list[Standing]:
    newest = f"SELECT workflow FROM runs ORDER BY created_at DESC LIMIT {_RUNS_OF_LATE}"
    with open_store() as store:
        reap(store)
        lately = dict.fromkeys(row["workflow"] for row in store.database.rows(newest))
        others = [name for name in lately if name not in query.lanes][:_MOST_OTHERS]
        found = []
        for name in [*query.lanes, *others]:
            own = _listed(Filter(workflow=name, lane=query.lanes.get(name)))
            good = store.records(own.among("status", [Status.COMPLETED]), 1, brief=True)
            recent = store.records(own, query.runs, brief=True)
            found.append(Standing(name, recent, next(iter(good), None)))
    return found


@dataclass(frozen=True)
class Syncs(Message[list[dict[str, Any]]]):
    """Each synced table, with its rows, its last change and its schema changes."""


@handler
def _syncs(query: Syncs) -> list[dict[str, Any]]:
    with open_store() as store:
        return synced_tables(store)


def _listed(which: Filter) -> Where:
    # Most polls of --every find nothing, and leave the record again at once.
    brief = "NOT (cause = 'poll' AND finished_at IS NULL AND created_at > ?)"
    return which.where().also(brief, now() - _IDLE_POLL)
