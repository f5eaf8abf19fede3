"""A column as Python values and back, much faster than `to_pylist` for dates and decimals."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from itertools import compress
from operator import is_
from types import NoneType
from typing import Any
from uuid import UUID

import msgspec
import pyarrow as pa

from headrace.flow.errors import DataError, excerpt, explain
from headrace.table import arrays, types
from headrace.table.batch import BadRows, Origin, checked
from headrace.table.convert import convert
from headrace.table.evidence import Evidence
from headrace.table.inference import Cells
from headrace.table.objects import cells_of
from headrace.table.render import render, to_json
from headrace.table.rows.moments import moments
from headrace.table.rows.records import is_pydantic
from headrace.table.types import Type

FIXED: dict[Any, Type] = {
    str: types.TEXT,
    int: types.INTEGER,
    float: types.DOUBLE,
    bool: types.BOOLEAN,
    bytes: types.BYTES,
    date: types.DATE,
    time: types.TIME,
    timedelta: Type(pa.duration("us")),
    UUID: types.UUID,
}
"""The classes that say all about a column's type. `Decimal` and `datetime` do not."""

_THROUGH_TEXT: dict[str, Any] = {"time": time, "uuid": UUID}


def python_values(array: pa.Array, type: Type, hint: Any = Any) -> list[Any]:
    """Raises `ValueError` for a value that Python's class has no room for."""
    family = type.family
    if family == "json":
        return _from_json(array, hint)
    if family in ("decimal", "numeric"):
        texts = array.cast(pa.string()).to_pylist()
        return [t and Decimal(t) for t in texts] if array.null_count else list(map(Decimal, texts))
    if getattr(array.type, "unit", None) == "ns":
        finest = {"time": types.TIME, "timestamp": types.TIMESTAMP, "interval": FIXED[timedelta]}
        array = convert(array, type, finest.get(family, types.TIMESTAMPTZ))
    if family in ("date", "timestamp", "timestamptz") and not type.meaning:
        return moments(array)
    values: list[Any]
    if family in _THROUGH_TEXT and (family == "uuid" or not type.meaning):
        values = msgspec.convert(render(array).to_pylist(), list[_THROUGH_TEXT[family] | None])  # type: ignore[valid-type]
    else:
        values = array.to_pylist()
    return values


def _from_json(array: pa.Array, hint: Any) -> list[Any]:
    decode = _decoder(hint).decode
    try:
        return [text and decode(text) for text in array.to_pylist()]
    except msgspec.DecodeError as error:
        raise ValueError(f"does not fit its field: {error}") from None


@cache
def _decoder(hint: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(hint, strict=False, float_hook=_exact, dec_hook=_model)


def _exact(text: str) -> float | Decimal:
    number = float(text)
    is_short = len(text) <= types.DOUBLE_DIGITS and "e" not in text and "E" not in text
    return number if is_short or Decimal(repr(number)) == Decimal(text) else Decimal(text)


def _model(kind: Any, value: Any) -> Any:
    if is_pydantic(kind):
        return kind.model_validate(value, by_name=True)
    if hasattr(kind, "from_column"):
        return kind.from_column(value)
    raise NotImplementedError


def builtins(value: Any) -> Any:
    """A nested value as `cells_of` takes it, under the names that reading it back expects."""

    def plain(other: Any) -> Any:
        if hasattr(other, "to_column"):
            return other.to_column()
        if is_pydantic(type(other)):
            return dict(other)
        raise TypeError(f"{excerpt(other)} cannot be kept in a table")

    return msgspec.to_builtins(value, builtin_types=[Decimal], enc_hook=plain)


def each_value(
    change: Callable[[Any], Any], values: Sequence[Any], column: str, origin: Origin
) -> list[Any]:
    """Apply a change to the values that are not None, and name the row if it refuses."""
    changed: list[Any] = []

    def refusal(index: int, error: Exception) -> DataError:
        reason = f"{excerpt(values[index])} is refused: {explain(error)}"
        return DataError(reason, origin.place(index), column)

    try:
        for value in values:
            changed.append(None if value is None else change(value))
    except Exception as error:
        first = refusal(len(changed), error)
        rest = (
            index for index in range(len(changed) + 1, len(values)) if values[index] is not None
        )
        raise failures_from(first, rest, lambda index: change(values[index]), refusal) from error
    return changed


def failures_from(
    first: DataError,
    rest: Iterable[int],
    attempt: Callable[[int], object],
    refusal: Callable[[int, Exception], DataError],
) -> BadRows:
    """The first bad row. The rest are tried only in a run that asks for all the bad ones."""

    def each() -> Iterator[DataError]:
        yield first
        for index in rest:
            try:
                attempt(index)
            except Exception as error:
                yield refusal(index, error)

    return BadRows.among(each)


@dataclass(frozen=True)
class Piece:
    """One column of one batch of results. Its type is declared, or is still to be settled."""

    values: pa.Array
    evidence: Evidence
    spelling: pa.Array | None = None
    json: pa.Array | None = None
    """Where the values are of several kinds, which their text does not tell apart."""

    @staticmethod
    def typed(values: pa.Array, type: Type, spelling: pa.Array | None = None) -> Piece:
        return Piece(values, Evidence(declared=type), spelling)

    @staticmethod
    def of(values: Sequence[Any], name: str, origin: Origin) -> Piece:
        kinds = set(map(type, values)) - {NoneType}
        if len(kinds) == 1 and (quick := _quickly(values, *kinds)):
            return Piece(quick[0], Evidence.of(quick[1]))
        cells = cells_of(values, name, origin)
        if cells.as_json and len(kinds) > 1:
            return Piece(cells.values, cells.evidence, json=cells.as_json())
        # Decimals keep their own digits in text, whatever scale their column gets.
        return Piece(cells.values, cells.evidence, cells.values if kinds == {Decimal} else None)

    def as_type(self, target: Type, name: str, origin: Origin) -> pa.Array:
        own, values = self.evidence.type, self.values
        if target.family == "json" and own.family != "json":
            return self.json if self.json is not None else to_json(values, own)
        if not self.evidence.declared and values.type == pa.string():
            own = own if own.arrow == pa.string() else types.TEXT
        elif not self.evidence.declared:
            own = Type(values.type)
        if target.is_text and self.spelling is not None:
            return self.spelling
        if self.evidence.type.bare == target.bare and own.bare != target.bare:
            return Cells(values, self.evidence).as_type(target)
        return checked(lambda array: convert(array, own, target), values, name, origin)

    def filtered(self, mask: pa.Array) -> Piece:
        spelling = None if self.spelling is None else self.spelling.filter(mask)
        return replace(self, values=self.values.filter(mask), spelling=spelling)


def _quickly(values: Sequence[Any], kind: type) -> tuple[pa.Array, Type] | None:
    """Spares the common classes a look at each value."""
    if kind is UUID:
        return arrays.strings(msgspec.to_builtins(values)), types.UUID
    found = FIXED[kind] if kind in (bool, bytes, date) else None
    if kind is datetime:
        zoned = {value.tzinfo is not None for value in values if value}
        found = None if len(zoned) > 1 else types.TIMESTAMPTZ if True in zoned else types.TIMESTAMP
    return None if found is None else (pa.array(values, found.arrow), found)


@dataclass
class Seen:
    """The columns that a function was given. One that it hands back is not converted again.

    That saves most of the time, and the column keeps its type and its spelling.
    """

    columns: dict[str, tuple[Sequence[Any], Piece, bytes | None]] = field(default_factory=dict)

    def add(self, name: str, values: Sequence[Any], piece: Piece) -> None:
        if piece.evidence.type.family not in ("json", "nested"):
            self.columns[name] = values, piece, None
        elif fingerprint := _fingerprint(values):
            self.columns[name] = values, piece, fingerprint

    def unchanged(self, name: str, values: Sequence[Any]) -> Piece | None:
        if name not in self.columns:
            return None
        given, piece, fingerprint = self.columns[name]
        if fingerprint:  # a dict or a list may have been changed in place
            return piece if _fingerprint(values) == fingerprint else None
        return piece if len(given) == len(values) and all(map(is_, given, values)) else None

    def filtered(self, kept: Sequence[bool], mask: pa.Array) -> Seen:
        seen = Seen()
        for name, (values, piece, fingerprint) in self.columns.items():
            if fingerprint is None or _fingerprint(values) == fingerprint:
                seen.add(name, list(compress(values, kept)), piece.filtered(mask))
        return seen


def _fingerprint(values: Sequence[Any]) -> bytes | None:
    try:
        return msgspec.msgpack.encode(values)
    except (TypeError, ValueError, OverflowError, RecursionError):
        return None
