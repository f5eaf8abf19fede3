"""Follows a run that a command waits for: with progress, and with a closing line."""

from __future__ import annotations

import logging
import signal
import sys
import threading
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from headrace.cli.progress import Progress
from headrace.cli.startup import Setup
from headrace.cli.summaries import tell_end
from headrace.flow.errors import UsageError
from headrace.flow.middleware import Middleware
from headrace.monitoring.logs import is_json, say, secrets

if TYPE_CHECKING:
    from headrace.runs.execution import Watch
    from headrace.workflows.workflow import Workflow


def run_now(
    workflow: str,
    inputs: Mapping[str, Any],
    *,
    json: bool,
    metrics: str | None,
    every: str | None = None,
    **request: Any,
) -> None:
    from headrace.runs.commands import Run
    from headrace.runs.dispatch import dispatch

    command = Run(workflow, inputs, watch=watching(json, metrics, draws=every is None), **request)
    if every is None:
        dispatch(command)
    else:
        from headrace.cli.polling import poll

        poll(command, every)


def watching(json: bool, metrics: str | None, *, draws: bool = True) -> Watch:
    from headrace.runs.execution import Watch

    usual = Setup.current.middleware()
    if metrics:
        from headrace.monitoring.metrics import MetricsFile

        usual.append(MetricsFile(metrics))

    def middleware(workflow: Workflow) -> list[Middleware]:
        secrets.update(workflow.secrets)
        to_stdout = any(
            step.takes is not type(None) and str(getattr(step, "location", "")) == "-"
            for step in workflow.step.steps
        )
        if json and to_stdout:
            raise UsageError("--json and the rows cannot both go to stdout")
        # A bar would be drawn over rows that go to the same terminal.
        has_room = sys.stderr.isatty() and not (to_stdout and sys.stdout.isatty())
        is_wanted = draws and say.isEnabledFor(logging.INFO) and not is_json()
        return [*usual, *([Progress()] if has_room and is_wanted else [])]

    interrupt = partial(signal.pthread_kill, threading.get_ident(), signal.SIGTERM)
    return Watch(middleware, interrupt, on_end=partial(tell_end, json=json))
