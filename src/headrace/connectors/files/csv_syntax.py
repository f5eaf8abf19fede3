"""Where CSV rows end, and whether their quotes are sound.

Arrow's parser is fast but forgiving: it reads `"a"b` as `ab`, and lets a quote that is never
closed swallow the rows after it. So each block is checked here first.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from headrace.connectors.files import bits
from headrace.connectors.files.grid import MOST_COLUMNS
from headrace.connectors.files.text import Lines, count_lines, last_line_end, line_ends
from headrace.flow.errors import DataError

_NEVER_CLOSED = "a quote is never closed. Is the file whole?"


@dataclass(frozen=True)
class Syntax:
    source: str
    delimiter: str
    quote: str | None = '"'
    escape: str | None = None
    spaced: bool = False
    """Whether spaces around a field belong to the separator."""

    def cut(self, data: bytes, line: int, at_end: bool) -> int:
        """The end of the last whole row in `data`, which begins with a row."""
        quoted = self._within_quotes(data)
        if quoted is None:
            return self._cut_slowly(data, line, at_end)
        if at_end and bits.at(quoted, len(data)):
            raise self._error(data, data.rfind(self._quote), line, _NEVER_CLOSED)
        end = last_line_end(data, len(data))
        while bits.at(quoted, end):
            end = last_line_end(data, data.rfind(self._quote, 0, end))
        return end

    def rows(self, data: bytes) -> Iterator[re.Match[bytes]]:
        """Each whole row from the start of `data`, blank ones too."""
        at = 0
        while row := self._row.match(data, at):
            yield row
            at = row.end()

    def fields(self, row: bytes) -> list[str]:
        """At most one more than a table may have."""
        if not any(mark in row for mark in (self._quote, self._escape) if mark):
            found = row.rstrip(b"\r\n").decode().split(self.delimiter, MOST_COLUMNS)
            return [field.strip(" ") for field in found] if self.spaced else found
        fields = [field[1] for field in islice(self._ended_field.finditer(row), MOST_COLUMNS + 1)]
        mark = b"" if self.spaced or self.escape else self._quote
        return [(self._unquoted(f) if f.startswith(mark) else f).decode() for f in fields]

    def is_blank(self, row: bytes) -> bool:
        return not row.strip(b" \t\r\n" + self._byte)

    def for_arrow(self, data: bytes) -> bytes:
        """Whole rows as Arrow must get them. It keeps all spaces, and drops every escape."""
        if self.spaced:
            fields = self._ended_field.findall(data)
            data = b"".join([field.rstrip(b" ") + end for field, end in fields])
        if self._escape and self._escape in data:
            data = self._escaped.sub(lambda found: found[0] * (1 if found[1] else 2), data)
        return data

    def starts(self, lines: Lines) -> tuple[Any, Any]:
        """For each line, whether a row begins on it, and whether it is empty."""
        data = lines.data
        offsets = np.concatenate([[0], np.flatnonzero(line_ends(data))[:-1] + 1])
        quoted = self._within_quotes(data)
        if quoted is None:
            starts = np.isin(offsets, [row.start() for row in self.rows(data)])
        else:
            starts = ~bits.at(quoted, offsets)
        if self.spaced:
            return starts, np.array([not line.strip(b" ") for line in data.splitlines()])
        return starts, np.isin(np.frombuffer(data, np.uint8)[offsets], list(b"\r\n"))

    def _unquoted(self, field: bytes) -> bytes:
        field, quote = field.rstrip(b" ") if self.spaced else field, self._quote
        if quote and field.startswith(quote):
            field = field[1:-1].replace(quote * 2, quote)
        return (
            self._escaped.sub(lambda found: found[1] or found[0], field) if self.escape else field
        )

    def _within_quotes(self, data: bytes) -> Any:
        """A bit for each byte. None unless all quotes stand at the edges of fields."""
        if self._escape and self._escape in data:
            return None
        if not self._quote or self._quote not in data:
            return bits.none(len(data))
        values = np.frombuffer(data, np.uint8)
        quotes = bits.where(values == ord(self._quote))
        quoted, bare = bits.after_odd_count(quotes), ~quotes
        for mark in filter(data.__contains__, self._byte + b"\r\n"):
            bare &= ~bits.where(values == mark)
        bare &= ~quoted
        bare[-1] &= (1 << len(data) % 64) - 1  # what lies beyond is not known yet
        return None if ((bits.after(quotes) & bare) | (bits.after(bare) & quotes)).any() else quoted

    def _cut_slowly(self, data: bytes, line: int, at_end: bool) -> int:
        """For text such as `5" pipe`, whose quote is no quote."""
        end = _matched(rb"(?:%s)*+" % self._row.pattern, data, 0)
        field = _matched(rb"(?:%s%s)*+" % (self._field, re.escape(self._byte)), data, end)
        closed = _matched(self._spaces + self._quoted + self._spaces, data, field)
        if field < closed < len(data):
            reason = (
                "text follows the quote that closes this field. Double each quote inside a quoted "
                "field, or check the delimiter, quote and escape options"
            )
            raise self._error(data, field, line, reason)
        if at_end and end < len(data):
            raise self._error(data, field, line, _NEVER_CLOSED)
        # A return at the very end may be the first half of CRLF.
        return self.cut(data[:-1], line, False) if data[end - 1 :] == b"\r" else end

    def _error(self, data: bytes, offset: int, line: int, reason: str) -> DataError:
        return DataError(reason, f"{self.source}, line {line + count_lines(data[:offset])}")

    @cached_property
    def _byte(self) -> bytes:
        return self.delimiter.encode()

    @cached_property
    def _quote(self) -> bytes:
        return (self.quote or "").encode()

    @cached_property
    def _escape(self) -> bytes:
        return (self.escape or "").encode()

    @cached_property
    def _spaces(self) -> bytes:
        return b" *+" if self.spaced else b""

    @cached_property
    def _escaped(self) -> re.Pattern[bytes]:
        """An escape, and what it escapes. Before anything else it is text, as in C:\\temp."""
        special = re.escape(self._byte + self._quote + self._escape + b"\r\n")
        return re.compile(rb"%s([%s])?" % (re.escape(self._escape), special))

    def _without(self, characters: bytes) -> bytes:
        other = rb"[^%s]*+" % re.escape(characters + self._escape)
        escaped = rb"%s(?s:.)" % re.escape(self._escape)
        return rb"%s(?:%s%s)*+" % (other, escaped, other) if self.escape else other

    @cached_property
    def _quoted(self) -> bytes:
        if not self.quote:
            return b"(?!)"
        quote, inside = re.escape(self._quote), self._without(self._quote)
        return rb"%s%s(?:%s%s)*+%s" % (quote, inside, quote * 2, inside, quote)

    @cached_property
    def _value(self) -> bytes:
        unopened = rb"(?!%s)" % re.escape(self._quote) if self.quote else b""
        bare = unopened + self._without(self._byte + b"\r\n")
        return rb"%s%s|%s" % (self._quoted, self._spaces, bare)

    @cached_property
    def _field(self) -> bytes:
        return rb"%s(?:%s)" % (self._spaces, self._value)

    @cached_property
    def _ended_field(self) -> re.Pattern[bytes]:
        end = re.escape(self._byte) + rb"|\r\n?|\n"
        return re.compile(rb"%s(%s)(%s)" % (self._spaces, self._value, end))

    @cached_property
    def _row(self) -> re.Pattern[bytes]:
        field, between = self._field, re.escape(self._byte)
        return re.compile(rb"%s(?:%s%s)*+(?:\r\n?|\n)" % (field, between, field))


def _matched(pattern: bytes, data: bytes, start: int) -> int:
    found = re.compile(pattern).match(data, start)
    return found.end() if found else start
