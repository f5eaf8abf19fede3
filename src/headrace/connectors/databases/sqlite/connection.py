"""Opening a SQLite file, and waiting for it in a way that Ctrl-C can end."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from headrace.connectors.databases.embedded import path_of
from headrace.connectors.location import Location
from headrace.connectors.locks import wait_for
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError


@contextmanager
def explained(location: Location) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise HeadraceError(f"{location}: {error}") from error


@contextmanager
def connected(location: Location, mode: str) -> Iterator[sqlite3.Connection]:
    uri = f"{path_of(location).as_uri()}?mode={mode}"
    with explained(location):
        connection = sqlite3.connect(
            uri, timeout=0, isolation_level=None, check_same_thread=False, uri=True
        )
        try:
            yield connection
        finally:
            # Closing alone keeps the lock for as long as a traceback refers to a cursor.
            connection.rollback()
            connection.close()


def when_free(
    connection: sqlite3.Connection, location: Location, seconds: float, context: Context, sql: str
) -> None:
    def attempt() -> object:
        try:
            return connection.execute(sql).fetchall()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
            return None

    wait_for(attempt, str(location), seconds, context)
