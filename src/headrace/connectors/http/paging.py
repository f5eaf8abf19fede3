"""Goes from page to page, and never takes a part for the whole."""

from __future__ import annotations

import re
from collections.abc import Iterator
from hashlib import blake2b
from itertools import count

from headrace.connectors.http.client import Client, Reply, StatusError
from headrace.connectors.http.json_replies import member_of, value_of
from headrace.connectors.http.options import Paginate, PagingOptions
from headrace.connectors.http.pages import Page, Pages
from headrace.connectors.http.requests import Request
from headrace.flow.errors import HeadraceError, UsageError

MOST_EMPTY_PAGES = 1000

_NOT_FOUND = 404
_OUT_OF_RANGE = {400, 404, 416, 422}
_URL = re.compile(r"https?://|\?|/.*\?", re.IGNORECASE)
_OR_ONE_REPLY = "or paginate=none to take this reply alone"


class Paging:
    """One walk through the pages of one request. This class follows the Link header."""

    def __init__(self, request: Request, name: str, options: PagingOptions, client: Client) -> None:
        self._name, self._options, self._client = name, options, client
        sized = {options.limit_param: options.page_size} if options.page_size else {}
        self._first = self._begun(request.with_params(sized))
        self._number = self._rows = self._largest = self._empty = 0
        self._totals: list[int] = []
        self._asked: set[bytes] = set()
        self._checksums: dict[str, tuple[int, int]] = {}

    @staticmethod
    def of(request: Request, name: str, options: PagingOptions, client: Client) -> Paging:
        return _STYLES[options.paginate](request, name, options, client)

    def first_reply(self) -> Reply:
        return self._client.send(self._first, self._name)

    def pages(self, reply: Reply, pages: Pages) -> Iterator[Page]:
        """From the first reply on."""
        request, page = self._first, pages.add(reply, is_first=True)
        for self._number in count(1):
            self._count(page, request)
            yield page
            if (following := self._next(request, reply, page)) is None:
                break
            if _digest(following) in self._asked:
                raise self._repeats("points to a page that has been read")
            request = following
            try:
                reply = self._client.send(request, f"{self._name}, page {self._number + 1}")
            except StatusError as error:
                if not self._is_past_the_end(page, error.status):
                    raise HeadraceError(str(error)) from None
                break
            page = pages.add(reply, is_first=False)
            if (page.count, page.checksum) in self._checksums.values():
                if self._may_repeat_the_last():
                    break
                self._number += 1
                raise self._repeats("has the same records as an earlier page")
        self._require_whole(page)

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
        is_counted = pages > 1 and not signs.is_one_record
        return f"it is one of {pages:,} pages. Set paginate=page" if is_counted else None

    @property
    def _place(self) -> str:
        return self._name + f", page {self._number}" * (self._number > 1)

    def _count(self, page: Page, request: Request) -> None:
        self._asked.add(_digest(request))
        self._rows, self._largest = self._rows + page.count, max(self._largest, page.count)
        self._empty = 0 if page.count else self._empty + 1
        if self._empty > MOST_EMPTY_PAGES:
            raise self._repeats(f"follows {MOST_EMPTY_PAGES:,} empty pages, and points to another")
        if page.count:
            self._checksums["latest"] = page.count, page.checksum
            self._checksums.setdefault("first", self._checksums["latest"])
        total = None if page.signs.is_one_record else page.signs.total
        # An empty page past the end often counts only itself.
        if total is not None and self._options.check_total and (page.count or self._number == 1):
            self._totals = [*self._totals[:1], total] if self._totals else [total]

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
        if before is not None and before + self._rows < total:
            raise HeadraceError(
                f"{self._name} says that it has {total:,} records, and {self._rows:,} were read. "
                f"{remedy}{'?' if self._number > 1 else '.'} "
                "If that number is no count of them, set check_total=false"
            )

    def _repeats(self, how: str) -> HeadraceError:
        return HeadraceError(f"paging repeats: {self._place} {how}. Are the paging options right?")


class _Alone(Paging):
    def pages(self, reply: Reply, pages: Pages) -> Iterator[Page]:
        yield pages.add(reply, is_first=True)


class _ByValue(Paging):
    """Each page says where the next one is."""

    option: str
    _at: str | None = None

    def _value(self, page: Page) -> str | None:
        signs, is_link = page.signs, self.option == "next_path"
        self._at = self._at or signs.place_of_next(is_link=is_link)
        is_short = not page.count or page.count < (self._options.page_size or 0)
        is_counted = bool(self._totals) and self._rows >= self._totals[0]
        if self._at is None and not (is_short or is_counted or signs.more is False):
            if not signs.named:
                raise HeadraceError(
                    f"{self._place} does not show where its next page is. Set {self.option}"
                )
            if not signs.onward:
                self._client.context.notice(f"{self._name} has no {signs.named}, so it is one page")
        return None if signs.more is False else signs.text(self._at)

    def _unfollowed(self, last: Page) -> str | None:
        if last.signs.link and last.signs.more is not False:
            return "it has a Link header. Set paginate=link"
        place = last.signs.onward
        if last.signs.named and place and self._at is None and last.signs.more is not False:
            return f"it has {place}, and no {last.signs.named}. Correct {self.option}"
        return None if self._at else super()._unfollowed(last)


class _Next(_ByValue):
    option = "next_path"

    def _next(self, request: Request, reply: Reply, page: Page) -> Request | None:
        if (link := self._value(page)) is None:
            return None
        if not re.search(r"[/?]", link):
            raise HeadraceError(
                f"{self._place}: {self._at} is no link. Set paginate=cursor or page"
            )
        return self._client.led_to(request, reply.url, link, self._place)


class _Cursor(_ByValue):
    option = "cursor_path"

    def _next(self, request: Request, reply: Reply, page: Page) -> Request | None:
        name = self._options.cursor_param
        cursor = self._of_last_record(page) if self._options.cursor_field else self._value(page)
        if cursor is None:
            return None
        if re.match("https?://", cursor) and not self._options.cursor_path:
            raise HeadraceError(f"{self._place}: {self._at} is a link. Set paginate=next")
        # Some APIs end with an empty page that gives back the cursor it was asked for.
        is_end = not page.count and cursor == request.param(name)
        return None if is_end else request.with_params({name: cursor})

    def _of_last_record(self, page: Page) -> str | None:
        self._at = field = self._options.cursor_field or ""
        if not page.count or page.signs.more is False:
            return None
        cursor = value_of(member_of(page.last, field) or b"null")
        if not isinstance(cursor, str):
            raise HeadraceError(f"the last record of {self._place} has no {field!r}")
        return cursor

    def _rows_before(self) -> int | None:
        return 0 if self._first.param(self._options.cursor_param) in (None, "", "*") else None


class _Counted(Paging):
    """We count. A short page is no end, since a server may cap the size that we ask for."""

    _start: int

    def _begin_at(self, request: Request, name: str, default: int) -> Request:
        given = request.param(name)
        if given is not None and not re.fullmatch("[0-9]{1,18}", str(given)):
            raise UsageError(f"the parameter {name} must be a whole number, since paging counts")
        self._start = default if given is None else int(given)
        return request.with_params({name: self._start})

    def _is_last(self, page: Page) -> bool:
        first, *_, latest = self._totals * 2 or [0, 0]
        # A total that is no more than a page may be that page's own count.
        if self._largest < latest < first:
            raise HeadraceError(
                f"{self._name} went from {first:,} records to {latest:,} while it was read, so "
                "some may have been skipped. Run again, or page by cursor"
            )
        signs = page.signs
        says_last = signs.has_no_next if signs.more is None else not signs.more
        return not page.count or signs.is_one_record or says_last

    def _is_past_the_end(self, last: Page, status: int) -> bool:
        is_short = last.count < max(self._largest, self._options.page_size or 0)
        is_all = self._may_repeat_the_last()
        return (is_short and status == _NOT_FOUND) or (is_all and status in _OUT_OF_RANGE)

    def _may_repeat_the_last(self) -> bool:
        total = self._totals[-1] if self._totals else None
        # Or it is only the count of a page, from a server that ignores our parameter.
        is_telling = self._number > 1 or self._rows < (self._options.page_size or 0)
        return is_telling and total == self._rows + (self._rows_before() or 0)

    def _unfollowed(self, last: Page) -> str | None:
        return None


class _Offset(_Counted):
    def _begun(self, request: Request) -> Request:
        return self._begin_at(request, self._options.offset_param, 0)

    def _next(self, request: Request, reply: Reply, page: Page) -> Request | None:
        following = {self._options.offset_param: self._start + self._rows}
        return None if self._is_last(page) else request.with_params(following)

    def _rows_before(self) -> int | None:
        return self._start


class _Numbered(_Counted):
    def _begun(self, request: Request) -> Request:
        self._is_given = request.param(self._options.page_param) is not None
        return self._begin_at(request, self._options.page_param, 1)

    def _next(self, request: Request, reply: Reply, page: Page) -> Request | None:
        name, pages = self._options.page_param, page.signs.pages
        if self._number == 1 and page.signs.has_earlier and not self._is_given:
            raise HeadraceError(f"{self._name} has a page before 1. Put {name}=0 into the query")
        if self._is_last(page) or (self._number == pages and not page.signs.more):
            return None
        return request.with_params({name: self._start + self._number})

    def _rows_before(self) -> int | None:
        return 0 if self._start <= 1 else None


_STYLES: dict[Paginate, type[Paging]] = {
    Paginate.LINK: Paging,
    Paginate.NEXT: _Next,
    Paginate.CURSOR: _Cursor,
    Paginate.OFFSET: _Offset,
    Paginate.PAGE: _Numbered,
    Paginate.NONE: _Alone,
}


def _digest(request: Request) -> bytes:
    return blake2b(f"{request.url} {request.body!r}".encode(), digest_size=12).digest()
