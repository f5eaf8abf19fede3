"""What all databases do as sources, and what SQLite and DuckDB do in their own way."""

import random
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import date, datetime
from pathlib import Path

import duckdb
import pytest

import headrace as hr
from headrace.connectors.databases.duckdb import memory


def test_a_query_with_bound_inputs(database):
    database.load("id,name\n1,a\n2,it's\n3,$least\n")
    query = (
        "SELECT id FROM t WHERE id > $least AND name IN ($name, '$least') ORDER BY id DESC; -- $no"
    )
    step = hr.read(database.location, query=query)
    assert step.run(inputs={"least": 1, "name": "it's"}).to_pylist() == [{"id": 3}, {"id": 2}]
    assert step.run(inputs={"least": 0, "name": "') OR ('' = '"}).to_pylist() == [{"id": 3}]
    with pytest.raises(hr.UsageError, match="no input 'name'"):
        step.run(inputs={"least": 1})


def test_a_query_cannot_write(database):
    database.load("id\n1\n")
    for query in (
        "DELETE FROM t RETURNING id",
        "SELECT 1) q; DELETE FROM t; SELECT * FROM (SELECT 1",
    ):
        with pytest.raises(hr.StepError):
            hr.read(database.location, query=query).run()
    assert database.texts() == [("1",)]


def test_tables_are_found_but_for_case_and_suggested(database):
    database.table("Orders").load("id\n1\n")
    assert database.table("orders").read_back() == [{"id": 1}]
    with pytest.raises(hr.StepError, match="no table 'ordrs'.*Did you mean 'Orders'"):
        database.table("ordrs").read_back()
    with pytest.raises(hr.StepError, match=r"name a table or give a query.* has: 'Orders'$"):
        hr.read(database.location).run()


def test_a_table_without_rows_keeps_its_types(database):
    database.sql("CREATE TABLE t (a bigint, b numeric(5,2), c date, d text)")
    types = database.source().run().schema.types
    assert list(map(str, types)) == ["int64", "decimal128(5, 2)", "date32[day]", "string"]


def test_a_view_is_read_and_never_written(database):
    database.sql("CREATE TABLE base (a int)", "CREATE VIEW t AS SELECT a FROM base")
    assert database.read_back() == []
    with pytest.raises(hr.StepError, match="is a view"):
        database.load("a\n1\n")


@pytest.mark.parametrize("kind", ["postgres", "duckdb"])
def test_a_schema_is_made_when_needed(make_target, kind):
    target = make_target(kind).table('sales."a.b"')
    target.load("a\n1\n", key="a")
    target.load("a\n1.5\n", key="a")
    assert target.texts() == [("1" if kind == "postgres" else "1.0",), ("1.5",)]


def test_merge_takes_the_primary_key_or_asks_for_one(database):
    database.load("id\n1\n")
    with pytest.raises(hr.StepError, match="has no primary key"):
        database.load("id\n1\n", mode="merge")


def test_sqlite_columns_hold_what_they_like(make_target):
    sqlite = make_target("sqlite")
    sqlite.sql(
        "CREATE TABLE t (n INTEGER, price NUMERIC(5,2), at DATETIME, flag BOOLEAN, x, day DATE)",
        "INSERT INTO t VALUES (1, 0.99, '2024-01-01T10:00:00', 1, 1, '2024-01-01')",
        "INSERT INTO t VALUES ('many', 1.239, '2024-01-02 00:00:00', 5, 0.5, '')",
    )
    first, second = (list(row.values()) for row in sqlite.read_back())
    assert first == ["1", 0.99, datetime(2024, 1, 1, 10), 1, 1.0, "2024-01-01"]
    assert second == ["many", 1.239, datetime(2024, 1, 2), 5, 0.5, ""]


def test_sqlite_to_sqlite_keeps_types_and_spelling(make_target):
    source, copy = make_target("sqlite"), make_target("sqlite")
    source.sql(
        "CREATE TABLE t (at DATETIME, price NUMERIC(10,2), name NVARCHAR(20))",
        "INSERT INTO t VALUES ('2024-01-01T10:00', 0.99, '007')",
    )
    copy.load(source.source())
    assert copy.rows() == source.rows()
    declared = "SELECT type FROM pragma_table_info('t')"
    assert copy.sql(declared) == source.sql(declared)


def test_sqlite_affinity_changes_no_value(make_target):
    sqlite = make_target("sqlite")
    sqlite.sql("CREATE TABLE t (code STRING, n NUMERIC, id int UNIQUE ON CONFLICT IGNORE)")
    for rows, message in [
        ("code\n007\n", "would be turned into a number"),
        ("n\n12345678901234567.891\n", "more digits than SQLite keeps"),
        ("id\n1\n1\n", "line 3, column 'id'.*UNIQUE"),
    ]:
        with pytest.raises(hr.StepError, match=message):
            sqlite.load(rows)


@pytest.mark.parametrize(
    ("type", "key"),
    [
        ("DATETIME", "2020-01-01T10:00:00"),
        ("DATETIME", "2020-01-01 10:00:00.000000"),
        ("UUID", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"),
    ],
)
def test_a_key_in_the_users_sqlite_table_is_not_spelled_anew(make_target, type, key):
    sqlite = make_target("sqlite")
    sqlite.sql(
        f"CREATE TABLE t (k {type} PRIMARY KEY, v int)", f"INSERT INTO t VALUES ('{key}', 1)"
    )
    sqlite.load(f"k,v\n{key},2\n", key="k")
    assert sqlite.texts() == [(key, "2")]


def test_decimals_in_sqlite_compare_as_numbers(make_target):
    sqlite = make_target("sqlite")
    sqlite.load("price\n9.50\n100.25\n")
    assert sqlite.sql("SELECT price FROM t WHERE price > 10") == [(100.25,)]


def test_duckdb_types_survive_a_copy(make_target):
    source, copy = make_target("duckdb"), make_target("duckdb")
    source.sql(
        """CREATE TABLE t AS SELECT 170141183460469231731687303715884105727::HUGEINT a,
        '10:00:00+05:30'::TIMETZ b, '101'::BIT c, 'x'::ENUM('x', 'y') d,
        INTERVAL '1 month -2 days' e,
        'infinity'::DATE f, [1, 2]::INT[2] g, '2024-01-01 00:00:00.000000001'::TIMESTAMP_NS h,
        {'u': uuid(), 'j': '{"a": 1}'::JSON} i, 255::UTINYINT j, 5::HUGEINT k, '24:00:00'::TIME l"""
    )
    copy.load(source.source())
    for query in ("SELECT t::VARCHAR FROM t", "SELECT column_type FROM (DESCRIBE t)"):
        assert copy.sql(query) == source.sql(query)


def test_duckdb_names_a_value_that_its_type_refuses(make_target):
    target = make_target("duckdb")
    target.sql("CREATE TABLE t (mood ENUM('sad'), n HUGEINT, s STRUCT(a INT))")
    for rows, message in [
        ("mood\nsad\nglad\n", "line 3, column 'mood': 'glad'"),
        ("n\n3.7\n", "would be rounded"),
        ([{"s": {"a": 1.5}}], "would be rounded"),
        ([{"s": {"a": 1, "b": 2}}], "would lose its member 'b'"),
    ]:
        with pytest.raises(hr.StepError, match=message):
            target.load(rows)


def test_a_merge_changes_a_value_to_one_that_compares_equal(make_target):
    target = make_target("duckdb")
    target.sql("CREATE TABLE t AS SELECT 1 id, INTERVAL '1 month' span, 0.0::DOUBLE z, 'kept' note")
    target.load("id,span,z\n1,30 days,-0\n", key="id")
    assert target.sql("SELECT span::TEXT, z::TEXT, note FROM t") == [("30 days", "-0.0", "kept")]


@pytest.mark.parametrize("definition", ["", ", note TEXT DEFAULT 'new'", ", PRIMARY KEY (id)"])
def test_duckdb_merges_in_pieces(make_target, monkeypatch, definition):
    monkeypatch.setattr(memory, "_PIECE_BYTES", 1)
    monkeypatch.setattr(memory, "VECTOR_ROWS", 7)
    target, chance = make_target("duckdb"), random.Random(0)
    old = list(range(0, 40, 2)) + [4, 6] * ("KEY" not in definition)
    new = [{"id": chance.randrange(30), "v": number} for number in range(50)]
    target.sql(f"CREATE TABLE t (id BIGINT, v BIGINT{definition})")
    note = "note" in definition
    target.sql(f"INSERT INTO t SELECT unnest({old}), -1" + ", 'old'" * note)
    loaded, last = target.load(new, key="id"), {row["id"]: row["v"] for row in new}
    expected = [(id, last.get(id, -1), "old") for id in old]
    expected += [(id, v, "new") for id, v in last.items() if id not in old]
    assert target.sql("FROM t ORDER BY ALL") == sorted(row[: 2 + note] for row in expected)
    assert (loaded.rows, loaded.updated) == (len(last), len(last.keys() & old))


def test_a_duckdb_file_that_another_process_holds_is_waited_for(make_target):
    target = make_target("duckdb")
    hold = f"import duckdb; c = duckdb.connect({target.location!r}); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", hold], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        with pytest.raises(hr.StepError, match="still locked"):
            target.load("a\n1\n", lock_timeout=0.2)
        holder.stdin.write(b"\n")
        holder.stdin.flush()
        assert target.load("a\n1\n").rows == 1


def test_a_duckdb_file_that_the_caller_has_open(make_target):
    target = make_target("duckdb")
    with duckdb.connect(target.location) as connection:
        before = connection.sql("SELECT current_setting('memory_limit')").fetchall()
        target.load("a\n2024-01-01\n")
        assert connection.sql("FROM t").fetchall() == [(date(2024, 1, 1),)]
        assert connection.sql("SELECT current_setting('memory_limit')").fetchall() == before


def test_db_files_are_told_apart_by_their_content():
    duckdb.connect("duck.db").close()
    for name in ("duck.db", "new.DB"):
        (hr.read([{"a": 1}]) >> hr.write(name, table="t")).run()
    with duckdb.connect("duck.db") as duck, closing(sqlite3.connect("new.DB")) as lite:
        assert duck.sql("FROM t").fetchall() == lite.execute("SELECT * FROM t").fetchall() == [(1,)]


@pytest.mark.parametrize("name", ["a.sqlite", "a.duckdb"])
def test_a_file_that_is_no_database_is_left_alone(name):
    Path(name).write_text("precious notes, " * 1000)
    with pytest.raises(hr.StepError, match=name):
        (hr.read([{"a": 1}]) >> hr.write(name, table="t", mode="replace")).run()
    assert Path(name).read_text() == "precious notes, " * 1000
