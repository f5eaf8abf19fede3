"""Reads CSV as text, a block on each core, and leaves the types to inference."""

from collections.abc import Generator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from headrace.connectors.files import text
from headrace.connectors.files.csv_layout import CsvOptions, Layout
from headrace.connectors.files.source import Bytes
from headrace.flow.errors import DataError, excerpt
from headrace.table import arrays, evidence, types
from headrace.table.batch import Origin
from headrace.table.declared import Declared
from headrace.table.inference import Block, Cells, declared_cells, or_else


@dataclass(frozen=True)
class CsvReader:
    data: Bytes
    layout: Layout
    options: CsvOptions
    declared: Mapping[str, Declared]

    def chunks(self, partition: None) -> Generator[text.Lines, None, None]:
        layout = self.layout
        rows = text.blocks(self.data, self.options.encoding, layout.syntax.cut, layout.skip)
        return or_else(rows, text.Lines(b"", layout.skip + 1, 0, 1.0))

    def split(self, lines: text.Lines, known: Mapping[str, evidence.Evidence]) -> Block:
        columns, origin = self._parsed(lines)
        cells = {}
        for name, values in zip(self.layout.names, columns, strict=True):
            if self.options.null_values:
                marks = arrays.strings(self.options.null_values)
                values = arrays.nulled(values, pc.is_in(values, marks))
            if name in self.declared:
                as_text = Cells(values, evidence.TEXT)
                cells[name] = declared_cells(as_text, self.declared[name], name, origin)
            elif name in known and types.TEXT in known[name].kinds:
                cells[name] = Cells(values, known[name])
            else:
                cells[name] = Cells(values, *evidence.examine(values))
        return Block(cells, len(columns[0]) if columns else 0, origin)

    def _parsed(self, lines: text.Lines) -> tuple[list[pa.Array], Origin]:
        names, syntax = self.layout.names, self.layout.syntax
        # With one column, an empty line is how a null is written.
        blank_rows = len(names) == 1
        text.check_utf8(lines, self.data.name)
        try:
            columns = self._parse(lines.data, blank_rows)
        except pa.ArrowInvalid:
            return self._parsed_without_spaces(lines)
        starts = None
        if lines.count and len(columns[0]) != lines.count:
            starts = arrays.from_numpy(syntax.starts(lines, blank_rows))
        return columns, Origin(f"{self.data.name}, line", lines.first, lines.progress, starts)

    def _parse(self, data: bytes, blank_rows: bool) -> list[pa.Array]:
        names = self.layout.names
        if not data:
            return [arrays.strings([]) for _ in names]
        # Arrow would take a mark at the start of a block for the file's, and drop it.
        guard = data.startswith("\ufeff".encode())
        table = csv.read_csv(
            pa.BufferReader(b"-\n" + data if guard else data),
            csv.ReadOptions(
                use_threads=False, block_size=len(data) + 3, column_names=names, skip_rows=guard
            ),
            csv.ParseOptions(
                delimiter=self.layout.syntax.delimiter, ignore_empty_lines=not blank_rows
            ),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        return [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]

    def _parsed_without_spaces(self, lines: text.Lines) -> tuple[list[pa.Array], Origin]:
        """Find the row that Arrow refused. A line of nothing but spaces is a blank line."""
        syntax, wanted = self.layout.syntax, len(self.layout.names)
        rows: list[Any] = [row[0] for row in syntax.rows(lines.data)]
        numbers = lines.first + np.flatnonzero(syntax.starts(lines, blank_rows=True))
        for index, (row, line) in enumerate(zip(rows, numbers, strict=True)):
            count = len(syntax.fields(row))
            if count != wanted and row.strip():
                raise DataError(_ragged(row, count, wanted), f"{self.data.name}, line {line}")
            if count != wanted:
                rows[index] = b"\r\n"
        cleaned = text.Lines(b"".join(rows), lines.first, lines.count, lines.progress)
        if cleaned == lines:
            raise DataError(
                "the rows from here cannot be read", f"{self.data.name}, line {lines.first}"
            )
        return self._parsed(cleaned)


def _ragged(row: bytes, count: int, wanted: int) -> str:
    return (
        f"{excerpt(row.decode().rstrip())} has {count} field{'s' * (count != 1)} where the header "
        f"has {wanted}. Quote a value that holds the delimiter, or set the delimiter, skip or "
        "header option"
    )
