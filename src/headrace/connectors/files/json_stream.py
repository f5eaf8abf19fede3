"""Walks through a JSON document of any size, and cuts its lists into their elements."""

from __future__ import annotations

import codecs
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from itertools import count, pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np

from headrace.connectors.files import text
from headrace.connectors.files.source import Bytes, Reader
from headrace.connectors.files.tokens import with_quoted_nan
from headrace.flow.errors import DataError

_FIRST_WINDOW = 4 << 10
_SPACE = re.compile(rb"[ \t\r\n]*+")
_SCALAR = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[-+.\w]++', re.DOTALL)
_OPENING = re.compile(rb'\s*+(\{\s*+"[^"]*+")')
_CLOSERS = {b"[": b"]", b"{": b"}"}

_decode_elements = msgspec.json.Decoder(list[msgspec.Raw]).decode
_check = msgspec.json.Decoder(msgspec.Raw).decode


@contextmanager
def opened(data: Bytes, encoding: str) -> Iterator[JsonStream]:
    with data.reader() as file:
        yield JsonStream(file, encoding, data.name)


class JsonStream:
    def __init__(self, file: Reader, encoding: str, name: str) -> None:
        self.file, self._name = file, name
        self._read = text.utf8_reader(file, encoding, name)
        self._buffer = self._read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8)
        self._at, self._line = 0, 1
        if {0, 0xFE, 0xFF} & set(self._buffer):
            raise self._error("the text is not UTF-8. Set the encoding option, such as to utf-16")

    def peek(self) -> bytes:
        """The next character that is no space. Empty at the end."""
        while True:
            self._at = _SPACE.match(self._buffer, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._buffer) or not self._fill():
                return self._buffer[self._at : self._at + 1]

    def children(self) -> Iterator[str]:
        """The keys of an object or the indexes of a list. The caller reads each value."""
        closer = _CLOSERS[self._take(b"[{")]
        if self.peek() == closer:
            self._take(closer)
            return
        for index in count():
            key = str(index)
            if closer == b"}":
                if self.peek() != b'"':
                    raise self.error("a key in double quotes")
                key = msgspec.json.decode(self.scalar())
                self._take(b":")
            yield key
            if self._take(b"," + closer) == closer:
                return

    def pieces(self, *, is_long: bool = False) -> Generator[list[bytes], None, None]:
        """A list's elements or an object's members, some at a time and not yet checked."""
        closer = _CLOSERS[self._take(b"[{")]
        # The window starts small, since most lists are.
        window, is_closed = text.BLOCK_BYTES if is_long else _FIRST_WINDOW, self.peek() == closer
        while not is_closed:
            data = self._buffer[self._at : self._at + window]
            if window >= text.BLOCK_BYTES and closer == b"]" and (found := _like_the_first(data)):
                self._check_text(data[: found.length])
                self._at += found.length
                yield found.elements
                continue
            ends, is_closed = _ends(data)
            if ends:
                self._check_text(data[: ends[-1]])
                self._at += ends[-1] + (not is_closed)
                yield [
                    data[start + 1 : end].strip(b" \t\r\n") for start, end in pairwise([-1, *ends])
                ]
                window = max(window, min(8 * window, text.BLOCK_BYTES))
            elif len(data) == window:
                window *= 2
            elif not self._fill():
                raise self.error(repr(closer.decode()), at_end=True)
        self._take(closer)

    def skip(self, *, checked: bool = True) -> None:
        opener = self.peek()
        if opener not in _CLOSERS:
            self.scalar()
            return
        for pieces in self.pieces():
            if checked:
                self._check_json(opener + b",".join(pieces) + _CLOSERS[opener])

    def error(self, wanted: str, *, at_end: bool = False) -> DataError:
        found = b"" if at_end else self.peek()
        if not found:
            return self._error(f"the JSON ends before {wanted}. Is the file whole?")
        shown = self._buffer[self._at : self._at + 20].decode(errors="replace").splitlines()[0]
        return self._error(f"this is not JSON: {shown!r} stands where {wanted} should")

    def _error(self, reason: str) -> DataError:
        return DataError(reason, f"{self._name}, line {self._current_line()}")

    def _current_line(self) -> int:
        return self._line + int(
            np.count_nonzero(np.frombuffer(self._buffer, np.uint8, self._at) == ord("\n"))
        )

    def _take(self, wanted: bytes) -> bytes:
        found = self.peek()
        if not found or found not in wanted:
            raise self.error(" or ".join(map(repr, wanted.decode())))
        self._at += 1
        return found

    def scalar(self) -> bytes:
        """The token of a value that is no list or object."""
        is_string = self.peek() == b'"'
        while True:
            found = _SCALAR.match(self._buffer, self._at)
            is_whole = found.end() < len(self._buffer) if found else not is_string
            if is_whole or not self._fill():
                break
        if not found:
            raise self.error("a closing quote" if is_string else "a value", at_end=is_string)
        self._check_text(found[0])
        self._check_json(found[0])
        self._at += len(found[0])
        return found[0]

    def _check_text(self, data: bytes) -> None:
        if not data.isascii():
            text.check_utf8(text.Lines(data, self._current_line(), 0, 0), self._name)

    def _check_json(self, data: bytes) -> None:
        try:
            _check(with_quoted_nan(data) if b"NaN" in data or b"Infinity" in data else data)
        except RecursionError:
            raise self._error("the JSON is nested too deeply") from None
        except ValueError as error:
            raise self._error(f"up to here, {error}") from None

    def _fill(self) -> bool:
        pending = len(self._buffer) - self._at
        if pending > text.LONGEST_ROW:
            raise self._error(f"the value is longer than {text.LONGEST_ROW >> 20} MB")
        more = self._read(text.next_size(pending))
        self._line = self._current_line()
        self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)


class _Elements(NamedTuple):
    elements: list[bytes]
    length: int


def _like_the_first(data: bytes) -> _Elements | None:
    """The elements before the last object that begins as the first does, which is many times
    faster than `_ends`. What parses as a list was cut between two of its elements."""
    if not (opening := _OPENING.match(data)):
        return None
    comma = data.rfind(b",", 0, data.rfind(opening[1]))
    try:
        elements = _decode_elements(b"[%s]" % data[:comma]) if comma > 0 else []
    except (ValueError, RecursionError):
        return None
    return _Elements(list(map(bytes, elements)), comma + 1) if elements else None


def _ends(data: bytes) -> tuple[list[int], bool]:
    """Where each whole piece ends in the inside of a list or object, and whether that closes."""
    values = np.frombuffer(data, np.uint8)
    quotes = _quotes(data)

    def outside_strings(offsets: Any) -> Any:
        return offsets[np.searchsorted(quotes, offsets) % 2 == 0]

    folded = values | 0x20  # makes [ and ] into { and }
    brackets = outside_strings(np.flatnonzero((folded == ord("{")) | (folded == ord("}"))))
    depths = np.concatenate([[0], np.cumsum(np.where(folded[brackets] == ord("{"), 1, -1))])
    closing = brackets[np.flatnonzero(depths[1:] < 0)[:1]].tolist()
    commas = np.flatnonzero(values[: closing[0] if closing else None] == ord(","))
    commas = outside_strings(commas[depths[np.searchsorted(brackets, commas)] == 0])
    return [*commas.tolist(), *closing], bool(closing)


def _quotes(data: bytes) -> Any:
    """The offsets of those that begin or end a string."""
    values = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(values == ord('"'))
    if b"\\" not in data:
        return quotes
    is_escaped = values.take(quotes - 1, mode="clip") == ord("\\")
    may_be_doubled = (values.take(quotes[is_escaped] - 2, mode="clip") == ord("\\")).any()
    if may_be_doubled and b"\\\\" in data:
        return _quotes(data.replace(b"\\\\", b"__"))
    return quotes[~is_escaped]
