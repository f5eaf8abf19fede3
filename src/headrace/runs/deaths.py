"""Runs whose process has died, or has fallen silent."""

from collections.abc import Callable, Iterator

from headrace.flow.state import Status, now
from headrace.runs.lifecycle import IllegalMoveError
from headrace.runs.machine import LEASE_SECONDS, is_gone, is_here, machine
from headrace.runs.queue import reopen
from headrace.runs.record import Record
from headrace.runs.store import Store, Where, this_attempt

MOST_DEATHS = 3
_SURELY_ALIVE_SECONDS = 1


def reap(
    store: Store,
    is_mine: Callable[[Record], bool] = lambda run: not run.queued,
    lease: float = LEASE_SECONDS,
) -> list[Record]:
    """Deal with them, and give each as it is afterwards."""
    database, found = store.database, []
    # A range, for which Postgres takes the index even before it has any statistics.
    at_work = (
        f"SELECT id, {database.clock} - beat AS silent FROM runs WHERE beat BETWEEN 0 AND 1e12"
    )
    ids = [row["id"] for row in database.rows(at_work) if row["silent"] > _SURELY_ALIVE_SECONDS]
    still = Where(f"beat < {database.clock} - ?", (_SURELY_ALIVE_SECONDS,)).among("id", ids)
    for run in filter(is_mine, store.records(still, len(ids)) if ids else ()):
        silent = database.rows(f"SELECT {database.clock} AS now")[0]["now"] - run.beat
        if is_gone(run.machine, run.pid):
            reason = "its process died"
        elif silent < lease or (is_here(run) and not run.queued):  # as after Ctrl-Z
            continue
        else:
            reason = f"its process was silent for over {lease:g} s"
            if is_here(run) and run.pid:
                from headrace.workflows.processes import end_with_descendants

                end_with_descendants(run.pid)  # frozen, it would keep its target locked
        if buried := bury(store, run, reason, this_attempt(run).also("beat = ?", run.beat)):
            found.append(buried)
    return found


def bury(store: Store, run: Record, reason: str, unchanged: Where | None = None) -> Record | None:
    """A worker's run is queued again, a few times. Any other has failed.

    None if it turns out to have ended, or if someone else has seen to it.
    """
    try:
        with store.database.transaction():
            if not store.update(unchanged or this_attempt(run), deaths=run.deaths + 1):
                return None
            if run.machine == machine():
                from headrace.workflows.processes import end_programs_of

                end_programs_of(run.id)  # before the next attempt can start any
            _end_attempt(store, store.find(run.id), reason)
    except IllegalMoveError:
        return None
    return store.find(run.id)


def _end_attempt(store: Store, run: Record, reason: str) -> None:
    status = Status.CANCELLED if run.cancel_asked else Status.FAILED
    for step in run.steps:
        if step.is_active or step.status is Status.PENDING:
            step.finish(status if step.is_active else Status.SKIPPED)
    if run.queued and not run.cancel_asked and run.deaths < MOST_DEATHS:
        ended = {"status": status, "error": reason, "finished_at": now().isoformat(), "died": True}
        reopen(store, run, run.attempt_json() | ended, due_at=run.due_at)
        if run.status is Status.PAUSED:
            store.move(Where("id = ?", (run.id,)), Status.PAUSED)
        return
    store.save_steps(run, range(len(run.steps)))
    times = f", as had happened {run.deaths - 1} times before" * (run.deaths > 1)
    error = None if run.cancel_asked else reason + times
    store.move(this_attempt(run), status, error=error, owes_alert=status is Status.FAILED)


def take_untold(store: Store, is_mine: Callable[[Record], bool]) -> Iterator[Record]:
    """The runs that have failed by a death, each for only one caller, who sends its alerts.

    Any command may be the one that finds a run dead, and most do not know its workflow.
    """
    ids = [row["id"] for row in store.database.rows("SELECT id FROM runs WHERE owes_alert = 1")]
    for id in ids:
        untold = Where("id = ? AND owes_alert = 1", (id,))
        for run in filter(is_mine, store.records(untold, 1)):
            if store.update(untold, owes_alert=False):
                yield run
