"""The table `_headrace_state`, whose rows commit together with the rows that they tell of."""

import json
from dataclasses import replace
from datetime import UTC, datetime

from headrace.connectors.contract import Loaded
from headrace.connectors.databases.dialect import Database, TableName, literal
from headrace.flow.errors import HeadraceError

STATE_TABLE = "_headrace_state"
FORMAT = 1


class State:
    """What is on record about one target table."""

    def __init__(self, database: Database, target: TableName) -> None:
        self._database, self._target = database, target
        self._table = replace(target, name=STATE_TABLE)

    def receipt(self, occasion: str, name: str) -> Loaded | None:
        if self._database.describe(self._table) is None:
            return None
        query = f"SELECT format, value FROM {self._table.sql} WHERE {self._is('receipt', occasion)}"
        for format, value in self._database.rows(query):
            if format > FORMAT:
                raise HeadraceError(f"{STATE_TABLE} was written by a newer Headrace. Upgrade")
            return Loaded(target=name, **json.loads(value))
        return None

    def keep_receipt(self, occasion: str, loaded: Loaded) -> bool:
        """False if this role may not."""
        database, table = self._database, self._table
        if not database.may_keep_state(table):
            return False
        if database.describe(table) is None:
            database.rows(
                f"CREATE TABLE {table.sql} (target TEXT, kind TEXT, name TEXT, format INTEGER NOT "
                "NULL, value TEXT NOT NULL, written_at TEXT NOT NULL, "
                "PRIMARY KEY (target, kind, name))"
            )
        counts = {name: count for name, count in vars(loaded).items() if name != "target"}
        texts = [
            self._target.name,
            "receipt",
            occasion,
            json.dumps(counts),
            datetime.now(UTC).isoformat(),
        ]
        database.rows(
            f"INSERT INTO {table.sql} (format, target, kind, name, value, written_at) "
            f"VALUES ({FORMAT}, {', '.join(map(literal, texts))}) ON CONFLICT DO NOTHING"
        )
        return True

    def _is(self, kind: str, name: str) -> str:
        target = literal(self._target.name)
        return f"target = {target} AND kind = {literal(kind)} AND name = {literal(name)}"
