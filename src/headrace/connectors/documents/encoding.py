"""An item as a JSON document, with each value spelled as a JSON Lines file would have it."""

import math
import re
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from hashlib import sha256
from typing import Any
from uuid import UUID

import msgspec

from headrace.flow.errors import DataError, excerpt

MOST_DIGITS = 4_300
"""Python's own limit for the text of an integer."""

_AS_THEY_ARE = frozenset([str, int, bool, type(None), date, UUID])
_TEXT = frozenset([str])
_TRAILING_ZEROS = re.compile(r"(\.\d*[1-9])0+(?!\d)")

_encode = msgspec.json.Encoder(decimal_format="number").encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode
decoded = msgspec.json.Decoder(float_hook=Decimal).decode


def document_of(item: object) -> bytes:
    r"""Raises `DataError` for what JSON cannot hold exactly.

    >>> document_of({"price": Decimal("1.10"), "raw": b"\xff", "ratio": math.nan})
    b'{"price":1.10,"raw":"\\\\xff","ratio":"NaN"}'
    """
    try:
        return _encode(_plain(item))
    except RecursionError:
        raise DataError("it holds itself, or is nested too deeply") from None


def canonical(document: bytes) -> bytes:
    """With sorted names, no spaces, and each number in its shortest form without an exponent.

    >>> canonical(b'{"b": 1.50, "a": [1e2, -0.0]}')
    b'{"a":[100,0],"b":1.5}'
    """
    return _encode_sorted(_decode_shortest(document))


def content_hash(document: bytes) -> str:
    return sha256(canonical(document)).hexdigest()


def _shortest(text: str) -> msgspec.Raw:
    # A column's scale depends on its other rows, and must not change this row's hash.
    if "e" in text or "E" in text:
        number = Decimal(text)
        if abs(number.adjusted()) > MOST_DIGITS:
            raise DataError(f"{excerpt(text)} has over {MOST_DIGITS:,} digits")
        text = f"{number:f}"
    text = text.rstrip("0").rstrip(".") if "." in text else text
    return msgspec.Raw(b"0" if text == "-0" else text.encode())


_decode_shortest = msgspec.json.Decoder(float_hook=_shortest).decode


def _plain(value: Any) -> Any:
    kind = type(value)
    if kind in _SPELLINGS:
        return _SPELLINGS[kind](value)
    return value if kind in _AS_THEY_ARE else _other(value)


def _members(members: Mapping[Any, Any]) -> dict[str, Any]:
    if not _TEXT.issuperset(map(type, members)):
        named = {text_of(name): value for name, value in members.items()}
        if len(named) < len(members):
            raise DataError(f"two of the names {excerpt(list(members))} are the same as text")
        members = named
    return {name: v if type(v) in _AS_THEY_ARE else _plain(v) for name, v in members.items()}


def text_of(value: object) -> str:
    """What JSON has as a string is that string. Anything else is its canonical JSON."""
    document = document_of(value)
    return str(decoded(document)) if document.startswith(b'"') else canonical(document).decode()


def _elements(values: Any) -> list[Any]:
    return [value if type(value) in _AS_THEY_ARE else _plain(value) for value in values]


def _unordered(values: Any) -> list[Any]:
    return sorted(_elements(values), key=lambda value: canonical(_encode(value)))


def _moment(value: datetime | time) -> str:
    text = value.isoformat()
    return (
        _TRAILING_ZEROS.sub(r"\1", text)
        if value.microsecond % 10 == 0 and value.microsecond
        else text
    )


def _duration(value: timedelta) -> str:
    from headrace.table.render import clock

    return clock(value // timedelta(microseconds=1) * 1000)


def _other(value: object) -> Any:
    from headrace.table.objects import plain_value  # which loads Arrow

    try:
        plain = plain_value(value)
    except ValueError:
        raise DataError(f"{excerpt(value)} cannot be kept exactly as JSON") from None
    return _unordered(plain) if isinstance(value, set | frozenset) else _plain(plain)


# JSON has no NaN or infinity, and the encoder would write null.
_SPELLINGS: dict[type, Callable[[Any], Any]] = {
    dict: _members,
    list: _elements,
    tuple: _elements,
    float: lambda value: value if math.isfinite(value) else str(Decimal(value)),
    Decimal: lambda value: value if value.is_finite() else str(value),
    datetime: _moment,
    time: _moment,
    timedelta: _duration,
    bytes: lambda value: rf"\x{value.hex()}",
}
