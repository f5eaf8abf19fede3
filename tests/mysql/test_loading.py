"""A load is whole or nothing, although DDL commits. And keys are exact, whatever the collation."""

import dataclasses
import itertools
import math
from contextlib import closing, suppress

import pymysql
import pytest

import headrace as hr
from headrace.connectors.databases.load import DatabaseLoad
from headrace.connectors.databases.mysql.connection import Server
from headrace.testing.targets import TWO, TWO_ROWS, fails, source_of
from tests.support import mariadb
from tests.support.replicas import values

KEYS = ["a", "A", "a ", "á"]


class Killed(BaseException):
    pass


@pytest.fixture
def kills(monkeypatch):
    """Runs work again and again, and kills it one statement later each time, until it survives.

    As after SIGKILL, its connections close and it can tidy nothing.
    """
    left, opened = [math.inf], []
    connect, query = Server.connect, pymysql.Connection.query

    def noted(server, **options):
        if left[0] < 0:
            raise Killed
        opened.append(connect(server, **options))
        return opened[-1]

    def counted(connection, sql, *more):
        result = query(connection, sql, *more)
        text = sql.decode() if isinstance(sql, bytes) else sql
        # Only these commit, so a kill after any other is as one after the last of these.
        left[0] -= text.startswith(("CREATE TABLE", "CREATE INDEX", "ALTER", "RENAME", "COMMIT"))
        if left[0] < 0:
            for session in opened:
                session.connection._force_close()
            raise Killed
        return result

    monkeypatch.setattr(Server, "connect", noted)
    monkeypatch.setattr(pymysql.Connection, "query", counted)

    def each(prepare, work):
        for survived in itertools.count():
            prepare()
            left[0] = survived
            with suppress(Killed):
                work()
            was_killed, left[0] = left[0] < 0, math.inf
            yield
            if not was_killed:
                assert survived > 1
                return

    return each


def rows_of(target):
    """Without empty columns. None if there is no table."""
    if "t" not in target.tables():
        return None
    return sorted([str(v) for v in row if v is not None] for row in values(target))


@pytest.mark.parametrize(
    ("exists", "options", "after"),
    [
        (False, {"mode": "append"}, [["2.5", "x", "new"]]),
        (True, {"mode": "append"}, [["1", "a"], ["2", "b"], ["2.5", "x", "new"]]),
        (True, {"mode": "replace"}, [["2.5", "x", "new"]]),
    ],
)
def test_a_kill_leaves_the_old_rows_or_the_new_and_a_retry_each_once(
    mysql, kills, exists, options, after
):
    table, sink = source_of("id,name,more\n2.5,x,new\n").run(), mysql.sink(**options)
    before, contexts = [list(row) for row in TWO_ROWS] if exists else None, []

    def prepare():
        contexts.append(hr.Context())
        mysql.sql("DROP TABLE IF EXISTS t")
        if exists:
            mysql.load(TWO)

    for _ in kills(prepare, lambda: sink.apply(table, contexts[-1])):
        assert rows_of(mysql) in (before, after)
        assert hr.connect(mysql.location).tables() in ([], ["t"])
        assert sink.apply(table, dataclasses.replace(contexts[-1], attempt=2)).rows == 1
        assert (rows_of(mysql), mysql.tables()) == (after, ["t"])


def test_the_next_load_takes_back_the_columns_of_one_that_was_killed(mysql, kills):
    table, sink = source_of("id,name,more\n2.5,x,new\n").run(), mysql.sink(mode="append")
    shapes = []

    def prepare():
        mysql.sql("DROP TABLE IF EXISTS t")
        mysql.load(TWO)
        shapes[:] = [mysql.definition()]

    for _ in kills(prepare, lambda: sink.apply(table, hr.Context())):
        is_loaded = len(rows_of(mysql)) == 3
        shape = mysql.definition() if is_loaded else shapes[0]
        mysql.load("id,name\n7,c\n", mode="append")
        assert mysql.definition() == shape
        assert not mysql.sql("SELECT * FROM _headrace_state WHERE kind = 'undo'")


@pytest.mark.parametrize(
    "changes",
    [
        None,
        ["UPDATE t SET v = 7 WHERE id = 1"],
        ["ALTER TABLE t MODIFY v date, ADD w int DEFAULT 1", "CREATE INDEX by_w ON t (w)"],
    ],
    ids=["first", "rows", "shape"],
)
def test_a_killed_sync_leaves_the_old_table_or_the_new(make_pair, kills, changes):
    pair, before = make_pair("mysql", "mysql"), []

    def held():
        return "t" in pair.target.tables() and (pair.target.definition(), values(pair.target))

    def prepare():
        pair.target.sql("DROP TABLE IF EXISTS t, _headrace_state")
        pair.sql(
            "DROP TABLE IF EXISTS t",
            "CREATE TABLE t (id int PRIMARY KEY, v int)",
            "INSERT INTO t VALUES (1, 20240101), (2, 20240102)",
        )
        if changes:
            pair.sync()
            pair.sql("DELETE FROM t WHERE id = 2", "INSERT INTO t VALUES (3, NULL)", *changes)
        before[:] = [held()]

    for _ in kills(prepare, pair.sync):
        left = held()
        pair.sync()
        assert left in (before[0], held())
        assert values(pair.target) == values(pair.source)


@pytest.mark.parametrize("options", [{"mode": "append"}, {"mode": "replace"}, {"key": "id"}])
def test_a_load_that_fails_takes_its_new_and_wider_columns_back(mysql, options):
    mysql.load("id,n\n1,1\n", key="id")
    mysql.sql("ALTER TABLE t ALTER n SET DEFAULT 3, ADD CHECK (id < 9)")
    before = mysql.definition()
    with fails("line 3: .*refuses a row"):
        mysql.load("id,n,more\n2,0.5,x\n9,1,y\n", **options)
    assert (mysql.definition(), mysql.texts()) == (before, [("1", "1")])
    mysql.load("id,n\n2,0.5\n", **options)
    assert "DEFAULT 3.0" in mysql.definition().replace("'", "")


def test_a_column_that_somebody_has_used_meanwhile_stays(mysql, monkeypatch):
    def fail(load):
        mysql.sql("INSERT INTO t VALUES (2, 0.5, 'theirs')")
        raise hr.HeadraceError("too late")

    mysql.load("id,n\n1,1\n")
    monkeypatch.setattr(DatabaseLoad, "_merge", fail)
    with fails("too late"):
        mysql.load("id,n,more\n3,0.5,x\n", mode="append")
    assert mysql.texts() == [("1", "1.0", None), ("2", "0.5", "theirs")]


def test_ctrl_c_leaves_no_draft(mysql, monkeypatch):
    def interrupt(load):
        raise KeyboardInterrupt

    monkeypatch.setattr(DatabaseLoad, "publish", interrupt)
    with pytest.raises(KeyboardInterrupt):
        mysql.load(TWO)
    assert mysql.tables() == []


def test_a_reader_sees_the_old_rows_during_a_replace(mysql, monkeypatch):
    mysql.load(TWO)
    seen, publish = [], DatabaseLoad.publish
    monkeypatch.setattr(
        DatabaseLoad, "publish", lambda load: seen.append(mysql.texts()) or publish(load)
    )
    mysql.load("id,name\n3,c\n", mode="replace")
    assert (seen, mysql.texts()) == ([TWO_ROWS], [("3", "c")])


def test_a_replace_of_rows_that_point_to_each_other(mysql):
    mysql.sql("CREATE TABLE t (id int PRIMARY KEY, boss int, FOREIGN KEY (boss) REFERENCES t (id))")
    for _ in range(2):
        mysql.load("id,boss\n1,\n2,1\n", mode="replace")
    with fails("line 3: .*foreign key"):
        mysql.load("id,boss\n1,\n2,7\n", mode="replace")
    assert mysql.texts() == [("1", None), ("2", "1")]


def test_a_merge_takes_linear_time_whatever_the_statistics_say(mysql):
    def reads():
        return int(mysql.sql("SHOW GLOBAL STATUS LIKE 'Handler_read_rnd_next'")[0][1])

    rows = [{"id": n, "v": n} for n in range(2000)]
    mysql.sql("CREATE TABLE u (id int PRIMARY KEY, v int) STATS_AUTO_RECALC 0")
    mysql.table("u").load(rows)
    mysql.sql("RENAME TABLE u TO t")  # which forgets how many rows it has
    for key in ("id", "v"):
        before = reads()
        assert mysql.load(rows, key=key).updated == 2000
        assert reads() - before < 100_000


def test_a_table_without_transactions_is_refused(mysql):
    mysql.sql("CREATE TABLE t (id int, name text) ENGINE MyISAM")
    with fails("is a MyISAM table, which has no transactions"):
        mysql.load(TWO)


def test_keys_that_differ_in_case_accents_or_spaces_are_different_keys(mysql):
    assert mysql.load([{"k": key, "v": 1} for key in KEYS], key="k").rows == 4
    assert mysql.load([{"k": "a ", "v": 2}], key="k").updated == 1
    assert dict(mysql.sql("SELECT k, v FROM t")) == {"a": 1, "A": 1, "a ": 2, "á": 1}


@pytest.mark.parametrize("declared", ["varchar(9)", "text"])
def test_a_merge_is_exact_under_a_loose_collation(mysql, declared):
    mysql.sql(f"CREATE TABLE t (k {declared}, v int)", "INSERT INTO t VALUES ('a', 0)")
    loaded = mysql.load([{"k": key, "v": 1} for key in KEYS[1:]], key="k")
    assert (loaded.inserted, loaded.superseded) == (3, 0)
    assert dict(mysql.sql("SELECT k, v FROM t")) == {"a": 0, "A": 1, "a ": 1, "á": 1}


@pytest.mark.parametrize("keys", [["A"], ["a "], ["b", "B"]])
def test_a_key_that_a_unique_index_takes_for_another_is_a_bad_row(mysql, keys):
    mysql.sql("CREATE TABLE t (k varchar(9) PRIMARY KEY, v int)", "INSERT INTO t VALUES ('a', 0)")
    with fails(f"row {len(keys)}: .*Duplicate entry"):
        mysql.load([{"k": key, "v": 1} for key in keys], key="k")
    assert mysql.texts() == [("a", "0")]


def test_long_keys_are_told_apart_by_their_ends(mysql):
    rows = [{"k": "x" * 2000 + end} for end in "aab"]
    with fails("row 1, column 'k'.*longer than 768 characters"):
        mysql.load(rows, key="k")
    mysql.sql("CREATE TABLE t (k text)")
    assert [mysql.load(rows, key="k").inserted for _ in range(2)] == [2, 0]


@pytest.mark.parametrize("name", ["x" * 65, "space ", "😀"])
def test_a_name_that_mysql_cannot_hold(mysql, name):
    with fails("a name in MySQL has at most 64 characters"):
        mysql.load([{name: 1}])


def test_a_user_who_may_only_insert(mysql, mysql_server, caplog):
    mysql.sql("CREATE TABLE t (id int, name text)")
    mysql.sql("CREATE USER clerk IDENTIFIED BY 'p@ss/é'", "GRANT INSERT ON t TO clerk")
    url = mysql.location.replace("root@", "clerk:p%40ss%2F%C3%A9@")
    try:
        with caplog.at_level("INFO"):
            (source_of(TWO) >> hr.write(url, table="t", mode="append")).run()
    finally:
        mariadb.sql(mysql_server, "DROP USER clerk")
    assert mysql.texts() == TWO_ROWS
    assert "has no receipt" in caplog.text


def test_a_row_that_another_session_has_locked_ends_in_an_error(mysql):
    mysql.load(TWO, key="id")
    with closing(mysql.connect()) as other:
        other.query("START TRANSACTION")
        other.query("DELETE FROM t")
        with fails("holds a lock too long.*lock_timeout"):
            mysql.load(TWO, key="id", lock_timeout=0.1)
