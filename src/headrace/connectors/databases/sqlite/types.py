"""SQLite's declared types. A column holds any value, and changes some by its type's affinity."""

import re
from dataclasses import replace

from headrace.table import types
from headrace.table.types import Meaning, Native, Type

DIALECT = "sqlite"

# A name that holds TEXT has text affinity, so SQLite leaves digits as they are.
EXACT_DECIMAL = "DECIMAL_TEXT"
_DECLARED = {
    "boolean": "BOOLEAN",
    "float32": "REAL",
    "float64": "REAL",
    "bytes": "BLOB",
    "date": "DATE",
    "time": "TIME",
    "timestamp": "TIMESTAMP",
    "timestamptz": "TIMESTAMPTZ",
    "uuid": "UUID",
    "json": "JSON_TEXT",
    "nested": "JSON_TEXT",
    "interval": "INTERVAL_TEXT",
    "numeric": EXACT_DECIMAL,
    "uint64": "DECIMAL(20,0)",
}
_BY_NAME = {
    **dict.fromkeys(["BOOLEAN", "BOOL"], types.BOOLEAN),
    **dict.fromkeys(["TIMESTAMP", "DATETIME"], types.TIMESTAMP),
    **dict.fromkeys(["TIMESTAMPTZ", "TIMESTAMP WITH TIME ZONE"], types.TIMESTAMPTZ),
    **dict.fromkeys(["JSON", "JSON_TEXT"], types.JSON),
    **dict.fromkeys(["DECIMAL", "NUMERIC", EXACT_DECIMAL], types.NUMERIC),
    "DATE": types.DATE,
    "TIME": types.TIME,
    "UUID": types.UUID,
    "INTERVAL_TEXT": types.INTERVAL,
}
_BY_AFFINITY = {"INTEGER": types.INTEGER, "TEXT": types.TEXT, "REAL": types.DOUBLE}
_AFFINITIES = {
    "INT": "INTEGER",
    "CHAR|CLOB|TEXT": "TEXT",
    "BLOB|^$": "BLOB",
    "REAL|FLOA|DOUB": "REAL",
}
_PLAIN_NAME = re.compile(r"[A-Za-z_]\w*(?: ?\(\d+(?:, ?\d+)?\))?")


def affinity(declared: str) -> str:
    """By the rules in section 3.1 of SQLite's "Datatypes"."""
    found = (name for part, name in _AFFINITIES.items() if re.search(part, declared.upper()))
    return next(found, "NUMERIC")


def type_of(declared: str) -> Type:
    """What a column so declared is meant to hold. Null stands for anything."""
    name, _, size = declared.upper().partition("(")
    found = _BY_NAME.get(name.strip()) or _BY_AFFINITY.get(affinity(declared), types.NULL)
    if name == "BLOB":
        found = types.BYTES
    if found.meaning is Meaning.NUMERIC and (numbers := re.findall(r"\d+", size)):
        found = types.decimal(int(numbers[0]), int(numbers[1]) if numbers[1:] else 0)
    return replace(found, native=Native(DIALECT, declared))


def declared_for(type: Type) -> str:
    native = type.native
    if native and native.dialect == DIALECT and _PLAIN_NAME.fullmatch(native.name):
        # As the only key, INTEGER would become the row id, which cannot be widened.
        return "BIGINT" if native.name.upper() == "INTEGER" else native.name
    if type.family == "decimal":
        return f"DECIMAL({type.arrow.precision},{type.arrow.scale})"
    return _DECLARED.get(type.family, "BIGINT" if type.is_exact_number else "TEXT")
