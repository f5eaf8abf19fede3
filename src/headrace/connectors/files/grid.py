"""Finds the table in rows of cells, as CSV files and sheets have them: its header and its names."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest

from headrace.connectors.files.options import TextOptions
from headrace.flow.errors import HeadraceError, UsageError, excerpt
from headrace.flow.names import numbered

MOST_COLUMNS = 20_000
SAMPLE_ROWS = 60
PADDING = " \t\r\n\u00a0\u200b\u200c\u200d\u2060\ufeff"

_MOST_TITLE_ROWS = 30
_TYPED = re.compile(r"[-+\u2212$€£(]*\d[-+\d.,:/ \u00a0TZeE]*[%)]?|(?i:true|false)")
_YEAR = re.compile(r"(?:1[89]|2[01])\d\d(?:[-/][\d/-]+)?")


@dataclass(frozen=True, kw_only=True)
class GridOptions(TextOptions):
    header: bool = True
    header_rows: int = 1
    skip: int | None = None
    """Without it, a title is skipped."""
    skip_footer: int = 0
    keep_blank_rows: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, least in {"skip": 0, "skip_footer": 0, "header_rows": 1}.items():
            if (given := getattr(self, name)) is not None and given < least:
                raise UsageError(f"{name} must be {least} or more, not {given}")


@dataclass(frozen=True, eq=False)
class Row:
    position: int
    cells: Sequence[str]
    spaced: bool = False
    """Whether a space was taken off its cells, such as prose has after a comma."""

    @cached_property
    def filled(self) -> list[str]:
        return [text for cell in self.cells if (text := cell.strip(PADDING))]

    @property
    def shown(self) -> str:
        return excerpt(", ".join(self.filled))

    def cell(self, column: int) -> str:
        return self.cells[column].strip(PADDING) if column < len(self.cells) else ""


@dataclass(frozen=True, eq=False)
class Heading:
    names: list[str]
    spare: frozenset[str]
    """Columns without a name, as a trailing separator makes one. They count only with a value."""
    named: int
    """How many fields the header gives names to."""
    position: int
    body: int
    """The index of the first row after it, among those that were looked at."""
    remarks: list[str]
    blank: list[int]
    has_title: bool = False


def header_index(rows: Sequence[Row], options: GridOptions) -> int:
    """The first row that is not blank, unless that is evidently a title."""
    filled = [index for index, row in enumerate(rows) if row.filled]
    if not filled:
        return 0
    if options.skip is not None or not options.header or options.header_rows > 1:
        return filled[0]
    wide = [rows[index] for index in filled if len(rows[index].filled) > 1]
    if not wide:
        return filled[0]
    [(width, _)] = Counter(len(row.cells) for row in reversed(wide)).most_common(1)
    used = max(len(row.filled) for row in wide if len(row.cells) == width)
    for index in filled[:_MOST_TITLE_ROWS]:
        row = rows[index]
        is_full = len(row.cells) >= used and 4 * len(row.filled) >= 3 * used
        if is_full and not (row.cell(0).startswith("# ") and len(row.cells) != width):
            return index if index > filled[0] and _is_below_title(rows, index) else filled[0]
    return filled[0]


def _is_below_title(rows: Sequence[Row], index: int) -> bool:
    row, above = rows[index], [row for row in rows[:index] if row.filled]
    below = [row for row in rows[index + 1 :] if row.filled]
    typed = [cell for cell in row.filled if _TYPED.fullmatch(cell)]
    if not all(map(_YEAR.fullmatch, typed)) or row.cell(0) in typed:
        return False
    # Some programs put a blank line after every row.
    is_apart = not rows[index - 1].filled and all(r.filled for r in rows[index + 1 : index + 2])
    is_shorter = all(len(other.cells) < len(row.cells) for other in above)
    is_evident = not typed and any(row.cell(column) for column in _typed_columns(below))
    if not all(len(other.filled) == 1 or other.cell(0).startswith("#") for other in above):
        return (is_apart and not typed) or (is_shorter and is_evident)
    if is_apart or (is_evident and all(other.cell(0) for other in above)):
        return True
    is_prose = row.spaced or any(cell.startswith(" ") for cell in row.cells)
    stands_out = is_shorter or (len(row.filled) > 2 and all(other.cell(0) for other in above))
    return stands_out and not is_prose and (not typed or len(typed) > 1)


def heading_of(rows: Sequence[Row], options: GridOptions, source: str, unit: str) -> Heading:
    """`unit` is what a position is counted in: lines or rows."""
    label = f"{source}, {unit}"
    start = 0 if options.keep_blank_rows and not options.header else header_index(rows, options)
    remarks = [
        f"{label} {row.position}: {row.shown} is skipped as a title. The skip option overrules that"
        for row in rows[:start]
        if row.filled
    ]
    blank = [row.position for row in rows[:start] if not row.filled]
    if start >= len(rows):
        return Heading([], frozenset(), 0, options.skip or 0, start, remarks, blank)
    body = start + options.header_rows * options.header
    below = [row for row in rows[body:] if row.filled]
    if options.header:
        parts = zip_longest(*(row.cells for row in rows[start:body]), fillvalue="")
        fields = [" ".join(Row(0, cells).filled) for cells in parts]
        fields = _fitted(fields, below)
    else:
        fields = [""] * len(rows[start].cells)
    if len(fields) > MOST_COLUMNS:
        raise HeadraceError(f"{source} has too many columns; the limit is {MOST_COLUMNS}")
    names = numbered(field or f"column_{n}" for n, field in enumerate(fields, 1))
    named = _extent(fields) or len(fields)
    spare = frozenset(names[named:])
    if options.header:
        remarks += [
            f"{source}: a blank or repeated column name is read as {name!r}"
            for field, name in zip(fields[:named], names, strict=False)
            if name != field
        ]
        remarks += _doubts(rows[start], below, label)
    return Heading(
        names, spare, named, rows[start].position, body, remarks, blank, len(blank) < start
    )


def _extent(cells: Sequence[str]) -> int:
    return next((n for n in range(len(cells), 0, -1) if cells[n - 1].strip(PADDING)), 0)


def _fitted(fields: list[str], below: Sequence[Row]) -> list[str]:
    """The header with as many fields as the rows, where they differ by a trailing separator."""
    named, rows = _extent(fields), [row for row in below if len(row.cells) > 1] or below
    widths = {len(row.cells) for row in rows}
    if len(widths) != 1 or any(_extent(row.cells) > named for row in rows) or min(widths) < named:
        return fields
    return fields[:named] + [""] * (min(widths) - named)


def _typed_columns(rows: Sequence[Row]) -> list[int]:
    """Those in which most values are numbers, dates or booleans."""
    columns = zip_longest(*(row.cells for row in rows[:10]), fillvalue="")
    values = ([cell.strip() for cell in column if cell.strip()] for column in columns)
    return [
        index
        for index, cells in enumerate(values)
        if 2 * sum(1 for cell in cells if _TYPED.fullmatch(cell)) > len(cells)
    ]


def _doubts(header: Row, below: Sequence[Row], label: str) -> list[str]:
    typed = [cell for cell in header.filled if _TYPED.fullmatch(cell)]
    if not all(map(_YEAR.fullmatch, typed)) and _TYPED.fullmatch(header.cell(0)):
        is_data = True
    else:
        over = [header.cell(column) for column in _typed_columns(below)] if typed else []
        is_data = bool(over) and set(over) <= set(typed) and not all(map(_YEAR.fullmatch, over))
    if is_data:
        return [
            f"{label} {header.position}: {header.shown} is read as the header, though it looks "
            "like a row. If it is one, set header=false"
        ]
    if len(below) < 2 or any(map(_TYPED.fullmatch, below[0].filled)):
        return []
    is_sparse = 2 * len(header.filled) <= len(below[0].filled) + 1 and (
        len(header.filled) < len(below[0].filled)
    )
    if not is_sparse and not any(map(below[0].cell, _typed_columns(below[1:]))):
        return []
    return [
        f"{label} {below[0].position}: {below[0].shown} is read as a row, though it may be a "
        f"second header row. If so, set header_rows=2, or skip={below[0].position - 1} to take "
        "the names from it alone"
    ]
