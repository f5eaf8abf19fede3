"""Which tables and columns are replicated, and how."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import Any

from headrace.connectors.databases.state import is_users
from headrace.connectors.databases.tables import TableName
from headrace.flow.durations import seconds_of
from headrace.flow.names import UnknownNameError
from headrace.flow.step import Step


class Deletes(StrEnum):
    MIRROR = "mirror"
    MARK = "mark"
    IGNORE = "ignore"


@dataclass(frozen=True, kw_only=True)
class Settings:
    tables: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    exclude_columns: tuple[str, ...] = ()
    hash_columns: tuple[str, ...] = ()
    salt: str = field(default="", repr=False)
    transforms: dict[str, Any] = field(default_factory=dict)
    cursor: tuple[str, ...] = ()
    lookback: str = "1h"
    deletes: Deletes | None = None
    """With none, as in the last sync of each table, and at first mirror."""
    format: str | None = None
    read: dict[str, Any] = field(default_factory=dict, repr=False)
    write: dict[str, Any] = field(default_factory=dict, repr=False)
    """The options of a user's own source, and of a user's own sink."""
    adopt: bool = False
    dry_run: bool = False
    lock_timeout: float = 600.0

    def __post_init__(self) -> None:
        seconds_of(self.lookback)

    def chosen(self, found: Mapping[TableName, bool], usual_schema: str | None) -> list[TableName]:
        """`found` says of each table whether it is a view, which must be named to be chosen."""
        names = {table: _names(table, usual_schema) for table in found if is_users(table)}

        def matching(pattern: str) -> list[TableName]:
            exact = [table for table in names if pattern in names[table]]
            return exact or [
                t
                for t in names
                if _matches(pattern, names[t]) and not (found[t] and _is_wild(pattern))
            ]

        for pattern in [*self.tables, *self.transforms]:
            if not matching(pattern):
                raise UnknownNameError("table", pattern, [str(t) for t in names], "the source")
        wanted = [table for pattern in self.tables or ["*"] for table in matching(pattern)]
        unwanted = {table for pattern in self.exclude for table in matching(pattern)}
        return [table for table in dict.fromkeys(wanted) if table not in unwanted]

    def transform_of(self, table: TableName, usual_schema: str | None) -> Step[Any, Any] | None:
        names = _names(table, usual_schema)
        return next((step for name, step in self.transforms.items() if _matches(name, names)), None)

    def check_columns(
        self, tables: Mapping[TableName, Sequence[str]], usual_schema: str | None
    ) -> None:
        """A misspelled name would let through the very column that was meant to stay behind."""
        for pattern in [*self.exclude_columns, *self.hash_columns]:
            if not any(columns_matching([pattern], t, c, usual_schema) for t, c in tables.items()):
                known = [f"{table}.{name}" for table, names in tables.items() for name in names]
                raise UnknownNameError("column", pattern, known, "the chosen tables")


def columns_matching(
    patterns: Sequence[str], table: TableName, columns: Sequence[str], usual_schema: str | None
) -> list[str]:
    """A pattern is `table.column`, or `column` for every table."""
    tables = _names(table, usual_schema)
    return [
        column
        for column in columns
        if any(_matches(p, [column, *(f"{name}.{column}" for name in tables)]) for p in patterns)
    ]


def _names(table: TableName, usual_schema: str | None) -> list[str]:
    return [str(table), f"{table.schema or usual_schema}.{table.name}"]


def _matches(pattern: str, names: Sequence[str]) -> bool:
    """Each name has one part more than the one before, so `p*` does not mean all of `public`."""
    wanted = pattern.casefold().replace("[", "[[]")
    return any(fnmatchcase(name.casefold(), wanted) for name in names[: pattern.count(".") + 1])


def _is_wild(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern
