import uuid
from decimal import Decimal

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr
from headrace.connectors.databases.postgres import pages, sink
from headrace.table.types import Native, Type
from tests.support.conformance import RICH, RICH_ROWS

EVERYTHING = "SELECT t::text FROM t ORDER BY 1"
TYPES = """SELECT format_type(atttypid, atttypmod) FROM pg_attribute
    WHERE attrelid = 't'::regclass AND attnum > 0 ORDER BY attnum"""


@pytest.fixture
def other(make_target):
    return make_target("postgres")


@pytest.fixture
def relayed(monkeypatch):
    """Notes each use of the relay road."""
    uses, relay = [], sink.PostgresDatabase.relay

    def noted(*arguments):
        uses.append(True)
        return relay(*arguments)

    monkeypatch.setattr(sink.PostgresDatabase, "relay", noted)
    return uses


@pytest.fixture
def role(postgres):
    """A role with a password that needs escaping, and the URL that logs in as it."""
    name = f"r{uuid.uuid4().hex}"
    postgres.sql(f"CREATE ROLE {name} LOGIN PASSWORD 'p@ss/w0rd'")
    return name, postgres.location.replace("postgres@", f"{name}:p%40ss%2Fw0rd@")


PLAIN = """CREATE TABLE t AS SELECT n::int2 id, 1.50::numeric a, 'NaN'::numeric(5,2) b,
    'infinity'::timestamptz(0) c, 'x '::char(3) d, '{{1},{2}}'::int[] e, '{"a":  1}'::json f,
    0.1::float4 g, '{a,NULL}'::varchar(3)[] h, '{1.5}'::numeric(3,1)[] i, '1 day'::interval(0) j
    FROM generate_series(1, 3) n UNION ALL SELECT 4::int2, 1.5, NULL::numeric(5,2),
    NULL::timestamptz(0), NULL::char(3), NULL, NULL, NULL, NULL::varchar(3)[],
    NULL::numeric(3,1)[], NULL::interval(0)"""


@pytest.mark.parametrize("key", [(), "id"])
@pytest.mark.parametrize("touched", [False, True])
def test_either_road_keeps_types_and_values(postgres, other, relayed, touched, key):
    postgres.sql(PLAIN)
    step = postgres.source() >> hr.where("id > 0") if touched else postgres.source()
    assert other.load(step, key=key).rows == 4
    assert bool(relayed) != touched
    assert other.sql(EVERYTHING) == postgres.sql(EVERYTHING)
    assert other.sql(TYPES) == postgres.sql(TYPES)


def test_unequal_types_are_never_relayed(postgres, other, relayed):
    postgres.sql("""CREATE TABLE t AS SELECT 1::int8 a, '{"k": 1}'::jsonb b, 5::int8 c,
        'pg_class'::regclass d""")
    other.sql("CREATE TABLE t (a float8, b text, c numeric, d regclass)")
    other.load(postgres.source())
    assert not relayed
    assert other.texts() == [("1.0", '{"k": 1}', "5", "pg_class")]


def test_types_that_the_target_lacks_become_text(postgres, other):
    postgres.sql(
        RICH, RICH_ROWS, "CREATE DOMAIN small AS numeric(3,1)", "ALTER TABLE t ADD d small"
    )
    other.load(postgres.source())
    assert other.sql(EVERYTHING) == postgres.sql(EVERYTHING)
    assert [other.sql(TYPES)[n][0] for n in (2, 12, 13)] == ["text[]", "text", "numeric(3,1)"]


def test_the_relay_names_a_refused_row(postgres, other, relayed):
    postgres.sql("CREATE TABLE t AS SELECT nullif(n, 70000) id FROM generate_series(1, 90000) n")
    with pytest.raises(hr.StepError, match="row 70000, column 'id'.*null"):
        other.load(postgres.source(), key="id")
    assert relayed


@pytest.mark.parametrize("through", ["relay", "arrow"])
def test_a_source_that_fails_midway_is_the_step_that_is_blamed(postgres, other, through):
    step = hr.read(
        postgres.location, query="SELECT 1 / (90000 - n) a FROM generate_series(1, 90000) n"
    )
    with pytest.raises(hr.StepError, match="'read' failed: .*division by zero"):
        other.load(step if through == "relay" else step >> hr.select("a"))
    assert other.sql("SELECT to_regclass('t')") == [(None,)]


def test_partitions_are_read_from_one_snapshot(postgres, other, monkeypatch):
    monkeypatch.setattr(pages, "PARTITION_PAGES", 4)
    postgres.sql("CREATE TABLE t AS SELECT n FROM generate_series(1, 5000) n")
    assert other.load(postgres.source()).rows == 5000

    def meddle(table):
        with table.open(hr.Context(), final=True) as scan:
            postgres.sql("UPDATE t SET n = -n")
            assert len(scan.partitions) > 3
            return [n for batch in scan.batches() for n in batch.data["n"].to_pylist()]

    assert (postgres.source() >> meddle).run() == list(range(1, 5001))
    assert other.sql("SELECT sum(n) FROM t") == [(5000 * 5001 // 2,)]


def test_an_odd_value_late_in_a_table_starts_the_load_over(postgres, make_target):
    postgres.sql(
        "CREATE TABLE t AS SELECT n, n::numeric a, date '2024-01-01' d "
        "FROM generate_series(1, 300000) n",
        "INSERT INTO t VALUES (0, 0.125, 'infinity')",
    )
    parquet = make_target("parquet")
    assert parquet.load(postgres.source()).rows == 300_001
    last = pq.read_table(parquet.location).slice(300_000).to_pylist()
    assert last == [{"n": 0, "a": Decimal("0.125"), "d": "infinity"}]


def test_expressions_compare_carried_values_by_their_meaning(postgres):
    postgres.sql(
        "CREATE TABLE t (a numeric, b numeric, d date, n numeric)",
        "INSERT INTO t VALUES (10, 9, 'infinity', 1), (9, 10, '0044-03-15 BC', 'NaN')",
    )
    for condition in ("a > b", "d > date '2024-01-01'"):
        assert (postgres.source() >> hr.where(condition) >> hr.select("a")).run().to_pylist() == [
            {"a": 10}
        ]
    with pytest.raises(hr.StepError, match="column 'n' holds NaN"):
        (postgres.source() >> hr.where("n > a")).run()


@pytest.mark.parametrize(
    ("declared", "value", "message"),
    [
        ("timestamp(0)", "2024-01-01 10:00:00.5", "would be rounded"),
        ("varchar(2)", "ab ", "longer than 2"),
        ("float4", "0.123456789", "would be rounded"),
        ("float8", "9007199254740993", "would be rounded"),
        ("smallint", "40000", "out of range"),
        ("numeric(50,1)", "1.25", "would be rounded"),
        ("numeric(5,-2)", "150", "would be rounded"),
        ("money", "1.239", "would be rounded"),
        ("numeric(3,1)[]", "{1.25}", "would be rounded"),
        ("int[]", "[1.5]", "invalid input syntax"),
        ("uuid", "nope", "is not a UUID"),
        ("jsonb", "{", "is not JSON"),
        ("inet", "nope", "invalid input syntax"),
    ],
)
def test_nothing_is_rounded_into_a_narrow_column(postgres, declared, value, message):
    postgres.sql(f"CREATE TABLE t (id int, v {declared})")
    with pytest.raises(hr.StepError, match=f"line 3, column 'v'.*{message}"):
        postgres.load(f"id,v\n1,\n2,{value}\n")


def test_a_long_name_is_an_error_not_cut(postgres):
    with pytest.raises(hr.StepError, match="63 bytes"):
        postgres.load([{"ü" * 32: 1}])


def test_replace_keeps_grants_and_inheriting_tables_and_older_snapshots_see_rows(postgres, role):
    postgres.load("id\n1\n")
    postgres.sql(
        f"GRANT SELECT ON t TO {role[0]}",
        "CREATE TABLE heir () INHERITS (t)",
        "INSERT INTO heir VALUES (9)",
    )
    for options in ({}, {"key": "id"}):
        with psycopg.connect(role[1]) as reader:
            reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            postgres.load("id\n2\n", mode="replace", **options)
            assert len(reader.execute("SELECT * FROM t").fetchall()) == 2
    assert postgres.texts() == [("2",), ("9",)]


def test_a_partitioned_target(postgres):
    postgres.sql(
        "CREATE TABLE t (id int) PARTITION BY RANGE (id)",
        "CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10)",
    )
    postgres.load("id\n1\n")
    postgres.load(
        postgres.table("low").source() >> hr.derive(id="id + 1"), mode="replace", lock_timeout=5
    )
    assert postgres.texts() == [("2",)]


def test_a_role_that_may_only_insert(postgres, role):
    postgres.sql("CREATE TABLE t (id serial)", f"GRANT INSERT ON t TO {role[0]}")
    (hr.read([{"id": 1}]) >> hr.write(role[1], table="t", mode="append")).run()
    assert postgres.texts() == [("1",)]
    with pytest.raises(hr.StepError, match="permission denied") as failure:
        hr.read(role[1], table="t").run()
    assert "w0rd" not in str(failure.value)


def test_a_role_that_may_only_select_and_row_security(postgres, role):
    postgres.load("id\n1\n")
    postgres.sql(f"GRANT SELECT ON t TO {role[0]}")
    assert hr.read(role[1], table="t").run().to_pylist() == [{"id": 1}]
    postgres.sql("ALTER TABLE t ENABLE ROW LEVEL SECURITY")
    with pytest.raises(hr.StepError, match="row-level security"):
        hr.read(role[1], table="t").run()


def test_rows_that_a_trigger_drops_are_reported(postgres, caplog):
    postgres.sql(
        "CREATE TABLE t (id int)",
        "CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'",
        "CREATE TRIGGER skip BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION skip()",
    )
    with caplog.at_level("INFO"):
        postgres.load("id\n1\n")
    assert "diverted 1 rows" in caplog.text


def test_a_type_name_in_a_files_metadata_is_never_pasted(postgres):
    forged = Type(pa.int32(), native=Native("postgresql", "int); CREATE TABLE pwned (a int"))
    postgres.load(pa.table([[1]], schema=pa.schema([forged.field("a")])))
    assert postgres.sql("SELECT to_regclass('pwned'), a FROM t") == [(None, 1)]


def test_what_psql_exports_gets_its_types(postgres, other, tmp_path):
    postgres.sql(
        """CREATE TABLE t AS SELECT n::int8 id, n % 2 = 0 flag, 10 ^ (n * 3 - 21)::float8 / 3 f,
        (n / 4.0)::numeric(9,2)::numeric price, date '2024-01-01' + n d,
        time '10:00' + n * interval '0.5 s' c,
        timestamptz '1990-01-01Z' + n * interval '1.5 s' z, timestamp '2024-01-01' l, 'x' || n s
        FROM generate_series(1, 15) n"""
    )
    with (
        postgres.connect() as connection,
        connection.cursor().copy("COPY t TO STDOUT CSV HEADER") as copy,
    ):
        (tmp_path / "a.csv").write_bytes(b"".join(copy))
    other.load(hr.read("a.csv"))
    assert other.sql(TYPES) == postgres.sql(TYPES)
    assert other.sql(EVERYTHING) == postgres.sql(EVERYTHING)
