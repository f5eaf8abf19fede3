"""With a rejects file the good rows load, and each bad one is kept, ready to be corrected."""

import csv
import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pytest

import headrace as hr
from headrace.connectors.files import text as text_files


def source(text, name="in.csv", **options):
    Path(name).write_text(text)
    return hr.read(name, **options)


def into(target, **options):
    return hr.write(target.location, **target.options, **options)


def kept(*columns, name="bad.csv"):
    with Path(name).open(newline="") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: int(row["_reject_line"]))
    return [tuple(row[column] for column in ("_reject_line", *columns)) for row in rows]


def ids(step):
    return [row["id"] for row in step.run(rejects="bad.csv").to_pylist()]


def test_good_rows_load_and_the_corrected_file_loads_as_it_is(target):
    def flow(reading):
        return reading >> hr.cast(n="integer") >> into(target, mode="append")

    text = 'id,zip,n\n1,00501,5\n2,00502,x\n\n3,"a\nb",1,extra\n4,00504,7\n'
    done = flow(source(text)).attempt(rejects="bad.csv")
    assert target.texts() == [("1", "00501", "5"), ("4", "00504", "7")]
    assert kept("_reject_step", "_reject_source", "zip") == [
        ("3", "cast", "in.csv", "00502"),
        ("5", "read", "in.csv", "a\nb"),
    ]
    assert [(step.rows_in, step.rows_out) for step in done.run.steps] == [(4, 3), (3, 2), (2, 2)]
    assert "in.csv, line 4: blank, and skipped" in done.run.notices
    assert "has 10 fields" in str(flow(hr.read("bad.csv")).attempt().error)
    corrected = Path("bad.csv").read_text().replace(",x\n", ",6\n").replace(",extra\n", "\n")
    flow(source(corrected, "bad.csv")).run()
    assert target.texts()[1:3] == [("2", "00502", "6"), ("3", "a\nb", "1")]


def test_values_that_a_declared_type_refuses():
    text = "id,n,day\n1,x,never\n2,2,2024-01-01\n3,3.5,2024-01-02\n"
    assert ids(source(text, types={"n": "integer", "day": "date"})) == [2]
    assert kept("id", "n", "day") == [("2", "1", "x", "never"), ("4", "3", "3.5", "2024-01-02")]


def test_json_lines_keep_their_values_or_their_text():
    text = '{"id":1,"a":[1.50]}\n{"id":\n\n{"id":3,"a":[2.50]}\n{"id":4,"id":5}\n'
    step = source(text, "in.jsonl") >> hr.check("id > 1")
    assert [row["id"] for row in step.run(rejects="bad.jsonl").to_pylist()] == [3]
    lines = {json.loads(s)["_reject_line"]: s for s in Path("bad.jsonl").read_text().splitlines()}
    assert lines[1].endswith('"id":1,"a":[1.50]}')
    assert [json.loads(lines[n])["_reject_text"] for n in (2, 5)] == ['{"id":', '{"id":4,"id":5}']
    assert "is not corrected yet" in str(hr.read("bad.jsonl").attempt().error)


@dataclass
class Row:
    id: int
    n: int


def inverse(row: Row) -> Row:
    return Row(row.id, 10 // row.n)


async def inverse_later(row: Row) -> Row:
    return inverse(row)


@pytest.mark.parametrize(
    "step",
    [
        hr.each(inverse),
        hr.each(inverse, concurrency=3),
        hr.each(inverse).retry(2, delay=0),
        hr.each(inverse_later),
        hr.collect_each(lambda row: {"id": row["id"], "n": 10 // row["n"]}),
        hr.filter_each(lambda row: 10 // row["n"]),
        hr.derive(n=lambda n: 10 // n),
        hr.derive(n="if(coalesce(n, 0) = 0, error('no'), n)"),
        hr.where("if(coalesce(n, 0) = 0, error('no'), true)"),
        hr.check("n > 0", not_null="n"),
    ],
)
def test_a_row_that_a_step_fails_on(step):
    assert ids(source("id,n\n1,5\n2,0\n3,\n4,1\n") >> step) == [1, 4]
    assert kept("id", "n") == [("3", "2", "0"), ("4", "3", "")]


def test_rows_that_are_streamed_or_typed():
    step = source("id,n\n1,5\n2,0\n3,x\n", schema=Row) >> hr.each(inverse)
    assert list(step.stream(rejects="bad.csv")) == [Row(1, 2)]
    assert kept("n") == [("3", "0"), ("4", "x")]


@pytest.mark.parametrize("mode", ["append", "merge"])
def test_rows_that_the_database_refuses(database, mode):
    database.sql(
        "CREATE TABLE t (id integer PRIMARY KEY, n integer NOT NULL CHECK (n > 0), u text UNIQUE)"
    )
    database.sql("INSERT INTO t VALUES (1, 1, 'taken')")
    text = "id,n,u\n2,2,a\n3,-1,b\n4,,c\n5,x,d\n6,6,taken\n7,7,e\n8,8,e\n"
    loaded = (source(text) >> into(database, mode=mode)).run(rejects="bad.csv")
    assert (loaded.rows, loaded.rejected) == (2, 5)
    assert [row[0] for row in database.texts()] == ["1", "2", "7"]
    assert [row[1] for row in kept("id")] == ["3", "4", "5", "6", "8"]


def test_an_empty_key(target):
    loaded = (source("id,v\n1,a\n,b\n") >> into(target, key="id")).run(rejects="bad.csv")
    assert (loaded.rows, loaded.rejected, kept("v")) == (1, 1, [("3", "b")])


@pytest.mark.parametrize(
    ("limit", "mode", "refusal"),
    [
        (0, "append", "max_rejects is 0"),
        ("20%", "append", "4 rows were read"),
        (None, "replace", "set max_rejects"),
        (1, "replace", None),
        ("25%", "replace", None),
    ],
)
def test_limits(target, limit, mode, refusal):
    target.load("id\n9\n")
    step = source("id\n1\nx\n2\n3\n") >> hr.cast(id="integer") >> into(target, mode=mode)
    error = step.attempt(rejects="bad.csv", max_rejects=limit).error
    assert refusal in str(error) if refusal else error is None
    assert target.texts() == ([("9",)] if refusal else [("1",), ("2",), ("3",)])
    assert kept("id") == [("3", "x")]


def test_earlier_rejects_and_other_files_are_never_overwritten():
    for text in ("id\nx\n", "id\ny\n", "id,v\nz,1\n"):
        ids(source(text) >> hr.cast(id="integer"))
    assert (kept("id"), kept("id", name="bad.2.csv")) == ([("2", "x"), ("2", "y")], [("2", "z")])
    step = source("id\n1\n") >> hr.write("bad.csv", mode="append")
    assert "both the target and the rejects" in str(step.attempt(rejects="bad.csv").error)


def test_a_step_names_the_file_that_its_rejects_went_to():
    Path("bad.csv").write_text("somebody's\n")
    run = (source("id\nx\n") >> hr.cast(id="integer")).attempt(rejects="bad.csv").run
    files = [step.details.get("rejects_files") for step in run.steps]
    assert files == [None, [str(Path("bad.2.csv").resolve())]]


def test_rows_that_no_source_gave_are_kept_as_they_first_appeared():
    lists = hr.read([{"id": 1, "n": [1, -1, -2]}]) >> hr.flatten("n")
    assert ids(lists >> hr.check("n > 0")) == [1]
    assert ids(hr.sql("SELECT 2 AS id, -3 AS n") >> hr.check("n > 0")) == []
    assert kept("id", "n") == [("1", "1", "-1"), ("1", "1", "-2"), ("1", "2", "-3")]


def test_every_row_is_loaded_or_kept(target):
    chance = random.Random(5)
    kinds = {"1": 0.97, "x": 0.01, "-1": 0.01, "1,2": 0.005, "0": 0.005}
    values = chance.choices(list(kinds), list(kinds.values()), k=20_000)
    text = "id,pad,n\n" + "".join(f"{id},{'p' * 200},{n}\n" for id, n in enumerate(values))
    step = source(text) >> hr.where("n <> '0'") >> hr.cast(n="integer") >> hr.check("n > 0")
    (step >> hr.select("id") >> into(target)).run(rejects="bad.csv")
    good = [id for id, n in enumerate(values) if n == "1"]
    assert sorted(int(id) for (id,) in target.texts()) == good
    bad = [(str(id + 2), str(id)) for id, n in enumerate(values) if n not in ("0", "1")]
    assert kept("id") == bad


def test_the_command_and_the_workflow_tell_the_counts(cli):
    Path("in.csv").write_text("id,n\n1,1\n2,x\n3,0\n1,2\n")
    options = ["--read", "types=n:integer", "--where", "n > 0", "--key", "id"]
    said = cli("copy", "in.csv", "a.sqlite", *options, "--rejects", "bad.csv").stderr
    assert "(1 superseded, 1 rejected, 1 filtered out)" in said
    Path("flow.yaml").write_text(
        """rejects: flow.csv
max_rejects: 0
steps:
  - read: in.csv
  - cast: {n: integer}
  - write: out.csv"""
    )
    cli("run", "flow.yaml", exits=1)
    assert "3 rows written to out.csv (1 rej" in cli("run", "flow.yaml", "--max-rejects", 1).stderr


def test_schema_changes_can_be_refused(target):
    target.load("id\n1\n")
    step = source("id,v\n2,b\n") >> into(target, mode="append", schema_changes=False)
    assert "no column 'v', and schema_changes is false" in str(step.attempt().error)
    (source("id\n2\n") >> into(target, mode="append", schema_changes=False)).run()
    assert target.texts() == [("1",), ("2",)]


@pytest.mark.parametrize("seed", range(12))
def test_ragged_rows_keep_their_lines(seed, monkeypatch):
    chance = random.Random(seed)
    monkeypatch.setattr(text_files, "BLOCK_BYTES", chance.choice([64, 300, 9000]))
    end = chance.choice(["\n", "\r\n", "\r"])
    values = ["a", "\ufeffz", '"q""q"', '"x,y"', f'"p{end}{end}q"']
    written, good, bad = f"id,a,b{end}0,a,a{end}", [0], []
    for id in range(1, 60):
        width = chance.choice([2, 2, 2, 1, 3, None])
        if width == 2:
            good.append(id)
        elif width:
            bad.append((str(written.count(end) + 1), str(id)))
        row = [str(id), *chance.choices(values, k=width)] if width else [chance.choice(["", " "])]
        written += ",".join(row) + end
    Path("in.csv").write_text(written, newline="")
    assert ids(hr.read("in.csv", delimiter=",")) == good
    assert kept("id") == bad


def test_a_value_after_a_trailing_separator():
    assert ids(source("id,v\n" + "1,a,\n" * 70 + "2,b,c\n")) == [1] * 70
    assert kept("id", "v") == [("72", "2", "b")]


def test_an_ambiguous_number_is_no_bad_row():
    step = source("id;n\n1;1.000\n2;x\n") >> hr.cast(n="integer")
    assert "line 2, column 'n': '1.000' may have a decimal mark" in str(
        step.attempt(rejects="bad.csv").error
    )


@pytest.mark.parametrize(
    "formula",
    ["CAST(n AS int)", "if(n = '1', 1, error('no ' || n))", "CAST(n AS int) + floor(random())"],
)
def test_all_the_rows_that_an_expression_fails_on(formula):
    rows = "".join(
        f"{id},{'1' if id % 3 else 'x'}\n" for id in range(60 if "random" in formula else 400)
    )
    good = ids(source("id,n\n" + rows) >> hr.derive(n=formula))
    reasons = kept("id", "_reject_reason")
    assert {id % 3 for id in good} == {1, 2} and len(good) + len(reasons) == rows.count("\n")
    assert all("fails where n is 'x'" in reason for _, _, reason in reasons)
    assert reasons[0][2].endswith(("no x", "'x' to INT32"))


@dataclass
class Even:
    id: int
    n: Annotated[int, hr.Column(parse=int)]

    def __post_init__(self):
        assert self.n % 2 == 0, "odd"


def test_all_the_rows_that_a_class_refuses():
    rows = "".join(f"{id},{['2', '3', 'x', ''][id % 4]}\n" for id in range(40))
    assert ids(source("id,n\n" + rows, schema=Even)) == list(range(0, 40, 4))
    assert [int(id) for _, id in kept("id")] == [id for id in range(40) if id % 4]


def test_a_rejects_file_that_cannot_be_written_is_refused_at_once():
    step = source("id\n1\n") >> hr.write("out.csv")
    with pytest.raises(hr.UsageError, match="cannot be written"):
        step.run(rejects="in.csv/bad.csv")
