"""Where the finished parts of a load wait until all are there."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from headrace.connectors.contract import Load
    from headrace.connectors.staging.coordinator import Coordinator
    from headrace.table.plan import Scan


class Record(NamedTuple):
    """A part that is done."""

    phase: str
    number: int
    stamp: str
    """Of all that its result rests on."""
    token: str
    """Tells it from the same part done by another."""


class Draft(ABC):
    """One part's chunks. Nobody sees any before `commit`."""

    @abstractmethod
    def add(self, value: Any) -> None:
        """As one chunk."""

    @abstractmethod
    def commit(self) -> Record:
        """Its record, or that of another who was faster."""


class Area(ABC):
    """It belongs to whoever holds the target's lock, and can be pickled for their workers."""

    @abstractmethod
    def header(self) -> bytes | None:
        """None if there is no such area."""

    @abstractmethod
    def take(self, header: bytes, *, anew: bool) -> None:
        """From now on, the workers of an earlier run can add nothing that counts."""

    @abstractmethod
    def records(self) -> list[Record]: ...

    @abstractmethod
    def drafting(self, record: Record) -> AbstractContextManager[Draft]: ...

    @abstractmethod
    def chunks(self, record: Record) -> AbstractContextManager[Sequence[bytes]]: ...

    @abstractmethod
    def drop(self, records: Sequence[Record]) -> None: ...

    @abstractmethod
    def remove(self) -> None:
        """All of it."""

    @abstractmethod
    def deliver(self, scan: Scan, load: Load, coordinator: Coordinator) -> Scan | None:
        """Have the rows staged. Returns them, unless the load has them already."""

    def close(self) -> None:  # noqa: B027 (most hold nothing open)
        """Let go of this process's connections."""
