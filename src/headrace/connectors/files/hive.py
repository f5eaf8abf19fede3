"""Folders named column=value, as Hive, Spark, DuckDB and Arrow write and read them."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa

from headrace.flow.errors import HeadraceError
from headrace.flow.names import first_repeat
from headrace.table import arrays, types
from headrace.table.convert import convert
from headrace.table.evidence import examine
from headrace.table.types import Type

NULL = "__HIVE_DEFAULT_PARTITION__"
LONGEST_NAME = 255


def folder_name(column: str, value: str | None) -> str:
    """It has no slash and is neither . nor .., whatever the value.

    >>> [folder_name("_k", value) for value in ("../x", "", None, "null")]
    ['%5Fk=..%2Fx', '%5Fk=', '%5Fk=__HIVE_DEFAULT_PARTITION__', '%5Fk=%6Eull']
    """
    # Readers pass over such a name, and DuckDB takes the word for a null too.
    name = _escaped(column, column.startswith((".", "_")))
    if value is None:
        return f"{name}={NULL}"
    return f"{name}={_escaped(value, value.upper() in (NULL, 'NULL'))}"


def _escaped(text: str, first_too: bool) -> str:
    return f"%{ord(text[0]):02X}{quote(text[1:], '')}" if first_too else quote(text, "")


def innermost(folders: Sequence[str]) -> list[str]:
    """
    >>> innermost(["a=1", "sales", "b=2", "c=3"])
    ['b=2', 'c=3']
    """
    return list(takewhile(_is_partition, reversed(folders)))[::-1]


def _is_partition(name: str) -> bool:
    return "=" in name[1:]


def values_in(path: str) -> dict[str, str | None]:
    """
    >>> values_in("in/year=2024/city=K%C3%B6ln/a=b.csv")
    {'year': '2024', 'city': 'Köln'}
    """
    folders = (name.split("=", 1) for name in path.split("/")[:-1] if _is_partition(name))
    pairs = [(_plain(name), None if value == NULL else _plain(value)) for name, value in folders]
    if repeated := first_repeat(column for column, _ in pairs):
        raise HeadraceError(f"{path} lies in two folders that give a value for {repeated!r}")
    return dict(pairs)


def _plain(escaped: str) -> str:
    try:
        return unquote(escaped, errors="strict")
    except UnicodeDecodeError:  # so it was never escaped, as in sale=50%DE
        return escaped


def columns_of(paths: Iterable[str], stated: Mapping[str, Type]) -> pa.RecordBatch:
    """A row for each file. A type that is not stated is found from the values, as in CSV."""
    rows = list(map(values_in, paths))
    columns, found = [], {}
    for name in dict.fromkeys(name for row in rows for name in row):
        text = _text([row.get(name) for row in rows])
        found[name] = stated.get(name) or examine(text).evidence.type
        columns.append(convert(text, types.TEXT, found[name]))
    return pa.RecordBatch.from_arrays(columns, schema=types.schema_of(found))


def _text(values: Sequence[str | None]) -> pa.Array:
    text = arrays.strings([value or "" for value in values])
    return arrays.nulled(text, arrays.from_numpy(np.array([value is None for value in values])))
