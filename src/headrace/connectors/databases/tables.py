"""Tables as a catalog describes them, and their names and definitions as SQL."""

from __future__ import annotations

import re
from collections import UserList
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from headrace.flow.errors import UsageError
from headrace.flow.names import quoted
from headrace.table.types import Type

_PART = r'"(?:[^"]|"")+"|[^".][^.]*'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def name_list(names: Iterable[str], prefix: str = "") -> str:
    return ", ".join(prefix + quoted(name) for name in names)


@dataclass(frozen=True)
class TableName:
    """
    >>> TableName.parse('sales."a.b"').sql
    '"sales"."a.b"'
    """

    schema: str | None
    name: str
    catalog: str | None = None
    """For DuckDB, where a schema that is named like the file would be ambiguous without it."""

    @staticmethod
    def parse(text: str) -> TableName:
        found = re.fullmatch(rf"(?:({_PART})\.)?({_PART})", text)
        if not found:
            raise UsageError(f'a table is written as name, schema.name or "a.b", not {text!r}')
        schema, name = (
            p[1:-1].replace('""', '"') if p and p[0] == '"' else p for p in found.groups()
        )
        return TableName(schema, name)

    def __str__(self) -> str:
        """As a user writes it."""
        parts = (part for part in (self.schema, self.name) if part)
        return ".".join(quoted(part) if re.search('^"|[.]', part) else part for part in parts)

    @property
    def sql(self) -> str:
        return ".".join(quoted(part) for part in (self.catalog, self.schema, self.name) if part)


@dataclass(frozen=True)
class Column:
    name: str
    declared: str
    """Its type, in the database's SQL."""
    type: Type
    required: bool = False
    default: str | None = None
    computed: bool = False
    identity: bool = False
    """Its values can be inserted, but not updated."""


@dataclass(frozen=True)
class Reference:
    """A foreign key of another table that points to the target."""

    child: str
    """The other table, in SQL."""
    child_columns: Sequence[str]
    columns: Sequence[str]


class References(UserList[Reference]):
    """Found when first needed, for where that opens every table on the server."""

    def __init__(self, find: Callable[[], Sequence[Reference]]) -> None:
        self._find = find

    @cached_property
    def data(self) -> list[Reference]:  # type: ignore[override]
        return list(self._find())


@dataclass(frozen=True)
class Index:
    """An index other than the primary key's."""

    name: str
    unique: bool
    body: str
    """Its SQL from after the table's name."""
    columns: Sequence[str] = ()
    """Its columns, if it is on plain columns and on all rows."""

    def statement(self, table: TableName) -> str:
        kind = "UNIQUE INDEX" if self.unique else "INDEX"
        return f"CREATE {kind} IF NOT EXISTS {quoted(self.name)} ON {table.sql} {self.body}"


@dataclass(frozen=True)
class Constraint:
    """A rule of a table, in SQL over its columns' bare names."""

    text: str
    """As a message shows it."""
    columns: Sequence[str]
    """All that it reads."""
    check: str | None = None
    unique: Sequence[str] = ()
    where: str = "true"
    """The rows that `unique` is about."""
    parent: TableName | None = None
    parent_columns: Sequence[str] = ()


@dataclass(frozen=True)
class Described:
    """A table or view that exists."""

    table: TableName
    columns: Sequence[Column]
    key: Sequence[str]
    ours: bool
    references: Sequence[Reference]
    indexes: Sequence[Index]
    is_view: bool

    def finds_by(self, key: Sequence[str]) -> str | None:
        """The index that leads from these columns straight to their rows. The key's is PRIMARY."""
        for index in [Index("PRIMARY", True, "", self.key), *self.indexes]:
            names = set(index.columns)
            if names and (names == set(key) or (index.unique and names < set(key))):
                return index.name
        return None


def definitions(columns: Sequence[Column]) -> str:
    return ", ".join(f"{quoted(c.name)} {c.declared}{' NOT NULL' * c.required}" for c in columns)
