"""Column types: Arrow's, and what is kept beside them so that every value arrives exact."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

import msgspec
import pyarrow as pa

MOST_DIGITS = 38
DOUBLE_DIGITS = 15
"""A double gives back any decimal number of this many digits."""

_METADATA_KEY = b"headrace.type.1"


class Meaning(StrEnum):
    """What a text column stands for, when no Arrow type holds its values."""

    JSON = "json"
    UUID = "uuid"
    NUMERIC = "numeric"
    INTERVAL = "interval"
    DATE = "date"
    TIME = "time"
    TIMESTAMP = "timestamp"
    TIMESTAMPTZ = "timestamptz"


@dataclass(frozen=True)
class Native:
    """A column's type in the database that it came from."""

    dialect: str
    name: str
    modifier: int = -1


@dataclass(frozen=True)
class _Annotations:
    meaning: Meaning | None = None
    native: Native | None = None
    inferred: bool = False
    ambiguous: bool = False


@dataclass(frozen=True)
class Type:
    """A column's type. It travels as the Arrow field's type and metadata.

    >>> print(Type.of(JSON.field("attrs")), decimal(12, 2))
    json decimal(12,2)
    """

    arrow: pa.DataType
    meaning: Meaning | None = None
    native: Native | None = None
    inferred: bool = False
    """Found from the values, and so no promise about those of another day."""
    length: int | None = None
    """In a target: the most characters of text, or the most digits after the point."""
    ambiguous: bool = False
    """Text whose source leaves open which mark is the decimal one, or where the day stands."""

    @staticmethod
    def of(field: pa.Field) -> Type:
        stored = (field.metadata or {}).get(_METADATA_KEY)
        if stored is None:
            return Type(field.type)
        kept = msgspec.json.decode(stored, type=_Annotations)
        meaning = kept.meaning if field.type == pa.string() else None
        return Type(field.type, meaning, kept.native, kept.inferred, ambiguous=kept.ambiguous)

    def field(self, name: str) -> pa.Field:
        kept = _Annotations(self.meaning, self.native, self.inferred, self.ambiguous)
        metadata = None if kept == _Annotations() else {_METADATA_KEY: msgspec.json.encode(kept)}
        return pa.field(name, self.arrow, metadata=metadata)

    @property
    def bare(self) -> Type:
        """The type without what is known of its origin."""
        return Type(self.arrow, self.meaning)

    @property
    def stored(self) -> Type:
        """The type once a file states it."""
        return Type(self.arrow, self.meaning, self.native)

    @property
    def is_text(self) -> bool:
        return bool(self.arrow == pa.string()) and self.meaning is None

    @property
    def is_exact_number(self) -> bool:
        exact = pa.types.is_integer(self.arrow) or pa.types.is_decimal(self.arrow)
        return exact or self.meaning is Meaning.NUMERIC

    @property
    def is_number(self) -> bool:
        return self.is_exact_number or pa.types.is_floating(self.arrow)

    @property
    def is_list(self) -> bool:
        arrow = self.arrow
        return isinstance(arrow, pa.ListType | pa.LargeListType | pa.FixedSizeListType)

    @property
    def family(self) -> str:
        """The name that dialects look a type up by: the Arrow type without its parameters."""
        arrow = self.arrow
        if self.meaning:
            return self.meaning.value
        if pa.types.is_timestamp(arrow):
            return "timestamptz" if arrow.tz else "timestamp"
        for name, test in _FAMILIES.items():
            if test(arrow):
                return name
        return str(arrow)

    def __str__(self) -> str:
        if self.family == "decimal":
            return f"decimal({self.arrow.precision},{self.arrow.scale})"
        if self.family == "nested":
            return _nested_name(self.arrow)
        return self.family + ("" if self.length is None else f"({self.length})")


def _nested_name(arrow: pa.DataType) -> str:
    if pa.types.is_struct(arrow):
        return f"struct<{', '.join(f'{field.name}: {Type.of(field)}' for field in arrow)}>"
    return f"list<{Type.of(arrow.value_field)}>" if Type(arrow).is_list else str(arrow)


_FAMILIES = {
    "text": pa.types.is_string,
    "boolean": pa.types.is_boolean,
    "bytes": lambda arrow: pa.types.is_binary(arrow) or pa.types.is_fixed_size_binary(arrow),
    "decimal": pa.types.is_decimal,
    "float32": pa.types.is_float32,
    "float64": pa.types.is_float64,
    "date": pa.types.is_date,
    "time": pa.types.is_time,
    "interval": pa.types.is_duration,
    "nested": pa.types.is_nested,
}

NULL = Type(pa.null())
TEXT = Type(pa.string())
BYTES = Type(pa.binary())
BOOLEAN = Type(pa.bool_())
INTEGER = Type(pa.int64())
DOUBLE = Type(pa.float64())
DATE = Type(pa.date32())
TIME = Type(pa.time64("us"))
TIMESTAMP = Type(pa.timestamp("us"))
TIMESTAMPTZ = Type(pa.timestamp("us", "UTC"))
JSON = Type(pa.string(), Meaning.JSON)
UUID = Type(pa.string(), Meaning.UUID)
NUMERIC = Type(pa.string(), Meaning.NUMERIC)
INTERVAL = Type(pa.string(), Meaning.INTERVAL)


def decimal(precision: int, scale: int) -> Type:
    """A decimal type, or numbers carried as text where Arrow has none that fits."""
    if 0 <= scale <= precision <= MOST_DIGITS and precision:
        return Type(pa.decimal128(precision, scale))
    return NUMERIC


def roomy_decimal(whole: int, scale: int) -> Type:
    """A decimal for numbers of these digits, with room for the larger ones of a later load."""
    sizes = [size for size in (DOUBLE_DIGITS, MOST_DIGITS) if whole + scale <= size]
    return decimal(sizes[0], scale) if sizes else NUMERIC


def digits(arrow: pa.DataType) -> tuple[int, int]:
    """The most digits before and after the point in an integer or decimal type."""
    if pa.types.is_decimal(arrow):
        return arrow.precision - arrow.scale, arrow.scale
    return len(str(2 ** (arrow.bit_width - pa.types.is_signed_integer(arrow)))), 0


def as_text(type: Type) -> Type:
    """The type that carries a column as text, for values such as `infinity` and `NaN`."""
    family = "numeric" if type.family == "decimal" else type.family
    meaning = next((meaning for meaning in Meaning if meaning == family), None)
    return Type(pa.string(), meaning, type.native)


def types_of(schema: pa.Schema) -> dict[str, Type]:
    return {field.name: Type.of(field) for field in schema}


def schema_of(types: dict[str, Type]) -> pa.Schema:
    return pa.schema([type.field(name) for name, type in types.items()])
