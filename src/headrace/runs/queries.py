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
from headrace.runs.store import Store, Where, open_store
from headrace.runs.syncs import synced_tables

_FIRST_POLL_SECONDS, _POLL_SECONDS = 0.005, 0.05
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
    start = time.monotonic()
    with open_store() as store:
        while True:
            reap(store)
            run = store.find(query.id)
            waited = time.monotonic() - start
            if run.status in FINISHED or waited >= query.wait:
                return run
            time.sleep(min(_FIRST_POLL_SECONDS + waited / 20, _POLL_SECONDS))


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
    where, groups = query.where(), defaultdict[str, dict[str, Any]](dict)
    sql = (
        "SELECT workflow, status, count(*) AS runs, avg(duration) AS mean, max(duration) AS most, "
        f"max(finished_at) AS last FROM runs WHERE {where.sql} GROUP BY workflow, status"
    )
    with open_store() as store:
        reap(store)
        for row in store.database.rows(sql, *where.values):
            groups[row["workflow"]][row["status"]] = row
        return [_stats_of(name, groups[name], store, where) for name in sorted(groups)]


def _stats_of(workflow: str, groups: dict[str, Any], store: Store, where: Where) -> WorkflowStats:
    counts = Counter({status: group["runs"] for status, group in groups.items()})
    good, completed = groups.get(Status.COMPLETED, {}), counts[Status.COMPLETED]
    decided = completed + counts[Status.FAILED]
    where = where.also("workflow = ? AND status = ?", workflow, Status.COMPLETED)

    def quantile(share: float) -> float | None:
        longer = completed - ceil(share * completed)
        sql = f"SELECT duration FROM runs WHERE {where.sql} ORDER BY duration DESC LIMIT 1 OFFSET ?"
        found = store.database.rows(sql, *where.values, longer)
        return found[0]["duration"] if found else None

    return WorkflowStats(
        workflow=workflow,
        runs=counts.total(),
        **{status.value: counts[status] for status in FINISHED},
        success_rate=completed / decided if decided else None,
        mean_seconds=good.get("mean"),
        median_seconds=quantile(0.5),
        p95_seconds=quantile(0.95),
        max_seconds=good.get("most"),
        last_success=datetime.fromisoformat(good["last"]) if good else None,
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
