"""Ending a process that we started, with all that it started."""

from contextlib import suppress

import psutil


def end_with_descendants(pid: int, patience: float = 0) -> None:
    """With `patience`, they are asked first, and have that many seconds."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        family = [*process.children(recursive=True), process]
        if patience:
            _tell(family, "terminate")
            _, family = psutil.wait_procs(family, patience)
        _tell(family, "kill")


def _tell(processes: list[psutil.Process], what: str) -> None:
    for process in processes:
        with suppress(psutil.Error):
            getattr(process, what)()
