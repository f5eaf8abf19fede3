"""Columns of Python values, as SQLite and rows in memory give them."""

import dataclasses
import enum
import math
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.flow.errors import DataError, excerpt
from headrace.table import arrays, evidence, types
from headrace.table.arrays import first_failure
from headrace.table.batch import Origin
from headrace.table.evidence import Evidence, Numbers
from headrace.table.inference import Cells
from headrace.table.types import Type

# Rows times names is what a block takes in memory, however few names each row has.
MOST_NAMES = 2_000


_SIMPLE: dict[type, Type] = {
    bool: types.BOOLEAN,
    bytes: types.BYTES,
    date: types.DATE,
    timedelta: Type(pa.duration("us")),
}
_NUMBERS = {int, float, Decimal}
_SPECIAL = frozenset(["NaN", "Infinity", "-Infinity"])  # SQLite has these only as text
_KNOWN = {*_SIMPLE, *_NUMBERS, str, datetime, time, uuid.UUID, dict, list}

_encode = msgspec.json.Encoder(decimal_format="number").encode


def cells_of(values: Sequence[Any], name: str, origin: Origin) -> Cells:
    try:
        return _cells(values)
    except ValueError:
        index = first_failure(
            len(values), lambda at, count: _cells(values[at : at + count]), ValueError
        )
    reason = f"{excerpt(values[index])} cannot be kept exactly in a table"
    raise DataError(reason, origin.place(index), name)


def _cells(values: Sequence[Any]) -> Cells:
    kinds = set(map(type, values)) - {type(None)}
    if not kinds <= _KNOWN:
        return _cells([plain_value(value) for value in values])
    array, found = _examined(values, kinds)
    as_json = (lambda: array) if kinds & {dict, list} else partial(_as_json, values)
    return Cells(array, found, as_json=as_json)


def _examined(values: Sequence[Any], kinds: set[type]) -> tuple[pa.Array, Evidence]:
    if not kinds:
        return pa.nulls(len(values)), Evidence()
    if kinds == {str}:
        return arrays.strings(values), evidence.TEXT
    if kinds & {dict, list}:
        return _as_json(values), Evidence.of(types.JSON)
    if kinds <= _NUMBERS:
        return _numbers(values, kinds)
    if kinds - _NUMBERS == {str} and _SPECIAL.issuperset(v for v in values if type(v) is str):
        return _numbers(values, kinds)
    found = {_type_of(value) for value in values if value is not None}
    if len(found) == 1 and (only := next(iter(found))).arrow != pa.string():
        if only == types.TIMESTAMPTZ:
            values = [value and value.astimezone(UTC) for value in values]
        return pa.array(values, only.arrow), Evidence.of(only)
    numbers = Numbers() if types.NUMERIC in found else None
    return _texts(values, _spelled), Evidence(frozenset(found - {types.NUMERIC}), numbers)


def _numbers(values: Sequence[Any], kinds: set[type]) -> tuple[pa.Array, Evidence]:
    if kinds == {float}:
        return pa.array(values, pa.float64()), Evidence(numbers=Numbers(floats=True))
    if kinds == {int}:
        try:
            array = pa.array(values, pa.int64())
        except OverflowError:
            pass
        else:
            return array, Evidence(numbers=Numbers.of_integers(array))
    text = _texts(values, str)
    if Decimal in kinds:
        if arrays.contains_any(text, b"E"):
            text = arrays.patched(text, pc.match_substring(text, "E"), lambda v: f"{Decimal(v):f}")
        return text, evidence.examine_decimals(text)
    found = evidence.examine_numbers(pc.replace_substring(text, "E", "e").drop_null())
    if found is None:
        raise ValueError("out of range")
    floats = found.floats or float in kinds
    return text, Evidence(numbers=replace(found, quantities=True, floats=floats))


def _type_of(value: Any) -> Type:
    if isinstance(value, datetime):
        return types.TIMESTAMP if value.utcoffset() is None else types.TIMESTAMPTZ
    if isinstance(value, time):
        return types.TIME if value.tzinfo is None else types.TEXT
    if isinstance(value, uuid.UUID):
        return types.UUID
    return types.NUMERIC if type(value) in _NUMBERS else _SIMPLE.get(type(value), types.TEXT)


def _texts(values: Sequence[Any], spell: Callable[[Any], str]) -> pa.Array:
    return arrays.strings([None if value is None else spell(value) for value in values])


def _spelled(value: Any) -> str:
    if isinstance(value, bytes):
        return rf"\x{value.hex()}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _as_json(values: Sequence[Any]) -> pa.Array:
    try:
        return _texts(values, lambda value: _encode(_jsonable(value)).decode())
    except (TypeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def _jsonable(value: Any) -> Any:
    kind = type(value)
    if kind is str or kind is int or value is None:
        return value
    if kind is dict:
        return {key: _jsonable(member) for key, member in value.items()}
    if kind is list:
        return [_jsonable(element) for element in value]
    if kind in (float, Decimal) and not math.isfinite(value):
        return str(Decimal(value))  # the encoder would write null
    return value if kind in _KNOWN else _jsonable(plain_value(value))


def plain_value(value: Any) -> Any:
    """The value as one of the kinds that a column can hold."""
    if value is None or type(value) in _KNOWN:
        return value
    if isinstance(value, enum.Enum):
        return plain_value(value.value)
    if isinstance(value, np.number | np.bool_ | np.str_):
        return value.item()
    if isinstance(value, datetime) and not getattr(value, "nanosecond", 0):
        return datetime.combine(value.date(), value.timetz())
    if (members := members_of(value)) is not None:
        return dict(members)
    if isinstance(value, tuple | set | frozenset | list):
        return list(value)
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    for kind in (str, int, float):
        if isinstance(value, kind):
            return kind(value)
    raise ValueError(type(value).__name__)


def members_of(row: Any) -> Mapping[str, Any] | None:
    """The named values of a mapping, dataclass, named tuple or model. None for anything else."""
    if isinstance(row, Mapping):
        return row
    if dataclasses.is_dataclass(row):
        names: Any = [field.name for field in dataclasses.fields(row)]
    else:
        lists = (
            getattr(type(row), n, None) for n in ("_fields", "__struct_fields__", "model_fields")
        )
        names = next(filter(None, lists), None)
    return None if names is None else {name: getattr(row, name) for name in names}


def columns_of(rows: Sequence[Mapping[str, Any]], origin: Origin) -> dict[str, Sequence[Any]]:
    """Rows turned into columns, in the order in which names first appear."""
    shapes = dict.fromkeys(map(tuple, rows))
    if len(shapes) == 1:
        return dict(zip(rows[0], zip(*(row.values() for row in rows), strict=True), strict=True))
    names = dict.fromkeys(name for shape in shapes for name in shape)
    if len(names) > MOST_NAMES:
        reason = (
            f"the rows from here have over {MOST_NAMES} different keys. Are they data, not names?"
        )
        raise DataError(reason, origin.place(0))
    return {name: [row.get(name) for row in rows] for name in names}
