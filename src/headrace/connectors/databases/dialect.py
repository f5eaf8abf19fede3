"""What a database supplies to the shared load: its types, its bulk path and its SQL."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar

import pyarrow as pa

from headrace.connectors.databases.tables import (
    Column,
    Constraint,
    Described,
    Index,
    TableName,
    definitions,
    literal,
    name_list,
)
from headrace.flow.errors import HeadraceError
from headrace.flow.names import quoted
from headrace.table.convert import wider
from headrace.table.plan import RawRows
from headrace.table.types import Type

if TYPE_CHECKING:
    from headrace.connectors.databases.merging import Merge
    from headrace.connectors.staging.area import Area

MADE_BY_US = "Made by Headrace, which may widen its columns."
"""The comment on a table that we made. It goes when the table goes, and survives a dump."""
MARK = "headrace.1 "
"""Begins the comment of a column whose type does not say all that it holds."""

ROW_NUMBER = "_headrace_row"
STATE_KEY = ("target", "kind", "name")


@dataclass(frozen=True)
class Bulk:
    """A way into a table for values of given types."""

    encoders: Sequence[Callable[[pa.Array], Any]]
    """One for each column. It raises `ValueError` for a value that the database would change."""
    pack: Callable[[Sequence[Any]], Any]
    """Makes one message of the encoded columns."""
    send: Callable[[TableName, Iterable[Any]], int]
    """Returns the number of rows that the database took."""


class RefusedError(HeadraceError):
    """The database refused a row. `row` counts from 0 in what was being sent."""

    def __init__(self, reason: str, row: int | None = None, column: str | None = None) -> None:
        super().__init__(reason)
        self.row, self.column = row, column


def uncertain_commit(occasion: str) -> HeadraceError:
    return HeadraceError(
        "the connection broke during the commit, so the load is either wholly there or not at "
        f"all. It is there if its table is, and _headrace_state names {occasion!r}"
    )


OneByOne = Callable[[Callable[[str], Sequence[str]], Sequence[int]], tuple[int, list[RefusedError]]]
"""Gets the statements for a staged row, given SQL for its number, and the numbers to try. Returns
how many rows the last statement changed, and the refusals, each with its row's number less one."""


class Database(ABC):
    """A connection inside one write transaction, which ends in `commit` or is rolled back."""

    name: ClassVar[str]
    staging = TableName("temp", "_headrace_staging")
    counter: ClassVar[str] = "BIGINT"
    """The type of the staging column that numbers the rows."""
    insert: ClassVar[str] = "INSERT INTO {table} ({columns})"
    update: ClassVar[str] = "UPDATE"
    delete: ClassVar[str] = "DELETE FROM {table} AS t"
    drop_temporary: ClassVar[str] = "DROP TABLE"
    double: ClassVar[str] = "FLOAT8"
    merging: ClassVar[type[Merge] | None] = None
    """Its own way to move staged rows, if it does not take the usual SQL."""
    has_transactional_ddl: ClassVar[bool] = True
    """If not, making or altering a table commits, so none of its rows may be changed before."""
    always_stages: ClassVar[bool] = False
    has_usual_schema = True
    """Whether a name without a schema means a table."""
    sorts_cheaply: ClassVar[bool] = True
    updates_faithfully: ClassVar[bool] = True
    has_savepoints: ClassVar[bool] = True
    names_ignore_case: ClassVar[bool] = True

    @abstractmethod
    def rows(self, sql: str) -> list[Any]:
        """Run a statement. A broken constraint raises `RefusedError`."""

    @abstractmethod
    def change(self, sql: str) -> int:
        """Run a statement and return the number of rows that it changed."""

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def lock(self, table: str | TableName) -> TableName:
        """Find the table, by its exact name or the user's, and keep other loads from it."""

    @abstractmethod
    def describe(self, table: TableName) -> Described | None: ...

    @abstractmethod
    def holds(self, table: TableName) -> frozenset[str]:
        """What a source that reads this table has in `Scan.holds`."""

    @abstractmethod
    def column_for(self, name: str, type: Type) -> Column:
        """A new column that holds every value of `type`."""

    @abstractmethod
    def bulk(self, columns: Sequence[Column], carriers: Sequence[Type]) -> Bulk: ...

    @abstractmethod
    def retype(self, table: TableName, old: Column, new: Column, keeps_values: bool = True) -> None:
        """Give a column another type, or let it hold nulls."""

    @abstractmethod
    def row_handle(self, columns: Sequence[str]) -> tuple[str | None, str]:
        """SQL for a row's place in its table, if it has one, and for its `Reader.row_hash`."""

    @abstractmethod
    def script(self, sql: str, values: Mapping[str, Any]) -> list[Any]:
        """Run a user's statements, with `$name` bound, and return the last one's rows."""

    def carrier(self, column: Column, incoming: Type) -> Type:
        """The type that values are converted to on their way into `column`."""
        return column.type

    def widenings(self, column: Column, incoming: Type) -> list[Column]:
        """Wider forms of a column, to be tried in this order. Called from any thread."""
        type = wider(column.type, incoming)
        return [] if type is None or type.meaning else [self.column_for(column.name, type)]

    def column_like(self, column: Column) -> Column | None:
        """A column of exactly the type that it has in a like database, if that is known here."""
        return Column(column.name, column.declared, column.type)

    @contextmanager
    def undoable(self, *, undo: bool = False) -> Iterator[None]:
        """What the block does is undone if the database refuses a row, or if `undo` is set."""
        if not self.has_savepoints:
            yield
            return
        self.rows("SAVEPOINT headrace")
        try:
            yield
        except RefusedError:
            self.rows("ROLLBACK TO SAVEPOINT headrace")
            self.rows("RELEASE SAVEPOINT headrace")
            raise
        if undo:
            self.rows("ROLLBACK TO SAVEPOINT headrace")
        self.rows("RELEASE SAVEPOINT headrace")

    def constraints(self, table: TableName) -> Sequence[Constraint]:
        """Those whose refusals a query can foresee for certain. Without savepoints, all must be."""
        return ()

    def one_by_one(self, table: TableName) -> OneByOne | None:
        """A way to try staged rows singly that is faster than a savepoint for each."""
        return None

    def refused_values(self, column: Column, texts: Sequence[str]) -> Mapping[str, str]:
        """Those that the column's type refuses, each with the reason, if a query can tell."""
        return {}

    def exists(self, table: TableName) -> bool:
        return self.describe(table) is not None

    def literal(self, text: str) -> str:
        return literal(text)

    def moment(self, zoned: datetime) -> str:
        return literal(zoned.isoformat(" "))

    def key_values(self, name: str, prefix: str) -> list[str]:
        """Expressions that are all equal in two rows just if the column's values are the same."""
        return [prefix + quoted(name)]

    def expect_key(self, names: Sequence[str]) -> None:  # noqa: B027 (a hook)
        """Learn which columns are a key, before any is made or widened."""

    def temporary(self, name: str) -> TableName:
        return replace(self.staging, name=name)

    def area(self, table: TableName) -> Area | None:
        """Where the parts of a load into this table can be committed one by one."""
        return None

    def drop_areas(self, table: TableName) -> None:  # noqa: B027
        """This table's, which its load has made needless, and those that were abandoned."""

    def draft(self, table: TableName) -> TableName:
        """The name to make a new table under. It has its own once the load has committed."""
        return table

    def redraft(self, table: TableName, with_rows: bool) -> TableName | None:
        """Without transactional DDL: a copy to alter, if one can take the table's place."""
        return None

    def swap_in(self) -> None:  # noqa: B027
        """Have that copy take the table's place, if there is one."""

    def spelled(self, table: TableName) -> str:
        """Its name in a statement that is otherwise the same in every database."""
        return table.sql

    def has_rows(self, table: TableName) -> bool:
        return bool(self.rows(f"SELECT 1 FROM {table.sql} LIMIT 1"))

    def create_staging(
        self, columns: Sequence[Column], key: Sequence[str], lookups: Sequence[Sequence[str]]
    ) -> None:
        """`lookups` are the columns by which it is searched where the target has no index."""
        numbered = f"{definitions(columns)}, {ROW_NUMBER} {self.counter}"
        self.rows(f"CREATE TEMPORARY TABLE {self.staging.sql} ({numbered})")

    def add_column(self, table: TableName, column: Column) -> None:
        self.rows(f"ALTER TABLE {table.sql} ADD COLUMN {definitions([column])}")

    def create_index(self, table: TableName, index: Index) -> None:
        self.rows(index.statement(table))

    def drop_index(self, table: TableName, name: str) -> None:
        self.rows(f"DROP INDEX IF EXISTS {replace(table, name=name).sql}")

    def adopt_types(self, definitions: Sequence[Any]) -> None:  # noqa: B027
        """Make or extend the types that `Reader.custom_types` found in a database of this kind."""

    def create(self, table: TableName, columns: Sequence[Column], key: Sequence[str]) -> None:
        """Create the table and mark it as ours. Its key may wait for `add_key`."""
        if table.schema:
            self.ensure_schema(table.schema)
        self.rows(f"CREATE TABLE {table.sql} ({definitions(columns)})")
        self.rows(f"COMMENT ON TABLE {table.sql} IS {literal(MADE_BY_US)}")

    def add_key(self, table: TableName, key: Sequence[str]) -> None:
        """Give a table that was just created and filled its key, which is faster than before."""
        self.rows(f"ALTER TABLE {table.sql} ADD PRIMARY KEY ({name_list(key)})")

    def ensure_schema(self, name: str) -> None:
        self.rows(f"CREATE SCHEMA IF NOT EXISTS {quoted(name)}")

    def clear(self, table: TableName) -> None:
        self.rows(f"DELETE FROM {table.sql}")

    def has_triggers(self, table: TableName) -> bool:
        """Whether its owner may have it send a new row elsewhere."""
        return False

    def only(self, table: TableName) -> str:
        """The table in a DELETE, without the tables that inherit from it."""
        return table.sql

    def before_merge(self, table: TableName, key: Sequence[str]) -> None:  # noqa: B027 (a hook)
        """Get ready to join the staging table with `table`."""

    def advance_counters(self, table: TableName, columns: Sequence[Column]) -> None:  # noqa: B027
        """Move the sequences behind these columns past the values that were loaded."""

    def may_keep_state(self, table: TableName) -> bool:
        """Whether the state table can be used, or made. Keeps others from making it meanwhile."""
        return True

    def create_state(self, table: TableName) -> None:
        self.rows(
            f"""CREATE TABLE IF NOT EXISTS {table.sql} (target TEXT, kind TEXT, name TEXT,
            format INTEGER NOT NULL, value TEXT NOT NULL, written_at TEXT NOT NULL,
            PRIMARY KEY (target, kind, name))"""
        )

    def find_state(self, table: TableName, key: Mapping[str, str]) -> list[Any]:
        return self.rows(f"SELECT format, value FROM {table.sql} WHERE {self.equal(key)}")

    def list_state(
        self, table: TableName, key: Mapping[str, str], start: str, most: int
    ) -> list[Any]:
        """The names from `start` on, each with the time at which it was written."""
        own = f"{self.equal(key)} AND name >= {self.literal(start)}"
        return self.rows(
            f"SELECT name, written_at FROM {table.sql} WHERE {own} ORDER BY name LIMIT {most}"
        )

    def put_state(self, table: TableName, row: Mapping[str, Any], changes: Sequence[str]) -> None:
        """A row that is there already gets only the values in `changes`."""
        update = ", ".join(f"{name} = excluded.{name}" for name in changes)
        conflict = f"({', '.join(STATE_KEY)}) DO UPDATE SET {update}" if changes else "DO NOTHING"
        self.rows(f"INSERT INTO {table.sql} {self.values(row)} ON CONFLICT {conflict}")

    def delete_state(self, table: TableName, key: Mapping[str, str]) -> None:
        self.rows(f"DELETE FROM {table.sql} WHERE {self.equal(key)}")

    def equal(self, texts: Mapping[str, str]) -> str:
        return " AND ".join(f"{name} = {self.literal(text)}" for name, text in texts.items())

    def values(self, row: Mapping[str, str | int]) -> str:
        spelled = (self.literal(v) if isinstance(v, str) else str(v) for v in row.values())
        return f"({', '.join(row)}) VALUES ({', '.join(spelled)})"

    def may_delete(self, table: TableName) -> bool:
        return True

    def can_relay(self, column: Column, incoming: Type) -> bool:
        """Whether the source's undecoded values are exactly right for this column."""
        return False

    def relay(
        self, table: TableName, columns: Sequence[Column], rows: Generator[RawRows, None, None]
    ) -> int:
        raise NotImplementedError
