"""Text into typed values. A value that would change is refused, with a `ValueError` that says why.

Arrow's own casts are not enough: they read `0x10` as 16, wrap long decimals around, and turn
`1e999` into infinity.
"""

import uuid
from collections.abc import Callable, Iterator
from decimal import Context, Decimal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.table import arrays, uuids
from headrace.table.arrays import every, matches, patched
from headrace.table.doubles import surely_shortest
from headrace.table.refusing import Refused, amended, refuse, require
from headrace.table.types import DOUBLE_DIGITS, MOST_DIGITS, Meaning, Type, digits

DATE = r"(?:[1-9]\d{3}|0(?:[1-9]\d\d|0[1-9]\d|00[1-9]))-\d\d-\d\d"
ZONE = r"(?:Z|[+-]\d\d(?::?\d\d)?)"
SPECIAL = r"NaN|nan|-?Infinity|-?inf"

_NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,6})?|(?i:nan|inf|infinity))"
_TIME = r"\d\d:\d\d(?::\d\d(?:\.\d+)?)?"
_LEAP_YEAR = r"\d\d(?:0[48]|[2468][048]|[13579][26])|(?:[02468][048]|[13579][26])00"
_MONTH_AND_DAY = (
    r"(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31"
)
_CALENDAR = (
    rf"(?:\d{{4}}-(?:{_MONTH_AND_DAY})|(?:{_LEAP_YEAR})-02-29)"
    r"(?:[ T](?:[01]\d|2[0-3]):[0-5]\d(?::[0-5]\d)?(?:[^:].*)?)?"
)
_TRUE = arrays.strings(["true", "t", "yes", "y", "on", "1"])
_FALSE = arrays.strings(["false", "f", "no", "n", "off", "0"])
_ENDLESS = r"-?infinity|.* \(?BC\)?.*|\d{5,}-\d\d-\d\d.*"


def parse(text: pa.Array, type: Type) -> pa.Array:
    """Read text as `type`. Outer spaces are ignored, and empty text is null.

    >>> from headrace.table.types import INTEGER
    >>> parse(pa.array([" 7", "3.0", ""]), INTEGER).to_pylist()
    [7, 3, None]
    >>> parse(pa.array(["3.7"]), INTEGER)
    Traceback (most recent call last):
    headrace.table.refusing.Refused: would be rounded
    """
    if type.meaning is not Meaning.JSON:
        text = pc.ascii_trim_whitespace(text)
    if type.family != "bytes":
        text = without_blanks(text)
    if type.meaning in _CHECKED_TEXT:
        return _CHECKED_TEXT[type.meaning](text)
    if type.meaning:
        return text
    if pa.types.is_integer(type.arrow) or pa.types.is_decimal(type.arrow):
        return _exact(text, type.arrow)
    if type.family not in _PARSERS:
        raise Refused(text.is_valid(), f"cannot be read as {type}")
    return _PARSERS[type.family](text, type.arrow)


def without_blanks(text: pa.Array) -> pa.Array:
    if not arrays.may_hold_blanks(text):
        return text
    return arrays.nulled(text, pc.equal(text, arrays.scalar("")))


def survive(text: pa.Array, floats: pa.Array, *, shortest: bool = False) -> bool:
    """Whether each float gives back the number that it was read from.

    A float may be printed with more digits than it needs, as in 0.10000000000000001. That counts
    as given back, unless `shortest` is set and the number has no exponent.
    """
    return next(_changed(text, floats, shortest), None) is None


def lost(text: pa.Array, floats: pa.Array, *, shortest: bool = False) -> pa.Array:
    """For each number, whether it does not `survive`."""
    return pc.is_in(text, arrays.strings(list(_changed(text, floats, shortest))))


def _changed(text: pa.Array, floats: pa.Array, shortest: bool) -> Iterator[str]:
    sure = DOUBLE_DIGITS if floats.type == pa.float64() else 6
    if text.null_count:
        text, floats = text.drop_null(), floats.filter(text.is_valid())
    is_doubtful = np.diff(arrays.offsets_of(text)) > sure
    if sure == DOUBLE_DIGITS and is_doubtful.any():
        is_doubtful &= ~surely_shortest(text, floats)
    doubtful = arrays.from_numpy(is_doubtful)
    for letter in "eE":
        if arrays.contains_any(text, letter.encode()):
            doubtful = pc.or_(doubtful, pc.match_substring(text, letter))
    if not arrays.some(doubtful):
        return
    text, floats = text.filter(doubtful), floats.filter(doubtful)
    printed = floats.cast(pa.string())
    differs = pc.not_equal(printed, text)
    if sure == DOUBLE_DIGITS and arrays.some(differs):
        harmless = matches(text, r"-?\d(?:\.\d{1,14}0*)?[eE][+-]?0?\d\d?")
        differs = pc.and_not(differs, harmless)
    columns = [column.filter(differs).to_pylist() for column in (text, printed, floats)]
    for given, short, number in zip(*columns, strict=True):
        wanted = Decimal(given)
        if wanted == Decimal(short) or wanted.is_nan():
            continue
        if (shortest and "e" not in given.lower()) or (
            Context(prec=len(wanted.as_tuple().digits)).create_decimal(number) != wanted
        ):
            yield given


def refuse_beyond(numbers: pa.Array, integer: pa.DataType) -> None:
    """Refuse the whole numbers, or their texts, that an integer type has no room for."""
    wide, bits = pa.decimal128(MOST_DIGITS), integer.bit_width
    least = -(1 << bits - 1) if pa.types.is_signed_integer(integer) else 0
    low, high = arrays.strings([str(least), str(least + (1 << bits) - 1)]).cast(wide)
    numbers = numbers.cast(wide)
    refuse(pc.or_(pc.less(numbers, low), pc.greater(numbers, high)), "is out of range")


def _cast(text: pa.Array, arrow: pa.DataType, complaint: str) -> pa.Array:
    try:
        return text.cast(arrow)
    except pa.ArrowInvalid:
        raise ValueError(complaint) from None


def _exact(text: pa.Array, arrow: pa.DataType) -> pa.Array:
    whole, scale = digits(arrow)

    def plain(spelled: str) -> str:
        number = Decimal(spelled)
        if not number.is_finite() or (number and number.adjusted() >= whole):
            raise ValueError("is out of range")
        fitted = number.quantize(Decimal(1).scaleb(-scale), context=Context(MOST_DIGITS + 1))
        if fitted != number:
            raise ValueError("would be rounded")
        return format(fitted, "f")

    pattern = (rf"-?\d{{1,{whole}}}" if whole else "-?0") + (
        rf"(?:\.\d{{1,{scale}}})?" if scale else ""
    )
    if arrays.some(odd := pc.invert(matches(text, pattern))):
        _numeric(arrays.nulled(text, pc.invert(odd)))
        text = amended(text, odd, plain)
    try:
        return text.cast(arrow)
    except pa.ArrowInvalid:
        if pa.types.is_integer(arrow):
            refuse_beyond(text, arrow)
        raise ValueError("is out of range") from None


def _numeric(text: pa.Array) -> pa.Array:
    return require(text, _NUMBER, "is not a number")


def _float(text: pa.Array, arrow: pa.DataType) -> pa.Array:
    floats = _cast(_numeric(text), arrow, "is not a number")
    if not survive(text, floats):
        raise Refused(lost(text, floats), "would be rounded")
    return floats


def _boolean(text: pa.Array, arrow: pa.DataType) -> pa.Array:
    lower = pc.ascii_lower(text)
    true = pc.is_in(lower, _TRUE)
    is_known = pc.or_(true, pc.is_in(lower, _FALSE))
    refuse(pc.and_not(text.is_valid(), is_known), "is neither true nor false")
    return arrays.nulled(true, text.is_null())


def _date(text: pa.Array, arrow: pa.DataType) -> pa.Array:
    if not every(matches(text, DATE)):
        _require_form(text, rf"{DATE}(?:[ T]{_TIME}{ZONE}?)?", "YYYY-MM-DD")
        require(text, rf"{DATE}(?:[ T]00:00(?::00(?:\.0+)?)?)?", "would lose its time of day")
        text = pc.utf8_slice_codeunits(text, 0, 10)
    return _in_calendar(text, arrow, "is not a day of the calendar")


def _time(text: pa.Array, arrow: pa.DataType) -> pa.Array:
    require(text, rf"(?:[01]\d|2[0-3]){_TIME[4:]}", "is not a time from 00:00:00 to 23:59:59")
    return _timestamp(arrays.joined("1970-01-01 ", text), pa.timestamp(arrow.unit)).cast(arrow)


def _timestamp(text: pa.Array, arrow: pa.DataType) -> pa.Array:
    local, zoned = rf"{DATE}(?:[ T]{_TIME})?", rf"{DATE}[ T]{_TIME}{ZONE}"
    if not every(matches(text, zoned if arrow.tz else local)):
        text = pc.replace_substring_regex(text, r"(?: UTC| ?Z)$", "Z")
        text = pc.replace_substring_regex(text, r" ([+-]\d\d(?::?\d\d)?)$", r"\1")
        _require_form(text, f"{local}|{zoned}", "YYYY-MM-DD HH:MM:SS")
        require(text, zoned if arrow.tz else local, zone_complaint(arrow))
    try:
        return text.cast(arrow)
    except pa.ArrowInvalid:
        text = pc.replace_substring_regex(text, r"(?:\.0+|(\.\d*[1-9])0+)([Z+-]|$)", r"\1\2")
    fraction = {"s": 0, "ms": 3, "us": 6, "ns": 9}[arrow.unit]
    refuse(pc.match_substring_regex(text, rf"\.\d{{{fraction + 1}}}"), "would be rounded")
    return _in_calendar(text, arrow, "is not a moment of the calendar")


def _in_calendar(text: pa.Array, arrow: pa.DataType, complaint: str) -> pa.Array:
    try:
        return text.cast(arrow)
    except pa.ArrowInvalid:
        require(text, _CALENDAR, complaint)
        raise ValueError(complaint) from None


def zone_complaint(wanted: pa.DataType) -> str:
    if wanted.tz:
        return "has no time zone. Give it one with a type such as \"timestamptz('Europe/Berlin')\""
    return "would lose its time zone"


def _require_form(text: pa.Array, pattern: str, form: str) -> None:
    odd = pc.invert(matches(text, pattern))
    if arrays.some(odd):
        refuse(pc.and_(odd, matches(text, _ENDLESS)), "is outside the years 1 to 9999")
        example = "a type such as \"date('%d/%m/%Y')\""
        advice = f"Give its format with the date_format option, or {example}"
        raise Refused(odd, f"is not written as {form}. {advice}")


def _duration(text: pa.Array, arrow: pa.DataType) -> pa.Array:
    def ticks(spelled: str) -> str:
        hours, minutes, seconds = spelled.lstrip("-").split(":")
        total = (int(hours) * 3600 + int(minutes) * 60 + Decimal(seconds)) * per_second
        return str(-total if spelled.startswith("-") else total)

    per_second = 1000 ** ["s", "ms", "us", "ns"].index(arrow.unit)
    require(text, r"-?\d{1,12}:\d\d:\d\d(?:\.\d{1,9})?", "is not written as HH:MM:SS")
    return _exact(patched(text, text.is_valid(), ticks), pa.int64()).cast(arrow)


def _bytes(text: pa.Array, arrow: pa.DataType) -> pa.Array:
    require(text, r"(?:\\x(?:[0-9a-fA-F]{2})*)?", r"is not bytes written as \x and hex digits")
    return pa.array([v if v is None else bytes.fromhex(v[2:]) for v in text.to_pylist()], arrow)


def _uuid(text: pa.Array) -> pa.Array:
    if uuids.are_canonical(text):
        return text
    odd = pc.invert(matches(text, uuids.PATTERN))
    require(arrays.nulled(text, pc.invert(odd)), r"\{?(?:[0-9a-fA-F]{4}-?){8}\}?", "is not a UUID")
    return patched(text, odd, lambda spelled: str(uuid.UUID(spelled)))


def _json(text: pa.Array) -> pa.Array:
    check = msgspec.json.Decoder(msgspec.Raw).decode
    is_broken = np.zeros(len(text), bool)
    for index, value in enumerate(text.cast(pa.binary()).to_pylist()):
        try:
            if value is not None:
                check(value)
        except (msgspec.DecodeError, RecursionError):
            is_broken[index] = True
    refuse(arrays.from_numpy(is_broken), "is not JSON")
    return text


_CHECKED_TEXT: dict[Meaning | None, Callable[[pa.Array], pa.Array]] = {
    Meaning.NUMERIC: _numeric,
    Meaning.UUID: _uuid,
    Meaning.JSON: _json,
}
_PARSERS: dict[str, Callable[[pa.Array, pa.DataType], pa.Array]] = {
    "float32": _float,
    "float64": _float,
    "boolean": _boolean,
    "date": _date,
    "time": _time,
    "timestamp": _timestamp,
    "timestamptz": _timestamp,
    "interval": _duration,
    "bytes": _bytes,
}
