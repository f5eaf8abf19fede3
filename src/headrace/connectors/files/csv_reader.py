"""Reads CSV as text, a block on each core, and leaves the types to inference."""

from collections.abc import Generator, Mapping
from contextlib import closing
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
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
        columns, origin, blank, unread = self._parsed(lines)
        remarks = list(chunk.remarks)
        if lines.first == self.layout.skip + 1:
            blank, remarks = [*heading.blank, *blank], heading.remarks + remarks
        if any(len(arrays.text_bytes(values)) for values in columns[self._header_fields :]):
            columns, origin, overlong = self._without_overlong(columns, origin)
            unread += overlong
        piece = self._grid.piece(
            columns,
            [self._style] * len(columns),
            origin,
            size=len(lines.data),
            remarks=remarks,
            blank=blank,
            is_last=chunk.is_last,
        )
        return replace(piece, unread=unread) if unread else piece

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

    def _parsed(self, lines: text.Lines) -> tuple[list[pa.Array], Origin, list[int], list[BadRow]]:
        """The columns, their origin, and the blank lines and the ragged rows among them."""
        syntax, label = self.layout.syntax, f"{self.data.name}, line"
        # With one column, an empty line is how a null is written.
        blank_rows = len(self.layout.heading.names) == 1
        data, refused, ragged = syntax.for_arrow(lines.data), dict[int, str](), []
        try:
            columns = self._parse(data, blank_rows)
        except pa.ArrowInvalid:
            try:
                columns = self._parse(data, blank_rows, refused)
            except pa.ArrowInvalid:
                reason = "the rows from here cannot be read"
                raise DataError(reason, f"{label} {lines.first}") from None
        starts, blank = None, []
        if lines.count and len(columns[0]) != lines.count:
            begins, is_empty = syntax.starts(lines)
            skipped = begins & is_empty & (not blank_rows)
            begins = begins & ~skipped
            offsets = np.flatnonzero(begins)[list(refused)].tolist()
            for offset, row in zip(offsets, refused.values(), strict=True):
                begins[offset], skipped[offset] = False, syntax.is_blank(row.encode())
                if not skipped[offset]:
                    ragged.append(self._ragged(row, f"{label} {lines.first + offset}"))
            starts = arrays.from_numpy(begins)
            blank = (lines.first + np.flatnonzero(skipped)).tolist()
        return columns, Origin(label, lines.first, lines.progress, starts), blank, ragged

    def _parse(
        self, data: bytes, blank_rows: bool, refused: dict[int, str] | None = None
    ) -> list[pa.Array]:
        """`refused` gets the text of each row of another width, by its index among the rows."""
        names, syntax = self.layout.heading.names, self.layout.syntax
        if not data:
            return [arrays.strings([]) for _ in names]
        # Arrow would take a mark at the start of a block for the file's, and drop it.
        guard = data.startswith("\ufeff".encode())
        parsing, converting = _arrow_options(
            tuple(names), syntax.delimiter, syntax.quote, syntax.escape, blank_rows
        )
        if refused is not None:
            parsing = copy(parsing)
            parsing.invalid_row_handler = partial(_skip, refused, 1 + guard)
        table = csv.read_csv(
            pa.BufferReader(b"-\n" + data if guard else data),
            csv.ReadOptions(
                use_threads=False, block_size=len(data) + 3, column_names=names, skip_rows=guard
            ),
            parsing,
            converting,
        )
        return [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]

    def _ragged(self, row: str, place: str) -> BadRow:
        heading, fields = self.layout.heading, self.layout.syntax.fields(row.encode() + b"\n")
        names = heading.names.copy()
        error = DataError(_ragged(row, len(fields), len(names)), place)
        # Under a single name, more fields say that the header or delimiter is wrong.
        if self.context.rejects is None or len(names) == 1:
            raise error
        while names[-1] in heading.spare and fields[-1:] == [""]:
            del names[-1], fields[-1]
        return BadRow(error, None, names, [field or None for field in fields], row)

    def _without_overlong(
        self, columns: list[pa.Array], origin: Origin
    ) -> tuple[list[pa.Array], Origin, list[BadRow]]:
        """Where rows end in a separator, some may have a value after it."""
        names, width = self.layout.heading.names, self._header_fields
        is_long = np.array([*map(any, zip(*(c.to_pylist() for c in columns[width:]), strict=True))])
        rows = zip(
            *(c.filter(arrays.from_numpy(is_long)).to_pylist() for c in columns), strict=True
        )
        reason = "stands beyond the header's last name. Quote what holds the delimiter"
        overlong = []
        for index, fields in zip(np.flatnonzero(is_long).tolist(), rows, strict=True):
            at = next(at for at in range(width, len(fields)) if fields[at])
            error = DataError(reason, origin.place(index), names[at], fields[at])
            if self.context.rejects is None:
                raise error
            row = self.layout.syntax.delimiter.join(field or "" for field in fields)
            overlong.append(BadRow(error, None, names[:width], fields, row))
        kept = arrays.from_numpy(~is_long)
        return [column.filter(kept) for column in columns], origin.only(kept), overlong


def _skip(refused: dict[int, str], first: int, row: Any) -> str:
    refused[row.number - first] = row.text
    return "skip"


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


def _ragged(row: str, count: int, wanted: int) -> str:
    advice = "Quote a value that holds the delimiter, or set the delimiter, skip or header option"
    if count == 1:
        advice = "If it is a footnote, set skip_footer. Else check the delimiter option"
    return (
        f"{excerpt(row[:400].rstrip())} has {count} "
        f"field{'s' * (count != 1)} where the header has {wanted}. {advice}"
    )
