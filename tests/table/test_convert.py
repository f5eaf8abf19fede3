from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace as hr
from headrace.table import types
from headrace.table.convert import convert


def cast(value, type):
    return (hr.read([{"v": value}]) >> hr.cast(v=type)).run().to_pylist()[0]["v"]


@pytest.mark.parametrize(
    ("value", "type", "expected"),
    [
        (" 007 ", "integer", 7),
        ("+5.00", int, 5),
        ("1e3", "int16", 1000),
        ("", "integer", None),
        (3.0, "integer", 3),
        (True, "integer", 1),
        (0.1, "decimal(5,2)", Decimal("0.10")),
        (Decimal("0.1"), "double", 0.1),
        ("0.10000000000000001", "double", 0.1),
        (0.5, "float32", 0.5),
        ("Yes", "boolean", True),
        (0, bool, False),
        (1e10, "text", "10000000000"),
        (Decimal("1E-8"), "text", "0.00000001"),
        ("2024-01-31 00:00:00", "date", date(2024, 1, 31)),
        (20240131, "date('%Y%m%d')", date(2024, 1, 31)),
        (date(2024, 1, 31), "timestamp", datetime(2024, 1, 31)),
        ("10:30", "time", time(10, 30)),
        (
            "2024-01-31 10:00:00.500000000 UTC",
            "timestamptz",
            datetime(2024, 1, 31, 10, 0, 0, 500000, UTC),
        ),
        ("2024-07-01 12:00", "timestamptz('Europe/Berlin')", datetime(2024, 7, 1, 10, tzinfo=UTC)),
        (
            "1.7.2024 12h",
            "timestamptz('%d.%m.%Y %Hh', 'UTC')",
            datetime(2024, 7, 1, 12, tzinfo=UTC),
        ),
        ("{A0EEBC999C0B4EF8BB6D6BB9BD380A11}", "uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
        (
            '{"a": [1.10]}',
            pa.struct([("a", pa.list_(pa.decimal128(3, 2)))]),
            {"a": [Decimal("1.10")]},
        ),
    ],
)
def test_a_cast_that_changes_no_value(value, type, expected):
    assert cast(value, type) == expected


@pytest.mark.parametrize(
    ("value", "type", "reason"),
    [
        ("3.7", "integer", "would be rounded"),
        (3.7, "integer", "would be rounded"),
        ("0x10", "integer", "is not a number"),
        (2**40, "int32", "is out of range"),
        ("1.239", "decimal(5,2)", "would be rounded"),
        (str(2**128 + 1), "decimal(38,0)", "is out of range"),
        ("1e999999", "decimal(38,0)", "is out of range"),
        (2**53 + 1, "double", "would be rounded"),
        ("1e999", "double", "would be rounded"),
        ("1e-999", "double", "would be rounded"),
        (5, "boolean", "is neither true nor false"),
        ("2023-02-29", "date", "is not a day"),
        ("30.02.2024", "date('%d.%m.%Y')", "does not match the format"),
        ("01/02/2024", "date", "is not written as YYYY-MM-DD"),
        (datetime(2024, 1, 1, 10), "date", "would lose its time of day"),
        ("2024-01-01 10:00+02", "timestamp", "would lose its time zone"),
        (datetime(2024, 1, 1, 10), "timestamptz", "has no time zone"),
        ("2024-03-31 02:30", "timestamptz('Europe/Berlin')", "is skipped or repeated"),
        ("2024-01-01 10:00:00.1234567", "timestamp", "would be rounded"),
        ("{a}", "json", "is not JSON"),
    ],
)
def test_a_cast_that_would_is_a_bad_row(value, type, reason):
    with pytest.raises(hr.StepError, match=f"row 1, column 'v': '.*' {reason}"):
        cast(value, type)


@pytest.mark.parametrize(
    ("type", "message"),
    [
        ("intger", "Did you mean 'integer'"),
        ("decimal", r"decimal\(12,2\)"),
        ("int(5)", "cannot understand"),
        ("timestamptz('Mars/Olympus')", "no time zone"),
    ],
)
def test_a_wrong_type_is_refused_at_once(type, message):
    with pytest.raises(hr.UsageError, match=message):
        hr.cast(v=type)


NUMBERS = {
    types.INTEGER: st.integers(-(2**63), 2**63 - 1),
    types.Type(pa.int16()): st.integers(-(2**15), 2**15 - 1),
    types.DOUBLE: st.floats(allow_nan=False, allow_infinity=False),
    types.decimal(38, 10): st.decimals(-(10**27), 10**27, places=10),
    types.decimal(5, 2): st.decimals(-999, 999, places=2),
}


@pytest.mark.parametrize("target", NUMBERS, ids=str)
@pytest.mark.parametrize("source", NUMBERS, ids=str)
@given(drawing=st.data())
def test_a_number_is_converted_exactly_or_refused(source, target, drawing):
    value = drawing.draw(NUMBERS[source])
    try:
        [result] = convert(pa.array([value], source.arrow), source, target).to_pylist()
    except ValueError:
        assert value not in (0, 1)
    else:
        is_faithful = isinstance(result, float) and result == float(value) and result != 0
        assert Decimal(str(result)) == Decimal(str(value)) or (
            is_faithful and _printed(result, value)
        )


def _printed(number, value):
    """Whether the float, printed with as many digits as the value has, is the value."""
    digits = len(Decimal(value).as_tuple().digits)
    return Decimal(f"{number:.{digits - 1}e}") == value
