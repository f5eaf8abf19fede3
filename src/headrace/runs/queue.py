"""How a run gets its turn, and how it gets another attempt."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from headrace.flow.state import RunState, Status, now
from headrace.runs.database import TakenError
from headrace.runs.lifecycle import WAITING
from headrace.runs.record import Record
from headrace.runs.store import Store, Where
from headrace.workflows.header import Header

# Spelled as in the index, or SQLite would not use that.
IN_QUEUE = "queued = 1 AND status IN ('pending', 'scheduled')"


class Line(NamedTuple):
    """The queued runs of one workflow."""

    lane: str
    home: str | None


def lane_of(store: Store, header: Header, path: Path) -> str:
    """Folders on one machine may each have a workflow of one name. Machines differ in paths."""
    return header.name if store.database.spans_machines else str(path)


def due_lines(store: Store) -> list[Line]:
    """The one that has waited longest first."""
    sql = f"SELECT lane, home FROM runs WHERE {IN_QUEUE} AND due_at <= ? GROUP BY lane, home"
    return [Line(**row) for row in store.database.rows(f"{sql} ORDER BY min(due_at)", now())]


def due_in(store: Store, line: Line) -> Iterator[RunState]:
    """Its first few, since other workers are after them too."""
    where = Where(IN_QUEUE).also("lane = ? AND due_at <= ?", line.lane, now())
    where = where.also("home = ?", line.home) if line.home else where.also("home IS NULL")
    sql = f"SELECT workflow, id, attempt FROM runs WHERE {where.sql} ORDER BY due_at LIMIT 8"
    return (RunState(**row) for row in store.database.rows(sql, *where.values))


def holder_of(store: Store, turn: str | None) -> str | None:
    """The id of the run that keeps others waiting."""
    found = store.database.rows("SELECT id FROM runs WHERE turn = ?", turn) if turn else []
    return found[0]["id"] if found else None


def start(store: Store, run: RunState, turn: str | None, **columns: Any) -> bool:
    """False if another process was faster, or another run of its workflow has the turn."""
    own = Where("id = ? AND attempt = ?", (run.id, run.attempt))
    try:
        # A worker's claim must outlast a power cut, or two attempts could have one number.
        with store.database.transaction(durable="pid" not in columns):
            begun = {"turn": turn, "started_at": now(), **columns}
            if not store.move(own.among("status", WAITING), Status.RUNNING, **begun):
                return False
            store.update(own.also("first_started_at IS NULL"), first_started_at=begun["started_at"])
    except TakenError:
        return False
    return True


def reopen(store: Store, run: Record, ended: dict[str, Any], **columns: Any) -> None:
    """Put its attempt away as `ended` tells of it, and make the run wait for the next."""
    blank = ["started_at", "finished_at", "error", "worker", "machine", "pid", "beat", "turn"]
    fresh = dict.fromkeys(blank) | {"notices": [], "cancel_asked": False, "due_at": now()}
    fresh["owes_alert"] = False
    with store.database.transaction():
        attempt = run.attempt + 1
        store.require_move(run, Status.PENDING, "retried", attempt=attempt, **fresh | columns)
        record = json.dumps(ended, default=str)
        store.database.rows("INSERT INTO attempts VALUES (?, ?, ?)", run.id, run.attempt, record)
        store.database.rows("DELETE FROM steps WHERE run_id = ?", run.id)
