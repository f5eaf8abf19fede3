"""Postgres's own spelling of an array, `{1,2}`, in which a column comes if any value is no list.

A replica that holds the column as text then has that spelling beside JSON's.
"""

import json
import re

import pyarrow as pa

from headrace.table import arrays, types
from headrace.table.types import Type

_ELEMENT = r'"(?:[^"\\]|\\.)*"|[^{}",]+'
_FLAT = rf"(?s)\{{(?:(?:{_ELEMENT})(?:,(?:{_ELEMENT}))*)?\}}"
_ELEMENTS = {
    "boolean": types.BOOLEAN,
    "smallint|integer|bigint|real|double precision|numeric": types.NUMERIC,
    "date|time.*": types.TIMESTAMP,
    "interval": types.INTERVAL,
    "jsonb?": types.JSON,
}


def element_of(column: Type) -> Type | None:
    """None unless it is such a column. It tells which spellings of an element mean the same."""
    native = column.native
    if native is None or native.dialect != "postgresql" or not native.name.endswith("[]"):
        return None
    named = (type for names, type in _ELEMENTS.items() if re.fullmatch(names, native.name[:-2]))
    return next(named, types.TEXT)


def as_json(texts: pa.Array, element: Type) -> pa.Array:
    """Those of one dimension that count from 1. The others stay as they are.

    >>> as_json(pa.array(['{a,NULL,"NULL"}', "{{1}}"]), types.TEXT).to_pylist()
    ['["a",null,"NULL"]', '{{1}}']
    """

    def token(spelled: str) -> str:
        text = re.sub(r"(?s)\\(.)", r"\1", spelled[1:-1]) if spelled[0] == '"' else spelled
        return "null" if spelled == "NULL" else text if element == types.JSON else json.dumps(text)

    def listed(literal: str) -> str:
        return f"[{','.join(map(token, re.findall(_ELEMENT, literal, re.DOTALL)))}]"

    return arrays.patched(texts, arrays.matches(texts, _FLAT), listed)
