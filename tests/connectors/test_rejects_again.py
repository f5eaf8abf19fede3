"""Rejects when work is done a second time: by a retry, by a new run, or from the rejects file."""

import json
from dataclasses import dataclass
from datetime import date
from itertools import count
from pathlib import Path
from typing import Annotated

import pytest

import headrace as hr
from headrace.connectors.files import text
from tests.connectors.test_rejects import ids, into, kept, source


def failing_once():
    turns = count()

    def once(value):
        if not next(turns):
            raise OSError("not yet")
        return value

    return once


def flaky(*doubtful):
    """Fails on the row -1 for good, and on the others that are named the first time."""
    waiting = set(doubtful)

    def n(id: int) -> int:
        if id in waiting or id < 0:
            waiting.discard(id)
            raise OSError("busy")
        return id

    return hr.derive(n=n)


@pytest.mark.parametrize("name", ["bad.csv", "bad.jsonl"])
def test_a_row_that_a_retry_loads_is_no_reject(target, name):
    ids(source("id\n-7\n", "old.csv") >> flaky())
    step = source("id\n1\n2\n-1\n") >> flaky(2) >> into(target)
    done = step.retry(2, delay=0).attempt(rejects=name, max_rejects="34%")
    assert [row[0] for row in target.texts()] == ["1", "2"]
    assert done.run["derive"].details["rejected"] == 1
    if name == "bad.csv":
        assert kept("id") == [("2", "-7"), ("4", "-1")]
    else:
        assert json.loads(Path(name).read_text())["id"] == -1


def test_no_file_is_left_when_a_retry_loads_every_row():
    step = source("id\n1\n") >> flaky(1) >> hr.write("out.csv")
    assert step.retry(2, delay=0).run(rejects="bad.csv", max_rejects="0%").rows == 1
    assert not Path("bad.csv").exists()


def test_a_row_that_a_committed_load_lacks_stays_a_reject():
    def second(table):
        return hr.Context.current().call(hr.write("b.csv"), table)

    sinks = hr.fanout(hr.write("a.csv"), hr.step(failing_once()) >> second)
    (source("id\n1\n2\n-1\n") >> flaky(2) >> sinks).retry(2, delay=0).run(rejects="bad.csv")
    assert Path("a.csv").read_text() == "id,n\n1,1\n"
    assert Path("b.csv").read_text() == "id,n\n1,1\n2,2\n"
    assert kept("id") == [("3", "2"), ("4", "-1")]


def test_a_table_that_is_read_twice_keeps_its_rejects_once():
    def look(table):
        return len(table.to_pylist()), table.schema.names, len(table.to_pylist())

    assert (source("id\n1\n-1\n") >> flaky() >> look).run(rejects="bad.csv") == (1, ["id", "n"], 1)
    assert kept("id") == [("3", "-1")]


def test_the_retry_of_a_recorded_run_judges_anew_what_was_not_committed(cli):
    Path("a.csv").write_text("id\n1\nx\n")
    Path("flow.yaml").write_text(
        """rejects: bad.csv
max_rejects: 2
steps:
  - read: {source: a.csv, types: {id: integer}}
  - write: a.parquet
  - read: {source: b.csv, types: {id: integer}}
  - write: b.parquet"""
    )
    Path("b.csv").write_text("id\ny\nz\nw\n")
    run = json.loads(cli("run", "flow.yaml", "--json", exits=1).stdout)["id"]
    Path("b.csv").write_text("id\n2\nz\nw\n")
    assert "3 rows were rejected" in cli("runs", "retry", run, exits=1).stderr
    Path("b.csv").write_text("id\n2\n3\nw\n")
    cli("runs", "retry", run)
    assert kept("_reject_run", "id") == [("3", run, "x"), ("4", run, "w")]


@pytest.mark.parametrize("name", ["bad.csv", "bad.jsonl"])
def test_a_recorded_fan_out_keeps_each_reject_once_over_its_retries(cli, name):
    Path("in.csv").write_text('id,v\n1,a\nx,"""q"",\nr"\n3\n')
    Path("b.csv").write_text("taken\n1\n")
    Path("flow.yaml").write_text(
        f"""rejects: {name}
max_rejects: 2
steps:
  - read: in.csv
  - cast: {{id: integer}}
  - fanout: [write: a.csv, write: b.csv]"""
    )
    run = json.loads(cli("run", "flow.yaml", "--json", exits=1).stdout)["id"]
    first = Path(name).read_text()
    Path("b.csv").unlink()
    assert "(2 rejected)" in cli("runs", "retry", run).stderr
    assert Path(name).read_text() == first and first.count(run) == 2


def test_a_wrong_guess_rejects_nothing(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 32)
    rows = "".join(f"{id},{id % 2}\n" for id in range(40))
    reading = source(f"id,code\n{rows}40,x\n41,1,1\n")
    step = reading >> hr.check("typeof(code) = 'VARCHAR'") >> hr.write("out.csv")
    for limit in (None, 1):
        Path("out.csv").unlink(missing_ok=True)
        done = step.attempt(rejects=f"{limit}.csv", max_rejects=limit)
        assert [(one.rows_in, one.rows_out) for one in done.run.steps] == [(42, 41)] + [
            (41, 41)
        ] * 2
        assert kept("id", name=f"{limit}.csv") == [("43", "41")]


def test_a_new_run_takes_the_place_of_the_rows_that_a_failed_one_kept(target):
    target.load("id\n9\n")
    for rows, limit in [("x\ny\n1\n", None), ("x\n2\n1\n", 1)]:
        step = source(f"id\n{rows}") >> hr.cast(id="integer") >> into(target, mode="replace")
        step.attempt(rejects="bad.csv", max_rejects=limit)
    found = [(id, run.endswith(" (failed)")) for _, id, run in kept("id", "_reject_run")]
    assert found == [("x", False), ("y", True)]


def test_the_file_is_in_the_order_of_the_source(database, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 64)
    database.sql("CREATE TABLE t (id integer, n integer CHECK (n < 9))")
    values = ["1", "9", "x", "1,1", "-1"]
    rows = "".join(f"{id},{values[id % 5]}\n" for id in range(60))
    step = source("id,n\n" + rows, types={"n": "integer"}) >> hr.check("n > 0")
    (step >> into(database, mode="append")).run(rejects="bad.csv")
    lines = Path("bad.csv").read_text().splitlines()[1:]
    assert [int(line.split(",")[3]) - 2 for line in lines] == [id for id in range(60) if id % 5]


def test_the_corrected_file_loads_with_the_options_of_its_source(database):
    options = {"encoding": "cp1252", "skip": 1, "skip_footer": 1, "delimiter": ";", "decimal": ","}
    options |= {"types": {"sum": "decimal(9,3)"}, "source_column": "file"}
    Path("in.csv").write_bytes(
        "Liste\nid;name;sum;day\n1;Ä;1,5;31.01.2024\n2;B;x;1.200;01.02.2024\n"
        "3;Ö;-1,125;02.03.2024\n4;D;zwölf;03.04.2024\nEnde\n".encode("cp1252")
    )
    rest = hr.check("sum > 0") >> into(database, mode="append")
    (hr.read("in.csv", **options) >> rest).run(rejects="bad.csv")
    corrected = Path("bad.csv").read_text().replace(",B,x,", ",B,").replace(",-1.125,", ",1.125,")
    Path("bad.csv").write_text(corrected)
    (hr.read("bad.csv", **options) >> rest).run(rejects="bad.csv")
    assert [(id, name, float(sum), *more) for id, name, sum, *more in database.texts()] == [
        ("1", "Ä", 1.5, "2024-01-31", "in.csv"),
        ("2", "B", 1200, "2024-02-01", "in.csv"),
        ("3", "Ö", 1.125, "2024-03-02", "in.csv"),
    ]
    assert kept("sum", name="bad.2.csv") == [("4", "zwölf")]


DAY = "date('%d/%m/%Y')"


@dataclass
class Dated:
    id: int
    day: Annotated[date, hr.Column(type=DAY)]


@pytest.mark.parametrize("name", ["bad.csv", "bad.jsonl"])
@pytest.mark.parametrize(
    "reading",
    [
        lambda name: hr.read(name, types={"day": DAY}),
        lambda name: hr.read(name, date_format="%d/%m/%Y"),
        lambda name: hr.read(name) >> hr.cast(day=DAY),
        lambda name: hr.read(name, schema=Dated),
    ],
)
def test_a_declared_format_reads_the_rejects_too(reading, name):
    Path("in.csv").write_text("id,day\n1,31/01/2024\n2,03/04/2024\n")
    (reading("in.csv") >> hr.check("id < 2")).run(rejects=name)
    assert reading(name).run().to_pylist() == [{"id": 2, "day": date(2024, 4, 3)}]


@pytest.mark.parametrize("name", ["bad.csv", "bad.jsonl"])
def test_nested_values_come_back_nested(name):
    rows = '{"id":1,"a":[1.50],"b":"s"}\n{"id":2,"a":[],"b":7}\n'
    (source(rows, "in.jsonl") >> hr.check("false")).run(rejects=name)
    (hr.read(name) >> hr.write("out.jsonl")).run()
    assert Path("out.jsonl").read_text() == rows


def test_a_row_that_is_not_corrected_is_rejected_again():
    ids(source('{"id":1}\n{"id":\n', "in.jsonl"))
    assert ids(hr.read("bad.csv")) == []
    assert kept("_reject_text", name="bad.2.csv") == [("2", '{"id":')]


def test_a_glob_leaves_out_the_rejects_file():
    Path("a.csv").write_text("id\n1\nx\n")
    for _ in range(2):
        assert ids(hr.read("*.csv", types={"id": "integer"})) == [1]
    assert kept("_reject_source") == [("3", "a.csv")] * 2
