"""JSON records that a server or a process gave once, on their way to the reader of JSON files."""

from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple, TypeVar

import msgspec

from headrace.connectors.files import text
from headrace.connectors.files.tokens import with_quoted_nan
from headrace.table.batch import Origin

T = TypeVar("T")

_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Chunk(NamedTuple):
    records: list[bytes]
    origin: Origin
    runs: list[tuple[Any, int]]
    """The tag and the length of each run of records in it."""


def in_blocks(
    name: str, runs: Iterable[tuple[Any, list[bytes]]], total: int
) -> Generator[Chunk, None, None]:
    """Gathers tagged runs of records, since typing ten costs nearly as much as typing 1,000."""
    first, size = 1, 0
    waiting: list[bytes] = []
    tags: list[tuple[Any, int]] = []

    def chunk() -> Chunk:
        progress = (first - 1 + len(waiting)) / total
        return Chunk(waiting, Origin(f"{name}, record", first, progress), tags)

    for tag, records in runs:
        waiting += records
        tags.append((tag, len(records)))
        size += sum(map(len, records))
        if 2 * size >= text.BLOCK_BYTES:
            yield chunk()
            first, size, waiting, tags = first + len(waiting), 0, [], []
    if waiting:
        yield chunk()


def members(record: bytes) -> dict[str, msgspec.Raw]:
    try:
        return _decode_members(record)
    except ValueError:
        return _decode_members(with_quoted_nan(record))


class Kept:
    """What a table has fetched, for when it is opened again. A pickled copy fetches anew."""

    def __init__(self) -> None:
        self._kept: tuple[object, Any] | None = None

    def once(self, position: object, fetch: Callable[[], T]) -> T:
        """It is fetched again if another run has moved the bookmark's `position` meanwhile."""
        if self._kept is None or self._kept[0] != position:
            self._kept = position, fetch()
        fetched: T = self._kept[1]
        return fetched

    def __reduce__(self) -> tuple[Any, ...]:
        return Kept, ()
