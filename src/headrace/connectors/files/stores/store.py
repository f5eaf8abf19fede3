"""What reading and loading files ask of the place where they are kept."""

from __future__ import annotations

import posixpath
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from headrace.connectors.files.source import Bytes, Content
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError


class Entry(NamedTuple):
    path: str
    size: int
    version: str
    """It changes when the file does."""


class Draft(ABC):
    """A file's next version. Nobody sees it before `commit`, and without one it is dropped."""

    can_wait = False
    """Whether it holds no memory and no descriptor once it is sealed, so that many can be kept."""

    @abstractmethod
    def write(self, data: Any) -> None: ...

    @abstractmethod
    def seal(self) -> str:
        """End it, and return the stamp that the file will have."""

    @abstractmethod
    def commit(self, replaced: Entry | None) -> None:
        """Take the place of this version of the file, or of no file, in one step."""


class Store(ABC):
    """Its paths are separated by slashes."""

    @abstractmethod
    def entry(self, path: str) -> Entry | None:
        """None unless it is a file."""

    @abstractmethod
    def children(self, folder: str) -> list[Entry | str]:
        """The files in a folder, and the paths of its folders. One that is absent has neither."""

    def entries(self, folder: str, depth: int | None = None) -> Iterator[Entry]:
        """The files in a folder and below it, at most `depth` names away."""
        for child in self.children(folder):
            if isinstance(child, Entry):
                yield child
            elif depth != 1:
                yield from self.entries(child, depth and depth - 1)

    def stamp(self, entry: Entry) -> str:
        """It tells whether a file is a certain draft, which its version cannot everywhere."""
        return entry.version

    def settle(self, entry: Entry) -> None:  # noqa: B027 (most stores need no time)
        """Wait until any further change of the file would alter its version."""

    def real(self, path: str) -> str:
        """With all links in it resolved."""
        return path

    def followed(self, path: str) -> str:
        """Where it leads, if it is itself a link."""
        return path

    @abstractmethod
    def url(self, path: str) -> str:
        """The whole name, without credentials."""

    @abstractmethod
    def opened(self, entry: Entry) -> AbstractContextManager[Content]: ...

    @abstractmethod
    def draft(self, path: str) -> AbstractContextManager[Draft]:
        """For a path that no one else writes to."""

    @abstractmethod
    def locked(self, path: str, seconds: float, context: Context) -> AbstractContextManager[Draft]:
        """A draft, once no other run has one of this file."""

    def copy(self, source: str, path: str) -> None:
        """Of a file that nobody changes any more."""
        entry = self.entry(source)
        if entry is None:
            raise HeadraceError(f"there is no file {self.url(source)}")
        with self.opened(entry) as content, self.draft(path) as draft:
            shutil.copyfileobj(Bytes(source, content).reader(), draft)
            draft.seal()
            draft.commit(None)

    @abstractmethod
    def remove(self, paths: Sequence[str], within: str) -> None:
        """The files, and the folders below `within` that this leaves empty."""


def above(path: str, levels: int) -> str:
    for _ in range(levels):
        path = posixpath.dirname(path)
    return path


def folders_between(paths: Sequence[str], within: str) -> list[str]:
    """
    >>> folders_between(["a/b/c/1.csv", "a/b/2.csv"], "a")
    ['a/b/c', 'a/b']
    """
    ends = ((path, end) for path in paths for end in range(len(within) + 1, len(path)))
    return sorted({path[:end] for path, end in ends if path[end] == "/"}, key=len, reverse=True)
