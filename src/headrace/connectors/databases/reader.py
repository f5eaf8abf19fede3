"""What a database supplies to be read: one snapshot, and the SQL for finding what changed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, ClassVar

from headrace.connectors.contract import ReadOptions
from headrace.connectors.databases.queries import parameters_in, subquery
from headrace.connectors.databases.tables import Described, TableName, literal
from headrace.connectors.location import Location
from headrace.flow.context import Context
from headrace.flow.durations import seconds_of
from headrace.flow.errors import HeadraceError, UsageError
from headrace.flow.names import quoted
from headrace.table.plan import Scan, Table

PREPARED = "prepared"
"""Stands for all the transactions that wait for the second phase of their commit."""


class OvertakenError(HeadraceError):
    """Somebody else's work came between. Starting over from a new snapshot will do."""


@dataclass(frozen=True, kw_only=True)
class QueryOptions(ReadOptions):
    table: str | None = None
    query: str | None = None
    cursor: tuple[str, ...] = ()
    lookback: str = "1h"
    lock_timeout: float = 600.0

    def __post_init__(self) -> None:
        if self.table is not None and self.query is not None:
            raise UsageError("give a table or a query, not both")
        seconds_of(self.lookback)

    @property
    def needs(self) -> set[str]:
        return parameters_in(self.query or "")


@dataclass(frozen=True)
class Selection:
    """A table or query to read."""

    location: Location
    options: QueryOptions
    values: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""
    """For a query of our own on one table: the table's name."""
    streams: bool = False
    """Whether that query only passes stored rows on."""
    stored: TableName | None = None
    """The table, if the query gives all its rows, and ends in a WHERE that can be added to."""

    @property
    def is_users_query(self) -> bool:
        return self.options.query is not None and not self.name

    @property
    def label(self) -> str:
        if self.is_users_query:
            return f"the query on {self.location}"
        return f"{self.name or self.options.table} in {self.location}"


@dataclass(frozen=True)
class Tracked:
    """Where a table stands in a database that numbers its transactions."""

    position: Any
    """For the bookmark, as JSON values."""
    rows: int
    changed: str | None
    """True of each row that was written since the old position. None if that cannot be told."""
    changed_rows: int | None = None
    """How many those are, unless they are very many."""
    is_aging: bool = False
    """Whether the old position should be moved on even if nothing changed."""


class Reader(ABC):
    """A connection for reading. From `freeze` on it sees one snapshot."""

    dialect: ClassVar[str]
    workers: ClassVar[int] = 1
    """How many threads may use it at once."""
    text: ClassVar[str] = "TEXT"
    """The type that a value is cast to for its text."""
    cuts_tables: ClassVar[bool] = False
    """Whether it tells a `Spread` of a table's partitions."""
    usual_schema: str | None = "main"

    def __init__(self, location: Location) -> None:
        self.location = location

    @abstractmethod
    def identity(self) -> str:
        """Names this database, without credentials, the same by whichever URL it is reached."""

    @abstractmethod
    def tables(self) -> dict[TableName, bool]:
        """Each table, and each view, with whether it is one. A partition is no table of its own.

        The usual schema is left out of a name.
        """

    @abstractmethod
    def find(self, name: str) -> TableName:
        """A table by the name that a user gave."""

    @abstractmethod
    def describe(self, tables: Collection[TableName]) -> dict[TableName, Described]:
        """Those of these tables that exist."""

    @abstractmethod
    def rows(self, sql: str, values: Mapping[str, Any] | None = None) -> list[Any]: ...

    @abstractmethod
    def scan(
        self, selection: Selection, context: Context, final: bool
    ) -> AbstractContextManager[Scan]: ...

    @abstractmethod
    def row_hash(
        self, columns: Sequence[str], source: str, values: Mapping[str, Any] | None = None
    ) -> str:
        """SQL for a 64-bit hash of a source's columns, the same in a like database."""

    @abstractmethod
    def freeze(self, tables: Collection[TableName]) -> None:
        """Take a new snapshot, and keep these tables from being altered."""

    @abstractmethod
    def cancel(self) -> None:
        """Wake the threads that wait for the database."""

    def literal(self, text: str) -> str:
        return literal(text)

    def subquery(self, query: str) -> str:
        """A user's query as a part of one of ours."""
        return subquery(query)

    def source_sql(self, table: Described) -> str:
        """What to select a table's own rows from."""
        return table.table.sql

    def track(self, table: Described, position: Any) -> Tracked | None:
        """None if this database, or this table, has no transaction numbers."""
        return None

    def open_transactions(self) -> set[str]:
        """Those that may still commit a row. Asked before `freeze`."""
        return set()

    def clock(self) -> tuple[datetime, datetime]:
        """The database's time with a zone, and the earliest that it may be without one."""
        now = datetime.now(UTC)
        return now, min(now.replace(tzinfo=None), now.astimezone().replace(tzinfo=None))

    def custom_types(self, tables: Collection[Described]) -> list[Any]:
        """The types that a like database needs in order to hold these tables."""
        return []

    def spelled(self, table: TableName) -> str:
        """Its name in a statement that is otherwise the same in every database."""
        return table.sql

    def count(self, table: TableName) -> int:
        return int(
            self.rows(f"SELECT count(*) FROM {self.describe([table])[table].table.sql}")[0][0]
        )

    def highest(self, table: TableName, column: str) -> Table:
        """The column's highest value, as one row or none."""
        name, source = quoted(column), self.describe([table])[table].table.sql
        query = f"SELECT {name} FROM {source} WHERE {name} IS NOT NULL ORDER BY {name} DESC LIMIT 1"
        return self.select(query, str(table))

    def select(
        self,
        sql: str,
        name: str,
        values: Mapping[str, Any] | None = None,
        streams: bool = False,
        stored: TableName | None = None,
    ) -> Table:
        """A query of our own, as a table that can be read for as long as this reader is open."""
        options = QueryOptions(query=sql)
        selection = Selection(self.location, options, values or {}, name, streams, stored)
        return _Selected(self, selection)


@dataclass(frozen=True)
class _Selected(Table):
    reader: Reader
    selection: Selection

    @property
    def can_be_cut(self) -> bool:
        return self.reader.cuts_tables and self.selection.stored is not None

    def open(self, context: Context, *, final: bool) -> AbstractContextManager[Scan]:
        return self.reader.scan(self.selection, context, final)
