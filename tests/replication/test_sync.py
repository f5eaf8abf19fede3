"""The ways that a replica falls out of step, tried between every kind of source and target."""

import hashlib
import itertools
import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

import headrace as hr
from headrace.connectors.databases.duckdb.sink import DuckDbDatabase
from headrace.connectors.databases.postgres.sink import PostgresDatabase
from headrace.connectors.databases.sqlite.sink import SqliteDatabase
from headrace.replication.steps import sync
from tests.support.replicas import values

pytestmark = pytest.mark.crossed

CREATE = "CREATE TABLE t (id int PRIMARY KEY, name text NOT NULL, n int)"
FILL = "INSERT INTO t VALUES (1, 'a', 10), (2, 'b', NULL), (3, 'c', 30)"
CHANGE = [
    "INSERT INTO t VALUES (4, 'd', 40)",
    "UPDATE t SET n = 20 WHERE id = 2",
    "DELETE FROM t WHERE id = 1",
]


def fails(match):
    return pytest.raises(hr.StepError, match=match)


@pytest.fixture
def synced(pair):
    pair.sql(CREATE, FILL)
    assert pair.counts() == (3, 0, 0)
    return pair


def test_later_runs_carry_only_what_changed(synced):
    synced.sql(*CHANGE)
    assert synced.counts(dry_run=True) == (1, 1, 1)
    assert len(synced.replica().rows()) == 3
    assert synced.counts() == (1, 1, 1)
    synced.assert_equal()
    synced.sql("DELETE FROM t")
    assert synced.counts() == (0, 0, 3)
    synced.assert_equal()


def test_nothing_new_changes_nothing(synced):
    before = synced.state()
    assert [synced.sync()["t"].action for _ in range(2)] == ["unchanged"] * 2
    assert synced.state() == before


def test_a_changed_key_is_a_delete_and_an_insert(synced):
    synced.sql("UPDATE t SET id = 9 WHERE id = 1")
    assert synced.counts() == (1, 0, 1)
    synced.assert_equal()


def test_deletes_can_be_ignored(synced):
    synced.sql(*CHANGE)
    assert synced.counts(deletes="ignore") == (1, 1, 0)
    synced.sql("DELETE FROM t WHERE id = 2", "UPDATE t SET n = 0 WHERE id = 3")
    assert synced.counts(deletes="ignore") == (0, 1, 0)
    assert [row[0] for row in values(synced.replica())] == ["1", "2", "3", "4"]
    assert synced.verify().is_equal
    assert synced.counts() == (0, 0, 0), "leaving the option out once must not delete them"
    assert synced.counts(deletes="mirror") == (0, 0, 2)


def test_deletes_can_be_marked_and_a_row_can_come_back(synced):
    def marked():
        return [str(row["id"]) for row in synced.replica().rows() if row["_deleted_at"]]

    synced.sql(*CHANGE)
    assert synced.counts(deletes="mark") == (1, 1, 1)
    assert marked() == ["1"]
    assert synced.sync(deletes="mark")["t"].action == "unchanged"
    assert synced.verify().is_equal
    synced.sql("INSERT INTO t VALUES (1, 'again', 1)", "DELETE FROM t WHERE id = 3")
    synced.sync(deletes="mark")
    assert (marked(), len(synced.replica().rows())) == (["3"], 4)
    assert synced.verify().is_equal


def test_a_new_column_is_filled_for_old_rows(synced):
    required = "" if synced.source.kind == "duckdb" else "NOT NULL"
    synced.sql(
        f"ALTER TABLE t ADD COLUMN plan text {required} DEFAULT 'free'",
        "ALTER TABLE t ADD COLUMN note text",
    )
    assert synced.sync()["t"].changes == ["column 'plan' is new", "column 'note' is new"]
    synced.assert_equal()


def test_a_dropped_column_stays_and_is_reported(synced):
    synced.sql(
        "ALTER TABLE t DROP COLUMN name",
        "INSERT INTO t VALUES (4, 40)",
        "UPDATE t SET n = 0 WHERE id = 1",
    )
    assert synced.sync()["t"].changes == ["column 'name' is gone, and stays in the target"]
    assert values(synced.replica())[::3] == [["1", "a", "0"], ["4", None, "40"]]


@pytest.mark.parametrize("deletes", ["mirror", "ignore"])
@pytest.mark.parametrize(
    ("type", "value"),
    [("bigint", "9007199254740993"), ("numeric(9,3)", "1.239"), ("text", "'many'")],
)
def test_a_column_follows_its_new_type(synced, type, value, deletes):
    if synced.source.kind != "sqlite":  # which takes any value as it is
        synced.sql(f"ALTER TABLE t ALTER COLUMN n TYPE {type}")
    synced.sql(f"UPDATE t SET n = {value} WHERE id = 2")
    synced.sync(deletes=deletes)
    synced.assert_equal()


def test_a_dropped_table_stays_and_is_reported(synced, caplog):
    synced.sql("CREATE TABLE other (a int)", "DROP TABLE t")
    with caplog.at_level("INFO"):
        assert list(synced.sync()) == ["other"]
    assert "t is gone from the source" in caplog.text
    assert len(synced.replica().rows()) == 3


@pytest.mark.parametrize("damage", ["DROP TABLE t", "DELETE FROM t", "DELETE FROM t WHERE id = 2"])
def test_a_damaged_target_is_filled_again(synced, damage):
    if not synced.is_folder:
        synced.target.sql(damage)
    elif damage.startswith("DROP"):
        Path(synced.replica().location).unlink()
    else:
        keep = hr.where("id::int <> 2" if "WHERE" in damage else "false")
        synced.replica().load(synced.replica().source() >> keep, mode="replace", allow_empty=True)
    synced.sync()
    synced.assert_equal()


def test_a_filled_table_that_the_sync_did_not_make_is_refused(pair):
    pair.sql(CREATE, FILL)
    pair.replica().load("id,name,n\n1,a,10\n2,mine,\n7,mine too,\n")
    with fails("table t: .*did not make.*adopt"):
        pair.sync()
    assert len(pair.replica().rows()) == 3
    assert pair.counts(adopt=True) == (1, 1, 1)
    pair.sql(*CHANGE)
    pair.sync()
    pair.assert_equal()


@pytest.mark.parametrize("kind", ["postgres", "sqlite", "duckdb"])
def test_a_table_made_anew_by_somebody_else_is_not_the_replica(make_pair, kind):
    synced = make_pair("sqlite", kind)
    synced.sql(CREATE, FILL)
    synced.sync()
    synced.target.sql("DROP TABLE t", "CREATE TABLE t (id int)", "INSERT INTO t VALUES (77)")
    with fails("did not make"):
        synced.sync()
    synced.target.sql("DROP TABLE t")
    synced.target.load("id\n77\n")
    with fails("did not make"):
        synced.sync()


def test_a_bookmark_from_another_source_is_refused(synced, make_target):
    other = make_target(synced.source.kind)
    other.sql(CREATE)
    synced.places = other.location, synced.places[1]
    with fails("the target has it from t in .*adopt"):
        synced.sync()
    assert len(synced.replica().rows()) == 3


def test_tables_without_a_key_and_named_views(pair):
    pair.sql(
        "CREATE TABLE t (a int, b text)",
        "INSERT INTO t VALUES (1, 'x'), (1, 'x'), (NULL, NULL)",
        "CREATE VIEW v AS SELECT a, count(*) AS n FROM t GROUP BY a",
    )
    assert list(pair.sync()) == ["t"]
    for change, counts in [
        ("INSERT INTO t VALUES (1, 'x'), (2, 'y')", (2, 0, 0)),
        ("UPDATE t SET b = 'z' WHERE a = 2", (1, 0, 1)),
        ("DELETE FROM t WHERE a IS NULL", (0, 0, 1)),
        ("DELETE FROM t WHERE a = 1; INSERT INTO t VALUES (1, 'x')", (0, 0, 2)),
    ]:
        pair.sql(*change.split(";"))
        assert pair.counts(tables="*,v") == counts
        pair.assert_equal("t")
        pair.assert_equal("v", tables="v")


def test_swapped_and_reused_unique_values(pair):
    pair.sql(
        "CREATE TABLE t (id int PRIMARY KEY, email text UNIQUE)",
        "INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')",
    )
    pair.sync()
    pair.sql(
        "UPDATE t SET email = 'x' WHERE id = 1",
        "UPDATE t SET email = 'a' WHERE id = 2",
        "UPDATE t SET email = 'b' WHERE id = 1",
        "DELETE FROM t WHERE id = 3",
        "INSERT INTO t VALUES (4, 'c')",
    )
    assert pair.counts() == (1, 2, 1)
    pair.assert_equal()


@pytest.mark.parametrize("kind", ["postgres", "sqlite", "duckdb"])
def test_a_like_replica_gets_key_not_null_and_indexes_and_follows_them(make_pair, kind):
    pair = make_pair(kind, kind)
    pair.sql(CREATE, FILL, "CREATE UNIQUE INDEX by_name ON t (name)")
    pair.sync()
    for row in ("1, 'z'", "9, NULL", "9, 'a'"):
        with pytest.raises(Exception, match=r"(?i)constraint"):
            pair.target.sql(f"INSERT INTO t VALUES ({row}, 0)")
    pair.sql("DELETE FROM t WHERE id = 2", "ALTER TABLE t ADD m int", "CREATE INDEX by_m ON t (m)")
    pair.sync()
    pair.sql("DROP INDEX by_m", "DROP INDEX by_name", "INSERT INTO t VALUES (9, 'a', 0, 0)")
    if kind != "sqlite":
        pair.sql("ALTER TABLE t ALTER name DROP NOT NULL", "INSERT INTO t VALUES (8, NULL, 0, 0)")
    pair.sync()
    pair.assert_equal()


class Killed(BaseException):
    pass


@pytest.mark.parametrize("target", ["postgres", "sqlite", "duckdb", "csv"])
@pytest.mark.parametrize("is_first", [True, False])
def test_a_kill_after_any_statement_leaves_each_row_once(make_pair, target, is_first, monkeypatch):
    """That includes a kill after the commit, before its reply is acted on."""
    pair, left = make_pair("sqlite", target), [math.inf]

    def then_killed(original):
        def counted(*arguments):
            result = original(*arguments)
            left[0] -= 1
            if left[0] < 0:
                raise Killed
            return result

        return counted

    kinds = {"postgres": PostgresDatabase, "sqlite": SqliteDatabase, "duckdb": DuckDbDatabase}
    points = (
        [(kinds[target], name) for name in ("rows", "change", "commit")]
        if target in kinds
        else [(Path, "replace")]
    )
    for owner, name in points:
        monkeypatch.setattr(owner, name, then_killed(getattr(owner, name)))
    for survived in itertools.count():
        table = "t" + str(survived) * is_first
        if is_first or not survived:
            pair.sql(*(statement.replace(" t ", f" {table} ") for statement in (CREATE, FILL)))
        if not is_first:
            pair.sync()
            pair.sql("UPDATE t SET id = id + 10 WHERE id % 10 = 1", "UPDATE t SET n = n + 1")
        left[0] = survived
        with suppress(Killed):
            pair.sync(tables=table)
        was_killed, left[0] = left[0] < 0, math.inf
        pair.sync(tables=table)
        assert values(pair.replica(table)) == values(pair.source.table(table))
        if not was_killed:
            break
    assert survived > 2


def test_runs_at_once_leave_each_row_once(pair):
    pair.sql(CREATE, FILL, "CREATE TABLE log (a int)", "INSERT INTO log VALUES (1)")
    for changes in ([], [*CHANGE, "INSERT INTO log VALUES (1)"]):
        for change in changes:
            pair.sql(change)
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda _: pair.sync(), range(3)))
        pair.assert_equal()
        pair.assert_equal("log")


def test_choosing_tables_and_columns(pair):
    pair.sql(
        CREATE, FILL, "CREATE TABLE t_old (a int)", "CREATE TABLE users (id int PRIMARY KEY, n int)"
    )
    choice = {
        "tables": "T*",
        "exclude": "*_old",
        "exclude_columns": "t.n",
        "hash_columns": "id,name",
    }
    assert list(pair.sync(**choice)) == ["t"]
    pair.sql(*CHANGE)
    pair.sync(**choice)
    expected = [
        tuple(hashlib.sha256(v.encode()).hexdigest() for v in row) for row in ("2b", "3c", "4d")
    ]
    assert sorted(pair.replica().texts()) == sorted(expected)
    assert pair.verify(**choice).is_equal
    for forgetful in (pair.sync, partial(pair.verify, repair=True)):
        with fails("'id', 'name', 'n' has been hashed or excluded so far"):
            forgetful(tables="t")
    with fails("no table 'user'.*Did you mean 'users'"):
        pair.sync(tables="user")
    with fails("no column 't.nmae'.*Did you mean 't.name'"):
        pair.sync(hash_columns="t.nmae")


def test_a_pattern_for_a_name_does_not_match_its_schema_or_table(make_pair):
    pair = make_pair("sqlite", "sqlite")
    pair.sql("CREATE TABLE events (id int, email text)", "CREATE TABLE mails (id int)")
    assert list(pair.sync(exclude="m*", exclude_columns="e*")) == ["events"]
    assert pair.target.sql("SELECT name FROM pragma_table_info('events')") == [("id",)]


def test_a_transform_may_filter_and_change_rows(pair):
    pair.sql(CREATE, FILL)
    transforms = {"t": hr.where("n > 5") >> hr.derive(name="upper(name)")}
    assert pair.counts(transforms=transforms) == (2, 0, 0)
    assert pair.sync(transforms=transforms)["t"].action == "unchanged"
    pair.sql("UPDATE t SET n = 1 WHERE id = 1", "UPDATE t SET n = 20 WHERE id = 2")
    assert pair.counts(transforms=transforms) == (1, 0, 1)
    assert values(pair.replica()) == [["2", "B", "20"], ["3", "C", "30"]]
    with fails("table t: .*(is no key|refuses|Duplicate|duplicate)"):
        pair.sync(transforms={"t": hr.derive(id="1")})


def test_one_failing_table_stops_no_other_and_its_row_is_not_passed(make_pair):
    pair = make_pair("sqlite", "postgres")
    pair.sql(CREATE, FILL, "CREATE TABLE u (a int)")
    pair.sync()
    pair.sql(
        "UPDATE t SET name = 'a' || char(0) WHERE id = 1", *CHANGE[:2], "INSERT INTO u VALUES (1)"
    )
    for _ in range(2):
        with fails("table t: .*column 'name'.*NUL"):
            pair.sync()
    assert (len(pair.replica().rows()), len(pair.replica("u").rows())) == (3, 1)
    pair.sql("UPDATE t SET name = 'mended' WHERE id = 1")
    assert pair.counts() == (1, 2, 0)


def test_a_dry_run_of_a_first_sync_makes_nothing(pair):
    pair.sql(CREATE, FILL)
    before = set(Path().rglob("*"))
    assert pair.sync(dry_run=True)["t"].action == "created"
    assert set(Path().rglob("*")) == before
    assert pair.counts() == (3, 0, 0)


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_a_run_on_record_takes_no_file_for_another(make_pair, format):
    pair = make_pair("sqlite", format)
    pair.sql(CREATE, FILL, "CREATE TABLE a (id int PRIMARY KEY)", "INSERT INTO a VALUES (1), (9)")
    pair.sync()
    pair.sql(*CHANGE, "DELETE FROM a WHERE id = 9")
    tables = sync(*pair.places).run(record=True).tables
    assert [(t.inserted, t.updated, t.deleted) for t in tables] == [(0, 0, 1), (1, 1, 1)]
    pair.assert_equal()


def test_a_table_name_cannot_leave_its_folder(make_pair):
    pair = make_pair("sqlite", "csv")
    pair.sql('CREATE TABLE "/../up" (a int)')
    pair.sync()
    assert [path.parent.name for path in Path().rglob("*.csv")] == ["replica"]


def test_a_database_is_not_its_own_replica(database):
    database.sql(CREATE)
    with fails("the same database"):
        sync(database.location, database.location).run()
