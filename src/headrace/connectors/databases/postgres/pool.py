"""Connections that are used again, so that many small tables do not each pay for one."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psycopg

from headrace.connectors.databases.postgres.catalog import Catalog
from headrace.connectors.databases.postgres.connection import Connection, connect, explained
from headrace.connectors.location import Location


class Session(NamedTuple):
    connection: Connection
    catalog: Catalog


class Pool:
    def __init__(self, location: Location, lock_timeout: float, *, writes: bool = False) -> None:
        self._location, self._lock_timeout, self._writes = location, lock_timeout, writes
        self._idle: list[Session] = []
        self._busy: set[Session] = set()

    @contextmanager
    def session(self) -> Iterator[Session]:
        """Its transaction is rolled back afterwards. After an error it is not used again."""
        with explained(self._location):
            try:
                session = self._idle.pop()
            except IndexError:
                connection = connect(self._location, self._lock_timeout, writes=self._writes)
                session = Session(connection, Catalog(connection))
            self._busy.add(session)
            try:
                yield session
            except BaseException:
                session.connection.close()
                raise
            finally:
                self._busy.discard(session)
        try:
            session.connection.rollback()
            self._idle.append(session)
        except psycopg.Error:
            session.connection.close()

    def cancel(self) -> None:
        for session in list(self._busy):
            with suppress(psycopg.Error):
                session.connection.cancel_safe(timeout=5)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().connection.close()
