"""Writes through SQLAlchemy. The rows are staged in an ordinary table beside the target."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles

from headrace.connectors.databases.dialect import (
    MADE_BY_US,
    MARK,
    ROW_NUMBER,
    Bulk,
    Database,
    uncertain_commit,
)
from headrace.connectors.databases.generic.catalog import Catalog, clause
from headrace.connectors.databases.generic.connection import refusals, with_values
from headrace.connectors.databases.generic.ledger import Ledger
from headrace.connectors.databases.generic.merging import GenericMerge
from headrace.connectors.databases.generic.reader import STAGING
from headrace.connectors.databases.generic.staging import DIGEST, Stager, encoder
from headrace.connectors.databases.generic.types import sql_type
from headrace.connectors.databases.queries import statements
from headrace.connectors.databases.state import STATE_TABLE
from headrace.connectors.databases.tables import Column, Described, Index, TableName
from headrace.flow.context import Context
from headrace.flow.errors import UsageError
from headrace.flow.names import loosely
from headrace.table import types
from headrace.table.convert import wider
from headrace.table.types import Type


class _Insert(sa.Insert):
    """It keeps the rows' ids, also in a column that is always generated."""

    inherit_cache = True


@compiles(_Insert, "postgresql")
def _overriding(insert: _Insert, compiler: Any, **options: Any) -> str:
    sql: str = compiler.visit_insert(insert, **options)
    return re.sub(r'^((?:[^"]|"[^"]*")*?\)) SELECT ', r"\1 OVERRIDING SYSTEM VALUE SELECT ", sql)


class GenericDatabase(Database):
    name = "this database"
    merging = GenericMerge
    always_stages = True
    has_transactional_ddl = False

    def __init__(
        self,
        connection: sa.Connection,
        holder: sa.Connection,
        lock_timeout: float,
        context: Context,
    ) -> None:
        """`holder` keeps the lock."""
        self.connection, self._holder = connection, holder
        self._lock_timeout, self._context = lock_timeout, context
        self._catalog, self._dialect = Catalog(connection), connection.dialect
        self._expected_key: Sequence[str] = ()
        self._made: list[TableName] = []
        self._ledger: Ledger | None = None
        self._target: Described | None = None
        self.staged_key: Sequence[str] = ()

    def run(self, statement: Any) -> sa.CursorResult[Any]:
        with refusals():
            return self.connection.execute(statement)

    def rows(self, sql: str) -> list[Any]:
        return self.script(sql, {})

    def change(self, sql: str) -> int:
        return self.run(with_values(sql, {})).rowcount

    def script(self, sql: str, values: Mapping[str, Any]) -> list[Any]:
        rows = []
        for statement in statements(sql):
            result = self.connection.execute(with_values(statement, values))
            rows = list(map(tuple, result)) if result.returns_rows else []
        return rows

    def commit(self) -> None:
        if self._ledger:
            self._ledger.take_turn()
        try:
            with refusals():
                self.connection.commit()
        except sa.exc.DBAPIError as error:
            if error.connection_invalidated:
                raise uncertain_commit(self._context.occasion) from error
            raise
        self._made = [table for table in self._made if table == self.staging]

    def tidy(self) -> None:
        """While the lock is held: drop the tables that outlive a rollback where DDL commits."""
        if self.connection.invalidated:  # it would connect anew, without a limit or the lock
            return
        self.connection.rollback()
        for table in self._made:
            if self.exists(table) and (table == self.staging or not self.has_rows(table)):
                self._drop(table)
        self.connection.commit()

    def lock(self, table: str | TableName) -> TableName:
        wanted = TableName.parse(table) if isinstance(table, str) else table
        self._check_length(wanted.name)
        self._ledger = Ledger(self.connection, replace(wanted, name=STATE_TABLE))
        self._ledger.lock(self._holder, wanted.name, self._lock_timeout, self._context)
        digest = sha256(wanted.name.casefold().encode()).hexdigest()[:10]
        self.staging = replace(wanted, name=STAGING + digest)
        return self._catalog.find(wanted) or wanted

    def describe(self, table: TableName) -> Described | None:
        self._target = self._catalog.describe(table)
        return self._target

    def exists(self, table: TableName) -> bool:
        return sa.inspect(self.connection).has_table(table.name, table.schema)

    def spelled(self, table: TableName) -> str:
        return self._catalog.spelled(table)

    def has_rows(self, table: TableName) -> bool:
        any_row: Any = sa.select(sa.literal_column("1")).select_from(clause(table)).limit(1)
        return bool(self.run(any_row).all())

    def holds(self, table: TableName) -> frozenset[str]:
        """The table changes only when the source has been read."""
        return frozenset()

    @contextmanager
    def undoable(self, *, undo: bool = False) -> Iterator[None]:
        with self.connection.begin_nested() as savepoint:
            yield
            if undo:
                savepoint.rollback()

    def expect_key(self, names: Sequence[str]) -> None:
        self._expected_key = [loosely(name) for name in names]

    def column_for(self, name: str, type: Type) -> Column:
        self._check_length(name)
        is_key = loosely(name) in self._expected_key
        meaning = {"nested": "json"}.get(type.family, type.family)
        is_marked = self._dialect.supports_comments and not is_key
        sql = sql_type(type, self._dialect, is_key)
        return self._catalog.column(name, sql, meaning if is_marked else None)

    def widenings(self, column: Column, incoming: Type) -> list[Column]:
        type = wider(column.type, incoming)
        if type is None or type.meaning or type.family == "float64" != column.type.family:
            # A float could round what the column holds.
            type = types.NUMERIC if column.type.is_exact_number and incoming.is_number else None
        return [] if type is None else [self.column_for(column.name, type)]

    def bulk(self, columns: Sequence[Column], carriers: Sequence[Type]) -> Bulk:
        def send(table: TableName, messages: Any) -> int:
            stager = Stager(self.connection, self._catalog, columns, self.staged_key, self.undoable)
            return stager.send(table, messages)

        pairs = zip(carriers, map(self._catalog.sql_type, columns), strict=True)
        encoders = [encoder(*pair, self._dialect) for pair in pairs]
        return Bulk(encoders, lambda values: [*zip(*values, strict=True)], send)

    def create_staging(
        self, columns: Sequence[Column], key: Sequence[str], lookups: Sequence[Sequence[str]]
    ) -> None:
        self.staged_key = key
        if self.exists(self.staging):  # from a load that was killed
            self._drop(self.staging)
        self._made.append(self.staging)
        own = [
            sa.Column(ROW_NUMBER, sa.BigInteger, primary_key=True, autoincrement=False),
            sa.Column(DIGEST, sa.String(64)),
        ]
        joined = lookups[0] if lookups else key if self._target else ()
        index = [self._index(columns, joined)] if joined else []
        self._create(self.staging, *map(self._column, columns), *own, *index)

    def create(self, table: TableName, columns: Sequence[Column], key: Sequence[str]) -> None:
        self._made.append(table)
        primary = [sa.PrimaryKeyConstraint(*key)] if key else []
        self._create(table, *map(self._column, columns), *primary, comment=MADE_BY_US)

    def add_key(self, table: TableName, key: Sequence[str]) -> None:
        """`create` has."""

    def create_index(self, table: TableName, index: Index) -> None:
        """Only the staging table asks for one, which it has."""

    def add_column(self, table: TableName, column: Column) -> None:
        self._operations.add_column(table.name, self._column(column), schema=table.schema)

    def retype(self, table: TableName, old: Column, new: Column, keeps_values: bool = True) -> None:
        self._operations.alter_column(
            table.name,
            old.name,
            type_=self._catalog.sql_type(new),
            comment=self._column(new).comment or False,
            existing_nullable=not old.required,
            existing_server_default=sa.text(old.default) if old.default else None,
            schema=table.schema,
        )

    def clear(self, table: TableName) -> None:
        self.run(sa.delete(clause(table)))

    def insert_from(self, target: sa.TableClause, names: Sequence[str], rows: Any) -> int:
        insert = _Insert(target).from_select(names, rows)
        return self.run(insert.execution_options(preserve_rowcount=True)).rowcount

    def advance_counters(self, table: TableName, columns: Sequence[Column]) -> None:
        """The other databases that SQLAlchemy comes with do so by themselves, or refuse the ids."""
        for column in columns if self._dialect.name == "postgresql" else ():
            if column.identity:
                highest = sa.func.max(clause(table, column.name).c[column.name])
                sequence = sa.func.pg_get_serial_sequence(table.sql, column.name)
                last = sa.func.pg_sequence_last_value(sa.func.to_regclass(sequence))
                move = sa.select(sa.func.setval(sequence, highest))
                self.run(move.having(highest > sa.func.coalesce(last, 0)))

    def row_handle(self, columns: Sequence[str]) -> tuple[str | None, str]:
        raise NotImplementedError("only a replica needs it, and this database cannot be one")

    def find_state(self, table: TableName, key: Mapping[str, str]) -> list[Any]:
        assert self._ledger
        return self._ledger.find(key)

    def list_state(
        self, table: TableName, key: Mapping[str, str], start: str, most: int
    ) -> list[Any]:
        assert self._ledger
        return self._ledger.names(key, start, most)

    def put_state(self, table: TableName, row: Mapping[str, Any], changes: Sequence[str]) -> None:
        assert self._ledger
        self._ledger.put(row, changes)

    def delete_state(self, table: TableName, key: Mapping[str, str]) -> None:
        assert self._ledger
        self._ledger.delete(key)

    @cached_property
    def _operations(self) -> Any:
        from alembic.migration import MigrationContext
        from alembic.operations import Operations

        return Operations(MigrationContext.configure(self.connection))

    def _column(self, column: Column) -> sa.Column[Any]:
        kind = self._catalog.sql_type(column)
        if isinstance(kind, sa.types.NullType):
            raise UsageError(f"SQLAlchemy does not know the type of column {column.name!r}")
        meaning = column.type.meaning if isinstance(kind, sa.String) else None
        comment, nullable = meaning and MARK + meaning, not column.required
        return sa.Column(column.name, kind, nullable=nullable, autoincrement=False, comment=comment)

    def _index(self, columns: Sequence[Column], key: Sequence[str]) -> sa.Index:
        """MySQL indexes only the beginning of a long value."""
        kinds = {c.name: self._catalog.sql_type(c).__visit_name__ for c in columns if c.name in key}
        lengths = {name: 100 for name, kind in kinds.items() if kind.endswith(("TEXT", "BLOB"))}
        is_mysql = self._dialect.name in ("mysql", "mariadb")
        options: Any = {f"{self._dialect.name}_length": lengths} if is_mysql else {}
        return sa.Index(f"{self.staging.name}_k", *key, **options)

    def _create(self, table: TableName, *parts: Any, **options: Any) -> None:
        made = sa.Table(table.name, sa.MetaData(), *parts, schema=table.schema, **options)
        made.create(self.connection, checkfirst=True)

    def _drop(self, table: TableName) -> None:
        self.run(sa.schema.DropTable(sa.Table(table.name, sa.MetaData(), schema=table.schema)))

    def _check_length(self, name: str) -> None:
        most = (
            64
            if self._dialect.name in ("mysql", "mariadb")
            else self._dialect.max_identifier_length
        )
        if len(name.encode()) > most:
            raise UsageError(f"a name in this database has at most {most} bytes. Shorten {name!r}")
