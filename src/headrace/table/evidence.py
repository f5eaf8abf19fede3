"""What a column's values say about its type. Evidence from block after block adds up with `|`."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from operator import or_
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.table import arrays, parse, types
from headrace.table.arrays import every, matches
from headrace.table.notation import Formatted, Notation
from headrace.table.numbers import Numbers as Numbers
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
_MINUS, _ZERO = b"-0"

# An object with more keys than this uses them as data.
MOST_MEMBERS = 200

T = TypeVar("T")
_Members = tuple[tuple[str, "Evidence"], ...]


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
    readings: tuple[tuple[Notation, Evidence], ...] = ()
    """Each notation that all values fit, with the evidence of their plain spellings."""
    contested: bool = False
    """Two of those notations read some value differently."""
    members: _Members | None = None
    """Objects were seen, with these members."""
    element: Evidence | None = None
    """Lists were seen, with these elements."""
    wary: bool = False
    """It is text, from a source in which 1.000 may well be a thousand."""

    @staticmethod
    def of(type: Type) -> Evidence:
        return Evidence(frozenset([type]))

    def __or__(self, other: Evidence) -> Evidence:
        readings = other.readings if self.is_empty else self.readings
        if not (self.is_empty or other.is_empty):
            theirs = dict(other.readings)
            readings = tuple((n, found | theirs[n]) for n, found in readings if n in theirs)
        return Evidence(
            self.kinds | other.kinds,
            _either(self.numbers, other.numbers, or_),
            self.blanks or other.blanks,
            self.from_json or other.from_json,
            self.declared if self.declared == other.declared else None,
            readings,
            self.contested or other.contested,
            _either(self.members, other.members, _all_members),
            _either(self.element, other.element, or_),
            self.wary or other.wary,
        )

    @property
    def is_empty(self) -> bool:
        return not (self.kinds or self.numbers or self.element) and self.members is None

    @cached_property
    def type(self) -> Type:
        if self.declared:
            return self.declared
        return dict(self.readings)[self.notation].type if self.notation else self.plain_type

    @property
    def plain_type(self) -> Type:
        """The type of the values if no notation is applied to them."""
        nested = [_struct(self.members)] if self.members is not None else []
        nested += [Type(pa.list_(self.element.part.field("item")))] if self.element else []
        seen = [*self.kinds, *nested, *([self.numbers.type] if self.numbers else [])]
        if len(seen) < 2:
            return seen[0] if seen else types.TEXT if self.blanks else types.NULL
        unquoted = self.numbers is not None or types.BOOLEAN in seen
        is_json = nested or types.JSON in seen or (self.from_json and unquoted)
        return types.JSON if is_json else types.TEXT

    @property
    def part(self) -> Type:
        """The type within a nested one, where few formats have a type for nothing but nulls."""
        return types.TEXT if self.type == types.NULL else self.type

    @property
    def notations(self) -> list[Notation]:
        """Those that make typed values of what would be text."""
        if not self.readings or not self.plain_type.is_text:
            return []
        return [n for n, found in self.readings if not (found.is_empty or found.type.is_text)]

    @property
    def is_ambiguous(self) -> bool:
        rivals = self.notations if self.contested else []
        return len(rivals) > 1 and not isinstance(rivals[0], Formatted)

    @property
    def notation(self) -> Notation | None:
        return None if self.is_ambiguous else next(iter(self.notations), None)

    @property
    def is_text_for_good(self) -> bool:
        return self.plain_type.is_text and not (self.readings or self.is_empty)

    @property
    def verdict(self) -> Hashable:
        """All that decides how values are read. A guess holds for as long as this stays."""
        parts = [*(found for _, found in self.members or ()), *filter(None, [self.element])]
        inner = tuple(part.verdict for part in parts) if self.type.family == "nested" else ()
        is_plain = not self.declared or not self.readings or not self.plain_type.is_text
        return self.type, self.notation, self.is_ambiguous, is_plain, inner


def _either(ours: T | None, theirs: T | None, both: Callable[[T, T], T]) -> T | None:
    return theirs if ours is None else ours if theirs is None else both(ours, theirs)


def _all_members(ours: _Members, theirs: _Members) -> _Members:
    members = dict(ours)
    if len(members) > MOST_MEMBERS:
        return ours
    for name, found in theirs:
        members[name] = members[name] | found if name in members else found
    return tuple(members.items())


def _struct(members: _Members) -> Type:
    """JSON where a struct would not do: Parquet has no empty one, and DuckDB ignores case."""
    distinct = {name.lower() for name, _ in members if name}
    if not 0 < len(members) == len(distinct) <= MOST_MEMBERS:
        return types.JSON
    return Type(pa.struct([found.part.field(name) for name, found in members]))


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
    first = first_value(values)
    if re.fullmatch(_INTEGER, first) and (integers := _integers(values)) is not None:
        return Examined(Evidence(numbers=Numbers.of_integers(integers)), integers)
    if re.fullmatch(_NUMBER, first):
        return _numbers(values)
    if re.fullmatch(_BOOLEAN, first):
        spelled = values.unique()
        if not every(matches(spelled, _BOOLEAN)):
            return Examined(TEXT)
        truths = parse.parse(spelled, types.BOOLEAN)
        return Examined(Evidence.of(types.BOOLEAN), truths.take(pc.index_in(values, spelled)))
    return examine_dates(values)


def examine_dates(values: pa.Array) -> Examined:
    """The evidence in text that may be ISO dates or times."""
    first = first_value(values)
    for type in (type for pattern, type in _TEMPORAL.items() if re.fullmatch(pattern, first)):
        with suppress(ValueError):
            if type == types.TIME and every(matches(values, _CLOCK + _SECONDS)):
                return Examined(Evidence.of(type), parse.parse(values, type))
            # Arrow's cast is strict about the form, except that it takes a day for its midnight.
            if type == types.DATE or (type != types.TIME and _have_minutes(values)):
                return Examined(Evidence.of(type), check_years(values.cast(type.arrow)))
    return Examined(TEXT)


def _have_minutes(values: pa.Array) -> bool:
    return bool(pc.min(pc.binary_length(values)).as_py() >= len("2024-01-01 00:00"))


def first_value(values: pa.Array) -> str:
    return str((values if values[0].is_valid else values.drop_null())[0].as_py())


def _integers(values: pa.Array) -> pa.Array | None:
    """None unless all are plain 64-bit integers. Arrow's cast also takes 007, -0 and 0x10."""
    data, offsets = arrays.layout(values)
    leads = data.take(offsets[:-1] + (data.take(offsets[:-1], mode="clip") == _MINUS), mode="clip")
    if ((leads == _ZERO) & (offsets[1:] - offsets[:-1] > 1)).any():
        return None
    try:
        return values.cast(pa.int64())
    except pa.ArrowInvalid:
        return None


def examine_numbers(values: pa.Array) -> Numbers | None:
    """None if the text is not all numbers, written as numbers are."""
    return _numbers(values).evidence.numbers


def _numbers(text: pa.Array) -> Examined:
    values = text.drop_null()
    if (numbers := _fixed(values)) is None:
        if not every(matches(values, _NUMBER)):
            return Examined(TEXT)
        numbers = replace(_fixed_among(values), floats=True)
    elif not (numbers.scale or numbers.floats):
        numbers = replace(numbers, beyond_int64=_integers(values) is None)
    if not numbers.floats and numbers.whole + numbers.scale <= types.DOUBLE_DIGITS:
        return Examined(Evidence(numbers=numbers))
    floats = text.cast(pa.float64())
    exact = parse.survive(text, floats, shortest=True)
    return Examined(Evidence(numbers=replace(numbers, beyond_double=not exact)), floats)


def examine_decimals(text: pa.Array) -> Evidence:
    """The evidence in a database's decimals, given as text."""
    values = text.drop_null()
    numbers, are_special = _fixed(values), False
    if numbers is None:
        odd = pc.invert(matches(values, _FIXED))
        values = arrays.patched(values, odd, lambda v: format(Decimal(v), "f"))
        numbers, are_special = _fixed_among(values), not every(matches(values, _FIXED))
    return Evidence(numbers=replace(numbers, floats=are_special, exact=True))


def parse_examined(text: pa.Array, type: Type) -> pa.Array:
    """`parse`, without the checks that examining the text has made already."""
    if type.is_text or type.meaning is types.Meaning.JSON:
        return text
    if type.meaning or type.family in ("boolean", "time") or arrays.contains_any(text, b"E"):
        return parse.parse(text, type)
    return parse.without_blanks(text).cast(type.arrow)


def _fixed_among(values: pa.Array) -> Numbers:
    return _fixed(values.filter(matches(values, _FIXED))) or Numbers()


def _fixed(values: pa.Array) -> Numbers | None:
    """None unless all match `_FIXED`, which is told here in a third of the pattern's time."""
    if arrays.may_hold_blanks(values):
        return None
    data, offsets = arrays.layout(values)
    starts, ends = offsets[:-1], offsets[1:]
    point = arrays.to_numpy(pc.find_substring(values, "."))
    is_negative, has_point = data.take(starts) == _MINUS, point >= 0
    # With each value's sign and first point accounted for, the rest must be digits.
    if np.count_nonzero(data - _ZERO > 9) != sum(map(np.count_nonzero, (is_negative, has_point))):
        return None
    tail = (ends - starts - point) * has_point  # the point and the digits after it
    whole = ends - starts - tail - is_negative
    is_small = data.take(starts + is_negative, mode="clip") == _ZERO
    if ((tail == 1) | (whole + tail == 0) | (is_small & (whole > 1))).any():
        return None
    return Numbers(
        int(whole.max(initial=0)),
        int(tail.max(initial=1)) - 1,
        floats=bool((is_negative & is_small & ~has_point).any()),  # only a float has a -0
        padded=bool(((data.take(ends - 1) == _ZERO) & (tail > 2)).any()),
    )
