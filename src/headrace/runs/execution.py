"""Takes a run from its request to its end, on record, in this process."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from headrace.flow.errors import Cancelled, UsageError, explain
from headrace.flow.middleware import Middleware
from headrace.flow.names import numbered
from headrace.flow.nodes import reported
from headrace.flow.secrets import masked, secrets_in_environment
from headrace.flow.state import RunState, Status
from headrace.runs import queue
from headrace.runs.alerting import alert
from headrace.runs.database import PATIENCE_SECONDS, StoreError
from headrace.runs.deaths import reap, take_untold
from headrace.runs.history import History
from headrace.runs.machine import held_here
from headrace.runs.record import Record
from headrace.runs.store import NOW, Store, Where, this_attempt
from headrace.workflows.loading import load
from headrace.workflows.request import FILE, MESSAGE, Request
from headrace.workflows.workflow import Workflow

_log = logging.getLogger("headrace")
_TURN_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Watch:
    """How the caller follows a run that it waits for."""

    middleware: Callable[[Workflow], Sequence[Middleware]] = lambda workflow: ()
    interrupt: Callable[[], object] | None = None
    """Stops a run that does not heed a cancel."""
    patience: float = PATIENCE_SECONDS
    """How long its end waits for a store that is down."""
    on_end: Callable[[Record], object] = lambda run: None
    is_news: Callable[[Record], bool] | None = None
    """For one poll among many. If it is none, it is taken off the record."""


def workflow_of(request: Request) -> Workflow:
    if request.kind != MESSAGE:
        return load(request)
    from headrace.runs.dispatch import message_workflow

    return message_workflow(request)


def definition(store: Store, request: Request, workflow: Workflow) -> dict[str, Any]:
    """The columns that say what a run is of."""
    kept = request.without_secrets(workflow.header, workflow.step).as_json()
    if request.kind != FILE:
        return {"request": kept}
    lane = queue.lane_of(store, workflow.header, request.path)
    return {"request": kept, "lane": lane, "home": str(request.path)}


def run_new(store: Store, request: Request, workflow: Workflow, watch: Watch) -> Record:
    run, cause = RunState(workflow.name), "poll" if watch.is_news else "direct"
    columns = definition(store, request, workflow)
    with store.database.transaction(durable=False):
        store.add(run, status=Status.PENDING, cause=cause, **columns, **held_here())
    return _awaited(store, run, workflow, columns.get("lane"), watch)


def run_again(store: Store, ended: Record, request: Request, watch: Watch) -> Record:
    workflow = workflow_of(request)
    _refuse_if_rearranged([*ended.earlier, ended.attempt_json()], workflow)
    columns = definition(store, request, workflow)
    queue.reopen(store, ended, ended.attempt_json(), queued=False, **columns, **held_here())
    run = RunState(ended.workflow, ended.id, ended.attempt + 1, ended.first_started_at)
    return _awaited(store, run, workflow, columns.get("lane"), watch)


def run_claimed(store: Store, claimed: Record, make: Callable[[], Request], watch: Watch) -> None:
    """For a worker, which sends the alerts itself."""
    first = claimed.first_started_at if claimed.attempt > 1 else None
    run, secrets = RunState(claimed.workflow, claimed.id, claimed.attempt, first), dict[str, str]()
    with _ended_somehow(store, run, secrets):
        workflow = workflow_of(request := make())
        secrets.update(workflow.secrets)
        _refuse_if_rearranged(claimed.earlier, workflow)
        with store.database.transaction(durable=False):
            store.update(this_attempt(run), **definition(store, request, workflow))
        _perform(store, run, workflow, watch)


def to_repeat(stored: Request, *, current: bool, is_retry: bool = True) -> Request:
    """With the definition that it is to run with."""
    if stored.kind != FILE:
        return stored
    if current or stored.is_python or not stored.text:
        return stored.as_it_is_now()
    if stored.digest and is_retry and stored.has_changed():
        raise UsageError(
            f"{stored.file} has changed, and the secrets that were written out in it are not "
            "stored. Retry with --current, to run the file as it is now"
        )
    return stored.as_it_is_now() if stored.digest else stored


def _refuse_if_rearranged(attempts: Sequence[Mapping[str, Any]], workflow: Workflow) -> None:
    """Receipts go by the steps' names, so those that have committed must stand as they did."""
    names = numbered(step.name for step in reported(workflow.step))
    for steps in (attempt["steps"] for attempt in attempts):
        done = [
            n for n, step in enumerate(steps) if step["writes"] or step["details"].get("program")
        ]
        before = [step["name"] for step in steps[: max(done, default=-1) + 1]]
        if before[: len(names)] != names[: len(before)]:
            raise UsageError(
                f"the steps up to {before[-1]!r}, which has committed, have changed. "
                "Put them back as they were, or start a new run"
            )


def _awaited(
    store: Store, run: RunState, workflow: Workflow, lane: str | None, watch: Watch
) -> Record:
    record = Record(run.workflow, run.id)
    try:
        with _ended_somehow(store, run, workflow.secrets):
            _wait_for_turn(store, run, None if workflow.header.overlap else lane, workflow)
            _perform(store, run, workflow, watch)
    finally:
        with suppress(StoreError):  # the history has said so
            record = store.find(run.id)
            if watch.is_news is None or watch.is_news(record):
                watch.on_end(record := alert(store, record, workflow.header.alerts))
            else:
                store.delete(Where("id = ?", (run.id,)))
    return record


def _perform(store: Store, run: RunState, workflow: Workflow, watch: Watch) -> None:
    history = History(store, workflow.header.retention, watch.interrupt, watch.patience)
    workflow.run([history, *watch.middleware(workflow)], run)


def _wait_for_turn(store: Store, run: RunState, turn: str | None, workflow: Workflow) -> None:
    awaited = None
    while not queue.start(store, run, turn, **held_here()):
        if not store.update(this_attempt(run), beat=NOW):
            raise Cancelled
        if (holder := queue.holder_of(store, turn)) and holder != awaited:
            _log.info("waiting for run %s, since %s may not overlap itself", holder, run.workflow)
        awaited = holder or awaited
        reap(store, lambda other: other.turn == turn or not other.queued)
        for dead in take_untold(store, lambda other: other.lane == turn):
            alert(store, dead, workflow.header.alerts)
        time.sleep(_TURN_POLL_SECONDS)


@contextmanager
def _ended_somehow(store: Store, run: RunState, secrets: Mapping[str, str]) -> Iterator[None]:
    """For what goes wrong before the history has begun, or keeps it from ending."""
    try:
        yield
    except BaseException as error:
        is_failure = isinstance(error, Exception | SystemExit)
        reason = masked(explain(error), secrets_in_environment() | dict(secrets))
        with suppress(StoreError):
            status = Status.FAILED if is_failure else Status.CANCELLED
            store.move(this_attempt(run), status, error=reason if is_failure else None)
        raise
