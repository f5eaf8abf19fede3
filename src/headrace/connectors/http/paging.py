"""Goes from page to page, and never takes a part for the whole."""

from __future__ import annotations

import re
from collections.abc import Callable
from hashlib import blake2b
from itertools import count

from headrace.connectors.files.source import InMemory
from headrace.connectors.http.client import Reply, StatusError
from headrace.connectors.http.pages import Page, Pages
from headrace.connectors.http.requests import Request
from headrace.connectors.http.shifts import MOST_RECORDS, Shifts, marks_of
from headrace.flow.errors import HeadraceError

MOST_EMPTY_PAGES = 1000
OUT_OF_RANGE = {400, 404, 416, 422}

_URL = re.compile(r"https?://|\?|/.*\?", re.IGNORECASE)
# As in ?page=2, ?page[offset]=20, ?$skip=20 and ?startIndex=20.
_COUNTING = re.compile(
    rb"(?:^|&)[^&=]*(?:page|number|offset|skip|start|index)(?:]|%5D)?=[0-9]{1,9}(?:&|$)", re.I
)
_OR_ONE_REPLY = "or paginate=none to take this reply alone"


class Paging:
    """One walk through the pages of one request. This class follows the Link header."""

    def __init__(self, request: Request, name: str, pages: Pages) -> None:
        self._name, self.pages = name, pages
        self._options, self._client, options = pages.options, pages.client, pages.options
        sized = {options.limit_param: options.page_size} if options.page_size else {}
        self._first = self._begun(request.with_params(sized))
        self._number = self._rows = self._largest = self._empty = 0
        self._totals: list[int] = []
        self._asked: set[bytes] = set()
        self._checksums: dict[str, tuple[int, int]] = {}
        self._shifts: Shifts | None = None
        self._by_id = True
        self.runs: list[int] = []
        """Where the records that were taken are in the spool of pages."""
        self.count = 0

    def first_reply(self) -> Reply:
        return self._client.send(self._first, self._name)

    def walk(self, reply: Reply, is_enough: Callable[[int], bool] = lambda _: False) -> None:
        """From the first reply on. `is_enough` is told the number of each page that was taken."""
        reply, page = self._opening(reply, self.pages.add(reply, is_first=True))
        request, new = self._first, page
        for self._number in count(1):
            self._taken = reply, page
            self._take(page, new, request)
            if is_enough(self._number):
                return
            if (following := self._next(request, reply, page)) is None:
                break
            if _digest(following) in self._asked:
                raise self._repeats("points to a page that has been read")
            if self._number == 1 and self._counts(following):
                self._watch_for_shifts(page)
            request, name = following, f"{self._name}, page {self._number + 1}"
            try:
                reply, page = self._fetched(request, name, page)
            except StatusError as error:
                if not self._is_past_the_end(page, error.status):
                    raise HeadraceError(str(error)) from None
                break
            new = self._without_shifted(page, request)
            if new is page and self._is_repeat(page):
                if self._may_repeat_the_last():
                    break
                self._number += 1
                raise self._repeats("has the same records as an earlier page")
        self._closing()
        self._require_whole(page)

    def _fetched(self, request: Request, name: str, before: Page) -> tuple[Reply, Page]:
        reply = self._client.send(request, name)
        page = self.pages.add(reply, is_first=False)
        is_unchecked = self._options.check_total and not self._has_a_total()
        had_more = page.count or before.count == self._largest  # or it was short, and the last
        is_watched = is_unchecked and had_more and max(self._largest, page.count) <= MOST_RECORDS
        if self._shifts and is_watched and self._shifts.has_lost_its_place(self._marks(page)):
            reply = self._client.send(request, name)  # it may have been pushed on only just now
            page = self.pages.add(reply, is_first=False)
        return reply, page

    def _has_a_total(self) -> bool:
        """One that is no more than a page may be that page's own count."""
        return bool(self._totals) and self._totals[0] > self._largest

    def _opening(self, reply: Reply, page: Page) -> tuple[Reply, Page]:
        return reply, page

    def _closing(self) -> None:
        pass

    def _is_repeat(self, page: Page) -> bool:
        is_echo = self._shifts is not None and self._shifts.is_echo
        return is_echo or (page.count, page.checksum) in self._checksums.values()

    def _counts(self, following: Request) -> bool:
        """Whether pages go by their place in a list. One that goes by a cursor is asked once."""
        return bool(_COUNTING.search(following.url.query))

    def _watch_for_shifts(self, first: Page) -> None:
        if first.count <= MOST_RECORDS:
            self._by_id = len(set(self._marks(first))) == first.count
        self._shifts = Shifts(self._marks_now)
        self._without_shifted(first, self._first)

    def _without_shifted(self, page: Page, request: Request) -> Page:
        if self._shifts is None or page.count > MOST_RECORDS:
            return page
        is_new = self._shifts.new_among(request, self._marks(page))
        return page if all(is_new) else self.pages.part_of(page, is_new)

    def _marks(self, page: Page) -> list[int]:
        if self._by_id not in page.marks:
            page.marks[self._by_id] = marks_of(self.pages.records(page), by_id=self._by_id)
        return page.marks[self._by_id]

    def _marks_now(self, request: Request) -> list[int]:
        try:
            reply = self._client.send(request, self._name)
        except StatusError as error:  # it says nothing about the row that fetch asks for
            raise HeadraceError(str(error)) from None
        known, page = self._taken
        is_same = _content(reply) is not None and _content(reply) == _content(known)
        return self._marks(page if is_same else self.pages.add(reply, is_first=False))

    def _begun(self, request: Request) -> Request:
        return request

    def _next(self, request: Request, reply: Reply, page: Page) -> Request | None:
        link = page.signs.link
        return None if link is None else self._client.led_to(request, reply.url, link, self._place)

    def _is_past_the_end(self, last: Page, status: int) -> bool:
        return False

    def _may_repeat_the_last(self) -> bool:
        return False

    def _rows_before(self) -> int | None:
        """Those that the first request skips. None if only the server knows."""
        starts = ("page", "offset", "cursor", "after", "start", "skip")
        is_later = any(self._first.param(name) not in (None, "", "0", "1") for name in starts)
        return None if is_later and self._number > 1 else 0

    def _unfollowed(self, last: Page) -> str | None:
        """What the last page says of pages that this style does not go to."""
        signs, pages = last.signs, last.signs.pages or 0
        if self._number > 1 or signs.more is False:
            return None
        if place := signs.onward:
            value = signs.text(place) or ""
            style = "next" if _URL.match(value) else "cursor"
            if value.isdigit() and "cursor" not in place.lower():
                style = "offset" if "offset" in place.lower() else "page"
            is_a_value = signs.is_one_record and style != "next" and place.count("/") > 1
            return None if is_a_value else f"it has {place}. Set paginate={style}"
        if signs.is_one_record:
            return None
        if pages > 1:
            return f"it is one of {pages:,} pages. Set paginate=page"
        is_silent = not (pages or signs.has_no_next or signs.more) and signs.total is None
        if is_silent and last.count and (last.count == signs.size or self._has_one_more(last)):
            return f"it is a full page of {last.count:,}. Set paginate=offset or page"
        return None

    def _has_one_more(self, only: Page) -> bool:
        """A page that is as long as we asked for may be the whole by chance."""
        if only.count != self._options.page_size:
            return False
        longer = self._first.with_params({self._options.limit_param: only.count + 1})
        try:
            reply = self._client.send(longer, self._name)
        except StatusError as error:
            if error.status in OUT_OF_RANGE:
                return False
            raise
        return self.pages.add(reply, is_first=False).count > only.count

    @property
    def _place(self) -> str:
        return self._name + f", page {self._number}" * (self._number > 1)

    def _take(self, page: Page, new: Page, request: Request) -> None:
        self._asked.add(_digest(request))
        self.runs += new.runs
        self.count += new.count
        self._rows, self._largest = self._rows + page.count, max(self._largest, page.count)
        self._empty = 0 if new.count else self._empty + 1
        if self._empty > MOST_EMPTY_PAGES:
            raise self._repeats(f"follows {MOST_EMPTY_PAGES:,} empty pages, and points to another")
        if page.count:
            self._checksums["latest"] = page.count, page.checksum
            self._checksums.setdefault("first", self._checksums["latest"])
        total = None if page.signs.is_one_record else page.signs.total
        # An empty page past the end often counts only itself.
        if total is not None and self._options.check_total and (page.count or self._number == 1):
            self._totals = [*self._totals[:1], total] if self._totals else [total]
            # A total that is no more than a page may be that page's own count.
            if self._shifts and self._largest < total < self._totals[0]:
                raise self._changed(f"went from {self._totals[0]:,} records to {total:,}")

    def _require_whole(self, last: Page) -> None:
        before, total = self._rows_before(), min(self._totals, default=0)
        remedy = "Is paginate right for this API" if self._number > 1 else "Set paginate"
        if found := self._unfollowed(last):
            raise HeadraceError(f"{self._place} is not the whole: {found}, {_OR_ONE_REPLY}")
        if last.signs.more:
            raise HeadraceError(
                f"{self._place} says that there is more, and no next page is known. "
                + (f"{remedy}?" if self._number > 1 else f"{remedy}, {_OR_ONE_REPLY}")
            )
        shifts = self._shifts
        if shifts and (shifts.is_in_doubt or shifts.awaited) and self._options.check_total:
            raise self._changed("moved its records between pages")
        if before is not None and before + self.count < total:
            raise HeadraceError(
                f"{self._name} says that it has {total:,} records, and {self.count:,} were read. "
                f"{remedy}{'?' if self._number > 1 else '.'} "
                "If that number is no count of them, set check_total=false"
            )

    def _changed(self, how: str) -> HeadraceError:
        return HeadraceError(
            f"{self._name} {how} while it was read, so some may have been skipped. "
            "Run again, or page by cursor"
        )

    def _repeats(self, how: str) -> HeadraceError:
        return HeadraceError(f"paging repeats: {self._place} {how}. Are the paging options right?")


def _content(reply: Reply) -> bytes | None:
    return reply.data.content.data if isinstance(reply.data.content, InMemory) else None


def _digest(request: Request) -> bytes:
    return blake2b(f"{request.url} {request.body!r}".encode(), digest_size=12).digest()
