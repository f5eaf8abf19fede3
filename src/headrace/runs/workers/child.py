"""What happens in the processes that a worker starts."""

import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from math import inf
from multiprocessing import parent_process
from multiprocessing.connection import Connection
from pathlib import Path

from headrace.flow.errors import Cancelled, HeadraceError, UsageError, explain
from headrace.runs.execution import Watch, run_claimed, to_repeat
from headrace.runs.machine import machine
from headrace.runs.store import open_store, this_attempt
from headrace.workflows.calls import look_in
from headrace.workflows.processes import end_with_descendants
from headrace.workflows.request import FILE, Request

Setup = Callable[[], Watch]
"""Prepares a process as the command line asked, and says how its run is watched."""

_STOPPING = (signal.SIGINT, signal.SIGTERM)


def attend(
    location: str, id: str, attempt: int, file: Path | None, folder: Path, setup: Setup
) -> None:
    """Do one attempt of a run. `file` is where this worker has the run's workflow."""
    interrupt = _tie_to_worker()
    os.environ["HEADRACE_STORE"] = location
    with open_store() as store:
        run = store.find(id)
        if run.attempt != attempt or run.request is None:
            return
        with store.database.transaction(durable=False):
            if not store.update(this_attempt(run), machine=machine(), pid=os.getpid()):
                return
        stored, is_retry = Request(**run.request), attempt > 1

        def request() -> Request:
            look_in(folder)
            if stored.kind != FILE:
                return stored
            given_from = stored.folder if Path(stored.folder).is_dir() else str(folder)
            here = replace(stored, folder=given_from)
            here = replace(here, file=str(file)) if file and file != here.path else here
            return to_repeat(here, current=False, is_retry=is_retry)

        # How it ended is on record, and the worker tells of it.
        with suppress(Exception, Cancelled, KeyboardInterrupt):
            run_claimed(store, run, request, replace(setup(), interrupt=interrupt, patience=inf))


def answer(question: Callable[[], object], answers: Connection, setup: Setup) -> None:
    _tie_to_worker()
    try:
        setup()
        answers.send((question(), None))
    except Exception as error:
        # Any but ours may be of a class that the other side cannot import.
        answers.send(
            (None, error if isinstance(error, HeadraceError) else UsageError(explain(error)))
        )


def _tie_to_worker() -> Callable[[], None]:
    """It ends when the worker dies, but not when a signal to the whole group drains the worker.

    Returns the way to interrupt it all the same.
    """
    is_meant = threading.Event()

    def on_signal(*_: object) -> None:
        if is_meant.is_set():
            raise KeyboardInterrupt

    def interrupt() -> None:
        is_meant.set()
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    def end_with_worker() -> None:
        worker = parent_process()
        assert worker
        worker.join()
        end_with_descendants(os.getpid())

    for number in _STOPPING:
        signal.signal(number, on_signal)
    threading.Thread(target=end_with_worker, name="headrace-tie", daemon=True).start()
    return interrupt
