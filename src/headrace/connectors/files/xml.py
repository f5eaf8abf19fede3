"""XML. Records are elements of one name, and text is typed as it is in CSV."""

import re
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.files import text
from headrace.connectors.files.format import FileOptions, Inferring, Output, Stored, Writer
from headrace.connectors.files.options import EVERY_COLUMN, TextOptions, check_encoding
from headrace.connectors.files.records import Records
from headrace.connectors.files.source import Bytes
from headrace.connectors.files.xml_tree import Path, Walk, evident_records, several_lists
from headrace.connectors.files.xml_values import SCHEMA_INSTANCE, TEXT, Shape, escaped_name
from headrace.flow.context import Context
from headrace.flow.errors import DataError, HeadraceError, UsageError
from headrace.flow.names import UnknownNameError, listed
from headrace.table import arrays, types
from headrace.table.batch import Batch, Origin, checked
from headrace.table.cells import Block
from headrace.table.evidence import Evidence
from headrace.table.inference import Untyped
from headrace.table.spool import Spool
from headrace.table.types import Type

_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"}
_ATTRIBUTE_ESCAPES = _ESCAPES | {'"': "&quot;", "\n": "&#10;", "\t": "&#9;"}
_FORBIDDEN = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x{fffe}\x{ffff}]"


@dataclass(frozen=True, kw_only=True)
class XmlOptions(TextOptions):
    records: str | None = None
    """An element's name, or the end of its path."""
    encoding: str | None = None
    """Without it, that which the file declares."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_encoding(self.encoding)


@dataclass(frozen=True, kw_only=True)
class XmlWriteOptions(FileOptions):
    root: str = "rows"
    records: str = "row"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in (self.root, self.records):
            if not name or escaped_name(name) != name:
                raise UsageError(f"{name!r} cannot be the name of an element")


class Xml(Inferring):
    name = "XML"
    read_options = XmlOptions
    write_options = XmlWriteOptions

    def untyped(self, data: Bytes, options: XmlOptions, context: Context) -> Untyped[Any]:
        return _Document(data, options, context).untyped()

    def writer(self, output: Output, schema: pa.Schema, options: XmlWriteOptions) -> Writer:
        return _Writer(output, schema.names, options)

    @contextmanager
    def stored(self, data: Bytes, options: XmlWriteOptions, context: Context) -> Iterator[Stored]:
        document = _Document(data, XmlOptions(types={EVERY_COLUMN: "text"}), context)
        if not document.is_plain:
            raise HeadraceError(f"{data.name} is no plain table, so rows cannot be added to it")
        root, records = document.path
        with document.untyped().scan(context, final=True) as scan:
            yield Stored(scan, replace(options, root=root, records=records))

    def common_type(self, old: Type | None, new: Type | None) -> Type:
        return types.TEXT


class _Document:
    """Parsed once into a spool, since only the whole file shows the shape of its records."""

    def __init__(self, data: Bytes, options: XmlOptions, context: Context) -> None:
        self._name, self._records = data.name, Records(options, options.style())
        self._shape, self._spool = Shape(), Spool()
        self.path: Path = ()
        self.is_plain = False
        if not data.size:
            return
        given = options.records
        if given is None:
            self.path = evident_records(data, options.encoding)
        else:
            self.path = tuple(re.split("[:}]", step)[-1] for step in given.strip("/").split("/"))
        path = self.path
        is_record = cache(lambda found: (found if given is None else found[-len(path) :]) == path)
        walk = Walk(data, options.encoding, is_record)
        count = self._keep(walk, context)
        context.state.details["records"] = "/".join(path)
        if given is None:
            self._report(walk, context)
        elif not count and any(len(found) > 1 for found in walk.valued):
            names = dict.fromkeys(found[-1] for found in walk.outside)
            raise UnknownNameError("element", given, names, data.name)
        is_alone = len(path) == 2 and len(walk.outside) == 1 and not walk.valued
        self.is_plain = is_alone and self._shape.is_flat and not walk.has_namespace

    def untyped(self) -> Untyped[tuple[list[bytes], Origin]]:
        return Untyped(
            self._name,
            self._chunks,
            self._split,
            open_columns=True,
            cut=lambda chunk: self._records.piece(*chunk),
        )

    def _keep(self, walk: Walk, context: Context) -> int:
        count, size, waiting = 0, 0, list[bytes]()
        with closing(walk.records()) as elements:
            for element in elements:
                try:
                    waiting.append(msgspec.json.encode(self._shape.record(element)))
                except DataError as error:
                    place = f"{self._name}, line {element.sourceline}"
                    raise DataError(error.reason, place) from None
                count, size = count + 1, size + len(waiting[-1])
                if size >= text.BLOCK_BYTES:
                    context.checkpoint()
                    self._spool.append(waiting)
                    size, waiting = 0, []
        if waiting:
            self._spool.append(waiting)
        self._count = count
        return count

    def _report(self, walk: Walk, context: Context) -> None:
        if walk.rivals:
            raise several_lists(self._name, [self.path, min(walk.rivals, key=len)])
        if walk.valued:
            others = listed(["/".join(path) for path in walk.valued])
            context.notice(
                f"{self._name}: the records are the elements {'/'.join(self.path)}. Left out is "
                f"what stands in {others}. The records option overrules that"
            )

    def _chunks(self, partition: None) -> Generator[tuple[list[bytes], Origin], None, None]:
        first, is_flat = 1, self._shape.is_flat
        for records in self._spool:
            if not is_flat:
                settled = map(self._shape.settled, map(msgspec.json.decode, records))
                records = list(map(msgspec.json.encode, settled))
            progress = (first - 1 + len(records)) / self._count
            yield records, Origin(f"{self._name}, record", first, progress)
            first += len(records)

    def _split(self, chunk: tuple[list[bytes], Origin], known: Mapping[str, Evidence]) -> Block:
        return self._records.block(*chunk, known)


class _Writer(Writer):
    def __init__(self, output: Output, names: list[str], options: XmlWriteOptions) -> None:
        if "" in names:
            raise HeadraceError("a column has no name, which an XML element needs. Rename it")
        self._output, self._options = output, options
        self._attributes = [name for name in names if name.startswith("@") and name[1:]]
        self._elements = [name for name in names if name not in self._attributes]
        start = f'<{options.root} xmlns:xsi="{SCHEMA_INSTANCE}">'
        output(f'<?xml version="1.0" encoding="UTF-8"?>\n{start}\n'.encode())

    def encode(self, batch: Batch) -> pa.Buffer:
        tag = self._options.records
        parts: list[pa.Array | str] = [pa.repeat(arrays.scalar(f"  <{tag}"), len(batch))]
        for name in self._attributes:
            key = escaped_name(name[1:]).replace("xmlns", "_x0078_mlns")
            values = arrays.joined(f' {key}="', _escaped(batch, name, _ATTRIBUTE_ESCAPES), '"')
            parts.append(pc.fill_null(values, arrays.scalar("")))
        parts.append(">")
        for name in self._elements:
            key, values = escaped_name(name), _escaped(batch, name, _ESCAPES)
            if self._attributes and self._elements == [TEXT]:
                parts.append(pc.fill_null(values, arrays.scalar("")))
            elif values.null_count:
                elements = arrays.joined(f"<{key}>", values, f"</{key}>")
                parts.append(pc.fill_null(elements, arrays.scalar(f'<{key} xsi:nil="true"/>')))
            else:
                parts += [f"<{key}>", values, f"</{key}>"]
        return arrays.text_bytes(arrays.joined(*parts, f"</{tag}>\n"))

    def write(self, encoded: pa.Buffer) -> None:
        self._output(encoded)

    def finish(self) -> None:
        self._output(f"</{self._options.root}>\n".encode())


def _escaped(batch: Batch, name: str, escapes: Mapping[str, str]) -> pa.Array:
    values = checked(_allowed, batch.plain_text(name), name, batch.origin)
    present = arrays.text_bytes(values).to_pybytes()
    for character, escape in escapes.items():
        if character.encode() in present:
            values = pc.replace_substring(values, character, escape)
    return values


def _allowed(values: pa.Array) -> pa.Array:
    suspects = bytes([*range(9), 11, 12, *range(14, 32), 0xEF])
    if arrays.contains_any(values, suspects) and arrays.some(
        pc.match_substring_regex(values, _FORBIDDEN)
    ):
        raise ValueError("has a control character, which XML cannot hold")
    return values
