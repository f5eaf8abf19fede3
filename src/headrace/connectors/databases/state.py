"""The table `_headrace_state`, whose rows commit together with the rows that they tell of."""

from dataclasses import replace
from datetime import UTC, datetime

from headrace.connectors.databases.dialect import Database, TableName
from headrace.flow.errors import HeadraceError

STATE_TABLE = "_headrace_state"
FORMAT = 1
RECEIPT, BOOKMARK = "receipt", "bookmark"


class State:
    """What is on record about one target table: receipts of loads, and bookmarks."""

    def __init__(self, database: Database, target: TableName) -> None:
        self._database, self._target = database, target
        self._table = replace(target, name=STATE_TABLE)
        self._exists = database.exists(self._table)

    def get(self, kind: str, name: str) -> str | None:
        own = f"{self._is(kind)} AND name = {self._database.literal(name)}"
        query = f"SELECT format, value FROM {self._table.sql} WHERE {own}"
        found = self._database.rows(query) if self._exists else []
        return understood(*found[0]) if found else None

    def put(self, kind: str, name: str, value: str) -> bool:
        """False if this role may not."""
        database, table = self._database, self._table
        if not database.may_keep_state(table):
            return False
        if not self._exists:
            database.create_state(table)
            self._exists = True
        texts = {"target": self._target.name, "kind": kind, "name": name, "value": value}
        texts["written_at"] = datetime.now(UTC).isoformat()
        row = {"format": str(FORMAT)} | {n: database.literal(text) for n, text in texts.items()}
        # A receipt is never changed, so a role that may only insert can leave one.
        database.put_state(table, row, () if kind == RECEIPT else ("format", "value", "written_at"))
        return True

    def forget_bookmarks(self) -> None:
        """For a table whose rows are gone, and with them what the bookmarks vouched for."""
        if self._exists and self._database.may_delete(self._table):
            self._database.delete_state(self._table, self._is(BOOKMARK))

    def _is(self, kind: str) -> str:
        literal = self._database.literal
        return f"target = {literal(self._target.name)} AND kind = {literal(kind)}"


def understood(format: int, value: str) -> str:
    if format > FORMAT:
        raise HeadraceError(f"{STATE_TABLE} was written by a newer Headrace. Upgrade")
    return value
