"""Pages that are counted shift when a record is inserted, and then others come a second time.

A record that comes again may also be a twin. So the page that had it is asked for again: if that
is as it was, nothing has moved.
"""

from collections import deque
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
        self._pages: deque[_Read] = deque()
        self._homes: dict[int, _Read] = {}
        self._count = 0
        self.has_twins = False
        self.is_in_doubt = False
        """Whether records have moved in a way that does not show which of them were read."""
        self.is_echo = False
        """Whether the latest page has the same records as another, and nothing has moved."""

    def new_among(self, request: Request, marks: list[int]) -> list[bool]:
        is_new, self.is_echo = [mark not in self._homes for mark in marks], False
        self.has_twins |= len(set(marks)) < len(marks)
        if not all(is_new) and not self._was_pushed_on(marks[is_new.index(False)], marks):
            is_new = [True] * len(marks)
        self._remember(_Read(request, marks))
        return is_new

    def _was_pushed_on(self, mark: int, marks: list[int]) -> bool:
        request, before = self._homes[mark]
        now = self._marks_now(request)[: len(before)]
        if now == before:
            self.has_twins, self.is_echo = True, marks == before and len(set(marks)) > 1
            return False
        # An insert pushes a record off its page together with all that stand behind it.
        is_pushed = not self.has_twins and set(now).isdisjoint(before[before.index(mark) :])
        self.is_in_doubt |= not is_pushed
        return is_pushed

    def _remember(self, page: _Read) -> None:
        self._pages += [page] * bool(page.marks)
        self._homes.update(dict.fromkeys(page.marks, page))
        self._count += len(page.marks)
        while self._pages and self._count - len(self._pages[0].marks) >= _REMEMBERED:
            oldest = self._pages.popleft()
            self._count -= len(oldest.marks)
            for mark in oldest.marks:
                if self._homes.get(mark) is oldest:
                    del self._homes[mark]
