"""The run store's format. Entry n takes a store from version n to n + 1, and is never edited."""

import sqlite3

from headrace.flow.errors import HeadraceError

MIGRATIONS = [
    [
        """CREATE TABLE runs (
            id TEXT PRIMARY KEY,
            workflow TEXT NOT NULL,
            status TEXT NOT NULL,
            started_at TEXT,
            finished_at TEXT,
            error TEXT,
            inputs TEXT NOT NULL,
            notices TEXT NOT NULL
        )""",
        "CREATE INDEX runs_by_start ON runs (started_at)",
        """CREATE TABLE steps (
            run_id TEXT NOT NULL REFERENCES runs (id),
            position INTEGER NOT NULL,
            name TEXT NOT NULL,
            status TEXT NOT NULL,
            started_at TEXT,
            finished_at TEXT,
            error TEXT,
            rows_in BIGINT,
            rows_out BIGINT,
            details TEXT NOT NULL,
            measures TEXT NOT NULL,
            PRIMARY KEY (run_id, position)
        )""",
    ],
]


def migrate(connection: sqlite3.Connection) -> None:
    """Bring a store up to date, in one transaction."""
    if _version(connection) == len(MIGRATIONS):
        return
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        for statements in MIGRATIONS[_version(connection) :]:
            for statement in statements:
                connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def _version(connection: sqlite3.Connection) -> int:
    [(version,)] = connection.execute("PRAGMA user_version")
    if version > len(MIGRATIONS):
        raise HeadraceError(f"the run store has format {version}, from a newer Headrace. Upgrade")
    return int(version)
