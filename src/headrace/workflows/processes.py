"""Ending a process that we started, with all that it started."""

import os
import signal
from contextlib import suppress

import psutil

RUN_VARIABLE = "HEADRACE_RUN"


def end_with_descendants(pid: int, patience: float = 0) -> None:
    """With `patience`, they are asked first, and have that many seconds."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        family = [*process.children(recursive=True), process]
        if patience:
            _tell(family, "terminate")
            _, family = psutil.wait_procs(family, patience)
        _tell(family, "kill")


def end_programs_of(run: str) -> None:
    """Those of a process that died have no parent left, and are known by their environment."""
    for process in psutil.process_iter(["environ"]):
        if (process.info["environ"] or {}).get(RUN_VARIABLE) == run and process.pid != os.getpid():
            _tell([process], "kill")


def ending(code: int) -> str:
    """
    >>> ending(3), ending(-9), ending(-35)
    ('exited with 3', 'was killed by SIGKILL', 'was killed by signal 35')
    """
    names = {number.value: number.name for number in signal.Signals}
    return (
        f"exited with {code}"
        if code >= 0
        else f"was killed by {names.get(-code, f'signal {-code}')}"
    )


def _tell(processes: list[psutil.Process], what: str) -> None:
    for process in processes:
        with suppress(psutil.Error):
            getattr(process, what)()
