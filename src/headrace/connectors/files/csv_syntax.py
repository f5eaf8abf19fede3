"""Where CSV rows end, and whether their quotes are sound.

Arrow's parser is fast but forgiving: it reads `"a"b` as `ab`, and lets a quote that is never
closed swallow the rows after it. So each block is checked here first.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from headrace.connectors.files.text import Lines, count_lines, last_line_end, line_ends
from headrace.flow.errors import DataError

_QUOTE = ord('"')
_QUOTED = rb'"[^"]*+(?:""[^"]*+)*+"'


@dataclass(frozen=True)
class Syntax:
    source: str
    delimiter: str

    def cut(self, data: bytes, line: int, at_end: bool) -> int:
        """The end of the last whole row in `data`, which begins with a row."""
        quotes = self._paired_quotes(data)
        if quotes is None:
            return self._cut_slowly(data, line, at_end)
        if at_end and len(quotes) % 2:
            raise self._error(data, quotes[-1], line, "a quote is never closed. Is the file whole?")
        end = last_line_end(data, len(data))
        while (before := int(np.searchsorted(quotes, end))) % 2:
            end = last_line_end(data, quotes[before - 1])
        return end

    def rows(self, data: bytes) -> Iterator[re.Match[bytes]]:
        """Each whole row from the start of `data`, blank ones too."""
        at = 0
        while row := self._row.match(data, at):
            yield row
            at = row.end()

    def fields(self, row: bytes) -> list[str]:
        found = re.findall(rb"(%s)%s" % (self._field, self._between), row.rstrip(b"\r\n") + b"\n")
        return [(f[1:-1].replace(b'""', b'"') if f[:1] == b'"' else f).decode() for f in found]

    def starts(self, lines: Lines, blank_rows: bool) -> Any:
        """For each line, whether a row begins on it."""
        data = lines.data
        offsets = np.concatenate([[0], np.flatnonzero(line_ends(data))[:-1] + 1])
        quotes = self._paired_quotes(data)
        if quotes is None:
            starts = np.isin(offsets, [row.start() for row in self.rows(data)])
        else:
            starts = np.searchsorted(quotes, offsets) % 2 == 0
        if not blank_rows:
            starts &= ~np.isin(np.frombuffer(data, np.uint8)[offsets], list(b"\r\n"))
        return starts

    def _paired_quotes(self, data: bytes) -> Any:
        """The offsets of the quotes, if they all stand at the edges of fields. Else None."""
        if _QUOTE not in data:
            return np.empty(0, np.intp)
        values = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(values == _QUOTE)
        for neighbours in (quotes[::2] - 1, quotes[1::2] + 1):
            if not self._is_edge.take(values.take(neighbours, mode="clip")).all():
                return None
        return quotes

    def _cut_slowly(self, data: bytes, line: int, at_end: bool) -> int:
        """For text such as `5" pipe`, whose quote is no quote."""
        end = _matched(rb"(?:%s)*+" % self._row.pattern, data, 0)
        field = _matched(rb"(?:(?:%s)%s)*+" % (self._field, re.escape(self._byte)), data, end)
        closed = _matched(_QUOTED, data, field)
        if field < closed < len(data):
            reason = (
                "text follows the quote that closes this field. Double each quote inside a quoted "
                "field, or check the delimiter option"
            )
            raise self._error(data, field, line, reason)
        if at_end and end < len(data):
            raise self._error(data, field, line, "a quote is never closed. Is the file whole?")
        # A return at the very end may be the first half of CRLF.
        return self.cut(data[:-1], line, False) if data[end - 1 :] == b"\r" else end

    def _error(self, data: bytes, offset: int, line: int, reason: str) -> DataError:
        return DataError(reason, f"{self.source}, line {line + count_lines(data[:offset])}")

    @cached_property
    def _byte(self) -> bytes:
        return self.delimiter.encode()

    @cached_property
    def _is_edge(self) -> Any:
        return np.isin(np.arange(256), list(b'"\r\n' + self._byte))

    @cached_property
    def _between(self) -> bytes:
        return rb"[%s\n]" % re.escape(self._byte)

    @cached_property
    def _field(self) -> bytes:
        return rb'%s|(?!")[^%s\r\n]*+' % (_QUOTED, re.escape(self._byte))

    @cached_property
    def _row(self) -> re.Pattern[bytes]:
        field, between = self._field, re.escape(self._byte)
        return re.compile(rb"(?:%s)(?:%s(?:%s))*+(?:\r\n?|\n)" % (field, between, field))


def _matched(pattern: bytes, data: bytes, start: int) -> int:
    found = re.compile(pattern).match(data, start)
    return found.end() if found else start
