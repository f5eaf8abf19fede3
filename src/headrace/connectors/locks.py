"""Waiting, with a deadline, for a target that another run is using."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.table.temporary import named

T = TypeVar("T")

_POLL_SECONDS = 0.05
_QUIET_SECONDS = 2


def wait_for(attempt: Callable[[], T | None], what: str, seconds: float, context: Context) -> T:
    """Call `attempt` until it gives something other than None."""
    start = time.monotonic()
    while (result := attempt()) is None:
        waited = time.monotonic() - start
        if waited >= seconds:
            raise HeadraceError(
                f"{what} was still locked by another run or program after {seconds:g} s. "
                "Try again, or raise lock_timeout"
            )
        if waited > _QUIET_SECONDS:
            context.notice(f"waiting for {what}, which another run or program has locked")
        context.sleep(_POLL_SECONDS)
    return result


@contextmanager
def locked_draft(path: Path, seconds: float, context: Context) -> Iterator[tuple[Path, BinaryIO]]:
    """An empty file beside `path`, which is also the lock on it.

    It is removed afterwards unless it was renamed. One that a killed run left is taken over.
    """
    draft = path.with_name(f".{path.name[:50]}.headrace")
    path.parent.mkdir(parents=True, exist_ok=True)

    def attempt() -> int | None:
        descriptor = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The holder before us may have renamed or removed the file that we opened.
            if _is_at(descriptor, draft):
                return descriptor
        except BlockingIOError:
            pass
        os.close(descriptor)
        return None

    descriptor = wait_for(attempt, path.name, seconds, context)
    with named(path), os.fdopen(descriptor, "r+b", buffering=0) as file:
        try:
            file.truncate()
            yield draft, file
        finally:
            if _is_at(descriptor, draft):
                draft.unlink()


def _is_at(descriptor: int, path: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), path.stat())
    return False
