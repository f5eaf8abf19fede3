"""The memory of a private DuckDB, which uses all that it is given."""

from collections.abc import Callable
from typing import TypeVar

import duckdb
import pyarrow as pa

from headrace.flow.errors import HeadraceError
from headrace.table.threads import WORKERS

T = TypeVar("T")

_FILLING_MB = 64
_WORKING_MB = 160
_MOST_MB = 1_280


class Room:
    """Little while rows come in, more for the query, and more again where it cannot spill."""

    def __init__(self, db: duckdb.DuckDBPyConnection) -> None:
        self.db, self._megabytes = db, 0
        # A checkpoint that runs out of memory could not be tried again.
        db.execute("SET checkpoint_threshold = '1000TB'")
        self._limit(_FILLING_MB)

    def end_filling(self) -> None:
        pa.default_memory_pool().release_unused()
        self._limit(max(self._megabytes, _WORKING_MB))

    def execute(self, statement: str) -> None:
        self.retried(lambda: self.db.execute(statement).fetchall())

    def retried(self, work: Callable[[], T]) -> T:
        threads = WORKERS
        while True:
            try:
                return work()
            except duckdb.Error as error:
                # A commit that runs out is undone, and tells its cause only in words.
                is_short = type(error) is duckdb.TransactionException and "memory" in str(error)
                if not (is_short or isinstance(error, duckdb.OutOfMemoryException)):
                    raise
                if self._megabytes >= _MOST_MB:
                    raise HeadraceError(
                        f"this needs over {_MOST_MB:,} MB of memory, since DuckDB cannot put all "
                        "of it on disk. An aggregate such as list or median must fit in memory"
                    ) from None
            # A large sort fits on one thread, and runs out early on several.
            if self._megabytes == _WORKING_MB and threads > 1:
                threads = 1
            else:
                threads = WORKERS
                self._limit(min(2 * self._megabytes, _MOST_MB))
            self.db.execute(f"SET threads = {threads}")

    def _limit(self, megabytes: int) -> None:
        self.db.execute(f"SET memory_limit = '{megabytes}MB'")
        self._megabytes = megabytes
