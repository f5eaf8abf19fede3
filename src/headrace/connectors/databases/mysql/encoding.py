"""Arrow values as `(1,'a'),(2,NULL),`, which both INSERT and LOAD DATA read.

MySQL changes some values without a word even in strict mode, so those are refused here.
"""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.databases.mysql.types import Declaration
from headrace.table import arrays
from headrace.table.render import render

_RANGES = {
    ("mediumint", False): (-(2**23), 2**23 - 1),
    ("mediumint", True): (0, 2**24 - 1),
}
_MOST_BYTES = {"tiny": 2**8 - 1, "": 2**16 - 1, "medium": 2**24 - 1}
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|(-?\d[\d.eE+-]*)')


def encoder(declaration: Declaration) -> Callable[[pa.Array], pa.Array]:
    return partial(_encoded, declaration)


def pack(columns: Sequence[pa.Array]) -> pa.Array:
    """The text of each row."""
    fields = [arrays.joined("(", columns[0]), *columns[1:]]
    fields[-1] = arrays.joined(fields[-1], "),")
    return pc.binary_join_element_wise(*fields, arrays.scalar(","))


def from_field(declaration: Declaration) -> str | None:
    """For a column that LOAD DATA would misread: SQL for its value, given the field's text."""
    if declaration.base in ("bit", "year"):
        return "CAST({0} AS UNSIGNED)"
    is_bytes = declaration.type.family == "bytes"
    return "UNHEX(SUBSTRING({0}, 3, LENGTH({0}) - 3))" if is_bytes else None


def _encoded(declaration: Declaration, values: pa.Array) -> pa.Array:
    if values.null_count < len(values) and (check := _CHECKS.get(declaration.base)):
        check(declaration, values)
    return pc.fill_null(_literals(values), arrays.scalar("NULL"))


def _literals(values: pa.Array) -> pa.Array:
    kind = values.type
    if pa.types.is_boolean(kind):
        return values.cast(pa.int8()).cast(pa.string())
    if pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        return render(values)
    if pa.types.is_binary(kind):
        return arrays.joined("x'", pc.binary_replace_slice(render(values), 0, 2, ""), "'")
    if pa.types.is_floating(kind):
        if not arrays.every(pc.is_finite(values)):
            raise ValueError("is not finite, as every number in MySQL must be")
        text = values.cast(pa.float64()).cast(pa.string())
    elif pa.types.is_timestamp(kind):
        text = render(values.view(pa.timestamp(kind.unit)))  # the session's zone is UTC
    else:
        text = render(values)
    for character in "\\'" if kind == pa.string() else ():
        if arrays.contains_any(text, character.encode()):
            text = pc.replace_substring(text, character, "\\" + character)
    return arrays.joined("'", text, "'")


def _require(mask: pa.Array, complaint: str) -> None:
    if not arrays.every(mask):
        raise ValueError(complaint)


def _check_range(least: int, most: int, values: pa.Array) -> None:
    low, high = pc.min_max(values).as_py().values()
    if low is not None and (low < least or high > most):
        raise ValueError("is out of range")


def _year(declaration: Declaration, values: pa.Array) -> None:
    _check_range(1901, 2155, values.filter(pc.not_equal(values, arrays.scalar(0))))  # 69 is 2069


def _float(declaration: Declaration, values: pa.Array) -> None:
    if len(declaration.size) == 2:
        numbers = map(Decimal, render(values.filter(pc.is_finite(values))).to_pylist())
        if any(-int(n.normalize().as_tuple().exponent) > declaration.size[1] for n in numbers):
            raise ValueError("would be rounded")


def _time(declaration: Declaration, values: pa.Array) -> None:
    if values.type == pa.string():
        form = r"-?\d{1,3}:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
        _require(arrays.matches(values, form), "is not written as HH:MM:SS")
        finer = rf"\.\d{{{sum(declaration.size)}}}0*[1-9]"
        _require(pc.invert(pc.match_substring_regex(values, finer)), "would be rounded")


def _char(declaration: Declaration, values: pa.Array) -> None:
    _require(pc.invert(pc.ends_with(values, " ")), "would lose the space at its end")


def _binary(declaration: Declaration, values: pa.Array) -> None:
    [size], lengths = declaration.size, pc.binary_length(values)
    _require(pc.less_equal(lengths, arrays.scalar(size)), f"is longer than {size} bytes")
    if declaration.base == "binary":
        _require(pc.equal(lengths, arrays.scalar(size)), f"would be padded to {size} bytes")


def _long(declaration: Declaration, values: pa.Array) -> None:
    most = _MOST_BYTES[declaration.base[:-4]]
    is_utf8 = (declaration.collation or "utf8").startswith("utf8")
    lengths = pc.binary_length(values) if is_utf8 else pc.utf8_length(values)
    _require(pc.less_equal(lengths, arrays.scalar(most)), f"is longer than {most:,} bytes")


def _labels(declaration: Declaration, values: pa.Array) -> None:
    """The server would take A for a, 1 for the first label, and put a set in order."""
    # The catalog shows a character beyond U+FFFF as a question mark.
    seen = pc.unique(pc.replace_substring_regex(values.drop_null(), "[\U00010000-\U0010ffff]", "?"))
    for value in seen.to_pylist():
        if declaration.base == "enum":
            is_listed = value in declaration.labels
        else:
            members = value.split(",") if value else []
            is_listed = members == [label for label in declaration.labels if label in members]
        if not is_listed:
            raise ValueError("is not spelled as the type lists it")


def _json(declaration: Declaration, values: pa.Array) -> None:
    """MySQL keeps a number as a 64-bit integer or a double."""
    doubtful = values.filter(pc.match_substring_regex(values, r"[\d.]{16}|\d[eE]"))
    for text in doubtful.to_pylist():
        for number in filter(None, _JSON_TOKEN.findall(text)):
            is_integer = re.fullmatch(r"-?\d{1,20}", number) and -(2**63) <= int(number) < 2**64
            if not is_integer and Decimal(repr(float(number))) != Decimal(number):
                raise ValueError(f"holds {number}, which would be rounded")


_CHECKS: dict[str, Callable[[Declaration, pa.Array], None]] = {
    "mediumint": lambda d, values: _check_range(*_RANGES[d.base, d.is_unsigned], values),
    "bit": lambda d, values: _check_range(0, 2 ** d.size[0] - 1, values),
    "year": _year,
    "time": _time,
    "char": _char,
    "json": _json,
    **dict.fromkeys(["float", "double"], _float),
    **dict.fromkeys(["binary", "varbinary"], _binary),
    **dict.fromkeys(["enum", "set"], _labels),
    **{size + kind: _long for size in _MOST_BYTES for kind in ("text", "blob")},
}
