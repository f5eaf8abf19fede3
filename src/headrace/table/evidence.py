"""What a column's values say about its type. Evidence from block after block adds up with `|`."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from headrace.table import arrays, parse, types
from headrace.table.arrays import every, matches, some
from headrace.table.render import check_years
from headrace.table.types import Type

_INTEGER = r"0|-?[1-9]\d*"
_FIXED = r"-?(?:(?:0|[1-9]\d*)(?:\.\d+)?|\.\d+)"
# A bare capital E, as in 12E4, is more often a code than a number.
_EXPONENT = r"-?(?:0|[1-9]\d*)(?:\.\d+[eE][+-]?|e[+-]?|E[+-])\d{1,6}"
_NUMBER = f"{_FIXED}|{_EXPONENT}|{parse.SPECIAL}"
_CLOCK = r"(?:[01]\d|2[0-3]):\d\d"
_SECONDS = r":\d\d(?:\.\d{1,6})?"
_MOMENT = rf"{parse.DATE}[ T]{_CLOCK}(?:{_SECONDS})?"
_TEMPORAL = {
    parse.DATE: types.DATE,
    _MOMENT: types.TIMESTAMP,
    _MOMENT + parse.ZONE: types.TIMESTAMPTZ,
    _CLOCK + _SECONDS: types.TIME,
}
_BOOLEAN = "t|f|(?i:true|false)"

# Prices and rates stop before this; more digits after the point come from printing a double.
_MOST_DECIMAL_PLACES = 9


@dataclass(frozen=True)
class Numbers:
    """The numbers of a column, summed up."""

    whole: int = 0
    scale: int = 0
    beyond_int64: bool = False
    floats: bool = False
    """Some have an exponent, are NaN or infinite, or came as floats."""
    beyond_double: bool = False
    padded: bool = False
    """Some fractions end in a zero, which a printed double never does."""
    quantities: bool = False
    """The source says that they are numbers, so a long one is no code."""
    exact: bool = False
    """The source says that they are decimals."""

    @staticmethod
    def of_integers(integers: pa.Array) -> Numbers:
        largest = max(map(abs, pc.min_max(integers).as_py().values()))
        return Numbers(len(str(largest)), beyond_double=largest > 2**53)

    def __or__(self, other: Numbers) -> Numbers:
        return Numbers(*map(max, vars(self).values(), vars(other).values()))

    @property
    def type(self) -> Type:
        if not (self.scale or self.floats or self.exact):
            if not self.beyond_int64:
                return types.INTEGER
            if not self.quantities:
                return types.TEXT
        printed = self.floats or (self.scale > _MOST_DECIMAL_PLACES and not self.padded)
        if printed and not (self.beyond_double or self.exact):
            return types.DOUBLE
        return types.NUMERIC if self.floats else types.roomy_decimal(self.whole, self.scale)


@dataclass(frozen=True)
class Evidence:
    """
    >>> first, later, code = (examine(pa.array([text])).evidence for text in ("1", "3.70", "007"))
    >>> print(first.type, (first | later).type, (first | code).type)
    int64 decimal(15,2) text
    """

    kinds: frozenset[Type] = frozenset()
    """The types that were seen, other than numbers."""
    numbers: Numbers | None = None
    blanks: bool = False
    """Empty text was seen. It is null beside typed values, and text by itself."""
    from_json: bool = False
    """Then 1 and "1" differ, and a column that holds both is JSON."""
    declared: Type | None = None
    """The type that the source declares, for as long as every value fits it."""

    @staticmethod
    def of(type: Type) -> Evidence:
        return Evidence(frozenset([type]))

    def __or__(self, other: Evidence) -> Evidence:
        ours, theirs = self.numbers, other.numbers
        return Evidence(
            self.kinds | other.kinds,
            ours | theirs if ours and theirs else ours or theirs,
            self.blanks or other.blanks,
            self.from_json or other.from_json,
            self.declared if self.declared == other.declared else None,
        )

    @property
    def type(self) -> Type:
        if self.declared:
            return self.declared
        seen = [*self.kinds, *([self.numbers.type] if self.numbers else [])]
        if len(seen) < 2:
            return seen[0] if seen else types.TEXT if self.blanks else types.NULL
        unquoted = self.numbers is not None or types.BOOLEAN in seen
        return types.JSON if types.JSON in seen or (self.from_json and unquoted) else types.TEXT


TEXT = Evidence.of(types.TEXT)


class Examined(NamedTuple):
    evidence: Evidence
    parsed: pa.Array | None = None
    """The values, if examining them meant parsing them."""


def examine(text: pa.Array) -> Examined:
    """The evidence in a column of text: the narrowest type that loses nothing."""
    values = parse.without_blanks(text)
    if values.null_count == len(values):
        return Examined(Evidence(blanks=text.null_count < len(text)))
    first = _first(values)
    if re.fullmatch(_INTEGER, first) and (integers := _integers(values)) is not None:
        return Examined(Evidence(numbers=Numbers.of_integers(integers)), integers)
    if re.fullmatch(_NUMBER, first):
        numbers = examine_numbers(values.drop_null())
        return Examined(Evidence(numbers=numbers) if numbers else TEXT)
    if re.fullmatch(_BOOLEAN, first):
        spelled = values.unique()
        if not every(matches(spelled, _BOOLEAN)):
            return Examined(TEXT)
        truths = parse.parse(spelled, types.BOOLEAN)
        return Examined(Evidence.of(types.BOOLEAN), truths.take(pc.index_in(values, spelled)))
    return examine_dates(values)


def examine_dates(values: pa.Array) -> Examined:
    """The evidence in text that may be ISO dates or times."""
    first = _first(values)
    for type in (type for pattern, type in _TEMPORAL.items() if re.fullmatch(pattern, first)):
        shortest = pc.min(pc.binary_length(values)).as_py()
        with suppress(ValueError):
            if type == types.TIME and every(matches(values, _CLOCK + _SECONDS)):
                return Examined(Evidence.of(type), parse.parse(values, type))
            # Arrow's cast is strict about the form, except that it takes a day for its midnight.
            if type == types.DATE or (type != types.TIME and shortest >= len("2024-01-01 00:00")):
                return Examined(Evidence.of(type), check_years(values.cast(type.arrow)))
    return Examined(TEXT)


def _first(values: pa.Array) -> str:
    return str((values if values[0].is_valid else values.drop_null())[0].as_py())


def _integers(values: pa.Array) -> pa.Array | None:
    """None unless all are plain 64-bit integers. Arrow's cast also takes 007, -0 and 0x10."""
    zeros = values.filter(pc.starts_with(values, "0"))
    if len(arrays.text_bytes(zeros)) > len(zeros) or some(pc.starts_with(values, "-0")):
        return None
    try:
        return values.cast(pa.int64())
    except pa.ArrowInvalid:
        return None


def examine_numbers(values: pa.Array) -> Numbers | None:
    """Sum up text that is not null. None if it is not all numbers, written as numbers are."""
    if not arrays.contains_any(values, b".eEnN") and every(matches(values, _INTEGER)):
        numbers = _digits(values)
        numbers = replace(numbers, beyond_int64=_integers(values) is None)
    elif every(fixed := matches(values, _FIXED)):
        # Only a float has a negative zero.
        numbers = replace(_digits(values), floats=some(pc.equal(values, arrays.scalar("-0"))))
    elif every(matches(values, _NUMBER)):
        numbers = replace(_digits(values.filter(fixed)), floats=True)
    else:
        return None
    if numbers.floats or numbers.whole + numbers.scale > types.DOUBLE_DIGITS:
        exact = parse.survive(values, values.cast(pa.float64()), shortest=True)
        return replace(numbers, beyond_double=not exact)
    return numbers


def examine_decimals(text: pa.Array) -> Evidence:
    """The evidence in a database's decimals, given as text."""
    values = text.drop_null()
    fixed = matches(values, _FIXED)
    if not every(fixed):
        values = arrays.patched(values, pc.invert(fixed), lambda v: format(Decimal(v), "f"))
        fixed = matches(values, _FIXED)
    numbers = replace(_digits(values.filter(fixed)), floats=not every(fixed), exact=True)
    return Evidence(numbers=numbers)


def parse_examined(text: pa.Array, type: Type) -> pa.Array:
    """`parse`, without the checks that examining the text has made already."""
    if type.is_text or type.meaning is types.Meaning.JSON:
        return text
    if type.meaning or type.family in ("boolean", "time") or arrays.contains_any(text, b"E"):
        return parse.parse(text, type)
    return parse.without_blanks(text).cast(type.arrow)


def _digits(values: pa.Array) -> Numbers:
    length = pc.binary_length(values)
    sign = pc.starts_with(values, "-").cast(pa.int32())
    if not arrays.contains_any(values, b"."):
        return Numbers(_most(pc.subtract(length, sign)))
    point = pc.find_substring(values, ".")
    has_point = pc.greater_equal(point, arrays.scalar(0))
    whole = pc.if_else(has_point, point, length)
    tail = pc.subtract(length, whole)  # the point and the digits after it
    padded = pc.and_(pc.ends_with(values, "0"), pc.greater(tail, arrays.scalar(2)))
    return Numbers(_most(pc.subtract(whole, sign)), _most(tail) - 1, padded=some(padded))


def _most(counts: pa.Array) -> int:
    return int(pc.max(counts).as_py() or 0)
