"""Puts a run into the queue, after the checks that can be made without its worker."""

import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from headrace.flow.durations import moment_of
from headrace.flow.errors import HeadraceError, UsageError
from headrace.flow.names import closest, listed
from headrace.flow.state import RunState, Status, now
from headrace.runs.database import TakenError
from headrace.runs.queue import lane_of
from headrace.runs.record import Record
from headrace.runs.store import Store, Where
from headrace.workflows.document import Node
from headrace.workflows.header import Header
from headrace.workflows.inputs import Input, check_given
from headrace.workflows.loading import load
from headrace.workflows.request import Request

Moment = datetime | timedelta | str | None

_log = logging.getLogger("headrace")


class KeyInUseError(HeadraceError):
    """An idempotency key that came with another workflow or other inputs before."""


def queued(store: Store, name: str, request: Request, at: Moment, **columns: Any) -> Record:
    """`request` is without its secrets."""
    refuse_secrets(request)
    due = now() if at is None else moment_of(at, ahead=True)
    run = RunState(name, inputs=dict(request.inputs))
    status = Status.SCHEDULED if due > now() else Status.PENDING
    columns = {"cause": "submit", "request": request.as_json(), **columns}
    try:
        with store.database.transaction():
            store.add(run, status=status, queued=True, due_at=due, **columns)
            return store.find(run.id)
    except TakenError:
        [first] = store.records(Where("submit_key = ?", (columns["submit_key"],)), 1)
    asked = first.request or {}
    if (first.workflow, asked.get("inputs")) != (name, request.inputs):
        raise KeyInUseError(f"this key was used for run {first.id}, which was asked for otherwise")
    return first


def refuse_secrets(request: Request) -> None:
    if request.withheld:
        raise UsageError(
            f"{listed(request.withheld)} holds a secret, and the queue stores none. "
            "Have the workflow take it from the worker's environment, as ${env.NAME}"
        )


def queue_file(store: Store, request: Request, at: Moment, key: str | None) -> Record:
    workflow = load(request, whole=False)
    check_given(workflow.header.inputs, request.inputs, whole=True)
    lane, kept = (
        lane_of(store, workflow.header, request.path),
        request.without_secrets(workflow.header, workflow.step),
    )
    return queued(store, workflow.name, kept, at, lane=lane, home=str(request.path), submit_key=key)


def queue_by_name(store: Store, name: str, request: Request, at: Moment, key: str | None) -> Record:
    """The worker that has a workflow of this name supplies the definition."""
    rows = store.database.rows("SELECT * FROM workflows")
    known = [row for row in rows if store.database.spans_machines or Path(row["home"]).exists()]
    found = [row for row in known if row["name"] == name]
    if len(found) > 1:
        homes = listed([row["home"] for row in found])
        raise UsageError(f"several workflows are named {name!r}. Submit one by its file: {homes}")
    if not found:
        close = closest(name, [row["name"] for row in known])
        hint = f". Did you mean {close!r}?" if close else ""
        _log.warning("the run waits until a worker has a workflow named %r%s", name, hint)
        return queued(store, name, request.without_secrets(), at, lane=name, submit_key=key)
    declared = Node.of(json.loads(found[0]["inputs"]), name).mapping("inputs")
    header = Header(name=name, inputs={key: Input.of(key, node) for key, node in declared.items()})
    check_given(header.inputs, request.inputs, whole=True)
    kept = replace(request, file=found[0]["home"]).without_secrets(header)
    place = {column: found[0][column] for column in ("lane", "home")}
    return queued(store, name, kept, at, **place, submit_key=key)


def make_known(store: Store, lane: str, home: Path, header: Header) -> None:
    """For those who submit by name. A default may be a secret, and is left out."""
    inputs: Mapping[str, Any] = {
        name: {"type": one.type, "required": one.required} for name, one in header.inputs.items()
    }
    store.database.rows(
        "INSERT INTO workflows VALUES (?, ?, ?, ?) ON CONFLICT (lane) DO UPDATE SET "
        "name = excluded.name, home = excluded.home, inputs = excluded.inputs",
        *(lane, header.name, str(home), json.dumps(inputs)),
    )
