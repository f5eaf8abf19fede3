"""The run store's format. Entry n takes a store from version n to n + 1, and is never edited."""

from collections.abc import Callable

from headrace.flow.errors import HeadraceError
from headrace.runs.database import Database

MIGRATIONS: list[list[str | Callable[[Database], str]]] = [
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
    [
        *(
            f"ALTER TABLE runs ADD COLUMN {column}"
            for column in [
                "created_at TEXT",
                "due_at TEXT",
                "first_started_at TEXT",
                "cause TEXT NOT NULL DEFAULT 'direct'",
                "request TEXT",
                "result TEXT",
                "attempt INTEGER NOT NULL DEFAULT 1",
                "deaths INTEGER NOT NULL DEFAULT 0",
                "queued INTEGER NOT NULL DEFAULT 0",
                "cancel_asked INTEGER NOT NULL DEFAULT 0",
                "lane TEXT",
                "home TEXT",
                "turn TEXT",
                "worker TEXT",
                "machine TEXT",
                "pid INTEGER",
                "beat DOUBLE PRECISION",
            ]
        ),
        "ALTER TABLE steps ADD COLUMN story TEXT NOT NULL DEFAULT '{}'",
        "UPDATE runs SET created_at = started_at, first_started_at = started_at",
        "UPDATE runs SET beat = 0 WHERE status = 'running'",
        "DROP INDEX runs_by_start",
        "CREATE INDEX runs_by_age ON runs (created_at)",
        "CREATE INDEX runs_by_workflow ON runs (workflow, created_at)",
        "CREATE INDEX runs_by_status ON runs (status, created_at)",
        "CREATE INDEX runs_at_work ON runs (beat) WHERE beat IS NOT NULL",
        """CREATE INDEX runs_in_queue ON runs (lane, home, due_at)
            WHERE queued = 1 AND status IN ('pending', 'scheduled')""",
        "CREATE UNIQUE INDEX runs_in_turn ON runs (turn) WHERE turn IS NOT NULL",
        """CREATE TABLE attempts (
            run_id TEXT NOT NULL REFERENCES runs (id),
            attempt INTEGER NOT NULL,
            record TEXT NOT NULL,
            PRIMARY KEY (run_id, attempt)
        )""",
        """CREATE TABLE receipts (
            run_id TEXT NOT NULL REFERENCES runs (id),
            occasion TEXT NOT NULL,
            facts TEXT NOT NULL,
            committed INTEGER,
            target TEXT,
            old_version TEXT,
            new_version TEXT,
            PRIMARY KEY (run_id, occasion)
        )""",
        "CREATE INDEX receipts_unsettled ON receipts (target) WHERE committed IS NULL",
        """CREATE TABLE ticks (
            lane TEXT NOT NULL,
            schedule TEXT NOT NULL,
            last TEXT NOT NULL,
            PRIMARY KEY (lane, schedule)
        )""",
        """CREATE TABLE workflows (
            lane TEXT PRIMARY KEY,
            name TEXT NOT NULL,
            home TEXT NOT NULL,
            inputs TEXT NOT NULL
        )""",
    ],
    [
        "ALTER TABLE runs ADD COLUMN submit_key TEXT",
        "CREATE UNIQUE INDEX runs_by_key ON runs (submit_key) WHERE submit_key IS NOT NULL",
        "CREATE INDEX runs_by_outcome ON runs (workflow, status, created_at)",
        """CREATE TABLE syncs (
            places TEXT NOT NULL,
            name TEXT NOT NULL,
            standing TEXT NOT NULL,
            PRIMARY KEY (places, name)
        )""",
    ],
    [
        """CREATE TABLE checkpoints (
            id TEXT PRIMARY KEY,
            name TEXT NOT NULL,
            workflow TEXT NOT NULL,
            home TEXT NOT NULL,
            step TEXT NOT NULL,
            inputs TEXT NOT NULL,
            run_id TEXT,
            holder TEXT,
            machine TEXT,
            pid INTEGER,
            beat DOUBLE PRECISION,
            wanted DOUBLE PRECISION
        )""",
        "CREATE INDEX checkpoints_by_name ON checkpoints (name)",
        """CREATE TABLE slices (
            checkpoint TEXT NOT NULL,
            collection TEXT NOT NULL,
            content TEXT NOT NULL,
            twin BIGINT NOT NULL,
            attempt INTEGER NOT NULL,
            head TEXT NOT NULL,
            size BIGINT NOT NULL,
            position BIGINT NOT NULL,
            token TEXT NOT NULL,
            run_id TEXT NOT NULL,
            started_at TEXT NOT NULL,
            finished_at TEXT,
            done INTEGER NOT NULL DEFAULT 0,
            spent INTEGER NOT NULL DEFAULT 0,
            error TEXT,
            result BYTEA,
            PRIMARY KEY (checkpoint, collection, content, twin, attempt)
        )""",
        "CREATE INDEX slices_by_token ON slices (token)",
        # A receipt is now a run's or a slice's, and SQLite cannot drop a reference.
        """CREATE TABLE owned_receipts (
            owner TEXT NOT NULL,
            occasion TEXT NOT NULL,
            facts TEXT NOT NULL,
            committed INTEGER,
            target TEXT,
            old_version TEXT,
            new_version TEXT,
            PRIMARY KEY (owner, occasion)
        )""",
        "INSERT INTO owned_receipts SELECT * FROM receipts",
        "DROP TABLE receipts",
        "ALTER TABLE owned_receipts RENAME TO receipts",
        "CREATE INDEX receipts_unsettled ON receipts (target) WHERE committed IS NULL",
    ],
    [
        "ALTER TABLE runs ADD COLUMN owes_alert INTEGER NOT NULL DEFAULT 0",
        "CREATE INDEX runs_unalerted ON runs (finished_at) WHERE owes_alert = 1",
        "ALTER TABLE runs ADD COLUMN duration DOUBLE PRECISION",
        lambda database: (
            f"UPDATE runs SET duration = {database.epoch('finished_at')} - "
            f"{database.epoch('started_at')} WHERE status = 'completed'"
        ),
        """CREATE INDEX runs_by_duration
            ON runs (workflow, status, duration, created_at, finished_at)""",
    ],
]


def migrate(database: Database) -> None:
    """Bring a store up to date, in one transaction."""
    if _version(database) == len(MIGRATIONS):
        return
    with database.transaction():
        database.before_migrating()
        for statements in MIGRATIONS[_version(database) :]:
            for statement in statements:
                database.rows(statement if isinstance(statement, str) else statement(database))
        database.set_version(len(MIGRATIONS))


def _version(database: Database) -> int:
    version = database.version()
    if version > len(MIGRATIONS):
        raise HeadraceError(f"the run store has format {version}, from a newer Headrace. Upgrade")
    return version
