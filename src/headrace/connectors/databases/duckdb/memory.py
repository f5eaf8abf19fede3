"""Keeps DuckDB from caching all the rows that pass through it.

An index must fit in memory, and a statement that runs out ends its transaction. So a limit holds
only for work that can go to disk, and other work is done in pieces with the cache emptied between.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb
import pyarrow as pa

from headrace.table.duck import SPILL_PREFIX
from headrace.table.threads import WORKERS

VECTOR_ROWS = 2048  # what DuckDB works on at once

_BASE_BYTES = 32 << 20
_COLUMN_BYTES = 2 << 20
_PIECE_BYTES = 12 << 20
_KEY_BYTES = 2  # even a join that goes to disk needs more memory for more rows


@contextmanager
def limited(
    connection: duckdb.DuckDBPyConnection, columns: int, held_bytes: float
) -> Iterator[None]:
    """`held_bytes` is the size of the rows that are worked on at once."""
    with connection.cursor() as settings:
        [(spill, indexes)] = settings.execute(
            "SELECT current_setting('temp_directory'), memory_usage_bytes FROM duckdb_memory() "
            "WHERE tag = 'ART_INDEX'"
        ).fetchall()
        if not Path(spill).name.startswith(SPILL_PREFIX):  # our caller opened it
            yield
            return
        limit = _BASE_BYTES + columns * _COLUMN_BYTES + round(3 * held_bytes) + indexes
        with suppress(duckdb.OutOfMemoryException):
            settings.execute(f"SET threads = {WORKERS}; SET memory_limit = '{limit}B'")
        try:
            yield
        finally:
            with suppress(duckdb.Error):
                settings.execute("RESET memory_limit; RESET threads")


class Footprint:
    """What a load has sent so far, and so what it needs. A small one is left alone."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection, self._is_limited = connection, False
        self._rows = self._bytes = self._columns = 0
        self._widest = 1

    def add(self, batches: Iterable[pa.RecordBatch]) -> None:
        for batch in batches:
            self._rows, self._bytes = self._rows + len(batch), self._bytes + batch.nbytes
            self._columns = max(self._columns, batch.num_columns)
            self._widest = max(self._widest, batch.nbytes // len(batch))

    @property
    def piece_rows(self) -> int:
        return max(_PIECE_BYTES // self._widest, VECTOR_ROWS)

    def trim(self) -> None:
        """Empty the cache of all but the latest rows."""
        if self._bytes > _PIECE_BYTES and not self._is_limited:
            with limited(self._connection, 0, _PIECE_BYTES):
                pass

    @contextmanager
    def on_keys(self) -> Iterator[None]:
        """For statements that group or join the staged keys, and touch no index."""
        if self._bytes <= _PIECE_BYTES:
            yield
            return
        pa.default_memory_pool().release_unused()
        held = 2 * self.piece_rows * self._widest + _KEY_BYTES * self._rows
        self._is_limited = True
        try:
            with limited(self._connection, self._columns, held):
                yield
        finally:
            self._is_limited = False
