"""Writes MySQL and MariaDB."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import pymysql
from pymysql.constants import ER

from headrace.connectors.databases.dialect import (
    MADE_BY_US,
    ROW_NUMBER,
    Bulk,
    Database,
    uncertain_commit,
)
from headrace.connectors.databases.mysql import catalog, encoding, hashing
from headrace.connectors.databases.mysql.bulk import Loader, refusals
from headrace.connectors.databases.mysql.changes import Changes, delete_state
from headrace.connectors.databases.mysql.columns import MOST_CHARACTERS, Columns, check_name
from headrace.connectors.databases.mysql.connection import Session, code_of, complaint
from headrace.connectors.databases.mysql.merging import MySqlMerge
from headrace.connectors.databases.mysql.queries import with_literals
from headrace.connectors.databases.mysql.types import KEY_BYTES, Declaration
from headrace.connectors.databases.state import LONGEST_NAME, STATE_TABLE
from headrace.connectors.databases.tables import (
    Column,
    Described,
    Index,
    TableName,
    definitions,
    name_list,
)
from headrace.connectors.locks import wait_for
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.flow.names import find, quoted
from headrace.table import types
from headrace.table.types import Type

_MODES = [
    *("ANSI_QUOTES", "NO_AUTO_VALUE_ON_ZERO", "NO_ENGINE_SUBSTITUTION"),
    *("STRICT_ALL_TABLES", "NO_ZERO_DATE", "NO_ZERO_IN_DATE", "ERROR_FOR_DIVISION_BY_ZERO"),
]
_LOADING = """SET foreign_key_checks = 1, unique_checks = 1, sql_quote_show_create = 1,
    default_storage_engine = InnoDB, default_tmp_storage_engine = InnoDB
    /*M! , explicit_defaults_for_timestamp = 1, check_constraint_checks = 1 */
    /*M!110602 , innodb_snapshot_isolation = 0 */"""
_UNINDEXABLE = (ER.BLOB_KEY_WITHOUT_LENGTH, ER.TOO_LONG_KEY, ER.WRONG_SUB_KEY)


class MySqlDatabase(Database):
    name = "MySQL"
    staging = TableName(None, "_headrace_staging")
    delete = "DELETE t FROM {table} AS t"
    drop_temporary = "DROP TEMPORARY TABLE"
    double = "DOUBLE"
    merging = MySqlMerge
    has_transactional_ddl = False

    def __init__(self, session: Session, context: Context) -> None:
        self._session, self._context = session, context
        self.has_usual_schema = session.has_database
        self.changes: Changes | None = None
        self._target: Described | None = None

    def rows(self, sql: str) -> list[Any]:
        with refusals():
            return self._session.rows(sql)

    def change(self, sql: str) -> int:
        with refusals():
            return self._session.change(sql)

    def commit(self) -> None:
        if self.changes is None:
            self.rows("COMMIT")
            return
        try:
            self.changes.commit()
        except pymysql.Error as error:
            if self._session.connection.open:
                raise
            raise uncertain_commit(self._context.occasion) from error

    def lock(self, table: str | TableName) -> TableName:
        session, wanted = self._session, TableName.parse(table) if isinstance(table, str) else table
        ready_to_load(session)
        self._columns = Columns(session.is_mariadb, session.collations)
        check_name(wanted.name)
        schema = wanted.schema or session.database
        anyone = Changes(session, TableName(schema, wanted.name))
        seconds = session.server.lock_timeout
        if self._context.receipts.outlive_the_process:
            self._oust_earlier_attempts(anyone.lock)
        wait_for(lambda: anyone.try_lock() or None, str(table), seconds, self._context)
        found = replace(anyone.table, name=self._name_of(anyone.table))
        self.changes = Changes(session, found)
        self.changes.undo_killed()
        # Now, since later it would commit the rows without their receipt.
        if not self.exists(state := replace(found, name=STATE_TABLE)):
            self.create_state(state)
        return found

    def _oust_earlier_attempts(self, lock: str) -> None:
        """A frozen one would keep `lock`. Each also holds one that has its run and its number."""
        run = self._context.run

        def mark(attempt: int) -> str:
            return f"SHA1(CONCAT({lock}, '{run.id.encode().hex()} {attempt}'))"

        self._session.rows(f"SELECT GET_LOCK({mark(run.attempt)}, 0)")
        for attempt in range(1, run.attempt):
            [(holder,)] = self._session.rows(f"SELECT IS_USED_LOCK({mark(attempt)})")
            if holder is not None:
                with suppress(pymysql.OperationalError):  # it has just ended, or is another user's
                    self._session.rows(f"KILL {int(holder)}")

    def describe(self, table: TableName) -> Described | None:
        self._target = catalog.describe(self._session, table)
        if engine := self._target and catalog.engine_without_transactions(self._session, table):
            raise HeadraceError(
                f"{table.name} is a {engine} table, which has no transactions, so a load that "
                "fails could not be undone. Give it ENGINE=InnoDB"
            )
        return self._target

    def exists(self, table: TableName) -> bool:
        return catalog.exists(self._session, table)

    def holds(self, table: TableName) -> frozenset[str]:
        """A reader keeps only DDL waiting, and that comes when the source has been read."""
        return frozenset()

    def script(self, sql: str, values: Mapping[str, Any]) -> list[Any]:
        """Under the server's own `sql_mode`."""
        if self._session.is_loading:
            self._session.set_modes(self._session.usual_modes)
            self._session.is_loading = False
        with self._session.connection.cursor() as cursor:
            try:
                cursor.execute(with_literals(sql, self._session.usual_modes, values))
                rows = cursor.fetchall()
                while cursor.nextset():
                    rows = cursor.fetchall()
            except RuntimeError:
                self._session.close()
                raise HeadraceError(
                    "the server asked for a local file, and Headrace sends none. Load it with copy"
                ) from None
        if self.changes:  # for its receipt
            ready_to_load(self._session)
        return list(rows)

    def literal(self, text: str) -> str:
        return self._session.literal(text)

    def moment(self, zoned: datetime) -> str:
        return super().moment(zoned.astimezone(UTC).replace(tzinfo=None))

    def key_values(self, name: str, prefix: str) -> list[str]:
        """The first can use an index, and the second tells a from A and from 'a '."""
        columns = self._target.columns if self._target else ()
        found = next((Declaration.of(c.declared) for c in columns if c.name == name), None)
        is_loose = found and found.collation not in (None, self._columns.collation)
        value = prefix + quoted(name)
        return [value, f"CAST({value} AS BINARY)"] if is_loose else [value]

    def row_handle(self, columns: Sequence[str]) -> tuple[str | None, str]:
        return None, hashing.row_hash(self._session, columns, self._locked.table.sql)

    def expect_key(self, names: Sequence[str]) -> None:
        self._columns.key = names

    def column_for(self, name: str, type: Type) -> Column:
        return self._columns.for_type(name, type)

    def column_like(self, column: Column) -> Column | None:
        return self.column_for(column.name, column.type)

    def carrier(self, column: Column, incoming: Type) -> Type:
        # A TIME is also a duration, of up to 838 hours.
        is_span = incoming.family == "interval" or incoming.meaning is types.Meaning.TIME
        if Declaration.of(column.declared).base == "time" and (is_span or incoming.is_text):
            return types.INTERVAL
        return column.type

    def widenings(self, column: Column, incoming: Type) -> list[Column]:
        return self._columns.wider(column, incoming, self._locked.draft is not None)

    def bulk(self, columns: Sequence[Column], carriers: Sequence[Type]) -> Bulk:
        is_mariadb = self._session.is_mariadb
        encoders = [encoding.encoder(Declaration.of(c.declared), is_mariadb) for c in columns]
        sent, own = (
            {column.name for column in columns},
            self._target.columns if self._target else (),
        )
        needed = {c.name for c in own if c.required and not (c.default or c.computed)}
        # For a column that is left out, MySQL's LOAD DATA makes up a value without a warning.
        loader = Loader(self._session, columns, may_load=ROW_NUMBER in sent or needed <= sent)
        return Bulk(encoders, encoding.pack, loader.send)

    def draft(self, table: TableName) -> TableName:
        return self._locked.new_table()

    def redraft(self, table: TableName, with_rows: bool) -> TableName | None:
        session, is_parent = self._session, self._target and self._target.references
        if is_parent or catalog.has_foreign_keys(session, table) or self.has_triggers(table):
            return None
        return self._locked.copy(with_rows)

    def swap_in(self) -> None:
        self._locked.swap_in()

    def create(self, table: TableName, columns: Sequence[Column], key: Sequence[str]) -> None:
        parts = definitions(columns) + f", PRIMARY KEY ({name_list(key)})" * bool(key)
        options = f"COLLATE {self._columns.collation} COMMENT {self.literal(MADE_BY_US)}"
        self.rows(f"CREATE TABLE {table.sql} ({parts}) ROW_FORMAT DYNAMIC {options}")

    def add_key(self, table: TableName, key: Sequence[str]) -> None:
        """`create` has, since the rows are stored by their key."""

    def create_staging(
        self, columns: Sequence[Column], key: Sequence[str], lookups: Sequence[Sequence[str]]
    ) -> None:
        staged = [
            column
            if Declaration.of(column.declared).knows_labels
            else replace(column, declared=self.column_for("label", types.TEXT).declared)
            for column in columns
        ]
        # A join without an index on either side takes quadratic time.
        parts = [definitions(staged), f"{ROW_NUMBER} bigint PRIMARY KEY"]
        parts += [f"KEY {_key_on(staged, names)}" for names in lookups]
        self.rows(f"CREATE TEMPORARY TABLE {self.staging.sql} ({', '.join(parts)})")

    def add_column(self, table: TableName, column: Column) -> None:
        self._locked.add_column(table, column)

    def retype(self, table: TableName, old: Column, new: Column, keeps_values: bool = True) -> None:
        self._locked.retype(table, old, new, keeps_values)

    def create_index(self, table: TableName, index: Index) -> None:
        if table == self.staging:  # which has all that it needs, and DDL on it would commit
            return
        found, name = catalog.describe(self._session, table), index.name[:MOST_CHARACTERS]
        assert found and table == self._locked.draft
        if all(other.name != name for other in found.indexes):
            body = _key_on(found.columns, index.columns) if index.columns else index.body
            try:
                self.rows(
                    f"CREATE {'UNIQUE ' * index.unique}INDEX {quoted(name)} ON {table.sql} {body}"
                )
            except pymysql.Error as error:
                if code_of(error) not in _UNINDEXABLE:
                    raise
                self._context.notice(f"index {name} is left out: {complaint(error)}")

    def drop_index(self, table: TableName, name: str) -> None:
        if self._target and any(index.name == name for index in self._target.indexes):
            self.rows(f"DROP INDEX {quoted(name)} ON {table.sql}")

    def clear(self, table: TableName) -> None:
        """TRUNCATE would commit. Unchecked, rows may point to each other, and nothing cascades
        into a table that this user cannot see."""
        self.rows("SET foreign_key_checks = 0")
        super().clear(table)
        self.rows("SET foreign_key_checks = 1")

    def has_triggers(self, table: TableName) -> bool:
        return catalog.has_triggers(self._session, table)

    def create_state(self, table: TableName) -> None:
        self._session.may(
            f"""CREATE TABLE IF NOT EXISTS {table.sql} (target varchar({LONGEST_NAME}),
            kind varchar(16), name varchar({LONGEST_NAME}), format int NOT NULL,
            value longtext NOT NULL, written_at text NOT NULL, PRIMARY KEY (target, kind, name))
            ROW_FORMAT DYNAMIC COLLATE {self._columns.collation}"""
        )

    def put_state(self, table: TableName, row: Mapping[str, Any], changes: Sequence[str]) -> None:
        into = f"INTO {table.sql} {self.values(row)}"
        if update := ", ".join(f"{name} = VALUES({name})" for name in changes):
            self.change(f"INSERT {into} ON DUPLICATE KEY UPDATE {update}")
        else:
            self.change(f"INSERT IGNORE {into}")

    def delete_state(self, table: TableName, key: Mapping[str, str]) -> None:
        delete_state(self._session, table, self.equal(key))

    def may_keep_state(self, table: TableName) -> bool:
        nothing = f"INSERT IGNORE INTO {table.sql} (kind) SELECT '' FROM DUAL WHERE FALSE"
        return self.exists(table) and self._session.may(nothing)

    def may_delete(self, table: TableName) -> bool:
        return self._session.may(f"DELETE FROM {table.sql} WHERE FALSE AND kind = ''")

    @property
    def _locked(self) -> Changes:
        assert self.changes
        return self.changes

    def _name_of(self, table: TableName) -> str:
        """Listing all tables takes long where there are many."""
        if self._session.lowers_names:
            return table.name.lower()
        if catalog.is_spelled_so(self._session, table):
            return table.name
        names = catalog.table_names(self._session, table.schema or "")
        return find(table.name, names, "table") or table.name


def ready_to_load(session: Session) -> None:
    session.set_modes(_MODES)
    session.rows(_LOADING)
    # Or a table of 200 texts is refused for the rows that it might get.
    session.may("SET innodb_strict_mode = 0")
    session.is_loading = True


def _key_on(columns: Sequence[Column], key: Sequence[str]) -> str:
    """Of a long value, only the beginning is indexed."""
    declared = {column.name: Declaration.of(column.declared) for column in columns}
    prefix, parts = KEY_BYTES // 4 // len(key), []
    for name in key:
        found = declared[name]
        is_long = found.is_long or (found.base.startswith("var") and found.size[0] > prefix)
        parts.append(quoted(name) + f"({prefix})" * is_long)
    return f"({', '.join(parts)})"
