import dataclasses
import io
from decimal import Decimal
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace as hr
from headrace.connectors.files import text
from headrace.table.types import Type


def table_of(values):
    return hr.read(io.StringIO("v,other\n" + "".join(f"{value},\n" for value in values))).run()


@pytest.mark.parametrize("block", [4, 2 << 20])
@pytest.mark.parametrize(
    ("values", "type"),
    [
        ("1 -2 0", "int64"),
        ("9223372036854775807 -9223372036854775808", "int64"),
        ("10001 00501", "text"),
        ("1 +4930123", "text"),
        ("1 12345678901234567890", "text"),
        ("1 0x10", "text"),
        ("1 1_000", "text"),
        ("1 ٣", "text"),
        ("12E4", "text"),
        ("12.50", "decimal(15,2)"),
        ("1 2 3.7", "decimal(15,1)"),
        ("1 -.5", "decimal(15,1)"),
        ("0.5 12345678901234567.891", "decimal(38,3)"),
        ("0.100000000000000000", "decimal(38,18)"),
        ("0.1234567890123456789", "decimal(38,19)"),
        ("123456789012 1 1 0.12345", "decimal(38,5)"),
        ("0.5 87.33699946294573", "float64"),
        ("1 1e-05 1.5E+20 1e5", "float64"),
        ("1.5 NaN -Infinity -0", "float64"),
        ("1.000000000000000056e-01", "float64"),
        ("9007199254740993 1e-05", "numeric"),
        ("1e999", "numeric"),
        ("t f TRUE False", "boolean"),
        ("T F", "text"),
        ("2024-02-29", "date"),
        ("2024-02-29 2023-02-29", "text"),
        ("2024-01-01 0000-01-01", "text"),
        ("01/02/2024", "text"),
        ("2024-01-01T10:00 2024-01-01T10:00:00.123456", "timestamp"),
        ("2024-01-01T10:00:00+00 2024-01-01T10:00:00.5+05:30 2024-01-01T10:00Z", "timestamptz"),
        ("2024-01-01T10:00:00 2024-01-01T10:00:00Z", "text"),
        ("2024-01-01T10:00:00 2024-01-01", "text"),
        ("2024-01-01T10:00:00 2024-01-01T10:00:00.123456789", "text"),
        ("10:00:00 23:59:59.5", "time"),
        ("10:00:00 24:00:00", "text"),
        ('"" 1', "int64"),
        ('""', "text"),
        ("1 NA", "text"),
    ],
)
def test_the_whole_input_decides_the_type(monkeypatch, block, values, type):
    monkeypatch.setattr(text, "BLOCK_BYTES", block)
    for ordered in (values.split(), values.split()[::-1]):
        assert str(Type.of(table_of(ordered).schema.field("v"))) == type


NUMBERS = st.from_regex(r"-?[0-9]{1,22}(\.[0-9]{1,20})?", fullmatch=True) | st.floats(
    allow_nan=False
).map(repr)


@given(st.lists(NUMBERS, min_size=1, max_size=5), st.sampled_from([4, 2 << 20]))
def test_no_inferred_number_differs_from_its_text(monkeypatch, values, block):
    monkeypatch.setattr(text, "BLOCK_BYTES", block)
    found = [row["v"] for row in table_of(values).to_pylist()]
    assert [Decimal(str(value)) for value in found] == [Decimal(value) for value in values]


def test_a_late_surprise_widens_the_column_in_every_target(target, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1 << 14)
    rows = "id,v\n" + "".join(f"{n},{n}\n" for n in range(50_000)) + "50000,3.7\n"
    assert target.load(rows).rows == 50_001
    found = target.texts()
    assert (len(found), found[-1]) == (50_001, ("50000", "3.7"))


def test_a_stream_gets_no_row_before_the_types_are_final(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 16)
    out = io.StringIO()
    (hr.read(io.StringIO("v\n" + "1\n" * 99 + "x\n")) >> hr.write(out, format="jsonl")).run()
    assert out.getvalue() == '{"v":"1"}\n' * 99 + '{"v":"x"}\n'


def test_an_expression_that_fails_on_the_guess_gets_the_final_type(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 16)
    step = hr.read(io.StringIO("v\n" + "1\n" * 99 + "x\n")) >> hr.where("v = 'x'")
    assert step.run().to_pylist() == [{"v": "x"}]


def test_rows_in_memory():
    @dataclasses.dataclass
    class Order:
        id: int

    class Pair(NamedTuple):
        id: int
        note: str

    def generated():
        row = {}
        for n in range(40_000):
            row["id"] = n
            yield row
        yield from [Order(1), Pair(2, "007"), {"id": 0.5}]

    step = hr.read(generated())
    found = step.run().to_pylist()
    assert [row["id"] for row in found] == [*range(40_000), 1, 2, 0.5]
    assert found[-2]["note"] == "007"
    with pytest.raises(hr.StepError, match="read to its end already"):
        step.run()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"a": 1}, (1, 2)], "row 2: .* has no named fields"),
        ([{"a": 1}, {"a": object()}], "row 2, column 'a'"),
    ],
)
def test_a_row_that_is_none(rows, message):
    with pytest.raises(hr.StepError, match=message):
        hr.read(rows).run()
