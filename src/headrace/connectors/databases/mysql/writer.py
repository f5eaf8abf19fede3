"""Write transactions, on connections that are used again, and the tidying after one that failed."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import pymysql

from headrace.connectors.databases.dialect import Database
from headrace.connectors.databases.mysql.changes import Changes
from headrace.connectors.databases.mysql.connection import Server, Session, complaint
from headrace.connectors.databases.mysql.merging import TEMPORARY
from headrace.connectors.databases.mysql.sink import MySqlDatabase, ready_to_load
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.table.plan import WrongGuess

_PATIENCE_SECONDS = 10


class Writer:
    def __init__(self, server: Server, context: Context) -> None:
        self._server, self._context = server, context
        self._idle: list[Session] = []

    @contextmanager
    def transaction(self) -> Iterator[Database]:
        with self._server.explained():
            try:
                session = self._idle.pop()
            except IndexError:
                session = self._server.connect(writes=True)
            database = MySqlDatabase(session, self._context)
            try:
                yield database
            except BaseException as error:
                if not isinstance(error, Exception | WrongGuess):
                    session.close()  # Ctrl-C may have come between a statement and its answer
                with closing(session):
                    self._abort(database.changes)
                raise
        self._abort(database.changes)
        try:
            session.rows("ROLLBACK")
            if database.changes:
                session.rows(f"DROP TEMPORARY TABLE IF EXISTS {', '.join(TEMPORARY)}")
                session.rows(f"DO RELEASE_LOCK({database.changes.lock})")
            self._idle.append(session)
        except pymysql.Error:
            session.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _abort(self, changes: Changes | None) -> None:
        if changes is None or (changes.session.connection.open and not changes.are_pending):
            return
        try:
            with self._holding(changes) as session:
                session.rows("ROLLBACK")
                session.rows(f"SET lock_wait_timeout = {_PATIENCE_SECONDS}")
                changes.undo()
        except (pymysql.Error, HeadraceError) as error:
            if changes.are_pending:
                left = "its draft stays" if changes.draft else "new or wider columns may stay"
                self._context.notice(f"{changes.table.name}: {left}: {complaint(error)}")

    @contextmanager
    def _holding(self, changes: Changes) -> Iterator[Session]:
        """A session that has the table's lock."""
        lost = changes.session
        if lost.connection.open:
            yield lost
            return
        with closing(self._server.connect(writes=True)) as session:
            # The server would go on with its statement, and keep its locks.
            if session.rows(f"SELECT IS_USED_LOCK({changes.lock})") == [(lost.id,)]:
                lost.kill("CONNECTION")
            changes.session = session
            ready_to_load(session)
            if changes.are_pending and not changes.try_lock(_PATIENCE_SECONDS):
                raise HeadraceError("the table is still locked")
            yield session
