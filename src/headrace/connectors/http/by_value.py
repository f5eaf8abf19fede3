"""The styles of paging in which a reply names its next page."""

import re

from headrace.connectors.http.client import Reply
from headrace.connectors.http.json_replies import member_of, value_of
from headrace.connectors.http.pages import Page
from headrace.connectors.http.paging import Paging
from headrace.connectors.http.requests import Request
from headrace.flow.errors import HeadraceError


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
                    + ", or cursor_field if it is a field of the last record" * (not is_link)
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


class ByNext(_ByValue):
    option = "next_path"

    def _next(self, request: Request, reply: Reply, page: Page) -> Request | None:
        if (link := self._value(page)) is None:
            return None
        if not re.search(r"[/?]", link):
            raise HeadraceError(
                f"{self._place}: {self._at} is no link. Set paginate=cursor or page"
            )
        return self._client.led_to(request, reply.url, link, self._place)


class ByCursor(_ByValue):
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

    def _counts(self, following: Request) -> bool:
        return False

    def _of_last_record(self, page: Page) -> str | None:
        self._at = field = self._options.cursor_field or ""
        if not page.count or page.signs.more is False:
            return None
        cursor = value_of(member_of(page.latest[-1], field) or b"null")
        if not isinstance(cursor, str):
            raise HeadraceError(f"the last record of {self._place} has no {field!r}")
        return cursor

    def _rows_before(self) -> int | None:
        return 0 if self._first.param(self._options.cursor_param) in (None, "", "*") else None
