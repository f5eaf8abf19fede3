"""Text into typed values. A value that would change is refused, with a `ValueError` that says why.

Arrow's own casts are not enough: they read `0x10` as 16, wrap long decimals around, and turn
`1e999` into infinity.
"""

import re
import uuid
from collections.abc import Callable
from decimal import Context, Decimal

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from headrace.table import arrays, uuids
from headrace.table.arrays import every, matches, patched
from headrace.table.types import DOUBLE_DIGITS, MOST_DIGITS, Meaning, Type, digits

DATE = r"(?:[1-9]\d{3}|0(?:[1-9]\d\d|0[1-9]\d|00[1-9]))-\d\d-\d\d"
ZONE = r"(?:Z|[+-]\d\d(?::?\d\d)?)"
SPECIAL = r"NaN|nan|-?Infinity|-?inf"

_NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,6})?|(?i:nan|inf|infinity))"
_TIME = r"\d\d:\d\d(?::\d\d(?:\.\d+)?)?"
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
    ValueError: would be rounded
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
        raise ValueError(f"cannot be read as {type}")
    return _PARSERS[type.family](text, type.arrow)


def without_blanks(text: pa.Array) -> pa.Array:
    return arrays.nulled(text, pc.equal(text, arrays.scalar("")))


def survive(text: pa.Array, floats: pa.Array, *, shortest: bool = False) -> bool:
    """Whether each float gives back the number that it was read from.

    A float may be printed with more digits than it needs, as in 0.10000000000000001. That counts
    as given back, unless `shortest` is set and the number has no exponent.
    """
    sure = DOUBLE_DIGITS if floats.type == pa.float64() else 6
    doubtful = pc.greater(pc.binary_length(text), arrays.scalar(sure))
    if arrays.contains_any(text, b"eE"):
        doubtful = pc.or_(doubtful, pc.match_substring_regex(text, "[eE]"))
    if not arrays.some(doubtful):
        return True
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
        if shortest and "e" not in given.lower():
            return False
        if Context(prec=len(wanted.as_tuple().digits)).create_decimal(number) != wanted:
            return False
    return True


def _require(text: pa.Array, pattern: str, complaint: str) -> pa.Array:
    if not every(matches(text, pattern)):
        raise ValueError(complaint)
    return text


def _cast(text: pa.Array, arrow: pa.DataType, complaint: str) -> pa.Array:
    try:
        return text.cast(arrow)
    except pa.ArrowInvalid:
        raise ValueError(complaint) from None


def _exact(text: pa.Array, arrow: pa.DataType) -> pa.Array:
    whole, scale = digits(arrow)

    def plain(spelled: str) -> str:
        if not re.fullmatch(_NUMBER, spelled, re.ASCII):
            raise ValueError("is not a number")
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
    return _cast(patched(text, pc.invert(matches(text, pattern)), plain), arrow, "is out of range")


def _numeric(text: pa.Array) -> pa.Array:
    return _require(text, _NUMBER, "is not a number")


def _float(text: pa.Array, arrow: pa.DataType) -> pa.Array:
    floats = _cast(_numeric(text), arrow, "is not a number")
    if not survive(text, floats):
        raise ValueError("would be rounded")
    return floats


def _boolean(text: pa.Array, arrow: pa.DataType) -> pa.Array:
    lower = pc.ascii_lower(text)
    true = pc.is_in(lower, _TRUE)
    if true.true_count + pc.is_in(lower, _FALSE).true_count + text.null_count < len(text):
        raise ValueError("is neither true nor false")
    return arrays.nulled(true, text.is_null())


def _date(text: pa.Array, arrow: pa.DataType) -> pa.Array:
    if not every(matches(text, DATE)):
        _require(text, rf"{DATE}(?:[ T]{_TIME}{ZONE}?)?", _not_temporal(text, "YYYY-MM-DD"))
        _require(text, rf"{DATE}(?:[ T]00:00(?::00(?:\.0+)?)?)?", "would lose its time of day")
        text = pc.utf8_slice_codeunits(text, 0, 10)
    return _cast(text, arrow, "is not a day of the calendar")


def _time(text: pa.Array, arrow: pa.DataType) -> pa.Array:
    _require(text, rf"(?:[01]\d|2[0-3]){_TIME[4:]}", "is not a time from 00:00:00 to 23:59:59")
    return _timestamp(arrays.joined("1970-01-01 ", text), pa.timestamp(arrow.unit)).cast(arrow)


def _timestamp(text: pa.Array, arrow: pa.DataType) -> pa.Array:
    local, zoned = rf"{DATE}(?:[ T]{_TIME})?", rf"{DATE}[ T]{_TIME}{ZONE}"
    if not every(matches(text, zoned if arrow.tz else local)):
        text = pc.replace_substring_regex(text, r"(?: UTC| ?Z)$", "Z")
        text = pc.replace_substring_regex(text, r" ([+-]\d\d(?::?\d\d)?)$", r"\1")
        _require(text, f"{local}|{zoned}", _not_temporal(text, "YYYY-MM-DD HH:MM:SS"))
        _require(text, zoned if arrow.tz else local, zone_complaint(arrow))
    try:
        return text.cast(arrow)
    except pa.ArrowInvalid:
        text = pc.replace_substring_regex(text, r"(?:\.0+|(\.\d*[1-9])0+)([Z+-]|$)", r"\1\2")
    fraction = {"s": 0, "ms": 3, "us": 6, "ns": 9}[arrow.unit]
    if arrays.some(pc.match_substring_regex(text, rf"\.\d{{{fraction + 1}}}")):
        raise ValueError("would be rounded")
    return _cast(text, arrow, "is not a moment of the calendar")


def zone_complaint(wanted: pa.DataType) -> str:
    if wanted.tz:
        return "has no time zone. Give it one with a type such as \"timestamptz('Europe/Berlin')\""
    return "would lose its time zone"


def _not_temporal(text: pa.Array, form: str) -> str:
    if len(text) == 1 and arrays.some(matches(text, _ENDLESS)):
        return "is outside the years 1 to 9999"
    example = "a type such as \"date('%d/%m/%Y')\""
    return f"is not written as {form}. Give its format with the date_format option, or {example}"


def _duration(text: pa.Array, arrow: pa.DataType) -> pa.Array:
    def ticks(spelled: str) -> str:
        hours, minutes, seconds = spelled.lstrip("-").split(":")
        total = (int(hours) * 3600 + int(minutes) * 60 + Decimal(seconds)) * per_second
        return str(-total if spelled.startswith("-") else total)

    per_second = 1000 ** ["s", "ms", "us", "ns"].index(arrow.unit)
    _require(text, r"-?\d{1,12}:\d\d:\d\d(?:\.\d{1,9})?", "is not written as HH:MM:SS")
    return _exact(patched(text, text.is_valid(), ticks), pa.int64()).cast(arrow)


def _bytes(text: pa.Array, arrow: pa.DataType) -> pa.Array:
    _require(text, r"(?:\\x(?:[0-9a-fA-F]{2})*)?", r"is not bytes written as \x and hex digits")
    return pa.array([v if v is None else bytes.fromhex(v[2:]) for v in text.to_pylist()], arrow)


def _uuid(text: pa.Array) -> pa.Array:
    odd = pc.invert(matches(text, uuids.PATTERN))
    _require(text.filter(odd), r"\{?(?:[0-9a-fA-F]{4}-?){8}\}?", "is not a UUID")
    return patched(text, odd, lambda spelled: str(uuid.UUID(spelled)))


def _json(text: pa.Array) -> pa.Array:
    check = msgspec.json.Decoder(msgspec.Raw).decode
    try:
        for value in text.drop_null().cast(pa.binary()).to_pylist():
            check(value)
    except (msgspec.DecodeError, RecursionError):
        raise ValueError("is not JSON") from None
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
