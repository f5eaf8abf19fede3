"""Pages that are counted shift when a record is inserted, and then others come a second time.

A record that comes again may also be a twin. So the page that had it is asked for again: if that
is as it was, nothing has moved.

A delete shifts them the other way, and a record slips back on to a page that was read. Where no
total shows that, each page is asked for again once the next has come.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import msgspec

from headrace.connectors.http.requests import Request

MOST_RECORDS = 200_000
"""In a page. A longer one is not looked into."""

# A list is taken to move no further than this between two requests.
_REMEMBERED = 10_000


class _Identified(msgspec.Struct, gc=False):
    id: int | str | None = None


_identified = msgspec.json.Decoder(_Identified).decode


def marks_of(records: Iterable[bytes], *, by_id: bool) -> list[int]:
    """What tells each record from others. An id does so even if another field has changed."""
    return list(map(hash, map(_id_of, records) if by_id else records))


def _id_of(record: bytes) -> object:
    try:
        found = _identified(record).id
    except (ValueError, RecursionError):  # no plain id, or no record, as its reader will say
        return record
    return record if found is None else repr(found)  # hash(-1) is hash(-2)


class _Read(NamedTuple):
    request: Request
    marks: list[int]


class Shifts:
    """The latest pages of one walk."""

    def __init__(self, marks_now: Callable[[Request], list[int]]) -> None:
        self._marks_now = marks_now
        self._recent: dict[int, _Read] = {}
        self._older: dict[int, _Read] = {}
        self._latest: _Read | None = None
        self.awaited: set[int] = set()
        """Records that have left their page. Unless they were only pushed on, others followed."""
        self.has_twins = False
        self.is_in_doubt = False
        """Whether records have moved in a way that does not show which of them were read."""
        self.is_echo = False
        """Whether the latest page has the same records as another, and nothing has moved."""

    def new_among(self, request: Request, marks: list[int]) -> list[bool]:
        homes, is_new = dict.fromkeys(marks, _Read(request, marks)), [True] * len(marks)
        self.has_twins, self.is_echo = self.has_twins or len(homes) < len(marks), False
        if again := (self._recent.keys() & marks) | (self._older.keys() & marks):
            first = next(mark for mark in marks if mark in again)
            if self._was_pushed_on(first, marks):
                is_new = [mark not in again for mark in marks]
        if len(self._recent) >= _REMEMBERED:
            self._recent, self._older = {}, self._recent
        self._recent |= homes
        self._latest = _Read(request, marks) if marks else None
        self.awaited.difference_update(marks)
        return is_new

    def has_lost_its_place(self, marks: list[int]) -> bool:
        """Whether the last record that was read is neither where it was nor in this next page."""
        if self._latest is None:
            return False
        request, before = self._latest
        now, last = self._marks_now(request), before[-1]
        if last in now:
            behind = now[::-1].index(last)
            has_moved_back = len(now) - behind < len(before)
            self.is_in_doubt |= has_moved_back and not set(now[len(now) - behind :]) <= set(marks)
            return False
        # Records that have no id and differ with each request cannot be followed.
        if last in marks or (now and set(now).isdisjoint(before + self._marks_now(request))):
            return False
        self.awaited.add(last)
        return True

    def _was_pushed_on(self, mark: int, marks: list[int]) -> bool:
        request, before = self._recent.get(mark) or self._older[mark]
        now = self._marks_now(request)[: len(before)]
        if now == before:
            self.has_twins, self.is_echo = True, marks == before and len(set(marks)) > 1
            return False
        # An insert pushes a record off its page together with all that stand behind it.
        is_pushed = not self.has_twins and set(now).isdisjoint(before[before.index(mark) :])
        self.is_in_doubt |= not is_pushed
        return is_pushed
