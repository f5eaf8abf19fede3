"""Arrow values as the bytes of a COPY: binary where every column allows it, else text."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.databases.postgres.types import PgType
from headrace.table import arrays, types, uuids
from headrace.table.convert import convert
from headrace.table.refusing import refuse
from headrace.table.render import check_years, render
from headrace.table.types import Meaning, Type

BINARY_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
BINARY_TRAILER = b"\xff\xff"

_JSONB_VERSION = "\x01"
_ESCAPES = {"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r"}
_decode_json = msgspec.json.Decoder(float_hook=Decimal).decode
_encode_json = msgspec.json.Encoder(decimal_format="number").encode


def goes_binary(column: PgType, carrier: Type) -> bool:
    """Binary COPY takes any bytes for a value, so the carrier must be the column's own type."""
    if column.kind == "e":
        return True
    if column.built_in == "numeric":
        return carrier.family == "decimal"
    return column.is_binary and carrier.bare == column.type.bare


def binary_encoder(column: PgType) -> Callable[[pa.Array], pa.Array]:
    if column.built_in == "uuid":
        return uuids.to_bytes
    if column.built_in == "jsonb":
        return lambda values: arrays.joined(_JSONB_VERSION, _without_nul(values))
    if column.built_in in ("date", "timestamp", "timestamptz"):
        return check_years
    return _without_nul


def pack_binary(columns: Sequence[pa.Array]) -> bytes:
    from pgpq import ArrowToPostgresBinaryEncoder

    batch = pa.RecordBatch.from_arrays(list(columns), [f"c{n}" for n in range(len(columns))])
    encoder = ArrowToPostgresBinaryEncoder(batch.schema)
    encoder.write_header()
    # It holds a small batch back until it finishes.
    rows = encoder.write_batch(batch)
    return rows + encoder.finish()[: -len(BINARY_TRAILER)]


def text_encoder(column: PgType, carrier: Type) -> Callable[[pa.Array], pa.Array]:
    verbatim = carrier.native == column.native and carrier.arrow == pa.string()

    def encode(values: pa.Array) -> pa.Array:
        if column.element and not verbatim:
            values = _array_literals(values, carrier, column)
        text = _without_nul(render(values))
        for character, escape in _ESCAPES.items():
            if arrays.contains_any(text, character.encode()):
                text = pc.replace_substring(text, character, escape)
        return pc.fill_null(text, arrays.scalar(r"\N"))

    return encode


def pack_text(columns: Sequence[pa.Array]) -> pa.Buffer:
    fields = [*columns[:-1], arrays.joined(columns[-1], "\n")]
    return arrays.text_bytes(pc.binary_join_element_wise(*fields, arrays.scalar("\t")))


def _without_nul(values: pa.Array) -> pa.Array:
    if values.type == pa.string() and arrays.contains_any(values, b"\0"):
        reason = "holds a NUL character, which Postgres cannot store"
        refuse(pc.match_substring(values, "\0"), reason)
    return values


def _array_literals(values: pa.Array, carrier: Type, column: PgType) -> pa.Array:
    """From lists, from JSON arrays, or from text that is an array literal already."""
    assert column.element
    element = column.element.type
    if carrier.is_list:
        source = Type.of(carrier.arrow.value_field)
        exact = carrier.native == column.native
        quote = partial(_elements, source, source if exact else element)
        return arrays.joined(
            "{", pc.binary_join(arrays.relisted(values, quote), arrays.scalar(",")), "}"
        )
    text = render(values)
    is_json = pc.match_substring_regex(text, r"^\s*\[(?:[^\d-]|-?\d+[^:\d])")
    if carrier.meaning is Meaning.JSON and not arrays.every(is_json):
        raise ValueError("is not an array")
    text = arrays.patched(text, is_json, lambda value: _from_json(value, element))
    if column.modifier >= 0 and not element.is_text:
        # The server would round the elements to the column's precision.
        inner = pc.replace_substring_regex(text, r'^\[[^=]*=|[{}"]|NULL', "")
        convert(pc.split_pattern(inner, ",").flatten(), types.TEXT, element)
    return text


def _elements(source: Type, target: Type, values: pa.Array) -> pa.Array:
    text = render(convert(values, source, target))
    escaped = pc.replace_substring(pc.replace_substring(text, "\\", "\\\\"), '"', '\\"')
    return pc.fill_null(arrays.joined('"', escaped, '"'), arrays.scalar("NULL"))


def _from_json(text: str, element: Type) -> str:
    def literal(value: Any) -> str:
        if value is None:
            return "NULL"
        if isinstance(value, list) and element.meaning is not Meaning.JSON:
            return "{" + ",".join(map(literal, value)) + "}"
        is_plain = isinstance(value, str) and element.meaning is not Meaning.JSON
        spelled = value if is_plain else _encode_json(value).decode()
        return '"' + spelled.replace("\\", "\\\\").replace('"', '\\"') + '"'

    try:
        return "{" + ",".join(map(literal, _decode_json(text))) + "}"
    except msgspec.DecodeError:
        raise ValueError("is not an array") from None
