"""Reads CSV as text, a block on each core, and leaves the types to inference."""

from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from headrace.connectors.files import text
from headrace.connectors.files.csv_layout import CsvOptions, Layout
from headrace.connectors.files.grid_blocks import Grid
from headrace.connectors.files.source import Bytes
from headrace.flow.context import Context
from headrace.flow.errors import DataError, excerpt
from headrace.table import arrays
from headrace.table.batch import Origin
from headrace.table.cells import Block, Piece
from headrace.table.evidence import Evidence
from headrace.table.inference import or_else
from headrace.table.rejects import BadRow
from headrace.table.written import Style


class Chunk(NamedTuple):
    lines: text.Lines
    is_last: bool = False
    remarks: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class CsvReader:
    data: Bytes
    layout: Layout
    options: CsvOptions
    context: Context

    def chunks(self, partition: None) -> Generator[Chunk, None, None]:
        layout, footer = self.layout, self.options.skip_footer
        blocks = text.blocks(self.data, self.options.encoding, layout.syntax.cut, layout.skip)
        with closing(or_else(blocks, text.Lines(b"", layout.skip + 1, 0, 1.0))) as rest:
            held = next(rest)
            for lines in rest:
                if self._holds_footer(lines):
                    yield Chunk(held)
                    held = lines
                else:
                    data, count = held.data + lines.data, held.count + lines.count
                    held = text.Lines(data, held.first, count, lines.progress)
        yield self._without_footer(held) if footer else Chunk(held, True)

    def split(self, chunk: Chunk, known: Mapping[str, Evidence]) -> Block:
        return self.cut(chunk).block(known)

    def cut(self, chunk: Chunk) -> Piece:
        lines, heading = chunk.lines, self.layout.heading
        text.check_utf8(lines, self.data.name)
        columns, origin, blank = self._parsed(lines)
        remarks = list(chunk.remarks)
        if lines.first == self.layout.skip + 1:
            blank, remarks = [*heading.blank, *blank], heading.remarks + remarks
        for name, values in list(zip(heading.names, columns, strict=True))[self._header_fields :]:
            if len(arrays.text_bytes(values)):
                index = next(n for n, value in enumerate(values.to_pylist()) if value)
                reason = "stands beyond the header's last name. Quote what holds the delimiter"
                raise DataError(reason, origin.place(index), name, values[index].as_py())
        return self._grid.piece(
            columns,
            [self._style] * len(columns),
            origin,
            size=len(lines.data),
            remarks=remarks,
            blank=blank,
            is_last=chunk.is_last,
        )

    @cached_property
    def _grid(self) -> Grid:
        return Grid(self.data.name, self.layout.heading, self.options)

    @cached_property
    def _style(self) -> Style:
        return self.options.style(self.layout.syntax.delimiter)

    @cached_property
    def _header_fields(self) -> int:
        return max(self.layout.header_fields, self.layout.heading.named)

    def _holds_footer(self, lines: text.Lines) -> bool:
        footer = self.options.skip_footer
        return not footer or len(self._filled_rows(lines)) >= footer

    def _filled_rows(self, lines: text.Lines) -> list[Any]:
        syntax = self.layout.syntax
        return [row for row in syntax.rows(lines.data) if not syntax.is_blank(row[0])]

    def _without_footer(self, lines: text.Lines) -> Chunk:
        footer = self._filled_rows(lines)[-self.options.skip_footer :]
        if not footer:
            return Chunk(lines, True)
        data = lines.data[: footer[0].start()]
        kept = replace(lines, data=data, count=text.count_lines(data))
        place = f"{self.data.name}, line {kept.first + kept.count}"
        return Chunk(kept, True, (f"{place}: skipped from here on, as skip_footer says",))

    def _parsed(self, lines: text.Lines) -> tuple[list[pa.Array], Origin, list[int]]:
        """The columns, their origin, and the blank lines among them."""
        syntax = self.layout.syntax
        # With one column, an empty line is how a null is written.
        blank_rows = len(self.layout.heading.names) == 1
        try:
            columns = self._parse(syntax.for_arrow(lines.data), blank_rows)
        except pa.ArrowInvalid:
            lines, rejected = self._with_empty_lines(lines)
            columns, origin, blank = self._parsed(lines)
            return columns, origin, [line for line in blank if line not in rejected]
        starts, blank = None, []
        if lines.count and len(columns[0]) != lines.count:
            begins, is_empty = syntax.starts(lines)
            skipped = begins & is_empty & (not blank_rows)
            starts = arrays.from_numpy(begins & ~skipped)
            blank = (lines.first + np.flatnonzero(skipped)).tolist()
        origin = Origin(f"{self.data.name}, line", lines.first, lines.progress, starts)
        return columns, origin, blank

    def _parse(self, data: bytes, blank_rows: bool) -> list[pa.Array]:
        names, syntax = self.layout.heading.names, self.layout.syntax
        if not data:
            return [arrays.strings([]) for _ in names]
        # Arrow would take a mark at the start of a block for the file's, and drop it.
        guard = data.startswith("\ufeff".encode())
        table = csv.read_csv(
            pa.BufferReader(b"-\n" + data if guard else data),
            csv.ReadOptions(
                use_threads=False, block_size=len(data) + 3, column_names=names, skip_rows=guard
            ),
            *_arrow_options(
                tuple(names), syntax.delimiter, syntax.quote, syntax.escape, blank_rows
            ),
        )
        return [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]

    def _with_empty_lines(self, lines: text.Lines) -> tuple[text.Lines, set[int]]:
        """Empty the rows that Arrow refused: blank ones, and ragged ones, whose lines it gives."""
        syntax, wanted = self.layout.syntax, len(self.layout.heading.names)
        rows, line, rejects = [], lines.first, self.context.rejects
        rejected: set[int] = set()
        is_whole = syntax.row_of(wanted).fullmatch
        for row in (found[0] for found in syntax.rows(lines.data)):
            height = len(row.splitlines())
            if is_whole(row):
                rows.append(row)
                line += height
                continue
            fields = syntax.fields(row)
            if len(fields) != wanted and not syntax.is_blank(row):
                error = DataError(
                    _ragged(row, len(fields), wanted), f"{self.data.name}, line {line}"
                )
                # Under a single name, more fields say that the header or delimiter is wrong.
                if rejects is None or wanted == 1:
                    raise error
                names, values = self.layout.heading.names, [field or None for field in fields]
                rejects.add(
                    BadRow(error, None, names, values, row.decode().rstrip("\r\n")), self.context
                )
                rejected.update(range(line, line + height))
            rows.append(row if len(fields) == wanted else b"\r\n" * height)
            line += height
        if (data := b"".join(rows)) == lines.data:
            place = f"{self.data.name}, line {lines.first}"
            raise DataError("the rows from here cannot be read", place)
        return replace(lines, data=data), rejected


@lru_cache(maxsize=16)
def _arrow_options(
    names: tuple[str, ...], delimiter: str, quote: str | None, escape: str | None, blank_rows: bool
) -> tuple[csv.ParseOptions, csv.ConvertOptions]:
    parsing = csv.ParseOptions(
        delimiter=delimiter,
        quote_char=quote or False,
        escape_char=escape or False,
        ignore_empty_lines=not blank_rows,
    )
    return parsing, csv.ConvertOptions(
        check_utf8=False,
        column_types=dict.fromkeys(names, pa.string()),
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )


def _ragged(row: bytes, count: int, wanted: int) -> str:
    advice = "Quote a value that holds the delimiter, or set the delimiter, skip or header option"
    if count == 1:
        advice = "If it is a footnote, set skip_footer. Else check the delimiter option"
    return (
        f"{excerpt(row[:400].decode(errors='replace').rstrip())} has {count} "
        f"field{'s' * (count != 1)} where the header has {wanted}. {advice}"
    )
