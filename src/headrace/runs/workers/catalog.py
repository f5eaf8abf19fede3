"""The workflows of a worker's folder, kept in step with their files."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from headrace.flow.errors import explain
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


class Catalog:
    def __init__(self, folder: Path, read_python: Callable[[Path], Header]) -> None:
        """`read_python` runs the user's code, and so takes its time."""
        self.folder, self._read_python = folder.resolve(), read_python
        self.by_path: dict[Path, Entry] = {}
        self._stamps: dict[Path, tuple[int, ...]] = {}
        self._reading: dict[Path, Job] = {}
        self._unread: set[Path] = set()

    @property
    def is_settled(self) -> bool:
        return not self._reading

    def named(self, name: str) -> Entry | None:
        return next((one for one in self.by_path.values() if one.header.name == name), None)

    def refresh(self) -> Iterator[Entry]:
        """Yield those that are new or have changed."""
        stamps = dict(self._current_stamps())
        changed = {path for path in stamps if stamps[path] != self._stamps.get(path)}
        gone = self._stamps.keys() - stamps.keys()
        for path in gone:
            self.by_path.pop(path, None)
            self._reading.pop(path, None)
        # What kept a file from being read may have been in another.
        again = self._unread & stamps.keys() if changed or gone else set()
        self._stamps = stamps
        for path in sorted(changed | again):
            if path not in self.by_path and not is_workflow(path):
                continue
            if path.suffix.lower() == ".py":
                self._reading[path] = Job(lambda p=path: self._read_python(p), "headrace-catalog")  # type: ignore[misc]
            else:
                yield from self._take(path, lambda p=path: header_of(Request.of_file(p, {})))  # type: ignore[misc]
        for path in [path for path, job in self._reading.items() if job.done]:
            yield from self._take(path, self._reading.pop(path).result)

    def _take(self, path: Path, read: Callable[[], Header]) -> Iterator[Entry]:
        self._unread.add(path)
        try:
            header = read()
        except Exception as error:
            _log.error("error: %s", masked(explain(error), secrets_in_environment()))
            return
        if (other := self.named(header.name)) and other.path != path:
            _log.error("error: %s is left out, since %s is named %r", path, other.path, header.name)
            return
        self._unread.remove(path)
        self.by_path[path] = Entry(path, header)
        yield self.by_path[path]

    def _current_stamps(self) -> Iterator[tuple[Path, tuple[int, ...]]]:
        for path in candidates(self.folder) if self.folder.is_dir() else ():
            with suppress(OSError):  # it was removed just now
                status = path.stat()
                yield path.resolve(), (status.st_ino, status.st_size, status.st_ctime_ns)
