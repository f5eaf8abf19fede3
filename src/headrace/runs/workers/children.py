"""The processes of a worker's runs."""

import multiprocessing
import signal
import time
from dataclasses import dataclass, field
from multiprocessing.process import BaseProcess
from pathlib import Path

import psutil

from headrace.flow.errors import UsageError
from headrace.flow.state import RunState
from headrace.runs.workers import child
from headrace.runs.workers.child import Setup
from headrace.workflows.header import Header
from headrace.workflows.processes import end_with_descendants

_SECONDS_TO_IMPORT = 60

# Forked from a process that holds no connection and no lock, as the worker itself does.
_forks = multiprocessing.get_context("forkserver")


def warm_up() -> None:
    from multiprocessing import forkserver

    _forks.set_forkserver_preload(["headrace.runs.workers.preload"])
    forkserver.ensure_running()


@dataclass
class Child:
    run: RunState
    process: BaseProcess
    stopping_since: float | None = None
    killed_for: str | None = field(default=None)

    @staticmethod
    def start(run: RunState, store: str, file: Path | None, folder: Path, setup: Setup) -> "Child":
        arguments = (store, run.id, run.attempt, file, folder, setup)
        process = _forks.Process(target=child.attend, args=arguments, name=f"run {run.id}")
        process.start()
        return Child(run, process)

    @property
    def is_frozen(self) -> bool:
        try:
            return bool(psutil.Process(self.process.pid).status() == psutil.STATUS_STOPPED)
        except psutil.Error:
            return False

    @property
    def cause_of_death(self) -> str:
        code = self.process.exitcode or 0
        how = f"exited with {code}" if code >= 0 else f"was killed by {signal.Signals(-code).name}"
        return self.killed_for or f"its process {how}"

    def kill(self, reason: str) -> None:
        if self.process.pid and self.process.is_alive():
            self.killed_for = reason
            end_with_descendants(self.process.pid)

    def kill_after(self, seconds: float, reason: str) -> None:
        """Once this has been asked for so long."""
        self.stopping_since = self.stopping_since or time.monotonic()
        if time.monotonic() > self.stopping_since + seconds:
            self.kill(reason)


def header_apart(path: Path, setup: Setup) -> Header:
    """In a process of its own, since importing a file may hang, crash or leave things behind."""
    answers, answer = _forks.Pipe(duplex=False)
    process = _forks.Process(target=child.read_header, args=(path, answer, setup))
    with answers:
        with answer:
            process.start()
        try:
            found = answers.recv() if answers.poll(_SECONDS_TO_IMPORT) else None
        except EOFError:
            found = UsageError(f"{path} ended its process as it was imported")
        finally:
            process.kill()
            process.join()
    if not isinstance(found, Header):
        raise found or UsageError(f"{path} took over {_SECONDS_TO_IMPORT} s to import")
    return found
