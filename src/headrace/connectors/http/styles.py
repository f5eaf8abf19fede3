"""The walk for each value of `paginate`."""

from collections.abc import Callable

from headrace.connectors.http.by_count import ByNumber, ByOffset
from headrace.connectors.http.by_value import ByCursor, ByNext
from headrace.connectors.http.client import Reply
from headrace.connectors.http.options import Paginate
from headrace.connectors.http.pages import Pages
from headrace.connectors.http.paging import Paging
from headrace.connectors.http.requests import Request


class _Alone(Paging):
    def walk(self, reply: Reply, is_enough: Callable[[int], bool] = lambda _: False) -> None:
        page = self.pages.add(reply, is_first=True)
        self.runs, self.count = page.runs, page.count
        is_enough(1)


_STYLES: dict[Paginate, type[Paging]] = {
    Paginate.LINK: Paging,
    Paginate.NEXT: ByNext,
    Paginate.CURSOR: ByCursor,
    Paginate.OFFSET: ByOffset,
    Paginate.PAGE: ByNumber,
    Paginate.NONE: _Alone,
}


def paging_of(request: Request, name: str, pages: Pages) -> Paging:
    return _STYLES[pages.options.paginate](request, name, pages)
