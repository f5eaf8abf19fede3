"""The contract for the target of a sync."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from headrace.connectors.contract import WriteOptions
from headrace.connectors.databases.mirroring import DELETED_AT, Blueprint, MirrorLoad
from headrace.connectors.databases.reader import Reader
from headrace.connectors.databases.state import understood
from headrace.connectors.databases.tables import Described, TableName
from headrace.connectors.locks import locked_draft
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.flow.state import RunState, StepState

M = TypeVar("M")

SYNC = "sync"
"""The name of a sync's bookmark."""
BLANK = "_headrace_blank"
"""The one column of a table whose source gave no rows, and so told of no columns."""


class _Versioned(msgspec.Struct):
    format: int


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


def private(context: Context) -> Context:
    """For a load of its own, which keeps nothing for the next and finds no receipt of another."""
    return replace(context, run=RunState(""), state=StepState(""), attempt=1, kept={})


def read_manifest(path: Path, blank: M) -> M:
    """`blank` stands for one that is absent."""
    if not path.exists():
        return blank
    content = path.read_bytes()
    try:
        understood(msgspec.json.decode(content, type=_Versioned).format, "")
        return msgspec.json.decode(content, type=type(blank))
    except msgspec.DecodeError as error:
        raise HeadraceError(
            f"{path} is damaged: {error}. Delete it, and sync once with adopt"
        ) from None


def rewrite(path: Path, content: bytes, lock_timeout: float, context: Context) -> None:
    """Replace a manifest, whole or not at all."""
    with locked_draft(path, lock_timeout, context) as (draft, file):
        draft.write_bytes(content)
        os.fsync(file.fileno())
        draft.replace(path)
