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
from headrace.table.refusing import amended, refuse
from headrace.table.render import render

_MOST_BYTES = {"tiny": 2**8 - 1, "": 2**16 - 1, "medium": 2**24 - 1}
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|(-?\d[\d.eE+-]*)')


def encoder(declaration: Declaration, is_mariadb: bool) -> Callable[[pa.Array], pa.Array]:
    keeps_text = is_mariadb and declaration.base == "json"
    return partial(_encoded, Declaration("longtext") if keeps_text else declaration)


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
        _require(pc.is_finite(values), "is not finite, as every number in MySQL must be")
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
    refuse(pc.invert(mask), complaint)


def _outside(least: int, most: int, values: pa.Array) -> pa.Array:
    return pc.or_(pc.less(values, arrays.scalar(least)), pc.greater(values, arrays.scalar(most)))


def _mediumint(declaration: Declaration, values: pa.Array) -> None:
    least = 0 if declaration.is_unsigned else -(2**23)
    refuse(_outside(least, least + 2**24 - 1, values), "is out of range")


def _bit(declaration: Declaration, values: pa.Array) -> None:
    if values.type == pa.int64():
        refuse(_outside(0, 2 ** declaration.size[0] - 1, values), "is out of range")


def _year(declaration: Declaration, values: pa.Array) -> None:
    """The server would take 69 for 2069."""
    is_year = pc.not_equal(values, arrays.scalar(0))
    refuse(pc.and_(is_year, _outside(1901, 2155, values)), "is out of range")


def _float(declaration: Declaration, values: pa.Array) -> None:
    def check(number: str) -> str:
        exponent = Decimal(number).normalize().as_tuple().exponent
        if isinstance(exponent, int) and -exponent > declaration.size[1]:
            raise ValueError("would be rounded")
        return number

    if len(declaration.size) == 2:
        amended(render(values), values.is_valid(), check)


def _time(declaration: Declaration, values: pa.Array) -> None:
    if values.type == pa.string():
        form = r"-?\d{1,3}:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
        _require(arrays.matches(values, form), "is not written as HH:MM:SS")
        finer = rf"\.\d{{{sum(declaration.size)}}}0*[1-9]"
        refuse(pc.match_substring_regex(values, finer), "would be rounded")


def _char(declaration: Declaration, values: pa.Array) -> None:
    refuse(pc.ends_with(values, " "), "would lose the space at its end")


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

    def check(value: str) -> str:
        shown = re.sub("[\U00010000-\U0010ffff]", "?", value)  # as the catalog shows it
        members = [shown] if declaration.base == "enum" else shown.split(",") if shown else []
        if members != [label for label in dict.fromkeys(declaration.labels) if label in members]:
            raise ValueError("is not spelled as the type lists it")
        return value

    amended(values, values.is_valid(), check)


def _json(declaration: Declaration, values: pa.Array) -> None:
    """MySQL keeps a number as a 64-bit integer or a double."""

    def check(text: str) -> str:
        for number in filter(None, _JSON_TOKEN.findall(text)):
            is_integer = re.fullmatch(r"-?\d{1,20}", number) and -(2**63) <= int(number) < 2**64
            if not is_integer and Decimal(repr(float(number))) != Decimal(number):
                raise ValueError(f"holds {number}, which would be rounded")
        return text

    amended(values, pc.match_substring_regex(values, r"[\d.]{16}|\d[eE]"), check)


_CHECKS: dict[str, Callable[[Declaration, pa.Array], None]] = {
    "mediumint": _mediumint,
    "bit": _bit,
    "year": _year,
    "time": _time,
    "char": _char,
    "json": _json,
    **dict.fromkeys(["float", "double"], _float),
    **dict.fromkeys(["binary", "varbinary"], _binary),
    **dict.fromkeys(["enum", "set"], _labels),
    **{size + kind: _long for size in _MOST_BYTES for kind in ("text", "blob")},
}
