from functools import reduce
from operator import rshift
from pathlib import Path

import pytest

import headrace as hr


def load(database, *steps, **options):
    writing = hr.write(database.location, **database.options, **options)
    return reduce(rshift, [hr.read("*.csv", only_new=True), *steps, writing]).attempt()


def test_each_file_is_loaded_once(database):
    Path("a.csv").write_text("id\n1\n")
    assert load(database, mode="append").value.rows == 1
    Path("a.csv").write_text("id\n1\n")
    assert load(database, hr.where("id > 0"), mode="append").value.rows == 0
    Path("b.csv").write_text("id\n2\n")
    Path("c.csv").write_text("id\n3\n")
    assert load(database, hr.check("id < 3"), mode="append").error
    assert load(database, mode="append").value.rows == 2
    assert load(database, mode="append").value.rows == 0
    assert database.texts() == [("1",), ("2",), ("3",)]


def test_a_changed_file_is_merged_again_and_never_appended_again(database):
    Path("a.csv").write_text("id,v\n1,a\n")
    load(database, key="id")
    Path("a.csv").write_text("id,v\n1,b\n")
    assert "a.csv has changed since" in str(load(database, mode="append").error)
    assert "must append or merge" in str(load(database, mode="replace").error)
    load(database, key="id")
    assert database.texts() == [("1", "b")]


@pytest.mark.parametrize("format", ["csv", None])
@pytest.mark.parametrize("left", ["README.md", "b.csv.part"])
def test_what_stays_in_a_drained_folder_is_no_data(format, left):
    def loaded():
        reading = hr.read("in", format=format, only_new=True, delimiter=";")
        return (reading >> hr.write("a.sqlite", table="t", mode="append")).run().rows

    Path("in").mkdir()
    Path("in/a.csv").write_text("id\n1\n")
    Path("in", left).write_text("id\n2\n")
    assert loaded() == 1
    Path("in/a.csv").unlink()
    assert loaded() == 0
    Path("in", left).rename("in/b.csv")
    assert loaded() == 1


def test_a_folder_of_files_with_another_extension_is_not_drained():
    Path("in").mkdir()
    step = hr.read("in", format="csv", only_new=True)
    step >>= hr.write("a.sqlite", table="t", mode="append")
    for name in "ab":
        Path(f"in/{name}.txt").write_text("id\n1\n")
        assert step.run().rows == 1


@pytest.mark.parametrize(("source", "format"), [("in", "csv"), ("in", None), ("in/*", None)])
@pytest.mark.crossed
def test_a_folder_may_be_drained_or_get_an_empty_file(database, source, format):
    def loaded():
        reading = hr.read(source, format=format, only_new=True, types={"n": "integer"})
        step = reading >> hr.where("n > 0") >> database.sink(mode="append")
        return step.run(rejects="in/bad.csv").rows

    Path("in").mkdir()
    assert "there is no file" in str(load(database, mode="append").error)
    Path("in/a.csv").write_text("id,n\n1,1\n2,x\n")
    Path("in/b.csv").write_text("id\n3\n")
    assert [loaded(), loaded()] == [1, 0]
    Path("in/c.csv").touch()
    assert [loaded(), loaded()] == [0, 0]
    for name in "abc":
        Path(f"in/{name}.csv").unlink()
    assert loaded() == 0
    Path("in/bad.csv").unlink()
    assert loaded() == 0
    Path("in/d.csv").write_text("id,n\n4,4\n")
    assert loaded() == 1
    assert database.texts() == [("1", "1"), ("4", "4")]
