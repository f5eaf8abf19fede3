"""An area in a folder, for a target that cannot take rows apart from its own.

Each part is one file: its chunks, where each of them ends, and how many they are.
"""

from __future__ import annotations

import os
import posixpath
import re
from array import array
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from headrace.connectors.contract import Load
from headrace.connectors.files.filing import Filing
from headrace.connectors.files.folder_load import FolderLoad
from headrace.connectors.files.source import Bytes
from headrace.connectors.files.stores import store, store_of
from headrace.connectors.location import Location
from headrace.connectors.staging.area import Area, Draft, Record
from headrace.connectors.staging.codec import encode
from headrace.connectors.staging.parts import ROWS, Task, values_of
from headrace.connectors.staging.places import ABANDONED_AFTER, SUFFIX
from headrace.flow.errors import HeadraceError
from headrace.table.plan import Batches, Scan

if TYPE_CHECKING:
    from headrace.connectors.staging.coordinator import Coordinator

_HEADER = "header"
_PART = re.compile(r"(\w+)-(\d+)-(\w+)-(\w+)")
_KEPT = re.compile(rf"{_PART.pattern}|\w+\.\d+")
_TOUCHED = re.compile(r"touched-(\d+)-\w+")
_WORD = array("Q").itemsize


@dataclass
class FolderArea(Area):
    location: Location
    storage: Any
    turn: str = ""
    """The file that says when the area was last taken, and by whom."""

    def __getstate__(self) -> object:
        return {name: value for name, value in vars(self).items() if name != "_place"}

    @cached_property
    def _place(self) -> tuple[store.Store, str]:
        return store_of(self.location, self.storage)

    @property
    def _store(self) -> store.Store:
        return self._place[0]

    def _path(self, name: str) -> str:
        return posixpath.join(self._place[1], name)

    def _names(self) -> list[str]:
        return [posixpath.basename(entry.path) for entry in self._store.entries(self._place[1], 1)]

    def header(self) -> bytes | None:
        if (entry := self._store.entry(self._path(_HEADER))) is None:
            return None
        with self._store.opened(entry) as content:
            return Bytes(_HEADER, content).reader().read()

    def take(self, header: bytes, *, anew: bool) -> None:
        self._remove([name for name in self._names() if anew or not _KEPT.fullmatch(name)])
        if self.location.path:  # the rows are as private as those of any target may be
            self.location.path.mkdir(0o700, parents=True, exist_ok=True)
        self.turn = f"touched-{datetime.now(UTC).timestamp():.0f}-{os.urandom(6).hex()}"
        for name, content in {self.turn: b"", _HEADER: header}.items():
            with self._store.draft(self._path(name)) as draft:
                draft.write(content)
                draft.seal()
                draft.commit(None)
        with suppress(HeadraceError, OSError):  # they may be somebody else's
            self._remove_abandoned()

    def _remove_abandoned(self) -> None:
        """Those of the targets beside this one."""
        around, oldest = posixpath.dirname(self._place[1]), datetime.now(UTC) - ABANDONED_AFTER
        for folder in self._store.children(around):
            if isinstance(folder, str) and folder.endswith(SUFFIX):
                paths = [entry.path for entry in self._store.entries(folder, 1)]
                times = filter(None, (_TOUCHED.fullmatch(posixpath.basename(p)) for p in paths))
                if any(int(time[1]) < oldest.timestamp() for time in times):
                    self._store.remove(paths, around)

    def records(self) -> list[Record]:
        found = filter(None, map(_PART.fullmatch, self._names()))
        return [Record(name[1], int(name[2]), name[3], name[4]) for name in found]

    @contextmanager
    def drafting(self, record: Record) -> Iterator[Draft]:
        if not self._store.entry(self._path(self.turn)):
            raise HeadraceError(
                f"{self.location} is out of reach here, or another load has taken it over. A "
                "cluster's workers must all see that folder: set staging to one that they share"
            )
        with self._store.draft(self._path(_name(record))) as draft:
            yield _Draft(draft, record)

    @contextmanager
    def chunks(self, record: Record) -> Iterator[Sequence[bytes]]:
        if (entry := self._store.entry(self._path(_name(record)))) is None:
            raise HeadraceError(f"a part that was staged in {self.location} is gone. Run again")
        with self._store.opened(entry) as content:
            yield _Chunks(Bytes(entry.path, content))

    def drop(self, records: Sequence[Record]) -> None:
        self._remove([*map(_name, records)])

    def remove(self) -> None:
        self._remove(self._names())

    def _remove(self, names: Sequence[str]) -> None:
        if names:
            self._store.remove([*map(self._path, names)], posixpath.dirname(self._place[1]))

    def deliver(self, scan: Scan, load: Load, coordinator: Coordinator) -> Scan | None:
        coordinator.depends_on(scan.schema)
        if coordinator.submit and isinstance(load, FolderLoad) and load.can_take_files(self._store):
            load.prepare(scan)
            coordinator.depends_on(load.filing)
            records = coordinator.phase(ROWS, partial(self._file, load.filing)).records()
            counts, files = zip(*(next(values_of(self, one)) for one in records), strict=True)
            load.take_files([*chain(*files)], sum(counts))
            return None
        # The load takes each part as it is done, so that the target's work overlaps the rest.
        coordinator.depends_on(load.takes_spellings)
        phase = coordinator.phase(ROWS, partial(_batches, load.takes_spellings))
        numbers = range(len(coordinator.parts))
        return replace(scan, read=phase.values, partitions=numbers, relay=None)

    def _file(self, filing: Filing, task: Task) -> Generator[Any, None, None]:
        """For a partitioned folder, a worker writes the very files that will be in it."""
        assert task.scan
        partitions, rows = filing.sorted_out(task.scan, task.part.partitions, task.context)
        files = []
        for number, folder in enumerate(partitions.folders()):
            with self._store.draft(path := self._path(f"{task.token}.{number}")) as draft:
                filing.write(draft, partitions.schema, partitions.batches(folder), task.context)
                draft.commit(None)
            files.append((folder, path))
        yield rows, files


def _batches(with_spellings: bool, task: Task) -> Batches:
    assert task.scan
    with closing(task.scan.batches(task.part.partitions)) as batches:
        for batch in filter(len, batches):
            yield batch if with_spellings else replace(batch, spellings={})


def _name(record: Record) -> str:
    return "-".join(map(str, record))


class _Draft(Draft):
    def __init__(self, file: store.Draft, record: Record) -> None:
        self._file, self._record, self._ends = file, record, array("Q", [0])

    def add(self, value: Any) -> None:
        self._ends.append(self._ends[-1])
        encode(value, self._write)

    def _write(self, data: Any) -> None:
        self._file.write(view := memoryview(data))
        self._ends[-1] += view.nbytes

    def commit(self) -> Record:
        self._file.write((self._ends + array("Q", [len(self._ends)])).tobytes())
        self._file.seal()
        self._file.commit(None)
        return self._record


class _Chunks(Sequence[bytes]):
    def __init__(self, data: Bytes) -> None:
        self._file = data.reader()
        [count] = array("Q", self._between(data.size - _WORD, data.size))
        self._ends = array("Q", self._between(data.size - _WORD * (count + 1), data.size - _WORD))

    def _between(self, start: int, end: int) -> bytes:
        self._file.seek(start)
        return self._file.read(end - start)

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        return self._between(self._ends[index], self._ends[index + 1])
