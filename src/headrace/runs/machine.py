"""Which process has a run, and whether that process is still there."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from headrace.runs.record import Record
from headrace.runs.store import NOW

LEASE_SECONDS = 20.0
_CLOCK_SLACK_SECONDS = 2


def host() -> str:
    return os.uname().nodename


def process_name() -> str:
    return f"{host()}:{os.getpid()}"


def command_lane() -> str:
    """That of a queued copy, sync or verify, whose paths are those of this machine."""
    return f"command {host()}"


@cache
def machine() -> str:
    """Where a process id means one process: on Linux, one container between two boots."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    return host()


def held_here() -> dict[str, Any]:
    """The columns of a run that this process has."""
    return {
        "worker": process_name(),
        "machine": machine(),
        "pid": os.getpid(),
        "beat": NOW,
    }


def is_gone(its_machine: str | None, pid: int | None) -> bool:
    """Whether a process was on this machine, and has certainly ended."""
    if its_machine != machine() or pid is None:
        return False
    import psutil

    try:
        return bool(psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def is_here(run: Record) -> bool:
    """Whether its process is on this machine. One that is younger only has the same number."""
    if run.machine != machine() or run.pid is None or run.beat is None:
        return False
    import psutil

    try:
        return psutil.Process(run.pid).create_time() <= run.beat + _CLOCK_SLACK_SECONDS
    except psutil.Error:
        return False
