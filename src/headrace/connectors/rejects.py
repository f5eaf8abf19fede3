"""A run's bad rows: counted, held against the limit, and written before each commit."""

from __future__ import annotations

import os
import re
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

from headrace.connectors.location import Location
from headrace.connectors.rejects_format import FORMATS, REASON
from headrace.connectors.rejects_shelf import Described, Group, Shelf, in_groups, told
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, UsageError, excerpt
from headrace.flow.scope import Scope
from headrace.table.batch import Batch
from headrace.table.inference import DependsOnTypes
from headrace.table.plan import Changed, Scan
from headrace.table.rejects import BadRow, remembered


class _TooManyError(HeadraceError, DependsOnTypes):
    pass


@dataclass(eq=False)
class _Attempt:
    """One go of one step at its rows."""

    context: Context
    known: set[int]
    """The hashes of the rows that earlier attempts have rejected for good."""
    groups: list[Group] = field(default_factory=list)
    flushed: int = 0
    counts_known: bool = False
    """Whether those are another process's, so that this one's step has yet to count them."""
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
        self.format = FORMATS[location.suffix]
        self._shelf, self._lock = Shelf(self.path, self.format), threading.RLock()
        self._attempts: dict[str, list[_Attempt]] = {}
        self._unsettled: set[_Attempt] = set()
        self._last_load_failed = False
        # Rows in the file are known by their start, which tells their run, step and source.
        self._stale: set[str] = set()
        self._final: set[str] = set()
        self._recounted: set[str] = set()
        self._total = self._unread = 0
        self._before: Mapping[str, int] | None = None
        """The counts of the loads that an earlier process has committed in this run."""
        self._rows_read: Counter[str] = Counter()
        self.rejected: Counter[str] = Counter()
        """Both by occasion. The rows read are those that their reader did not refuse."""
        self._is_reloading = False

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
                if not attempt.groups:
                    self._forget(attempt)
        if commits:
            self._commit(context)

    def add(self, rows: Sequence[BadRow], context: Context) -> None:
        for some in in_groups(rows, self.format, context):
            self.take(some, context)

    def take(self, rows: Sequence[Described], context: Context) -> None:
        with self._lock:
            attempt = self._attempt_of(context)
        groups = self._shelf.put(rows, attempt.known, context)
        with self._lock:
            if attempt.counts_known:
                _count_in_step(attempt, len(rows) - sum(group.rows for group in groups))
            # It is gone if this is a thread that a timeout left behind.
            if groups and attempt in self._attempts.get(attempt.context.occasion, ()):
                attempt.groups += groups
                self._unsettled.add(attempt)
                self._count(attempt, groups, 1)
        if self._most is not None and self._total > self._most:
            raise self._too_many(f"The last is {told(rows[-1])}")

    def count_read(self, rows: int, context: Context, *, is_reloading: bool) -> None:
        self._rows_read[context.occasion] = rows
        self._is_reloading |= is_reloading

    def settle(self, context: Context, *, replaces: bool = False) -> None:
        self._write(context, set())
        if self._percent is not None and 100 * self._total > self._percent * self._read:
            raise self._too_many(f"{self._read:,} rows were read")
        if replaces and self._total and self._limit is None:
            raise HeadraceError(
                f"{self._counted()} rejected, and a replace would leave the target short. "
                f"See {self._name}, or set max_rejects to allow that"
            )

    def flush(self, context: Context) -> None:
        with self._lock:
            failed = (one for one in self._unsettled if one.has_failed or self._last_load_failed)
            self._write(context, {g.start for one in failed for g in one.groups} - self._final)

    @property
    def _read(self) -> int:
        return self._rows_read.total() + self._unread + (self._before or {}).get("read", 0)

    def _write(self, context: Context, failed: set[str]) -> None:
        context = context.but(scope=Scope())  # even a run that was stopped keeps its rejects
        with self._lock:
            attempts = [one for some in self._attempts.values() for one in some]
            groups = [group for one in attempts for group in one.groups[one.flushed :]]
            # A database refuses rows after the first flush, and those belong among the others.
            unsettled = (g.start for one in self._unsettled for g in one.groups[: one.flushed])
            stale = self._stale | failed | (set(unsettled) - self._final if groups else set())
            if stale := {start for start in stale if not self._is_inherited(start, context)}:
                self._shelf.withdraw(stale, context)
                written = (group for one in attempts for group in one.groups[: one.flushed])
                groups += (group for group in written if group.start in stale)
            for one in (one for one in attempts if one.flushed < len(one.groups)):
                key = f"{one.context.occasion}/rejects"
                before = (context.receipts.find(key) or {}).get("starts", ())
                starts = sorted({*before, *(group.start for group in one.groups)})
                context.receipts.keep(key, {"starts": starts})
            if groups:
                # Beside the rows that were just loaded from it, they could not be loaded alone.
                read = {Path(group.source).name for group in groups if self._is_reloading}
                path = self._shelf.write(groups, failed, lambda p: p.name not in read, context)
                name = self._name if path == self.path else Path(self._name).with_name(path.name)
                context.notice(f"rejected rows are kept in {name}")
                written_now = set(groups)
                for one in (one for one in attempts if not written_now.isdisjoint(one.groups)):
                    files = one.context.state.details.setdefault("rejects_files", [])
                    files += {context.mask(str(path))} - set(files)
            self._stale = set()
            for one in attempts:
                one.flushed = len(one.groups)

    def _is_inherited(self, start: str, context: Context) -> bool:
        """Whether another process has committed such rows, which this one could not write again."""
        found = context.receipts.find(f"rejects/{start}")
        return found is not None and found["attempt"] != context.run.attempt

    def _begin(self, context: Context) -> _Attempt:
        """An attempt takes the place of an earlier one, unless a load was committed on that."""
        receipts, earlier = context.receipts, self._attempts.get(context.occasion, [])
        if self._before is None:
            self._before = receipts.find("rejects") or {}
            self._total += self._before.get("rejected", 0)
        inherited: set[str] = set()
        if context.attempt > 1:  # the one before may have been another process's
            starts = (receipts.find(f"{context.occasion}/rejects") or {}).get("starts", ())
            inherited = {start for start in starts if self._is_inherited(start, context)}
            self._stale.update(() if earlier else starts)
        for one in earlier.copy():
            is_retried = one.has_failed or one.context.attempt != context.attempt
            if is_retried and not (one.is_open or one.is_committed):
                self._stale |= {group.start for group in one.groups[: one.flushed]}
                self._count(one, one.groups, -1)
                self._forget(one)
        known = self._shelf.hashes(group for one in earlier for group in one.groups)
        attempt = _Attempt(context, known | self._shelf.hashes_on_disk(inherited))
        attempt.counts_known = bool(inherited) and context.occasion not in self._recounted
        self._recounted.update([context.occasion] if inherited else ())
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
                    if context.receipts.find(name := f"rejects/{start}") is None:
                        context.receipts.keep(name, {"attempt": context.run.attempt})
            pending = sum(group.rows for one in self._unsettled for group in one.groups)
            context.receipts.keep(
                "rejects", {"rejected": self._total - pending, "read": self._read}
            )

    def _attempt_of(self, context: Context) -> _Attempt:
        """A step's own work may go on in a branch of it."""
        for depth in range(len(context.branch), -1, -1):
            found = self._attempts.get(context.but(branch=context.branch[:depth]).occasion)
            if found and found[-1].is_open:
                return found[-1]
        return self._begin(context)

    def _count(self, attempt: _Attempt, groups: Sequence[Group], sign: int) -> None:
        rows = sign * sum(group.rows for group in groups)
        self._total += rows
        self._unread += sign * sum(group.unread for group in groups)
        self.rejected[attempt.context.occasion] += rows
        _count_in_step(attempt, rows)

    def _counted(self) -> str:
        return "1 row was" if self._total == 1 else f"{self._total:,} rows were"

    def _too_many(self, detail: str) -> HeadraceError:
        return _TooManyError(
            f"{self._counted()} rejected, and max_rejects is {self._limit}. {detail}"
        )


def _count_in_step(attempt: _Attempt, rows: int) -> None:
    details = attempt.context.state.details
    details["rejected"] = details.get("rejected", 0) + rows


@dataclass(frozen=True)
class Source(Changed):
    """What a `read` gives: without the facts of a rejects file, and ready for its own rejects."""

    made_by = None

    @contextmanager
    def open(self, context: Context, *, final: bool) -> Iterator[Scan]:
        rejects, rows = context.rejects, 0
        with self.source.open(context, final=final) as scan:
            if is_reloading := REASON in scan.schema.names:
                from headrace.connectors.reloading import corrected

                scan = corrected(scan, context)
            if rejects is None:
                yield scan
                return

            def count(more: int) -> None:
                nonlocal rows
                rows += more
                rejects.count_read(rows, context, is_reloading=is_reloading)

            def counted(batch: Batch) -> Batch:
                count_everywhere(len(batch))
                return remembered(batch)

            count(0)
            count_everywhere = scan.spread.effect("rows read", count)
            yield scan.through(counted, scan.schema)
