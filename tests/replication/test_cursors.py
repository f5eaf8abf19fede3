import json

import psycopg
import pytest

import headrace as hr
from headrace.connectors.databases import cursors

pytestmark = pytest.mark.crossed

CREATE = "CREATE TABLE t (id int PRIMARY KEY, v text, updated_at timestamp)"
FILL = "INSERT INTO t VALUES (1, 'old', '2020-01-01 00:00:00'), (2, 'b', '2024-01-02 10:00:00')"
NEWS = """INSERT INTO t VALUES (3, 'tie', '2024-01-02 10:00:00'), (4, 'none', NULL),
    (5, 'a little late', '2024-01-02 09:30:00'), (6, 'future', '2999-01-01 00:00:00')"""


def test_sync_by_the_first_cursor_that_a_table_has(pair):
    pair.sql(CREATE, FILL, "CREATE TABLE plain (id int PRIMARY KEY)")
    options = {"cursor": "changed_at,UPDATED_AT"}
    pair.sync(**options)
    pair.sql(NEWS, "DELETE FROM t WHERE id = 1", "INSERT INTO plain VALUES (1)")
    results = pair.sync(**options)
    assert (
        results["t"].method,
        results["t"].inserted,
        results["t"].updated,
        results["t"].deleted,
    ) == ("cursor", 4, 0, 1)
    assert (results["plain"].method != "cursor", results["plain"].inserted) == (True, 1)
    assert pair.sync(**options)["t"].action == "unchanged"
    pair.sql(
        "UPDATE t SET v = 'now', updated_at = current_date WHERE id = 4",
        "UPDATE t SET updated_at = '2998-01-01 00:00:00' WHERE id = 2",
    )
    pair.sql("UPDATE t SET updated_at = NULL WHERE id = 4")
    assert pair.counts(**options) == (0, 2, 0)
    pair.assert_equal()


def test_a_cursor_cannot_see_an_old_row_change_but_verify_can(postgreses):
    postgreses.sql(CREATE, FILL)
    postgreses.sync(cursor="updated_at")
    postgreses.sql("UPDATE t SET v = 'unseen' WHERE id = 1")
    assert postgreses.sync(cursor="updated_at")["t"].action == "unchanged"
    assert postgreses.differences()["t"].keys["changed"] == [{"id": 1}]


@pytest.mark.parametrize("source", [{"table": "t"}, {"query": "SELECT * FROM t WHERE id > $least"}])
def test_an_incremental_read_appends_each_row_once(database, make_target, source):
    target = make_target("sqlite")
    step = (
        hr.read(database.location, cursor="updated_at", **source)
        >> hr.where("v <> 'old'")
        >> hr.derive(v="upper(v)")
        >> target.sink(mode="append")
    )
    database.sql(CREATE, FILL)
    assert [step.run(inputs={"least": 0}).rows for _ in range(2)] == [1, 0]
    database.sql(NEWS)
    assert [step.run(inputs={"least": 0}).rows for _ in range(2)] == [4, 0]
    database.sql("ALTER TABLE t ADD COLUMN more int DEFAULT 1")
    assert step.run(inputs={"least": 0}).rows == 0
    assert [row[0] for row in target.texts()] == ["2", "3", "4", "5", "6"]
    target.sql("DELETE FROM t")
    assert step.run(inputs={"least": 0}).rows == 5


def test_equal_rows_are_each_a_row(database):
    database.sql("CREATE TABLE log (day date)")
    step = hr.read(database.location, table="log", cursor="day") >> database.sink(mode="append")
    for _ in range(3):
        database.sql("INSERT INTO log VALUES ('2024-01-01'), (NULL)")
        assert step.run().rows == 2


def test_a_serial_cursor_misses_no_late_commit_and_then_moves_on(postgres, make_target):
    target = make_target("sqlite")
    step = postgres.source(cursor="id") >> target.sink(mode="append")
    postgres.sql("CREATE TABLE t (id serial)", "INSERT INTO t DEFAULT VALUES")
    with psycopg.connect(postgres.location) as late:
        late.execute("INSERT INTO t DEFAULT VALUES")
        for _ in range(3):
            postgres.sql("INSERT INTO t DEFAULT VALUES")
            step.run()
    assert step.run().rows == 1
    assert [row[0] for row in target.texts()] == ["1", "2", "3", "4", "5"]
    [(bookmark,)] = target.sql("SELECT value FROM _headrace_state")
    assert json.loads(bookmark)["floor"] == "5"


def test_the_bookmark_commits_only_with_the_rows(database, make_target):
    target = make_target("postgres")
    step = database.source(cursor="updated_at") >> target.sink(key="id")
    database.sql(CREATE, FILL)
    step.run()
    database.sql(NEWS)
    target.sql("ALTER TABLE t ADD CONSTRAINT few CHECK (id < 6)")
    with pytest.raises(hr.StepError, match="few"):
        step.run()
    target.sql("ALTER TABLE t DROP CONSTRAINT few")
    assert step.run().rows == 4


def test_more_rows_than_can_be_remembered_are_never_appended_twice(postgres, monkeypatch):
    monkeypatch.setattr(cursors, "MOST_REMEMBERED", 2)
    postgres.sql(CREATE, "INSERT INTO t SELECT n, '', '2024-01-01' FROM generate_series(1, 3) n")
    source, appended = postgres.source(cursor="updated_at"), postgres.table("appended")
    assert [postgres.table("merged").load(source, key="id").inserted for _ in range(2)] == [3, 0]
    assert [appended.load(source, mode="append").rows for _ in range(2)] == [3, 0]
    postgres.sql("INSERT INTO t VALUES (4, 'tie', '2024-01-01')")
    with pytest.raises(hr.StepError, match="cannot be told from those that were appended"):
        appended.load(source, mode="append")


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
@pytest.mark.parametrize(
    "change", ["ALTER n TYPE numeric(9,2)", "DROP note", "ALTER id TYPE numeric(9,1)"]
)
def test_a_changed_column_appends_no_row_again(postgres, key, change):
    postgres.sql(f"CREATE TABLE t (id int {key}, n int, note text, at timestamptz DEFAULT now())")
    postgres.sql("INSERT INTO t VALUES (1, 1), (2, 2)")
    source, log = postgres.source(cursor="at") >> hr.select("id"), postgres.table("log")
    log.load(source, mode="append")
    postgres.sql(f"ALTER TABLE t {change}", "INSERT INTO t VALUES (3, 3)")
    assert [log.load(source, mode="append").rows for _ in range(2)] == [1, 0]


@pytest.mark.parametrize(
    ("sink", "message"),
    [
        (hr.write("a.csv", mode="append"), "needs a database as its target"),
        (hr.write("a.sqlite", table="t", mode="replace"), "must append or merge"),
        (hr.select("id"), "needs one write after it"),
    ],
)
def test_a_cursor_without_a_place_for_its_bookmark_is_refused(postgres, sink, message):
    postgres.sql(CREATE, FILL)
    with pytest.raises(hr.StepError, match=message):
        (postgres.source(cursor="updated_at") >> sink).run()
