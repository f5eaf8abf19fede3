"""Keeps runs and their steps."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from headrace.flow.errors import HeadraceError
from headrace.flow.names import listed
from headrace.flow.state import RunState, Status, StepState, now
from headrace.flow.story import Story, shortened
from headrace.runs.database import Database, database_at, store_location
from headrace.runs.lifecycle import FINISHED, MOVES, IllegalMoveError
from headrace.runs.migrations import migrate
from headrace.runs.record import Record, measures

NOW: Any = object()
"""As a column's value: the time by the store's clock."""

_AS_JSON = ["inputs", "notices", "request", "result", "details", "measures", "story"]
_TIMES = ["started_at", "finished_at", "created_at", "due_at", "first_started_at"]
_RESTORE: dict[str, Any] = {
    "status": Status,
    **dict.fromkeys(["queued", "cancel_asked", "owes_alert"], bool),
    **dict.fromkeys(_TIMES, datetime.fromisoformat),
    **dict.fromkeys(_AS_JSON, json.loads),
}
_ID_COLUMNS = {"steps": "run_id", "attempts": "run_id", "receipts": "owner", "runs": "id"}
_IDS_AT_ONCE = 500


class UnknownRunError(HeadraceError):
    """An id that is no run's, or that starts several."""


@contextmanager
def open_store(location: str | None = None) -> Iterator[Store]:
    with closing(database_at(location or store_location())) as database:
        migrate(database)
        yield Store(database)


@dataclass(frozen=True)
class Where:
    """A condition on runs, with its values."""

    sql: str = "1 = 1"
    values: tuple[Any, ...] = ()

    def also(self, sql: str, *values: Any) -> Where:
        return Where(f"{self.sql} AND {sql}", (*self.values, *values))

    def among(self, column: str, values: Iterable[Any]) -> Where:
        values = tuple(values)
        return self.also(f"{column} IN ({', '.join('?' * len(values)) or 'NULL'})", *values)


def this_attempt(run: RunState) -> Where:
    """Matches only while the run's process may still speak for it."""
    return Where("id = ? AND attempt = ? AND beat IS NOT NULL", (run.id, run.attempt))


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database

    def add(self, run: RunState, **columns: Any) -> None:
        row = {name: getattr(run, name) for name in ("id", "workflow", "inputs", "notices")}
        places, values = self._values(row | {"created_at": now()} | columns)
        sql = f"INSERT INTO runs ({', '.join(places)}) VALUES ({', '.join(places.values())})"
        self.database.rows(sql, *values)

    def update(self, where: Where, **columns: Any) -> list[dict[str, Any]]:
        """The id, status and cancel_asked of each run that matched. Use `move` for a status."""
        places, values = self._values(columns)
        changes = ", ".join(f"{name} = {place}" for name, place in places.items())
        sql = f"UPDATE runs SET {changes} WHERE {where.sql} RETURNING id, status, cancel_asked"
        return self.database.rows(sql, *values, *where.values)

    def move(self, where: Where, status: Status, **columns: Any) -> bool:
        """Whether there was such a run, in a status that leads to this one."""
        legal = where.among("status", (old for old in MOVES if status in MOVES[old]))
        if status in FINISHED:
            columns = {"finished_at": now(), "beat": None, "turn": None, "pid": None} | columns
        return bool(self.update(legal, status=status, **columns))

    def require_move(self, run: Record, status: Status, what: str, **columns: Any) -> None:
        """From the status that `run` was seen in."""
        seen = Where("id = ? AND attempt = ? AND status = ?", (run.id, run.attempt, run.status))
        if not self.move(seen, status, **columns):
            raise IllegalMoveError(run.id, self.find(run.id).status, what)

    def save_steps(self, run: RunState, positions: Iterable[int]) -> None:
        rows = [self._values(_step_row(run, position)) for position in positions]
        for places, _ in rows[:1]:
            changes = ", ".join(f"{name} = excluded.{name}" for name in places)
            self.database.each(
                f"INSERT INTO steps ({', '.join(places)}) VALUES ({', '.join(places.values())}) "
                f"ON CONFLICT (run_id, position) DO UPDATE SET {changes}",
                [values for _, values in rows],
            )

    def records(
        self, where: Where, limit: int, offset: int = 0, brief: bool = False
    ) -> list[Record]:
        """Newest first. A `brief` one lacks its steps and earlier attempts."""
        order = f"ORDER BY created_at DESC LIMIT {int(limit)} OFFSET {int(offset)}"
        found = self.database.rows(f"SELECT * FROM runs WHERE {where.sql} {order}", *where.values)
        runs = {row["id"]: Record(**_restored(row)) for row in found}
        if brief:
            return list(runs.values())
        for row in self._of_runs("steps", list(runs), "position"):
            runs[row.pop("run_id")].steps.append(_step(row))
        for row in self._of_runs(
            "attempts", [id for id in runs if runs[id].attempt > 1], "attempt"
        ):
            runs[row["run_id"]].earlier.append(json.loads(row["record"]))
        return list(runs.values())

    def find(self, id: str) -> Record:
        """By its id, or by the start of that."""
        found = self.records(Where("id BETWEEN ? AND ?", (id, f"{id}z")), 2) if id else []
        if not found:
            raise UnknownRunError(f"no run {id!r}. `headrace runs list` shows the ids")
        if len(found) > 1:
            ids = listed([run.id for run in found])
            raise UnknownRunError(f"{id!r} starts several ids, such as {ids}")
        return found[0]

    def delete(self, where: Where) -> int:
        """Only finished runs, a few at a time, so that other runs need not wait."""
        count, where = 0, where.among("status", FINISHED)
        some = f"SELECT id FROM runs WHERE {where.sql} LIMIT {_IDS_AT_ONCE}"
        while ids := [row["id"] for row in self.database.rows(some, *where.values)]:
            with self.database.transaction(durable=False):
                # This locks them, and leaves out one that has just been retried.
                ids = [row["id"] for row in self.update(where.among("id", ids), beat=None)]
                for table, column in _ID_COLUMNS.items():
                    own = Where().among(column, ids)
                    self.database.rows(f"DELETE FROM {table} WHERE {own.sql}", *own.values)
            count += len(ids)
        return count

    def _of_runs(self, table: str, ids: Sequence[str], order: str) -> Iterator[dict[str, Any]]:
        for start in range(0, len(ids), _IDS_AT_ONCE):
            own = Where().among("run_id", ids[start : start + _IDS_AT_ONCE])
            sql = f"SELECT * FROM {table} WHERE {own.sql} ORDER BY run_id, {order}"
            yield from self.database.rows(sql, *own.values)

    def _values(self, columns: dict[str, Any]) -> tuple[dict[str, str], list[Any]]:
        """The SQL for each column, and the values that it takes."""
        places = {n: self.database.clock if value is NOW else "?" for n, value in columns.items()}
        return places, [_stored(name, value) for name, value in columns.items() if value is not NOW]


def _stored(name: str, value: Any) -> Any:
    if value is not None and name in _AS_JSON:
        return json.dumps(value, default=float if name == "measures" else str)
    return shortened(value) if value and name == "error" else value


def _step_row(run: RunState, position: int) -> dict[str, Any]:
    step = run.steps[position]
    plain = ["name", "status", "started_at", "finished_at", "error", "rows_in", "rows_out"]
    row = {name: getattr(step, name) for name in plain}
    row |= {"details": step.details.copy(), "measures": measures(step)}
    return {"run_id": run.id, "position": position, **row, "story": step.story.as_json()}


def _step(row: dict[str, Any]) -> StepState:
    values = _restored(row)
    del values["position"]
    kept, story = values.pop("measures"), Story.of_json(values.pop("story"))
    return StepState(tally=list(kept.pop("counts").values()), story=story, **kept, **values)


def _restored(row: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _RESTORE[name](value) if value is not None and name in _RESTORE else value
        for name, value in row.items()
    }
