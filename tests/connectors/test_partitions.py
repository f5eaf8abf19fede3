"""Folders that are partitioned by columns."""

import shutil
import subprocess
import sys
from datetime import UTC
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import headrace as hr
from headrace.connectors.files import hive, manifest, partitioning, shuffling
from tests.support.files import read

ODD = [None, "", " ", "00501", "501", "..", "../../x", "/", "a=b", "%2F", "é*", "NULL", hive.NULL]
ROWS = [{"k": "a", "id": 1}, {"k": "b", "id": 2}]
KEYS = [
    st.text("aA0./\\%=_ \n\0é", max_size=4),
    st.sampled_from(["1", "10001"]),
    st.booleans(),
    st.integers(-(2**63), 2**63 - 1),
    st.decimals(-100, 100, places=2),
    st.floats(allow_nan=False),
    st.dates(),
    st.datetimes(timezones=st.just(UTC)),
    st.binary(max_size=2),
]


def write(rows, to="t", **options):
    return (hr.read(rows) >> hr.write(to if "." in to else f"{to}/", **options)).run()


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


def files(folder="t"):
    return sorted(path for path in Path(folder).rglob("*") if path.is_file())


def fails(match):
    return pytest.raises(hr.HeadraceError, match=match)


@pytest.mark.parametrize("format", ["parquet", "csv", "tsv.gz"])
def test_odd_values_stay_in_the_folder_and_come_back(format):
    rows = [{"id": n, "_a/b": value, "v": None, "n": n % 2} for n, value in enumerate(ODD)]
    write(rows, "in/t", format=format, partition_by="_a/b,n")
    assert {len(path.parts) for path in files(".")} == {3, 5}
    assert files(".") == files("in/t")
    found = read("in/t")
    assert [list(row.items()) for row in by_id(found.rows)] == [list(row.items()) for row in rows]
    assert not found.notices


@pytest.mark.parametrize("format", ["parquet", "csv"])
@settings(max_examples=25)
@given(
    st.sampled_from(KEYS).flatmap(lambda keys: st.lists(keys | st.none(), min_size=1, max_size=4))
)
def test_any_values_come_back_with_their_type(format, keys):
    table = hr.read([{"id": n, "k": key} for n, key in enumerate(keys)]).run()
    hr.write(f"t.{format}", partition_by="k", mode="replace").run(table)
    assert by_id(read(f"t.{format}").rows) == table.to_pylist()
    assert len(files(f"t.{format}")) <= len(keys) + 1


def test_rows_of_nothing_but_their_partition_are_kept():
    rows = [{"k": 1, "a": None, "b": None}, {"k": 1, "a": "x", "b": None}]
    write(rows, format="csv", partition_by="k", delimiter=";")
    write(rows, format="csv", mode="append")
    assert read("t").rows == rows * 2
    assert {path.read_text() for path in files()[1:]} == {"a;b\n;\nx;\n"}


def test_other_programs_read_it_and_it_reads_theirs():
    rows = [{"id": n, "k": value} for n, value in enumerate(ODD)]
    write(rows, partition_by="k")
    query = "FROM read_parquet('t/**/*.parquet', hive_types = {k: text}) ORDER BY id"
    assert duckdb.sql(query).to_arrow_table().to_pylist() == rows
    theirs = pa.Table.from_pylist([row | {"year": 2024} for row in rows[:-1]])
    ds.write_dataset(
        theirs, "u", format="parquet", partitioning=["year", "k"], partitioning_flavor="hive"
    )
    found = read("u")
    assert by_id(found.rows) == theirs.to_pylist()
    assert "folders give the columns 'year', 'k'" in found.said
    assert read("u/year=2024/k=00501/*.parquet").rows == [{"id": 3, "year": 2024, "k": "00501"}]


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_modes(format):
    write(ROWS, format=format, partition_by="k")
    first = files()
    write([{"K": "a", "id": 3, "new": "x"}], mode="append")
    assert set(first) < set(files())
    assert write([{"k": "c", "id": 2}], key="id").updated == 1
    assert [tuple(row.values()) for row in by_id(read("t").rows)] == [
        ("a", 1, None),
        ("c", 2, None),
        ("a", 3, "x"),
    ]
    assert [path.name for path in sorted(Path("t").iterdir())] == ["_headrace.json", "k=a", "k=c"]
    with fails("partitioned by 'k'. Only a replace"):
        write(ROWS, mode="append", partition_by="id")
    with fails(f"holds .{format} files, not TSV"):
        write(ROWS, mode="append", format="tsv")
    with fails("it has no column 'late'"):
        write([{"k": "a", "late": 1}], mode="append", schema_changes=False)
    write(ROWS, mode="replace", partition_by="id")
    assert (read("t").rows, read("t/id=2").rows, len(files())) == (ROWS, ROWS[1:], 3)


@pytest.mark.parametrize("format", ["parquet", "csv"])
@pytest.mark.parametrize("adding", [{"mode": "append"}, {"key": "id"}])
@pytest.mark.parametrize("codes", [["10001", "00501"], ["00501", "10001"]])
def test_a_code_among_numbers_makes_them_text(format, adding, codes):
    for n, code in enumerate(codes):
        Path("a.csv").write_text(f"id,zip\n{n},{code}\n")
        (hr.read("a.csv") >> hr.write("t", format=format, partition_by="zip", **adding)).run()
    assert [row["zip"] for row in by_id(read("t").rows)] == codes


def test_rows_keep_their_order_across_spills(monkeypatch):
    monkeypatch.setattr(shuffling, "HELD_BYTES", 1)
    write(pa.table({"id": range(150_000), "k": [0, 1, 2] * 50_000}), partition_by="k")
    assert len(files()) == 4
    found = hr.read("t").run().to_arrow()
    assert found["id"].to_pylist() == [n for k in range(3) for n in range(k, 150_000, 3)]


KILLED = """
import os, sys, headrace as hr
from headrace.connectors.files import commit
commit.replacing = lambda *arguments: os._exit(9)
(hr.read([{"k": "z", "id": 9}]) >> hr.write("in/t/", mode="append", partition_by="k")).run()
"""


AT_THE_MANIFEST = """
from headrace.connectors.files.stores import disk
disk._Unlocked.commit = disk._Draft.commit
disk._Draft.commit"""


def test_a_killed_load_publishes_nothing_and_shows_other_programs_nothing():
    for before in ([], ROWS):
        assert subprocess.run([sys.executable, "-c", KILLED]).returncode == 9
        assert list(Path("in/t/k=z").iterdir())
        assert ds.dataset("in/t").count_rows() == len(before)
        assert len(duckdb.sql("FROM glob('in/t/k=z/*.parquet')").fetchall()) == 0
        for source in ("in/t", "in/t/*/*.parquet", "in/**/*.parquet"):
            if before:
                assert by_id(read(source).rows) == before
            else:
                with fails("there is no file"):
                    read(source)
        write(ROWS, "in/t", mode="append", partition_by="k")
        assert not Path("in/t/k=z").exists()


def test_a_load_that_is_killed_as_its_files_get_their_names_publishes_nothing():
    write(ROWS, "in/t", partition_by="k")
    killed = KILLED.replace("commit.replacing", AT_THE_MANIFEST)
    assert subprocess.run([sys.executable, "-c", killed]).returncode == 9
    assert list(Path("in/t/k=z").glob("part-*"))
    assert by_id(read("in/t").rows) == by_id(read("in/**/*.parquet").rows) == ROWS
    write(ROWS, "in/t", mode="append")
    assert not Path("in/t/k=z").exists()


def test_a_load_that_fails_after_its_files_are_written_removes_them(monkeypatch):
    write(ROWS, partition_by="k")
    before = files()

    def disk_is_full(self):
        raise OSError("No space left on device")

    monkeypatch.setattr(manifest.Manifest, "encoded", disk_is_full)
    with fails("No space left"):
        write(ROWS, mode="append")
    assert files() == before


def test_files_of_others_are_left_alone():
    Path("t").mkdir()
    Path("t/theirs.parquet").write_text("x")
    with fails("no _headrace.json.*'theirs.parquet'. Choose an empty folder"):
        write(ROWS, partition_by="k", mode="replace")
    write(ROWS, "u", partition_by="k")
    shutil.copy("t/theirs.parquet", "u/k=a")
    write(ROWS, "u", mode="replace")
    shutil.rmtree("u/k=b")
    found = read("u")
    assert found.rows == ROWS[:1]
    assert "no load wrote them: 'u/k=a/theirs.parquet'" in found.said
    assert "deleted since they were loaded: 'k=b/part-" in found.said


def test_a_partitioned_folder_within_another_keeps_its_files():
    write(ROWS, partition_by="k")
    write([{"n": "1", "id": 9}], "t/k=inner", partition_by="n")
    write(ROWS, mode="replace")
    assert read("t/k=inner").rows == [{"n": "1", "id": 9}]
    assert read("t").rows == ROWS


def test_only_new_takes_what_was_appended():
    step = hr.read("t", format="parquet", only_new=True)
    step >>= hr.write("a.sqlite", table="t", mode="append")
    for rows in (ROWS, [{"k": "c", "id": 3}], []):
        write(rows, partition_by="k", mode="append")
        assert step.run().rows == len(rows)
    assert read("a.sqlite", table="t").column("k") == ["a", "b", "c"]


def test_refusals(monkeypatch):
    monkeypatch.setattr(partitioning, "MOST_PARTITIONS", 2)
    for rows, by, message in [
        (ROWS, "kk", "no column 'kk' in the input"),
        (ROWS, "k,id", "must leave a column"),
        (pa.table({"k": [[1]], "id": [1]}), "k", "cannot name folders"),
        ([*ROWS, {"k": "é" * 50}], "k", "row 3, column 'k': .* too long for a folder's name"),
        ([*ROWS, {"k": "c"}], "k", "over 2 partitions"),
    ]:
        with fails(message):
            write(rows, partition_by=by)
    assert not files()
    with fails("no option 'partition_by'"):
        write(ROWS, "t.json", partition_by="k")
    write(ROWS, "a.csv")
    with fails("a.csv is a file, and partitions need a folder"):
        write(ROWS, "a.csv", partition_by="k", mode="replace")
    Path("t/_headrace.json").write_text('{"format": 2}')
    with fails("has format 2"):
        read("t", format="csv")
