"""All the bad values of an array are found in a few passes, and are those that fail alone."""

import random
from datetime import date

import pyarrow as pa
import pytest

from headrace.table import types
from headrace.table.batch import BadRows, Origin, checked
from headrace.table.convert import convert
from headrace.table.declared import Declared

TEXTS = [
    *(None, "", " 7", "x", "3.7", "1e2", "40000", "9" * 19, "-9223372036854775808", "1e999"),
    *("0.1234567890123456789", "yes", "2024-02-29", "2023-02-29", "2024-13-01", "infinity"),
    *("2024-03-31 02:30:00", "2024-10-27T02:30", "2024-01-01 25:00", "2024-01-01 10:00:61"),
    *("2024-01-01 10:00:00.1234567", "2024-01-01 10:00Z", "10:00", "24:00", "31/01/2024"),
    *("{", "[1]", r"\x0", r"\x00", "0" * 32),
]
TYPES = [
    *("integer", "int16", "decimal(5,2)", "double", "float32", "boolean", "date", "time"),
    *("timestamp", "timestamptz", "timestamptz('Europe/Berlin')", "date('%d/%m/%Y')"),
    *("json", "uuid", "bytes"),
]


def refusals(change, values):
    try:
        checked(change, values, "v", Origin("row", 0))
    except BadRows as error:
        return [(int(one.place.split()[1]), one.reason) for one in error.each()]
    return []


@pytest.mark.parametrize("name", TYPES)
def test_text_is_refused_together_as_it_is_alone(name):
    calls = []

    def change(values):
        calls.append(len(values))
        return Declared.named(name).convert(values, types.TEXT)

    alone = {text: refusals(change, pa.array([text], pa.string())) for text in TEXTS}
    texts = random.Random(1).choices(TEXTS, k=600)
    calls.clear()
    expected = [(index, why) for index, text in enumerate(texts) for _, why in alone[text]]
    assert refusals(change, pa.array(texts)) == expected
    assert len(calls) < 20


def test_every_day_of_the_calendar_passes_beside_a_bad_one():
    years = (1900, 2000, 2023, 2024)
    days = [f"{y}-{m:02}-{d:02}" for y in years for m in range(14) for d in range(33)]
    real = {
        date.fromordinal(day).isoformat()
        for year in years
        for day in range(date(year, 1, 1).toordinal(), date(year + 1, 1, 1).toordinal())
    }
    found = refusals(lambda values: convert(values, types.TEXT, types.DATE), pa.array(days))
    assert [index for index, _ in found] == [n for n, day in enumerate(days) if day not in real]


def test_elements_are_not_taken_for_rows():
    lists = pa.array([["1", "x"], []])
    target = types.Type(pa.list_(pa.int64()))
    found = refusals(lambda values: convert(values, types.Type(lists.type), target), lists)
    assert found == [(0, "is not a number")]


def test_integers_beyond_a_narrower_type():
    numbers, target = pa.array([255, 256, None, -1, 0]), types.Type(pa.uint8())
    found = refusals(lambda values: convert(values, types.INTEGER, target), numbers)
    assert [index for index, _ in found] == [1, 3]
