"""One snapshot of a Postgres database, shared by several connections."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import psycopg

from headrace.connectors.databases.postgres import source, tracking
from headrace.connectors.databases.postgres.catalog import NAMED, RELATIONS, name_arrays
from headrace.connectors.databases.postgres.connection import (
    explained,
    reading_statements,
    row_hash,
    with_literals,
)
from headrace.connectors.databases.postgres.custom_types import custom_types
from headrace.connectors.databases.postgres.pool import Pool, Session
from headrace.connectors.databases.postgres.types import DIALECT
from headrace.connectors.databases.reader import (
    PREPARED,
    OvertakenError,
    Reader,
    Selection,
    Tracked,
)
from headrace.connectors.databases.tables import Described, TableName
from headrace.connectors.location import Location
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.flow.names import listed
from headrace.table.plan import Scan

_TABLES = f"""
    SELECT nspname, relname, relkind IN ('v', 'm', 'f') {RELATIONS}
    AND nspname !~ '^(pg_|information_schema$)' AND NOT relispartition AND NOT EXISTS (
        SELECT FROM pg_depend
        WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
    ORDER BY 1, 2
"""
_LOCKABLE = f"""
    SELECT c.oid::regclass::text FROM {NAMED} WHERE relkind IN ('r', 'p', 'v')
    AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
"""
_HELD = """SELECT DISTINCT relation::regclass::text
    FROM pg_locks JOIN pg_database d ON d.oid = database
    WHERE datname = current_database() AND mode = 'AccessExclusiveLock' AND locktype = 'relation'"""
# Our own idle readers are left out, and so are the server's workers, which belong to no user.
_OPEN_TRANSACTIONS = f"""
    SELECT virtualxid FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'virtualxid' AND granted AND datname = current_database()
    AND usesysid IS NOT NULL AND (application_name <> 'headrace' OR backend_xid IS NOT NULL)
    AND pid <> pg_backend_pid()
    UNION ALL SELECT '{PREPARED}' FROM pg_prepared_xacts WHERE database = current_database()
"""


class PostgresReader(Reader):
    dialect = DIALECT
    workers = 4
    cuts_tables = True

    def __init__(self, location: Location, pool: Pool, holder: Session) -> None:
        super().__init__(location)
        self._pool, self._holder = pool, holder
        [(self.usual_schema,)] = holder.connection.execute("SELECT current_schema()")
        self._snapshot: tracking.Snapshot | None = None

    def identity(self) -> str:
        [row] = self.rows("SELECT current_database(), system_identifier FROM pg_control_system()")
        return "database {} of the Postgres cluster {}".format(*row)

    def tables(self) -> dict[TableName, bool]:
        return {self._short(TableName(*name)): is_view for *name, is_view in self.rows(_TABLES)}

    def find(self, name: str) -> TableName:
        return self._short(source.table_named(self._holder.connection, name, self.location))

    def describe(self, tables: Collection[TableName]) -> dict[TableName, Described]:
        names = {self._whole(table): table for table in tables}
        found = self._holder.catalog.describe(list(names))
        return {names[name]: table for name, table in found.items()}

    def freeze(self, tables: Collection[TableName]) -> None:
        connection, whole = self._holder.connection, [self._whole(table) for table in tables]
        lockable = connection.execute(_LOCKABLE, name_arrays(whole)).fetchall()
        connection.execute("; ".join(reading_statements(whole=True)))
        try:
            # Before the snapshot, or a rewrite in between would make a table look empty.
            if lockable:
                connection.execute(f"LOCK {', '.join(n for (n,) in lockable)} IN ACCESS SHARE MODE")
        except (psycopg.errors.DeadlockDetected, psycopg.errors.UndefinedTable) as error:
            raise OvertakenError("the source's tables were being altered") from error
        except psycopg.errors.LockNotAvailable as error:
            connection.rollback()
            names = listed([name for (name,) in connection.execute(_HELD)])
            raise HeadraceError(
                f"{self.location}: another session has locked {names} for longer than lock_timeout"
            ) from error
        self._snapshot = tracking.Snapshot.taken(connection, whole)

    def rows(self, sql: str, values: Mapping[str, Any] | None = None) -> list[Any]:
        with self._session(in_order=False) as (connection, _):
            return connection.execute(with_literals(connection, sql, values or {})).fetchall()

    @contextmanager
    def scan(self, selection: Selection, context: Context, final: bool) -> Iterator[Scan]:
        with self._session() as session, source.scan(*session, selection, context, final) as scan:
            yield scan

    def row_hash(self, columns: Sequence[str], source: str, values: object = None) -> str:
        return row_hash(columns)

    def cancel(self) -> None:
        self._pool.cancel()

    def source_sql(self, table: Described) -> str:
        # A table that inherits from it is a table of its own, while a partition is not.
        is_plain = self._snapshot is not None and self._snapshot.is_plain(table.table)
        return "ONLY " * is_plain + table.table.sql

    def track(self, table: Described, position: Any) -> Tracked | None:
        new = self._snapshot and self._snapshot.position(table.table)
        return tracking.track(self.rows, self.source_sql(table), position, new) if new else None

    def open_transactions(self) -> set[str]:
        return {name for (name,) in self.rows(_OPEN_TRANSACTIONS)}

    def clock(self) -> tuple[datetime, datetime]:
        [(now, local)] = self.rows("SELECT now(), localtimestamp")
        return now, min(local, now.astimezone(UTC).replace(tzinfo=None))

    def custom_types(self, tables: Collection[Described]) -> list[Any]:
        return custom_types(self._holder.connection, [table.table for table in tables])

    @contextmanager
    def _session(self, in_order: bool = True) -> Iterator[Session]:
        """After `freeze`, another connection: an error on the holder's would end the snapshot."""
        with explained(self.location):
            if self._snapshot is None:
                yield self._holder
                self._holder.connection.rollback()
                return
            with self._pool.session() as session:
                try:
                    joining = reading_statements(whole=True, snapshot=self._snapshot.name)
                    joining += (
                        [] if in_order else ["SET LOCAL max_parallel_workers_per_gather TO DEFAULT"]
                    )
                    session.connection.execute("; ".join(joining))
                    yield session
                except psycopg.errors.LockNotAvailable as error:
                    raise OvertakenError("the table is about to be altered") from error

    def _short(self, table: TableName) -> TableName:
        return TableName(None, table.name) if table.schema == self.usual_schema else table

    def _whole(self, table: TableName) -> TableName:
        return TableName(table.schema or self.usual_schema, table.name)
