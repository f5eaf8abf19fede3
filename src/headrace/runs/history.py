"""The middleware that keeps a run's record, shows that it lives, and heeds a pause or a cancel."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta

from headrace.flow.context import Context
from headrace.flow.durations import seconds_of
from headrace.flow.middleware import Middleware
from headrace.flow.state import RunState, Status, StepState, now
from headrace.runs.database import PATIENCE_SECONDS, StoreError
from headrace.runs.machine import held_here
from headrace.runs.receipts import RunReceipts
from headrace.runs.store import NOW, Store, Where, open_store, this_attempt
from headrace.runs.syncs import note_syncs

_log = logging.getLogger("headrace")
_BEAT_SECONDS = 0.4
_SECONDS_TO_STOP = 2


class History(Middleware):
    """Of one run."""

    priority = 100

    def __init__(
        self,
        store: Store | None = None,
        retention: float | None = None,
        interrupt: Callable[[], object] | None = None,
        patience: float = PATIENCE_SECONDS,
    ) -> None:
        """With a `store`, the run is in it already. `interrupt` stops one that will not.

        `patience` is how long its end waits for a store that is down.
        """
        self._given, self._interrupt, self._patience = store, interrupt, patience
        usual = os.environ.get("HEADRACE_RETENTION")
        self._retention = seconds_of(usual) if retention is None and usual else retention
        self._unsaved: set[int] = set()
        self._ended = threading.Event()
        self._has_complained = self._was_paused = False

    def on_context(self, context: Context) -> None:
        self._context = context

    @contextmanager
    def around_run(self, run: RunState) -> Iterator[None]:
        with ExitStack() as stack:
            self._store = store = self._given or stack.enter_context(open_store())
            self._context.session.receipts = self._receipts = RunReceipts(store, run)
            begun = {"started_at": run.started_at, "first_started_at": self._context.now}
            with store.database.transaction(durable=False):
                if self._given:
                    store.update(this_attempt(run), inputs=run.inputs, **begun)
                else:
                    store.add(run, status=Status.RUNNING, **begun, **held_here())
                self._unsaved.update(range(len(run.steps)))
                self._save(run)
            keeper = threading.Thread(target=self._keep, args=[run], name="headrace-history")
            keeper.daemon = True
            keeper.start()
            yield
            self._ended.set()
            keeper.join()
            self._finish(run)

    @contextmanager
    def around_step(self, run: RunState, step: StepState) -> Iterator[None]:
        # At once, so that the record of a crash says where it was. Its end can wait.
        self._unsaved.add(position := run.steps.index(step))
        with self._forgiving(run):
            self._save(run)
        yield
        self._unsaved.add(position)

    def _keep(self, run: RunState) -> None:
        stopping_since = None
        while not self._ended.wait(_BEAT_SECONDS):
            self._unsaved.update(n for n, step in enumerate(run.steps) if step.is_active)
            with self._forgiving(run), suppress(RuntimeError):  # a step changed as it was saved
                self._save(run)
            if self._interrupt and self._context.scope.cancelled:
                stopping_since = stopping_since or time.monotonic()
                if time.monotonic() > stopping_since + _SECONDS_TO_STOP:
                    interrupt, self._interrupt = self._interrupt, None
                    interrupt()

    def _save(self, run: RunState) -> None:
        with self._store.database.transaction(durable=False):
            found = self._store.update(this_attempt(run), beat=NOW, notices=list(run.notices))
            positions = self._unsaved.copy()
            self._unsaved -= positions
            self._store.save_steps(run, positions if found else ())
            self._receipts.catch_up()
        scope = self._context.scope
        if not found or found[0]["cancel_asked"]:
            scope.cancel()
        elif (is_paused := found[0]["status"] == Status.PAUSED) != self._was_paused:
            # Only at a change, since a handle may pause the run too.
            self._was_paused = is_paused
            scope.set_paused(is_paused)

    def _finish(self, run: RunState) -> None:
        outcome = {name: getattr(run, name) for name in ("finished_at", "error", "notices")}
        outcome["duration"] = run.seconds
        end = time.monotonic() + self._patience
        while time.monotonic() < end:
            with self._forgiving(run):
                with self._store.database.transaction(durable=False):
                    self._receipts.catch_up()
                    if self._store.move(this_attempt(run), run.status, **outcome):
                        self._store.save_steps(run, range(len(run.steps)))
                        note_syncs(self._store, run)
                        for change in self._receipts.with_the_end:
                            change()
                return self._forget_old(run)
            time.sleep(_BEAT_SECONDS)
        return None

    def _forget_old(self, run: RunState) -> None:
        if self._retention is not None:
            oldest = now() - timedelta(seconds=min(self._retention, now().timestamp()))
            lane = "coalesce(lane, '') = (SELECT coalesce(lane, '') FROM runs WHERE id = ?)"
            old = Where(f"workflow = ? AND id <> ? AND {lane}", (run.workflow, run.id, run.id))
            self._store.delete(old.also("created_at < ? AND finished_at < ?", oldest, oldest))

    @contextmanager
    def _forgiving(self, run: RunState) -> Iterator[None]:
        """Once data moves, trouble with the store must not make a committed load look failed."""
        try:
            yield
        except StoreError as error:
            if not self._has_complained:
                _log.warning("the record of run %s may be incomplete: %s", run.id, error)
            self._has_complained = True
