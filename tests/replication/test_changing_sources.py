"""Sources whose shape and values change in ways that a replica could be stuck on, or misled by."""

import pytest

import headrace as hr
from tests.support.replicas import values

pytestmark = pytest.mark.crossed


def in_step(pair, *statements, **options):
    pair.sql(*statements)
    result = pair.sync(**options)["t"]
    assert pair.verify().is_equal
    return result


@pytest.mark.parametrize(
    ("type", "first", "odd", "change"),
    [
        ("timestamptz", "'2024-01-01Z'", "'infinity'", "v = 7"),
        ("numeric", "1.5", "1e40", "k = 1.50, v = 7"),
    ],
)
def test_a_key_that_is_spelled_anew_is_not_doubled(from_postgres, type, first, odd, change):
    create = f"CREATE TABLE t (k {type} PRIMARY KEY, v int)"
    in_step(from_postgres, create, f"INSERT INTO t VALUES ({first}, 1)")
    in_step(from_postgres, f"INSERT INTO t VALUES ({odd}, 2)")
    in_step(from_postgres, f"UPDATE t SET {change} WHERE v = 1")
    assert len(from_postgres.replica().read_back()) == 2
    in_step(from_postgres, f"DELETE FROM t WHERE k = {odd}")
    assert len(from_postgres.replica().rows()) == 1


@pytest.mark.parametrize("target", ["postgres", "sqlite", "duckdb", "parquet"])
@pytest.mark.parametrize("deletes", ["mirror", "mark"])
@pytest.mark.parametrize(
    ("type", "first", "odd"),
    [
        ("integer", "5", "''"),
        ("datetime", "'2024-01-01 10:00:00'", "''"),
        ("boolean", "1", "5"),
        ("boolean", "1", "'true'"),
    ],
)
def test_a_value_of_another_kind_in_sqlite_arrives_as_it_is(
    make_pair, target, deletes, type, first, odd
):
    pair = make_pair("sqlite", target)
    create = f"CREATE TABLE t (id integer PRIMARY KEY, v {type})"
    in_step(pair, create, f"INSERT INTO t VALUES (1, {first})", deletes=deletes)
    in_step(pair, f"INSERT INTO t VALUES (2, {odd})")
    assert [row[:2] for row in values(pair.replica())] == values(pair.source)


def test_each_new_transform_is_applied(make_pair):
    pair = make_pair("sqlite", "sqlite")
    pair.source.load("id,v\n1,10\n", key="id")
    for factor in range(1, 7):
        pair.sync(transforms={"t": hr.derive(v=f"v * {factor}")})
        assert pair.replica().rows() == [{"id": 1, "v": 10 * factor}]


def test_without_a_key_a_dropped_column_stays_and_deletes_are_marked(from_postgres):
    create = "CREATE TABLE t (note text, v int, at timestamptz DEFAULT '2024-01-01Z')"
    in_step(from_postgres, create, "INSERT INTO t VALUES ('a', 1), ('b', 2), ('c', 3), ('c', 3)")
    in_step(from_postgres, "ALTER TABLE t DROP note")
    in_step(from_postgres, "DELETE FROM t WHERE v = 1")
    in_step(from_postgres, "DELETE FROM t WHERE ctid = (SELECT max(ctid) FROM t)", deletes="mark")
    found = sorted(
        (row["note"], bool(row["_deleted_at"])) for row in from_postgres.replica().rows()
    )
    assert found == [("b", False), ("c", False), ("c", True)]


def test_a_kept_row_is_not_rounded_when_its_column_narrows(from_postgres):
    create = "CREATE TABLE t (id int PRIMARY KEY, v numeric(6,3) NOT NULL)"
    in_step(from_postgres, create, "INSERT INTO t VALUES (1, 1.239), (2, 2.25)", deletes="mark")
    in_step(from_postgres, "DELETE FROM t WHERE id = 1", "ALTER TABLE t ALTER v TYPE numeric(6,1)")
    kept, live = values(from_postgres.replica())
    assert ("1.239" in kept, live[1]) == (True, "2.3")


@pytest.mark.parametrize("deletes", ["mirror", "mark"])
@pytest.mark.parametrize(
    "change",
    [
        "ALTER v TYPE timestamptz USING to_timestamp(v)",
        "ALTER v TYPE bool USING v > 0",
        "ALTER v TYPE float8 USING v / 3.0",
        "DROP v; ALTER TABLE t ADD v date DEFAULT '2020-01-01'",
        "ALTER v TYPE int[] USING ARRAY[v]",
    ],
)
def test_a_column_may_become_anything(from_postgres, change, deletes):
    create = "CREATE TABLE t (id int PRIMARY KEY, v int, w text)"
    in_step(
        from_postgres, create, "INSERT INTO t VALUES (1, 1, 'stays'), (2, 2, '')", deletes=deletes
    )
    in_step(from_postgres, "ALTER TABLE t DROP w")
    for statement in f"ALTER TABLE t {change}".split(";"):
        in_step(from_postgres, statement)
    assert "stays" in [row["w"] for row in from_postgres.replica().rows()]


@pytest.mark.parametrize("change", ["ADD id serial PRIMARY KEY", "ADD PRIMARY KEY (v)"])
def test_a_table_may_gain_a_key(from_postgres, change):
    in_step(from_postgres, "CREATE TABLE t (v int, n int)", "INSERT INTO t VALUES (1), (2)")
    in_step(from_postgres, f"ALTER TABLE t {change}")
    assert in_step(from_postgres, "UPDATE t SET n = 1 WHERE v = 1").updated == 1


def test_a_column_that_differs_in_case_alone(postgreses):
    in_step(postgreses, "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)")
    in_step(postgreses, 'ALTER TABLE t ADD "V" int DEFAULT 2')
    assert postgreses.replica().rows() == [{"id": 1, "v": 1, "V": 2}]


def test_a_target_with_foreign_keys_of_its_own(postgreses):
    schema = """CREATE TABLE t (id int PRIMARY KEY);
        CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES t)"""
    postgreses.target.sql(schema)
    in_step(
        postgreses, schema, "INSERT INTO t VALUES (1), (2); INSERT INTO child VALUES (1, 1), (2, 2)"
    )
    in_step(postgreses, "DELETE FROM child WHERE id = 1; DELETE FROM t WHERE id = 1")


def test_values_that_verify_could_take_for_different(from_postgres):
    in_step(
        from_postgres,
        """CREATE TABLE t AS SELECT '-0'::float8 zero,
        ARRAY['null'::jsonb, NULL, '{"a": 1}'] docs""",
    )


@pytest.mark.parametrize("target", ["duckdb", "csv"])
def test_a_table_of_many_columns(make_pair, target):
    pair = make_pair("postgres", target)
    columns = ", ".join(f"c{n} date DEFAULT '2024-01-01'" for n in range(1100))
    in_step(pair, f"CREATE TABLE t ({columns})", "INSERT INTO t DEFAULT VALUES")
