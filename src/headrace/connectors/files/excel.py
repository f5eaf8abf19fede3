"""Workbooks. A sheet is a grid, and is understood as a CSV file is."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from headrace.connectors.files.format import FileOptions, Inferring, Output, Stored, Writer
from headrace.connectors.files.grid import SAMPLE_ROWS, GridOptions, Row, heading_of
from headrace.connectors.files.grid_blocks import Grid
from headrace.connectors.files.sheets import Sheet, has_formulas, sheet_names, sheet_of
from headrace.connectors.files.source import Bytes
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, UsageError
from headrace.flow.names import listed
from headrace.table.batch import Origin
from headrace.table.cells import Piece
from headrace.table.convert import united_type
from headrace.table.inference import Untyped
from headrace.table.types import Type

_BLOCK_CELLS = 500_000


@dataclass(frozen=True, kw_only=True)
class ExcelOptions(GridOptions):
    sheet: str | None = None
    """Its name, or its number from 1."""


@dataclass(frozen=True, kw_only=True)
class ExcelWriteOptions(FileOptions):
    sheet: str | None = None
    header: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        name = "-" if self.sheet is None else self.sheet
        if not 0 < len(name) <= 31 or set(name) & set("[]:*?/\\") or name != name.strip("'"):
            raise UsageError(
                f"a sheet's name has 1 to 31 characters and none of []:*?/\\: {name!r}"
            )


class Excel(Inferring):
    name = "Excel"
    read_options = ExcelOptions
    write_options = ExcelWriteOptions

    def untyped(self, data: Bytes, options: ExcelOptions, context: Context) -> Untyped[Any]:
        sheet = sheet_of(data.seekable(), options.sheet, context)
        return _Reader(data.name, sheet, options, context).untyped()

    def writer(self, output: Output, schema: pa.Schema, options: ExcelWriteOptions) -> Writer:
        from headrace.connectors.files.excel_writer import SheetWriter

        return SheetWriter(output, schema, options.sheet, options.header)

    @contextmanager
    def stored(self, data: Bytes, options: ExcelWriteOptions, context: Context) -> Iterator[Stored]:
        data = data.seekable()
        sheet = sheet_of(data, options.sheet, context)
        reading = ExcelOptions(header=options.header, keep_blank_rows=True)
        reader = _Reader(data.name, sheet, reading, Context())
        if sheet.others or reader.heading.has_title or has_formulas(data):
            raise HeadraceError(
                f"{data.name} has other sheets, a title or formulas, which would be lost by "
                "adding rows to it. Write to a file of its own"
            )
        context.notice(f"{data.name} is written anew, without the formatting that it had")
        pairs = zip(reader.heading.names, sheet.are_text, strict=True)
        reading = replace(reading, types={name: "text" for name, is_text in pairs if is_text})
        with (
            _Reader(data.name, sheet, reading, Context())
            .untyped()
            .scan(Context(), final=True) as scan
        ):
            yield Stored(scan, replace(options, sheet=sheet.name))

    def common_type(self, old: Type | None, new: Type | None) -> Type:
        return united_type(old, new)

    def before_replacing(self, data: Bytes, options: ExcelWriteOptions) -> None:
        names = sheet_names(data.seekable()) if options.sheet else []
        if others := [name for name in names if name != options.sheet]:
            raise HeadraceError(
                f"a workbook is replaced whole, and {data.name} has other sheets: "
                f"{listed(others)}. Write to a file of its own"
            )


class OtherWorkbook(Excel):
    name = "spreadsheet"
    modes = ()


class _Reader:
    def __init__(self, file: str, sheet: Sheet, options: ExcelOptions, context: Context) -> None:
        self._source = f"{file}, sheet {sheet.name!r}" if sheet.others else file
        self._columns = columns = sheet.columns
        height, skip = len(columns[0]) if columns else 0, options.skip or 0
        head = self._rows(skip, min(skip + SAMPLE_ROWS, height))
        while head and not any(row.filled for row in head) and skip + len(head) < height:
            skip += len(head)
            head = self._rows(skip, min(skip + SAMPLE_ROWS, height))
        self.heading = heading = heading_of(head, options, self._source, "row")
        self._start, self._end = skip + heading.body, height
        self._remarks = list(heading.remarks)
        for _ in range(options.skip_footer):
            while self._end > self._start:
                self._end -= 1
                if self._rows(self._end, self._end + 1)[0].filled:
                    break
        if self._end < height:
            place = f"{self._source}, row {self._end + 1}"
            self._remarks.append(f"{place}: skipped from here on, as skip_footer says")
        self._grid = Grid(self._source, heading, options)
        style = options.style()
        self._styles = [replace(style, decimal=".") if f else style for f in sheet.have_fractions]
        context.state.details["sheet"] = sheet.name
        if options.header and heading.names:
            context.state.details["header_row"] = heading.position

    def untyped(self) -> Untyped[range]:
        return Untyped(
            self._source,
            self._chunks,
            lambda rows, known: self._cut(rows).block(known),
            open_columns=bool(self.heading.spare),
            cut=self._cut,
        )

    def _rows(self, start: int, end: int) -> list[Row]:
        rows = zip(*(column[start:end].to_pylist() for column in self._columns), strict=True)
        return [Row(n, [cell or "" for cell in cells]) for n, cells in enumerate(rows, start + 1)]

    def _chunks(self, partition: None) -> Generator[range, None, None]:
        if self.heading.names:
            size = _BLOCK_CELLS // len(self._columns) + 1
            for start in range(self._start, max(self._end, self._start + 1), size):
                yield range(start, min(start + size, self._end))

    def _cut(self, rows: range) -> Piece:
        columns = [column[rows.start : rows.stop].combine_chunks() for column in self._columns]
        origin = Origin(f"{self._source}, row", rows.start + 1, rows.stop / self._end)
        is_first, is_last = rows.start == self._start, rows.stop == self._end
        return self._grid.piece(
            columns,
            self._styles,
            origin,
            size=sum(column.nbytes for column in columns),
            remarks=self._remarks,
            blank=self.heading.blank if is_first else [],
            is_last=is_last,
        )
