"""The table `_headrace_state`, whose rows commit together with the rows that they tell of."""

from dataclasses import replace
from datetime import UTC, datetime

from headrace.connectors.databases.dialect import Database, TableName, literal
from headrace.flow.errors import HeadraceError

STATE_TABLE = "_headrace_state"
FORMAT = 1
RECEIPT, BOOKMARK = "receipt", "bookmark"

_COLUMNS = """target TEXT, kind TEXT, name TEXT, format INTEGER NOT NULL, value TEXT NOT NULL,
    written_at TEXT NOT NULL, PRIMARY KEY (target, kind, name)"""


class State:
    """What is on record about one target table: receipts of loads, and bookmarks."""

    def __init__(self, database: Database, target: TableName) -> None:
        self._database, self._target = database, target
        self._table = replace(target, name=STATE_TABLE)
        self._exists = database.exists(self._table)

    def get(self, kind: str, name: str) -> str | None:
        query = f"SELECT format, value FROM {self._table.sql} WHERE {self._is(kind)}"
        found = self._database.rows(f"{query} AND name = {literal(name)}") if self._exists else []
        return understood(*found[0]) if found else None

    def put(self, kind: str, name: str, value: str) -> bool:
        """False if this role may not."""
        database, table = self._database, self._table
        if not database.may_keep_state(table):
            return False
        if not self._exists:
            database.rows(f"CREATE TABLE IF NOT EXISTS {table.sql} ({_COLUMNS})")
            self._exists = True
        texts = [self._target.name, kind, name, value, datetime.now(UTC).isoformat()]
        changes = ", ".join(
            f"{name} = excluded.{name}" for name in ("format", "value", "written_at")
        )
        # A receipt is never changed, so a role that may only insert can leave one.
        conflict = (
            "DO NOTHING" if kind == RECEIPT else f"(target, kind, name) DO UPDATE SET {changes}"
        )
        database.rows(
            f"INSERT INTO {table.sql} (format, target, kind, name, value, written_at) "
            f"VALUES ({FORMAT}, {', '.join(map(literal, texts))}) ON CONFLICT {conflict}"
        )
        return True

    def forget_bookmarks(self) -> None:
        """For a table whose rows are gone, and with them what the bookmarks vouched for."""
        if self._exists and self._database.may_delete(self._table):
            self._database.rows(f"DELETE FROM {self._table.sql} WHERE {self._is(BOOKMARK)}")

    def _is(self, kind: str) -> str:
        return f"target = {literal(self._target.name)} AND kind = {literal(kind)}"


def understood(format: int, value: str) -> str:
    if format > FORMAT:
        raise HeadraceError(f"{STATE_TABLE} was written by a newer Headrace. Upgrade")
    return value
