"""A run's bad rows: counted, held against the limit, and written before each commit."""

from __future__ import annotations

import os
import re
import threading
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import groupby, takewhile, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from headrace.connectors import rejects_format
from headrace.connectors.location import Location
from headrace.connectors.rejects_format import FACTS, FAILED, FORMATS, REASON, Kept, Values
from headrace.flow.context import Context
from headrace.flow.errors import DataError, HeadraceError, UsageError, excerpt
from headrace.flow.scope import Scope
from headrace.table.batch import Batch
from headrace.table.inference import DependsOnTypes
from headrace.table.plan import Scan, Table
from headrace.table.rejects import BadRow, remembered
from headrace.table.spool import Spool

_PLACE = re.compile(r"(?:(.*?), )??\w+ (\d+)(?:, element \d+)*", re.DOTALL)
_GROUP_ROWS = 16_384


class _TooManyError(HeadraceError, DependsOnTypes):
    pass


class _Group(NamedTuple):
    """Bad rows of one step and one source, which wait in the spool in the order of their lines."""

    source: tuple[Any, ...]
    """Sorts as people do: part 2 before part 10."""
    first: int
    slot: int
    start: str
    names: tuple[str, ...]


@dataclass(eq=False)
class _Attempt:
    """One go of one step at its rows."""

    context: Context
    known: set[int]
    """The hashes of the rows that earlier attempts have rejected for good."""
    groups: list[_Group] = field(default_factory=list)
    flushed: int = 0
    rows: int = 0
    unread: int = 0
    is_open: bool = True
    has_failed: bool = False
    is_committed: bool = False


class RejectsFile:
    def __init__(self, place: Any, limit: Any) -> None:
        location = Location.of(place).within(Path.cwd())
        if location.path is None or location.codec or location.suffix not in FORMATS:
            raise UsageError(f"rejects must be a .csv or .jsonl file, not {location}")
        found = re.fullmatch(r"(\d+)|(\d+(?:\.\d+)?) ?%", "0" if limit is None else str(limit))
        if not found:
            raise UsageError(
                f"max_rejects is a count or a share, such as 100 or 1%, not {excerpt(limit)}"
            )
        self.path, self._name, self._limit = location.path.resolve(), str(location), limit
        folder = next(filter(Path.exists, self.path.parents))
        if self.path.is_dir() or not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise UsageError(f"rejects cannot be written to {location}")
        self._most = int(found[1]) if found[1] and limit is not None else None
        self._percent = Fraction(found[2]) if found[2] else None
        self._format = FORMATS[location.suffix]
        self._lock = threading.RLock()
        self._spool = Spool()
        self._attempts: dict[str, list[_Attempt]] = {}
        self._unsettled: set[_Attempt] = set()
        self._stale: set[str] = set()
        """How the rows begin that are on disk, though their attempt has been given up."""
        self._final: set[str] = set()
        """And those that a commit has made final."""
        self._failed: set[str] = set()
        """And, once the run has ended, those of a load that failed."""
        self._last_load_failed = False
        self._total = self._unread = 0
        self.rows_read: Counter[str] = Counter()
        self.rejected: Counter[str] = Counter()
        """Both by occasion. The rows read are those that their reader did not refuse."""
        self.is_reloading = False

    def owns(self, path: Path) -> bool:
        ours = rf"{re.escape(self.path.stem)}(\.\d+)?{re.escape(self.path.suffix)}"
        return bool(re.fullmatch(ours, path.name)) and path.resolve().parent == self.path.parent

    @contextmanager
    def attempt(self, context: Context, *, commits: bool = False) -> Iterator[None]:
        with self._lock:
            attempt = self._begin(context)
        try:
            yield
        except BaseException as error:
            attempt.has_failed = not isinstance(error, GeneratorExit)
            self._last_load_failed |= commits
            raise
        finally:
            with self._lock:
                attempt.is_open = False
                if not attempt.rows:
                    self._forget(attempt)
        if commits:
            self._commit(context)

    def add(self, rows: Sequence[BadRow], context: Context) -> None:
        for start in range(0, len(rows), _GROUP_ROWS):
            self._add(rows[start : start + _GROUP_ROWS], context)
        if rows and self._most is not None and self._total > self._most:
            raise self._too_many(f"The last is {rows[-1].error}")

    def settle(self, context: Context, *, replaces: bool = False) -> None:
        self._write(context)
        total, read = self._total, self.rows_read.total() + self._unread
        if self._percent is not None and 100 * total > self._percent * read:
            raise self._too_many(f"{read:,} rows were read")
        if replaces and total and self._limit is None:
            raise HeadraceError(
                f"{self._counted()} rejected, and a replace would leave the target short. "
                f"See {self._name}, or set max_rejects to allow that"
            )

    def flush(self, context: Context) -> None:
        with self._lock:
            failed = (one for one in self._unsettled if one.has_failed or self._last_load_failed)
            self._failed = {group.start for one in failed for group in one.groups} - self._final
            self._stale |= self._failed
            self._write(context)

    def _write(self, context: Context) -> None:
        context = context.but(scope=Scope())  # even a run that was stopped keeps its rejects
        with self._lock:
            attempts = [one for some in self._attempts.values() for one in some]
            groups = [group for one in attempts for group in one.groups[one.flushed :]]
            # A database refuses rows after the first flush, and those belong among the others.
            unsettled = (g for one in self._unsettled for g in one.groups[: one.flushed])
            self._stale |= {g.start for g in unsettled if groups and g.start not in self._final}
            if self._stale:
                stale = self._stale | {_as_failed(start, context) for start in self._stale}
                for path in takewhile(Path.exists, rejects_format.numbered_paths(self.path)):
                    rejects_format.withdraw(path, self._format, stale, context)
                written = (group for one in attempts for group in one.groups[: one.flushed])
                groups += (group for group in written if group.start in self._stale)
            for one in (one for one in attempts if one.flushed < len(one.groups)):
                starts = sorted({group.start for group in one.groups})
                context.receipts.keep(f"{one.context.occasion}/rejects", {"starts": starts})
            if groups:
                context.notice(f"rejected rows are kept in {self._append(groups, context)}")
            self._stale = set()
            for one in attempts:
                one.flushed = len(one.groups)

    def _begin(self, context: Context) -> _Attempt:
        """An attempt takes the place of an earlier one, unless a load was committed on that."""
        receipts, earlier = context.receipts, self._attempts.get(context.occasion, [])
        if not earlier and context.attempt > 1:  # the one before may have been another process's
            starts = (receipts.find(f"{context.occasion}/rejects") or {}).get("starts", ())
            self._stale |= {start for start in starts if not receipts.find(f"rejects/{start}")}
        for one in earlier.copy():
            is_retried = one.has_failed or one.context.attempt != context.attempt
            if is_retried and not (one.is_open or one.is_committed):
                self._stale |= {group.start for group in one.groups[: one.flushed]}
                self._count(one, -one.rows, -one.unread)
                self._forget(one)
        slots = (group.slot for one in earlier for group in one.groups)
        attempt = _Attempt(context, {_hash(row) for slot in slots for row in self._spool[slot]})
        self._attempts.setdefault(context.occasion, []).append(attempt)
        return attempt

    def _forget(self, attempt: _Attempt) -> None:
        others = self._attempts.get(occasion := attempt.context.occasion, [])
        if attempt in others:
            others.remove(attempt)
        if not others:
            self._attempts.pop(occasion, None)
        self._unsettled.discard(attempt)

    def _commit(self, context: Context) -> None:
        with self._lock:
            self._last_load_failed = False
            for one in [one for one in self._unsettled if not (one.is_open or one.has_failed)]:
                one.is_committed = True
                self._unsettled.remove(one)
                for start in {group.start for group in one.groups} - self._final:
                    self._final.add(start)
                    context.receipts.keep(f"rejects/{start}", {"committed": True})

    def _attempt_of(self, context: Context) -> _Attempt:
        """A step's own work may go on in a branch of it."""
        for depth in range(len(context.branch), -1, -1):
            found = self._attempts.get(context.but(branch=context.branch[:depth]).occasion)
            if found and found[-1].is_open:
                return found[-1]
        return self._begin(context)

    def _add(self, rows: Sequence[BadRow], context: Context) -> None:
        with self._lock:
            attempt = self._attempt_of(context)
        reasons = [str(DataError(e.reason, None, e.column, e.value)) for e, *_ in rows]
        if context.mask(together := "\n".join(reasons)) != together:
            reasons = [*map(context.mask, reasons)]
        described = zip(rows, reasons, self._values(rows), strict=True)
        placed = ((*_source_and_line(one[0].error.place), *one) for one in described)
        for source, own in groupby(placed, lambda one: one[0]):
            start = self._format.start(
                context.run.id, context.state.name, source and context.mask(source)
            )
            pairs = [
                (Kept(start, line, reason, *values), bad) for _, line, bad, reason, values in own
            ]
            if attempt.known:
                pairs = [pair for pair in pairs if _hash(pair[0]) not in attempt.known]
            if pairs:
                unread = sum(bad.origin is None or bad.unread is not None for _, bad in pairs)
                self._keep(attempt, source or "", [row for row, _ in pairs], unread)

    def _values(self, rows: Sequence[BadRow]) -> Iterator[Values]:
        for _, run in groupby(rows, lambda bad: id(bad.origin and bad.origin.original)):
            same = list(run)
            original = same[0].origin.original if same[0].origin else None
            if original is None:
                yield from (_without_facts(*self._format.of_unread(bad)) for bad in same)
                continue
            marks = self._format.marks(original.batch.data.schema)
            names, places = [*original.names, *marks], [bad.error.place for bad in same]
            for bad, values in zip(same, original.rows(places, self._format.is_json), strict=True):
                row = [*values, *[None] * len(marks)]
                for name, text in bad.unread.items() if bad.unread else ():
                    row[names.index(name)] = self._format.of_text(text)
                yield _without_facts(None, names, row)

    def _keep(self, attempt: _Attempt, source: str, rows: list[Kept], unread: int) -> None:
        rows.sort(key=_line)
        shapes = {id(row.names): row.names for row in rows}.values()
        names = tuple(dict.fromkeys(name for shape in shapes for name in shape))
        parts = re.split(r"(\d+)", source)
        order = tuple(int(part) if index % 2 else part for index, part in enumerate(parts))
        with self._lock:
            if attempt not in self._attempts.get(attempt.context.occasion, ()):
                return  # from a thread that a timeout left behind
            attempt.groups.append(
                _Group(order, _line(rows[0]), len(self._spool), rows[0].start, names)
            )
            self._spool.append(rows)
            self._unsettled.add(attempt)
            self._count(attempt, len(rows), unread)

    def _count(self, attempt: _Attempt, rows: int, unread: int) -> None:
        attempt.rows, attempt.unread = attempt.rows + rows, attempt.unread + unread
        self._total, self._unread = self._total + rows, self._unread + unread
        self.rejected[attempt.context.occasion] += rows
        details = attempt.context.state.details
        details["rejected"] = details.get("rejected", 0) + rows

    def _counted(self) -> str:
        return "1 row was" if self._total == 1 else f"{self._total:,} rows were"

    def _too_many(self, detail: str) -> HeadraceError:
        return _TooManyError(
            f"{self._counted()} rejected, and max_rejects is {self._limit}. {detail}"
        )

    def _append(self, groups: list[_Group], context: Context) -> str:
        """To the file, or if that has other columns, to the first one beside it that has not."""
        groups.sort()
        names = list(dict.fromkeys(name for group in groups for name in group.names))
        header, format = self._format.header(names), self._format
        sources = {Path("".join(map(str, group.source))).name for group in groups}

        def lines() -> Iterator[str]:
            for row in self._in_order(groups):
                line = format.line(row, names)
                yield _as_failed(line, context) if row.start in self._failed else line

        for path in rejects_format.numbered_paths(self.path):
            # Beside the rows that were just loaded from it, they could not be loaded alone.
            if not (self.is_reloading and path.name in sources):
                rejects_format.supersede(path, format, lines(), context)
                if rejects_format.append(path, header, lines(), context):
                    break
        return str(Path(self._name).with_name(path.name)) if path != self.path else self._name

    def _in_order(self, groups: Sequence[_Group]) -> Iterator[Kept]:
        """As in their source, where of two rows with one key the later counts."""
        waiting: list[Kept] = []
        for group, following in zip_longest(groups, groups[1:]):
            waiting = sorted(waiting + self._spool[group.slot], key=_line)
            goes_on = following is not None and following.source == group.source
            end = bisect_left(waiting, following.first, key=_line) if goes_on else len(waiting)
            yield from waiting[:end]
            del waiting[:end]


def _as_failed(line: str, context: Context) -> str:
    return line.replace(context.run.id, context.run.id + FAILED, 1)


def _line(row: Kept) -> int:
    return row.line or 0


def _hash(row: Kept) -> int:
    return hash((row.start, row.line, row.text, *row.values))


def _source_and_line(place: str | None) -> tuple[str | None, int | None]:
    found = _PLACE.fullmatch(place or "")
    return (found[1], int(found[2])) if found else (place, None)


def _without_facts(text: str | None, names: Sequence[str], values: Sequence[str | None]) -> Values:
    """For a row that comes from a rejects file."""
    if REASON not in names:
        return text, names, values
    own = [value for name, value in zip_longest(names[: len(values)], values) if name not in FACTS]
    return text, [name for name in names if name not in FACTS], own


@dataclass(frozen=True)
class Source(Table):
    """What a `read` gives: without the facts of a rejects file, and ready for its own rejects."""

    table: Table

    @contextmanager
    def open(self, context: Context, *, final: bool) -> Iterator[Scan]:
        rejects = context.rejects
        with self.table.open(context, final=final) as scan:
            is_reloaded = REASON in scan.schema.names
            if is_reloaded:
                from headrace.connectors.reloading import corrected

                scan = corrected(scan, context)
            if not isinstance(rejects, RejectsFile):
                yield scan
                return
            rejects.is_reloading |= is_reloaded
            occasion, rows = context.occasion, 0

            def counted(batch: Batch) -> Batch:
                nonlocal rows
                rows += len(batch)
                rejects.rows_read[occasion] = rows
                return remembered(batch)

            yield scan.through(counted, scan.schema)
