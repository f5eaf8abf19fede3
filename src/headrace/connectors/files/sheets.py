"""Opens a workbook, picks its sheet, and gives that as columns of text."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from itertools import islice
from typing import Any
from xml.etree.ElementTree import ParseError

import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from headrace.connectors.files.compression import HIGHEST_RATIO
from headrace.connectors.files.sheet_codes import (
    day_zero,
    may_hide_codes,
    shown,
    shows_date,
    telling_formats,
)
from headrace.connectors.files.sheet_parts import parts_hold
from headrace.connectors.files.source import Bytes
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.flow.names import listed, require
from headrace.table.render import clock, render

# A workbook is read into memory whole.
LARGEST_WORKBOOK = 2 << 30
ALWAYS_UNPACKED = 32 << 20

_BATCH_CELLS = 200_000
_MOST_DAYS = 2_957_000  # in the year 9999
_SHEETS = r"xl/worksheets/.*\.xml"
_FORMULA = re.compile(rb"<f[ >]")
_UNCALCULATED = re.compile(rb'<f>(?<!t="str"><f>)[^<]*</f>(?:<v ?/>|<v></v>)?</c>')


@dataclass(frozen=True)
class Sheet:
    name: str
    others: list[str]
    columns: list[pa.ChunkedArray]
    """From the sheet's first row on. An empty cell is null."""
    have_fractions: list[bool]
    """For each column, whether it has number cells with a point, which is then no other mark."""
    are_text: list[bool]


def sheet_of(data: Bytes, wanted: str | None, context: Context) -> Sheet:
    with _opened(data) as book:
        if wanted is None:
            sheet = _only_filled(book, data.name, context)
        else:
            is_number = wanted.isdecimal() and wanted not in book.sheet_names
            if is_number and 1 <= int(wanted) <= len(book.sheet_names):
                wanted = book.sheet_names[int(wanted) - 1]
            sheet = _loaded(book, require(wanted, book.sheet_names, "sheet", data.name))
        others = [name for name in book.sheet_names if name != sheet.name]
        columns = _columns(sheet, data, context) if sheet.height else []
        _report_codes(data, columns, context)
        if any(c.has_gaps for c in columns) and parts_hold(data, _SHEETS, _UNCALCULATED):
            context.notice(
                f"{data.name} has formulas that were never calculated, and their cells are read "
                "as null. Open it in a spreadsheet program and save it"
            )
        return Sheet(
            sheet.name,
            others,
            [column.text for column in columns],
            [column.fractions for column in columns],
            [column.kinds == {str} for column in columns],
        )


def _report_codes(data: Bytes, columns: Sequence[_Column], context: Context) -> None:
    for row, number, code in filter(None, (column.first_code for column in columns)):
        context.notice(
            f"{data.name}, row {row + 1}: {number} is read as {code!r}, as its number format shows "
            "it, and so are the cells like it. For numbers, set types"
        )
    if any({int, float} & column.kinds for column in columns) and may_hide_codes(data):
        context.notice(
            f"{data.name} has a number format with leading zeros, and a cell that shows 00501 is "
            "read as 501. To keep the zeros, save it as xlsx"
        )


def sheet_names(data: Bytes) -> list[str]:
    with _opened(data) as book:
        return book.sheet_names


def has_formulas(data: Bytes) -> bool:
    return parts_hold(data, _SHEETS, _FORMULA)


@contextmanager
def _opened(data: Bytes) -> Iterator[CalamineWorkbook]:
    try:
        _check_size(data)
        with closing(CalamineWorkbook.from_filelike(data.reader())) as book:
            yield book
    except (CalamineError, zipfile.BadZipFile, ParseError) as error:
        raise HeadraceError(
            f"{data.name} cannot be read as a workbook: {error}. Is it whole, and without a "
            "password? If it is of another format, set the format option"
        ) from None


def _check_size(data: Bytes) -> None:
    if not zipfile.is_zipfile(data.reader()):
        return
    with zipfile.ZipFile(data.reader()) as archive:
        size = sum(member.file_size for member in archive.infolist())
    if size > min(max(ALWAYS_UNPACKED, HIGHEST_RATIO * data.size), LARGEST_WORKBOOK):
        raise HeadraceError(
            f"{data.name} unpacks to {size >> 20:,} MB. The limit is {LARGEST_WORKBOOK >> 20:,} "
            f"MB, and {HIGHEST_RATIO} times its size. Save its sheet as CSV"
        )


def _only_filled(book: CalamineWorkbook, source: str, context: Context) -> CalamineSheet:
    """A hidden sheet counts only if no visible one holds anything, and so does one of notes."""
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    for visible in (True, False):
        names = [s.name for s in sheets if (s.visible == SheetVisibleEnum.Visible) == visible]
        filled = [sheet for name in names if (sheet := _loaded(book, name)).height]
        tables = [sheet for sheet in filled if sheet.width > 1] or filled
        if len(tables) > 1:
            raise HeadraceError(
                f"{source} has several sheets: {listed(names)}. Set the sheet option to one"
            )
        if len(filled) > 1:
            context.notice(
                f"{source}: of the sheets {listed(names)}, {tables[0].name!r} is read. "
                "The sheet option overrules that"
            )
        if tables:
            return tables[0]
    if not sheets:
        raise HeadraceError(f"{source} has no sheet of cells")
    return _loaded(book, sheets[0].name)


def _loaded(book: CalamineWorkbook, name: str) -> CalamineSheet:
    return book.get_sheet_by_name(name, load_merged_cells=False)


class _Column:
    def __init__(self, formats: Mapping[int, str], data: Bytes) -> None:
        self._formats, self._rows = formats, 0
        self._day_zero = day_zero(data) if formats else datetime.min
        self.first_code: tuple[int, int, str] | None = None
        self.fractions = self.has_gaps = False
        self._parts: list[pa.Array] = []
        self.kinds: set[type] = set()

    def add(self, values: Sequence[Any]) -> None:
        if self._formats:
            values = [self._as_shown(row, value) for row, value in enumerate(values, self._rows)]
        self._rows += len(values)
        kinds = set(map(type, values)) - {type(None)}
        self.kinds |= kinds
        if kinds == {str}:
            text = pa.array(values, pa.string())
        elif kinds == {float}:
            text = render(pa.array(values, pa.float64()))
        else:
            text = pa.array([None if v is None else _spelled(v) for v in values], pa.string())
        if float in kinds and not self.fractions:
            self.fractions = any(type(value) is float and value % 1 for value in values)
        self.has_gaps |= text.null_count > 0
        self._parts.append(text)

    def _as_shown(self, row: int, value: Any) -> Any:
        format = self._formats.get(row)
        if format is None or type(value) not in (int, float) or value < 0:
            return value
        if shows_date(value, format) and value < _MOST_DAYS:
            moment = self._day_zero + timedelta(milliseconds=round(value * 86_400_000))
            return moment if value % 1 else moment.date()
        if value % 1:
            return value
        code = shown(number := int(Decimal(repr(value))), format)
        if code is None or code == str(number):
            return value
        self.first_code = self.first_code or (row, number, code)
        return code

    @property
    def text(self) -> pa.ChunkedArray:
        parts = self._parts
        if {date, datetime} <= self.kinds:  # a moment at midnight is given as a day
            parts = [
                pc.replace_substring_regex(p, r"^(\d{4}-\d\d-\d\d)$", r"\1 00:00:00") for p in parts
            ]
        return pa.chunked_array(parts, pa.string())


def _columns(sheet: CalamineSheet, data: Bytes, context: Context) -> list[_Column]:
    formats = telling_formats(data, sheet.name)
    rows = sheet.iter_rows(preserve_errors=True, empty_as_none=True)
    _, left = sheet.start or (0, 0)
    columns = [_Column(formats.get(left + n, {}), data) for n in range(sheet.width)]
    while batch := list(islice(rows, _BATCH_CELLS // sheet.width + 1)):
        context.checkpoint()
        # Rows may begin with the empty columns that lie before the table.
        for column, values in zip(
            columns, list(zip(*batch, strict=True))[-sheet.width :], strict=True
        ):
            column.add(values)
    return columns


def _spelled(value: Any) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, timedelta):
        return clock(value // timedelta(microseconds=1) * 1000)
    return value.value if isinstance(value, CellError) else str(value)
