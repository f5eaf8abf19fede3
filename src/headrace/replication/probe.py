"""Finds out cheaply whether a table changed since its bookmark, and if it can, in which rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from headrace.connectors.databases.cursors import Window
from headrace.replication.checksums import fingerprint
from headrace.replication.source import SourceTable
from headrace.table.plan import Table


@dataclass(frozen=True)
class Probe:
    method: str
    position: Callable[[], Any]
    rows: int | None
    has_news: bool
    """Whether a row was written. Deletes show in `rows`."""
    news: Table | None = None
    """The rows that were written, and perhaps a few more. None if they cannot be told."""
    news_count: int | None = None


def probe(source: SourceTable, old: Any, window: Window | None, counts: bool) -> Probe:
    """`old` is the bookmark's position. Without `counts`, a cursor reads nothing but its window."""
    side = source.side
    if window is not None:
        rows = side.reader.rows(f"SELECT count(*) {side.clauses()}")[0][0] if counts else None
        news = source.shaped(window.rows()) if window.old else None
        return Probe("cursor", lambda: window.position, rows, window.has_news(), news)
    tracked = side.reader.track(source.described, old)
    if tracked is None:
        position = {"checksum": fingerprint(side, list(source.columns))}
        return Probe("checksums", lambda: position, position["checksum"][0], position != old)
    if tracked.changed is None:
        return Probe("checksums", lambda: tracked.position, tracked.rows, True)
    count, news = tracked.changed_rows, None if source.transform else source.rows(tracked.changed)
    has_news = count != 0 or tracked.is_aging
    return Probe("transaction ids", lambda: tracked.position, tracked.rows, has_news, news, count)
