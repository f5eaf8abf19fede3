"""The ways that a load loses data, tried on every connector that each can apply to."""

import dataclasses
import pickle
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

import headrace as hr
from headrace.connectors.location import Location
from headrace.connectors.options import checked_options
from headrace.connectors.registry import connector_for

TWO = "id,name\n1,a\n2,b\n"
TWO_ROWS = [("1", "a"), ("2", "b")]


def fails(match):
    return pytest.raises(hr.StepError, match=match)


def test_a_filled_target_needs_a_mode(target):
    assert target.load(TWO).rows == 2
    with fails("already holds rows.*append.*replace.*merge"):
        target.load("id,name\n3,c\n")
    assert target.texts() == TWO_ROWS


def test_a_target_without_rows_needs_none(target):
    assert target.load("id,name\n").rows == 0
    target.load(TWO)
    assert target.texts() == TWO_ROWS


def test_append_replace_and_merge(target):
    target.load(TWO, mode="append")
    target.load("id,name\n3,c\n", mode="append")
    assert target.texts() == [*TWO_ROWS, ("3", "c")]
    loaded = target.load("id,name\n2,B\n4,d\n", key="id")
    assert (loaded.rows, loaded.inserted, loaded.updated) == (2, 1, 1)
    assert target.texts() == [("1", "a"), ("2", "B"), ("3", "c"), ("4", "d")]
    target.load("id,name\n9,z\n", mode="replace")
    assert target.texts() == [("9", "z")]


def test_compound_key(target):
    target.load("a,b,v\n1,1,x\n1,2,y\n", key="a,b")
    target.load("a,b,v\n1,2,Y\n2,1,z\n", key=["a", "b"])
    assert sorted(target.texts()) == [("1", "1", "x"), ("1", "2", "Y"), ("2", "1", "z")]


def test_merge_of_nothing_but_keys(target):
    target.load("id\n1\n2\n", key="id")
    assert target.load("id\n2\n3\n", key="id").inserted == 1
    assert target.texts() == [("1",), ("2",), ("3",)]


@pytest.mark.parametrize("mode", ["merge", "replace"])
@pytest.mark.parametrize("exists", [False, True])
def test_repeated_key_keeps_the_last(target, exists, mode):
    if exists:
        target.load("id,v\n5,older\n", key="id")
    loaded = target.load("id,v\n5,old\n6,x\n5,new\n", key="id", mode=mode)
    assert (loaded.rows, loaded.superseded) == (2, 1)
    assert target.texts() == [("5", "new"), ("6", "x")]


def test_the_last_of_a_key_wins_across_many_batches(target):
    rows = pa.table({"id": [n % 7 for n in range(150_000)], "v": range(150_000)})
    assert target.load(rows, key="id").superseded == 150_000 - 7
    assert target.texts() == sorted((str(n % 7), str(n)) for n in range(150_000 - 7, 150_000))


def test_null_in_a_key_is_a_bad_row(target):
    target.load("a,b\n1,1\n", key="a,b")
    with fails("line 3, column 'b': is empty, but it is part of the key"):
        target.load("a,b\n2,2\n1,\n", key="a,b")
    assert target.texts() == [("1", "1")]


@pytest.mark.parametrize("options", [{"key": "id"}, {"mode": "append"}])
def test_overlapping_runs_all_apply(target, options):
    def load(worker):
        target.load([{"id": worker * 100 + n, "v": "x"} for n in range(100)], **options)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(load, range(4)))
    assert target.texts() == [(str(n), "x") for n in range(400)]


def test_a_source_that_fails_late_changes_nothing(target):
    target.load(TWO)
    with fails("'read' failed.*line 400002: .*3 fields"):
        target.load("id,name\n" + "1234567,abcdefgh\n" * 400_000 + "1,2,3\n", mode="replace")
    assert target.texts() == TWO_ROWS


def test_a_failed_first_load_leaves_nothing(target):
    with fails("part of the key"):
        target.load("id,v\n,a\n", key="id")
    assert not list(Path().iterdir())
    with fails("no (file|table)"):
        target.read_back()


def test_failed_replace_keeps_the_old_rows(database):
    database.sql("CREATE TABLE t (id int, name text NOT NULL)", "INSERT INTO t VALUES (1, 'a')")
    with fails("line 3, column 'name': is empty, but the column is NOT NULL"):
        database.load("id,name\n7,x\n8,\n", mode="replace")
    assert database.texts() == [("1", "a")]


@pytest.mark.parametrize("empty", ["id,name\n", ""])
def test_empty_replace_is_refused(target, empty):
    target.load(TWO)
    with fails("would empty.*allow_empty"):
        target.load(empty, mode="replace")
    assert target.texts() == TWO_ROWS
    target.load(empty, mode="replace", allow_empty=True)
    assert target.texts() == []


@pytest.mark.parametrize("empty", ["id,name\n", ""])
@pytest.mark.parametrize("options", [{"key": "id"}, {"mode": "append"}])
def test_adding_no_rows_changes_nothing(target, empty, options):
    target.load(TWO)
    assert target.load(empty, **options).rows == 0
    assert target.texts() == TWO_ROWS


@pytest.fixture
def parent(database):
    cascade = "" if database.kind == "duckdb" else "ON DELETE CASCADE"
    database.sql(
        "CREATE TABLE t (id int PRIMARY KEY, name text, note text DEFAULT 'none')",
        f"CREATE TABLE child (parent int REFERENCES t (id) {cascade})",
        "CREATE VIEW names AS SELECT name FROM t",
        "INSERT INTO t VALUES (1, 'a', 'x'), (2, 'b', 'y')",
        "INSERT INTO child VALUES (1)",
    )
    return database


def test_replace_keeps_a_child_table_and_a_view(parent):
    parent.load("id,name\n1,A\n3,C\n", mode="replace")
    assert parent.texts() == [("1", "A", "none"), ("3", "C", "none")]
    assert parent.sql("SELECT * FROM child") == [(1,)]
    assert sorted(parent.sql("SELECT * FROM names")) == [("A",), ("C",)]


@pytest.mark.parametrize("rows", ["id,name\n2,b\n", "name\nb\n", ""])
def test_replace_never_orphans_a_child(parent, rows):
    with fails("would delete the row with id = 1, which .*child"):
        parent.load(rows, mode="replace", allow_empty=True)
    assert len(parent.rows()) == 2
    assert parent.sql("SELECT * FROM child") == [(1,)]


def test_replace_keeps_an_index(database):
    database.sql("CREATE TABLE t (id int, name text)", "CREATE UNIQUE INDEX by_name ON t (name)")
    database.load(TWO)
    database.load(TWO, mode="replace")
    with fails("refuses a row"):
        database.load(TWO, mode="append")
    assert database.texts() == TWO_ROWS


@pytest.mark.parametrize("options", [{}, {"key": "id"}])
def test_generated_and_identity_columns(database, options):
    identity, stored = {
        "postgres": ("int GENERATED ALWAYS AS IDENTITY", "STORED"),
        "sqlite": ("INTEGER PRIMARY KEY", "STORED"),
        "duckdb": ("int DEFAULT nextval('ids')", "VIRTUAL"),
    }[database.kind]
    database.sql(
        *["CREATE SEQUENCE ids"] * (database.kind == "duckdb"),
        f"CREATE TABLE t (id {identity}, n int, total int GENERATED ALWAYS AS (n * 2) {stored})",
    )
    database.load("id,n,total\n1,1,0\n2,2,0\n3,3,0\n", **options)
    database.sql("INSERT INTO t (n) VALUES (4)")
    assert database.texts() == [(str(n), str(n), str(2 * n)) for n in (1, 2, 3, 4)]


def test_odd_names_stay_as_they_are(target):
    names = ["Fee $", "Fee %", "select", 'a"b', "it's", "a.b", "%s", "$1", "?", "größe", "rowid"]
    row = {name: n for n, name in enumerate(names)}
    target.load([row], key='a"b')
    target.load([row | {"select": 99}], key='a"b')
    assert target.read_back() == [row | {"select": 99}]
    assert list(target.rows()[0]) == names


def test_names_that_differ_in_case_alone(target):
    if target.kind in ("sqlite", "duckdb"):
        with fails("ignores case in names, so it cannot hold both of 'ID', 'id'"):
            target.load("ID,id\n1,2\n")
    else:
        target.load("ID,id\n1,2\n")
        target.load("id,ID\n3,1\n", key="ID")
        assert target.read_back() == [{"ID": 1, "id": 3}]


def test_columns_match_but_for_case_and_spaces(database):
    database.load(TWO)
    database.load([{"NAME ": "c", "Id": 3}], key="id")
    assert database.texts() == [*TWO_ROWS, ("3", "c")]


@pytest.mark.parametrize("options", [{"key": "id"}, {"mode": "append"}])
@pytest.mark.parametrize(
    ("first", "later"),
    [
        (pa.array([3]), "3.7"),
        (pa.array([3], pa.int16()), "9007199254740993"),
        (pa.array([Decimal("1.25")], pa.decimal128(5, 2)), "1.239"),
        (pa.array([Decimal("1.25")], pa.decimal128(5, 2)), "12345678901234567.891"),
        (pa.array([3]), "1e-05"),
    ],
)
def test_a_column_that_we_made_is_widened(target, first, later, options):
    target.load(pa.table({"id": [1], "n": first}), **options)
    target.load(f"id,n\n2,{later}\n", **options)
    assert [Decimal(n) for _, n in target.texts()] == [first[0].as_py(), Decimal(later)]


def test_widening_in_the_middle_of_a_load_keeps_key_index_and_view(database):
    database.load("id,n\n1,1\n", key="id")
    database.sql("CREATE INDEX by_n ON t (n)", "CREATE VIEW ids AS SELECT 1 AS one FROM t")
    numbers = [Decimal(n) for n in range(2, 70_000)] + [Decimal("0.5")]
    database.load(pa.table({"id": numbers, "n": numbers}), mode="append")
    assert database.sql("SELECT count(*), sum(n) * 2 FROM t") == [(70_000, 69_999 * 70_000 + 1)]
    assert database.sql("SELECT count(*) FROM ids") == [(70_000,)]
    database.sql("DROP INDEX by_n")
    with fails("refuses a row"):
        database.load("id,n\n1,1\n", mode="append")
    database.load("id,n\n1,0.25\n", mode="merge")
    assert database.sql("SELECT n * 4 FROM t WHERE id = 1") == [(1,)]


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        ("integer", "3.7"),
        ("numeric(5,2)", "1.239"),
        ("numeric(5,2)", "1234.5"),
        ("date", "2024-01-01 10:00"),
    ],
)
def test_a_column_of_the_users_is_never_widened_or_rounded(database, declared, value):
    database.load("id,n\n1,1\n")  # a table of ours by this name is gone, and so is its mark
    database.sql("DROP TABLE t", f"CREATE TABLE t (id int, n {declared})")
    with fails(f"line 2, column 'n': '{value}.*' does not fit"):
        database.load(f"id,n\n1,{value}\n")
    assert database.rows() == []


def test_a_code_never_goes_into_a_number_column_that_we_guessed(database):
    database.load("zip\n10001\n")
    with fails("line 2, column 'zip': '00501' does not fit.*is a code"):
        database.load("zip\n00501\n", mode="append")


def test_text_reaches_a_text_column_unparsed(database):
    database.sql("CREATE TABLE t (a text, b text, c text, d text)")
    database.load("a,b,c,d\n1.50,t,2024-01-01T10:00+05:30,1e-05\n2.5,FALSE,2024-01-01T10:00Z,1\n")
    assert database.texts() == [
        ("2.5", "FALSE", "2024-01-01T10:00Z", "1"),
        ("1.50", "t", "2024-01-01T10:00+05:30", "1e-05"),
    ]


@pytest.mark.parametrize("options", [{"key": "id"}, {"mode": "append"}])
def test_drift_adds_a_column_and_keeps_the_old_one(target, options):
    target.load("id,old\n1,a\n")
    target.load("id,new\n2,b\n", **options)
    assert target.texts() == [("1", "a", None), ("2", None, "b")]


def test_partial_merge_keeps_what_the_input_lacks(target):
    target.load("id,a,b\n1,x,y\n", key="id")
    target.load("id,a\n1,X\n", key="id")
    assert target.texts() == [("1", "X", "y")]


def test_partial_merge_into_a_table_with_required_columns(database):
    database.sql("CREATE TABLE t (id int PRIMARY KEY, a text, b text NOT NULL)")
    database.load("id,a,b\n1,x,y\n")
    database.load("id,a\n1,\n", mode="merge")
    assert database.texts() == [("1", None, "y")]


@pytest.mark.parametrize("options", [{"key": "id"}, {"mode": "append"}])
def test_a_row_that_the_database_refuses_is_named(database, options):
    database.sql("CREATE TABLE t (id int, n int CHECK (n < 100))")
    rows = "id,n\n" + "".join(f"{n},{500 if n == 40 else 1}\n" for n in range(60))
    step = hr.read(write("a.csv", rows)) >> hr.where("id % 2 = 0")
    with fails("refuses a row" if database.kind == "duckdb" else "a.csv, line 42: .*refuses a row"):
        database.load(step, **options)
    assert database.rows() == []


def write(name, text):
    Path(name).write_text(text)
    return name


def test_a_wrong_option_is_an_error_before_any_work(target):
    with pytest.raises(hr.UsageError, match=r"no option 'allow_emty'.*'allow_empty'"):
        target.sink(allow_emty=True)
    foreign = {"table": "t"} if not target.options else {"delimiter": ";"}
    for make in (target.sink, target.source):
        with pytest.raises(hr.UsageError, match="no option"):
            make(**foreign)
    with pytest.raises(hr.UsageError, match="mode must be one of"):
        target.sink(mode="upsert")


def test_an_unknown_key_gets_a_suggestion(target):
    with fails("no column 'nmae' in the input. Did you mean 'name'"):
        target.load(TWO, key="nmae")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"mode": "replace"}, [("2", "b", "B")]),
        ({"key": "id"}, [("1", "a", None), ("2", "b", "B")]),
    ],
)
def test_the_source_may_be_the_target(target, options, expected):
    target.load(TWO)
    step = target.source() >> hr.where("id > 1") >> hr.derive(big="upper(name)")
    target.load(step, lock_timeout=5, **options)
    assert target.texts() == expected


@pytest.mark.parametrize(("mode", "copies"), [("replace", 1), ("append", 2)])
def test_the_source_may_be_the_target_untouched(target, mode, copies):
    target.load(TWO)
    target.load(target.source(), mode=mode, lock_timeout=5)
    assert target.texts() == sorted(TWO_ROWS * copies)


def test_a_retry_finds_the_receipt_and_a_new_run_appends_again(target):
    table, sink = hr.read([{"id": 1}]).run(), target.sink(mode="append")
    first = hr.Context()
    sink.apply(table, first)
    assert sink.apply(table, dataclasses.replace(first, attempt=2)).rows == 1
    assert target.texts() == [("1",)]
    sink.apply(table, hr.Context(attempt=2))
    assert target.texts() == [("1",), ("1",)]


def test_staging_a_partition_twice_is_harmless(target):
    location, context = Location.of(target.location), hr.Context()
    connector = connector_for(location)
    options = checked_options(connector.write_options, target.options, "")
    table = hr.read([{"id": 1}]).run()
    with connector.begin(location, options, context) as load:
        with table.open(context, final=True) as scan:
            load.prepare(scan)
            load.stage(scan.partitions)
            load.stage(scan.partitions)
        assert load.publish().rows == 1
    assert target.texts() == [("1",)]


def test_a_plan_can_be_pickled_and_opened_twice(target):
    target.load(TWO)

    def copied(table):
        plan = pickle.loads(pickle.dumps(table))
        return plan.to_pylist(), plan.to_pylist()

    once, again = (target.source() >> hr.where("id > 1") >> hr.cast(id="text") >> copied).run()
    assert once == again == [{"id": "2", "name": "b"}]


def test_a_held_lock_ends_in_an_error(target):
    location = Location.of(target.location)
    connector = connector_for(location)
    options = checked_options(connector.write_options, target.options, "")
    with connector.begin(location, options, hr.Context()), fails("still locked.*lock_timeout"):
        target.load(TWO, lock_timeout=0.2)
