"""`headrace runs`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from headrace.cli.arguments import pairs
from headrace.cli.output import counted, print_json
from headrace.cli.reports import local_time, report, run_lines, stats_lines
from headrace.cli.running import watching
from headrace.flow.state import Status
from headrace.monitoring.logs import say, secrets
from headrace.runs.commands import Cancel, Pause, Purge, Resume, Retry
from headrace.runs.dispatch import dispatch
from headrace.runs.queries import ListRuns, ShowRun, Stats
from headrace.runs.record import Record

_SECONDS_TO_STOP = 20


def list_runs(json: bool, **which: Any) -> None:
    runs = dispatch(ListRuns(**which))
    if json:
        print_json([run.as_json() for run in runs])
    elif runs:
        print(run_lines(runs))
    else:
        say.info("No such runs. `headrace copy` and `headrace run` record theirs.")


def show(id: str, definition: bool, json: bool) -> None:
    run = dispatch(ShowRun(id)).as_json()
    if json:
        print_json(run)
    elif definition:
        print(run["definition"] or "", end="")
    else:
        print(report(run))


def retry(id: str, queue: bool, inputs: list[str], json: bool, metrics: str, **how: bool) -> None:
    given = pairs("--input", inputs)
    if not queue and sys.stdin.isatty():
        from getpass import getpass

        for name in (dispatch(ShowRun(id)).request or {}).get("withheld", ()):
            given[name] = given.get(name) or getpass(f"{name} held a secret. Give it again: ")
    secrets.update(dict.fromkeys(given.values(), "***"))
    run = dispatch(Retry(id, queue, secrets=given, watch=watching(json, metrics), **how))
    if queue:
        tell_queued(run, json)


def tell_queued(run: Record, json: bool) -> None:
    when = f" for {local_time(run.due_at)}" if run.status is Status.SCHEDULED else ""
    folder = Path(run.home).parent if run.home else "FOLDER"
    say.info("Run %s is queued%s. `headrace worker %s` runs it.", run.id, when, folder)
    if json:
        print_json(run.as_json())
    else:
        print(run.id)


def cancel(id: str, json: bool) -> None:
    _tell(dispatch(ShowRun(dispatch(Cancel(id)).id, wait=_SECONDS_TO_STOP)), json)


def pause(id: str, json: bool) -> None:
    _tell(dispatch(Pause(id)), json)


def resume(id: str, json: bool) -> None:
    _tell(dispatch(Resume(id)), json)


def _tell(run: Record, json: bool) -> None:
    told = ", and has been told to stop" * (run.cancel_asked and not run.finished_at)
    say.info("Run %s is %s%s.", run.id, run.status, told)
    if json:
        print_json(run.as_json())


def stats(json: bool, **which: Any) -> None:
    found = dispatch(Stats(**which))
    if json:
        print_json([asdict(one) for one in found])
    elif found:
        print(stats_lines(found))
    else:
        say.info("No such runs.")


def purge(json: bool, **which: Any) -> None:
    count = dispatch(Purge(**which))
    say.info("%s purged.", counted(count, "run"))
    if json:
        print_json({"purged": count})
