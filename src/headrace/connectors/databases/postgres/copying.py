"""COPY, moved in large pieces. psycopg's own loop costs three times the CPU."""

import re
import select
from collections.abc import Generator, Iterable
from typing import Any

import psycopg
from psycopg.copy import LibpqWriter
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus

from headrace.connectors.databases.dialect import RefusedError
from headrace.connectors.databases.postgres.connection import Connection, complaint

_PIECE_BYTES = 128 << 10
# Data exceptions, broken constraints, a value past a limit, and a trigger's RAISE.
_ABOUT_A_ROW = ("22", "23", "54", "P0")
QUOTES_THE_ROW = ("23502", "23514")


def copy_in(connection: Connection, statement: str, messages: Iterable[Any]) -> int:
    with connection.cursor() as cursor:
        with cursor.copy(statement, writer=_Writer(cursor)) as copy:
            for message in messages:
                copy.write(message)
        return cursor.rowcount


def copy_out(
    connection: Connection, statement: str
) -> Generator[tuple[bytearray, int], None, None]:
    """The bytes of a binary COPY in pieces, each with the number of its rows."""
    pgconn = connection.pgconn
    take = pgconn.get_copy_data
    with connection.cursor() as cursor, cursor.copy(statement):
        piece, messages = bytearray(), 0
        while True:
            size, data = take(1)
            while size > 0:
                piece += data
                messages += 1
                size, data = take(1)
            if size < 0:
                break
            if len(piece) >= _PIECE_BYTES:
                # The last message waits for the next piece to be counted: it may be the trailer.
                yield piece, messages - 1
                piece, messages = bytearray(), 1
            _wait(pgconn.socket, select.POLLIN)
            pgconn.consume_input()
        for result in list(iter(pgconn.get_result, None)):
            if result.status != ExecStatus.COMMAND_OK:
                raise error_from_result(result)
        yield piece, messages - 1


def refusal(error: psycopg.Error) -> RefusedError | None:
    """The error as the refusal of a row, if it is one."""
    context = error.diag.context or ""
    where = re.search(r"^COPY .*?, \w+ (\d+)(?:, \w+ (.*?)(?::|$))?", context, re.MULTILINE)
    if not where and not (error.sqlstate or "").startswith(_ABOUT_A_ROW):
        return None
    if (error.sqlstate or "").startswith(("53", "57", "58")):  # the server's own trouble
        return None
    column = error.diag.column_name or (where[2] if where else None)
    # The detail of a broken NOT NULL or CHECK quotes the whole row.
    is_quoting = error.sqlstate in QUOTES_THE_ROW
    reason = error.diag.message_primary or "" if is_quoting else complaint(error)
    return RefusedError(reason, int(where[1]) - 1 if where else None, column)


class _Writer(LibpqWriter):
    """Waits until each piece is sent, or libpq would buffer all that a slow server leaves."""

    def write(self, data: Any) -> None:
        pgconn, view = self.connection.pgconn, memoryview(data)
        for start in range(0, len(view), _PIECE_BYTES):
            while not pgconn.put_copy_data(view[start : start + _PIECE_BYTES]):
                _wait(pgconn.socket, select.POLLOUT)
            while pgconn.flush():
                _wait(pgconn.socket, select.POLLIN | select.POLLOUT)

    def finish(self, exc: BaseException | None = None) -> None:
        """After Ctrl-C the connection is closed, so a server that is stuck is not waited for."""
        if not (isinstance(exc, KeyboardInterrupt) or (exc and self.connection.broken)):
            super().finish(exc)


def _wait(socket: int, events: int) -> None:
    poll = select.poll()
    poll.register(socket, events)
    poll.poll()
