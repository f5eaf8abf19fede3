"""The one checked conversion between types, which `cast` and every load use."""

from decimal import Decimal
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from headrace.table import arrays, types
from headrace.table.parse import parse, refuse_beyond, zone_complaint
from headrace.table.refusing import Refused, amended, refuse
from headrace.table.render import render, to_json
from headrace.table.types import JSON, TEXT, Meaning, Type, digits

AMBIGUOUS_NUMBER = "may have a decimal mark or a thousands mark. Set the decimal option to . or ,"
_EITHER_MARK = r"\s*-?[1-9]\d{0,2}[.,]\d{3}(?:[eE].*)?\s*"


def convert(array: pa.Array, source: Type, target: Type) -> pa.Array:
    """The same values as `target`, or a `ValueError` that says how one of them would change.

    >>> from headrace.table.types import DOUBLE, decimal
    >>> convert(pa.array([1.25]), DOUBLE, decimal(5, 2)).to_pylist()
    [Decimal('1.25')]
    >>> convert(pa.array([1.239]), DOUBLE, decimal(5, 2))
    Traceback (most recent call last):
    headrace.table.refusing.Refused: would be rounded
    """
    converted = _converted(array, source, target)
    if target.length is not None:
        _check_length(converted, target, target.length)
    return converted


def _converted(array: pa.Array, source: Type, target: Type) -> pa.Array:
    if source.bare == target.bare:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), target.arrow)
    if target.is_text:
        return render(array)
    if source.ambiguous and target.is_number and arrays.contains_any(array, b".,"):
        advice = " (and the types option, if the column holds other text too)"
        refuse(arrays.matches(array, _EITHER_MARK), AMBIGUOUS_NUMBER + advice)
    if target.meaning is Meaning.JSON and not source.is_text:
        return to_json(array, source)
    if source.meaning is Meaning.JSON or (source.is_text and target.family == "nested"):
        return _from_json(convert(array, source, JSON), target)
    if "nested" in (source.family, target.family):
        return _nested(array, source, target)
    if source.family == "boolean" and target.is_number:
        return convert(array.cast(pa.int8()), Type(pa.int8()), target)
    if (
        source.family == target.family == "timestamptz"
        and not source.meaning
        and not target.meaning
    ):
        return _safe_cast(array, target.arrow)
    if source.family == "timestamp" and target.family == "timestamptz" and not target.meaning:
        raise Refused(array.is_valid(), zone_complaint(target.arrow))
    if _cast_is_exact(source.arrow, target.arrow):
        return _safe_cast(array, target.arrow)
    if source.family == "float64" and target.family == "float32":
        narrowed = array.cast(pa.float32())
        if arrays.every(pc.equal(narrowed.cast(pa.float64()), array)):
            return narrowed
    return parse(render(array), target)


def _cast_is_exact(source: pa.DataType, target: pa.DataType) -> bool:
    """Whether Arrow's safe cast can be trusted. It is much faster than the way through text."""
    if pa.types.is_integer(source) and pa.types.is_integer(target):
        return True
    if pa.types.is_decimal(target) and Type(source).is_exact_number:
        return all(have <= room for have, room in zip(digits(source), digits(target), strict=True))
    families = Type(source).family, Type(target).family
    return families in {("float32", "float64"), ("bytes", "bytes"), ("timestamp", "timestamp")}


def _safe_cast(array: pa.Array, arrow: pa.DataType) -> pa.Array:
    try:
        return array.cast(arrow)
    except pa.ArrowInvalid as error:
        is_rounded = "lose data" in str(error)
    if pa.types.is_integer(arrow):
        refuse_beyond(array, arrow)
    if is_rounded and pa.types.is_timestamp(arrow):
        cut = array.cast(arrow, safe=False).cast(array.type)
        refuse(pc.not_equal(cut, array), "would be rounded")
    raise ValueError("would be rounded" if is_rounded else "is out of range")


def _check_length(array: pa.Array, target: Type, length: int) -> None:
    def unrounded(spelled: str) -> str:
        _, figures, exponent = Decimal(spelled).as_tuple()
        if isinstance(exponent, int) and -exponent > length and any(figures[length + exponent :]):
            raise ValueError("would be rounded")
        return spelled

    if target.meaning is Meaning.NUMERIC:
        doubtful = rf"[eE]|\.\d{{{length + 1}}}" if length >= 0 else ""
        amended(array, pc.match_substring_regex(array, doubtful), unrounded)
    elif target.is_text:
        is_long = pc.greater(pc.utf8_length(array), arrays.scalar(length))
        refuse(is_long, f"is longer than {length} characters")
    else:
        refuse(
            pc.match_substring_regex(render(array), rf"\.\d{{{length + 1}}}"), "would be rounded"
        )


def _nested(array: pa.Array, source: Type, target: Type) -> pa.Array:
    if source.is_list and target.is_list:
        element, wanted = (Type.of(type.arrow.value_field) for type in (source, target))
        lists = arrays.relisted(array, lambda values: convert(values, element, wanted))
        return _safe_cast(lists, target.arrow)
    if source.family == target.family:
        return _from_json(to_json(array, source), target)
    raise Refused(array.is_valid(), f"cannot become {target}")


def _from_json(text: pa.Array, target: Type) -> pa.Array:
    """Decode one level of JSON and convert what it holds, so that no number meets a float."""
    if target.meaning is Meaning.JSON:
        return text
    if target.is_list:
        lists = pa.array(_decoded(text, list[msgspec.Raw], "array"), pa.list_(pa.string()))
        element = Type.of(target.arrow.value_field)
        return _safe_cast(arrays.relisted(lists, lambda v: _from_json(v, element)), target.arrow)
    if target.family != "nested":
        text = pc.ascii_trim_whitespace(text)
        text = arrays.nulled(text, pc.equal(text, arrays.scalar("null")))
        return convert(arrays.patched(text, pc.starts_with(text, '"'), _unquoted), TEXT, target)
    objects = _decoded(text, dict[str, msgspec.Raw], "object")
    if pa.types.is_map(target.arrow):
        return _map(pa.array(objects, pa.map_(pa.string(), pa.string())), target.arrow)
    known = {field.name for field in target.arrow}
    for extra in (name for members in objects for name in members or () if name not in known):
        raise ValueError(f"would lose its member {extra!r}")
    texts = pa.array(objects, pa.struct([(field.name, pa.string()) for field in target.arrow]))
    pairs = zip(target.arrow, texts.flatten(), strict=True)
    children = [_from_json(child, Type.of(field)) for field, child in pairs]
    return pa.StructArray.from_arrays(children, fields=list(target.arrow), mask=texts.is_null())


def _map(texts: pa.Array, arrow: pa.DataType) -> pa.Array:
    keys = convert(texts.keys, TEXT, Type(arrow.key_type))
    items = _from_json(texts.items, Type(arrow.item_type))
    return pa.MapArray.from_arrays(texts.offsets, keys, items, type=arrow, mask=texts.is_null())


def _decoded(text: pa.Array, shape: Any, name: str) -> list[Any]:
    decode = msgspec.json.Decoder(shape | None).decode

    def one_level(value: str | None) -> Any:
        parts = None if value is None else decode(value)
        if isinstance(parts, dict):
            return {key: bytes(part) for key, part in parts.items()}
        return parts and [bytes(part) for part in parts]

    try:
        return [one_level(value) for value in text.to_pylist()]
    except msgspec.DecodeError:
        raise ValueError(f"is not a JSON {name}") from None


def _unquoted(token: str) -> str:
    return msgspec.json.decode(token, type=str)


def wider(old: Type, new: Type) -> Type | None:
    """A type of the same kind as `old` that has room for `new` too, if there is one.

    >>> from headrace.table.types import INTEGER, decimal
    >>> print(wider(INTEGER, decimal(2, 1)), wider(INTEGER, TEXT))
    decimal(38,1) None
    """
    if old.is_text:
        return TEXT
    if "nested" in (old.family, new.family):
        return _wider_nested(old, new)
    if old.is_number and pa.types.is_floating(new.arrow):
        return types.DOUBLE
    if old.is_exact_number and new.is_exact_number:
        if old.meaning or new.meaning:
            return types.NUMERIC
        whole, scale = map(max, digits(old.arrow), digits(new.arrow))
        if pa.types.is_integer(old.arrow) and pa.types.is_integer(new.arrow) and whole < 20:
            return types.INTEGER
        return types.roomy_decimal(min(whole, types.MOST_DIGITS - scale), scale)
    if old.family == new.family or (old.family, new.family) == ("date", "timestamp"):
        return new.bare if pa.types.is_temporal(new.arrow) else None
    return types.DOUBLE if old.family == "float32" and new.is_number else None


def united_type(old: Type | None, new: Type | None) -> Type:
    """A type that holds every value of both, which is text or JSON if no other does."""
    if old is None or new is None or old.family == "null":
        return new or old or types.NULL
    if old.bare == new.bare or new.family == "null":
        return old
    if old.is_exact_number == new.is_exact_number and (both := wider(old, new) or wider(new, old)):
        return both
    if old.is_number and new.is_number:
        return types.NUMERIC
    return JSON if {"json", "nested"} & {old.family, new.family} else TEXT


def _wider_nested(old: Type, new: Type) -> Type | None:
    def part(ours: pa.Field, theirs: pa.Field | None) -> pa.Field:
        before, after = Type.of(ours), Type.of(theirs or ours)
        both = before if before.bare == after.bare else wider(before, after)
        return (both or before).field(ours.name)

    if old.is_list and new.is_list:
        return Type(pa.list_(part(old.arrow.value_field, new.arrow.value_field)))
    if pa.types.is_struct(old.arrow) and pa.types.is_struct(new.arrow):
        added = {field.name: field for field in new.arrow}
        kept = [part(field, added.pop(field.name, None)) for field in old.arrow]
        return Type(pa.struct([*kept, *added.values()]))
    return None
