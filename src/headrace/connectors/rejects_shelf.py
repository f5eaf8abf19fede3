"""Bad rows on their way to the rejects file: turned into text, spooled, and put in order."""

import re
import threading
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import groupby, takewhile, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from headrace.connectors import rejects_format
from headrace.connectors.rejects_format import FACTS, FAILED, REASON, Format, Kept, Values
from headrace.flow.context import Context
from headrace.flow.errors import DataError
from headrace.table.rejects import BadRow
from headrace.table.spool import Spool

_GROUP_ROWS = 16_384
_PLACE = re.compile(r"(?:(.*?), )??\w+ (\d+)(?:, element \d+)*", re.DOTALL)


class Group(NamedTuple):
    """Bad rows of one step and one source, in the order of their lines."""

    order: tuple[Any, ...]
    """That of its source, as people sort: part 2 before part 10."""
    source: str
    first: int
    slot: int
    start: str
    """How each of its rows begins in the file."""
    names: tuple[str, ...]
    rows: int
    unread: int
    """Those of them that their reader refused."""


Described = tuple[str | None, str, Values, bool]
"""A bad row's place, reason and values, and whether its reader refused it."""


def in_groups(
    rows: Sequence[BadRow], format: Format, context: Context
) -> Iterator[list[Described]]:
    for first in range(0, len(rows), _GROUP_ROWS):
        yield _described(rows[first : first + _GROUP_ROWS], format, context)


def told(row: Described) -> str:
    place, reason, *_ = row
    return f"{place}{', ' if reason.startswith('column ') else ': '}{reason}" if place else reason


def _described(rows: Sequence[BadRow], format: Format, context: Context) -> list[Described]:
    reasons = [str(DataError(e.reason, None, e.column, e.value)) for e, *_ in rows]
    if context.mask(together := "\n".join(reasons)) != together:
        reasons = [*map(context.mask, reasons)]
    return [
        (bad.error.place, why, values, not bad.origin or bad.unread is not None)
        for bad, why, values in zip(rows, reasons, _values(rows, format), strict=True)
    ]


class Shelf:
    def __init__(self, path: Path, format: Format) -> None:
        self._path, self._format = path, format
        self._spool, self._lock = Spool(), threading.Lock()

    def put(
        self, rows: Sequence[Described], known: Collection[int], context: Context
    ) -> list[Group]:
        """All but those whose `hashes` are known."""
        groups, placed = [], ((*_source_and_line(row[0]), *row[1:]) for row in rows)
        for source, own in groupby(placed, lambda one: one[0]):
            shown = source and context.mask(source)
            start = self._format.start(context.run.id, context.state.name, shown)
            pairs = [(Kept(start, line, why, *values), no) for _, line, why, values, no in own]
            if known:
                pairs = [pair for pair in pairs if self._hash(pair[0]) not in known]
            if pairs:
                unread = sum(is_unread for _, is_unread in pairs)
                groups.append(self._group(source or "", [row for row, _ in pairs], unread))
        return groups

    def hashes(self, groups: Iterable[Group]) -> set[int]:
        return {self._hash(row) for group in groups for row in self._spool[group.slot]}

    def hashes_on_disk(self, starts: Collection[str]) -> set[int]:
        return {
            _hash(start, cells[3], cells[5], cells[6:])
            for start in starts
            for path in takewhile(Path.exists, rejects_format.numbered_paths(self._path))
            for cells in rejects_format.written(path, self._format, [start])
            if len(cells) >= len(FACTS)
        }

    def withdraw(self, starts: Collection[str], context: Context) -> None:
        """Take rows that were written out of the file again."""
        both = [*starts, *(_as_failed(start, context) for start in starts)]
        for path in takewhile(Path.exists, rejects_format.numbered_paths(self._path)):
            rejects_format.withdraw(path, self._format, both, context)

    def write(
        self,
        groups: Sequence[Group],
        failed: Collection[str],
        may_use: Callable[[Path], bool],
        context: Context,
    ) -> Path:
        """To the file, or if that has other columns, to the first one beside it that has not."""
        groups, format = sorted(groups), self._format
        names = list(dict.fromkeys(name for group in groups for name in group.names))

        def lines() -> Iterator[str]:
            for row in self._in_order(groups):
                line = format.line(row, names)
                yield _as_failed(line, context) if row.start in failed else line

        for path in filter(may_use, rejects_format.numbered_paths(self._path)):
            rejects_format.supersede(path, format, lines(), context)
            if rejects_format.append(path, format.header(names), lines(), context):
                break
        return path

    def _hash(self, row: Kept) -> int:
        return _hash(row.start, str(row.line), self._format.of_text(row.text), row.values)

    def _group(self, source: str, rows: list[Kept], unread: int) -> Group:
        rows.sort(key=_line)
        shapes = {id(row.names): row.names for row in rows}.values()
        names = tuple(dict.fromkeys(name for shape in shapes for name in shape))
        parts = re.split(r"([0-9]+)", source)
        order = tuple(int(part) if n % 2 else part for n, part in enumerate(parts))
        with self._lock:
            self._spool.append(rows)
            slot = len(self._spool) - 1
        return Group(order, source, _line(rows[0]), slot, rows[0].start, names, len(rows), unread)

    def _in_order(self, groups: Sequence[Group]) -> Iterator[Kept]:
        """As in their source, where of two rows with one key the later counts."""
        waiting: list[Kept] = []
        for group, following in zip_longest(groups, groups[1:]):
            waiting = sorted(waiting + self._spool[group.slot], key=_line)
            goes_on = following is not None and following.source == group.source
            end = bisect_left(waiting, following.first, key=_line) if goes_on else len(waiting)
            yield from waiting[:end]
            del waiting[:end]


def _values(rows: Sequence[BadRow], format: Format) -> Iterator[Values]:
    for _, run in groupby(rows, lambda bad: id(bad.origin and bad.origin.original)):
        same = list(run)
        original = same[0].origin.original if same[0].origin else None
        if original is None:
            yield from (_without_facts(*format.of_unread(bad)) for bad in same)
            continue
        marks = format.marks(original.batch.data.schema)
        names, places = [*original.names, *marks], [bad.error.place for bad in same]
        for bad, values in zip(same, original.rows(places, format.is_json), strict=True):
            row = [*values, *[None] * len(marks)]
            for name, text in bad.unread.items() if bad.unread else ():
                row[names.index(name)] = format.of_text(text)
            yield _without_facts(None, names, row)


def _as_failed(line: str, context: Context) -> str:
    return line.replace(context.run.id, context.run.id + FAILED, 1)


def _line(row: Kept) -> int:
    return row.line or 0


def _hash(start: str, line: str, text: str | None, values: Iterable[str | None]) -> int:
    """The same for a row before it is written and after, among whichever other columns."""
    filled = sorted(value for value in values if value and value != "null")
    return hash((start, line, *(filled or [text or ""])))


def _source_and_line(place: str | None) -> tuple[str | None, int | None]:
    found = _PLACE.fullmatch(place or "")
    return (found[1], int(found[2])) if found else (place, None)


def _without_facts(text: str | None, names: Sequence[str], values: Sequence[str | None]) -> Values:
    """For a row that comes from a rejects file."""
    if REASON not in names:
        return text, names, values
    own = [value for name, value in zip_longest(names[: len(values)], values) if name not in FACTS]
    return text, [name for name in names if name not in FACTS], own
