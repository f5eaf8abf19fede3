"""An object for each document in a bucket, or a file for each on an SFTP server."""

from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TypeVar

from headrace.connectors.documents.contract import BucketOptions, Documents, Store, fresh
from headrace.connectors.documents.keys import file_name
from headrace.connectors.files.stores import store_of
from headrace.connectors.files.stores.bucket import Bucket
from headrace.connectors.files.stores.store import Store as Files
from headrace.connectors.location import Location
from headrace.flow.context import Context

T = TypeVar("T")

_REQUESTS_UNDER_WAY = 16


def opened(
    location: Location, options: BucketOptions, context: Context
) -> AbstractContextManager[Store]:
    files, folder = store_of(location, options.storage)
    return nullcontext(_Remote(files, folder.rstrip("/"), options.lock_timeout, context))


@dataclass
class _Remote(Store):
    files: Files
    folder: str
    lock_timeout: float
    context: Context

    def put(self, documents: Documents) -> None:
        with self._locked():
            self._write(documents)

    def add(self, documents: Documents, *, all_or_none: bool) -> Collection[str]:
        with self._locked():
            taken = self._each(lambda key: self.files.entry(self._path(key)), documents)
            self._write(fresh(documents, taken, all_or_none))
        return taken

    def get(self, keys: Collection[str]) -> Documents:
        def read(key: str) -> bytes | None:
            if not (entry := self.files.entry(self._path(key))):
                return None
            with self.files.opened(entry) as content:
                content.read_into(document := bytearray(entry.size), 0)
            return bytes(document)

        return self._each(read, keys)

    def _write(self, documents: Documents) -> None:
        def write(key: str) -> None:
            files, path = self.files, self._path(key)
            if isinstance(files, Bucket):  # where an object appears whole by itself
                return files.put(path, documents[key])
            with files.draft(path) as draft:
                draft.write(documents[key])
                draft.seal()
                return draft.commit(files.entry(path))

        self._each(write, documents)

    def _each(self, ask: Callable[[str], T | None], keys: Collection[str]) -> dict[str, T]:
        """The answers that are not None. No request outlasts this, lest it outlast the lock."""

        def checked(key: str) -> T | None:
            self.context.checkpoint()
            return ask(key)

        with ThreadPoolExecutor(_REQUESTS_UNDER_WAY, "headrace-store") as pool:
            answers = zip(keys, pool.map(checked, keys), strict=True)
            return {key: answer for key, answer in answers if answer is not None}

    def _locked(self) -> AbstractContextManager[object]:
        return self.files.locked(f"{self.folder}/documents", self.lock_timeout, self.context)

    def _path(self, key: str) -> str:
        return f"{self.folder}/{file_name(key)}"
