"""JSON Lines: one object on each line."""

import io
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa

from headrace.connectors.contract import WriteOptions
from headrace.connectors.files import text
from headrace.connectors.files.format import Inferring, Output, Stored, Writer
from headrace.connectors.files.options import InferringOptions, check_encoding
from headrace.connectors.files.records import Records
from headrace.connectors.files.source import Bytes
from headrace.connectors.reloading import options_for
from headrace.flow.context import Context
from headrace.flow.errors import DataError
from headrace.table import arrays, types
from headrace.table.batch import Batch, Origin
from headrace.table.cells import Block, Piece
from headrace.table.evidence import Evidence
from headrace.table.inference import Untyped
from headrace.table.render import json_objects, to_member
from headrace.table.types import Type
from headrace.table.written import Style


@dataclass(frozen=True, kw_only=True)
class JsonLinesOptions(InferringOptions):
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_encoding(self.encoding)

    def reader(self, *, verbatim: bool = False) -> Records:
        return Records(self, Style(date_format=self.date_format, only_dates=True), verbatim)


class JsonLines(Inferring):
    name = "JSON Lines"
    read_options = JsonLinesOptions
    has_lines = True

    def untyped(self, data: Bytes, options: JsonLinesOptions, context: Context) -> Untyped[Any]:
        options = options_for(data, options)
        return lines_of(data, options.encoding, options.reader(), context)

    def writer(self, output: Output, schema: pa.Schema, options: WriteOptions) -> Writer:
        return _Writer(output, types.types_of(schema))

    @contextmanager
    def stored(self, data: Bytes, options: WriteOptions, context: Context) -> Iterator[Stored]:
        source = lines_of(data, "utf-8", JsonLinesOptions().reader(verbatim=True), context)
        with source.scan(context, final=True) as scan:
            yield Stored(scan, options)

    def common_type(self, old: Type | None, new: Type | None) -> Type:
        return types.JSON

    def continued(
        self,
        data: Bytes,
        output: Output,
        schema: pa.Schema,
        options: WriteOptions,
        context: Context,
    ) -> Writer:
        text.copy_lines(data, output)
        return self.writer(output, schema, options)


def lines_of(data: Bytes, encoding: str, records: Records, context: Context) -> Untyped[text.Lines]:
    def chunks(partition: None) -> Generator[text.Lines, None, None]:
        return text.blocks(data, encoding, text.whole_lines)

    def cut(lines: text.Lines) -> Piece:
        text.check_utf8(lines, data.name)
        if lines.first == 1 and lines.data.startswith(b"["):
            reason = "a list is not one whole JSON object. If it holds the records, set format=json"
            raise DataError(reason, f"{data.name}, line 1")
        every_line = _each(lines.data)
        filled = list(filter(bytes.strip, every_line))
        starts = None
        if len(filled) < len(every_line):
            starts = arrays.from_numpy(np.array([bool(line.strip()) for line in every_line]))
        origin = Origin(f"{data.name}, line", lines.first, lines.progress, starts)
        return records.piece(filled, origin)

    def split(lines: text.Lines, known: Mapping[str, Evidence]) -> Block:
        piece = cut(lines)
        if context.rejects is None:
            return piece.block(known)
        return records.block_of_sound(piece.values, piece.origin, known)

    return Untyped(data.name, chunks, split, open_columns=True, cut=cut)


def _each(data: bytes) -> list[bytes]:
    if b"\r" in data:
        return data.splitlines()
    return list(map(bytes.removesuffix, io.BytesIO(data), repeat(b"\n")))  # twice as fast


def objects_of(batch: Batch, types: Mapping[str, Type], end: str) -> pa.Buffer:
    members = {name: batch.json(name, type, to_member) for name, type in types.items()}
    return arrays.text_bytes(json_objects(members, len(batch), end))


@dataclass(frozen=True)
class _Writer(Writer):
    output: Output
    types: Mapping[str, Type]

    def encode(self, batch: Batch) -> pa.Buffer:
        return objects_of(batch, self.types, "\n")

    def write(self, encoded: pa.Buffer) -> None:
        self.output(encoded)
