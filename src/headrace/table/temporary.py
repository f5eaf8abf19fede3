"""Temporary files and folders, which a kill does not leave for good."""

import errno
import fcntl
import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

_SUFFIX = ".headrace-scratch"


class _WholeWrites(io.FileIO):
    """It writes all that it is given, and an error says which disk is full."""

    def write(self, data: Any, /) -> int:
        rest = whole = memoryview(data).cast("B")
        with named(self.name):
            while rest:
                rest = rest[super().write(rest) :]
        return len(whole)


@contextmanager
def named(name: object) -> Iterator[None]:
    """Say where a write has failed. The system only says that some disk is full."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            error.filename = error.filename or str(name)
        raise


def temporary_file() -> IO[bytes]:
    """It has no name, so no other user can open it and not even a kill leaves it behind."""
    with tempfile.TemporaryFile(buffering=0) as made:
        file = _WholeWrites(os.dup(made.fileno()), "r+")
    file.name = temporary_place()
    return file


def temporary_place() -> str:
    return f"the temporary folder {tempfile.gettempdir()} (TMPDIR)"


@contextmanager
def temporary_folder(prefix: str = "headrace-") -> Iterator[str]:
    """It is locked while it is in use, so the next process can remove one that a kill left."""
    _remove_abandoned(tempfile.gettempdir(), os.getpid())
    while True:
        with (
            tempfile.TemporaryDirectory(_SUFFIX, prefix) as folder,
            _locked(folder) as is_ours,
        ):
            if is_ours:  # or another process took it for abandoned before we had locked it
                yield folder
                return


@cache
def _remove_abandoned(parent: str, process: int) -> None:
    for folder in Path(parent).glob(f"*{_SUFFIX}"):
        with suppress(OSError), _locked(str(folder)) as is_abandoned:
            if is_abandoned and folder.lstat().st_uid == os.geteuid():
                shutil.rmtree(folder)


@contextmanager
def _locked(folder: str) -> Iterator[bool]:
    descriptor, is_locked = None, False
    try:
        with suppress(FileNotFoundError, BlockingIOError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_locked = Path(folder).exists()
        yield is_locked
    finally:
        if descriptor is not None:
            os.close(descriptor)
