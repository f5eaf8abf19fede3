"""MySQL's types as table types, and back.

What MySQL has no type for is kept in one that holds it, and the column's comment says what it is.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import lru_cache

import pyarrow as pa

from headrace.connectors.databases.dialect import MARK
from headrace.table import types
from headrace.table.types import Meaning, Native, Type

DIALECT = "mysql"
KEY_BYTES = 3072
_MOST_SCALE = 30
_LABEL = r"'((?:[^'\\]|''|\\.)*)'"
_DECLARATION = re.compile(
    rf"(?P<base>[a-z]+[46]?)(?:\((?P<size>\d+(?:,\d+)?)\)|\((?P<labels>{_LABEL}(?:,{_LABEL})*)\))?"
    rf"(?P<unsigned> unsigned)?(?: zerofill)?(?: COLLATE (?P<collation>\w+))?"
    rf"(?: COMMENT '{MARK}(?P<mark>\w+)')?",
    re.DOTALL,
)
_ESCAPED = {"0": "\0", "n": "\n", "r": "\r"}

_INTEGER_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 32, "int": 32, "bigint": 64}
TEXTS = ("char", "varchar", "tinytext", "text", "mediumtext", "longtext")
_BLOBS = ("binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob")
_SHAPES = ("point", "linestring", "polygon")
_BY_BASE = {
    **dict.fromkeys([*_BLOBS, "vector", "geometry", "geometrycollection"], types.BYTES),
    **dict.fromkeys([*_SHAPES, *(f"multi{s}" for s in _SHAPES), "geomcollection"], types.BYTES),
    "float": Type(pa.float32()),
    "double": types.DOUBLE,
    "date": types.DATE,
    "time": types.TIME,
    "datetime": types.TIMESTAMP,
    "timestamp": types.TIMESTAMPTZ,
    "year": Type(pa.int16()),
    "json": types.JSON,
    "uuid": types.UUID,
}
_MARKED = {("tinyint", "boolean"): types.BOOLEAN, ("datetime", "timestamptz"): types.TIMESTAMPTZ}
_DECLARED = {
    **{f"int{bits}": name for name, bits in _INTEGER_BITS.items()},
    **{f"uint{bits}": f"{name} unsigned" for name, bits in _INTEGER_BITS.items()},
    "boolean": f"tinyint(1) COMMENT '{MARK}boolean'",
    "float32": "float",
    "float64": "double",
    "bytes": "longblob",
    "date": "date",
    "time": "time(6)",
    "timestamp": "datetime(6)",
    # A TIMESTAMP holds only the years 1970 to 2038.
    "timestamptz": f"datetime(6) COMMENT '{MARK}timestamptz'",
}


@dataclass(frozen=True)
class Declaration:
    """A column's type as the catalog spells it, with its collation and our comment.

    >>> Declaration.of("enum('a''b','c') COLLATE ascii_bin").labels
    ("a'b", 'c')
    """

    base: str
    size: tuple[int, ...] = ()
    labels: tuple[str, ...] = ()
    is_unsigned: bool = False
    collation: str | None = None
    mark: str | None = None

    @staticmethod
    @lru_cache(maxsize=4096)
    def of(declared: str) -> Declaration:
        found = _DECLARATION.match(declared)
        if found is None:
            return Declaration(declared)
        size = tuple(map(int, re.findall(r"\d+", found["size"] or "")))
        labels = tuple(map(_unescaped, re.findall(_LABEL, found["labels"] or "", re.DOTALL)))
        is_unsigned, collation, mark = bool(found["unsigned"]), found["collation"], found["mark"]
        return Declaration(found["base"], size, labels, is_unsigned, collation, mark)

    @property
    def is_long(self) -> bool:
        """Whether only the beginning of a value can be indexed."""
        return self.base.endswith(("text", "blob", "json"))

    @property
    def knows_labels(self) -> bool:
        """The catalog shows a character beyond U+FFFF as a question mark."""
        return not any("?" in label for label in self.labels)

    @property
    def type(self) -> Type:
        base, size = self.base, self.size
        found = _MARKED.get((base, self.mark or "")) or _BY_BASE.get(base, types.TEXT)
        if base in TEXTS and self.mark in list(Meaning):
            return Type(pa.string(), Meaning(self.mark))
        if base in _INTEGER_BITS and found.is_text:
            return Type(pa.type_for_alias(f"{'u' * self.is_unsigned}int{_INTEGER_BITS[base]}"))
        if base == "bit":
            return Type(pa.uint64()) if size == (64,) else types.INTEGER
        if base == "decimal":
            found = types.decimal(*size)
            return replace(found, length=size[1]) if found.meaning else found
        if base in ("char", "varchar"):
            return replace(found, length=size[0])
        if base in ("time", "datetime", "timestamp") and size != (6,):
            return replace(found, length=size[0] if size else 0)
        return found


def type_of(declared: str) -> Type:
    return replace(Declaration.of(declared).type, native=Native(DIALECT, declared))


def own_declaration(type: Type) -> str | None:
    """The one that a column had in MySQL. It may come by way of a file, so it is not trusted."""
    native = type.native
    is_own = native and native.dialect == DIALECT and _DECLARATION.fullmatch(native.name)
    return native.name if native and is_own else None


def declared_for(type: Type, collation: str) -> str:
    """The declaration for a column that did not come from MySQL."""
    family = {"nested": "json"}.get(type.family, type.family)
    if family == "uuid":
        return f"char(36) COLLATE {collation} COMMENT '{MARK}uuid'"
    if family == "decimal" and type.arrow.scale <= _MOST_SCALE:
        return f"decimal({type.arrow.precision},{type.arrow.scale})"
    if family in _DECLARED and not type.meaning:
        return _DECLARED[family]
    # MySQL's own JSON type would turn long numbers into doubles.
    meaning = Meaning.NUMERIC if family == "decimal" else family
    return f"longtext COLLATE {collation}" + f" COMMENT '{MARK}{meaning}'" * (
        meaning in list(Meaning)
    )


def _unescaped(label: str) -> str:
    return re.sub(r"(?s)'(')|\\(.)", lambda m: m[1] or _ESCAPED.get(m[2], m[2]), label)
