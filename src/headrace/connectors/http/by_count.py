"""The styles of paging in which we count: records, or pages."""

import re
from collections import deque
from contextlib import suppress
from itertools import chain

from headrace.connectors.http.client import Reply, StatusError
from headrace.connectors.http.pages import Page
from headrace.connectors.http.paging import OUT_OF_RANGE, Paging
from headrace.connectors.http.requests import Request
from headrace.connectors.http.shifts import marks_of
from headrace.flow.errors import HeadraceError, UsageError

_NOT_FOUND = 404
_SERVER_ERROR = 500


class _Counted(Paging):
    """We count. A short page is no end, since a server may cap the size that we ask for."""

    _start: int

    def _begin_at(self, request: Request, name: str, default: int) -> Request:
        given = request.param(name)
        if given is not None and not re.fullmatch("[0-9]{1,18}", str(given)):
            raise UsageError(f"the parameter {name} must be a whole number, since paging counts")
        self._start = default if given is None else int(given)
        return request.with_params({name: self._start})

    def _counts(self, following: Request) -> bool:
        return True

    def _is_last(self, page: Page) -> bool:
        signs = page.signs
        says_last = signs.has_no_next if signs.more is None else not signs.more
        return not page.count or signs.is_one_record or says_last

    def _is_past_the_end(self, last: Page, status: int) -> bool:
        is_short = last.count < max(self._largest, self._options.page_size or 0)
        is_all = self._may_repeat_the_last()
        return (is_short and status == _NOT_FOUND) or (is_all and status in OUT_OF_RANGE)

    def _may_repeat_the_last(self) -> bool:
        total = self._totals[-1] if self._totals else None
        # Or it is only the count of a page, from a server that ignores our parameter.
        is_telling = self._number > 1 or self._rows < (self._options.page_size or 0)
        return is_telling and total == self._rows + (self._rows_before() or 0)

    def _unfollowed(self, last: Page) -> str | None:
        return None


class ByOffset(_Counted):
    def _begun(self, request: Request) -> Request:
        return self._begin_at(request, self._options.offset_param, 0)

    def _next(self, request: Request, reply: Reply, page: Page) -> Request | None:
        following = {self._options.offset_param: self._start + self._rows}
        return None if self._is_last(page) else request.with_params(following)

    def _rows_before(self) -> int | None:
        return self._start


class ByNumber(_Counted):
    """Most APIs count from 1, and some from 0. So page 0 is tried too, unless we know."""

    _zero: Page | None = None
    """Page 0, while it may yet turn out to be another page by a second name."""
    _one: Page
    _has_zero_again = False
    _is_final = False
    """Whether as many pages have been read as the API says that it has."""
    _spare = 0
    """How many pages were read and did not count."""

    def _begun(self, request: Request) -> Request:
        name, known = self._options.page_param, self.pages.first_number
        self._is_known = known is not None or request.param(name) is not None
        return self._begin_at(request, name, 1 if known is None else known)

    def first_reply(self) -> Reply:
        try:
            return super().first_reply()
        except StatusError as error:
            if not self._is_known and error.status in OUT_OF_RANGE:
                with suppress(StatusError):  # page 0 may be the only one
                    self._count_from(0)
                    self._is_known = True
                    return super().first_reply()
            raise

    def _opening(self, reply: Reply, page: Page) -> tuple[Reply, Page]:
        if self._is_known or page.signs.is_one_record or page.signs.has_no_earlier:
            return reply, page
        found, self._one = self._page_zero(page), page
        if found is None or not self._comes_before(found[1], page):
            self.pages.first_number = 1 if page.count else None
            return reply, page
        # Page 1 will be asked for again, since a record may have moved on to it meanwhile.
        self._count_from(0)
        self._zero = found[1]
        return found

    def _page_zero(self, one: Page) -> tuple[Reply, Page] | None:
        request = self._first.with_params({self._options.page_param: 0})
        try:
            reply = self._client.send(request, f"{self._name}, page 0")
        except StatusError as error:
            is_checked = self._options.check_total and (one.signs.total or 0) > one.count
            if error.status in OUT_OF_RANGE or (error.status == _SERVER_ERROR and is_checked):
                return None
            raise self._unknown_start(str(error)) from None
        try:
            page = self.pages.add(reply, is_first=False)
        except HeadraceError:  # a refusal with status 200
            self._client.context.checkpoint()
            return None
        return (reply, page) if page.count and not page.signs.is_one_record else None

    def _comes_before(self, zero: Page, one: Page) -> bool:
        """Most APIs that count from 1 give their first page for 0, if any."""
        return not one.count or not (self._is_last(zero) or self._marks(zero) == self._marks(one))

    def _is_repeat(self, page: Page) -> bool:
        if (zero := self._zero) is None:
            return super()._is_repeat(page)
        marks = self._marks(page)
        is_zero = marks == self._marks(zero)
        if is_zero and self._number == 1:
            self._give_up(zero)
            return False
        if is_zero and not self._has_zero_again:
            self._has_zero_again = True  # the end will show whether this is the last page
            return super()._may_repeat_the_last()
        if self._number == 1 and self._one.count and set(marks).isdisjoint(self._marks(self._one)):
            raise self._unknown_start(f"page 1 of {self._name} is different each time")
        return super()._is_repeat(page)

    def _closing(self) -> None:
        """A server that counts from 1 may make a negative offset of 0, and give the list's end."""
        if (zero := self._zero) is None or self.count == zero.count:
            return
        runs = self.runs[len(zero.runs) :][-zero.count :]
        tail = deque(chain.from_iterable(map(self.pages.spool.__getitem__, runs)), zero.count)
        is_vouched_for = self._totals[-1:] == [self.count]
        if marks_of(tail, by_id=self._by_id) == self._marks(zero) and not is_vouched_for:
            self._give_up(zero)
        else:
            self.pages.first_number = 0

    def _give_up(self, zero: Page) -> None:
        self.runs, self.count = self.runs[len(zero.runs) :], self.count - zero.count
        self._rows, self._zero, self._spare, self._checksums = self._rows - zero.count, None, 1, {}
        if self._shifts:  # it took the records that came again for twins
            self._shifts.has_twins = False

    def _may_repeat_the_last(self) -> bool:
        return self._is_final or super()._may_repeat_the_last()

    def _count_from(self, start: int) -> None:
        self._start, self._first = start, self._first.with_params({self._options.page_param: start})

    def _unknown_start(self, why: str) -> HeadraceError:
        name = self._options.page_param
        return HeadraceError(
            f"{why}. So it is not known where its pages begin: "
            f"put {name}=1 or {name}=0 into the query"
        )

    def _next(self, request: Request, reply: Reply, page: Page) -> Request | None:
        stated = None if page.signs.more else page.signs.pages
        self._is_final = self._number - self._spare == stated
        # Should page 0 be none, one more is to come.
        if self._is_last(page) or self._number - self._spare - bool(self._zero) == stated:
            return None
        return request.with_params({self._options.page_param: self._start + self._number})

    def _rows_before(self) -> int | None:
        return 0 if self._start <= 1 else None
