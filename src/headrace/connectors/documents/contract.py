"""What a place supplies to keep documents."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from headrace.connectors.files.storage_options import StorageOptions
from headrace.flow.errors import UsageError

Documents = Mapping[str, bytes]


@dataclass(frozen=True, kw_only=True)
class StoreOptions:
    @property
    def secrets(self) -> dict[str, str]:
        return {}


@dataclass(frozen=True, kw_only=True)
class FolderOptions(StoreOptions):
    lock_timeout: float = 600.0


@dataclass(frozen=True, kw_only=True)
class BucketOptions(StorageOptions, FolderOptions):
    pass


@dataclass(frozen=True, kw_only=True)
class RedisOptions(StoreOptions):
    table: str = "documents"

    def __post_init__(self) -> None:
        if not self.table.strip() or ":" in self.table:
            raise UsageError(f"table begins each key in Redis, so it cannot be {self.table!r}")


@dataclass(frozen=True, kw_only=True)
class SqlOptions(FolderOptions):
    table: str = "documents"

    def __post_init__(self) -> None:
        if not self.table.strip():
            raise UsageError("name the table to store in")


class Store(ABC):
    """A place that is open. Each call is for one batch."""

    @abstractmethod
    def put(self, documents: Documents) -> None:
        """Write them, in the place of any that have their keys."""

    @abstractmethod
    def add(self, documents: Documents, *, all_or_none: bool) -> Collection[str]:
        """Write those whose keys are new, and return the other keys."""

    @abstractmethod
    def get(self, keys: Collection[str]) -> Documents:
        """Those that it has."""


def fresh(documents: Documents, taken: Collection[str], all_or_none: bool) -> Documents:
    """What `add` writes, once it knows which keys are taken."""
    if taken and all_or_none:
        return {}
    return {key: document for key, document in documents.items() if key not in taken}
