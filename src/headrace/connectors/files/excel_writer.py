"""Writes one sheet. A value that a cell of its kind would change is written as text."""

import shutil
from contextlib import ExitStack, suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import xlsxwriter

from headrace.connectors.files.compression import Output, Pipe
from headrace.connectors.files.format import Writer
from headrace.flow.errors import DataError, HeadraceError
from headrace.table import arrays, types
from headrace.table.batch import Batch, Origin, checked
from headrace.table.render import render
from headrace.table.temporary import temporary_folder
from headrace.table.types import DOUBLE_DIGITS, Type

MOST_ROWS = 1_048_576
MOST_COLUMNS = 16_384
LONGEST_TEXT = 32_767

_FORMATS = {"date": "yyyy-mm-dd", "timestamp": "yyyy-mm-dd hh:mm:ss", "time": "hh:mm:ss"}
_WIDEST = 60
_WIDTHS = {"date": 11, "timestamp": 19, "timestamptz": 26}
# Excel takes 1900 for a leap year, and keeps time to the millisecond.
_FITS = {"date": "{day}", "timestamp": "{day} {time}", "time": "{time}"}
_DAY, _TIME = r"(?:19(?:0[1-9]|[1-9]\d)|[2-9]\d{3})-\d\d-\d\d", r"[\d:]{8}(?:\.\d{1,3})?"
_DAYS_BEFORE_1970 = 25_569


class _Exact(float):
    """XlsxWriter prints 16 digits, and some doubles need 17."""

    __slots__ = ()

    def __format__(self, specification: str) -> str:
        return repr(self)


class SheetWriter(Writer):
    def __init__(self, output: Output, schema: pa.Schema, sheet: str | None, header: bool) -> None:
        if len(schema) > MOST_COLUMNS:
            raise HeadraceError(f"a sheet holds {MOST_COLUMNS:,} columns, not {len(schema):,}")
        self._output, self._types = output, types.types_of(schema)
        self._stack = ExitStack()
        folder = self._stack.enter_context(temporary_folder())
        self._path = Path(folder, "book.xlsx")
        options = {"constant_memory": True, "tmpdir": folder, "use_zip64": True}
        self._book = xlsxwriter.Workbook(self._path, options)
        self._sheet = self._book.add_worksheet(sheet)
        self._formats = {n: self._book.add_format({"num_format": f}) for n, f in _FORMATS.items()}
        self._row = int(header)
        for index, (name, type) in enumerate(self._types.items()):
            self._sheet.set_column(
                index, index, min(max(_WIDTHS.get(type.family, 9), len(name) + 1), _WIDEST)
            )
            if header:
                self._sheet.write_string(0, index, name)

    def encode(self, batch: Batch) -> tuple[list[list[Any]], Origin]:
        return [_cells(batch, name, type) for name, type in self._types.items()], batch.origin

    def write(self, encoded: tuple[list[list[Any]], Origin]) -> None:
        columns, origin = encoded
        if columns and len(columns[0]) > (room := MOST_ROWS - self._row):
            reason = f"a sheet holds no more than {MOST_ROWS:,} rows. Write to CSV or Parquet"
            raise DataError(reason, origin.place(room))
        sheet = self._sheet
        formats = [self._formats.get(type.family) for type in self._types.values()]
        for cells in zip(*columns, strict=True):
            for index, value in enumerate(cells):
                if type(value) is str:
                    sheet.write_string(self._row, index, value)
                elif type(value) is bool:
                    sheet.write_boolean(self._row, index, value)
                elif value is not None:
                    sheet.write_number(self._row, index, value, formats[index])
            self._row += 1

    def finish(self) -> None:
        self._book.close()
        with self._path.open("rb") as file:
            shutil.copyfileobj(file, Pipe(self._output))

    def abandon(self) -> None:
        with self._stack, suppress(OSError):  # a full disk, which has been reported
            self._sheet.row_data_fh.close()


def _cells(batch: Batch, name: str, type: Type) -> list[Any]:
    values = batch.data.column(name)
    if type.family == "boolean":
        return list(values.to_pylist())
    is_moment = type.family in _FITS and not type.meaning
    if not (type.is_number or is_moment):
        return list(checked(_short, batch.plain_text(name), name, batch.origin).to_pylist())
    text = batch.checked(name, render)
    if type.is_number:
        number = _float if pa.types.is_floating(type.arrow) else _exact
        return [value and number(value) for value in text.to_pylist()]
    fits = arrays.matches(text, _FITS[type.family].format(day=_DAY, time=_TIME))
    serials = _serials(arrays.nulled(values, pc.invert(fits)), type.family)
    return [t if s is None else _Exact(s) for s, t in zip(serials, text.to_pylist(), strict=True)]


def _serials(values: pa.Array, family: str) -> list[float | None]:
    """Days since 30 December 1899."""
    unit = {"date": pa.date64(), "timestamp": pa.timestamp("ms"), "time": pa.time32("ms")}[family]
    ticks = values.cast(unit).view(pa.int32() if family == "time" else pa.int64()).to_pylist()
    offset = 0 if family == "time" else _DAYS_BEFORE_1970 * 86_400_000
    return [None if tick is None else (tick + offset) / 86_400_000 for tick in ticks]


def _float(text: str) -> float | str:
    return _Exact(text) if text[-1].isdigit() else text


def _exact(text: str) -> float | str:
    """Excel shows 15 digits, and keeps no more once the cell is edited."""
    is_short = len(text) <= DOUBLE_DIGITS and text.replace(".", "").lstrip("-").isdigit()
    if is_short:
        return float(text)
    number = Decimal(text)
    fits = number.is_finite() and abs(number) < 10**DOUBLE_DIGITS
    return float(text) if fits and Decimal(f"{float(text):.{DOUBLE_DIGITS}g}") == number else text


def _short(text: pa.Array) -> pa.Array:
    if (pc.max(pc.utf8_length(text)).as_py() or 0) > LONGEST_TEXT:
        raise ValueError(f"is longer than the {LONGEST_TEXT:,} characters that a cell holds")
    return text
