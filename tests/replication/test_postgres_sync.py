"""What transaction ids cannot see, and what only Postgres has."""

import threading
import time
import uuid

import psycopg
import pytest

import headrace as hr
from headrace.connectors.databases.postgres import tracking
from headrace.replication import table_sync
from tests.support.conformance import RICH, RICH_ROWS

pytestmark = pytest.mark.crossed

CREATE = "CREATE TABLE t (id int PRIMARY KEY, v text, updated_at timestamptz)"
FILL = "INSERT INTO t VALUES (1, 'a', '2024-01-01Z'), (2, 'b', '2024-01-02Z')"
COLUMNS = """SELECT attname, format_type(atttypid, atttypmod), attnotnull FROM pg_attribute
    WHERE attrelid = 't'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""


def assert_same(pair, query="SELECT t::text FROM t ORDER BY 1"):
    assert pair.target.sql(query) == pair.sql(query)


def test_tied_null_and_unchanged_stamps_all_arrive(postgreses):
    postgreses.sql(CREATE, FILL)
    postgreses.sync()
    postgreses.sql(
        "INSERT INTO t VALUES (3, 'tie', '2024-01-02Z'), (4, 'none', NULL)",
        "UPDATE t SET v = 'A' WHERE id = 1",
    )
    result = postgreses.sync()["t"]
    assert (result.method, result.inserted, result.updated) == ("transaction ids", 2, 1)
    assert_same(postgreses)


def late_commit(pair, **options):
    """A writes inside a savepoint and stays open; B commits; sync; A commits; sync."""
    with psycopg.connect(pair.source.location) as late:
        late.execute("SAVEPOINT s; INSERT INTO t VALUES (3, 'late', '2024-01-03Z'); RELEASE s")
        for day in (7, 8, 9):
            pair.sql(f"INSERT INTO t VALUES ({day}, 'early', '2024-01-0{day}Z')")
            pair.sync(**options)
    pair.sync(**options)


@pytest.mark.parametrize("options", [{}, {"cursor": "updated_at", "deletes": "ignore"}])
@pytest.mark.parametrize("is_first", [False, True])
def test_a_late_commit_arrives(postgreses, options, is_first):
    postgreses.sql(CREATE, FILL)
    if not is_first:
        postgreses.sync(**options)
    late_commit(postgreses, **options)
    assert_same(postgreses)


def test_a_role_that_may_only_select(postgreses):
    role = f"r{uuid.uuid4().hex}"
    postgreses.sql(
        CREATE,
        FILL,
        "CREATE TABLE secret (a int); CREATE SCHEMA hidden; CREATE TABLE hidden.h (a int)",
        f"CREATE ROLE {role} LOGIN PASSWORD 'x'; GRANT SELECT ON t TO {role}",
        f"ALTER ROLE {role} SET default_transaction_read_only = on",
    )
    source, target = postgreses.places
    postgreses.places = source.replace("postgres@", f"{role}:x@"), target
    with pytest.raises(hr.StepError, match=r"(?s)hidden.h: .*permission.*secret: .*permission"):
        postgreses.sync()
    for options in ({}, {"cursor": "updated_at"}):
        postgreses.sql("UPDATE t SET v = v || '!', updated_at = now()")
        postgreses.sync(tables="t", **options)
        assert_same(postgreses)


@pytest.mark.parametrize(
    "change",
    [
        "TRUNCATE t; INSERT INTO t VALUES (5, 'e'), (6, 'f')",
        "ALTER TABLE t RENAME TO gone; ALTER TABLE spare RENAME TO t",
        "ALTER TABLE t DROP v; ALTER TABLE t ADD v text DEFAULT 'anew'",
        "ALTER TABLE t ALTER v TYPE text USING upper(v)",
        "VACUUM FULL t",
        "VACUUM FREEZE t",
    ],
)
def test_changes_that_write_no_new_row(postgreses, change):
    postgreses.sql(
        CREATE,
        FILL,
        "CREATE TABLE spare (LIKE t INCLUDING ALL); INSERT INTO spare VALUES (1, 'x'), (2, 'y')",
    )
    postgreses.sync(tables="t")
    postgreses.sql(change)
    postgreses.sync(tables="t")
    assert_same(postgreses, "SELECT id, v FROM t ORDER BY 1")


def test_a_partitioned_table_arrives_once_and_an_attached_partition_too(from_postgres):
    from_postgres.sql(
        "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id)",
        "CREATE INDEX ON t (v)",
        "CREATE TABLE a PARTITION OF t FOR VALUES FROM (0) TO (10)",
        "CREATE TABLE b PARTITION OF t FOR VALUES FROM (10) TO (20)",
        "CREATE TABLE c (LIKE t); INSERT INTO c VALUES (21, 'old'); INSERT INTO t VALUES (1), (11)",
    )
    assert list(from_postgres.sync()) == ["c", "t"]
    from_postgres.sql(
        "ALTER TABLE t DETACH PARTITION b", "ALTER TABLE t ATTACH PARTITION c DEFAULT"
    )
    assert from_postgres.counts() == (1, 0, 1)
    from_postgres.assert_equal()


def test_an_inheriting_table_is_one_of_its_own(postgreses):
    postgreses.sql(CREATE, FILL, "CREATE TABLE heir () INHERITS (t); INSERT INTO heir VALUES (1)")
    assert [table.inserted for table in postgreses.sync().values()] == [1, 2]


def test_schemas(from_postgres):
    from_postgres.sql(
        "CREATE SCHEMA sales", "CREATE TABLE sales.t AS SELECT 1 a", "CREATE TABLE t AS SELECT 2 a"
    )
    assert list(from_postgres.sync(tables="sales.*")) == ["sales.t"]
    assert [table.action for table in from_postgres.sync(tables="public.*,sales.t").values()] == [
        "unchanged",
        "created",
    ]
    assert from_postgres.verify().is_equal


def test_odd_types_arrive_and_verify_in_every_target(from_postgres):
    from_postgres.sql(
        RICH,
        RICH_ROWS,
        """ALTER TABLE t ADD PRIMARY KEY (id), ADD n numeric DEFAULT 1.50,
        ADD f float4 DEFAULT 0.1,
        ADD d date DEFAULT '2024-01-01',
        ADD z timestamptz DEFAULT '2024-01-01 10:00:00.5Z',
        ADD b bool DEFAULT true,
        ADD c char(3) DEFAULT 'a', ADD ns numeric[] DEFAULT '{1.50,NULL}',
        ADD zs timestamptz[] DEFAULT '{2024-01-01Z}', ADD j json DEFAULT '{"b": 1, "a":  2e0}',
        ADD big float8 DEFAULT 1e300, ADD u uuid DEFAULT gen_random_uuid(),
        ADD p numeric(5,2) DEFAULT 1""",
    )
    from_postgres.sync()
    assert from_postgres.verify().is_equal
    from_postgres.sql(
        "UPDATE t SET n = 'NaN', p = 'NaN', f = 'NaN', d = '0044-03-15 BC' WHERE id = 2",
        "UPDATE t SET z = 'infinity' WHERE id = 2",
        "UPDATE t SET n = 1e-40 WHERE id = 3",
    )
    from_postgres.sync()
    assert from_postgres.verify().is_equal
    if from_postgres.replica().kind == "postgres":
        assert_same(from_postgres)
        assert_same(from_postgres, COLUMNS)


def test_enums_domains_and_indexes_are_made_and_followed(postgreses):
    postgreses.sql(
        "CREATE SCHEMA kinds; CREATE TYPE kinds.mood AS ENUM ('sad', 'glad')",
        "CREATE DOMAIN price AS numeric(5,2) CONSTRAINT cheap CHECK (VALUE < 10)",
        "CREATE TYPE offer AS (mood kinds.mood, price price)",
        "CREATE TABLE t (id int PRIMARY KEY, m kinds.mood NOT NULL, p price, o offer, a price[])",
        "CREATE INDEX odd ON t (m DESC, (id + 1)) WHERE id > 0",
        "INSERT INTO t VALUES (1, 'sad', 1.5, '(glad,2)', '{1,2}')",
    )
    postgreses.sync()
    postgreses.sql(
        "ALTER TYPE kinds.mood ADD VALUE 'calm' BEFORE 'glad'",
        "ALTER TYPE kinds.mood RENAME VALUE 'sad' TO 'blue'",
        "ALTER DOMAIN price DROP CONSTRAINT cheap",
        "INSERT INTO t VALUES (2, 'calm', 99), (3, 'glad', NULL)",
    )
    postgreses.sync()
    for query in (
        "SELECT t::text FROM t ORDER BY m",
        COLUMNS,
        "SELECT indexdef FROM pg_indexes WHERE tablename = 't' ORDER BY 1",
    ):
        assert_same(postgreses, query)


def test_all_tables_come_from_one_snapshot(postgreses):
    postgreses.sql("CREATE TABLE a AS SELECT 1 n; CREATE TABLE z AS SELECT 1 n")
    postgreses.sql(*(f"CREATE TABLE m{n} (n int)" for n in range(8)))

    def meddle(table):
        postgreses.sql("UPDATE a SET n = 2; UPDATE z SET n = 2")
        return table

    postgreses.sync(transforms={f"m{n}": meddle for n in range(8)})
    assert postgreses.target.sql("SELECT * FROM a, z") == [(1, 1)]


def test_a_slower_older_run_never_overwrites_a_newer_one(postgreses, monkeypatch):
    postgreses.sql(CREATE, FILL)
    postgreses.sync()
    postgreses.sql("UPDATE t SET v = 'older'")
    original = table_sync.probe

    def overtaken(*arguments):
        monkeypatch.setattr(table_sync, "probe", original)
        postgreses.sql("UPDATE t SET v = 'newer'")
        postgreses.sync()
        return original(*arguments)

    monkeypatch.setattr(table_sync, "probe", overtaken)
    assert postgreses.sync()["t"].action == "unchanged"
    assert postgreses.target.sql("SELECT DISTINCT v FROM t") == [("newer",)]


def test_an_alter_that_queues_behind_the_snapshot_is_no_deadlock(postgreses, monkeypatch):
    postgreses.sql(CREATE, FILL)
    altering = threading.Thread(target=postgreses.sql, args=["ALTER TABLE t ADD n int DEFAULT 5"])
    original = table_sync.probe

    def behind_an_alter(*arguments):
        monkeypatch.setattr(table_sync, "probe", original)
        altering.start()
        while not postgreses.sql(
            "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 't'::regclass"
        ):
            time.sleep(0.02)
        return original(*arguments)

    monkeypatch.setattr(table_sync, "probe", behind_an_alter)
    postgreses.sync()
    altering.join()
    assert_same(postgreses)


def test_positions_across_a_wraparound_and_after_a_restore():
    def since(*numbers):
        return tracking.written_since(*({"version": "v", "since": n, "until": n} for n in numbers))

    assert "age('4294967290'::xid)" in since(2**33 - 6, 2**33 + 9)
    assert since(500, 400) is None
    assert since(500, 2**31) is None


def test_a_position_that_ages_is_renewed_and_many_changes_need_no_list(postgreses, monkeypatch):
    postgreses.sql(CREATE, FILL)
    postgreses.sync()
    before = postgreses.state()
    monkeypatch.setattr(tracking, "_RENEW_AFTER", 0)
    monkeypatch.setattr(tracking, "_MOST_NOTED", 1)
    assert postgreses.counts() == (0, 0, 0)
    assert postgreses.state() != before
    postgreses.sql("UPDATE t SET v = 'x'")
    assert postgreses.counts() == (0, 2, 0)


def test_a_connection_that_is_cut_midway_is_never_taken_for_the_end(postgres):
    cut = "CASE WHEN n = 200000 THEN pg_terminate_backend(pg_backend_pid()) END"
    query = f"SELECT n, {cut} AS cut FROM generate_series(1, 400000) n"
    source = hr.read(postgres.location, query=query)
    for step in (source, source >> hr.select("n")):
        with pytest.raises(hr.StepError, match="'read' failed"):
            postgres.load(step)
