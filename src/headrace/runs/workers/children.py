"""The processes of a worker's runs."""

import multiprocessing
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import TypeVar

import psutil

from headrace.flow.errors import UsageError
from headrace.flow.state import RunState
from headrace.runs.workers import child
from headrace.runs.workers.child import Setup
from headrace.workflows.processes import end_with_descendants, ending

T = TypeVar("T")

_SECONDS_TO_IMPORT = 60

# Forked from a process that holds no connection and no lock, as the worker itself does.
_forks = multiprocessing.get_context("forkserver")
# Starting a process reads how the others ended, and two threads must not read that at once.
_one_at_a_time = threading.Lock()


def warm_up() -> None:
    from multiprocessing import forkserver

    _forks.set_forkserver_preload(["headrace.runs.workers.preload"])
    forkserver.ensure_running()


@dataclass
class Child:
    run: RunState
    process: BaseProcess
    stopping_since: float | None = None
    killed_for: str | None = None

    @staticmethod
    def start(run: RunState, store: str, file: Path | None, folder: Path, setup: Setup) -> "Child":
        arguments = (store, run.id, run.attempt, file, folder, setup)
        process = _forks.Process(target=child.attend, args=arguments, name=f"run {run.id}")
        with _one_at_a_time:
            process.start()
        return Child(run, process)

    @property
    def is_alive(self) -> bool:
        with _one_at_a_time:
            return self.process.is_alive()

    @property
    def is_frozen(self) -> bool:
        try:
            return bool(psutil.Process(self.process.pid).status() == psutil.STATUS_STOPPED)
        except psutil.Error:
            return False

    @property
    def cause_of_death(self) -> str:
        return self.killed_for or f"its process {ending(self.process.exitcode or 0)}"

    def kill(self, reason: str) -> None:
        if self.process.pid and self.is_alive:
            self.killed_for = reason
            end_with_descendants(self.process.pid)

    def kill_after(self, seconds: float, reason: str) -> None:
        """Once this has been asked for so long."""
        self.stopping_since = self.stopping_since or time.monotonic()
        if time.monotonic() > self.stopping_since + seconds:
            self.kill(reason)


def apart(question: Callable[[], T], path: Path, setup: Setup) -> T:
    """In a process of its own, since the code of that file may hang, crash or stay loaded."""
    answers, answer = _forks.Pipe(duplex=False)
    process = _forks.Process(target=child.answer, args=(question, answer, setup))
    with answers:
        with answer, _one_at_a_time:
            process.start()
        try:
            if not answers.poll(_SECONDS_TO_IMPORT):
                raise UsageError(f"{path} took over {_SECONDS_TO_IMPORT} s to import")
            found, error = answers.recv()
        except EOFError:
            raise UsageError(f"{path} ended its process as it was imported") from None
        finally:
            with _one_at_a_time:
                process.kill()
                process.join()
    if error:
        raise error
    result: T = found
    return result
