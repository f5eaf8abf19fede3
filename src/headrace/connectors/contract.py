"""The contract that every connector keeps."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any, ClassVar

from headrace.connectors.location import Location
from headrace.flow.context import Context
from headrace.flow.errors import UsageError
from headrace.table.plan import Scan, Table

if TYPE_CHECKING:
    from headrace.connectors.staging.area import Area


class Mode(StrEnum):
    APPEND = "append"
    REPLACE = "replace"
    MERGE = "merge"


class _Options:
    @property
    def secrets(self) -> dict[str, str]:
        """The values that no message or record may show, each with its mask."""
        return {}


@dataclass(frozen=True, kw_only=True)
class ReadOptions(_Options):
    @property
    def needs(self) -> set[str]:
        """The names of the run's inputs that these options refer to."""
        return set()


@dataclass(frozen=True, kw_only=True)
class WriteOptions(_Options):
    mode: Mode | None = None
    """With none, the target must hold no rows yet."""
    key: tuple[str, ...] = ()
    allow_empty: bool = False
    schema_changes: bool = True
    """Whether a target that exists may get new or wider columns."""
    lock_timeout: float = 600.0
    resume: bool = False
    """Whether finished parts are kept, so that the next run does only the rest."""
    staging: str | None = None
    """The folder that holds those parts, for a target that cannot hold them itself."""


@dataclass(frozen=True, kw_only=True)
class Loaded:
    """What a load did. The rows that reached it are `rows + superseded + rejected`.

    >>> import headrace as hr
    >>> loaded = (hr.read([{"id": 1}, {"id": 1}]) >> hr.write("t.csv", key="id")).run()
    >>> loaded.rows, loaded.superseded
    (1, 1)
    """

    target: str
    rows: int
    """Rows written."""
    updated: int = 0
    """Of those, the ones that took the place of a row with the same key."""
    superseded: int = 0
    """Rows left out because a later one in the same load had the same key."""
    rejected: int = 0
    """Rows that the target could not take, and that are in the rejects file."""

    @property
    def inserted(self) -> int:
        return self.rows - self.updated


class Load(ABC):
    """One load into one target. From its start to its end it holds the target's lock.

    Nobody sees a row before `publish`. Leaving its context any other way aborts it.
    """

    name: str
    modes: Sequence[Mode] = tuple(Mode)
    irreversible: bool = False
    """Whether a staged row is out of our hands, so that the schema must be final first."""
    takes_spellings: bool = True
    """Whether it may want a parsed value as its source spelled it."""
    blocked_by: frozenset[str] = frozenset()
    """The `Scan.holds` that would make this load wait for its own source."""
    received: int = 0
    """The rows staged so far."""
    is_incremental: bool = False
    """Whether its source has given it a bookmark to keep."""

    def holds_rows(self) -> bool:
        """Whether the target held any when the load began."""
        return False

    def receipt(self) -> Loaded | None:
        """What an earlier attempt at this same load committed, if it did."""
        return None

    def bookmark(self, name: str) -> str | None:
        """How far an incremental source had been read when the target's rows were committed."""
        raise UsageError(
            f"a cursor or only_new needs a database as its target, and {self.name} is none"
        )

    def keep_bookmark(self, name: str, value: str) -> None:
        """Have a bookmark committed together with the rows."""
        raise NotImplementedError

    def area(self) -> Area | None:
        """A place for staged parts within the target itself."""
        return None

    @abstractmethod
    def prepare(self, scan: Scan) -> None:
        """Check the schema against the target, before any row moves."""

    @abstractmethod
    def stage(self, partitions: Sequence[Any]) -> None:
        """Take the rows of these partitions. One that was staged before is skipped."""

    @abstractmethod
    def publish(self) -> Loaded:
        """Apply the mode and commit."""


class Connector(ABC):
    """What a URL scheme or a file format can do."""

    name: ClassVar[str]
    guarantee: ClassVar[str]
    can_read: ClassVar[bool] = True
    modes: ClassVar[tuple[Mode, ...]] = tuple(Mode)
    """None, if it can only be read."""
    read_options: ClassVar[type[ReadOptions]] = ReadOptions
    write_options: ClassVar[type[WriteOptions]] = WriteOptions

    def describe(self, location: Location) -> list[str]:
        """The names of the tables there. A file has none."""
        return []

    @abstractmethod
    def read(self, location: Location, options: Any, context: Context) -> Table:
        """A plan to read. Nothing is opened until the plan is."""

    @abstractmethod
    def begin(
        self, location: Location, options: Any, context: Context
    ) -> AbstractContextManager[Load]:
        """Lock the target and start a load."""
