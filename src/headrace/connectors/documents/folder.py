"""A file for each document, written beside its place and renamed."""

import os
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from headrace.connectors.documents.contract import Documents, FolderOptions, Store, fresh
from headrace.connectors.documents.keys import file_name
from headrace.connectors.location import Location
from headrace.connectors.locks import locked_draft
from headrace.flow.context import Context
from headrace.table.temporary import named

# Most of the time is a wait for the disk, which serves the files that wait together at once.
_WRITERS = 16


def opened(
    location: Location, options: FolderOptions, context: Context
) -> AbstractContextManager[Store]:
    assert location.path is not None
    return nullcontext(_Folder(location.path, options.lock_timeout, context))


class _Folder(Store):
    def __init__(self, folder: Path, lock_timeout: float, context: Context) -> None:
        self._folder, self._lock_timeout, self._context = folder, lock_timeout, context

    def put(self, documents: Documents) -> None:
        with self._locked() as folder:
            _write(folder, documents)

    def add(self, documents: Documents, *, all_or_none: bool) -> Collection[str]:
        with self._locked() as folder:
            taken = {
                key for key in documents if os.path.lexists(f"{self._folder}/{file_name(key)}")
            }
            _write(folder, fresh(documents, taken, all_or_none))
        return taken

    def get(self, keys: Collection[str]) -> Documents:
        found = {}
        for key in keys:
            with suppress(FileNotFoundError):
                found[key] = (self._folder / file_name(key)).read_bytes()
        return found

    @contextmanager
    def _locked(self) -> Iterator[int]:
        """The folder's descriptor."""
        lock = locked_draft(self._folder / "documents", self._lock_timeout, self._context)
        with lock, named(self._folder):
            folder = os.open(self._folder, os.O_RDONLY)
            try:
                yield folder
                os.fsync(folder)
            finally:
                os.close(folder)


def _write(folder: int, documents: Documents) -> None:
    def write_share(writer: int) -> None:
        # Under the lock each writer has one draft, so the next run takes over what a kill left.
        draft = f".{writer}.headrace"
        try:
            for key, document in items[writer::_WRITERS]:
                with os.fdopen(os.open(draft, flags, 0o666, dir_fd=folder), "wb") as file:
                    file.write(document)
                    file.flush()
                    os.fsync(file.fileno())
                os.replace(draft, file_name(key), src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=folder)

    items, flags = list(documents.items()), os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
    with ThreadPoolExecutor(_WRITERS, "headrace-store") as pool:
        list(pool.map(write_share, range(min(_WRITERS, len(items)))))
