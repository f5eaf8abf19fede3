"""The messages that show checkpoints, and forget them."""

import json
from dataclasses import dataclass
from typing import Any

from headrace.flow.errors import HeadraceError, UsageError
from headrace.runs.checkpoint_lease import holder_is_alive
from headrace.runs.checkpoints import forget_slices
from headrace.runs.dispatch import Message, handler
from headrace.runs.store import Store, Where, open_store

Facts = dict[str, Any]


@dataclass(frozen=True)
class ListCheckpoints(Message[list[Facts]]):
    """Each with the counts of its slices. Given a name, also with every attempt."""

    name: str | None = None
    workflow: str | None = None


@handler
def _list_checkpoints(query: ListCheckpoints) -> list[Facts]:
    with open_store() as store:
        return [_described(store, row, query.name is not None) for row in _found(store, query)]


@dataclass(frozen=True)
class Forget(Message[int]):
    """Delete the checkpoints of this name or id, and give their number."""

    name: str
    workflow: str | None = None


@handler
def _forget(command: Forget) -> int:
    with open_store() as store, store.database.transaction():
        found = _found(store, command)
        if not found:
            raise HeadraceError(f"no checkpoint {command.name!r}. See `headrace runs checkpoints`")
        if len({(row["workflow"], row["home"]) for row in found}) > 1:
            raise UsageError(
                f"several workflows have a checkpoint {command.name!r}. Add --workflow, or give "
                "the id that `headrace runs checkpoints` shows"
            )
        for row in found:
            unchanged = "DELETE FROM checkpoints WHERE id = ? AND run_id = ? RETURNING id"
            if holder_is_alive(row) or not store.database.rows(unchanged, row["id"], row["run_id"]):
                raise HeadraceError(f"a run is using the checkpoint {row['name']!r}")
            forget_slices(store, Where("checkpoint = ?", (row["id"],)))
    return len(found)


def _found(store: Store, which: ListCheckpoints | Forget) -> list[Facts]:
    where = Where()
    if which.name is not None:
        where = where.also("? IN (name, substr(id, 1, 12))", which.name)
    if which.workflow is not None:
        where = where.also("workflow = ?", which.workflow)
    columns = f"*, {store.database.clock} - beat AS silent"
    sql = f"SELECT {columns} FROM checkpoints WHERE {where.sql} ORDER BY name, workflow, id"
    return store.database.rows(sql, *where.values)


def _described(store: Store, row: Facts, with_attempts: bool) -> Facts:
    attempts = store.database.rows(
        "SELECT token, position AS slice, size, attempt, done, run_id AS run, started_at, "
        "finished_at, error FROM slices WHERE checkpoint = ? ORDER BY started_at",
        row["id"],
    )
    in_use, latest = holder_is_alive(row), {}
    for one in attempts:
        unended = "running" if in_use and one["run"] == row["run_id"] else "interrupted"
        one["status"] = "done" if one.pop("done") else "failed" if one["error"] else unended
        latest[one.pop("token")] = one["status"]
    return {
        "id": row["id"][:12],
        **{name: row[name] for name in ("name", "workflow", "home", "step")},
        "inputs": json.loads(row["inputs"]),
        "run": row["run_id"],
        "in_use": in_use,
        **{status: [*latest.values()].count(status) for status in ("done", "failed")},
        "last_attempt_at": attempts[-1]["started_at"] if attempts else None,
        **({"attempts": attempts} if with_attempts else {}),
    }
