"""The contract for the target of a sync."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from headrace.connectors.contract import WriteOptions
from headrace.connectors.databases.dialect import Described, TableName
from headrace.connectors.databases.mirroring import DELETED_AT, Blueprint, MirrorLoad
from headrace.connectors.databases.reader import Reader

SYNC = "sync"
"""The name of a sync's bookmark."""


@dataclass(frozen=True)
class Held:
    """What a replica has of one table."""

    bookmark: str | None = None
    columns: Sequence[str] = ()
    """None, if there is no such table."""
    is_ours: bool = True
    has_rows: bool = False
    live_rows: int | None = 0
    """Those that are not marked as deleted. None if they were not counted."""
    is_doubtful: bool = False
    """Whether it may hold other rows than its bookmark says."""
    error: str | None = None


@dataclass(frozen=True)
class Survey:
    tables: Mapping[TableName, Held]
    bookmarks: Collection[str] = ()
    """Those of all tables, also the ones that were not asked for."""
    identity: str | None = None


class Replica(ABC):
    dialect: str | None = None
    """That of its database, if a like database's types and indexes can be copied into it."""
    workers = 1
    holds_only_text = False

    @abstractmethod
    def survey(self, tables: Collection[TableName], counts: bool) -> Survey:
        """All from one moment."""

    @abstractmethod
    def reading(self, table: TableName) -> AbstractContextManager[tuple[Reader, Described]]:
        """The committed rows of a table that exists."""

    @abstractmethod
    def begin(
        self, table: TableName, options: WriteOptions, blueprint: Blueprint
    ) -> AbstractContextManager[MirrorLoad]: ...

    def adopt_types(self, definitions: Sequence[Any]) -> None:  # noqa: B027 (a folder has none)
        """Make the types of a like database."""


def live(table: Described) -> str:
    """The condition for the rows of a replica's table that are not marked as deleted."""
    is_marked = any(column.name == DELETED_AT for column in table.columns)
    return f"{DELETED_AT} IS NULL" if is_marked else "1 = 1"
