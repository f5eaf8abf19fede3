"""The ways that a value changes on its way into a target."""

import json
import math
import uuid
from datetime import UTC, datetime, time
from decimal import Decimal
from itertools import count
from time import tzset
from typing import Any

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import headrace as hr
from headrace.testing.targets import Row, Target, fails, numbered, values_of

# Text that cannot be taken for a number or a date, which formats without types would then infer.
_TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0")).map("x{}".format)
_COLUMNS: dict[str, tuple[pa.DataType, st.SearchStrategy[Any]]] = {
    "integer": (pa.int64(), st.integers(-(2**63), 2**63 - 1)),
    "decimal": (pa.decimal128(30, 4), st.decimals(-(10**25), 10**25, places=4)),
    "double": (pa.float64(), st.floats(allow_nan=False, allow_infinity=False)),
    "flag": (pa.bool_(), st.booleans()),
    "text": (pa.string(), _TEXT),
    "day": (pa.date32(), st.dates()),
    "clock": (pa.time64("us"), st.times()),
    "local": (pa.timestamp("us"), st.datetimes()),
    "zoned": (pa.timestamp("us", "UTC"), st.datetimes(timezones=st.just(UTC))),
}
_ROWS = st.lists(
    st.fixed_dictionaries({n: st.none() | s for n, (_, s) in _COLUMNS.items()}),
    min_size=1,
    max_size=8,
)
_examples = count()


class ValueTests:
    @pytest.mark.parametrize(
        "numbers",
        [
            ["12345678901234567.891", "1.500"],
            ["9007199254740993", None],
            ["-9223372036854775808", "9223372036854775807"],
            ["0.1", "1e-300", "1.7976931348623157e+308"],
            ["1234567890123456789012345678901234567890.5"],
        ],
    )
    def test_no_number_goes_through_a_float(
        self, target: Target, numbers: list[str | None]
    ) -> None:
        target.load("id,v\n" + "".join(f"{n},{v or ''}\n" for n, v in enumerate(numbers)))
        expected = [v and Decimal(v) for v in numbers]
        assert [v and Decimal(v) for _, v in target.texts()] == expected
        assert [v and Decimal(str(v)) for v in values_of(target)] == expected

    def test_the_largest_unsigned_integer(self, target: Target) -> None:
        target.load(pa.table({"id": [1], "v": pa.array([2**64 - 1], pa.uint64())}))
        assert target.texts() == [("1", "18446744073709551615")]

    def test_nan_and_infinity_are_kept_or_named(self, target: Target) -> None:
        rows = numbered([math.nan, math.inf, -math.inf, None, 1.5])
        if target.can.hold_nan:
            target.load(rows)
            found = [v and str(float(v)) for v in values_of(target)]
            assert found == ["nan", "inf", "-inf", None, "1.5"]
        else:
            with fails("row 1, column 'v'"):
                target.load(rows)

    def test_nul_in_text_is_kept_or_named(self, target: Target) -> None:
        rows = numbered(["fine", "a\0b"])
        if target.can.hold_nul:
            target.load(rows)
            assert values_of(target) == ["fine", "a\0b"]
        else:
            with fails(r"row 2, column 'v': 'a\\x00b' .*NUL"):
                target.load(rows)

    def test_nanoseconds_are_kept_or_named(self, target: Target) -> None:
        rows = pa.table({"id": [1], "v": pa.array([1_000_000_001], pa.timestamp("ns"))})
        if target.can.hold_nanoseconds:
            target.load(rows)
            held = target.source() if target.can.read else hr.read(target.rows())
            [row] = (held >> hr.cast(v="text")).run().to_pylist()
            assert row["v"].endswith("00:00:01.000000001")
        else:
            with fails(r"'1970-01-01 00:00:01.000000001' .* rounded"):
                target.load(rows)

    @pytest.mark.parametrize("key", [(), "id"])
    def test_five_kinds_of_nothing_stay_apart(self, target: Target, key: object) -> None:
        target.needs(*["merge"] * bool(key))
        values = ["", "NA", "None", r"\N", None]
        target.load(numbered(values), key=key)
        assert values_of(target) == values

    def test_nested_values_arrive_whole(self, target: Target) -> None:
        value = {"tags": ["a", None], "price": Decimal("1.10"), "n": 2**70, "in": {'"': "\n"}}
        target.load(numbered([value, None]))
        first, second = values_of(target)
        found = json.loads(first, parse_float=Decimal) if isinstance(first, str) else first
        assert (found, second) == (value, None)

    def test_the_local_time_zone_changes_nothing(self, target: Target) -> None:
        moment = datetime(2024, 3, 31, 2, 30)  # which Berlin's clocks skipped
        try:
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("TZ", "Europe/Berlin")
                tzset()
                target.load(f"id,zoned,local\n1,{moment}+02,{moment}\n")
        finally:
            tzset()
        zoned = moment.replace(hour=0, tzinfo=UTC)
        assert target.read_back() == [{"id": 1, "zoned": zoned, "local": moment}]

    @settings(
        max_examples=30,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(rows=_ROWS, keyed=st.booleans())
    def test_any_rows_come_back_equal(self, target: Target, rows: list[Row], keyed: bool) -> None:
        # All examples share one target, where the rows of earlier ones may have to stay.
        example = next(_examples)
        rows = [{"id": example * 10 + n, **row} for n, row in enumerate(rows)]
        schema = pa.schema(
            {"id": pa.int64()} | {name: type for name, (type, _) in _COLUMNS.items()}
        )
        mode = "replace" if target.can.replace else target.can.modes[0]
        key = "id" if mode == "merge" or (keyed and target.can.merge and mode == "replace") else ()
        target.load(pa.Table.from_pylist(rows, schema), mode=mode, key=key)
        found = [
            row for row in target.read_back() if mode == "replace" or row["id"] // 10 == example
        ]
        for row in found:
            # A format without types holds the number, not whether it was a float.
            row["double"] = None if row["double"] is None else float(row["double"])
        assert sorted(found, key=lambda row: row["id"]) == rows

    def test_python_values_keep_their_types(self, target: Target) -> None:
        row = {"id": 1, "u": uuid.UUID(int=5), "at": time(1, 2, 3, 4), "raw": b"\x00\xff"}
        target.load([row])
        raw = row["raw"] if target.can.type_bytes else r"\x00ff"
        assert target.read_back() == [row | {"u": str(row["u"]), "raw": raw}]
