"""What a sync did, and what a verification found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class SyncedTable:
    table: str
    action: str
    """`unchanged`, `created`, `reloaded`, `updated` or `failed`."""
    method: str | None = None
    """How changes were found."""
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    rows: int | None = None
    """How many the source has, if they were counted."""
    changes: Sequence[str] = ()
    """Those to the table's columns, in words."""
    error: str | None = None


@dataclass(frozen=True)
class Synced:
    tables: Sequence[SyncedTable]

    @property
    def rows(self) -> int:
        """Rows written."""
        return sum(table.inserted + table.updated for table in self.tables)

    @property
    def deleted(self) -> int:
        return sum(table.deleted for table in self.tables)


@dataclass(frozen=True, kw_only=True)
class VerifiedTable:
    table: str
    rows: int = 0
    """In the source."""
    missing: int = 0
    extra: int = 0
    changed: int = 0
    keys: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """The first keys that are `missing`, `extra` and `changed`."""
    absent: Sequence[str] = ()
    """The columns that the target lacks."""
    exists: bool = True
    repaired: bool = False
    error: str | None = None

    @property
    def is_equal(self) -> bool:
        """Whether it is now."""
        differs = self.missing or self.extra or self.changed or self.absent or not self.exists
        return self.error is None and (self.repaired or not differs)


@dataclass(frozen=True)
class Verified:
    tables: Sequence[VerifiedTable]

    @property
    def is_equal(self) -> bool:
        return all(table.is_equal for table in self.tables)
