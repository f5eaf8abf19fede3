"""What a reply says beside its records: where the next page is, and how much there is in all."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import lru_cache

import httpx

# Each in the order of preference, and spelled as `_plain` leaves them.
_LINKS = (r"(odata)?next(page|records)?(url|uri|link|href)", r"next(page)?")
_CURSORS = (
    r"next(page|continuation)?(cursor|token|marker|key)",
    r"(end|after)cursor|after|continuation(token)?|resumptiontoken|scrollid",
    r"next(page)?(offset|number)?",
    r"cursor|offset",
)
_MORE = (r"has(more|next)(pages?|results|items)?|more|moreresults|istruncated",)
_LAST = (r"last|islast(page)?|done|endofstream",)
_TOTALS = (
    r"total(count|results|items|records|elements|size|entries|hits|rows)|numfound|odatacount",
    r"total(value)?",
    r"count",
)
_PAGES = (r"(total|num|nb)pages|pagecount|lastpage|pages",)
_SIZES = (r"limit|perpage|pagesize|maxresults",)
_EARLIER = (r"hasprev(ious)?(page)?|prev(ious)?(page)?(url|link)?",)
_ANY = re.compile(
    "|".join(_LINKS + _CURSORS + _MORE + _LAST + _TOTALS + _PAGES + _SIZES + _EARLIER)
)

_LINK = re.compile(r'<([^<>]*)>((?:[^,"]|"(?:[^"\\]|\\.)*")*)')
_PARAMETER = re.compile(r';\s*([\w*-]+)\s*=\s*("(?:[^"\\]|\\.)*"|[^;\s]*)')
_RANGE = re.compile(r"(?!bytes).*/([0-9]+)")
_COUNT = re.compile(r"[0-9]{1,18}")
_MOST_FACTS = 100

Value = str | bool | None
"""A number is its text."""


@dataclass
class Signs:
    named: str | None = None
    """The place that the user gave for the next page: a JSON Pointer, or a name."""
    link: str | None = None
    error: str | None = None
    is_one_record: bool = False
    facts: dict[str, Value] = field(default_factory=dict)
    """By place: a JSON Pointer, or a header's name."""

    @staticmethod
    def of(headers: httpx.Headers, named: str | None) -> Signs:
        signs = Signs(named)
        for name, value in headers.items():
            signs.note(name, {"true": True, "false": False}.get(value.lower(), value))
        if counted := _RANGE.fullmatch(headers.get("content-range", "")):
            signs.note("total", counted[1])
        for target, parameters in _LINK.findall(headers.get("link", "")):
            for name, value in _PARAMETER.findall(parameters):
                if name.lower() == "rel" and "next" in value.strip("\"'").lower().split():
                    signs.link = signs.link or target.strip()
        return signs

    def note(self, place: str, value: Value) -> None:
        has_room = len(self.facts) < _MOST_FACTS or place.count("/") <= 2
        if self._is_named(place) or (has_room and _is_telling(place)):
            self.facts[place] = value

    def place_of_next(self, *, is_link: bool) -> str | None:
        if self.named:
            return next(filter(self._is_named, self.facts), None)
        places = self._places(_LINKS if is_link else _CURSORS)
        return next(filter(self._may_lead_on, places), None)

    def text(self, place: str | None) -> str | None:
        value = self.facts.get(place or "")
        return value or None if isinstance(value, str) else None

    @property
    def onward(self) -> str | None:
        """The place of anything that leads to a further page."""
        places = self._places((*_LINKS, *_CURSORS))
        leading = filter(self._may_lead_on, places)
        return next((place for place in leading if self.text(place) not in (None, "0", "-1")), None)

    @property
    def more(self) -> bool | None:
        for patterns, means_more in ((_MORE, True), (_LAST, False)):
            for place in self._places(patterns):
                if isinstance(value := self.facts[place], bool):
                    return value is means_more
        return None

    @property
    def has_no_next(self) -> bool:
        places = self._places(_LINKS)
        return bool(places) and not any(self.facts[place] for place in places)

    @property
    def has_no_earlier(self) -> bool:
        places = self._places(_EARLIER)
        return bool(places) and all(self.facts[place] in (None, False, "") for place in places)

    @property
    def total(self) -> int | None:
        return self._count(_TOTALS)

    @property
    def pages(self) -> int | None:
        return self._count(_PAGES)

    @property
    def size(self) -> int | None:
        """The most records that a page holds."""
        return self._count(_SIZES)

    @property
    def counts_pages(self) -> bool:
        """Whether the reply is a page even if it has no list, as an empty one in HAL."""
        return self.total is not None and self.pages is not None

    def _may_lead_on(self, place: str) -> bool:
        """An offset that is a number is the page's own, and any other is a cursor."""
        is_own = _plain(place) == "offset" and _COUNT.fullmatch(self.text(place) or "0")
        return not is_own and self.facts[place] is not True

    def _count(self, patterns: tuple[str, ...]) -> int | None:
        texts = (self.text(place) or "" for place in self._places(patterns))
        return next(map(int, filter(_COUNT.fullmatch, texts)), None)

    def _places(self, patterns: tuple[str, ...]) -> tuple[str, ...]:
        return _matching(patterns, tuple(self.facts))

    def _is_named(self, place: str) -> bool:
        return self.named is not None and (
            place == self.named or f"/{place}".lower().endswith(f"/{self.named}".lower())
        )


@lru_cache(maxsize=256)
def _matching(patterns: tuple[str, ...], places: tuple[str, ...]) -> tuple[str, ...]:
    by_depth = sorted(places, key=lambda place: place.count("/"))
    return tuple(p for pattern in patterns for p in by_depth if re.fullmatch(pattern, _plain(p)))


@lru_cache(maxsize=1024)
def _is_telling(place: str) -> bool:
    return bool(_ANY.fullmatch(_plain(place)))


def _plain(place: str) -> str:
    """
    >>> _plain("/meta/next_page"), _plain("x-total-count"), _plain("/_links/next/href")
    ('nextpage', 'totalcount', 'nexthref')
    """
    steps = re.sub(r"^x-(wp-|pagination-)?", "", place).lower().split("/")
    is_inside = steps[-1].lstrip("@") in ("href", "url", "uri", "link", "value")
    return re.sub("[^a-z]", "", "".join(steps[-2 if is_inside else -1 :]))
