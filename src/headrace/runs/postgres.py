"""The run store in Postgres, in a schema of its own, for workers on several machines."""

from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from headrace.runs.database import Database

_MIGRATION_LOCK = 0x6865616472616365  # "headrace"
# Neither a network that has gone silent nor a frozen process may hold up the others for long.
_DEFAULTS = {
    "connect_timeout": 10,
    "tcp_user_timeout": 15_000,
    "application_name": "headrace store",
}
_SESSION = """SET search_path = headrace; SET idle_in_transaction_session_timeout = '10s';
    SET default_transaction_isolation = 'read committed'"""


class Postgres(Database):
    clock = "CAST(extract(epoch FROM clock_timestamp()) AS DOUBLE PRECISION)"
    spans_machines = True
    errors, conflict = (psycopg.Error,), psycopg.errors.UniqueViolation

    def connect(self) -> Any:
        settings: dict[str, Any] = {**_DEFAULTS, **conninfo_to_dict(self.location)}
        settings["client_encoding"] = "UTF8"
        made = psycopg.connect(autocommit=True, **settings)
        made.execute(_SESSION)
        return made

    def spelled(self, sql: str) -> str:
        return sql.replace("?", "%s")

    def begin(self, *, durable: bool) -> None:
        self.rows("BEGIN" if durable else "BEGIN; SET LOCAL synchronous_commit = off")

    def epoch(self, column: str) -> str:
        return f"extract(epoch FROM CAST({column} AS timestamptz))"

    def version(self) -> int:
        exists = "SELECT 1 FROM pg_tables WHERE schemaname = 'headrace' AND tablename = 'format'"
        if not self.rows(exists):
            return 0
        return int(self.rows("SELECT coalesce(max(version), 0) AS n FROM headrace.format")[0]["n"])

    def before_migrating(self) -> None:
        self.rows(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
        # A role may have been given the schema, and have no right to make one.
        if not self.rows("SELECT 1 FROM pg_namespace WHERE nspname = 'headrace'"):
            self.rows("CREATE SCHEMA headrace")
        self.rows("CREATE TABLE IF NOT EXISTS headrace.format (version INTEGER NOT NULL)")

    def set_version(self, version: int) -> None:
        self.rows("INSERT INTO format VALUES (?)", version)
