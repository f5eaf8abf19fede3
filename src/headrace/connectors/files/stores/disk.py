"""This machine's files: written beside their place, and renamed."""

import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from headrace.connectors.files.source import Content, OnDisk
from headrace.connectors.files.stores.store import Draft, Entry, Store, folders_between
from headrace.connectors.locks import locked_draft
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.table.temporary import named


class Disk(Store):
    def entry(self, path: str) -> Entry | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            if stat.S_ISREG((status := Path(path).stat()).st_mode):
                return Entry(path, status.st_size, _version(status))
        return None

    def children(self, folder: str) -> list[Entry | str]:
        paths = Path(folder).iterdir() if Path(folder).is_dir() else ()
        return [self.entry(str(path)) or str(path) for path in paths]

    def real(self, path: str) -> str:
        return os.path.realpath(path)

    def url(self, path: str) -> str:
        return path

    @contextmanager
    def opened(self, entry: Entry) -> Iterator[Content]:
        with Path(entry.path).open("rb") as file:
            yield OnDisk(entry.path, file.fileno())

    @contextmanager
    def draft(self, path: str) -> Iterator[Draft]:
        target = Path(path)
        draft = target.with_name(f".{target.name}.draft")
        new = [folder for folder in target.parents if not folder.exists()]
        target.parent.mkdir(parents=True, exist_ok=True)
        for folder in new:
            _sync_folder(folder.parent)
        try:
            with named(target), draft.open("wb", buffering=0) as file:
                yield _Unlocked(draft, file, target)
        finally:
            draft.unlink(missing_ok=True)

    @contextmanager
    def locked(self, path: str, seconds: float, context: Context) -> Iterator[Draft]:
        target = Path(path)
        with locked_draft(target, seconds, context) as (draft, file):
            if target.exists():
                if not os.access(target, os.W_OK):
                    raise HeadraceError(f"{path} is read-only")
                shutil.copymode(target, draft)
            yield _Draft(draft, file, target)

    def copy(self, source: str, path: str) -> None:
        try:
            (folder := Path(path).parent).mkdir(parents=True, exist_ok=True)
            os.link(source, path)
        except OSError:  # they are on two disks, or on one without links
            super().copy(source, path)
        for synced in (folder, *folder.parents):
            with suppress(PermissionError):
                _sync_folder(synced)

    def remove(self, paths: Sequence[str], within: str) -> None:
        for path in paths:
            Path(path).unlink(missing_ok=True)
        for folder in folders_between(paths, within):
            with suppress(OSError):
                Path(folder).rmdir()


class _Draft(Draft):
    def __init__(self, draft: Path, file: BinaryIO, target: Path) -> None:
        self._draft, self._file, self._target = draft, file, target

    def write(self, data: Any) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._file.write(rest) :]

    def seal(self) -> str:
        os.fsync(self._file.fileno())
        return _version(self._draft.stat())

    def commit(self, replaced: Entry | None) -> None:
        self._draft.replace(self._target)
        _sync_folder(self._target.parent)


class _Unlocked(_Draft):
    can_wait = True

    def seal(self) -> str:
        with self._file:
            return super().seal()


def _version(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
