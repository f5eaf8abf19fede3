"""Runs a workflow for a command: on record, with progress, and with a closing line."""

import logging
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from headrace.cli.output import counted, print_json, say, secrets
from headrace.cli.polling import poll
from headrace.cli.progress import Progress
from headrace.flow.errors import UsageError
from headrace.flow.middleware import Middleware
from headrace.flow.state import RunState, Status, StepState
from headrace.runs.history import History, as_json
from headrace.workflows.workflow import Workflow


def run_workflow(workflow: Workflow, json: bool, every: str | None = None) -> None:
    secrets.update(workflow.secrets)
    to_stdout = any(
        step.takes is not type(None) and str(getattr(step, "location", "")) == "-"
        for step in workflow.step.steps
    )
    if json and to_stdout:
        raise UsageError("--json and the rows cannot both go to stdout")
    # A bar would be drawn over rows that go to the same terminal.
    draws = (
        sys.stderr.isatty()
        and say.isEnabledFor(logging.INFO)
        and not (to_stdout and sys.stdout.isatty())
    )
    watchers = [History(), _Report(json)]
    if every is None:
        workflow.run([*watchers, *([Progress()] if draws else [])])
    else:
        poll(workflow, every, watchers)


class _Report(Middleware):
    priority = 200

    def __init__(self, json: bool) -> None:
        self._json = json

    @contextmanager
    def around_run(self, run: RunState) -> Iterator[None]:
        yield
        if self._json:
            print_json(as_json(run))
        done = "; ".join(_loads(run))
        if run.status is Status.COMPLETED:
            last = run.steps[-1].rows_out
            done = done or (run.workflow if last is None else f"{counted(last)}, written nowhere")
            say.info("%s in %.1f s. Run %s.", done, run.seconds, run.id)
        elif done:
            say.warning("Committed before the run ended: %s.", done)
        if run.status is Status.CANCELLED:
            say.error("Stopped. What was not committed is undone. Run %s.", run.id)

    @contextmanager
    def around_step(self, run: RunState, step: StepState) -> Iterator[None]:
        say.debug("%s: started", step.name)
        yield
        say.debug("%s: %s, rows in %s, out %s", step.name, step.status, step.rows_in, step.rows_out)


def _loads(run: RunState) -> Iterator[str]:
    counts: Counter[str] = Counter()
    for step in run.steps:
        facts = step.details
        aside = {name: facts.get(name, 0) for name in ("updated", "superseded", "rejected")}
        counts.update(aside)
        if "tables" in facts and not facts.get("dry_run"):
            what = "synced to" if "dry_run" in facts else "compared with"
            yield f"{counted(step.rows_out or 0)} {what} {facts['target']}"
        elif "rows" in facts:
            others = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
            written = f"{counted(facts['rows'])} written to {facts['target']}"
            yield written + (others and f" ({others})")
            counts.clear()
        elif not {"slice", "reshapes"} & facts.keys():  # their rows are summed up or split
            gone = (step.rows_in or 0) - (step.rows_out or 0) - sum(aside.values())
            counts["filtered out"] += max(gone, 0)
