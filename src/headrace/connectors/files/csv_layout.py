"""How a CSV file is laid out: its delimiter, its column names and the line of its first row."""

from __future__ import annotations

import re
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from headrace.connectors.files import text
from headrace.connectors.files.csv_syntax import Syntax
from headrace.connectors.files.grid import (
    SAMPLE_ROWS,
    GridOptions,
    Heading,
    Row,
    header_index,
    heading_of,
)
from headrace.connectors.files.options import check_encoding
from headrace.connectors.files.source import Bytes
from headrace.flow.errors import DataError, HeadraceError, UsageError
from headrace.flow.names import listed

DELIMITERS = ",;\t|"
_SAMPLE_BYTES = 64 << 10
_ENOUGH_ROWS = 10
_OTHER_FORMATS = {
    rb'\s*\{\s*"[^"]*"\s*:': "jsonl or json",
    rb"\s*\[\s*\{": "json",
    rb"PAR1\x15": "parquet",
    rb"PK\x03\x04": "xlsx, if it is a workbook",
    rb"\x1f\x8b": "csv.gz",
    rb"\x28\xb5\x2f\xfd": "csv.zst",
    rb"<\?xml": "xml",
}


@dataclass(frozen=True, kw_only=True)
class CsvOptions(GridOptions):
    delimiter: str | None = None
    quote: str = '"'
    escape: str | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_encoding(self.encoding)
        delimiter, *others = self.marks
        marks = [*(delimiter or DELIMITERS), *filter(None, others)]
        if len(set(marks)) < len(marks):
            raise UsageError("delimiter, quote and escape must differ")

    @property
    def marks(self) -> tuple[str | None, str | None, str | None]:
        quote = None if self.quote in ("", "none") else one_character(self.quote, "quote")
        escape = one_character(self.escape, "escape")
        return one_character(self.delimiter), quote, None if escape == quote else escape


@dataclass(frozen=True, eq=False)
class Layout:
    syntax: Syntax
    heading: Heading
    skip: int
    """The number of lines before the first row."""
    line_end: str = "\n"
    header_fields: int = 0


@dataclass(frozen=True, eq=False)
class _Sample:
    """The start of a file, as one syntax reads it."""

    syntax: Syntax
    head: bytes
    first: int
    options: CsvOptions

    @cached_property
    def _read(self) -> tuple[list[bytes], list[Row]]:
        lines, rows, position = [], list[Row](), self.first
        for found in islice(self.syntax.rows(self.head), SAMPLE_ROWS):
            lines.append(found[0])
            rows.append(Row(position, self.syntax.fields(found[0]), self.syntax.spaced))
            position += len(found[0].splitlines())
            if len(rows) == _ENOUGH_ROWS + self.options.header_rows and _is_plain(rows):
                break
        return lines, rows

    @property
    def lines(self) -> list[bytes]:
        return self._read[0]

    @property
    def rows(self) -> list[Row]:
        return self._read[1]

    @cached_property
    def header(self) -> int:
        return header_index(self.rows, self.options)

    @cached_property
    def widths(self) -> list[int]:
        """Those of the header and of each row below it."""
        rows = self.rows[self.header :]
        return [len(row.cells) for row in rows[:1] + [r for r in rows[1:] if r.filled]] or [1]

    @property
    def is_mostly_even(self) -> bool:
        return 2 * self.widths.count(self.widths[0]) > len(self.widths) + 1


def _is_plain(rows: list[Row]) -> bool:
    """Whether they are a full header and rows of its width, so that no more need be looked at."""
    return {len(row.cells) for row in rows} == {len(rows[0].filled)} != {1}


def one_character(given: str | None, option: str = "delimiter") -> str | None:
    character = "\t" if given in ("tab", r"\t") else given
    taken = '"\r\n' if option == "delimiter" else "\r\n"
    if character is not None and (len(character.encode()) != 1 or character in taken):
        other = {"delimiter": " or 'tab'", "quote": " or 'none'"}.get(option, "")
        raise UsageError(f"{option} must be one ASCII character{other}, not {given!r}")
    return character


def find_layout(data: Bytes, options: CsvOptions, usual: str) -> Layout:
    """`usual` is the delimiter that the format's name stands for."""
    head, skip = _head(data, options)
    blank = range((options.skip or 0) + 1, skip + 1)
    given, quote, escape = options.marks
    if announced := re.match(rb'"?sep=([^"\r\n])"?(?:\r\n?|\n)', head):  # a line for Excel
        given, head, skip = given or announced[1].decode(), head[announced.end() :], skip + 1
    present = [d for d in DELIMITERS if d != usual and d.encode() in head]
    samples = [
        _sample(Syntax(data.name, delimiter, quote, escape), head, skip + 1, options)
        for delimiter in ([given] if given else [usual, *present])
    ]
    sample = samples[0] if given else _best(samples, data.name)
    if head and not sample.lines:
        sample.syntax.cut(head, skip + 1, at_end=True)  # raises, and says what is wrong
    heading = heading_of(sample.rows, options, data.name, "line")
    heading = replace(heading, blank=[*blank, *heading.blank])
    if not sample.lines:
        return Layout(sample.syntax, heading, skip)
    header = sample.lines[sample.header]
    line_end = header[len(header.rstrip(b"\r\n")) :].decode()
    skip += sum(len(line.splitlines()) for line in sample.lines[: heading.body])
    return Layout(sample.syntax, heading, skip, line_end, sample.widths[0])


def _head(data: Bytes, options: CsvOptions) -> tuple[bytes, int]:
    """The start of the file from its first line that is not blank, and the lines before that."""
    head, skipped = b"", options.skip or 0
    with closing(text.blocks(data, options.encoding, text.whole_lines, skipped)) as blocks:
        while len(head) < _SAMPLE_BYTES and (lines := next(blocks, None)):
            for pattern, format in () if head else _OTHER_FORMATS.items():
                if re.match(pattern, lines.data):
                    advice = f"Set the format option to {format}"
                    raise HeadraceError(f"{data.name} is not CSV text. {advice}")
            text.check_utf8(lines, data.name)
            filled = lines.data if head else lines.data.lstrip(b"\r\n")
            skipped += text.count_lines(lines.data[: len(lines.data) - len(filled)])
            head += filled
    if b"\0" in head[:2]:
        reason = "the text is not UTF-8. Set the encoding option, for example to utf-16-le"
        raise DataError(reason, f"{data.name}, line {skipped + 1}")
    return head, skipped


def _sample(syntax: Syntax, head: bytes, first: int, options: CsvOptions) -> _Sample:
    """Spaces belong to the separators if the header has one after each, or every row has."""
    plain, byte = _Sample(syntax, head, first, options), syntax.delimiter.encode()
    mark = re.escape(byte)
    each_spaced = rb"[^%s]*+(?:%s [^%s]*+)+%s?\s*" % (mark, mark, mark, mark)
    lines = head[:_SAMPLE_BYTES].splitlines()[:SAMPLE_ROWS]
    likely = (line for line in lines if 2 * line.count(byte + b" ") >= line.count(byte) > 0)
    if byte == b" " or not any(_is_spaced(line, each_spaced) for line in likely):
        return plain
    spaced = _Sample(replace(syntax, spaced=True), head, first, options)
    lines = [line for line in spaced.lines[spaced.header :] if not syntax.is_blank(line)]
    found = [_is_spaced(line, each_spaced) for line in lines]
    return spaced if found and (found[0] or (len(found) > 2 and all(found[1:]))) else plain


def _is_spaced(line: bytes, pattern: bytes) -> bool:
    return bool(re.fullmatch(pattern, re.sub(rb'"[^"]*"', b"x", line)))


def _is_table(sample: _Sample, readings: list[_Sample]) -> bool:
    """Whether its header is one, and no title that happens to hold the delimiter."""
    width = sample.widths[0]
    is_widest = all(other is sample or other.widths[0] < width for other in readings)
    return sample.is_mostly_even and (sample.widths[1] >= width or is_widest)


def _best(samples: list[_Sample], source: str) -> _Sample:
    """The one that splits the first rows evenly, else the one that splits most as the header."""
    split = [sample for sample in samples if sample.widths[0] > 1]
    if headers := [sample.header for sample in split if _is_table(sample, split)]:
        # A ragged row must not turn the header into the title of another reading.
        split = [sample for sample in split if sample.header <= min(headers)]
    even = [sample for sample in split if len(set(sample.widths)) == 1]
    if len(even) > 1 and len(even := [s for s in even if not s.header] or even) > 1:
        found = listed([sample.syntax.delimiter for sample in even])
        raise HeadraceError(f"{source} can be split by any of {found}. Set the delimiter option")
    in_rows = [s for s in samples if len(s.widths) > 2 and min(s.widths[1:]) == max(s.widths) > 1]
    if in_rows and not split and in_rows[0] is not samples[0]:
        delimiter, usual = in_rows[0].syntax.delimiter, samples[0].syntax.delimiter
        raise HeadraceError(
            f"{source} has one name in its first line, and {delimiter!r} in each row after it. "
            f"If that line is a title, set skip=1. If there is one column, set delimiter={usual!r}"
        )
    # One column, some of whose values hold another delimiter, has no title.
    candidates = even or [s for s in split if s.is_mostly_even]
    candidates = candidates or [sample for sample in split if not sample.header]
    return max(candidates, key=lambda sample: sample.widths[0], default=samples[0])
