"""How a CSV file is laid out: its delimiter, its column names and the line of its first row."""

from __future__ import annotations

import re
from contextlib import closing
from dataclasses import dataclass
from itertools import islice

from headrace.connectors.files import text
from headrace.connectors.files.csv_syntax import Syntax
from headrace.connectors.files.source import Bytes
from headrace.flow.context import Context
from headrace.flow.errors import DataError, HeadraceError, UsageError
from headrace.flow.names import listed, numbered

MOST_COLUMNS = 20_000

DELIMITERS = ",;\t|"
_SAMPLE_ROWS = 50
_SAMPLE_BYTES = 64 << 10
_PADDING = " \t\u00a0\u200b\u200c\u200d\u2060\ufeff"
_OTHER_FORMAT = re.compile(rb'\s*(?:\{\s*"[^"]*"\s*:|\[\s*\{)|PAR1|PK\x03\x04|\x1f\x8b|<\?xml')


@dataclass(frozen=True, kw_only=True)
class CsvOptions(text.TextOptions):
    delimiter: str | None = None
    header: bool = True
    skip: int = 0
    null_values: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        one_character(self.delimiter)
        if self.skip < 0:
            raise UsageError(f"skip must be 0 or more, not {self.skip}")


@dataclass(frozen=True)
class Layout:
    syntax: Syntax
    names: list[str]
    skip: int
    """The number of lines before the first row."""
    line_end: str = "\n"


def one_character(delimiter: str | None) -> str | None:
    character = "\t" if delimiter in ("tab", r"\t") else delimiter
    if character is not None and (len(character.encode()) != 1 or character in '"\r\n'):
        raise UsageError(f"delimiter must be one ASCII character or 'tab', not {delimiter!r}")
    return character


def find_layout(data: Bytes, options: CsvOptions, usual: str, context: Context) -> Layout:
    """`usual` is the delimiter that the format's name stands for."""
    head, skip = _head(data, options)
    given = one_character(options.delimiter)
    if announced := re.match(rb'"?sep=([^"\r\n])"?(?:\r\n?|\n)', head):  # a line for Excel
        given, head, skip = given or announced[1].decode(), head[announced.end() :], skip + 1
    syntax = Syntax(data.name, given or _delimiter(head, data.name, usual))
    if not head:
        return Layout(syntax, [], skip)
    first = next(syntax.rows(head), None)
    if first is None:
        syntax.cut(head, skip + 1, at_end=True)  # raises, and says what is wrong
    assert first is not None
    fields = syntax.fields(first[0])
    if len(fields) > MOST_COLUMNS:
        raise HeadraceError(f"{data.name} has {len(fields)} columns; the limit is {MOST_COLUMNS}")
    line_end = first[0][len(first[0].rstrip(b"\r\n")) :].decode()
    if not options.header:
        return Layout(syntax, _names([""] * len(fields)), skip, line_end)
    names = _names(fields)
    for field, name in zip(fields, names, strict=True):
        if name != field.strip(_PADDING):
            context.notice(f"{data.name}: a blank or repeated column name is read as {name!r}")
    return Layout(syntax, names, skip + text.count_lines(first[0]), line_end)


def _head(data: Bytes, options: CsvOptions) -> tuple[bytes, int]:
    """The start of the file from its first line that is not blank, and the lines before that."""
    whole_lines = text.blocks(
        data, options.encoding, lambda b, *_: text.last_line_end(b, len(b)), options.skip
    )
    head, skipped = b"", options.skip
    with closing(whole_lines) as blocks:
        while len(head) < _SAMPLE_BYTES and (lines := next(blocks, None)):
            if not head and _OTHER_FORMAT.match(lines.data):
                raise HeadraceError(f"{data.name} is not CSV text. Check the format option")
            text.check_utf8(lines, data.name)
            filled = lines.data if head else lines.data.lstrip(b"\r\n")
            skipped += text.count_lines(lines.data[: len(lines.data) - len(filled)])
            head += filled
    if b"\0" in head[:2]:
        reason = "the text is not UTF-8. Set the encoding option, for example to utf-16-le"
        raise DataError(reason, f"{data.name}, line {skipped + 1}")
    return head, skipped


def _delimiter(head: bytes, source: str, usual: str) -> str:
    """The one that splits the first rows evenly, else the one that splits the header."""
    even: list[tuple[int, str]] = []
    uneven: list[tuple[int, str]] = []
    in_rows = []
    for delimiter in dict.fromkeys(usual + DELIMITERS):
        syntax = Syntax(source, delimiter)
        rows = [row[0] for row in islice(syntax.rows(head), _SAMPLE_ROWS) if row[0].strip(b"\r\n")]
        first, *others = [len(syntax.fields(row)) for row in rows] or [1]
        if first > 1:
            (even if set(others) <= {first} else uneven).append((first, delimiter))
        elif len(others) > 1 and len(set(others)) == 1 and others[0] > 1:
            in_rows.append(delimiter)
    if len(even) > 1:
        found = listed([delimiter for _, delimiter in even])
        raise HeadraceError(f"{source} can be split by any of {found}. Set the delimiter option")
    if in_rows and not even and not uneven and usual not in in_rows:
        raise HeadraceError(
            f"{source} has one name in its first line, and {in_rows[0]!r} in each row after it. "
            f"If that line is a title, set skip=1. If there is one column, set delimiter={usual!r}"
        )
    return max(even or uneven, key=lambda found: found[0], default=(1, usual))[1]


def _names(fields: list[str]) -> list[str]:
    return numbered(field.strip(_PADDING) or f"column_{n}" for n, field in enumerate(fields, 1))
