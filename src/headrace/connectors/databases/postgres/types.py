"""Postgres types as table types, and back."""

from __future__ import annotations

from dataclasses import dataclass, replace

import pyarrow as pa

from headrace.table import types
from headrace.table.types import Native, Type

DIALECT = "postgresql"

_HEADER_BYTES = 4  # a modifier counts the length word of a value, too
_BUILT_IN = {
    "bool": types.BOOLEAN,
    "int2": Type(pa.int16()),
    "int4": Type(pa.int32()),
    "int8": types.INTEGER,
    "float4": Type(pa.float32()),
    "float8": types.DOUBLE,
    "text": types.TEXT,
    "varchar": types.TEXT,
    "bpchar": types.TEXT,
    "bytea": types.BYTES,
    "date": types.DATE,
    "time": types.TIME,
    "timestamp": types.TIMESTAMP,
    "timestamptz": types.TIMESTAMPTZ,
    "numeric": types.NUMERIC,
    "json": types.JSON,
    "jsonb": types.JSON,
    "uuid": types.UUID,
}
_AS_TEXT = {
    "interval": types.INTERVAL,
    "money": replace(types.NUMERIC, length=2),
    # These two cut longer text without a word.
    "name": replace(types.TEXT, length=63),
    "char": replace(types.TEXT, length=1),
}
_NAMES = {
    **dict.fromkeys(["int8", "uint8", "int16"], "int2"),
    **dict.fromkeys(["uint16", "int32"], "int4"),
    **dict.fromkeys(["uint32", "int64"], "int8"),
    **dict.fromkeys(["uint64", "decimal"], "numeric"),
    **dict.fromkeys(["json", "nested"], "jsonb"),
    "null": "text",
    "boolean": "bool",
    "float32": "float4",
    "float64": "float8",
    "bytes": "bytea",
}


@dataclass(frozen=True)
class PgType:
    """A type with its modifier. A domain is the type that it is built on."""

    sql: str
    """As a column declares it."""
    name: str
    """Its name in SQL without the modifier."""
    built_in: str | None
    """Its name in the catalog, if it is one of Postgres's own."""
    kind: str
    modifier: int
    element: PgType | None

    @property
    def native(self) -> Native:
        return Native(DIALECT, self.name, self.modifier)

    @property
    def is_binary(self) -> bool:
        """Whether Arrow values are read and written in binary. The rest goes as text."""
        return self.built_in in _BUILT_IN

    @property
    def can_relay(self) -> bool:
        """Whether its bytes mean the same in any database that has a type of this name."""
        if self.element:
            return self.element.can_relay and self.element.built_in is not None
        if self.built_in:
            return not self.built_in.startswith("reg") and self.built_in not in ("aclitem", "money")
        return self.kind == "e"

    @property
    def type(self) -> Type:
        found = _BUILT_IN.get(self.built_in or "") or _AS_TEXT.get(self.built_in or "", types.TEXT)
        size = self.modifier - _HEADER_BYTES
        if self.element:
            found = Type(pa.list_(self.element.type.bare.field("item")))
        elif self.modifier >= 0 and self.built_in == "numeric":
            scale = ((size & 0x7FF) ^ 1024) - 1024  # signed, in 11 bits
            found = types.decimal(size >> 16, scale)
            found = replace(found, length=scale) if found.meaning else found
        elif self.modifier >= 0 and self.built_in in ("varchar", "bpchar"):
            found = replace(found, length=size)
        elif 0 <= self.modifier < 6 and pa.types.is_temporal(found.arrow):
            found = replace(found, length=self.modifier)
        return replace(found, native=self.native)


def native_for(type: Type) -> Native:
    """The Postgres type for a column that did not come from Postgres."""
    if type.is_list and not type.inferred and Type(type.arrow.value_type).family != "nested":
        element = native_for(Type.of(type.arrow.value_field))
        return replace(element, name=f"{element.name}[]")
    # An inferred size is no promise about the next load, so it sets no limit.
    if type.family == "decimal" and not type.inferred:
        size = (type.arrow.precision << 16 | type.arrow.scale) + _HEADER_BYTES
        return Native(DIALECT, "numeric", size)
    return Native(DIALECT, _NAMES.get(type.family, type.family))
