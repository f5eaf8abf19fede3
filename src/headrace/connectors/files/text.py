"""What the text formats share: their bytes as UTF-8, in blocks of whole rows."""

from __future__ import annotations

import codecs
import io
from collections.abc import Callable, Generator
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np

from headrace.connectors.files.format import Output
from headrace.connectors.files.source import Bytes
from headrace.flow.errors import DataError, HeadraceError
from headrace.table.gathering import enlargement

BLOCK_BYTES = 2 << 20
LONGEST_ROW = 128 << 20


@dataclass(frozen=True)
class Lines:
    """Whole rows of a text file, in UTF-8."""

    data: bytes
    first: int
    count: int
    progress: float


def blocks(
    data: Bytes, encoding: str, cut: Callable[[bytes, int, bool], int], skip: int = 0
) -> Generator[Lines, None, None]:
    """The file in blocks, each ending where `cut(bytes, first line, at end)` says a row ends."""
    with data.reader() as file:
        read = utf8_reader(file, encoding, data.name)
        pending, line, size = read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8), 1, 0
        while more := read(next_size(len(pending), data.block_bytes or size)) or pending:
            at_end = more is pending
            pending = _ended(pending) if at_end else pending + more
            if skip:
                ends = np.flatnonzero(line_ends(pending[: last_line_end(pending, len(pending))]))
                if skipped := min(skip, len(ends)):
                    pending, line = pending[ends[skipped - 1] + 1 :], line + skipped
                    skip -= skipped
            end = 0 if skip else cut(pending, line, at_end)
            if end:
                rows, pending = pending[:end], pending[end:]
                count = count_lines(rows)
                yield Lines(rows, line, count, file.progress)
                line, size = line + count, block_for(rows[last_line_end(rows, end - 2) :])
            elif len(pending) > LONGEST_ROW:
                reason = f"the row is longer than {LONGEST_ROW >> 20} MB. Is a quote left open?"
                raise DataError(reason, f"{data.name}, line {line}")


def next_size(pending: int, block: int = 0) -> int:
    """How much to read: a block, or as much again of a row that has not ended, up to its limit."""
    return max(block or BLOCK_BYTES, min(pending, LONGEST_ROW + 1 - pending))


def block_for(row: bytes) -> int:
    """The bytes in a block of such rows.

    They are more for many columns, and fewer for empty values, which take more room once read.
    """
    if row.startswith(b"{"):
        return BLOCK_BYTES * max(enlargement(row.count(b'":')) - 1, 1)  # JSON takes more room
    values = max(map(row.count, b",;\t|")) + 1
    if len(row) > 32 * values:  # which may be the commas of prose
        return BLOCK_BYTES
    return ceil(BLOCK_BYTES * enlargement(values) * min(len(row) / values / 8, 1))


def whole_lines(data: bytes, line: int, at_end: bool) -> int:
    return last_line_end(data, len(data))


def line_ends(data: bytes) -> Any:
    """For each byte, whether a line ends with it."""
    values = np.frombuffer(data, np.uint8)
    ends = values == ord("\n")
    if b"\r" in data:
        returns = values == ord("\r")
        returns[:-1] &= ~ends[1:]
        ends |= returns
    return ends


def count_lines(data: bytes) -> int:
    return int(np.count_nonzero(line_ends(data)))


def last_line_end(data: bytes, before: int) -> int:
    # A return at the very end may be the first half of CRLF.
    feed = data.rfind(b"\n", 0, before)
    return max(feed, data.rfind(b"\r", feed + 1, min(before, len(data) - 1))) + 1


def check_utf8(lines: Lines, name: str) -> None:
    try:
        if not lines.data.isascii():
            lines.data.decode()
    except UnicodeDecodeError as error:
        line = lines.first + count_lines(lines.data[: error.start])
        reason = "the text is not UTF-8. Set the encoding option, for example to cp1252 or utf-16"
        raise DataError(reason, f"{name}, line {line}") from None


def copy_lines(data: Bytes, output: Output) -> None:
    """Copy a file, and end its last line if it does not."""
    last = b"\n"
    with data.reader() as file:
        while chunk := file.read(BLOCK_BYTES):
            output(chunk)
            last = chunk
    if not last.endswith((b"\n", b"\r")):
        output(b"\n")


def _ended(data: bytes) -> bytes:
    return data if data.endswith(b"\n") else data + b"\n"


def utf8_reader(file: io.BufferedReader, encoding: str, name: str) -> Callable[[int], bytes]:
    if codecs.lookup(encoding).name == "utf-8":
        return file.read
    text = io.TextIOWrapper(file, encoding, newline="")

    def read(size: int) -> bytes:
        try:
            return text.read(size).encode()
        except UnicodeError as error:
            raise HeadraceError(
                f"{name} is not {encoding}; check the encoding option: {error}"
            ) from None

    return read
