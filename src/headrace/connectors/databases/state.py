"""The table `_headrace_state`, whose rows commit together with the rows that they tell of."""

from dataclasses import replace
from datetime import UTC, datetime
from hashlib import sha256

from headrace.connectors.databases.dialect import Database
from headrace.connectors.databases.tables import TableName
from headrace.flow.errors import HeadraceError

STATE_TABLE = "_headrace_state"
STAGING, PARTS = "_headrace_staging_", "_headrace_parts_"
"""How the names of the tables begin that hold the parts of a load."""
FORMAT = 1
LONGEST_NAME = 255
"""What a primary key can hold in any database."""
RECEIPT, BOOKMARK = "receipt", "bookmark"


def is_users(table: TableName) -> bool:
    return table.name != STATE_TABLE and not table.name.startswith((STAGING, PARTS))


class State:
    """What is on record about one target table: receipts of loads, and bookmarks."""

    def __init__(self, database: Database, target: TableName) -> None:
        self._database, self._target = database, target
        self._table = replace(target, name=STATE_TABLE)
        self._exists = database.exists(self._table)

    def get(self, kind: str, name: str) -> str | None:
        key = self._key(kind, name)
        found = self._database.find_state(self._table, key) if self._exists else []
        return understood(*found[0]) if found else None

    def put(self, kind: str, name: str, value: str) -> bool:
        """False if this role may not."""
        database, table = self._database, self._table
        if not database.may_keep_state(table):
            return False
        if not self._exists:
            database.create_state(table)
            self._exists = True
        facts = {"format": FORMAT, "value": value, "written_at": datetime.now(UTC).isoformat()}
        # A receipt is never changed, so a role that may only insert can leave one.
        database.put_state(
            table, self._key(kind, name) | facts, [] if kind == RECEIPT else [*facts]
        )
        return True

    def removable(self, kind: str, start: str, most: int) -> list[tuple[str, str]]:
        """Names from `start` on, with when each was written. None if this role may not."""
        if not (self._exists and self._database.may_delete(self._table)):
            return []
        key = {"target": self._target.name, "kind": kind}
        return self._database.list_state(self._table, key, start, most)

    def remove(self, kind: str, name: str) -> None:
        self._database.delete_state(self._table, self._key(kind, name))

    def forget_bookmarks(self) -> None:
        """For a table whose rows are gone, and with them what the bookmarks vouched for."""
        if self._exists and self._database.may_delete(self._table):
            self._database.delete_state(
                self._table, {"target": self._target.name, "kind": BOOKMARK}
            )

    def _key(self, kind: str, name: str) -> dict[str, str]:
        if len(name) > LONGEST_NAME:
            digest = sha256(name.encode()).hexdigest()
            name = name[: LONGEST_NAME - len(digest)] + digest
        return {"target": self._target.name, "kind": kind, "name": name}


def understood(format: int, value: str) -> str:
    if format > FORMAT:
        raise HeadraceError(f"{STATE_TABLE} was written by a newer Headrace. Upgrade")
    return value
