"""Connectors as a user would write them, which keep their rows in memory."""

import pytest

import headrace as hr

TABLES = {}
"""By address and name."""
WRITES = []


class Outbox(hr.Sink):
    table: str = ""

    def write(self, data, mode, key):
        WRITES.append((self.table, mode, list(data.rows())))


class Rows(hr.Source, hr.Sink):
    table: str
    keyed: bool = True
    token: str = ""
    headers: dict[str, str] | None = None
    modes = ("append", "replace", "merge")

    def tables(self):
        return [name for address, name in TABLES if address == self.address]

    def primary_key(self):
        return ["id"] if self.keyed else []

    def read(self):
        rows = TABLES.get((self.address, self.table), [])
        if isinstance(rows, Exception):
            raise rows
        return rows

    def write(self, data, mode, key):
        WRITES.append((self.table, mode, new := list(data.rows())))
        old = [] if mode == "replace" else self.read()
        rows = {}
        for number, row in enumerate([*old, *new]):
            handle = tuple(row[name] for name in key) or number
            rows[handle] = rows.get(handle, {}) | row
        TABLES[self.address, self.table] = list(rows.values())
        return len(old) + len(new) - len(rows)


@pytest.fixture
def own_connectors(monkeypatch):
    """Registers these two, and forgets whatever a test registers."""
    monkeypatch.setattr("headrace.connectors.custom.registering._registered", {})
    hr.connector("rows")(Rows)
    hr.connector("outbox")(Outbox)
    TABLES.clear()
    WRITES.clear()
