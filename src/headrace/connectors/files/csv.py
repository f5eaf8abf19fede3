"""CSV and TSV. An empty field is null, and `""` is empty text."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.files import text
from headrace.connectors.files.csv_layout import (
    DELIMITERS,
    CsvOptions,
    Layout,
    find_layout,
    one_character,
)
from headrace.connectors.files.csv_reader import CsvReader
from headrace.connectors.files.format import Inferring, Output, PartitioningOptions, Stored, Writer
from headrace.connectors.files.options import EVERY_COLUMN
from headrace.connectors.files.source import Bytes
from headrace.connectors.matching import paired, report_drift
from headrace.connectors.reloading import options_for
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, UsageError
from headrace.table import arrays, types
from headrace.table.batch import Batch
from headrace.table.inference import Untyped
from headrace.table.notation import Numerals
from headrace.table.types import Type


@dataclass(frozen=True, kw_only=True)
class CsvWriteOptions(PartitioningOptions):
    delimiter: str | None = None
    header: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        one_character(self.delimiter)


class Csv(Inferring):
    name = "CSV"
    delimiter = ","
    read_options = CsvOptions
    write_options = CsvWriteOptions
    suffix = ".csv"
    has_lines = True
    verbatim: ClassVar[Mapping[str, Any]] = {"types": {EVERY_COLUMN: "text"}}

    def untyped(self, data: Bytes, options: CsvOptions, context: Context) -> Untyped[Any]:
        options = options_for(data, options)
        layout = find_layout(data, options, self.delimiter)
        syntax, heading = layout.syntax, layout.heading
        context.state.details["delimiter"] = syntax.delimiter + " " * syntax.spaced
        if options.header and heading.names:
            context.state.details["header_line"] = heading.position
        reader = CsvReader(data, layout, options, context)
        has_spare = bool(heading.spare)
        return Untyped(
            data.name, reader.chunks, reader.split, open_columns=has_spare, cut=reader.cut
        )

    def writer(self, output: Output, schema: pa.Schema, options: CsvWriteOptions) -> Writer:
        writer = _Writer(output, schema.names, one_character(options.delimiter) or self.delimiter)
        if options.header and schema.names:
            names = writer.quoted(arrays.strings(schema.names), DELIMITERS)
            output((writer.delimiter.join(names.to_pylist()) + "\n").encode())
        return writer

    @contextmanager
    def stored(self, data: Bytes, options: CsvWriteOptions, context: Context) -> Iterator[Stored]:
        layout = self._layout(data, options)
        if layout.heading.has_title:
            raise HeadraceError(
                f"{data.name} has a title, which would be lost by writing it anew. "
                "Copy it to a new file first, and add to that"
            )
        delimiter = layout.syntax.delimiter
        as_text = CsvOptions(
            delimiter=delimiter,
            header=options.header,
            keep_blank_rows=True,
            types={EVERY_COLUMN: "text"},
        )
        with self.scan(data, as_text, context, final=False) as scan:
            yield Stored(scan, replace(options, delimiter=delimiter))

    def reading(self, options: CsvWriteOptions) -> dict[str, Any]:
        if not options.header:
            raise UsageError("the files of a partitioned folder need their header")
        delimiter = one_character(options.delimiter) or self.delimiter
        return {"delimiter": delimiter, "skip": 0, "keep_blank_rows": True}

    def like(self, options: CsvWriteOptions, reading: Mapping[str, Any]) -> CsvWriteOptions:
        if one_character(options.delimiter) not in (None, reading["delimiter"]):
            raise UsageError(
                f"the files that are there have the delimiter {reading['delimiter']!r}"
            )
        return replace(options, delimiter=reading["delimiter"])

    def common_type(self, old: Type | None, new: Type | None) -> Type:
        return types.TEXT

    def continued(
        self,
        data: Bytes,
        output: Output,
        schema: pa.Schema,
        options: CsvWriteOptions,
        context: Context,
    ) -> Writer | None:
        layout = self._layout(data, options)
        names: Sequence[str | None] = schema.names
        stored = layout.heading.names
        self._refuse_other_notation(data, options)
        if options.header:
            pairs = paired(schema.names, stored)
            if not set(pairs.values()) <= set(stored):
                return None
            report_drift(pairs, stored[: layout.heading.named], data.name, context)
            incoming = {target: name for name, target in pairs.items()}
            names = [incoming.get(name) for name in stored]
        elif len(names) != len(stored):
            raise UsageError(f"{data.name} has {len(stored)} columns, the input {len(names)}")
        text.copy_lines(data, output)
        syntax = layout.syntax
        return _Writer(output, names, syntax.delimiter, layout.line_end, syntax.spaced)

    def _layout(self, data: Bytes, options: CsvWriteOptions) -> Layout:
        reading = CsvOptions(delimiter=options.delimiter, header=options.header)
        return find_layout(data, reading, self.delimiter)

    def _refuse_other_notation(self, data: Bytes, options: CsvWriteOptions) -> None:
        """Below 1.234,50 a new 6.857 would be read as thousands."""
        reading = CsvOptions(delimiter=options.delimiter, header=options.header)
        source = self.untyped(data, reading, Context())
        with closing(source.chunks(None)) as chunks:
            for name, cells in source.split(next(chunks), {}).columns.items():
                if cells.evidence.notations == [Numerals(",")]:
                    raise HeadraceError(
                        f"column {name!r} of {data.name} has decimal commas, and new rows would "
                        "have points. Copy it to a new file first, and add to that"
                    )


class Tsv(Csv):
    name = "TSV"
    delimiter = "\t"
    suffix = ".tsv"


@dataclass(frozen=True)
class _Writer(Writer):
    output: Output
    names: Sequence[str | None]
    delimiter: str
    line_end: str = "\n"
    spaced: bool = False

    def encode(self, batch: Batch) -> pa.Buffer:
        # A reader could take another separator in a file's only column for its delimiter.
        risky = DELIMITERS if len(self.names) == 1 else " " * self.spaced
        fields = [
            pa.nulls(len(batch), pa.string())
            if name is None
            else self.quoted(batch.plain_text(name), risky)
            for name in self.names
        ]
        fields[-1] = arrays.joined(pc.fill_null(fields[-1], arrays.scalar("")), self.line_end)
        between = arrays.scalar(self.delimiter)
        return arrays.text_bytes(
            pc.binary_join_element_wise(*fields, between, null_handling="replace")
        )

    def write(self, encoded: pa.Buffer) -> None:
        self.output(encoded)

    def quoted(self, values: pa.Array, also: str = "") -> pa.Array:
        data = arrays.text_bytes(values).to_pybytes()
        present = [mark for mark in {*'"\r\n', self.delimiter, *also} if mark.encode() in data]
        reasons = [pc.match_substring(values, mark) for mark in present]
        if arrays.may_hold_blanks(values):
            reasons.append(pc.equal(values, arrays.scalar("")))
        if b" " in data:  # a reader could take a first space for part of the separator
            reasons.append(pc.starts_with(values, " "))
        if not reasons or not arrays.some(needed := reduce(pc.or_, reasons)):
            return values
        doubled = pc.replace_substring(values, '"', '""') if b'"' in data else values
        return pc.if_else(needed, arrays.joined('"', doubled, '"'), values)
