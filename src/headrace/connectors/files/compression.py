"""gzip and zstd, as streams."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from headrace.flow.errors import HeadraceError

# Past this size, a file may not unpack to more than this many times its own.
ALWAYS_UNPACKED = 256 << 20
HIGHEST_RATIO = 500

_GZIP_LEVEL = 3  # twice as fast as the usual 6, and a tenth larger

Output = Callable[[Any], object]
"""Takes the next bytes of a file."""


class Pipe(io.RawIOBase):
    """The file that a library writes to. Once cut off, it drops the ending of an abandoned file."""

    def __init__(self, output: Output) -> None:
        self.output: Output | None = output

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if self.output:
            self.output(data)
        return len(data)


@contextmanager
def packed(output: Output, codec: str | None) -> Iterator[Output]:
    """The packed stream gets its ending only if the block ends well."""
    if not codec:
        yield output
        return
    import gzip

    pipe = Pipe(output)
    file: Any = (
        gzip.GzipFile("", "wb", _GZIP_LEVEL, pipe, mtime=0)
        if codec == "gzip"
        else pa.CompressedOutputStream(pa.PythonFile(pipe, "w"), codec)
    )
    try:
        yield lambda data: file.write(memoryview(data))
    except BaseException:
        pipe.output = None
        raise
    finally:
        file.close()


class Unpacked(io.RawIOBase):
    def __init__(self, packed: io.RawIOBase, codec: str, name: str, size: int) -> None:
        self._stream = pa.CompressedInputStream(pa.PythonFile(packed, "r"), codec)
        self._codec, self._name, self._size = codec, name, size
        self._done = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count: int = self._stream.readinto(buffer)
        except (OSError, pa.ArrowException) as error:
            raise HeadraceError(
                f"{self._name} cannot be unpacked as {self._codec}. Is it whole? {error}"
            ) from None
        self._done += count
        if self._done > max(ALWAYS_UNPACKED, HIGHEST_RATIO * self._size):
            raise HeadraceError(
                f"{self._name} unpacks to over {HIGHEST_RATIO} times its size, which is the "
                "limit. If that is as it should be, unpack it first"
            )
        return count
