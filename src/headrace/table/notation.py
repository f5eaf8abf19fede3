"""The ways that people write numbers and dates, and how each becomes the plain spelling."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from headrace.table import arrays, parse

SPACES = " \t\r\n\u00a0\u202f"
MINUS = "\u2212"

_GAPS = " \u00a0\u202f'\u2019"
_OCTET = r"(?:25[0-5]|2[0-4]\d|1?\d?\d)"
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {"sept": 9} | {
    spelled: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for spelled in (name, name[:3])
}
DAY = (
    r"\d{4}[-/.] ?\d\d?[-/.] ?\d\d?|\d\d?[-/.] ?\d\d?[-/.] ?(?:\d{4}|\d\d)"
    r"|\d\d?[-./ ]+[A-Za-z]{3,9}[-.,/ ]+\d{2,4}|[A-Za-z]{3,9}\.? \d\d?,? \d{4}"
)
_CLOCK = r"(\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?) ?(?:([AaPp])[Mm])? ?(UTC|Z|[-+][\d:]+)?"


class Notation(ABC):
    kind: ClassVar[str]
    """What it writes, as a message names it."""

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.kind)

    @abstractmethod
    def may_fit(self, value: str) -> bool:
        """A quick look at one value, which spares most columns the call of `plain`."""

    @abstractmethod
    def plain(self, text: pa.Array) -> pa.Array:
        """Trimmed text in the plain spelling. Null where it is not written this way."""


class Numerals(Notation):
    """
    >>> Numerals(",").plain(pa.array(["1.234,50", "1 200", "1.5"])).to_pylist()
    ['1234.50', '1200', None]
    """

    kind = "numbers"

    def __init__(self, mark: str) -> None:
        self.mark = mark

    def may_fit(self, value: str) -> bool:
        return bool(re.fullmatch(rf"[-{MINUS}.,\d{_GAPS}eE+]+|{parse.SPECIAL}", value))

    def plain(self, text: pa.Array) -> pa.Array:
        groups = _GAPS + ("," if self.mark == "." else ".")
        wholes = [r"0|[1-9]\d*", *(rf"[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+" for group in groups)]
        if self.mark == ".":
            wholes.append(r"[1-9]\d?(?:,\d\d)+,\d{3}")  # lakhs and crores
        fraction = rf"[{self.mark}]\d+"
        digits = rf"(?:{'|'.join(wholes)})(?:{fraction})?" + f"|{fraction}" * (self.mark == ".")
        fits = arrays.matches(text, rf"[-{MINUS}]?(?:{digits})(?:[eE][+-]?\d+)?|{parse.SPECIAL}")
        if self.mark == "," and _are_addresses(text):
            return pa.nulls(len(text), pa.string())
        text = arrays.nulled(text, pc.invert(fits))
        present = arrays.text_bytes(text).to_pybytes()
        for old, new in {**dict.fromkeys(groups, ""), ",": "." * (self.mark == ",")}.items():
            if old.encode() in present:
                text = pc.replace_substring(text, old, new)
        return pc.replace_substring(text, MINUS, "-") if MINUS.encode() in present else text

    def __str__(self) -> str:
        return "numbers written as " + ("1,234.5" if self.mark == "." else "1.234,5")


class Days(Notation):
    """Dates, with or without a time. A year of two digits never fits: its century is a guess.

    >>> Days(True).plain(pa.array(["1/2/2024 3:04 PM", "Jan 31, 2024", "1/31/2024"])).to_pylist()
    ['2024-02-01 15:04', '2024-01-31', None]
    """

    kind = "dates"

    def __init__(self, day_first: bool) -> None:
        self.day_first = day_first

    def may_fit(self, value: str) -> bool:
        return bool(re.match(DAY, value))

    def plain(self, text: pa.Array) -> pa.Array:
        day, clock = pc.extract_regex(text, rf"^(?P<d>{DAY})(?:(?:,? +|T)(?P<c>.+))?$").flatten()
        day = _each(day, lambda spelled: _iso_day(spelled, self.day_first))
        odd = pc.invert(arrays.matches(clock, rf"\d\d:\d\d(?::\d\d(?:\.\d+)?)?{parse.ZONE}?|"))
        clock = arrays.patched(clock, odd, _iso_clock)
        return pc.ascii_rtrim(arrays.joined(day, " ", clock), " ")

    def __str__(self) -> str:
        return f"dates with the {'day' if self.day_first else 'month'} first"


class Formatted(Notation):
    kind = "dates"

    def __init__(self, format: str) -> None:
        self.format = format

    def may_fit(self, value: str) -> bool:
        return bool(self._iso(value))

    def plain(self, text: pa.Array) -> pa.Array:
        return _each(text, self._iso)

    def _iso(self, text: str) -> str:
        # Python's strptime, since Arrow's reads 30 February as 1 March.
        try:
            moment = datetime.strptime(text, self.format)
        except ValueError:
            return ""
        if text.isdigit() and moment.strftime(self.format) != text:
            return ""  # strptime would find 6 May 1234 in 123456
        if not re.search("%[HIMSXcfz]", self.format):
            return moment.date().isoformat()
        return (moment.astimezone(UTC) if moment.tzinfo else moment).isoformat()

    def __str__(self) -> str:
        return f"dates written as {self.format}"


class Padded(Notation):
    """Booleans and times, which have one spelling but may have spaces around them."""

    kind = "values with spaces around them"
    _PATTERN = r"t|f|(?i:true|false)|\d\d:\d\d:[\d.]+"

    def may_fit(self, value: str) -> bool:
        return bool(re.fullmatch(self._PATTERN, value))

    def plain(self, text: pa.Array) -> pa.Array:
        return arrays.nulled(text, pc.invert(arrays.matches(text, self._PATTERN)))

    def __str__(self) -> str:
        return self.kind


def trimmed(text: pa.Array) -> pa.Array:
    return parse.without_blanks(pc.utf8_trim(text, SPACES))


def _each(text: pa.Array, change: Callable[[str], str]) -> pa.Array:
    """Change each different value once. Empty text stands for a value that does not fit."""
    return parse.without_blanks(arrays.patched(text, text.is_valid(), change))


def _are_addresses(text: pa.Array) -> bool:
    address = rf"{_OCTET}(?:\.{_OCTET}){{3}}"
    first = text.drop_null()[:1].to_pylist()
    return any(re.fullmatch(address, v) for v in first) and arrays.every(
        arrays.matches(text, address)
    )


@lru_cache(maxsize=1 << 16)
def _iso_day(text: str, day_first: bool) -> str:
    first, second, third = re.findall(r"\d+|[a-z]+", text.lower())
    if len(first) == 4 and first.isdigit():
        year, month, day = first, second, third
    elif second.isalpha() or (day_first and first.isdigit()):
        day, month, year = first, second, third
    else:
        month, day, year = first, second, third
    try:
        found = date(int(year), _MONTH_NUMBERS.get(month) or int(month), int(day))
    except ValueError:
        return ""
    return found.isoformat() if len(year) == 4 else ""


def _iso_clock(text: str) -> str:
    """Text that is no time of day becomes "?", which no timestamp has."""
    found = re.fullmatch(_CLOCK, text)
    if not found or (found[3] and not 1 <= int(found[1]) <= 12):
        return "?"
    hour = int(found[1]) % 12 + 12 * (found[3] in "Pp") if found[3] else int(found[1])
    return f"{hour:02}{found[2]}{(found[4] or '').replace('UTC', 'Z')}"
