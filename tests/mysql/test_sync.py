"""MySQL as the source and as the target of a sync."""

from contextlib import closing
from datetime import UTC, datetime
from itertools import pairwise

import pytest

import headrace as hr
from headrace.connectors.databases import cursors
from headrace.connectors.databases.mysql.reader import MySqlReader
from tests.replication import test_cursors, test_sync, test_verify
from tests.support import mariadb
from tests.support.replicas import values
from tests.support.targets import Database

CREATE, FILL, CHANGE = test_sync.CREATE, test_sync.FILL, test_sync.CHANGE


@pytest.fixture
def pair(make_pair):
    return make_pair("mysql", "mysql")


@pytest.fixture
def synced(pair):
    pair.sql(CREATE, FILL)
    pair.sync()
    return pair


test_only_what_changed = test_sync.test_later_runs_carry_only_what_changed
test_nothing_new = test_sync.test_nothing_new_changes_nothing
test_marked_deletes = test_sync.test_deletes_can_be_marked_and_a_row_can_come_back
test_a_new_column = test_sync.test_a_new_column_is_filled_for_old_rows
test_a_dropped_column = test_sync.test_a_dropped_column_stays_and_is_reported
test_no_key = test_sync.test_tables_without_a_key_and_named_views
test_swapped_unique_values = test_sync.test_swapped_and_reused_unique_values
test_runs_at_once = test_sync.test_runs_at_once_leave_each_row_once
test_a_cursor = test_cursors.test_sync_by_the_first_cursor_that_a_table_has
test_repair = test_verify.test_verify_lists_keys_and_repair_mends_only_those


def test_a_key_that_changes_only_in_case(pair):
    pair.sql("CREATE TABLE t (k varchar(9) PRIMARY KEY)", "INSERT INTO t VALUES ('a'), ('b')")
    pair.sync()
    pair.sql("UPDATE t SET k = 'A' WHERE k = 'a'", "UPDATE t SET k = 'b ' WHERE k = 'b'")
    assert pair.differences()["t"].missing == 2
    assert pair.counts() == (2, 0, 2)
    pair.assert_equal()


def test_one_of_two_equal_rows_is_marked(pair):
    pair.sql("CREATE TABLE t (v int)", "INSERT INTO t VALUES (1), (1), (2)")
    pair.sync()
    pair.sql("DELETE FROM t WHERE v = 1 LIMIT 1")
    assert pair.counts(deletes="mark") == (0, 0, 1)
    marks = "SELECT v, _deleted_at IS NULL FROM t ORDER BY 1, 2"
    assert pair.target.sql(marks) == [(1, 0), (1, 1), (2, 1)]


def test_a_like_replica_has_the_sources_definition(pair):
    pair.sql(
        """CREATE TABLE t (id int PRIMARY KEY, a varchar(20) NOT NULL, b text,
        UNIQUE KEY by_a (a, id), KEY by_b (b(5), id)) PARTITION BY HASH (id) PARTITIONS 2""",
        "INSERT INTO t VALUES (1, 'a', 'b'), (2, 'a', NULL)",
    )
    for change in ("SELECT 1", "ALTER TABLE t MODIFY a varchar(30), DROP KEY by_b, ADD KEY (a)"):
        pair.sql(change)
        pair.sync()
        ours, theirs = (hr.connect(place).describe("t") for place in pair.places)
        assert (ours.columns, ours.key, ours.indexes) == (
            theirs.columns,
            theirs.key,
            theirs.indexes,
        )
        pair.assert_equal()


def test_a_replica_with_a_child_table_gets_new_columns_in_place(synced):
    synced.target.sql(
        "CREATE TABLE child (parent int, FOREIGN KEY (parent) REFERENCES t (id))",
        "INSERT INTO child VALUES (1)",
    )
    synced.sql(*CHANGE, "ALTER TABLE t ADD m int DEFAULT 1")
    before = synced.target.definition(), values(synced.target)
    with pytest.raises(hr.StepError, match="foreign key"):
        synced.sync()
    assert (synced.target.definition(), values(synced.target)) == before
    synced.target.sql("DELETE FROM child")
    synced.sync()
    synced.assert_equal()
    assert 'REFERENCES "t"' in synced.target.table("child").definition()


def test_all_tables_come_from_one_snapshot(pair, monkeypatch):
    pair.sql("CREATE TABLE t (v int)", "CREATE TABLE u (v int)")
    scan = MySqlReader.scan

    def busy(*arguments):
        pair.sql("INSERT INTO t VALUES (1)", "INSERT INTO u VALUES (1)")
        return scan(*arguments)

    monkeypatch.setattr(MySqlReader, "scan", busy)
    pair.sync()
    assert pair.target.sql("SELECT * FROM t UNION ALL SELECT * FROM u") == []


@pytest.mark.parametrize("sees_transactions", [True, False])
def test_a_serial_cursor_misses_no_late_commit(mysql, mysql_server, monkeypatch, sees_transactions):
    monkeypatch.setattr(cursors, "_PATIENCE_SECONDS", 0)
    mysql.sql("CREATE TABLE t (id serial)", "CREATE USER analyst", "GRANT SELECT ON t TO analyst")
    url = mysql.location if sees_transactions else mysql.location.replace("root@", "analyst@")
    log = Database("sqlite", "log.sqlite", table="log")
    source = hr.read(url, query='SELECT id FROM t WHERE "a" = $a', cursor="id")
    step = source >> log.sink(mode="append")
    try:
        with closing(mysql.connect()) as late:
            late.query("START TRANSACTION")
            late.query("INSERT INTO t VALUES ()")
            for _ in range(2):
                mysql.sql("INSERT INTO t VALUES ()")
                assert step.run(inputs={"a": "a"}).rows == 1
            late.commit()
        assert step.run(inputs={"a": "a"}).rows == 1
    finally:
        mariadb.sql(mysql_server, "DROP USER analyst")
    assert log.texts() == [("1",), ("2",), ("3",)]
    [(floor,)] = log.sql("SELECT json_extract(value, '$.floor') FROM _headrace_state")
    assert floor == ("3" if sees_transactions else None)


def test_a_cursor_on_a_query_keeps_the_types_that_comments_tell(mysql, postgres):
    row = {"id": 1, "at": datetime(2024, 1, 1, tzinfo=UTC), "paid": True}
    mysql.load([row])
    source = hr.read(mysql.location, query="SELECT * FROM t", cursor="at")
    assert [postgres.load(source, mode="append").rows for _ in range(2)] == [1, 0]
    assert repr(postgres.read_back()) == repr(mysql.read_back())


def test_chinook_goes_to_postgres_and_back(data, mysql_server, postgres, mysql):
    hr.connect(mysql_server).execute(data / "chinook" / "Chinook_MySql.sql")
    places = [f"{mysql_server}/Chinook", postgres.location, mysql.location]
    for source, target in pairwise(places):
        assert [hr.sync(source, target).run().rows for _ in range(2)] == [15_607, 0]
        assert hr.verify(source, target).run().is_equal
    assert hr.verify(places[0], places[-1]).run().is_equal
    for name in mysql.tables():
        everything = f"SELECT * FROM {name} ORDER BY 1, 2"
        assert mysql.sql(everything) == mariadb.sql(places[0], everything)
