"""The tables that hold the parts of loads, and their removal once they are of no more use."""

from hashlib import sha256
from typing import NamedTuple

from headrace.connectors.databases.dialect import Database
from headrace.connectors.databases.state import PARTS, STAGING
from headrace.connectors.databases.tables import TableName, literal
from headrace.connectors.staging.places import ABANDONED_AFTER


class AreaTables(NamedTuple):
    rows: TableName
    parts: TableName

    @staticmethod
    def of(target: TableName) -> "AreaTables":
        return _named(target.schema, sha256(target.name.encode()).hexdigest()[:16])

    @property
    def lock(self) -> str:
        """The key of the advisory lock that a load holds while it uses them."""
        return f"hashtextextended({literal(self.parts.sql)}, 0)"

    def end_writers(self, database: Database) -> None:
        """Those of a killed run, and workers that were given up on, would keep their locks."""
        both = ", ".join(f"to_regclass({literal(table.sql)})" for table in self)
        database.rows(
            "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid) "
            f"WHERE relation IN ({both}) AND database = datid AND datname = current_database() "
            "AND mode <> 'AccessShareLock' AND pid <> pg_backend_pid() AND usename = session_user "
            "AND application_name = current_setting('application_name')"
        )

    def drop(self, database: Database) -> None:
        self.end_writers(database)
        database.rows(f"DROP TABLE IF EXISTS {self.rows.sql}, {self.parts.sql}")


def _named(schema: str | None, mark: str) -> AreaTables:
    return AreaTables(TableName(schema, STAGING + mark), TableName(schema, PARTS + mark))


def drop_spent(database: Database, target: TableName) -> None:
    """That of a target that is being loaded, and those in its schema that were abandoned."""
    for (name,) in database.rows(
        "SELECT relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
        f"WHERE nspname = {literal(target.schema or '')} AND relname ^@ {literal(PARTS)} "
        "AND relkind = 'r' AND pg_has_role(relowner, 'USAGE')"
    ):
        tables = _named(target.schema, name.removeprefix(PARTS))
        if tables == AreaTables.of(target) or _is_abandoned(database, tables):
            tables.drop(database)


def _is_abandoned(database: Database, tables: AreaTables) -> bool:
    """The age is in a comment, since reading the table would mean waiting for its lock."""
    stamp = f"obj_description(to_regclass({literal(tables.parts.sql)}), 'pg_class')"
    taken = f"substring({stamp} FROM '\\d+$')::int8"
    is_old = f"{taken} < extract(epoch FROM now()) - {ABANDONED_AFTER.total_seconds()}"
    is_free = f"SELECT 1 WHERE pg_try_advisory_xact_lock({tables.lock})"
    return bool(database.rows(f"SELECT 1 WHERE {is_old}") and database.rows(is_free))
