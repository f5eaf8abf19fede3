import io
import json
import random
import signal
import threading
from decimal import Decimal
from functools import reduce
from operator import rshift
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest

import headrace as hr
from headrace.connectors.files import text as text_files
from headrace.table import room


def rows(text, *steps, format="csv"):
    out = io.StringIO()
    reading = hr.read(io.StringIO(text), format=format)
    reduce(rshift, [reading, *steps, hr.write(out, format="csv")]).run()
    return out.getvalue()


def test_flatten_keeps_rows_whose_lists_are_empty():
    text = '{"id":1,"to":{"a":{"zip":"00501"}},"n":[1,2]}\n{"id":2,"n":[]}\n{"id":3}\n'
    flat = rows(text, hr.flatten(), hr.flatten("n"), format="jsonl")
    assert flat == "id,to_a_zip,n\n1,00501,1\n1,00501,2\n2,,\n3,,\n"


def test_flatten_reads_json_text_and_names_the_source_line():
    text = 'id,j\n1,"[{""n"":1}]"\n2,\n3,"[{""n"":2},{""n"":-1}]"\n'
    assert rows(text, hr.flatten("j")) == "id,j_n\n1,1\n2,\n3,2\n3,-1\n"
    with pytest.raises(hr.StepError, match="line 4, element 2: 'j_n > 0' is false"):
        rows(text, hr.flatten("j"), hr.check("j_n > 0"))


def test_flatten_never_overwrites_a_column():
    with pytest.raises(hr.StepError, match="two columns would be named 'a_b'"):
        rows('{"a":{"b":1},"a_b":2}\n', hr.flatten(), format="jsonl")


def test_dedupe_keeps_the_last_row_of_each_key():
    chance = random.Random(3)
    given = [{"k": chance.randrange(900), "n": n} for n in range(40_000)]
    last = sorted({row["k"]: row for row in given}.values(), key=lambda row: row["n"])
    assert (hr.read(given) >> hr.dedupe("k")).run().to_pylist() == last


def test_dedupe_tells_null_from_empty_and_one_column_from_the_next():
    text = 'a,b\nx,\nx,""\nxy,z\nx,yz\n'
    assert rows(text + "x,yz\n", hr.dedupe()) == text


@pytest.mark.parametrize(
    ("step", "said"),
    [
        (hr.check(not_null="v"), "line 3, column 'v': is empty"),
        (hr.check(unique="id"), "line 4: '1' is in an earlier row too"),
        (hr.check("id < 2"), "line 3: 'id < 2' is false where id is '2'"),
        (hr.check(min_rows=4), "there are 3 rows, and min_rows is 4"),
        (hr.check(max_rows=2), "there are over 2 rows"),
        (hr.check(min_rows=1) >> hr.where("false") >> hr.check(min_rows=1), "there are 0 rows"),
    ],
)
def test_a_broken_check_loads_nothing(step, said):
    Path("in.csv").write_text("id,v\n1,a\n2,\n1,c\n")
    assert said in str((hr.read("in.csv") >> step >> hr.write("out.csv")).attempt().error)
    assert not Path("out.csv").exists()


def test_sql_keeps_values_exact():
    text = "zip,price,big\n00501,0.10,1" + "0" * 45 + "\n00501,0.20,2\n"
    assert rows(text, hr.sql("FROM input")) == text
    query = hr.sql(
        "SELECT zip, sum(price) AS total FROM input WHERE price > $least GROUP BY 1", least=0
    )
    found = (hr.read(io.StringIO(text)) >> query).run().to_pylist()
    assert found == [{"zip": "00501", "total": Decimal("0.30")}]


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("FROM input, read_csv('in.csv')", "disabled"),
        ("SELECT idd FROM input", 'Candidate bindings: "id"'),
    ],
)
def test_sql_failures(query, said):
    Path("in.csv").write_text("id\n1\n")
    assert said in str((hr.read("in.csv") >> hr.sql(query)).attempt().error)


def test_sql_takes_only_one_query():
    for query in ("DROP TABLE input", "SELECT 1; SELECT 2", "SELEC"):
        with pytest.raises(hr.UsageError):
            hr.sql(query)


def test_shaping_in_a_workflow(cli):
    Path("flows").mkdir()
    Path("flows/in.jsonl").write_text('{"id":1,"by":{"who":1}}\n' * 2 + '{"id":2,"by":{"who":1}}\n')
    Path("flows/people.csv").write_text("who,city\n1,Oslo\n")
    Path("flows/flow.yaml").write_text(
        """inputs: {least: 0}
steps:
  - read: in.jsonl
  - flatten: []
  - dedupe: id
  - check: coalesce(id, 0) > $least
  - check: {rules: ["id < 9"], unique: id, min_rows: 1}
  - sql:
      query: SELECT city, count(*) AS n FROM input JOIN people ON who = by_who
        WHERE id > $least GROUP BY city
      sources: {people: people.csv}
  - write: out.csv
"""
    )
    assert "1 row written to out.csv (1 superseded)" in cli("run", "flows/flow.yaml").stderr
    assert Path("flows/out.csv").read_text() == "city,n\nOslo,2\n"


@pytest.mark.parametrize(
    "values",
    [
        pa.array([1700000000123456789], pa.timestamp("ns", "UTC")),
        pa.array([123456000], pa.duration("ns")),
        pa.array([Decimal("1" + "0" * 50 + ".5")], pa.decimal256(60, 1)),
        pa.array([2**64 - 1], pa.uint64()),
    ],
)
def test_odd_values_pass_through_sql(values):
    reading = hr.read(pa.table({"v": values}))
    (reading >> hr.write("a.jsonl")).run()
    (reading >> hr.sql("FROM input") >> hr.write("b.jsonl")).run()
    assert Path("a.jsonl").read_text() == Path("b.jsonl").read_text()


def test_sql_refuses_a_duration_that_it_would_round():
    step = hr.read(pa.table({"v": pa.array([1], pa.duration("ns"))})) >> hr.sql("FROM input")
    assert "row 1, column 'v': '00:00:00.000000001' counts nano" in str(step.attempt().error)


def test_flatten_rejects_the_rows_that_are_of_another_kind():
    values = ["[1]", '{"a":1}', "5", "oops", "", '{"a":2}', '{"a":1,"a":2}', "null"]
    reading = hr.read([{"id": id, "j": value} for id, value in enumerate(values)])
    flat = (reading >> hr.flatten("j")).run(rejects="bad.jsonl").to_pylist()
    assert [tuple(row.values()) for row in flat] == [(1, 1), (4, None), (5, 2), (7, None)]
    assert [row["id"] for row in hr.read("bad.jsonl").run().to_pylist()] == [0, 2, 3, 6]
    assert "row 3, column 'j': '5' is not an object" in str(
        (reading >> hr.where("id IN (1, 2)") >> hr.flatten("j")).attempt().error
    )


def test_flatten_takes_maps():
    maps = pa.array([[("a", 1)], [("b", 2)]], pa.map_(pa.string(), pa.int64()))
    flat = (hr.read(pa.table({"m": maps})) >> hr.flatten("m")).run().to_pylist()
    assert flat == [{"m_a": 1, "m_b": None}, {"m_a": None, "m_b": 2}]


def test_an_element_of_a_list_in_a_list_is_rejected_with_its_line():
    Path("in.jsonl").write_text('{"a":[[1]]}\n\n{"a":[[2,-3],[],[-4,5]]}\n')
    step = hr.read("in.jsonl") >> hr.flatten("a", "a") >> hr.check("a > 0") >> hr.check("a < 5")
    assert [row["a"] for row in step.run(rejects="bad.jsonl").to_pylist()] == [1, 2, None]
    kept = [json.loads(line) for line in Path("bad.jsonl").read_text().splitlines()]
    assert [(row["_reject_line"], row["a"]) for row in kept] == [(3, -3), (3, -4), (3, 5)]


def test_keys_are_compared_by_value():
    long = "1" + "0" * 50
    assert rows(f"k\n1.0\n{long}\n1.00\n", hr.dedupe("k")) == f"k\n{long}\n1.00\n"
    assert len((hr.read([{"k": 0.0}, {"k": -0.0}]) >> hr.dedupe("k")).run().to_pylist()) == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: hr.flatten(["a"]),
        lambda: hr.flatten(separator=None),
        lambda: hr.dedupe(["a"]),
        lambda: hr.check(min_rows=5, max_rows=2),
    ],
)
def test_wrong_arguments_are_refused_at_once(make):
    with pytest.raises(hr.UsageError):
        make()


def test_sql_gets_more_memory_for_what_cannot_spill(monkeypatch):
    monkeypatch.setattr(room, "_WORKING_MB", 8)
    monkeypatch.setattr(room, "_FILLING_MB", 8)
    step = hr.sql("SELECT len(list(n)) AS n FROM range(3_000_000) t(n)")
    assert step.run().to_pylist() == [{"n": 3_000_000}]
    monkeypatch.setattr(room, "_MOST_MB", 16)
    assert "needs over 16 MB" in str(step.attempt().error)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(*) FROM input",
        "SELECT sum(c) FROM Input WHERE b > $least",
        "SELECT $least, c FROM input",
        "SELECT input FROM input",
        "SELECT max(COLUMNS('b|c')) FROM input",
        "SELECT q, #3 FROM input t(p, q)",
        "SELECT z FROM input NATURAL JOIN other",
        "SELECT z FROM other WHERE b IN (SELECT max(c) FROM input i WHERE i.b = other.b)",
        "SELECT s.x, rowid FROM input UNION ALL SELECT c, 0 FROM input",
        "SELECT (SELECT sum(n) FROM unnest([b, c]) t(n)) FROM input",
        "PIVOT input ON a IN (1) USING sum(b)",
    ],
)
def test_sql_takes_in_every_column_that_the_query_reads(query):
    tables = {
        "input": pa.table({"a": [1, 2], "b": [3, 4], "c": [5, 4], "s": [{"x": 7}, {"x": 8}]}),
        "other": pa.table({"b": [4], "z": [9]}),
    }
    values = {"least": 3} if "$" in query else {}
    with duckdb.connect() as db:
        for name, table in tables.items():
            db.from_arrow(table).create(name)
        expected = db.execute(query, values).fetchall()
    step = hr.read(tables["input"]) >> hr.sql(query, {"other": hr.read(tables["other"])}, **values)
    found = [tuple(row.values()) for row in step.run().to_pylist()]
    assert sorted(found, key=repr) == sorted(expected, key=repr) != []


def test_sql_leaves_out_the_columns_that_the_query_does_not_read():
    rows = pa.table({"id": [1], "v": pa.array([1], pa.duration("ns"))})
    assert (hr.read(rows) >> hr.sql("SELECT id FROM input")).run().to_pylist() == [{"id": 1}]


def test_sql_explains_a_failure_after_its_first_rows():
    step = hr.sql("SELECT if(n < 3_000_000, n, error('too late')) FROM range(3_000_001) t(n)")
    assert str(step.attempt().error) == "step 'sql' failed: too late"


def test_ctrl_c_stops_a_query_that_has_given_no_row_yet(monkeypatch):
    def press_soon(self):
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()

    monkeypatch.setattr(room.Room, "end_filling", press_soon)
    with pytest.raises(KeyboardInterrupt):
        hr.sql("SELECT sum(hash(n)) AS total FROM range(1_000_000_000_000) t(n)").run()


def test_sql_keeps_a_late_value_that_arrow_cannot_hold():
    day = "if(n < 40_000, DATE '2024-01-01', 'infinity')"
    query = f"SELECT {day} AS day, n::HUGEINT << (n // 40_000 * 100) AS n FROM range(40_001) t(n)"
    (hr.sql(f"{query} ORDER BY t.n") >> hr.write("out.csv")).run()
    lines = Path("out.csv").read_text().splitlines()
    assert lines[1:] == [*(f"2024-01-01,{n}" for n in range(40_000)), f"infinity,{40_000 << 100}"]


def test_sql_takes_each_wide_row_once_when_memory_runs_out_on_the_way_in(monkeypatch):
    monkeypatch.setattr(room, "_FILLING_MB", 13)
    numbers = pa.array(range(30_000))
    rows = pa.table({f"c{n}": numbers.cast(pa.string()) if n % 2 else numbers for n in range(60)})
    (hr.read(rows) >> hr.write("wide.csv")).run()
    query = hr.sql("SELECT count(DISTINCT input) AS different, count(*) AS n FROM input")
    assert (hr.read("wide.csv") >> query).run().to_pylist() == [{"different": 30_000, "n": 30_000}]


def test_sql_starts_over_on_a_wrong_guess(monkeypatch):
    monkeypatch.setattr(text_files, "BLOCK_BYTES", 8)
    query = hr.sql("SELECT count(*) AS n, max(k) AS k FROM input")
    assert rows("k\n" + "1\n" * 30 + "x\n", query) == "n,k\n31,x\n"


def test_a_query_that_does_not_read_input_starts_afresh_and_drops_no_table():
    reading, other = hr.read([{"id": 1}]), hr.sql("SELECT 2 AS input")
    assert (reading >> hr.write("out.csv") >> other).run().to_pylist() == [{"input": 2}]
    assert "would drop the table" in str((reading >> other).attempt().error)
    assert hr.sql("SELECT (SELECT max(id) FROM Input)").takes is hr.Table
