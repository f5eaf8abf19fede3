"""Columns of text as people write them: `1.234,50`, `31/01/2024`.

Each block tells which notations all its values fit. A column is read in a notation only if the
whole of it fits, and no other that would give another value.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial

import pyarrow as pa
import pyarrow.compute as pc

from headrace.flow.errors import DataError, excerpt
from headrace.table import arrays, evidence, types
from headrace.table.batch import Origin, checked, respelled
from headrace.table.cells import Cells, Column, Doubt
from headrace.table.convert import AMBIGUOUS_NUMBER
from headrace.table.declared import Declared
from headrace.table.evidence import Evidence, Examined
from headrace.table.inference import DependsOnTypes
from headrace.table.notation import (
    DAY,
    MINUS,
    SPACES,
    Days,
    Formatted,
    Notation,
    Numerals,
    Padded,
    trimmed,
)

_SAMPLE = 64
_SIGNS = f"-+{MINUS}$€£¥"
_LOOKS = {
    "numbers": rf"[{_SIGNS}( ]*[.,]?\d+(?:[.,'{SPACES}]\d{{3}})*(?:[.,]\d+)?(?:[eE][+-]\d+)?"
    r" ?[-)%$€£¥]?",
    "dates": rf"(?:{DAY})(?:[, T]+\d\d?:.*)?",
    "booleans": "(?i:true|false)",
}
_DAYS = frozenset([types.DATE, types.TIMESTAMP, types.TIMESTAMPTZ])
_PADDED = frozenset([types.BOOLEAN, types.TIME])
_CODE = r"\+?\d+"
_AMBIGUOUS = {
    "numbers": AMBIGUOUS_NUMBER,
    "dates": "may have the day or the month first. Set the date_format option, such as %d/%m/%Y",
}
_ADVICE = {
    "numbers": "null_values, decimal or types",
    "dates": "null_values, date_format or types",
    "booleans": "null_values or types",
}


@dataclass(frozen=True)
class Style:
    """What is known of the way that a source writes its values."""

    decimal: str | None = None
    date_format: str | None = None
    wary: bool = False
    """Whether 6.857 may well be thousands, as it may between semicolons."""
    lists: bool = False
    """Whether 2,4 may well be two values, as it may anywhere but between semicolons."""
    only_dates: bool = False
    """In JSON, where a number would have no quotes."""

    @cached_property
    def notations(self) -> list[Notation]:
        format = self.date_format or ""
        found: list[Notation] = [Formatted(format)] if format else []
        orders = [bool(re.search("%d.*%[mbB]", format))] if format else [True, False]
        if not re.match("%[Yy]", format):
            found += map(Days, orders)
        else:
            found += [Days(True), Days(False)]
        return (
            found if self.only_dates else [*found, *map(Numerals, self.decimal or ".,"), Padded()]
        )


class _AmbiguousError(DataError, DependsOnTypes):
    pass


def written_cells(text: pa.Array, style: Style, known: Evidence | None = None) -> Cells:
    """`known` is the evidence so far. What is text for good is not examined again."""
    if known and known.is_text_for_good:
        return Cells(text, known)
    found, parsed = _examined(text, style)
    return Cells(
        text, found, parsed, settle=partial(_settled, text), doubt=partial(_doubt, text, style)
    )


def declared_text(
    text: pa.Array, style: Style, declared: Declared, name: str, origin: Origin
) -> Cells:
    """Cells of the type that the user declared, in the notation that the column settles."""
    type = declared.type
    is_day = type.family in ("date", "timestamp", "timestamptz") and not declared.format
    kind = "numbers" if type.is_number else "dates" if is_day else None
    allowed = [notation for notation in style.notations if notation.kind == kind]
    found = _examined(text, style).evidence if allowed else Evidence()
    if found.is_text_for_good:
        # A value that fits no notation is a bad row, and says nothing about the others.
        fitting = pc.coalesce(*(notation.plain(trimmed(text)) for notation in allowed))
        found = _examined(arrays.nulled(text, fitting.is_null()), style).evidence

    def settle(total: Evidence) -> Column:
        plain = text
        if allowed and total.plain_type.is_text:
            rivals = [n for n in total.notations if n in allowed] or allowed
            rivals = rivals[:1] if isinstance(rivals[0], Formatted) else rivals
            readings = [notation.plain(trimmed(text)) for notation in rivals]
            if (index := _first_difference(readings)) is not None:
                value = text[index].as_py()
                raise _AmbiguousError(_AMBIGUOUS[rivals[0].kind], origin.place(index), name, value)
            plain = pc.coalesce(*readings, text)
        return Column(checked(lambda v: declared.convert(v, types.TEXT), plain, name, origin))

    return Cells(
        text, replace(found, declared=type), settle=settle, has_format=bool(declared.format)
    )


def _examined(text: pa.Array, style: Style) -> Examined:
    found, parsed = _plainly(text, style)
    if found.is_empty:
        return Examined(found)
    if evident := _evident(found, style):
        return Examined(evident, parsed)
    first = evidence.first_value(text).strip(SPACES)
    if style.only_dates and parsed is None and trimmed(text).null_count > text.null_count:
        return Examined(found)  # JSON has a null of its own, so "" is none
    if not first and (filled := trimmed(text)).null_count < len(text):
        first = evidence.first_value(filled)
    elif not first:
        return Examined(
            Evidence(found.kinds, readings=tuple((n, Evidence()) for n in style.notations))
        )
    readings, plains = {}, {}
    for notation in style.notations:
        if _is_plain_in(notation, found):
            readings[notation], plains[notation] = found, text
        elif _is_worth_trying(notation, found) and notation.may_fit(first):
            values = trimmed(text)
            plain = notation.plain(values)
            if plain.null_count == values.null_count:
                reading = _plainly(plain, style).evidence
                if not reading.type.is_text:
                    readings[notation], plains[notation] = reading, plain
    if style.lists and list(readings) == [Numerals(",")] and _may_be_lists(text):
        readings, plains = {}, {}
    rivals = [plain for notation, plain in plains.items() if not isinstance(notation, Formatted)]
    contested = _first_difference(rivals) is not None
    misread = found.numbers and contested and style.wary
    foreign = found.numbers and found.numbers.scale and style.decimal == ","
    if misread or foreign or len(rivals) < len(plains):
        found, parsed = evidence.TEXT, None
    wary = not readings and (style.decimal == "," or (style.wary and not style.decimal))
    found = replace(found, readings=tuple(readings.items()), contested=contested, wary=wary)
    return Examined(found, parsed)


@lru_cache(maxsize=1024)
def _evident(found: Evidence, style: Style) -> Evidence | None:
    """The evidence of typed values with its readings, unless those take a look at the values."""
    plain = [notation for notation in style.notations if _is_plain_in(notation, found)]
    others = [notation for notation in style.notations if notation not in plain]
    if not plain or style.decimal == "," or any(_is_worth_trying(n, found) for n in others):
        return None
    return replace(found, readings=tuple((notation, found) for notation in plain))


def _may_be_lists(text: pa.Array) -> bool:
    commas = pc.match_substring(text, ",")
    return bool(commas.true_count < commas.false_count) and not arrays.contains_any(text, b".")


def _plainly(text: pa.Array, style: Style) -> Examined:
    if style.only_dates and text.null_count < len(text):
        return evidence.examine_dates(text)
    return evidence.examine(text)


def _is_plain_in(notation: Notation, found: Evidence) -> bool:
    """Whether plainly written values are the same in this notation."""
    if isinstance(notation, Numerals):
        numbers = found.numbers
        return numbers is not None and (
            notation.mark == "." or not (numbers.scale or numbers.floats)
        )
    if isinstance(notation, Days):
        return bool(found.kinds & _DAYS)
    return isinstance(notation, Padded) and bool(found.kinds & _PADDED)


def _is_worth_trying(notation: Notation, found: Evidence) -> bool:
    if isinstance(notation, Numerals) and found.numbers:
        return found.numbers.scale in (0, 3)
    return isinstance(notation, Formatted) or types.TEXT in found.kinds


def _first_difference(readings: list[pa.Array]) -> int | None:
    if len(readings) < 2 or readings[0] is readings[-1]:
        return None
    return _first(pc.not_equal(readings[-2], readings[-1]))


def _first(mask: pa.Array) -> int | None:
    return int(pc.indices_nonzero(mask)[0].as_py()) if arrays.some(mask) else None


def _settled(text: pa.Array, total: Evidence) -> Column | None:
    if total.notation is None:
        return None
    plain = total.notation.plain(trimmed(text))
    return Column(evidence.parse_examined(plain, total.type), respelled(text, plain))


def _doubt(text: pa.Array, style: Style, before: Evidence, after: Evidence) -> Doubt | None:
    """Why the column is text, if it looks typed."""
    if after.is_ambiguous:
        index = _first_difference([notation.plain(trimmed(text)) for notation in after.notations])
        reason = _AMBIGUOUS[after.notations[0].kind]
        return None if index is None else Doubt(index, f"{excerpt(text[index].as_py())} {reason}")
    values = trimmed(text)
    kind = _kind_of(before) or _looks(values)
    if style.only_dates and kind == "numbers" and not evidence.examine(text).evidence.type.is_text:
        index = _first(values.is_valid()) or 0
        return Doubt(
            index, f"{excerpt(text[index].as_py())} is in quotes. To change that, set types"
        )
    if kind is None or (style.only_dates and kind != "dates"):
        return None
    if kind == "numbers" and arrays.every(arrays.matches(values, _CODE)):
        return None  # 00501 is a code beyond doubt
    index = _first(pc.invert(arrays.matches(values, _LOOKS[kind])))
    # A value may look right and not be: 30 February, or a day first among months first.
    alike = text if index is None else text[:index]

    def attempt(start: int, count: int) -> None:
        if (before | _examined(alike[: start + count], style).evidence).is_text_for_good:
            raise ValueError

    if (before | _examined(alike, style).evidence).is_text_for_good and len(alike):
        breaking = arrays.first_failure(len(alike), attempt, ValueError)
        is_code = kind == "numbers" and re.fullmatch(_CODE, values[breaking].as_py() or "")
        index = index if is_code and index is not None else breaking
    if index is None:
        return None
    shown = excerpt(text[index].as_py())
    return Doubt(index, f"{shown} cannot be read among {kind}. Correct it, or set {_ADVICE[kind]}")


def _kind_of(found: Evidence) -> str | None:
    if found.type == types.BOOLEAN:
        return "booleans"
    kinds = [notation.kind for notation, reading in found.readings if not reading.is_empty]
    return next((kind for kind in kinds if kind in _LOOKS), None)


def _looks(values: pa.Array) -> str | None:
    filled = values.drop_null()
    sample = [filled[n].as_py() for n in range(0, len(filled), len(filled) // _SAMPLE + 1)]
    for kind, pattern in _LOOKS.items():
        if 2 * sum(bool(re.fullmatch(pattern, value)) for value in sample) >= len(sample) > 0:
            return kind
    return None
