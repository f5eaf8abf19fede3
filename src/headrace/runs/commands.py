"""The messages that change something. `hr.dispatch` handles one now, and `hr.enqueue` later."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from os import PathLike
from pathlib import Path
from typing import Any

from headrace.flow.durations import moment_of
from headrace.flow.errors import HeadraceError, UsageError
from headrace.flow.state import Status, now
from headrace.runs import execution, queue
from headrace.runs.deaths import reap
from headrace.runs.dispatch import Message, dispatch, handler
from headrace.runs.execution import Watch
from headrace.runs.filters import Filter
from headrace.runs.lifecycle import IllegalMoveError
from headrace.runs.machine import command_lane
from headrace.runs.record import Record
from headrace.runs.store import Store, Where, open_store, this_attempt
from headrace.workflows.inputs import as_text
from headrace.workflows.request import FILE, SUFFIXES, Request

_log = logging.getLogger("headrace")


@dataclass(frozen=True)
class _OfWorkflow(Message[Record]):
    workflow: str
    inputs: Mapping[str, Any] = field(default_factory=dict)
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """Values by "step.option"."""
    rejects: str | None = None
    max_rejects: str | None = None
    resume: bool = False
    cluster: str | None = None

    def request(self, *, is_file: bool = True) -> Request:
        inputs, overrides = (
            {name: as_text(value) for name, value in given.items() if value is not None}
            for given in (self.inputs, self.overrides)
        )
        rest: Any = {
            "overrides": overrides,
            "rejects": self.rejects,
            "max_rejects": self.max_rejects,
            "resume": self.resume,
            "cluster": self.cluster,
        }
        if is_file:
            return Request.of_file(Path(self.workflow), inputs, **rest)
        return Request(inputs=inputs, **rest)


@dataclass(frozen=True)
class Run(_OfWorkflow):
    """Run a workflow file in this process. A failure raises `StepError`."""

    kind: str = FILE
    """Or copy, sync or verify, whose arguments are the inputs."""
    watch: Watch | None = None


@handler
def _run(command: Run) -> Record:
    request = replace(command.request(is_file=command.kind == FILE), kind=command.kind)
    workflow = execution.workflow_of(request)
    with open_store() as store:
        return execution.run_new(store, request, workflow, command.watch or Watch())


@dataclass(frozen=True)
class Submit(_OfWorkflow):
    """Queue a run of a file, or of the workflow that a worker has under this name."""

    at: datetime | None = None
    key: str | None = None
    """Submitting again with the same key gives the first run, and makes no other."""
    confined_to: str | None = None
    """For a caller that is not trusted: the folder that the paths in its inputs must stay in."""


@handler
def _submit(command: Submit) -> Record:
    from headrace.runs.submitting import queue_by_name, queue_file

    is_file = command.workflow.lower().endswith(SUFFIXES) or Path(command.workflow).is_file()
    request = replace(command.request(is_file=is_file), confined_to=command.confined_to)
    if command.confined_to:
        request = replace(request, file=str(request.path), folder=str(request.path.parent))
    with open_store() as store:
        if is_file:
            return queue_file(store, request, command.at, command.key)
        return queue_by_name(store, command.workflow, request, command.at, command.key)


def submit(
    workflow: str | PathLike[str],
    inputs: Mapping[str, Any] | None = None,
    *,
    at: datetime | timedelta | str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Record:
    """Queue a run of a workflow, by its file or its name, for now or for later.

    >>> import headrace as hr, pathlib
    >>> _ = pathlib.Path("one.yaml").write_text("{inputs: {n: 0}, steps: [sql: SELECT $n]}")
    >>> hr.submit("one.yaml", {"n": 1}).status.value, hr.submit("one.yaml", at="2h").status.value
    ('pending', 'scheduled')
    """
    due = None if at is None else moment_of(at, ahead=True)
    return dispatch(Submit(str(workflow), inputs or {}, overrides or {}, at=due))


@dataclass(frozen=True)
class Retry(Message[Record]):
    """Give a failed or cancelled run another attempt, in this process unless `queue` is set."""

    id: str
    queue: bool = False
    current: bool = False
    """Run the file as it is now, and not as the run has it."""
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The inputs that were not stored."""
    watch: Watch | None = None
    anyway: bool = False
    """Even if a later run has done the same work."""


@handler
def _retry(command: Retry) -> Record:
    with open_store() as store:
        run = _as_it_stands(store, command.id)
        if run.status not in (Status.FAILED, Status.CANCELLED):
            raise IllegalMoveError(run.id, run.status, "retried")
        if run.request is None:
            raise UsageError(f"run {run.id} was started by Python code, so only that can repeat it")
        if not command.anyway:
            _refuse_if_overtaken(store, run)
        stored = Request(**run.request)
        if stored.kind == FILE and not stored.file:
            stored = replace(stored, file=run.home or "")
        if stored.text and not (command.current or stored.is_python) and stored.has_changed():
            _log.info("%s has changed since. --current would run it as it is now", stored.file)
        if command.queue:
            return _queue_again(store, run, stored, command.current)
        request = execution.to_repeat(stored.with_secrets(command.secrets), current=command.current)
        return execution.run_again(store, run, request, command.watch or Watch())


class OvertakenRunError(HeadraceError):
    def __init__(self, id: str, later: str) -> None:
        self.reason = (
            f"run {id} did a part of its work, and run {later} has since done all of it with the "
            "same inputs. Doing the rest could repeat rows."
        )
        super().__init__(f"{self.reason} If that is meant, add --anyway")


def _refuse_if_overtaken(store: Store, run: Record) -> None:
    """What is left of its work assumes a state of things that a later run has replaced."""
    receipt = "SELECT 1 FROM receipts WHERE owner = ? LIMIT 1"
    if run.lane is None or not store.database.rows(receipt, run.id):
        return
    alike = Where("workflow = ? AND status = 'completed' AND lane = ?", (run.workflow, run.lane))
    alike = alike.also("inputs = ? AND finished_at > ?", json.dumps(run.inputs), run.finished_at)
    for later in store.records(alike, 1, brief=True):
        raise OvertakenRunError(run.id, later.id)


def _queue_again(store: Store, run: Record, stored: Request, current: bool) -> Record:
    from headrace.runs.submitting import refuse_secrets

    refuse_secrets(stored)
    if stored.kind != FILE and "-" in (stored.inputs.get("source"), stored.inputs.get("target")):
        raise UsageError(f"run {run.id} used stdin or stdout, which a worker does not have")
    request = replace(stored, text="", digest=None) if current else stored
    columns = {"lane": run.lane or command_lane(), "request": request.as_json()}
    queue.reopen(store, run, run.attempt_json(), queued=True, deaths=0, **columns)
    return store.find(run.id)


@dataclass(frozen=True)
class Cancel(Message[Record]):
    """A run that waits is cancelled at once. One that is at work is told to stop."""

    id: str


@handler
def _cancel(command: Cancel) -> Record:
    with open_store() as store:
        run = _as_it_stands(store, command.id)
        unstarted = Where("id = ? AND started_at IS NULL", (run.id,))
        is_cancelled = store.move(unstarted, Status.CANCELLED)
        if not is_cancelled and not store.update(this_attempt(run), cancel_asked=True):
            raise IllegalMoveError(run.id, store.find(run.id).status, "cancelled")
        reap(store, lambda other: other.id == run.id)
        return store.find(run.id)


@dataclass(frozen=True)
class Pause(Message[Record]):
    """A run that waits is held back. One that is at work starts no further step or batch."""

    id: str


@handler
def _pause(command: Pause) -> Record:
    with open_store() as store:
        run = _as_it_stands(store, command.id)
        if not store.move(Where("id = ?", (run.id,)), Status.PAUSED):
            raise IllegalMoveError(run.id, store.find(run.id).status, "paused")
        return store.find(run.id)


@dataclass(frozen=True)
class Resume(Message[Record]):
    id: str


@handler
def _resume(command: Resume) -> Record:
    with open_store() as store:
        run = _as_it_stands(store, command.id)
        if run.status is not Status.PAUSED:
            raise IllegalMoveError(run.id, run.status, "resumed")
        waiting = Status.SCHEDULED if run.due_at and run.due_at > now() else Status.PENDING
        store.require_move(run, Status.RUNNING if run.started_at else waiting, "resumed")
        return store.find(run.id)


@dataclass(frozen=True, kw_only=True)
class Purge(Filter, Message[int]):
    """Delete finished runs from the history, and give their number."""

    older_than: str | None = None
    """Such as 30d, counted from a run's end."""
    all: bool = False


@handler
def _purge(command: Purge) -> int:
    where = command.where()
    if command.older_than is not None:
        where = where.also("finished_at < ?", moment_of(command.older_than, ahead=False))
    if where == Where() and not command.all:
        raise UsageError("say which runs to purge: --older-than 30d, a filter, or --all")
    with open_store() as store:
        return store.delete(where)


def _as_it_stands(store: Store, id: str) -> Record:
    reap(store)
    return store.find(id)
