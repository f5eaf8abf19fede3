"""The bytes of a file, readable again and again even when they come from a pipe."""

from __future__ import annotations

import io
import os
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Protocol

import pyarrow as pa

from headrace.connectors.files.compression import Unpacked
from headrace.connectors.location import Location
from headrace.flow.errors import HeadraceError, UsageError
from headrace.flow.names import closest
from headrace.table.temporary import temporary_file

if TYPE_CHECKING:
    from headrace.connectors.files.stores.store import Entry, Store

_COPY_BYTES = 1 << 20


class Content(Protocol):
    """One version of a file."""

    size: int
    is_remote: bool

    def read_into(self, buffer: Any, offset: int) -> int: ...


class OnDisk:
    is_remote = False

    def __init__(self, name: str, descriptor: int) -> None:
        self._name, self._descriptor = name, descriptor
        self._version = self._current_version()
        self.size = self._version[0]

    def read_into(self, buffer: Any, offset: int) -> int:
        count = os.preadv(self._descriptor, [buffer], offset)
        if self._current_version() != self._version:
            raise changed(self._name)
        return count

    def _current_version(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns


class InMemory:
    is_remote = False

    def __init__(self, data: bytes) -> None:
        self.data, self.size = data, len(data)

    def read_into(self, buffer: Any, offset: int) -> int:
        part = memoryview(self.data)[offset : offset + len(buffer)]
        buffer[: len(part)] = part
        return len(part)


def changed(name: str) -> HeadraceError:
    return HeadraceError(f"{name} changed while it was read. Run again once it is whole")


class Bytes:
    """An open file that many readers can go through at once."""

    def __init__(self, name: str, content: Content | int, codec: str | None = None) -> None:
        """A number is the descriptor of a file on disk."""
        self.content = OnDisk(name, content) if isinstance(content, int) else content
        self.name, self.codec, self.size = name, codec, self.content.size
        self.block_bytes: int | None = None
        """Where its lines are to be taken in blocks of another size than usual."""

    def held(self) -> Bytes:
        """In memory, so that the file may be closed."""
        with Bytes(self.name, self.content).reader() as file:
            return Bytes(self.name, InMemory(file.read(self.size)), self.codec)

    def for_arrow(self) -> Any:
        """A reader of a file that is not compressed. Arrow's own spares it the calls to Python."""
        content = self.content
        return pa.BufferReader(content.data) if isinstance(content, InMemory) else _Cursor(self)

    def reader(self) -> Reader:
        return Reader(self)

    def seekable(self) -> Bytes:
        """For a format that is not read from front to back: unpacked into a temporary file."""
        if not self.codec:
            return self
        copy = temporary_file()
        try:
            with self.reader() as file:
                while chunk := file.read(_COPY_BYTES):
                    copy.write(chunk)
            copy.flush()
        except BaseException:
            copy.close()
            raise
        unpacked = Bytes(self.name, copy.fileno())
        weakref.finalize(unpacked, copy.close)
        return unpacked


class Reader(io.BufferedReader):
    """A file's bytes, unpacked."""

    def __init__(self, data: Bytes) -> None:
        self._cursor, self._size = _Cursor(data), data.size
        codec = data.codec if data.size else None
        super().__init__(
            Unpacked(self._cursor, codec, data.name, data.size) if codec else self._cursor
        )

    def read(self, size: int | None = -1, /) -> bytes:
        """Asks for no more than is left, since room for the answer is made first."""
        if size and self.raw is self._cursor:
            size = min(size, max(self._size - self.tell(), 0))
        return super().read(size)

    @property
    def progress(self) -> float:
        return self._cursor.tell() / max(self._size, 1)


class _Cursor(io.RawIOBase):
    def __init__(self, data: Bytes) -> None:
        self._data, self._offset = data, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._data.content.read_into(buffer, self._offset)
        self._offset += count
        return count

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._offset = offset + [0, self._offset, self._data.size][whence]
        return self._offset


class Input:
    """A file to read. A stream is copied to a temporary file when it is first opened."""

    def __init__(self, location: Location, codec: str | None = None) -> None:
        self.name = "stdin" if location.text == "-" else str(location)
        self.location, self._codec = location, codec
        self._copy: IO[bytes] | None = None

    @property
    def is_stream(self) -> bool:
        place = self.location
        return not place.is_remote and (place.path is None or is_special(place.path))

    def identity(self) -> tuple[str, Any]:
        """Its whole name, and a stamp that changes when it is touched."""
        if self.is_stream:
            raise UsageError(f"only_new needs files, and {self.name} is a stream")
        path = existing(self.location).resolve()
        status = path.stat()
        return str(path), [status.st_size, status.st_mtime_ns, status.st_ctime_ns]

    def settle(self) -> None:
        """Wait until any further change would alter that stamp."""

    @cached_property
    def size(self) -> int:
        """That of a file among several."""
        assert self.location.path is not None
        return self.location.path.stat().st_size

    @contextmanager
    def open(self) -> Iterator[Bytes]:
        if self.is_stream:
            yield Bytes(self.name, self._copied().fileno(), self._codec)
        else:
            with existing(self.location).open("rb") as file:
                yield Bytes(self.name, file.fileno(), self._codec)

    def _copied(self) -> IO[bytes]:
        if self._copy is None:
            copy = temporary_file()
            weakref.finalize(self, copy.close)
            with opened_stream(self.location, "rb", sys.stdin) as stream:
                while chunk := stream.read(_COPY_BYTES):
                    copy.write(chunk.encode() if isinstance(chunk, str) else chunk)
            copy.flush()
            self._copy = copy
        return self._copy


class StoredInput(Input):
    """One version of a file in a store."""

    def __init__(self, store: Store, entry: Entry, codec: str | None = None) -> None:
        location = Location.of(store.url(entry.path))
        super().__init__(location, location.codec or codec)
        self._store, self.entry, self.size = store, entry, entry.size

    def identity(self) -> tuple[str, Any]:
        return self.location.text, self.entry.version

    def settle(self) -> None:
        self._store.settle(self.entry)

    @contextmanager
    def open(self) -> Iterator[Bytes]:
        with self._store.opened(self.entry) as content:
            yield Bytes(self.name, content, self._codec)


@contextmanager
def opened_stream(location: Location, mode: str, standard: Any) -> Iterator[IO[Any]]:
    if location.path is not None:
        with location.path.open(mode) as file:
            yield file
    else:
        yield getattr(standard, "buffer", standard) if location.file is None else location.file


def is_special(path: Path) -> bool:
    """Whether it is a pipe or a device, which can neither be read twice nor renamed over."""
    if path.parts[:-1] == ("/", "dev"):
        return True
    return not path.is_file() and (path.is_fifo() or path.is_char_device() or path.is_socket())


def existing(location: Location) -> Path:
    """The location's path, which must be a file."""
    path = location.path
    if path is None:
        raise UsageError("a database needs a path; it cannot be a stream")
    if path.is_file():
        return path
    if path.is_dir():
        raise HeadraceError(f"{location} is a folder, not a file")
    if not path.exists():
        neighbours = [other.name for other in path.parent.glob(f"*{path.suffix}")]
        similar = closest(path.name, neighbours)
        hint = f". Did you mean {similar!r}?" if similar else ""
        raise HeadraceError(f"there is no file {location}{hint}")
    return path
