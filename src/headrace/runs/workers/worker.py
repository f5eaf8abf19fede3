"""The worker's loop: read the folder, fire ticks, start what is due, and see to what has ended."""

import logging
import multiprocessing
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from importlib.util import find_spec
from multiprocessing.connection import wait
from pathlib import Path

from headrace.flow.errors import HeadraceError, UsageError
from headrace.flow.state import Status, now
from headrace.runs import queue
from headrace.runs.alerting import alert
from headrace.runs.database import StoreError
from headrace.runs.deaths import bury, reap, take_untold
from headrace.runs.lifecycle import FINISHED
from headrace.runs.machine import LEASE_SECONDS, command_lane, machine, process_name
from headrace.runs.queue import Line
from headrace.runs.record import Record
from headrace.runs.store import NOW, Store, UnknownRunError, this_attempt
from headrace.runs.submitting import make_known
from headrace.runs.workers.catalog import Catalog, Entry, read_header
from headrace.runs.workers.child import Setup
from headrace.runs.workers.children import Child, apart, warm_up
from headrace.runs.workers.scheduler import Scheduler
from headrace.workflows.header import Header
from headrace.workflows.request import MESSAGE

_log = logging.getLogger("headrace")
_POLL_SECONDS = 0.1
_ROUND_SECONDS = 1.0
_SECONDS_TO_STOP = 10
_LEFT_TO_ITS_WORKER = timedelta(seconds=5)


@dataclass(frozen=True, kw_only=True)
class Settings:
    setup: Setup
    concurrency: int = 4
    lease: float = LEASE_SECONDS
    until_idle: bool = False
    on_end: Callable[[Record], object] = lambda run: None


class Worker:
    def __init__(self, store: Store, folder: Path, settings: Settings) -> None:
        if not folder.is_dir():
            raise UsageError(f"there is no folder {folder}")
        warm_up()
        self._store, self._settings = store, settings
        self.catalog = Catalog(folder, self._header_of)
        self._scheduler = Scheduler(store)
        self._children: dict[str, Child] = {}
        self._unannounced: list[Entry] = []
        self._alerts = ThreadPoolExecutor(2, "headrace-alerts")
        self._stops, self._is_draining = 0, False
        self._next_round = self._trusts_leases_from = 0.0
        self._trouble: str | None = None
        self._bell, self._bell_push = socket.socketpair()
        self._bell_push.setblocking(False)

    def stop(self) -> None:
        """The first call lets the runs end, and the second hands them back. It takes no lock."""
        self._stops += 1

    def wake(self) -> None:
        """From any thread, when a run has just been queued."""
        with suppress(OSError):  # it has been rung enough, or has stopped
            self._bell_push.send(b".")

    @property
    def is_well(self) -> bool:
        return self._trouble is None

    def work(self) -> None:
        _log.info("worker %s is at work in %s", process_name(), self.catalog.folder)
        try:
            while self._turn():
                ends = [one.process.sentinel for one in self._children.values()]
                if self._bell in wait([self._bell, *ends], _POLL_SECONDS):
                    self._bell.recv(4096)
        finally:
            self._bell.close()
            self._bell_push.close()
            for process in multiprocessing.active_children():
                process.kill()
            self._alerts.shutdown()

    def _turn(self) -> bool:
        """Whether there is more to do."""
        self._heed_stops()
        try:
            self._collect()
            if time.monotonic() >= self._next_round or not self.catalog.is_settled:
                self._round()
            is_waiting = not self._stops and self._start_due()
        except StoreError as error:
            if str(error) != self._trouble:
                _log.error("error: %s. The worker keeps trying", error)
            # The others could not renew their leases either.
            self._trouble = str(error)
            self._trusts_leases_from = time.monotonic() + self._settings.lease
            time.sleep(_ROUND_SECONDS)
            return not self._stops or any(c.is_alive for c in self._children.values())
        self._trouble = None
        has_more = is_waiting or not self._settings.until_idle or not self.catalog.is_settled
        return bool(self._children) or (has_more and not self._stops)

    def _round(self) -> None:
        self._next_round = time.monotonic() + _ROUND_SECONDS
        if not self._store.database.is_in_place():
            raise HeadraceError(
                "the run store has been deleted or replaced. Start the worker again"
            )
        self._unannounced += self.catalog.refresh()
        while self._unannounced:
            self._announce(self._unannounced[0])
            del self._unannounced[0]
        for run in reap(self._store, self._may_reap, self._settings.lease):
            self._tell_unless_owed(run)
        self._tell_deaths()
        for child in self._children.values():
            self._vouch_for(child)

    def _announce(self, entry: Entry) -> None:
        header, lane = entry.header, self.lane(entry)
        make_known(self._store, lane, entry.path, header)
        self._scheduler.forget_others(lane, entry)
        when = f"runs at {header.schedule}" if header.schedule else "runs when it is submitted"
        _log.info("%s %s", header.name, when, extra={"workflow": header.name})

    def _may_reap(self, run: Record) -> bool:
        if run.id in self._children and self._children[run.id].run.attempt == run.attempt:
            return self._children[run.id].is_frozen
        if run.machine != machine() and time.monotonic() < self._trusts_leases_from:
            return False
        return not run.queued or self._takes(Line(run.lane or "", run.home))

    def _vouch_for(self, child: Child) -> None:
        """Its own heartbeat stops while a library keeps Python's lock."""
        if child.is_frozen:
            return
        with self._store.database.transaction(durable=False):
            found = self._store.update(this_attempt(child.run), beat=NOW)
        if not found or found[0]["cancel_asked"]:
            child.kill_after(_SECONDS_TO_STOP, "it did not stop when it was told to")
        elif self._stops and found[0]["status"] == Status.PAUSED:
            child.kill("its worker stopped while it was paused")

    def _heed_stops(self) -> None:
        if self._stops and self._children and not self._is_draining:
            self._is_draining = True
            _log.info("draining: no more runs start. Stop it again to hand back those at work")
        for child in self._children.values() if self._stops > 1 else ():
            child.kill("its worker was stopped")

    def _collect(self) -> None:
        for id, child in list(self._children.items()):
            if child.is_alive:
                continue
            try:
                run = self._store.find(id)
            except UnknownRunError:  # purged already
                run = None
            if run and run.attempt == child.run.attempt:
                ended = (
                    run if run.status in FINISHED else bury(self._store, run, child.cause_of_death)
                )
                if ended:
                    self._tell_unless_owed(ended)
                    self._tell_deaths()
            self._children.pop(id).process.close()

    def _tell_unless_owed(self, run: Record) -> None:
        if not run.owes_alert:
            self._tell_end(run)

    def _tell_deaths(self) -> None:
        for run in take_untold(self._store, self._speaks_for) if self.catalog.is_settled else ():
            self._tell_end(run)

    def _speaks_for(self, run: Record) -> bool:
        if self._takes(Line(run.lane or "", run.home)):
            return True
        # The worker that has its workflow, and so its alerts, goes first.
        is_left = run.finished_at is not None and now() - run.finished_at > _LEFT_TO_ITS_WORKER
        return not run.queued and (run.lane is None or is_left)

    def _start_due(self) -> bool:
        """Whether any of its runs are due, started or not."""
        for entry in self.catalog.by_path.values():
            self._scheduler.tick(self.lane(entry), entry)
        if len(self._children) >= self._settings.concurrency:
            return True
        lines = list(filter(self._takes, queue.due_lines(self._store)))
        going_on = lines
        # One of each in turn, so that a long line does not hold up the rest.
        while going_on := [line for line in going_on if self._start_first(line)]:
            pass
        return bool(lines)

    def _start_first(self, line: Line) -> bool:
        entry = self._entry(line)
        lane = self.lane(entry) if entry else line.lane
        is_file = entry is not None or line.home is not None
        turn = lane if is_file and not (entry and entry.header.overlap) else None
        is_full = len(self._children) >= self._settings.concurrency
        before = [str(old) for old, new in self.catalog.moved.items() if turn == str(new)]
        if is_full or any(queue.holder_of(self._store, one) for one in (turn, *before[-1:])):
            return False
        path = entry.path if entry else None
        home = {"home": str(path)} if path else {}
        held = {"worker": process_name(), "beat": NOW, "lane": lane, **home}
        for run in queue.due_in(self._store, line):
            if run.id not in self._children and queue.start(self._store, run, turn, **held):
                location, folder = self._store.database.location, self.catalog.folder
                self._children[run.id] = Child.start(
                    run, location, path, folder, self._settings.setup
                )
                again = f", attempt {run.attempt}" * (run.attempt > 1)
                about = {"run": run.id, "workflow": run.workflow}
                _log.info("%s: run %s started%s", run.workflow, run.id, again, extra=about)
                return True
        return False

    def _takes(self, line: Line) -> bool:
        kind, _, name = line.lane.partition(" ")
        if self._entry(line) or line.lane == command_lane():
            return True
        if kind == MESSAGE and line.home is None:
            return self._can_import(name.partition(".")[0])
        in_folder = line.home is not None and Path(line.home).is_relative_to(self.catalog.folder)
        return in_folder and self.catalog.is_settled

    def _can_import(self, package: str) -> bool:
        beside = self.catalog.folder / package
        return beside.is_dir() or beside.with_suffix(".py").exists() or bool(find_spec(package))

    def _entry(self, line: Line) -> Entry | None:
        path = self.catalog.moved.get(Path(line.lane), Path(line.lane))
        return self.catalog.named(line.lane) or self.catalog.by_path.get(path)

    def lane(self, entry: Entry) -> str:
        return queue.lane_of(self._store, entry.header, entry.path)

    def _header_of(self, path: Path) -> Header:
        return apart(partial(read_header, path), path, self._settings.setup)

    def _tell_end(self, run: Record) -> None:
        about = {"run": run.id, "workflow": run.workflow, "status": run.status.value}
        if run.status not in FINISHED:
            reason = run.earlier[-1]["error"]
            _log.warning(
                "%s: run %s is queued again: %s", run.workflow, run.id, reason, extra=about
            )
            return
        outcome = f": {run.error}" if run.error else f" in {run.seconds or 0:.1f} s"
        level = logging.ERROR if run.status is Status.FAILED else logging.INFO
        _log.log(level, "%s: run %s %s%s", run.workflow, run.id, run.status, outcome, extra=about)
        self._settings.on_end(run)
        entry = self._entry(Line(run.lane or "", run.home))
        self._alerts.submit(alert, self._store, run, entry.header.alerts if entry else ())
