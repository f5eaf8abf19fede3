"""The history, as text for people."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from textwrap import indent
from typing import Any

from headrace.cli.output import aligned
from headrace.monitoring.logs import harmless
from headrace.runs.queries import WorkflowStats
from headrace.runs.record import Record

Facts = dict[str, Any]


def run_lines(runs: Sequence[Record]) -> str:
    rows = [
        [
            *(run.id, run.workflow, run.status, local_time(run.started_at or run.due_at)),
            _seconds(run.seconds if run.finished_at else None),
            _count(run.rows),
        ]
        for run in runs
    ]
    return "\n".join(aligned([["ID", "WORKFLOW", "STATUS", "START", "TIME", "ROWS"], *rows]))


def stats_lines(stats: Sequence[WorkflowStats]) -> str:
    rows = [
        [
            *(one.workflow, _count(one.runs), _count(one.failed)),
            # Rounded down, so that one failure in a thousand does not show as none.
            "-" if one.success_rate is None else f"{int(one.success_rate * 1000) / 10:g}%",
            *map(_seconds, (one.median_seconds, one.p95_seconds, one.max_seconds)),
            local_time(one.last_success),
        ]
        for one in stats
    ]
    names = ["WORKFLOW", "RUNS", "FAILED", "SUCCESS", "MEDIAN", "95%", "LONGEST", "LAST SUCCESS"]
    return "\n".join(aligned([names, *rows]))


def report(run: Facts) -> str:
    """Of a run as `--json` has it."""
    lines = [f"Run {run['id']} of {run['workflow']}: {_outcome(run)}"]
    lines += [f"file {run['file']}"] if run["file"] else []
    lines += [f"due {local_time(run['due_at'])}"] if run["due_at"] and not run["started_at"] else []
    lines += [f"input {name} = {value}" for name, value in run["inputs"].items()]
    lines += [f"set {name} = {value}" for name, value in run["overrides"].items()]
    for attempt in [*run["earlier_attempts"], run]:
        if run["earlier_attempts"]:
            lines += ["", f"Attempt {attempt['attempt']}: {_outcome(attempt)}"]
        lines += _attempt(attempt)
    lines += ["", f"result: {run['result']}"] if run["result"] is not None else []
    return harmless("\n".join(lines))


def _attempt(attempt: Facts) -> Iterator[str]:
    rows = [
        [
            *(step["name"], step["status"], _count(step["rows_in"]), _count(step["rows_out"])),
            _seconds(step["seconds"]),
            _remark(step["details"]),
        ]
        for step in attempt["steps"]
    ]
    if rows:
        yield from ["", *aligned([["STEP", "STATUS", "ROWS IN", "ROWS OUT", "TIME", ""], *rows])]
    for step in attempt["steps"]:
        if story := list(_story(step)):
            yield from ["", f"{step['name']}:", indent("\n".join(story), "  ")]
    logged = {line["message"] for step in attempt["steps"] for line in step["log"]}
    closing = [notice for notice in attempt["notices"] if notice not in logged]
    closing += [f"error: {attempt['error']}"] if attempt["error"] else []
    yield from ["", *closing] if closing else ()


def _remark(details: Facts) -> str:
    place = str(details.get("source") or details.get("target") or "")
    rejected = f"{details['rejected']:,} rejected" if details.get("rejected") else ""
    return ", ".join(filter(None, [place, rejected]))


def _story(step: Facts) -> Iterator[str]:
    if step["status"] == "failed" and step["input"]:
        yield f"got {step['input']}"
    for tried in step["tries"]:
        at = f" at element {', '.join(map(str, tried['element']))}" if tried["element"] else ""
        when = local_time(tried["started_at"])
        yield f"{when} try {tried['attempt']}{at} failed: {tried['error']}"
    for line in step["log"]:
        yield f"{local_time(line['time'])} {line['level']}: {line['message']}"
    if step["row"]:
        yield f"failed on {step['row']}"
    yield from (f"at {frame}" for frame in (step["traceback"] or "").splitlines())


def _outcome(attempt: Facts) -> str:
    if not attempt["started_at"]:
        return str(attempt["status"])
    when = f"started {local_time(attempt['started_at'])}, time {_seconds(attempt['seconds'])}"
    return f"{attempt['status']}, {when}" + (
        f", on {attempt['worker']}" if attempt["worker"] else ""
    )


def local_time(time: datetime | str | None) -> str:
    time = datetime.fromisoformat(time) if isinstance(time, str) else time
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}" if time else "-"


def _seconds(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds:.2f} s"


def _count(rows: int | None) -> str:
    return "-" if rows is None else f"{rows:,}"
