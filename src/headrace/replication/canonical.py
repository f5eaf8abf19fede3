"""Values as text that is equal exactly when they are, whichever engine each was read from."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from headrace.replication.array_literals import as_json, element_of
from headrace.table import arrays, types
from headrace.table.batch import Batch
from headrace.table.convert import convert
from headrace.table.render import JSON_NUMBER, render, to_json
from headrace.table.types import Type

_TEMPORAL = {"date", "time", "timestamp", "timestamptz"}
_NOT_AS_RENDERED = {"nested", "float32", "float64"}  # SQLite keeps no negative zero
_TEMPORAL_SPELLINGS = [
    (r"^(\d+-\d\d-\d\d) \(BC\)(.*)", r"\1\2 BC"),
    (r"^(\d+-\d\d-\d\d)T", r"\1 "),
    (r"(\d)(?:\+00:00|Z)( BC)?$", r"\1+00\2"),
    (r"(?:\.0+|(\.\d*[1-9])0+)(\+00)?$", r"\1\2"),
    (r" 00:00:00$", ""),
]
_INTERVAL_PART = re.compile(r"([+-]?\d+) (y|mon|d)[a-z]*|([+-]?)(\d+):(\d\d):([\d.]+)")
_decode = msgspec.json.Decoder(float_hook=Decimal).decode


def canonical(batch: Batch, name: str, source: Type, target: Type) -> pa.Array:
    """A column of either side, given the column's type on each.

    The source's type says what the values mean. One that is not of that kind is left as it is.
    """
    own = Type.of(batch.data.schema.field(name))
    if (source.is_text or target.is_text) and (element := element_of(source)):
        return batch.checked(name, lambda values: _of_array(values, element))
    if source.is_text or (target.is_text and source.family in _TEMPORAL):
        text = batch.text(name)  # text reaches a text column as it was spelled
        return text if source.is_text else _meant(text, source)
    if (
        source.bare == target.bare
        and source.meaning is None
        and source.family not in _NOT_AS_RENDERED
    ):
        return batch.checked(name, render)
    return batch.checked(name, lambda values: _of(values, own, source, target))


def _of(values: pa.Array, own: Type, source: Type, target: Type) -> pa.Array:
    if source.is_list:
        element = Type.of(source.arrow.value_field)
        other = Type.of(target.arrow.value_field) if target.is_list else types.TEXT
        try:
            if not own.is_list:
                held = types.JSON if element.family == "nested" else types.TEXT
                own, values = _list_of(held), convert(values, own, _list_of(held))
        except ValueError:
            return render(values)
        inner = Type.of(own.arrow.value_field)
        lists = arrays.relisted(values, lambda items: _of(items, inner, element, other))
        return to_json(lists, Type(lists.type))
    if own.family == "float32" and target.family == "float64":
        values = values.cast(pa.float64())
    return _meant(render(values), source)


def _of_array(values: pa.Array, element: Type) -> pa.Array:
    text = as_json(render(values), element)
    lists = arrays.nulled(text, pc.invert(arrays.matches(text, r"(?s)\[.*\]")))
    return pc.coalesce(_of(lists, types.TEXT, _list_of(element), types.TEXT), text)


def _list_of(element: Type) -> Type:
    return Type(pa.list_(element.field("item")))


def _meant(text: pa.Array, source: Type) -> pa.Array:
    if source.is_number:
        text = arrays.patched(text, arrays.matches(text, r"-?[\d.]+[eE][+-]?\d{1,4}"), _number)
        text = pc.replace_substring_regex(text, r"^(-?\d+)(?:\.0+|(\.\d*[1-9])0+)$", r"\1\2")
        return pc.replace_substring_regex(text, "^-0$", "0")
    if source.family in _TEMPORAL:
        for pattern, replacement in _TEMPORAL_SPELLINGS:
            text = pc.replace_substring_regex(text, pattern, replacement)
        return text
    spell = _IN_PYTHON.get(source.family)
    return arrays.patched(text, text.is_valid(), spell) if spell else text


def _number(text: str) -> str:
    return format(Decimal(text), "f") if re.fullmatch(JSON_NUMBER, text) else text


def _boolean(text: str) -> str:
    return {"1": "true", "t": "true", "0": "false", "f": "false"}.get(text, text)


def _interval(text: str) -> str:
    if _INTERVAL_PART.sub("", text).strip():
        return text
    months, days, seconds = 0, 0, Decimal(0)
    for count, unit, sign, hours, minutes, rest in _INTERVAL_PART.findall(text):
        if unit == "d":
            days += int(count)
        elif unit:
            months += int(count) * (12 if unit == "y" else 1)
        else:
            seconds = (int(hours) * 3600 + int(minutes) * 60 + Decimal(rest)) * int(f"{sign}1")
    return f"{months} {days} {seconds + 0:.9f}"


def _json(text: str) -> str:
    """Without what an engine may change: spaces, the order of keys, the spelling of numbers."""

    def spelled(value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ",".join(f"{key!r}:{spelled(value[key])}" for key in sorted(value)) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(spelled, value)) + "]"
        if isinstance(value, Decimal) or type(value) is int:
            sign, digits, exponent = Decimal(value).as_tuple()
            figures = "".join(map(str, digits))
            kept = figures.rstrip("0")
            return f"{'-' * sign}{kept}e{int(exponent) + len(figures) - len(kept)}" if kept else "0"
        return repr(value)

    try:
        return spelled(_decode(text))
    except (ValueError, RecursionError):
        return text


_IN_PYTHON: dict[str, Callable[[str], str]] = {
    "boolean": _boolean,
    "interval": _interval,
    "json": _json,
    "nested": _json,
}
