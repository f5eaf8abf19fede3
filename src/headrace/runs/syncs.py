"""The standing of each table that is synced. It outlasts the runs, most of which change nothing."""

import json
from collections.abc import Iterator
from typing import Any

from headrace.flow.state import RunState, StepState
from headrace.runs.store import Store

_MOST_CHANGES = 20


def note_syncs(store: Store, run: RunState) -> None:
    for step in (step for step in run.steps if step.details.get("dry_run") is False):
        where = json.dumps([one["key"] for one in (*step.story.reads[:1], *step.story.writes[:1])])
        rows = store.database.rows("SELECT name, standing FROM syncs WHERE places = ?", where)
        before = {row["name"]: json.loads(row["standing"]) for row in rows}
        store.database.each(
            "INSERT INTO syncs VALUES (?, ?, ?) "
            "ON CONFLICT (places, name) DO UPDATE SET standing = excluded.standing",
            [(where, table, json.dumps(new)) for table, new in _standings(run, step, before)],
        )


def _standings(
    run: RunState, step: StepState, before: dict[str, Any]
) -> Iterator[tuple[str, dict[str, Any]]]:
    time = step.finished_at or run.finished_at or run.started_at
    at = time.isoformat() if time else None
    for table in step.details["tables"]:
        old = before.get(table["table"], {"rows": None, "last_change": None, "schema_changes": []})
        new = {**old, "workflow": run.workflow, "checked_at": at, "error": table["error"]}
        new |= {side: step.details[side] for side in ("source", "target")}
        if table["action"] != "failed":
            new["rows"] = table.get("rows")
        if table["action"] not in ("unchanged", "failed"):
            counts = {name: table[name] for name in ("action", "inserted", "updated", "deleted")}
            new["last_change"] = {"at": at, "run": run.id, **counts}
        changes = [{"at": at, "change": change} for change in table["changes"]]
        new["schema_changes"] = (changes + old["schema_changes"])[:_MOST_CHANGES]
        yield table["table"], new


def synced_tables(store: Store) -> list[dict[str, Any]]:
    rows = store.database.rows("SELECT * FROM syncs ORDER BY places, name")
    return [{"table": row["name"], **json.loads(row["standing"])} for row in rows]
