"""Keeps runs and their steps in SQLite."""

from __future__ import annotations

import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from headrace.flow.errors import HeadraceError, UsageError, explain
from headrace.flow.names import listed
from headrace.flow.secrets import without_password
from headrace.flow.state import RunState, Status, StepState
from headrace.runs.migrations import migrate

_BUSY_SECONDS = 30


def store_path() -> Path:
    given = os.environ.get("HEADRACE_STORE")
    if not given:
        from platformdirs import user_data_path

        return user_data_path("headrace") / "runs.sqlite"
    path = given.removeprefix("sqlite:///")
    if "://" in path:
        raise UsageError(
            f"HEADRACE_STORE must be a path or sqlite:///path, not {without_password(given)}"
        )
    return Path(path).expanduser()


@contextmanager
def open_store() -> Iterator[Store]:
    path = store_path()
    with _explained(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        # Private, since an error may quote a row.
        with suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)
        connection = sqlite3.connect(
            path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
    with closing(connection):
        with _explained(path):
            connection.row_factory = sqlite3.Row
            # Switching does not wait for another process, which will have done it then.
            with suppress(sqlite3.OperationalError):
                connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = NORMAL")
            migrate(connection)
        yield Store(connection, path)


class Store:
    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._connection, self._path = connection, path
        self._lock = threading.Lock()

    def save(self, run: RunState, positions: Iterable[int]) -> None:
        """Write the run, and those of its steps that are at these positions."""
        facts = {"inputs": json.dumps(run.inputs), "notices": json.dumps(run.notices)}
        with self._lock, _explained(self._path), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            self._put("runs", {"id": run.id}, {"workflow": run.workflow, **_outcome(run), **facts})
            for position in positions:
                step = run.steps[position]
                values = {name: getattr(step, name) for name in ("name", "rows_in", "rows_out")}
                values |= {"details": json.dumps(step.details, default=str), **_outcome(step)}
                values["measures"] = json.dumps(measures(step), default=float)
                self._put("steps", {"run_id": run.id, "position": position}, values)

    def newest(self, limit: int) -> list[RunState]:
        return self._runs("ORDER BY started_at DESC LIMIT ?", limit)

    def find(self, id: str) -> RunState:
        """By its id, or by the start of that."""
        found = self._runs("WHERE id BETWEEN ? AND ? LIMIT 2", id, f"{id}~")
        if not found:
            raise HeadraceError(f"no run {id!r}. `headrace runs list` shows the ids")
        if len(found) > 1:
            raise HeadraceError(
                f"{id!r} starts several ids, such as {listed([r.id for r in found])}"
            )
        return found[0]

    def _put(self, table: str, key: dict[str, Any], values: dict[str, Any]) -> None:
        row = key | values
        self._connection.execute(
            f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))}) "
            f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET "
            + ", ".join(f"{name} = excluded.{name}" for name in values),
            [_storable(value) for value in row.values()],
        )

    def _runs(self, clauses: str, *values: Any) -> list[RunState]:
        steps = "SELECT * FROM steps WHERE run_id = ? ORDER BY position"
        execute = self._connection.execute
        with self._lock, _explained(self._path):
            return [
                RunState(
                    **_restored(run),
                    steps=[_step(step) for step in execute(steps, [run["id"]])],
                )
                for run in execute(f"SELECT * FROM runs {clauses}", values).fetchall()
            ]


def measures(step: StepState) -> dict[str, Any]:
    """Copies, since the step's threads may be adding to them."""
    kept = {name: getattr(step, name).copy() for name in ("counters", "gauges", "spans")}
    return {"counts": step.counts._asdict(), **kept}


def _step(row: sqlite3.Row) -> StepState:
    values = _restored(row)
    kept = values.pop("measures")
    return StepState(tally=list(kept.pop("counts").values()), **kept, **values)


def _outcome(state: RunState | StepState) -> dict[str, Any]:
    return {name: getattr(state, name) for name in ("status", "started_at", "finished_at", "error")}


def _storable(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat(timespec="microseconds")
    # A file name that is not UTF-8 reaches Python with surrogates, which SQLite refuses.
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


_RESTORE: dict[str, Any] = {
    "status": Status,
    **dict.fromkeys(["started_at", "finished_at"], datetime.fromisoformat),
    **dict.fromkeys(["inputs", "notices", "details", "measures"], json.loads),
}


def _restored(row: sqlite3.Row) -> dict[str, Any]:
    return {
        name: _RESTORE[name](value) if value is not None and name in _RESTORE else value
        for name, value in dict(row).items()
        if name not in ("run_id", "position")
    }


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        reason = explain(error) if isinstance(error, OSError) else error
        raise HeadraceError(
            f"cannot use the run store {path}: {reason}. HEADRACE_STORE can name another"
        ) from error
