"""JSON Lines: one object on each line. Numbers are kept as they are spelled, never as floats."""

import json
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from headrace.connectors.contract import WriteOptions
from headrace.connectors.files import text
from headrace.connectors.files.format import Format, Output, Stored, Writer
from headrace.connectors.files.options import InferringOptions
from headrace.connectors.files.source import Bytes
from headrace.flow.context import Context
from headrace.flow.errors import DataError, excerpt
from headrace.flow.names import first_repeat, require
from headrace.table import arrays, types
from headrace.table.batch import Batch, Origin
from headrace.table.evidence import Evidence
from headrace.table.inference import Block, Cells, Untyped, declared_cells
from headrace.table.objects import Spelled, cells_of, columns_of
from headrace.table.plan import Scan
from headrace.table.render import json_objects
from headrace.table.types import Type

_decode = msgspec.json.Decoder(dict[str, Any], float_hook=Spelled).decode
_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


@dataclass(frozen=True, kw_only=True)
class _Options(InferringOptions):
    encoding: str = "utf-8"


class JsonLines(Format):
    name = "JSON Lines"
    read_options = _Options

    @contextmanager
    def scan(self, data: Bytes, options: _Options, context: Context, final: bool) -> Iterator[Scan]:
        reader = _Reader(data, options.encoding, options)
        with reader.untyped().scan(context, final=final) as scan:
            for name in set(options.types) - {"*"}:
                require(name, scan.schema.names, within=data.name)
            yield scan

    def writer(self, output: Output, schema: pa.Schema, options: WriteOptions) -> Writer:
        return _Writer(output, types.types_of(schema))

    @contextmanager
    def stored(self, data: Bytes, options: WriteOptions, context: Context) -> Iterator[Stored]:
        with (
            _Reader(data, "utf-8", _Options(), verbatim=True)
            .untyped()
            .scan(context, final=True) as scan
        ):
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


@dataclass(frozen=True)
class _Reader:
    data: Bytes
    encoding: str
    declared: _Options
    verbatim: bool = False

    def untyped(self) -> Untyped[text.Lines]:
        # One worker, since decoding holds the interpreter's lock.
        return Untyped(self.data.name, self._chunks, self._split, open_columns=True, workers=1)

    def _chunks(self, partition: None) -> Generator[text.Lines, None, None]:
        return text.blocks(self.data, self.encoding, lambda b, *_: text.last_line_end(b, len(b)))

    def _split(self, lines: text.Lines, known: Mapping[str, Evidence]) -> Block:
        text.check_utf8(lines, self.data.name)
        every_line = lines.data.splitlines()
        filled = [line for line in every_line if line and not line.isspace()]
        starts = None
        if len(filled) < len(every_line):
            starts = arrays.from_numpy(np.array([bool(line.strip()) for line in every_line]))
        origin = Origin(f"{self.data.name}, line", lines.first, lines.progress, starts)
        if self.verbatim:
            columns = columns_of(_records(filled, origin, _decode_members), origin)
            return Block({n: _verbatim(raw) for n, raw in columns.items()}, len(filled), origin)
        cells = _cells(filled, lines.data, origin)
        for name, declared in self.declared.declared_for(cells).items():
            cells[name] = declared_cells(cells[name], declared, name, origin)
        return Block(cells, len(filled), origin)


def _cells(lines: list[bytes], data: bytes, origin: Origin) -> dict[str, Cells]:
    try:
        records = _records(lines, origin, _decode)
    except DataError:
        records = _records(lines, origin, _decode_carefully)
    columns = columns_of(records, origin)
    cells = {
        name: cells_of(values, name, origin, from_json=True) for name, values in columns.items()
    }
    # A key that is given twice loses a value, and then the colons do not add up.
    texts = (column.values for column in cells.values() if column.values.type == pa.string())
    in_values = sum(arrays.text_bytes(values).to_pybytes().count(b":") for values in texts)
    if data.count(b":") != in_values + sum(map(len, records)):
        _records(lines, origin, _decode_carefully)
    return cells


def _records(lines: list[bytes], origin: Origin, decode: Any) -> list[dict[str, Any]]:
    records: list[dict[str, Any]] = []
    try:
        records.extend(map(decode, lines))
    except RecursionError:
        raise DataError("the record is nested too deeply", origin.place(len(records))) from None
    except DataError as error:
        raise DataError(error.reason, origin.place(len(records))) from None
    except ValueError:
        shown = excerpt(lines[len(records)].decode())
        reason = f"{shown} is not one whole JSON object, as each line must be"
        raise DataError(reason, origin.place(len(records))) from None
    return records


def _decode_carefully(line: bytes) -> dict[str, Any]:
    """Takes the NaN that Python writes, and refuses a repeated key."""
    record = json.loads(line, parse_float=Spelled, parse_constant=str, object_pairs_hook=_members)
    if not isinstance(record, dict):
        raise ValueError(record)
    return record


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if (repeated := first_repeat(key for key, _ in pairs)) is not None:
        raise DataError(f"the key {repeated!r} is given twice, and a column holds one value")
    return dict(pairs)


def _verbatim(members: Any) -> Cells:
    tokens = [None if raw is None or bytes(raw) == b"null" else bytes(raw) for raw in members]
    return Cells.typed(pa.array(tokens, pa.string()), types.JSON)


@dataclass(frozen=True)
class _Writer(Writer):
    output: Output
    types: Mapping[str, Type]

    def encode(self, batch: Batch) -> pa.Buffer:
        members = {name: batch.json(name, type) for name, type in self.types.items()}
        return arrays.text_bytes(json_objects(members, len(batch), end="\n"))

    def write(self, encoded: pa.Buffer) -> None:
        self.output(encoded)
