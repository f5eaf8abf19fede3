"""The ways that MySQL changes a value, on its way out and on both ways in."""

import csv
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import headrace as hr
from headrace.connectors.databases.mysql import MySql, bulk, wire
from headrace.connectors.location import Location
from headrace.testing.targets import fails

# For each type: two values in SQL, and the first as it is read.
TYPES = {
    "tinyint(1)": ("5", "-128", 5),
    "mediumint": ("-8388608", "8388607", -8388608),
    "int(5) unsigned zerofill": ("7", "4294967295", 7),
    "bigint unsigned": ("18446744073709551615", "0", 2**64 - 1),
    "decimal(20,3)": ("12345678901234567.891", "-0.001", Decimal("12345678901234567.891")),
    "decimal(65,30)": (f"{'9' * 35}.{'1' * 30}", "0", f"{'9' * 35}.{'1' * 30}"),
    "float": ("16777215", "3.4028234e38", 16777215.0),
    "double": ("0.30000000000000004e0", "5e-324", 0.30000000000000004),
    "bit(10)": ("b'1000000001'", "0", 513),
    "bit(64)": ("18446744073709551615", "1", 2**64 - 1),
    "year": ("0", "2155", 0),
    "date": ("'0001-01-01'", "'9999-12-31'", date(1, 1, 1)),
    "time(3)": ("'23:59:59.999'", "'00:00'", time(23, 59, 59, 999000)),
    "time(1)": ("'-838:59:58.5'", "'24:00'", "-838:59:58.5"),
    "datetime": ("'1969-12-31 23:59:59'", "'2024-02-29'", datetime(1969, 12, 31, 23, 59, 59)),
    "timestamp(6) NULL": (
        "'2024-03-31 01:30:00.000001'",
        "'1970-01-01 00:00:01'",
        datetime(2024, 3, 31, 1, 30, 0, 1, UTC),
    ),
    "char(5)": ("'größe'", "''", "größe"),
    "text CHARACTER SET utf8mb4": (r"'😀 \\ '' ),( NULL'", "'NULL'", "😀 \\ ' ),( NULL"),
    "binary(2)": ("x'00ff'", "x'5c27'", b"\0\xff"),
    "blob": ("''", "repeat(x'ff', 300)", b""),
    r"enum('a''b','c\\d','1')": (r"'c\\d'", "3", "c\\d"),
    "enum('😀','x') CHARACTER SET utf8mb4": ("'😀'", "'x'", "😀"),
    "set('a','b')": ("'b,a'", "''", "a,b"),
    "json": ("""'{"a": [1, null]}'""", "'null'", '{"a": [1, null]}'),
    "point": ("point(1, 2)", "point(0, 0)", bytes.fromhex(f"{0:08}0101{0:018}f03f{0:014}40")),
}


@pytest.fixture(params=["load data", "insert"])
def road(request, setting, monkeypatch):
    """Rows go in by one of them, however few they are."""
    setting("local_infile", int(request.param == "load data"))
    monkeypatch.setattr(bulk, "_FEW_BYTES", 0)
    loads, load_data = [], wire.load_data
    monkeypatch.setattr(wire, "load_data", lambda *a: loads.append(load_data(*a)) or loads[-1])
    return request.param, loads


@pytest.fixture
def every_type(mysql):
    columns = ", ".join(f"c{n} {declared}" for n, declared in enumerate(TYPES))
    rows = [*(", ".join(values[n] for values in TYPES.values()) for n in (0, 1))]
    rows.append(", ".join(["NULL"] * len(TYPES)))
    values = ", ".join(f"({n}, {row})" for n, row in enumerate(rows))
    mysql.sql(f"CREATE TABLE t (id int PRIMARY KEY, {columns})", f"INSERT INTO t VALUES {values}")
    return mysql


def test_each_type_is_read_exactly(every_type):
    first, _, nulls = every_type.read_back()
    assert list(first.values())[1:] == [values[2] for values in TYPES.values()]
    assert set(list(nulls.values())[1:]) == {None}


def test_each_type_is_written_exactly(every_type, make_target, road):
    new, like = make_target("mysql"), every_type.table("same")
    every_type.sql("CREATE TABLE same LIKE t")
    for target in (new, like):
        target.load(every_type.source(), key="id")
        assert target.rows() == every_type.rows()
        assert target.read_back() == every_type.read_back()
    assert road[1] == [(3, 0)] * 2 * (road[0] == "load data")
    declared = [
        [c.declared for c in hr.connect(t.location).describe("t").columns]
        for t in (new, every_type)
    ]
    assert [theirs[:8] for ours, theirs in zip(*declared, strict=True) if ours != theirs] == [
        "enum('?'"
    ]


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
def test_each_type_syncs_and_verifies(every_type, make_target, kind):
    places = every_type.location, make_target(kind).location
    assert hr.sync(*places).run().rows == 3
    assert hr.verify(*places).run().is_equal
    every_type.sql("UPDATE t SET c6 = 16777214 WHERE id = 0")  # the same in six digits
    assert hr.sync(*places).run().rows == 1
    assert hr.verify(*places).run().is_equal


def test_a_rows_hash_tells_the_values_of_each_type_apart(every_type):
    with MySql().reader(Location.of(every_type.location), 1, hr.Context()) as reader:
        hashes = (reader.row_hash([f"c{n}"], "t") for n in range(len(TYPES)))
        counts = ", ".join(f"count(DISTINCT {one})" for one in hashes)
        assert reader.rows(f"SELECT {counts} FROM t") == [(3,) * len(TYPES)]


@settings(max_examples=15)
@given(st.lists(st.none() | st.text("\\',()\0\n\r\t\x1a\"NULxé😀 ") | st.just("NULL"), min_size=1))
def test_any_text_and_bytes_arrive(mysql, road, texts):
    rows = {"id": range(len(texts)), "text": pa.array(texts, pa.string())}
    rows = pa.table(rows | {"raw": rows["text"].cast(pa.binary())})
    mysql.load(rows, mode="replace")
    assert mysql.rows() == mysql.read_back() == rows.to_pylist()
    assert all(warnings == 0 for _, warnings in road[1])


def test_a_row_of_several_packets(mysql):
    # The second row fills its packet to the last byte, so an empty one follows.
    sizes = [300, 2**24 - 1 - 2 - 4, 70_000, 2**24 + 5, 0]
    mysql.sql(
        "CREATE TABLE t (v longblob)", *(f"INSERT INTO t SELECT repeat('a', {n})" for n in sizes)
    )
    assert [row["v"] for row in mysql.read_back()] == [b"a" * size for size in sizes]


def test_a_row_too_long_for_the_server_is_named(mysql, setting):
    setting("local_infile", 0)
    setting("max_allowed_packet", 65_536)
    mysql.load([{"v": "a" * 40_000}] * 3)
    with fails("row 2: .*max_allowed_packet of 65,536"):
        mysql.load([{"v": "a"}, {"v": "a" * 70_000}], mode="append")
    assert len(mysql.rows()) == 3


CHANGED_SILENTLY = [
    ("enum('a','b')", "A", "is not spelled as"),
    ("enum('a','b')", "1", "is not spelled as"),
    ("set('a','b')", "b,a", "is not spelled as"),
    ("char(3)", "a ", "would lose the space"),
    ("varchar(2)", "ab ", "is longer than 2"),
    ("tinytext", "a" * 255 + " ", "is longer than 255"),
    ("binary(3)", b"a", "would be padded"),
    ("year", 69, "is out of range"),
    ("bit(2)", 4, "is out of range"),
    ("mediumint", 2**23, "is out of range"),
    ("int unsigned", -1, "is out of range"),
    ("float", 0.123456789, "would be rounded"),
    ("double(6,2)", 1.239, "would be rounded"),
    ("double", float("inf"), "is not finite"),
    ("decimal(60,2)", Decimal("1.239"), "would be rounded"),
    ("datetime", datetime(2024, 1, 1, 0, 0, 0, 500000), "would be rounded"),
    ("time", "25:00:00.5", "would be rounded"),
    ("time", "1112", "is not written as"),
]
ONLY_WARNED_OF = [
    ("varchar(9) CHARACTER SET latin1", "😀", "Incorrect string"),
    ("timestamp NULL", datetime(1950, 1, 1, tzinfo=UTC), "Incorrect datetime"),
    ("decimal(5,2) unsigned", -1, "Out of range"),
    ("time", "839:00:00", "Incorrect time"),
    ("int CHECK (v < 5)", 5, "(?i:constraint)"),
    ("int, FOREIGN KEY (v) REFERENCES t (id)", 99, "foreign key"),
]


def test_no_value_is_changed_on_its_way_in(mysql, road):
    for declared, value, reason in [*CHANGED_SILENTLY, *ONLY_WARNED_OF]:
        mysql.sql("DROP TABLE IF EXISTS t", f"CREATE TABLE t (id int PRIMARY KEY, v {declared})")
        with fails(f"row 2\\b.*{reason}"):
            mysql.load([{"id": 1, "v": None}, {"id": 2, "v": value}, {"id": 3, "v": None}])
        assert mysql.rows() == []


def test_no_row_is_skipped_or_filled_in(mysql, road):
    mysql.sql("CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, v int NOT NULL)")
    with fails("line 4: .*Duplicate entry '1'"):
        mysql.load("id,v\n1,1\n2,2\n1,3\n")
    with fails("line 2, column 'v'.*doesn't have a default"):
        mysql.load("id\n1\n")
    mysql.load("id,v\n0,0\n")
    assert mysql.texts() == [("0", "0")]


def test_refused_rows_are_kept_and_the_others_load(mysql, road):
    mysql.sql("CREATE TABLE t (id int PRIMARY KEY, v varchar(5) CHECK (v <> 'bad'))")
    Path("a.csv").write_text("id,v\n1,a\n1,b\n2,bad\n3,😀\n4,too long\n5,e\n")
    loaded = (hr.read("a.csv") >> mysql.sink()).run(rejects="bad.csv")
    assert (loaded.rows, loaded.rejected, mysql.texts()) == (2, 4, [("1", "a"), ("5", "e")])


def test_the_json_type_rounds_no_number(mysql):
    mysql.sql("CREATE TABLE t (v json)")
    document = {"n": Decimal("12345678901234567.891")}
    if "json_valid" in mysql.definition():  # MariaDB keeps it as text
        mysql.load([{"v": document}])
        assert "12345678901234567.891" in mysql.rows()[0]["v"]
    else:
        with fails("holds 12345678901234567.891, which would be rounded"):
            mysql.load([{"v": document}])


@pytest.fixture
def zero_dates(mysql):
    mysql.sql(
        "SET sql_mode = 'ALLOW_INVALID_DATES'",
        "CREATE TABLE t (id int PRIMARY KEY, day date NOT NULL, moment datetime)",
        """INSERT INTO t VALUES (1, '2024-02-29', NULL), (2, '0000-00-00', '0000-00-00'),
        (3, '2023-02-29', NULL), (4, '2024-01-01', '2024-00-05 10:00')""",
    )
    return mysql


def test_a_zero_date_is_a_bad_row(zero_dates):
    with fails("row 2, column 'day': '0000-00-00' is not a day of the calendar.*zero_dates=null"):
        zero_dates.read_back()
    loaded = (zero_dates.source() >> hr.write("t.csv")).run(rejects="bad.csv")
    assert loaded.rows == 1
    with Path("bad.csv").open() as file:
        assert [(row["day"], row["moment"]) for row in csv.DictReader(file)] == [
            ("0000-00-00", "0000-00-00 00:00:00"),
            ("2023-02-29", ""),
            ("2024-01-01", "2024-00-05 10:00:00"),
        ]


def test_zero_dates_can_be_null_and_are_counted(zero_dates, postgres, caplog):
    places = f"{zero_dates.location}&zero_dates=null", postgres.location
    with caplog.at_level("INFO"):
        hr.sync(*places).run()
    assert "4 zero dates were read as null" in caplog.text
    assert postgres.sql("SELECT count(day), count(moment) FROM t") == [(2, 0)]
    assert hr.verify(*places).run().is_equal


def test_a_late_value_that_its_type_has_no_room_for(mysql, monkeypatch):
    monkeypatch.setattr(wire, "_BLOCK_BYTES", 1)
    monkeypatch.setattr(wire, "_PIECE_BYTES", 16)
    mysql.load([{"id": n, "flag": True, "clock": time(1)} for n in range(9)], key="id")
    mysql.sql("UPDATE t SET flag = 5, clock = '25:00' WHERE id = 8")
    (mysql.source() >> hr.write("t.csv")).run()
    assert Path("t.csv").read_text().splitlines()[-2:] == ["7,1,01:00:00", "8,5,25:00:00"]


def test_computed_bits_are_refused_since_they_may_come_as_digits(mysql):
    mysql.sql("CREATE TABLE t (b bit(8))", "INSERT INTO t VALUES (5)")
    with fails("computes the bits of 'v'. Add 0"):
        hr.read(mysql.location, query="SELECT (SELECT b FROM t) AS v").run()


def test_a_table_of_many_texts(mysql):
    rows = [{f"c{n}": "text" for n in range(300)}]
    mysql.load(rows)
    assert mysql.read_back() == rows


def test_a_sum_is_a_decimal(mysql):
    mysql.load("v\n1.25\n2.50\n")
    query = hr.read(mysql.location, query="SELECT sum(v) AS total, count(*) AS n FROM t")
    assert (query >> hr.where("total > 1")).run().to_pylist() == [
        {"total": Decimal("3.75"), "n": 2}
    ]
