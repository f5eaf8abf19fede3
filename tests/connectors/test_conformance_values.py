"""The ways that a value changes on its way, tried on every connector."""

import json
import math
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import headrace as hr


def column(target, name="v"):
    return [row[name] for row in sorted(target.read_back(), key=lambda row: row["id"])]


def numbered(values):
    return [{"id": n, "v": value} for n, value in enumerate(values)]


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
def test_no_number_goes_through_a_float(target, numbers):
    target.load("id,v\n" + "".join(f"{n},{v or ''}\n" for n, v in enumerate(numbers)))
    expected = [v and Decimal(v) for v in numbers]
    assert [v and Decimal(v) for _, v in target.texts()] == expected
    assert [v and Decimal(str(v)) for v in column(target)] == expected


def test_the_largest_unsigned_integer(target):
    target.load(pa.table({"id": [1], "v": pa.array([2**64 - 1], pa.uint64())}))
    assert target.texts() == [("1", "18446744073709551615")]


def test_nan_and_infinity_are_not_null(target):
    target.load(numbered([math.nan, math.inf, -math.inf, None, 1.5]))
    assert [v and str(float(v)) for v in column(target)] == ["nan", "inf", "-inf", None, "1.5"]


@pytest.mark.parametrize("declared", ["numeric", "numeric(30,3)"])
def test_numeric_nan_is_exact(postgres, target, declared):
    postgres.sql(
        f"CREATE TABLE t (id int, v {declared})",
        "INSERT INTO t VALUES (1, 12345678901234567.891), (2, 'NaN'), (3, NULL)",
    )
    target.load(postgres.source() >> hr.where("id > 0"))
    assert target.texts() == [("1", "12345678901234567.891"), ("2", "NaN"), ("3", None)]


def test_values_out_of_range_are_kept(postgres, target, make_target):
    create = "CREATE TABLE t (id int, a date, b date, c time, d timestamptz)"
    postgres.sql(
        create,
        "INSERT INTO t SELECT n, '2024-01-01', '2024-01-01', '10:00', '2024-01-01 00:00+00' "
        "FROM generate_series(1, 3) n",
        "INSERT INTO t VALUES (4, 'infinity', '0044-03-15 BC', '24:00', '-infinity')",
    )
    target.load(postgres.source() >> hr.where("id = 4"))
    [row] = target.read_back()
    bc = "0044-03-15 (BC)" if target.kind == "duckdb" else "0044-03-15 BC"
    assert row == {"id": 4, "a": "infinity", "b": bc, "c": "24:00:00", "d": "-infinity"}


def test_a_value_out_of_range_is_a_bad_row_for_a_column_that_cannot_hold_it(postgres, make_target):
    parquet = make_target("parquet")
    parquet.load([{"v": date(2024, 1, 1)}])
    with pytest.raises(hr.StepError, match=r"row 1, column 'v': 'infinity' is outside the years"):
        parquet.load(hr.read(postgres.location, query="SELECT 'infinity'::date v"), mode="append")


def test_nul_in_text_is_kept_or_named(target):
    if target.kind == "postgres":
        with pytest.raises(hr.StepError, match=r"row 2, column 'v': 'a\\x00b' .* NUL"):
            target.load(numbered(["fine", "a\0b"]))
    else:
        target.load(numbered(["fine", "a\0b"]))
        assert column(target) == ["fine", "a\0b"]


@pytest.mark.parametrize("keyed", [{}, {"key": "id"}])
def test_five_kinds_of_nothing_stay_apart(target, keyed):
    values = ["", "NA", "None", r"\N", None]
    target.load(numbered(values), **keyed)
    assert column(target) == values


RICH = """CREATE TYPE mood AS ENUM ('sad', 'a "b"');
    CREATE TABLE t (id int, ids uuid[], moods mood[], grid int[], doc jsonb, span interval,
                    ip inet, cost money, bits bit(3), period daterange,
                    blob bytea, at timetz, m mood)"""
RICH_ROWS = """INSERT INTO t VALUES
    (1, '{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11,NULL}', ARRAY['sad', 'a "b"']::mood[],
     '{{1,2},{3,4}}',
     '{"a": [1.10, null]}', '1 mon -2 days +03:00:00.5', '10.0.0.1', 12.34, '101',
     '[2024-01-01,2024-02-01)', '\\x00ff', '10:00+05:30', 'sad'),
    (2, '{}', NULL, '[0:1]={5,6}', 'null', '-1 year', NULL, NULL, NULL, 'empty', '', NULL, NULL),
    (3, NULL, '{}', NULL, NULL, NULL, '::1/64', -1, '000', NULL, NULL, '00:00-12', 'a "b"')"""


def test_rich_types_are_equal_after_a_round_trip(postgres, target, make_target):
    back = make_target("postgres")
    postgres.sql(RICH, RICH_ROWS)
    back.sql(RICH)
    target.load(postgres.source() >> hr.where("id > 0"))
    back.load(target.source())
    everything = "SELECT t::text FROM t ORDER BY id"
    if target.kind == "jsonl":  # the one format with a single null for both
        postgres.sql("UPDATE t SET doc = NULL WHERE doc = 'null'")
    assert back.sql(everything) == postgres.sql(everything)


def test_nested_values_arrive_whole(target):
    value = {"tags": ["a", None], "price": Decimal("1.10"), "n": 2**70, "in": {'"': "\n"}}
    target.load(numbered([value, None]))
    first, second = column(target)
    found = first if target.kind == "jsonl" else json.loads(first, parse_float=Decimal)
    assert (found, second) == (value, None)


def test_nanoseconds_are_kept_or_named(target):
    rows = pa.table({"id": [1], "v": pa.array([1_000_000_001], pa.timestamp("ns"))})
    if target.kind == "postgres":
        with pytest.raises(hr.StepError, match=r"'1970-01-01 00:00:01.000000001' .* rounded"):
            target.load(rows)
    else:
        target.load(rows)
        [row] = (target.source() >> hr.cast(v="text")).run().to_pylist()
        assert row["v"].endswith("00:00:01.000000001")


def test_the_time_zone_of_the_machine_changes_nothing(target, cli, tmp_path):
    (tmp_path / "a.csv").write_text(
        "id,zoned,local\n1,2024-03-31 02:30:00+02,2024-03-31 02:30:00\n"
    )
    table = ["--table", "t"] if target.options else []
    outputs = []
    for zone in ("Europe/Berlin", "Pacific/Chatham"):
        where = ["--where", "hour(zoned) = 0"]
        cli(
            "copy",
            "a.csv",
            target.location,
            *table,
            *where,
            "--mode",
            "replace",
            TZ=zone,
            PGTZ=zone,
        )
        outputs.append(cli("copy", target.location, "-", *table, TZ=zone, PGTZ=zone).stdout)
    assert outputs[0] == outputs[1]
    moment = datetime(2024, 3, 31, 2, 30)
    assert target.read_back() == [
        {"id": 1, "zoned": moment.replace(hour=0, tzinfo=UTC), "local": moment}
    ]


def test_a_zone_is_neither_dropped_nor_guessed(database):
    database.sql("CREATE TABLE t (zoned timestamptz, local timestamp)")
    with pytest.raises(hr.StepError, match=r"column 'zoned'.* has no time zone"):
        database.load("zoned\n2024-01-01 10:00:00\n")
    if database.kind != "sqlite":  # which keeps the zone
        with pytest.raises(hr.StepError, match=r"column 'local'.* would lose its time zone"):
            database.load("local\n2024-01-01 10:00:00+02\n")


# Text that cannot be taken for a number or a date, which formats without types would then infer.
TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0")).map("x{}".format)
COLUMNS = {
    "integer": (pa.int64(), st.integers(-(2**63), 2**63 - 1)),
    "decimal": (pa.decimal128(30, 4), st.decimals(-(10**25), 10**25, places=4)),
    "double": (pa.float64(), st.floats(allow_nan=False, allow_infinity=False)),
    "flag": (pa.bool_(), st.booleans()),
    "text": (pa.string(), TEXT),
    "day": (pa.date32(), st.dates()),
    "clock": (pa.time64("us"), st.times()),
    "local": (pa.timestamp("us"), st.datetimes()),
    "zoned": (pa.timestamp("us", "UTC"), st.datetimes(timezones=st.just(UTC))),
}
ROWS = st.lists(
    st.fixed_dictionaries({n: st.none() | s for n, (_, s) in COLUMNS.items()}),
    min_size=1,
    max_size=8,
)


@settings(max_examples=30)
@given(ROWS, st.booleans())
def test_any_rows_come_back_equal(target, rows, keyed):
    rows = [{"id": n, **row} for n, row in enumerate(rows)]
    schema = pa.schema([("id", pa.int64()), *((name, type) for name, (type, _) in COLUMNS.items())])
    target.load(pa.Table.from_pylist(rows, schema), mode="replace", key="id" if keyed else ())
    found = sorted(target.read_back(), key=lambda row: row["id"])
    for row in found:
        # A format without types holds the number, not whether it was a float.
        row["double"] = None if row["double"] is None else float(row["double"])
    assert found == rows


def test_python_values_keep_their_types(target):
    row = {"id": 1, "u": uuid.UUID(int=5), "at": time(1, 2, 3, 4), "raw": b"\x00\xff"}
    target.load([row])
    raw = r"\x00ff" if target.kind in ("csv", "jsonl") else row["raw"]
    assert target.read_back() == [row | {"u": str(row["u"]), "raw": raw}]
