"""How far a tap has been loaded into a table: its state, and the records of its last run."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from headrace.connectors.accounts import Account, OwnBookmark, settings_in
from headrace.connectors.bookmarks import (
    DIGEST_BYTES,
    MOST_REMEMBERED,
    Bookmark,
    digest_of,
    packed,
    unpacked,
)
from headrace.connectors.contract import Load, Mode
from headrace.connectors.files.tokens import with_quoted_nan
from headrace.connectors.mappings import decode_exactly, encode_exactly
from headrace.connectors.singer.messages import Output
from headrace.connectors.singer.tap import SHORTEST_SECRET, Tap
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.table.spool import Spool

_DATE = re.compile("[0-9]{4}-[0-9]{2}-[0-9]{2}")


class Progress:
    def __init__(self, tap: Tap, stream: str, load: Load, mode: Mode | None, context: Context):
        self._tap, self._stream, self._mode, self._context = tap, stream, mode, context
        options, account = tap.options, _account(tap)
        identity = [stream, options.replication_key, options.bookmark or account.name]
        bookmark = Bookmark.of(load, "singer", identity)
        self._bookmark = OwnBookmark(bookmark, account, is_named=bool(options.bookmark))
        self._old = self._bookmark.read(tap.name, mode, context)
        self.state: str | None = self._old.get("state")
        for secret, mask in _masks(account):
            self.state = self.state and self.state.replace(mask, secret)

    @property
    def is_loaded(self) -> bool:
        """By an earlier attempt. A load that has a bookmark leaves no receipt."""
        return self._old.get("load") == self._context.occasion

    def advance(self, output: Output) -> Output:
        """Have the tap's state committed with its rows, and give those that are to be loaded."""
        state = output.state or self.state or "null"
        if not (self._old or _values_in(state)):  # it marks no place, so each run is a whole copy
            return output
        account, sent = _account(self._tap), self._old.get("sent", "")
        if output.count:
            output, sent = self._without_repeats(output, list(unpacked(sent)))
        for secret, mask in _masks(account):
            state = state.replace(secret, mask)
        self._bookmark.renewed(account)
        self._bookmark.keep({"state": state, "load": self._context.occasion, "sent": sent})
        return output

    def _without_repeats(self, output: Output, before: list[bytes]) -> tuple[Output, str]:
        """A tap goes on from a tie, or from further back. Also gives this run's hashes."""
        drops = self._mode is not Mode.MERGE and self._tap.options.repeats != "keep"
        loaded, sent, runs, count = Counter(before if drops else ()), bytearray(), Spool(), 0
        output = _first_round(output, loaded)
        is_sure = self._are_repeats_evident(output)
        oldest = before[0] if len(before) == MOST_REMEMBERED else None
        for records in output.runs:
            new = []
            for record, digest in zip(records, map(digest_of, records), strict=True):
                sent += digest
                if not loaded[digest]:
                    new.append(record)
                    continue
                loaded[digest] -= not output.key  # without a key, a further one is a new twin
                if digest == oldest and (count or new):
                    raise self._beyond_memory()
                is_sure = is_sure or self._holds_the_state(record)
            runs.append(new)
            count += len(new)
            del sent[: -MOST_REMEMBERED * DIGEST_BYTES]
        if count < output.count and not is_sure:
            raise self._in_doubt()
        return replace(output, runs=runs, count=count), packed(sent)

    def _are_repeats_evident(self, output: Output) -> bool:
        """Without a key or a stamp, a new record may be the twin of an old one."""
        has_stamps = output.is_incremental or any(map(_DATE.match, _values_in(self.state)))
        stands_still = output.state is None or _values_in(output.state) == _values_in(self.state)
        return bool(self._tap.options.repeats or output.key or has_stamps or stands_still)

    def _holds_the_state(self, record: bytes) -> bool:
        return not set(_values_in(self.state)).isdisjoint(_values_in(record.decode()))

    def _in_doubt(self) -> HeadraceError:
        return HeadraceError(
            f"{self._tap.name} sent a record that equals one of its last run, and {self._stream} "
            "has no key or stamp to tell whether it is new. Set repeats=drop if the tap sends "
            "records again, or repeats=keep if it sends each once"
        )

    def _beyond_memory(self) -> HeadraceError:
        return HeadraceError(
            f"{self._tap.name} sent over {MOST_REMEMBERED:,} records of {self._stream} again, "
            "which is more than an append can tell apart. Merge by a key, or replace"
        )


def _first_round(output: Output, loaded: Counter[bytes]) -> Output:
    """A tap may send all of its records once for each partition in its state."""
    if not loaded or output.count > MOST_REMEMBERED:
        return output
    digests = list(map(digest_of, chain.from_iterable(output.runs)))
    whole = b"".join(digests)
    length = (whole * 2).index(whole, DIGEST_BYTES) // DIGEST_BYTES  # that of its period
    if length in (1, output.count) or loaded.keys().isdisjoint(digests):
        return output
    runs, left = Spool(), length
    for records in output.runs:
        runs.append(records[:left])
        left = max(left - len(records), 0)
    return replace(output, runs=runs, count=length)


def _account(tap: Tap) -> Account:
    settings = settings_in({"tap": tap.name, "config": tap.options.settings()}, "")
    return Account.of(setting for setting in settings if "expir" not in setting[0])


def _masks(account: Account) -> Iterator[tuple[str, str]]:
    """Some taps copy a token into their state, or key it by one."""
    for place, text in account.credentials:
        if len(text) >= SHORTEST_SECRET:
            yield encode_exactly(text).decode()[1:-1], f"<{place.lstrip('.')}>"


def _values_in(spelled: str | None) -> list[str]:
    found: Any = decode_exactly(with_quoted_nan((spelled or "null").encode()))
    return [text for _, text in settings_in(found, "")]
