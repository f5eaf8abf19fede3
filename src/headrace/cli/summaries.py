"""What a command says when its run has ended."""

from __future__ import annotations

import json as json_format
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from headrace.cli.output import aligned, counted, print_json
from headrace.flow.state import RunState, Status, StepState
from headrace.monitoring.logs import harmless, say

if TYPE_CHECKING:
    from headrace.runs.record import Record

_ASIDE = ["updated", "superseded", "rejected", "skipped"]
_KINDS = ["missing", "extra", "changed"]


def tell_end(run: Record, json: bool) -> None:
    tell = {"sync": _tell_synced, "verify": _tell_verified}.get((run.request or {}).get("kind", ""))
    if tell is None or not run.steps:
        if json:
            print_json(run.as_json())
        _tell_loaded(run)
        return
    tables = run.steps[0].details.get("tables", [])
    if json:
        print_json({**run.as_json(), "tables": tables})
    if tables or run.status is Status.COMPLETED:
        tell(run, tables, not json)


def _tell_loaded(run: RunState) -> None:
    done, about = "; ".join(_loads(run)), {"run": run.id, "workflow": run.workflow}
    if run.status is Status.COMPLETED:
        last = run.steps[-1].rows_out
        done = done or (run.workflow if last is None else f"{counted(last)}, written nowhere")
        say.info("%s in %.1f s. Run %s.", done, run.seconds, run.id, extra=about)
    elif done:
        say.warning("Committed before the run ended: %s.", done, extra=about)
    if run.status is Status.CANCELLED:
        say.error("Stopped. What was not committed is undone. Run %s.", run.id, extra=about)


def _loads(run: RunState) -> Iterator[str]:
    counts: Counter[str] = Counter()
    for step in run.steps:
        facts = step.details
        aside = {name: facts.get(name, 0) for name in _ASIDE}
        counts.update(aside)
        if step.status is not Status.COMPLETED and not (step.rows_out or step.committed):
            continue
        if "tables" in facts and not facts.get("dry_run"):
            what = "synced to" if "dry_run" in facts else "compared with"
            done = f"{counted(step.rows_out or 0)} {what} {facts['target']}"
            deleted = sum(table.get("deleted", 0) for table in facts["tables"])
            yield done + f" ({deleted:,} deleted)" * bool(deleted)
        elif "rows" in facts:
            others = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
            yield _written(step) + (others and f" ({others})")
            counts.clear()
        elif not {"slice", "reshapes"} & facts.keys():  # their rows are summed up or split
            gone = (step.rows_in or 0) - (step.rows_out or 0) - sum(aside.values())
            counts["filtered out"] += max(gone, 0)


def _written(step: StepState) -> str:
    rows, target = step.details["rows"], step.details["target"]
    before = int(step.counters.get("rows_before", 0))
    if before and before >= rows:
        return f"{counted(rows)} in {target} from an earlier attempt"
    earlier = f", besides {before:,} from an earlier attempt" * bool(before)
    return f"{counted(rows - before)} written to {target}{earlier}"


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
