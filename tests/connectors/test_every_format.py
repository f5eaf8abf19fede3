"""What holds for each file format, compressed or not, alone or among other files."""

import gzip
import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace as hr
from headrace.table import gathering
from tests.support.files import read

FORMATS = ["csv", "tsv", "json", "jsonl", "xml", "xlsx", "parquet", "arrow", "arrows"]
PACKED = ["csv.gz", "json.zst", "jsonl.gz", "xml.zst", "parquet.gz"]
ROWS = [{"id": 1, "name": "Zoë"}, {"id": 2, "name": None}]

# Text begins with a letter, since a format without types cannot tell "1" from 1.
TEXT = st.text("a ,;\"'\\<&>\n\r\t=_x0é😀", max_size=6).map("a".__add__) | st.just("")
VALUES = [
    TEXT,
    st.booleans(),
    st.integers(-(2**63), 2**63 - 1),
    st.decimals(-(10**20), 10**20, places=2).map(lambda number: number + 0),
    st.floats(allow_nan=False, allow_infinity=False),
    st.dates(),
    st.times(),
    st.datetimes().filter(lambda moment: moment.microsecond or moment.hour),
    st.datetimes(datetime(2, 1, 1), timezones=st.just(UTC)),
]


@st.composite
def tables(draw):
    count = draw(st.integers(1, 4))
    columns = {"id": list(range(count))}
    for name in draw(st.lists(st.sampled_from(["a", "b c", 'd"', "é", "e,f"]), unique=True)):
        values = draw(st.sampled_from(VALUES)) | st.none()
        columns[name] = draw(st.lists(values, min_size=count, max_size=count))
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def exact(rows):
    return [{k: Decimal(repr(v)) if type(v) is float else v for k, v in r.items()} for r in rows]


def write(name, rows, **options):
    Path(name).parent.mkdir(exist_ok=True, parents=True)
    return (hr.read(rows) >> hr.write(name, **options)).run()


@pytest.mark.parametrize("format", [*FORMATS, "csv.gz", "json.zst"])
@given(tables())
def test_any_table_comes_back_equal(format, rows):
    write(f"a.{format}", rows, mode="replace")
    assert exact(read(f"a.{format}").rows) == exact(rows)


@pytest.mark.parametrize("format", FORMATS + PACKED)
def test_modes(format):
    name = f"a.{format}"
    write(name, ROWS)
    with pytest.raises(hr.StepError, match="already holds rows"):
        write(name, ROWS)
    write(name, [{"id": 3, "name": "Cy"}], mode="append")
    assert write(name, [{"id": 2, "price": Decimal("1.5")}], key="id").updated == 1
    assert [tuple(row.values()) for row in read(name).rows] == [
        (1, "Zoë", None),
        (2, None, 1.5),
        (3, "Cy", None),
    ]


@pytest.mark.parametrize("format", FORMATS + PACKED)
def test_no_rows(format):
    write(f"a.{format}", pa.table({"id": pa.array([], pa.int64())}))
    assert read(f"a.{format}").rows == []
    write(f"a.{format}", ROWS)
    assert read(f"a.{format}").rows == ROWS


@pytest.mark.parametrize("format", ["json", "xml", "xlsx", "parquet", "arrow", "arrows", *PACKED])
def test_a_file_cut_short_leaves_the_target_untouched(format):
    write(f"a.{format}", ROWS * 50)
    write("out.csv", ROWS)
    whole = Path(f"a.{format}").read_bytes()
    for length in (len(whole) // 2, len(whole) - 3):
        Path(f"a.{format}").write_bytes(whole[:length])
        with pytest.raises(hr.StepError, match="whole"):
            (hr.read(f"a.{format}") >> hr.write("out.csv", mode="replace")).run()
    assert read("out.csv").rows == ROWS


@pytest.mark.parametrize("format", ["json", "xml", "xlsx", "arrows", "csv.gz", "jsonl.zst"])
def test_through_a_pipe(format):
    write("a.csv", ROWS)
    copy = f"{sys.executable} -m headrace copy"
    halves = f"{copy} a.csv - --write format={format} | {copy} - b.csv --read format={format}"
    subprocess.run(halves, shell=True, check=True)
    assert Path("b.csv").read_text() == Path("a.csv").read_text()


def test_gzip_is_that_of_other_programs():
    Path("a.CSV.GZ").write_bytes(
        gzip.compress(b"id,name\n1,Zo") + gzip.compress("ë\n2,\n".encode())
    )
    (hr.read("a.CSV.GZ") >> hr.write("b.csv.gz")).run()
    assert gzip.decompress(Path("b.csv.gz").read_bytes()).decode() == "id,name\n1,Zoë\n2,\n"
    with gzip.open("b.csv.gz") as file:
        assert hr.read(file).run().to_pylist() == ROWS
    with pytest.raises(hr.StepError, match="format option to csv.gz"):
        read("c.csv", Path("b.csv.gz").read_bytes())


@pytest.mark.parametrize("format", ["csv", "json", "jsonl", "xml", "xlsx", "parquet", "arrow"])
@pytest.mark.parametrize("source", ["in", "in/**/part-*"])
def test_files_are_united_by_name(format, source):
    write(f"in/part-2.{format}", [{"id": 1, "price": 2}])
    write(f"in/part-10.{format}.gz", [{"price": Decimal("2.5"), "ID": 2, "note": "x"}])
    write(f"in/x/part-1.{format}", [{"id": 3}])
    Path("in/_SUCCESS").touch()
    assert read(source, source_column="file").rows == [
        {"id": 1, "price": 2, "note": None, "file": f"in/part-2.{format}"},
        {"id": 2, "price": 2.5, "note": "x", "file": f"in/part-10.{format}.gz"},
        {"id": 3, "price": None, "note": None, "file": f"in/x/part-1.{format}"},
    ]


def test_a_partition_is_a_large_file_or_a_run_of_small_ones(monkeypatch):
    monkeypatch.setattr(gathering, "BATCH_BYTES", 100)
    for number, count in enumerate([1, 1, 50, 1]):
        write(f"in/{number}.csv", ROWS * count)

    def partitions(table):
        with table.open(hr.Context(), final=True) as scan:
            return [[*map(len, scan.read(part))] for part in reversed(scan.partitions)]

    assert (hr.read("in") >> partitions).run() == [[2], [100], [4]]


@pytest.mark.parametrize(
    ("format", "place"),
    [("csv", "line 3"), ("json", "record 2"), ("jsonl", "line 2"), ("parquet", "row 2")],
)
def test_a_row_among_small_files_knows_its_own_place(format, place):
    for name, values in {"a": ["a", "x1"], "b": [], "c": ["b", "y", "x2"], "d": ["x3"]}.items():
        write(f"{name}.{format}", pa.table({"v": pa.array(values, pa.string()), "w": values}))
    kept = hr.read(f"*.{format}", source_column="file") >> hr.where("length(v) > 1 OR v = 'y'")
    assert [row["file"][0] for row in kept.run().to_pylist()] == ["a", "c", "c", "d"]
    numbers = kept >> hr.derive(n="replace(v, 'x', '')") >> hr.cast(n="int64")
    with pytest.raises(hr.StepError, match=f"c.{format}, {place}"):
        numbers.run()
    assert len(numbers.run(rejects="bad.jsonl").to_pylist()) == 3
    [bad] = read("bad.jsonl").rows
    assert (bad["v"], bad["w"], bad["file"]) == ("y", "y", f"c.{format}")
    assert f'"_reject_line":{place[-1]},' in Path("bad.jsonl").read_text().replace(" ", "")


def test_each_small_file_is_understood_by_itself():
    files = {
        "a.csv": "id,v\n1,a\n",
        "b.csv": "Title\n\nid,v\n2,b\n\n3,c",
        "c.csv": "id,v\n4, d\n5, e\n",
        "d.csv": "id;v\n6;g\nTotal;\n",
    }
    for name, content in files.items():
        Path(name).write_text(content)
    found = read("*.csv", types="id:text")
    alone = [read(name, types="id:text") for name in files]
    assert found.rows == [row for one in alone for row in one.rows]
    assert sorted(found.notices) == sorted(notice for one in alone for notice in one.notices)
    with pytest.raises(hr.StepError, match="d.csv, line 3"):
        read("*.csv", types="id:int64")


@pytest.mark.parametrize("batch_bytes", [1, 1 << 20])
def test_a_column_that_comes_late_is_matched_too(batch_bytes, monkeypatch):
    monkeypatch.setattr(gathering, "BATCH_BYTES", batch_bytes)
    for name, row in {"a": {"id": 1}, "b": {"note": "x"}, "c": {"NOTE": "y"}}.items():
        write(f"{name}.jsonl", [row])
    assert read("*.jsonl").rows == [
        {"id": 1, "note": None},
        {"id": None, "note": "x"},
        {"id": None, "note": "y"},
    ]
    Path("c.jsonl").write_text('{"id": 1}\n{"id": 1, "id": 2}\n')
    with pytest.raises(hr.StepError, match="c.jsonl, line 2"):
        read("*.jsonl")


def test_all_the_files_decide_a_type(tmp_path, monkeypatch):
    (folder := tmp_path / "odd [name]").mkdir()
    monkeypatch.chdir(folder)
    (folder / "a.csv").write_text("zip,day\n10001,01/02/2024\n")
    (folder / "b.csv").write_text("Title\nzip;day\n00501;13/02/2024\n")
    found = read("*.csv")
    assert found.rows == [
        {"zip": "10001", "day": date(2024, 2, 1)},
        {"zip": "00501", "day": date(2024, 2, 13)},
    ]
    assert "b.csv, line 1: 'Title' is skipped" in found.said
    (folder / "c.csv").write_text("zip,day\n1,2,3\n")
    with pytest.raises(hr.StepError, match="c.csv, line 2"):
        read("*.csv")


def test_stated_types_that_differ_lose_nothing():
    pq.write_table(pa.table({"v": [2**53 + 1], "w": [1]}), "a.parquet")
    pq.write_table(pa.table({"v": [0.5], "w": ["x"]}), "b.parquet")
    found = read("*.parquet")
    assert found.rows == [{"v": "9007199254740993", "w": "1"}, {"v": "0.5", "w": "x"}]
    assert "column 'w' is text here and int64 before" in found.said


def test_which_files_are_meant():
    write("in/a.csv", ROWS)
    Path("in/README.md").touch()
    assert "left out, as no CSV files: 'in/README.md'" in read("in").said
    write("in/b.json", ROWS)
    with pytest.raises(hr.UsageError, match="several formats"):
        hr.read("in")
    assert read("in", format="json").rows == ROWS
    with pytest.raises(hr.StepError, match=r"there is no file in/\*\.tsv"):
        read("in/*.tsv")
    write("a[1].csv", ROWS)
    assert read("a[1].csv").rows == ROWS
    with pytest.raises(hr.StepError, match="column 'id' already"):
        read("in/a.csv", source_column="id")
