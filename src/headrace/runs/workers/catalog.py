"""The workflows of a worker's folder, kept in step with their files."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from headrace.flow.errors import UsageError, explain
from headrace.flow.scope import Job
from headrace.flow.secrets import masked, secrets_in_environment
from headrace.workflows.folder import candidates, is_workflow
from headrace.workflows.header import Header
from headrace.workflows.loading import header_of
from headrace.workflows.request import Request

_log = logging.getLogger("headrace")


@dataclass(frozen=True)
class Entry:
    path: Path
    header: Header
    """The last that could be read. So a file that breaks fails at its tick, and raises an alert."""


def read_header(path: Path) -> Header:
    return header_of(Request.of_file(path, {}, path.parent))


class Catalog:
    def __init__(self, folder: Path, read_python: Callable[[Path], Header]) -> None:
        """`read_python` runs the user's code, and so takes its time."""
        self._given, self._read_python = folder.absolute(), read_python
        self.folder = folder.resolve()
        self.moved: dict[Path, Path] = {}
        """Where each file is now, since the folder's link was pointed to a new release."""
        self.by_path: dict[Path, Entry] = {}
        self.has_been_read = False
        self._stamps: dict[Path, tuple[int, ...]] = {}
        self._reading: dict[Path, Job] = {}
        self.troubles: dict[Path, str] = {}
        """The files that could not be read, each with the reason."""

    @property
    def is_settled(self) -> bool:
        return not self._reading

    def named(self, name: str) -> Entry | None:
        return next((one for one in list(self.by_path.values()) if one.header.name == name), None)

    def refresh(self) -> Iterator[Entry]:
        """Yield those that are new or have changed."""
        self._follow_link()
        stamps = dict(self._current_stamps())
        changed = {path for path in stamps if stamps[path] != self._stamps.get(path)}
        gone = self._stamps.keys() - stamps.keys()
        for path in gone:
            self.by_path.pop(path, None)
            self._reading.pop(path, None)
            self.troubles.pop(path, None)
        # What kept a file from being read may have been in another.
        again = self.troubles.keys() & stamps.keys() if changed or gone else set()
        self._stamps = stamps
        for path in sorted(changed | again):
            if path not in self.by_path and not is_workflow(path):
                continue
            if path.suffix.lower() == ".py":
                self._reading[path] = Job(partial(self._read_python, path), "headrace-catalog")
            else:
                yield from self._take(path, partial(read_header, path))
        for path in [path for path, job in self._reading.items() if job.done]:
            yield from self._take(path, self._reading.pop(path).result)
        self.has_been_read |= self.is_settled

    def _follow_link(self) -> None:
        old, self.folder = self.folder, self._given.resolve()
        for path in [
            path for path in self.by_path if old != self.folder and path.is_relative_to(old)
        ]:
            new = self.folder / path.relative_to(old)
            self.moved = {a: new if b == path else b for a, b in self.moved.items() if a != new}
            self.moved[path] = new

    def _take(self, path: Path, read: Callable[[], Header]) -> Iterator[Entry]:
        try:
            header = read()
            if (other := self.named(header.name)) and other.path != path:
                raise UsageError(f"{path} is left out, since {other.path} is named {header.name!r}")
        except Exception as error:
            self.troubles[path] = masked(explain(error), secrets_in_environment())
            _log.error("error: %s", self.troubles[path])
            return
        self.troubles.pop(path, None)
        self.by_path[path] = Entry(path, header)
        yield self.by_path[path]

    def _current_stamps(self) -> Iterator[tuple[Path, tuple[int, ...]]]:
        for path in candidates(self.folder) if self.folder.is_dir() else ():
            with suppress(OSError):  # it was removed just now
                status = path.stat()
                yield path.resolve(), (status.st_ino, status.st_size, status.st_ctime_ns)
