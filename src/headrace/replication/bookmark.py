"""What a sync keeps in its target about each table."""

from __future__ import annotations

from typing import Any

import msgspec

from headrace.replication.settings import Deletes
from headrace.replication.shape import Shape


class Bookmark(msgspec.Struct, frozen=True, kw_only=True):
    source: str
    table: str
    turn: str
    """New with each write, so that a run can tell whether another came between."""
    made: bool
    """Whether Headrace made the table."""
    deletes: Deletes
    shape: Shape
    key: list[str]
    """That of the rows as they arrive."""
    source_rows: int | None
    rows: int | None
    """The rows that arrive, which a transform may make more or fewer."""
    position: Any

    @staticmethod
    def of(text: str | None) -> Bookmark | None:
        return None if text is None else msgspec.json.decode(text, type=Bookmark)

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()
