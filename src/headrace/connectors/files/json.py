"""JSON: a list of records, or a document that holds one."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import msgspec
import pyarrow as pa

from headrace.connectors.contract import WriteOptions
from headrace.connectors.files import json_stream, text
from headrace.connectors.files.format import Inferring, Output, Stored, Writer
from headrace.connectors.files.json_stream import JsonStream
from headrace.connectors.files.jsonl import JsonLinesOptions, lines_of, objects_of
from headrace.connectors.files.records import Records
from headrace.connectors.files.source import Bytes
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.flow.names import UnknownNameError, listed
from headrace.table import types
from headrace.table.batch import Batch, Origin
from headrace.table.cells import Block
from headrace.table.evidence import Evidence
from headrace.table.inference import Untyped
from headrace.table.types import Type

_DEEPEST_SEARCH = 16
_MOST_KEYS_KEPT = 100

_Chunk = tuple[list[bytes], Origin]


@dataclass(frozen=True, kw_only=True)
class JsonOptions(JsonLinesOptions):
    records: str | None = None
    """A JSON Pointer."""


class Json(Inferring):
    name = "JSON"
    read_options = JsonOptions

    def untyped(self, data: Bytes, options: JsonOptions, context: Context) -> Untyped[Any]:
        pointer = options.records
        if pointer is None:
            pointer = evident_records(data, options.encoding, context)
        if pointer is None:
            return lines_of(data, options.encoding, options.reader(), context)
        if pointer:
            context.state.details["records"] = pointer
        return _source(data, options.encoding, pointer, options.reader(), context)

    def writer(self, output: Output, schema: pa.Schema, options: WriteOptions) -> Writer:
        return _Writer(output, types.types_of(schema))

    @contextmanager
    def stored(self, data: Bytes, options: WriteOptions, context: Context) -> Iterator[Stored]:
        with json_stream.opened(data, "utf-8") as stream:
            if stream.peek() != b"[":
                raise HeadraceError(f"{data.name} is no plain list, so rows cannot be added to it")
        source = _source(data, "utf-8", "", JsonOptions().reader(verbatim=True), context)
        with source.scan(context, final=True) as scan:
            yield Stored(scan, options)

    def common_type(self, old: Type | None, new: Type | None) -> Type:
        return types.JSON


def _source(
    data: Bytes, encoding: str, pointer: str, records: Records, context: Context
) -> Untyped[_Chunk]:
    steps = pointer.removeprefix("/").split("/") if pointer else []
    path = [step.replace("~1", "/").replace("~0", "~") for step in steps]

    def chunks(partition: None) -> Generator[_Chunk, None, None]:
        with json_stream.opened(data, encoding) as stream:
            first, size, waiting = 1, 0, list[bytes]()
            with closing(_records_at(stream, path, data.name)) as found:
                for pieces in found if stream.peek() else ():
                    waiting += pieces
                    size += sum(map(len, pieces))
                    if 2 * size >= text.block_for(waiting[0]):
                        yield waiting, Origin(f"{data.name}, record", first, stream.file.progress)
                        first, size, waiting = first + len(waiting), 0, []
            if stream.peek():
                raise stream.error("the end of the file")
            if waiting:
                yield waiting, Origin(f"{data.name}, record", first, 1.0)

    def split(chunk: _Chunk, known: Mapping[str, Evidence]) -> Block:
        if context.rejects is None:
            return records.block(*chunk, known)
        block = records.block_of_sound(*chunk, known)
        for row in block.unread:
            try:
                msgspec.json.decode(row.text or "", type=msgspec.Raw)
            except (msgspec.DecodeError, RecursionError):
                raise row.error from None  # past broken JSON, the records' ends are not sure
        return block

    return Untyped(data.name, chunks, split, open_columns=True, cut=lambda c: records.piece(*c))


def _records_at(
    stream: JsonStream, path: Sequence[str], within: str
) -> Generator[list[bytes], None, None]:
    opener = stream.peek()
    if opener not in (b"[", b"{"):
        stream.skip()
        raise HeadraceError(f"{within} is a single value, not a list of records")
    if not path and opener == b"[":
        yield from stream.pieces()
    elif not path:
        yield [whole_object(stream, within)]
    else:
        keys: list[str] = []
        for key in stream.children():
            if key == path[0] or len(keys) < _MOST_KEYS_KEPT:
                keys.append(key)
            if key == path[0]:
                yield from _records_at(stream, path[1:], f"{within}/{key}")
            else:
                stream.skip()
        if path[0] not in keys:
            raise UnknownNameError("key", path[0], keys, f"{within}, which records points into")


def whole_object(stream: JsonStream, name: str) -> bytes:
    members, size = [], 0
    for pieces in stream.pieces():
        members += pieces
        size += sum(map(len, pieces))
        if size > text.LONGEST_ROW:
            raise HeadraceError(f"{name} is one record of over {text.LONGEST_ROW >> 20} MB")
    return b"{%s}" % b",".join(members)


def evident_records(data: Bytes, encoding: str, context: Context) -> str | None:
    """The pointer to the one list of objects. None if the file is JSON Lines by another name."""
    with json_stream.opened(data, encoding) as stream:
        if stream.peek() != b"{":
            return ""
        lists = dict(_lists(stream, "", _DEEPEST_SEARCH))
        if stream.peek() == b"{":
            return None
    found = [pointer for pointer, is_filled in lists.items() if is_filled] or list(lists)
    if len(found) > 1:
        raise HeadraceError(
            f"{data.name} holds several lists: {listed(found)}. Set the records option to one "
            "of them, or to empty text if the file is one record"
        )
    for pointer in found:
        context.notice(
            f"{data.name}: the records are those at {pointer}, and what is outside it is left "
            "out. The records option overrules that"
        )
    return found[0] if found else ""


def _lists(stream: JsonStream, pointer: str, depth: int) -> Iterator[tuple[str, bool]]:
    """The pointer to each list that holds objects or nothing, and whether it holds any."""
    if stream.peek() == b"[":
        firsts = [pieces[0][:1] for pieces in stream.pieces()]
        if firsts[:1] in ([], [b"{"]):
            yield pointer, bool(firsts)
    elif stream.peek() == b"{" and depth:
        for key in stream.children():
            step = key.replace("~", "~0").replace("/", "~1")
            yield from _lists(stream, f"{pointer}/{step}", depth - 1)
    else:
        stream.skip(checked=False)


class _Writer(Writer):
    def __init__(self, output: Output, types: Mapping[str, Type]) -> None:
        self._output, self._types = output, types
        self._is_empty = True

    def encode(self, batch: Batch) -> pa.Buffer:
        return objects_of(batch, self._types, ",\n")[:-2]

    def write(self, encoded: pa.Buffer) -> None:
        self._output(b"[\n" if self._is_empty else b",\n")
        self._output(encoded)
        self._is_empty = False

    def finish(self) -> None:
        self._output(b"[]\n" if self._is_empty else b"\n]\n")
