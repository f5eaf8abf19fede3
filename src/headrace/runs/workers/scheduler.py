"""Turns the ticks of schedules into queued runs. Of any number of workers, one does each."""

import logging
from datetime import datetime

from headrace.flow.state import now
from headrace.runs.queue import IN_QUEUE
from headrace.runs.store import Store
from headrace.runs.submitting import queued
from headrace.runs.workers.catalog import Entry
from headrace.workflows.request import Request

_log = logging.getLogger("headrace")


class Scheduler:
    def __init__(self, store: Store) -> None:
        self._store, self._rows = store, store.database.rows
        self._next: dict[tuple[str, str], datetime] = {}

    def forget_others(self, lane: str, entry: Entry) -> None:
        """A schedule that comes back starts afresh, with no tick to make up for."""
        schedule = str(entry.header.schedule)
        self._rows("DELETE FROM ticks WHERE lane = ? AND schedule <> ?", lane, schedule)
        self._next.pop((lane, schedule), None)

    def tick(self, lane: str, entry: Entry, moment: datetime | None = None) -> None:
        schedule, moment = entry.header.schedule, moment or now()
        key = (lane, str(schedule))
        if schedule is None or moment < self._next.get(key, moment):
            return
        own = "lane = ? AND schedule = ?"
        with self._store.database.transaction():
            # This locks the row, so that the workers take turns.
            [row] = self._rows(
                "INSERT INTO ticks VALUES (?, ?, ?) ON CONFLICT (lane, schedule) "
                "DO UPDATE SET last = ticks.last RETURNING last",
                *(*key, moment),
            )
            if tick := schedule.latest(datetime.fromisoformat(row["last"]), moment):
                self._rows(f"UPDATE ticks SET last = ? WHERE {own}", tick, *key)
                self._queue(lane, entry, tick)
        self._next[key] = schedule.after(moment)

    def _queue(self, lane: str, entry: Entry, tick: datetime) -> None:
        name, path = entry.header.name, str(entry.path)
        if self._rows(
            f"SELECT 1 FROM runs WHERE {IN_QUEUE} AND lane = ? AND cause = 'schedule'", lane
        ):
            _log.warning("%s: a tick is left out, since the one before it still waits", name)
            return
        request = Request(file=path, folder=str(entry.path.parent))
        queued(self._store, name, request, tick, lane=lane, home=path, cause="schedule")
