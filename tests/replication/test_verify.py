import sqlite3
from contextlib import closing
from datetime import datetime
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import pytest

import headrace as hr
from headrace.connectors.handle import connect, execute
from headrace.replication import difference
from headrace.replication.steps import sync, verify

pytestmark = pytest.mark.crossed


def test_verify_lists_keys_and_repair_mends_only_those(pair):
    pair.sql("CREATE TABLE t (a int, b text, v text, PRIMARY KEY (a, b))")
    pair.sql("INSERT INTO t VALUES " + ", ".join(f"({n}, 'x', 'v')" for n in range(200)))
    pair.sync()
    pair.sql(
        "DELETE FROM t WHERE a = 1",
        "UPDATE t SET v = NULL WHERE a = 2",
        "INSERT INTO t VALUES (2, 'y', 'new')",
    )
    found = pair.differences()["t"]
    keys = {kind: [(int(key["a"]), key["b"]) for key in keys] for kind, keys in found.keys.items()}
    assert keys == {"missing": [(2, "y")], "extra": [(1, "x")], "changed": [(2, "x")]}
    stamps = "SELECT a, b, xmin::text FROM t WHERE a > 2 ORDER BY 1"
    before = pair.replica().kind == "postgres" and pair.target.sql(stamps)
    assert pair.verify(repair=True).tables[0].repaired
    assert not before or pair.target.sql(stamps) == before
    pair.assert_equal()
    assert pair.counts() == (0, 0, 0)


@pytest.mark.parametrize("target", ["postgres", "sqlite", "duckdb"])
@pytest.mark.parametrize(
    "tampering",
    [
        "s = ''",
        "s = 'None'",
        "code = '1.0'",
        "code = '1 '",
        "n = n + 1",
        "price = 1.51",
        "f = 0.30000000000000004",
        "moment = '2024-01-01 10:00:00.000001'",
        "flag = false",
        """doc = '{"a": "1"}'""",
        "span = '31 days'",
        "s = code, code = s",
    ],
)
def test_the_smallest_difference_is_found(make_pair, target, tampering):
    pair = make_pair("postgres", target)
    pair.sql(
        """CREATE TABLE t AS SELECT 1 id, NULL::text s, '1' code, 9007199254740992 n, 1.50 price,
        0.3::float8 f, timestamp '2024-01-01 10:00' moment, true flag, '{"a": 1}'::jsonb doc,
        interval '1 month' span; ALTER TABLE t ADD PRIMARY KEY (id)"""
    )
    pair.sync()
    assert pair.verify().is_equal
    pair.target.sql(f"UPDATE t SET {tampering}")
    assert pair.differences()["t"].changed == 1


@pytest.mark.parametrize("kind", ["postgres", "sqlite", "duckdb"])
def test_between_like_databases_few_rows_leave_them(make_pair, kind, monkeypatch):
    pair = make_pair(kind, kind)
    pair.source.load([{"id": n, "v": n} for n in range(20_000)], key="id")
    pair.sync()
    pair.target.sql("UPDATE t SET v = 0 WHERE id = 77")
    fetched, compare = [], difference.compare
    monkeypatch.setattr(
        difference, "compare", lambda *a: fetched.append(compare(*a)) or fetched[-1]
    )
    assert pair.differences()["t"].keys["changed"] == [{"id": 77}]
    assert fetched[0].source_rows < 100


def test_a_missing_table_or_column_is_a_difference_and_can_be_repaired(pair):
    pair.sql("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    assert pair.differences()["t"].missing == 1
    pair.verify(repair=True)
    pair.sql("ALTER TABLE t ADD COLUMN note text")
    assert pair.differences()["t"].absent == ["note"]
    pair.verify(repair=True)
    pair.assert_equal()


def test_a_key_that_the_target_repeats(make_pair):
    pair = make_pair("sqlite", "postgres")
    pair.source.load("id\n1\n", key="id")
    pair.target.load("id\n1\n1\n")
    pair.verify(repair=True)
    pair.assert_equal()


@pytest.mark.parametrize(
    "order", [("postgres", "duckdb", "sqlite"), ("duckdb", "postgres", "postgres")]
)
def test_chinook_syncs_and_verifies_between_all_engines(data, make_target, order):
    original = data / "chinook" / "Chinook_Sqlite.sqlite"
    places = [str(original), *(make_target(kind).location for kind in order), "last.sqlite"]
    for source, target in pairwise(places):
        assert sync(source, target).run().rows == 15_607
        assert sync(source, target).run().rows == 0
        assert verify(source, target).run().is_equal
    assert verify(places[0], places[-1]).run().is_equal
    with (
        closing(sqlite3.connect("last.sqlite")) as last,
        closing(sqlite3.connect(original)) as first,
    ):
        for (name,) in first.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
            everything = f"SELECT * FROM {name} ORDER BY 1, 2"
            assert last.execute(everything).fetchall() == first.execute(everything).fetchall()


def test_connect(database):
    Path("a.sql").write_text(
        "BEGIN; CREATE TABLE t (id int PRIMARY KEY, price numeric(5,2), moment timestamp);"
        "-- a ; here\n"
        "INSERT INTO t VALUES (1, 9.5, '2024-01-01 10:00:00'), ($id, 10.25, NULL); COMMIT;"
    )
    with connect(database.location) as shop:
        assert shop.execute(Path("a.sql"), id=2) == []
        assert (shop.tables(), shop.count("T"), shop.describe("t").key) == (["t"], 2, ["id"])
        assert [str(c.type) for c in shop.describe("t").columns][1:] == [
            "decimal(5,2)",
            "timestamp",
        ]
        assert (shop.max("t", "price"), shop.max("t", "moment")) == (
            Decimal("10.25"),
            datetime(2024, 1, 1, 10),
        )
        assert shop.execute("SELECT ';'; SELECT $v", v="it's") == [("it's",)]
        with pytest.raises(hr.HeadraceError):
            shop.execute("DELETE FROM t; SELECT * FROM missing")
        copy = hr.read(shop, table="t") >> hr.write(shop, table="copy", lock_timeout=5)
        assert (copy >> execute(shop, "SELECT count(*) FROM copy")).run() == [(2,)]
        assert sync(shop, "other.sqlite", tables="t").run().rows == 2


@pytest.mark.parametrize("target", ["csv", "parquet", "sqlite", "duckdb"])
def test_arrays_of_one_and_of_more_dimensions_are_no_difference(make_pair, target):
    pair = make_pair("postgres", target)
    pair.sql(
        "CREATE TABLE t (id int PRIMARY KEY, n int[], s text[], d timestamptz[], b bool[])",
        """INSERT INTO t VALUES (1, '{1,NULL}', '{"a b",NULL,"NULL","\\"",1}', NULL, '{t}')""",
        "INSERT INTO t VALUES (2, '{}', '{}', NULL, '{}')",
    )
    for change in [
        "SELECT 1",
        "INSERT INTO t VALUES (3, '{{1},{2}}', '{{a},{b}}', '{{2024-01-02}}', '[0:0]={f}')",
        "INSERT INTO t VALUES (4, '{4}', '{d}', '{2024-01-04}', '{f}')",
        "DELETE FROM t WHERE id = 3",
    ]:
        pair.sql(change)
        pair.sync()
        assert pair.verify().is_equal
    pair.sql("UPDATE t SET n = '{{4}}' WHERE id = 4")
    assert pair.differences()["t"].keys["changed"] == [{"id": 4}]
