"""Query results as Arrow, through ADBC, on connections that join another's snapshot."""

import threading
from collections.abc import Generator
from contextlib import ExitStack, closing, suppress
from typing import Any

import pyarrow as pa
from psycopg.conninfo import make_conninfo

from headrace.connectors.databases.postgres.connection import (
    SESSION,
    Connection,
    reading_statements,
)
from headrace.connectors.databases.reader import OvertakenError, Selection
from headrace.flow.errors import HeadraceError
from headrace.table.threads import prefetched

_BATCH_BYTES = 2 << 20


class ArrowReader:
    def __init__(self, holder: Connection, selection: Selection) -> None:
        self._label = selection.label
        [(snapshot,)] = holder.execute("SELECT pg_export_snapshot()")
        joining = reading_statements(whole=not selection.is_users_query, snapshot=snapshot)
        self._statements = [*SESSION, *joining]
        self._info = holder.info
        # A connection goes on to the next partition, and so keeps its lock on the table.
        self._idle: list[tuple[Any, ExitStack]] = []
        self._running: set[Any] = set()
        self._lock = threading.Lock()

    def fetch(self, query: str) -> Generator[pa.RecordBatch, None, None]:
        # In a thread, so that Ctrl-C reaches us while ADBC waits for a slow query.
        return prefetched(self._explained(query), self.cancel)

    def cancel(self) -> None:
        with self._lock:
            for connection in self._running:
                with suppress(Exception):  # the server may be gone
                    connection.cancel()

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].close()

    def _explained(self, query: str) -> Generator[pa.RecordBatch, None, None]:
        from adbc_driver_manager import Error

        try:
            yield from self._fetch(query)
        except (Error, OSError, pa.ArrowException) as error:
            if "lock timeout" in str(error):
                raise OvertakenError(f"{self._label} is about to be altered. Run again") from error
            reason = str(error).rpartition("ERROR:")[2].strip().splitlines()[0]
            raise HeadraceError(f"{self._label}: {reason}") from error

    def _fetch(self, query: str) -> Generator[pa.RecordBatch, None, None]:
        from adbc_driver_manager import AdbcStatement

        with ExitStack() as owner:
            with self._lock:
                connection, opened = self._idle.pop() if self._idle else self._connect()
                owner.enter_context(opened)
                self._running.add(connection)
            try:
                with closing(AdbcStatement(connection)) as statement:
                    size = {"adbc.postgresql.batch_size_hint_bytes": str(_BATCH_BYTES)}
                    statement.set_options(**size)
                    statement.set_sql_query(query)
                    with pa.RecordBatchReader.from_stream(statement.execute_query()[0]) as batches:
                        yield from batches
            finally:
                with self._lock:
                    self._running.discard(connection)
            self._idle.append((connection, owner.pop_all()))

    def _connect(self) -> tuple[Any, ExitStack]:
        import adbc_driver_postgresql
        from adbc_driver_manager import AdbcConnection, AdbcStatement

        info = self._info
        reached = {name: getattr(info, name) for name in ("host", "hostaddr", "port", "password")}
        given = info.get_parameters() | {name: value for name, value in reached.items() if value}
        with ExitStack() as stack:
            database = stack.enter_context(adbc_driver_postgresql.connect(make_conninfo(**given)))
            connection = stack.enter_context(AdbcConnection(database))
            with AdbcStatement(connection) as statement:
                for setting in self._statements:
                    statement.set_sql_query(setting)
                    statement.execute_update()
            return connection, stack.pop_all()
