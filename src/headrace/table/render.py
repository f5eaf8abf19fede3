"""Values as text and as JSON, with nothing rounded or dropped."""

from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.table import arrays
from headrace.table.arrays import joined, patched, scalar
from headrace.table.types import Meaning, Type

JSON_NUMBER = r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?"

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_FIRST_DAY, _LAST_DAY = -719162, 2932896  # 0001-01-01 and 9999-12-31, in days since 1970
_SPECIAL_FLOATS = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def render(array: pa.Array) -> pa.Array:
    """Each value as the text that parses back to it. Nulls stay null.

    >>> render(pa.array([1e10, float("nan"), None])).to_pylist()
    ['10000000000', 'NaN', None]
    """
    match Type(array.type).family:
        case "text":
            return array
        case "float32" | "float64":
            text = array.cast(pa.string())
            if arrays.contains_any(text, b"+n"):
                return patched(text, pc.match_substring_regex(text, r"e\+1[0-5]$|n"), _plainly)
            return text
        case "decimal":
            text = array.cast(pa.string())
            if arrays.contains_any(text, b"E"):
                return patched(text, pc.match_substring(text, "E"), _plainly)
            return text
        case "date":
            return check_years(array).cast(pa.string())
        case "time":
            return _without_trailing_zeros(array)
        case "timestamp":
            return _without_trailing_zeros(check_years(array))
        case "timestamptz":
            # Arrow formats zoned values 30 times slower than the same instants without a zone.
            return joined(render(array.cast(pa.timestamp(array.type.unit))), "+00:00")
        case "interval":
            unit = _PER_SECOND[array.type.unit]
            ticks = array.cast(pa.int64()).cast(pa.string())
            return patched(ticks, ticks.is_valid(), lambda n: clock(int(n) * (10**9 // unit)))
        case "bytes":
            values = array.to_pylist()
            return pa.array([v if v is None else rf"\x{v.hex()}" for v in values], pa.string())
        case "nested":
            return to_json(array, Type(array.type))
    return array.cast(pa.string())


class Quoted(NamedTuple):
    """Escaped text that lacks its quotes, since an object can join them to its keys for nothing."""

    text: pa.Array


def to_json(array: pa.Array, type: Type, spelling: pa.Array | None = None) -> pa.Array:
    """Each value as JSON on one line. `spelling` is the source's own text, kept where it can be.

    >>> to_json(pa.array([{"a": ['"', None]}]), Type(pa.null())).to_pylist()
    ['{"a":["\\\\"",null]}']
    """
    return _whole(to_member(array, type, spelling))


def to_member(array: pa.Array, type: Type, spelling: pa.Array | None = None) -> pa.Array | Quoted:
    """Like `to_json`, for `json_objects`."""
    if spelling is not None and type.family == "nested":
        return spelling
    if type.meaning is Meaning.JSON:
        broken = arrays.contains_any(array, b"\r\n")
        return pc.replace_substring_regex(array, "[\r\n]", " ") if broken else array
    if pa.types.is_struct(array.type):
        members = {f.name: to_member(child, Type.of(f)) for f, child in _children(array)}
        return arrays.nulled(json_objects(members, len(array)), array.is_null())
    if pa.types.is_map(array.type):
        return joined("{", pc.binary_join(arrays.relisted(array, _entries), scalar(",")), "}")
    if Type(array.type).is_list:
        elements = arrays.relisted(array, lambda values: _or_null(values, array.type.value_field))
        return joined("[", pc.binary_join(elements, scalar(",")), "]")
    if type.family in ("boolean", "null"):
        return render(array)
    if spelling is not None:
        text = arrays.nulled(spelling, array.is_null())
    elif pa.types.is_timestamp(array.type):
        text = pc.binary_replace_slice(render(array), 10, 11, "T")
    else:
        text = render(array)
    if not type.is_number:
        return Quoted(_escaped(text))
    is_ours = spelling is None and type.meaning is None
    if pa.types.is_integer(array.type) or (is_ours and not arrays.contains_any(text, b"NI")):
        return text
    return patched(text, pc.invert(arrays.matches(text, JSON_NUMBER)), _json_number)


def json_objects(members: Mapping[str, pa.Array | Quoted], rows: int, end: str = "") -> pa.Array:
    """One object for each row, from members that are JSON already."""
    if not members:
        return pa.repeat(scalar("{}" + end), rows)
    parts: list[pa.Array | str] = []
    quote = ""
    for name, values in members.items():
        before = f"{quote}{',' if parts else '{'}{msgspec.json.encode(name).decode()}:"
        if isinstance(values, Quoted) and not values.text.null_count:
            quote, text = '"', values.text
        else:
            quote, text = "", _null_spelled(_whole(values))
        parts += [before + quote, text]
    return joined(*parts, quote + "}" + end)


def json_strings(text: pa.Array) -> pa.Array:
    return _whole(Quoted(_escaped(text)))


def _whole(values: pa.Array | Quoted) -> pa.Array:
    return joined('"', values.text, '"') if isinstance(values, Quoted) else values


def _null_spelled(values: pa.Array) -> pa.Array:
    return pc.fill_null(values, scalar("null")) if values.null_count else values


def _escaped(text: pa.Array) -> pa.Array:
    present = arrays.text_bytes(text).to_pybytes()
    has_controls = np.frombuffer(present, np.uint8).min(initial=0xFF) < 0x20
    for character in b'\\"' + bytes(range(0x20 * int(has_controls))):
        if character in present:
            escape = msgspec.json.encode(chr(character)).decode()[1:-1]
            text = pc.replace_substring(text, chr(character), escape)
    return text


def check_years(array: pa.Array) -> pa.Array:
    """Refuse dates and timestamps outside the years 1 to 9999, where formats disagree."""
    is_date = pa.types.is_date(array.type)
    per_day = 1 if is_date else 86400 * _PER_SECOND[array.type.unit]
    least, most = pc.min_max(array.view(pa.int32() if is_date else pa.int64())).as_py().values()
    if least is not None and not _FIRST_DAY <= least // per_day <= most // per_day <= _LAST_DAY:
        raise ValueError("is outside the years 1 to 9999")
    return array


def clock(nanoseconds: int) -> str:
    """
    >>> clock(-90_500_000_000)
    '-00:01:30.5'
    """
    seconds, fraction = divmod(abs(nanoseconds), 10**9)
    text = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return "-" * (nanoseconds < 0) + text + f".{fraction:09}".rstrip("0").rstrip(".")


def _children(array: pa.Array) -> list[tuple[pa.Field, pa.Array]]:
    return list(zip(array.type, array.flatten(), strict=True))


def _or_null(values: pa.Array, field: pa.Field) -> pa.Array:
    return _null_spelled(to_json(values, Type.of(field)))


def _entries(entries: pa.Array) -> pa.Array:
    (_, keys), (field, values) = _children(entries)
    return joined(json_strings(render(keys)), ":", _or_null(values, field))


def _plainly(number: str) -> str:
    return _SPECIAL_FLOATS.get(number) or format(Decimal(number), "f")


def _json_number(text: str) -> str:
    """JSON has no NaN or infinity, so those are written as strings."""
    number = Decimal(text)
    return str(number) if number.is_finite() else f'"{number}"'


def _without_trailing_zeros(array: pa.Array) -> pa.Array:
    text = array.cast(pa.string())
    return text if array.type.unit == "s" else pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")
