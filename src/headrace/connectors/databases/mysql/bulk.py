"""Sends rows by LOAD DATA LOCAL where the server allows it, and else by INSERTs of many rows.

LOAD DATA LOCAL turns each error into a warning, and skips or changes the row. So a batch that
gets any warning is undone and inserted instead, which finds the row and the server's own reason.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pymysql
from pymysql.constants import ER

from headrace.connectors.databases.dialect import RefusedError
from headrace.connectors.databases.mysql import encoding, wire
from headrace.connectors.databases.mysql.connection import Session, code_of, complaint
from headrace.connectors.databases.mysql.types import Declaration
from headrace.connectors.databases.tables import Column, TableName, name_list
from headrace.flow.names import quoted
from headrace.table import arrays

_FORMAT = r"""CHARACTER SET utf8mb4 FIELDS TERMINATED BY ',' ENCLOSED BY '''' ESCAPED BY '\\'
    LINES STARTING BY '(' TERMINATED BY '),'"""
# Below this, the round trips for a savepoint cost more than parsing an INSERT does.
_FEW_BYTES = 16 << 10
_STATEMENT_BYTES = 1 << 20
# Data exceptions, broken constraints, and a trigger's SIGNAL.
_ABOUT_A_ROW = ("22", "23", "45")
_CHECK_FAILED, _SIGNAL = 3819, 1644
# These have a general state.
_ROW_CODES = (
    *(ER.WARN_DATA_TRUNCATED, ER.TRUNCATED_WRONG_VALUE_FOR_FIELD, ER.NO_DEFAULT_FOR_FIELD),
    *(ER.TOO_BIG_ROWSIZE, _CHECK_FAILED, _SIGNAL),
)


class LackingError(RefusedError):
    """A column that has no default got no value."""


@contextmanager
def refusals() -> Iterator[None]:
    try:
        yield
    except pymysql.Error as error:
        state = getattr(error, "sqlstate", None) or ""
        if not state.startswith(_ABOUT_A_ROW) and code_of(error) not in _ROW_CODES:
            raise
        # Its row is one of this statement's, and its table may be one that the user never sees.
        reason = re.sub(
            r" at row \d+$|`[^`]*`\.`_headrace_\w+`\.|_headrace_\w+\.", "", complaint(error)
        )
        column = re.search(r"(?:[Cc]olumn|Field) (?:`.*`\.)?['`](.*?)['`](?: |$)", reason)
        kind = LackingError if code_of(error) == ER.NO_DEFAULT_FOR_FIELD else RefusedError
        raise kind(reason, column=column and column[1]) from None


class Loader:
    def __init__(self, session: Session, columns: Sequence[Column], may_load: bool) -> None:
        self._session, self._columns = session, columns
        self._may_load = may_load and bool(session.takes_files)

    def send(self, table: TableName, messages: Iterable[pa.Array]) -> int:
        sent = 0
        for rows in messages:
            tries = self._may_load and len(arrays.text_bytes(rows)) > _FEW_BYTES
            if not (tries and self._loaded(table, rows)):
                self._insert(table, rows, sent)
                # Warnings that were about no row, such as a trigger's, would come each time.
                self._may_load &= not tries
            sent += len(rows)
        return sent

    def _loaded(self, table: TableName, rows: pa.Array) -> bool:
        session, fields, changes = self._session, [], []
        for number, column in enumerate(self._columns):
            value, variable = encoding.from_field(Declaration.of(column.declared)), f"@v{number}"
            fields.append(variable if value else quoted(column.name))
            changes += [f"{quoted(column.name)} = {value.format(variable)}"] if value else []
        statement = f"LOAD DATA LOCAL INFILE 'rows' INTO TABLE {table.sql} {_FORMAT}"
        statement += f" ({', '.join(fields)}){' SET ' * bool(changes)}{', '.join(changes)}"
        session.change("SAVEPOINT headrace_batch")
        try:
            with refusals():
                data = memoryview(arrays.text_bytes(rows))
                if wire.load_data(session.connection, statement, data) == (len(rows), 0):
                    return True
        except RefusedError:
            pass
        session.change("ROLLBACK TO SAVEPOINT headrace_batch")
        return False

    def _insert(self, table: TableName, rows: pa.Array, first: int) -> None:
        """A statement that fails leaves nothing, so its halves can be tried in turn."""
        session, data = self._session, arrays.text_bytes(rows)
        names = name_list(column.name for column in self._columns)
        head = f"INSERT INTO {table.sql} ({names}) VALUES ".encode()
        room = session.longest_packet - len(head)
        if len(rows) == 1 and len(data) >= room:
            limit = f"the server's max_allowed_packet of {session.longest_packet:,} bytes"
            raise RefusedError(f"as a statement it is longer than {limit}", first)
        if len(rows) == 1 or len(data) < min(room, _STATEMENT_BYTES):
            try:
                with refusals():
                    session.change(head + data[:-1].to_pybytes())
                return
            except RefusedError as error:
                if len(rows) == 1:
                    error.row = first
                    raise
        half = len(rows) // 2
        self._insert(table, rows[:half], first)
        self._insert(table, rows[half:], first + half)
