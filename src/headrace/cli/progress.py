"""A progress bar, for a terminal."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from headrace.cli.output import counted
from headrace.flow.middleware import Middleware
from headrace.flow.state import RunState, Status

_QUIET_SECONDS = 0.3
_TICK_SECONDS = 0.1


class Progress(Middleware):
    @contextmanager
    def around_run(self, run: RunState) -> Iterator[None]:
        done = threading.Event()
        thread = threading.Thread(target=_draw, args=(run, done), daemon=True)
        thread.start()
        yield
        done.set()
        thread.join()


def _draw(run: RunState, done: threading.Event) -> None:
    if done.wait(_QUIET_SECONDS):
        return
    from rich import progress
    from rich.console import Console

    columns = [
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    ]
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=None)
        while not done.wait(_TICK_SECONDS):
            for step in [step for step in run.steps if step.status is Status.RUNNING][:1]:
                bar.tasks[0].total = None if step.progress is None else 1
                text = f"{step.name}: {counted(step.rows_in)}" if step.rows_in else step.name
                bar.update(task, description=text, completed=step.progress or 0)
