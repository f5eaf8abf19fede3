"""Postgres and MariaDB, by URLs that only SQLAlchemy takes."""

import os
from decimal import Decimal

import pytest
from sqlalchemy.dialects import registry

import headrace as hr
from headrace.testing import Abilities, SinkTests, SourceTests, SqlTests
from headrace.testing.targets import TWO, fails

registry.register("mysql.plain", "sqlalchemy.dialects.mysql.pymysql", "MySQLDialect_pymysql")

# The whole suite takes minutes on this path, most of it in the few tests that load many rows.
IS_THOROUGH = "TORTURE_ROUNDS" in os.environ
KINDS = ["postgres", "mysql"]


@pytest.fixture
def make_generic(make_target):
    def make(kind):
        target = make_target(kind)
        target.own = type(target)(kind, target.location, **target.options)
        driver = {"postgres": "+pg8000:", "mysql": "+plain:"}[kind]
        target.location, target.connect = (
            target.location.replace(":", driver, 1),
            target.own.connect,
        )
        is_mysql = kind == "mysql"
        target.can = Abilities(
            tell_case=False, hold_nul=is_mysql, hold_nan=not is_mysql, hold_nanoseconds=False
        )
        return target

    return make


@pytest.fixture(params=KINDS)
def generic(request, make_generic):
    return make_generic(request.param)


class TestGeneric(SourceTests, SinkTests, SqlTests):
    @pytest.fixture(params=KINDS if IS_THOROUGH else ["mysql"])
    def target(self, request, make_generic):
        is_large = any(
            part in request.node.name
            for part in ("_late", "many_batches", "middle", "any_rows", "last_row")
        )
        if is_large and not IS_THOROUGH:
            pytest.skip("it runs with TORTURE_ROUNDS set")
        return make_generic(request.param)


@pytest.mark.parametrize(
    ("declared", "value"),
    [("timestamp(0) NULL", "2024-01-01 10:00:00.5"), ("char(3)", "a "), ("float4", "0.123456789")],
)
def test_a_value_that_the_database_would_change_is_named(generic, declared, value):
    declared = declared.replace("timestamp", "datetime") if generic.kind == "mysql" else declared
    generic.sql(f"CREATE TABLE t (id int, v {declared})")
    with fails("line 3, column 'v': .*would turn"):
        generic.load(f"id,v\n1,\n2,{value}\n")
    assert generic.rows() == []


def test_refused_rows_are_kept_and_the_others_load(generic):
    generic.sql("CREATE TABLE t (id int PRIMARY KEY, v smallint CHECK (v <> 3))")
    rows = hr.read([{"id": n, "v": v} for n, v in [(1, 1), (1, 2), (2, 3), (3, 99_999), (4, 4)]])
    loaded = (rows >> generic.sink()).run(rejects="bad.csv")
    assert (loaded.rejected, generic.texts()) == (3, [("1", "1"), ("4", "4")])


def test_a_first_load_that_is_refused_leaves_no_table(generic, monkeypatch):
    from headrace.connectors.databases.generic.sink import GenericDatabase

    monkeypatch.setattr(GenericDatabase, "commit", lambda _: 1 / 0)
    with fails("ZeroDivisionError"):
        generic.load(TWO, key="id")
    assert hr.connect(generic.own.location).tables() == []


def test_a_key_is_never_taken_for_a_similar_one(make_generic):
    mysql = make_generic("mysql")
    mysql.sql("CREATE TABLE t (k varchar(9), v int)", "INSERT INTO t VALUES ('a', 0)")
    assert mysql.load([{"k": key, "v": 1} for key in "bB"], key="k").inserted == 2
    with fails("row 1, column 'k': .*the table has 'a' where the row has 'A'"):
        mysql.load([{"k": "A", "v": 1}], key="k")


def test_types_that_a_driver_would_change_are_read_as_text(make_generic):
    postgres = make_generic("postgres")
    postgres.sql(
        """CREATE TABLE t AS
        SELECT '{"n": 1.10}'::jsonb doc, interval '1 mon' span, '{1}'::int[] a"""
    )
    expected = [{"doc": '{"n": 1.10}', "span": "1 mon", "a": "{1}"}]
    assert postgres.read_back() == expected
    postgres.load(postgres.source(), mode="replace")
    assert postgres.read_back() == expected


def test_ids_are_kept_and_their_sequence_is_moved(make_generic):
    SqlTests().test_generated_and_identity_columns(make_generic("postgres"), {"key": "id"})


def test_connect_and_query(generic):
    with hr.connect(generic.location) as shop:
        shop.execute(
            "CREATE TABLE t (id int PRIMARY KEY, price numeric(5,2), note text);"
            "INSERT INTO t VALUES (1, 9.5, '10:30 is 50%'), ($id, 10.25, ':id')",
            id=2,
        )
        assert (shop.tables(), shop.count("T"), shop.describe("t").key) == (["t"], 2, ["id"])
        assert shop.max("t", "price") == Decimal("10.25")
    query = hr.read(generic.location, query="SELECT note FROM t WHERE id >= $id ORDER BY id")
    notes = [row["note"] for row in query.run(inputs={"id": 1}).to_pylist()]
    assert notes == ["10:30 is 50%", ":id"]
    with fails("is not one SELECT"):
        hr.read(generic.location, query="DROP TABLE t").run()


def test_a_script_that_is_retried_runs_once(generic):
    generic.sql("CREATE TABLE t (v int)")
    outcomes = [1, 0]
    script = hr.execute(generic.location, "INSERT INTO t VALUES (1)")
    (script >> (lambda _: 1 / outcomes.pop())).retry(2, delay=0).run()
    assert (outcomes, generic.texts()) == ([], [("1",)])


def test_it_keeps_the_bookmark_of_a_cursor(generic, make_target):
    source = make_target("sqlite")
    source.load(TWO)
    assert [generic.load(source.source(cursor="id"), mode="append").rows for _ in "ab"] == [2, 0]
    assert generic.own.load("id,name\n", mode="append").rows == 0, "the two share the state table"


def test_it_is_the_source_of_a_sync_but_not_the_target(generic):
    generic.own.load(TWO, key="id")
    assert hr.sync(generic.location, "replica.sqlite").run().rows == 2
    generic.sql("UPDATE t SET name = 'c' WHERE id = 2")
    assert hr.sync(generic.location, "replica.sqlite").run().tables[0].updated == 1
    assert hr.verify(generic.location, "replica.sqlite").run().is_equal
    with pytest.raises(hr.HeadraceError, match="cannot be the target of a sync"):
        hr.sync("replica.sqlite", generic.location).run()


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("postgresq+pg8000://u:hunter2@localhost/d", "Did you mean 'postgresql'"),
        ("orakle://u:hunter2@localhost/d", "Did you mean 'oracle'"),
        ("postgresql+none://u:hunter2@localhost/d", "no driver for postgresql\\+none"),
        ("oracle+cx_oracle://u:hunter2@localhost/d", "not installed.*cx_Oracle"),
        ("postgresql+pg8000://u:hunter2@localhost:port/d", "not a valid URL"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(url, message):
    with pytest.raises(hr.HeadraceError, match=message) as failure:
        hr.connect(url).tables()
    assert "hunter2" not in str(failure.value)
