"""Finds the new records by a field that grows, and misses no tie.

Whether a server takes `since` to include its own value is not known. So we ask from a value below
the highest, and tell the records above it from those already loaded by their hashes.
"""

from __future__ import annotations

import base64
import math
import re
import time
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from headrace.connectors.accounts import Account, OwnBookmark, grants_access, settings_in
from headrace.connectors.bookmarks import (
    MOST_REMEMBERED,
    Bookmark,
    digest_of,
    packed,
    unpacked,
    with_schema,
)
from headrace.connectors.contract import Mode
from headrace.connectors.http.json_replies import member_of, value_of
from headrace.connectors.http.options import PLAIN_HEADERS, SHORTEST_KEY, SourceOptions
from headrace.connectors.http.requests import Request, members_in, pairs_of
from headrace.connectors.loading import receiving_load
from headrace.flow.context import Context
from headrace.flow.durations import seconds_of
from headrace.flow.errors import DataError, HeadraceError, UsageError
from headrace.flow.secrets import may_be_secret
from headrace.table.spool import Spool

_NUMBER = re.compile(r"-?[0-9]{1,60}(\.[0-9]+)?([eE][+-]?[0-9]{1,3})?")
_MILLISECONDS = (10**12, 10**13)  # the years 2001 to 2286
_ORDERS = "<f8"
_FURTHEST_ZONE = 14 * 3600

_order = attrgetter("order")


class _Stamp(NamedTuple):
    order: Decimal
    spelled: str
    latest: int | None = None
    """For a time: how many seconds it may be ahead of UTC."""


@dataclass(frozen=True)
class News:
    runs: Spool
    count: int
    position: dict[str, Any]


class _Seen:
    """The hashes of the records above `since`, and roughly their values."""

    def __init__(self) -> None:
        self.count, self._digests, self._orders = 0, bytearray(), array("d")

    def add(self, digest: bytes, order: float) -> None:
        self.count += 1
        if self.count <= MOST_REMEMBERED:
            self._digests += digest
            self._orders.append(order)

    def stored(self) -> dict[str, str]:
        orders = np.array(self._orders, _ORDERS).tobytes()
        return {"seen": packed(self._digests), "orders": packed(orders)}


class Position:
    """How far the load that is opening the source has read it."""

    def __init__(
        self, request: Request, name: str, options: SourceOptions, context: Context
    ) -> None:
        load, writing = receiving_load("incremental")
        self._name, self._options, self._appends = name, options, writing.mode is Mode.APPEND
        self._field = options.incremental or ""
        account = _account(request, options)
        bookmark = Bookmark.of(load, "http", [self._field, options.bookmark or account.name])
        self._bookmark = OwnBookmark(bookmark, account, is_named=bool(options.bookmark))
        self.old = self._bookmark.read(name, writing.mode, context)
        self.since: str | None = self.old.get("since")

    def keep(self, news: News, schema: pa.Schema) -> None:
        self._bookmark.keep(with_schema(news.position, schema))

    def news_among(self, runs: Callable[[], Iterator[list[bytes]]], seconds: float) -> News:
        """`seconds` is how long the reading took. Meanwhile, a page that was read could change."""
        old, stamps = self._stamp(self.since, 0), Spool(self._stamps(runs()))
        since = self._next_since(stamps, old, seconds)
        loaded, seen = Counter(unpacked(self.old.get("seen", ""))), _Seen()
        fresh, count = Spool(), 0
        for records, own in zip(runs(), stamps, strict=True):
            new = []
            for record, stamp in zip(records, own, strict=True):
                if not _is_above(stamp, old):
                    continue
                is_kept = _is_above(stamp, since)
                digest = digest_of(record) if is_kept or loaded else b""
                if is_kept:
                    seen.add(digest, float(stamp.order) if stamp else math.inf)
                if loaded[digest]:
                    loaded[digest] -= 1
                else:
                    new.append(record)
            fresh.append(new)
            count += len(new)
        if self._appends:
            self._carry_over(loaded, seen, since)
            self._require_memory(seen.count)
        return News(fresh, count, {"since": since and since.spelled, **seen.stored()})

    def _carry_over(self, missing: Counter[bytes], seen: _Seen, since: _Stamp | None) -> None:
        """A loaded record that this read lacked may be in the next, and must not be added again."""
        orders = np.frombuffer(base64.b64decode(self.old.get("orders", "")), _ORDERS).tolist()
        floor = float(since.order) if since else -math.inf
        for digest, order in zip(unpacked(self.old.get("seen", "")), orders, strict=True):
            if missing[digest] and order >= floor:
                missing[digest] -= 1
                seen.add(digest, order)

    def _stamps(self, runs: Iterable[list[bytes]]) -> Iterator[list[_Stamp | None]]:
        first, has_field = 1, False
        for records in runs:
            tokens = [member_of(record, self._field) for record in records]
            has_field = has_field or any(tokens)
            yield [self._stamp(value_of(t or b"null"), n) for n, t in enumerate(tokens, first)]
            first += len(records)
        if first > 1 and not has_field:
            raise UsageError(f"no record of {self._name} has the field {self._field!r}")

    def _stamp(self, value: object, number: int) -> _Stamp | None:
        if value is None or value == "":
            return None
        spelled, format, moment = str(value), self._options.date_format, None
        with suppress(ValueError):
            moment = datetime.strptime(spelled, format) if format else None
        if moment is None and _NUMBER.fullmatch(spelled):
            return _Stamp(Decimal(spelled), spelled)
        try:
            moment = moment or datetime.fromisoformat(spelled)
        except ValueError:
            reason = "is no number, nor a time in ISO form or in date_format, so it has no order"
            place = f"{self._name}, record {number}"
            raise DataError(reason, place, self._field, spelled) from None
        order = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        return _Stamp(Decimal(order), spelled, 0 if moment.tzinfo else _FURTHEST_ZONE)

    def _next_since(self, stamps: Spool, old: _Stamp | None, seconds: float) -> _Stamp | None:
        """The highest value that is safely in the past, as the server spelled it."""

        def every() -> Iterable[_Stamp]:
            return (stamp for own in stamps for stamp in own if stamp and _is_above(stamp, old))

        if (highest := max(every(), key=_order, default=None)) is None:
            return old
        margin, floor = Decimal(seconds + seconds_of(self._options.lookback)), highest.order
        if highest.latest is not None:
            # One record from the future must not carry the floor past the present.
            floor = min(floor, Decimal(time.time() + highest.latest))
        elif _MILLISECONDS[0] <= floor < _MILLISECONDS[1]:
            margin *= 1000
        floor = min(floor - margin, floor)  # a long number is rounded, and may be so upwards
        return max((stamp for stamp in every() if stamp.order < floor), key=_order, default=old)

    def _require_memory(self, remembered: int) -> None:
        if remembered > MOST_REMEMBERED:
            raise HeadraceError(
                f"over {MOST_REMEMBERED:,} records of {self._name} are within the look-back or "
                f"have no {self._field}, which is more than an append can tell apart. "
                "Merge by a key"
            )


def _is_above(stamp: _Stamp | None, limit: _Stamp | None) -> bool:
    return stamp is None or limit is None or stamp.order > limit.order


def _account(request: Request, options: SourceOptions) -> Account:
    """What selects the records. A new page size leaves it the same."""
    url, aside = request.url, (options.since_param, options.limit_param)
    given = {
        "place": {"host": url.host, "port": url.port, "path": url.path},
        "query": [{name: value} for name, value in pairs_of(url) if name not in aside],
        "header": {
            name: text for name, text in options.headers.items() if name not in PLAIN_HEADERS
        },
        "body": members_in(request.body),
        "records": options.records,
        "client": options.client_id,
        "user": options.user or url.username or None,
        "password": options.password or url.password or None,
        "token": [options.token, options.api_key, options.scope, options.audience],
    }
    return Account.of(settings_in(given, ""), _may_be_a_key)


def _may_be_a_key(place: str, text: str) -> bool:
    """Some APIs take one as the user, in a header of any name, or inside a body of XML."""
    if place == ".body":
        return may_be_secret(text, text)
    is_long = len(text) >= SHORTEST_KEY and "@" not in text
    return grants_access(place, text) or (is_long and place.startswith((".user", ".header.")))
