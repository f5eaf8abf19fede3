"""Which alerts a run's end calls for."""

import os
from collections.abc import Sequence

from headrace.flow.state import Status
from headrace.runs.record import Record
from headrace.runs.store import Store, Where
from headrace.workflows.document import Node
from headrace.workflows.header import Alert


def alert(store: Store, run: Record, own: Sequence[Alert]) -> Record:
    """Send them. One that fails becomes a notice of the run."""
    for_all = os.environ.get("HEADRACE_ALERTS", "").split()
    alerts = [*own, *(Alert(Node(url, "HEADRACE_ALERTS", is_callers=True)) for url in for_all)]
    if not alerts or run.status not in (Status.COMPLETED, Status.FAILED):
        return run
    from headrace.monitoring.alerts import send

    if troubles := send(alerts, _events(store, run), run):
        run.notices += troubles
        store.update(Where("id = ? AND attempt = ?", (run.id, run.attempt)), notices=run.notices)
    return run


def _events(store: Store, run: Record) -> list[str]:
    """The most telling first."""
    if run.status is Status.FAILED:
        return ["failure"]
    has_rejects = any(step.details.get("rejected") for step in run.steps)
    return ["rejects"] * has_rejects + ["recovery"] * _follows_failure(store, run) + ["success"]


def _follows_failure(store: Store, run: Record) -> bool:
    # An attempt that died and was run again unasked raised no alert.
    if any(one["status"] == Status.FAILED and not one.get("died") for one in run.earlier):
        return True
    where = Where("workflow = ? AND id <> ?", (run.workflow, run.id))
    where = where.also("coalesce(lane, '') = ?", run.lane or "")
    where = where.also("finished_at <= ?", run.finished_at)
    where = where.among("status", [Status.COMPLETED, Status.FAILED])
    sql = f"SELECT status FROM runs WHERE {where.sql} ORDER BY finished_at DESC LIMIT 1"
    return any(row["status"] == Status.FAILED for row in store.database.rows(sql, *where.values))
