"""Finds new rows by a column that grows, such as `updated_at`, and misses no tie or late commit.

A position has a floor. Every row from the floor up, and every row with no value, is looked at
again, and told from those already sent by its hash. The floor rises to a value only once every
transaction that was open when that value was seen has ended, and it stays a look-back behind.
"""

from __future__ import annotations

import base64
import math
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from headrace.connectors.databases.reader import PREPARED, Reader
from headrace.connectors.databases.tables import literal, name_list
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.flow.names import find, quoted
from headrace.table import arrays
from headrace.table.plan import Batches, Scan, Table
from headrace.table.types import Type

MOST_REMEMBERED = 1_000_000
_PATIENCE_SECONDS = 0.5
_NUMBER = re.compile(r"-?[\d.]+(e[+-]?\d+)?")
_HASH = "_headrace_hash"


@dataclass(frozen=True)
class Cursor:
    """A table or query, and the column to follow in it."""

    name: str
    source: str
    """What to select from, in SQL."""
    column: str
    is_text: bool
    values: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def among(
        wanted: Sequence[str], types: Mapping[str, Type], name: str, source: str
    ) -> Cursor | None:
        """On the first of the wanted columns that there is."""
        column = next(filter(None, (find(column, types) for column in wanted)), None)
        return None if column is None else Cursor(name, source, column, types[column].is_text)

    def literal(self, reader: Reader, value: str) -> str:
        return value if _NUMBER.fullmatch(value) and not self.is_text else reader.literal(value)

    def highest(self, reader: Reader) -> str:
        return f"CAST(max({quoted(self.column)}) AS {reader.text})"

    def floor(self, reader: Reader, lookback: float) -> str | None:
        """A value, in SQL, that no transaction which begins from now on will write below."""
        query = f"SELECT {self.highest(reader)} FROM {self.source}"
        [(highest,)] = reader.rows(query, self.values)
        if highest is None or highest == "-infinity":
            return None
        if _NUMBER.fullmatch(highest):
            return literal(highest) if self.is_text else str(math.floor(Decimal(highest)))
        if not re.match(r"\d{4,}-\d\d-\d\d|infinity", highest):
            return reader.literal(highest)
        zoned, local = reader.clock()
        try:
            moment = datetime.fromisoformat(highest)
        except ValueError:
            moment = local - timedelta(days=1)  # a day covers any zone that it may be taken in
        # One row from the future must not carry the floor past the present.
        moment = min(moment, zoned.astimezone(moment.tzinfo) if moment.tzinfo else local)
        if moment.year < 2:
            return None
        spelled = (moment - timedelta(seconds=lookback)).isoformat(" ", "seconds")
        return literal(spelled[:10] if len(highest) == 10 else spelled)


@dataclass(frozen=True)
class Writers:
    """The transactions that were open when floors were taken, and still are."""

    open: frozenset[str]

    @staticmethod
    def after_a_moment(reader: Reader) -> Writers:
        """Call it after `Cursor.floor`, and before the snapshot. Most transactions are short."""
        waiting, deadline = reader.open_transactions(), time.monotonic() + _PATIENCE_SECONDS
        while waiting and time.monotonic() < deadline:
            time.sleep(0.02)
            # One that is prepared meanwhile goes on under another name.
            waiting = reader.open_transactions() & {*waiting, PREPARED}
        return Writers(frozenset(waiting))


@dataclass
class Window:
    """What is new since a position, in the reader's snapshot."""

    reader: Reader
    cursor: Cursor
    columns: Sequence[str]
    known_by: Mapping[str, str]
    """The columns whose hash tells a row from those already sent, each with its type."""
    old: Any
    floor: str | None
    writers: Writers

    def __post_init__(self) -> None:
        if not self.old or self.old.get("cursor") != self.cursor.column:
            self.old = None
        elif not self.old["known_by"].items() <= self.known_by.items():
            self.old = {**self.old, "seen": None}

    @cached_property
    def position(self) -> dict[str, Any]:
        floor, waiting = self.floor, None
        if self.writers.open:
            floor, waiting = (self.old["floor"], self.old["waiting"]) if self.old else (None, None)
            if waiting and not self.writers.open.intersection([*waiting["for"], PREPARED]):
                floor, waiting = waiting["floor"], None
            waiting = waiting or {"floor": self.floor, "for": sorted(self.writers.open)}
        highest = self.cursor.highest(self.reader)
        [(rows, top)] = self._ask(f"SELECT count(*), {highest} {self._from(floor)}")
        hashes = self._hashes(floor, list(self.known_by)) if rows <= MOST_REMEMBERED else None
        return {
            "cursor": self.cursor.column,
            "floor": floor,
            "waiting": waiting,
            "rows": rows,
            "top": top,
            "known_by": dict(self.known_by),
            "seen": None if hashes is None else base64.b64encode(hashes.tobytes()).decode(),
        }

    def has_news(self) -> bool:
        if self.old is None or self.old["seen"] is None:
            return True
        hashes = self._hashes(self.old["floor"], list(self.old["known_by"]))
        return hashes is None or bool(_Unseen(self.old["seen"]).among(hashes).any())

    def rows(self, *, only_once: bool = False) -> Table:
        """The new rows. Where their hashes are not remembered, old ones may be among them."""
        cursor, select, old = self.cursor, name_list(self.columns), self.old
        source = self._from(old and old["floor"])
        if old and old["seen"]:
            row_hash = self._row_hash(list(old["known_by"]))
            query = f"SELECT {select}, {row_hash} AS {_HASH} {source}"
            return _Fresh(self.reader.select(query, cursor.name, cursor.values), old["seen"])
        if old and old["rows"] and only_once:
            source = self._above_the_top(source)
        return self.reader.select(f"SELECT {select} {source}", cursor.name, cursor.values)

    def _above_the_top(self, window: str) -> str:
        """If the rows up to the old highest value are as many as before, none of them is new."""
        top, column = self.old["top"], quoted(self.cursor.column)
        above = f"{column} IS NOT NULL"
        if top is not None:
            above = f"{column} > {self.cursor.literal(self.reader, top)}"
        [(rows,)] = self._ask(f"SELECT count(*) {window} AND NOT coalesce({above}, false)")
        if rows != self.old["rows"]:
            raise HeadraceError(
                f"the new rows of {self.cursor.name} cannot be told from those that were appended: "
                f"its columns changed, or over {MOST_REMEMBERED:,} rows lie within the look-back. "
                "Merge by a key, or empty the target to have it filled again"
            )
        return f"{window} AND {above}"

    def _from(self, floor: str | None) -> str:
        column = quoted(self.cursor.column)
        condition = f"{column} >= {floor} OR {column} IS NULL" if floor else "1 = 1"
        return f"FROM {self.cursor.source} WHERE ({condition})"

    def _hashes(self, floor: str | None, columns: Sequence[str]) -> Any:
        """Those of the rows from a floor up. None if there are too many to remember."""
        query = f"SELECT {self._row_hash(columns)} {self._from(floor)}"
        rows = self._ask(f"{query} LIMIT {MOST_REMEMBERED + 1}")
        return None if len(rows) > MOST_REMEMBERED else np.sort(np.array(rows, "<i8").ravel())

    def _row_hash(self, columns: Sequence[str]) -> str:
        return self.reader.row_hash(columns, self.cursor.source, self.cursor.values)

    def _ask(self, query: str) -> list[Any]:
        return self.reader.rows(query, self.cursor.values)


class _Unseen:
    """Each remembered hash stands for one row, so a second row just like it is new."""

    def __init__(self, seen: str) -> None:
        remembered = np.frombuffer(base64.b64decode(seen), "<i8")
        self._hashes, self._left = np.unique(remembered, return_counts=True)

    def among(self, hashes: Any) -> Any:
        fresh = np.ones(len(hashes), bool)
        for row in np.flatnonzero(np.isin(hashes, self._hashes)):
            slot = self._hashes.searchsorted(hashes[row])
            fresh[row] = self._left[slot] <= 0
            self._left[slot] -= 1
        return fresh


@dataclass(frozen=True)
class _Fresh(Table):
    source: Table
    seen: str

    @contextmanager
    def open(self, context: Context, *, final: bool) -> Iterator[Scan]:
        with self.source.open(context, final=final) as scan:
            schema = scan.schema.remove(len(scan.schema) - 1)

            def read(partition: Any) -> Batches:
                unseen = _Unseen(self.seen)
                with closing(scan.read(partition)) as batches:
                    for batch in filter(len, batches):
                        hashes = np.from_dlpack(batch.data[_HASH].cast(pa.int64()))
                        fresh = batch.filter(arrays.from_numpy(unseen.among(hashes)))
                        yield fresh.project(schema, {name: name for name in schema.names})

            yield replace(scan, schema=schema, read=read, relay=None)
