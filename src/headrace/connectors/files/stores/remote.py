"""What buckets and SFTP servers share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from typing import Any

from headrace.connectors.files.source import Content, changed
from headrace.connectors.files.stores.lease import Lease
from headrace.connectors.files.stores.ranges import Ranges
from headrace.connectors.files.stores.store import Draft, Entry, Store
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError


class Remote(Store):
    advice = ""
    """What to check when access is refused."""

    @property
    @abstractmethod
    def fs(self) -> Any:
        """Its fsspec file system."""

    @abstractmethod
    def fetch(self, entry: Entry, start: int, end: int) -> bytes | None:
        """None if the file is no longer of that version."""

    @abstractmethod
    def put(self, path: str, data: bytes) -> None:
        """A small file, plainly."""

    def leased_draft(self, path: str, lease: Lease) -> AbstractContextManager[Draft]:
        return self.draft(path)

    def is_refusal(self, error: Exception) -> bool:
        return isinstance(error, PermissionError)

    @contextmanager
    def opened(self, entry: Entry) -> Iterator[Content]:
        with closing(Ranges(entry.size, partial(self._fetched, entry))) as content:
            yield content

    @contextmanager
    def locked(self, path: str, seconds: float, context: Context) -> Iterator[Draft]:
        lease = Lease(self, path)
        with lease.held(seconds, context), self.leased_draft(path, lease) as draft:
            yield _Guarded(self, path, lease, draft)

    @contextmanager
    def explained(self, path: str) -> Iterator[None]:
        """The libraries' errors share no base, and do not say what they were about."""
        try:
            yield
        except HeadraceError:
            raise
        except Exception as error:
            said = str(getattr(error, "strerror", None) or error).strip()
            reason = said.partition("\n")[0].rstrip(".")  # Azure goes on with the whole reply
            advice = f". {self.advice}" * self.is_refusal(error)
            message = f"{self.url(path)}: {reason or type(error).__name__}{advice}"
            raise HeadraceError(message) from error

    def _fetched(self, entry: Entry, start: int, end: int) -> bytes:
        with self.explained(entry.path):
            try:
                data = self.fetch(entry, start, end)
            except OSError:  # such as a range that lies beyond the end of a new version
                if self.entry(entry.path) == entry:
                    raise
                data = None
        if data is None or len(data) != end - start:
            raise changed(self.url(entry.path))
        return data


class _Guarded(Draft):
    """Commits only over the version that the load began with, and only while it has its turn."""

    def __init__(self, store: Remote, path: str, lease: Lease, draft: Draft) -> None:
        self._store, self._path, self._lease, self._draft = store, path, lease, draft

    def write(self, data: Any) -> None:
        self._draft.write(data)

    def seal(self) -> str:
        self._stamp = self._draft.seal()
        return self._stamp

    def commit(self, replaced: Entry | None) -> None:
        self._lease.confirm()
        self._require(replaced)
        try:
            self._draft.commit(replaced)
        except HeadraceError:
            # The store may have done it all the same, and its answer was lost.
            now = self._store.entry(self._path)
            if now is None or self._store.stamp(now) != self._stamp:
                self._require(replaced)
                raise

    def _require(self, expected: Entry | None) -> None:
        if self._store.entry(self._path) != expected:
            raise HeadraceError(
                f"{self._store.url(self._path)} was changed by someone else during this load, "
                "so nothing was loaded. Run again"
            )
