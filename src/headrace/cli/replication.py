"""`headrace sync` and `headrace verify`."""

import json as json_format
import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from headrace.cli.arguments import pairs
from headrace.cli.output import aligned, counted, harmless, print_json, say
from headrace.cli.polling import poll
from headrace.cli.progress import Progress
from headrace.cli.startup import start_light
from headrace.flow.middleware import Middleware
from headrace.flow.state import RunState, Status
from headrace.runs.history import History, as_json
from headrace.workflows.workflow import Workflow

_KINDS = ["missing", "extra", "changed"]


def sync(*, source: str, target: str, every: str | None, json: bool, **options: Any) -> None:
    """Keep a database, or a folder of files, in step with a database."""
    start_light()
    from headrace.replication import steps

    workflow = Workflow("sync", steps.sync(source, target, **_given(options)))
    watchers = [History(), _Report(json, _tell_synced)]
    if every is None:
        workflow.run([*watchers, *_progress()])
    else:
        poll(workflow, every, watchers)


def verify(*, source: str, target: str, json: bool, **options: Any) -> None:
    """Compare every value of a database with its replica."""
    start_light()
    from headrace.replication import steps

    workflow = Workflow("verify", steps.verify(source, target, **_given(options)))
    workflow.run([History(), _Report(json, _tell_verified), *_progress()])


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    sides = {side: pairs(f"--{side}", options[side]) or None for side in ("read", "write")}
    given = {**options, **sides}
    return {name: value for name, value in given.items() if value not in (None, False)}


def _progress() -> list[Middleware]:
    return [Progress()] if sys.stderr.isatty() and say.isEnabledFor(logging.INFO) else []


class _Report(Middleware):
    priority = 200

    def __init__(self, json: bool, tell: Callable[[RunState, list[Any], bool], None]) -> None:
        self._json, self._tell = json, tell

    @contextmanager
    def around_run(self, run: RunState) -> Iterator[None]:
        yield
        tables = run.steps[0].details.get("tables", [])
        if self._json:
            print_json({**as_json(run), "tables": tables})
        if tables or run.status is Status.COMPLETED:
            self._tell(run, tables, not self._json)


def _tell_synced(run: RunState, tables: list[Any], may_print: bool) -> None:
    is_dry = run.steps[0].details["dry_run"]
    names = ["inserted", "updated", "deleted"]
    lines = aligned(
        [table["table"], table["action"], ", ".join(f"{table[n]:,} {n}" for n in names if table[n])]
        for table in tables
        if is_dry or table["action"] != "unchanged"
    )
    for line in lines:
        (print if is_dry and may_print else say.info)(line)
    unchanged = sum(table["action"] == "unchanged" for table in tables)
    totals = ", ".join(f"{sum(table[name] for table in tables):,} {name}" for name in names)
    say.info(
        "%s%s, %s unchanged: %s in %.1f s. Run %s.",
        *("A dry run, so nothing was written. " * is_dry, counted(len(tables), "table")),
        *(unchanged, totals, run.seconds, run.id),
    )


def _tell_verified(run: RunState, tables: list[Any], may_print: bool) -> None:
    differing = [
        t for t in tables if not t["exists"] or t["absent"] or any(t[kind] for kind in _KINDS)
    ]
    for table in differing if may_print else ():
        counts = [f"{table[kind]:,} {kind}" for kind in _KINDS if table[kind]]
        counts += [f"no column {name!r} in the target" for name in table["absent"]]
        counts += [] if table["exists"] else ["no such table in the target"]
        lines = [f"{table['table']}: {', '.join(counts)}{'; repaired' * table['repaired']}"]
        for kind, keys in table["keys"].items():
            lines += [
                f"  {kind} {json_format.dumps(k, default=str, ensure_ascii=False)}" for k in keys
            ]
            lines += [f"  and {table[kind] - len(keys):,} more {kind}"] * (table[kind] > len(keys))
        print(harmless("\n".join(lines)))
    equal = sum(not table["error"] for table in tables) - len(differing)
    rows = counted(sum(table["rows"] for table in tables))
    facts = counted(len(tables), "table"), rows, equal, len(differing), run.seconds, run.id
    say.info("%s, %s: %s equal, %s different, in %.1f s. Run %s.", *facts)
