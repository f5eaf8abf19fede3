"""Rows that a database's constraints, types and triggers refuse."""

import csv
import random
from pathlib import Path

import pytest

import headrace as hr
from headrace.connectors.databases import refusals
from headrace.connectors.databases.duckdb import sink as duckdb_sink
from headrace.connectors.files import text as text_files


def load(database, text, **options):
    """The load, and the line and reason of each rejected row."""
    Path("in.csv").write_text(text)
    Path("bad.csv").write_text("")
    step = hr.read("in.csv") >> database.sink(**{"mode": "append"} | options)
    loaded = step.run(rejects="bad.csv", max_rejects="100%")
    with Path("bad.csv").open(newline="") as file:
        kept = {int(row["_reject_line"]): row["_reject_reason"] for row in csv.DictReader(file)}
    assert loaded.rejected == len(kept)
    assert loaded.rows + loaded.superseded + loaded.rejected == text.count("\n") - 1
    return loaded, kept


def ids(database):
    return [int(row[0]) for row in database.texts()]


@pytest.fixture
def no_trials(monkeypatch):
    monkeypatch.delattr(refusals._Search, "_by_trial")


def test_the_rows_are_those_that_single_inserts_would_refuse(database):
    chance = random.Random(7)
    table = "(id int PRIMARY KEY, u text UNIQUE, v int, n int CHECK (n > 0), UNIQUE (v, n))"
    database.sql(f"CREATE TABLE t {table}", "INSERT INTO t VALUES (1, 'u1', 1, 1)")
    rows = [
        (
            chance.randrange(400),
            chance.choice([f"u{chance.randrange(300)}", ""]),
            chance.randrange(100),
            chance.randrange(-1, 4),
        )
        for _ in range(600)
    ]
    taken, refused = {1, "u1", (1, 1)}, []
    for line, (id, u, v, n) in enumerate(rows, 2):
        if n <= 0 or taken & (own := {id, u, (v, n)} - {""}):
            refused.append(line)
        else:
            taken |= own
    text = "id,u,v,n\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)
    assert list(load(database, text)[1]) == refused
    assert ids(database) == sorted(id for id in taken if type(id) is int)


def test_a_merge_refuses_the_newcomer_and_not_the_row_that_keeps_its_value(database):
    database.sql(
        "CREATE TABLE t (id int PRIMARY KEY, u text UNIQUE, n int CHECK (n > 0))",
        "INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 1), (3, 'c', 1)",
    )
    # Row 2 is refused, so it keeps b. Row 3 gives up c.
    _, kept = load(database, "id,u,n\n4,a,1\n1,a,2\n2,x,0\n5,b,1\n3,y,1\n6,c,1\n", mode="merge")
    assert list(kept) == [2, 4, 5]
    assert database.texts() == [("1", "a", "2"), ("2", "b", "1"), ("3", "y", "1"), ("6", "c", "1")]


def test_constraints_on_columns_that_are_not_loaded(database):
    database.sql(
        "CREATE TABLE t (id int PRIMARY KEY, n int, most int DEFAULT 5, w int NOT NULL, "
        "CHECK (n <= most))",
        "INSERT INTO t VALUES (1, 0, 9, 0), (2, 0, 1, 0)",
    )
    assert list(load(database, "id,n\n1,7\n2,2\n3,1\n", mode="merge")[1]) == [3, 4]
    assert list(load(database, "id,n,w\n4,6,0\n5,5,0\n")[1]) == [2]
    assert [row[:2] for row in database.texts()] == [("1", "7"), ("2", "0"), ("5", "5")]


@pytest.mark.parametrize("kind", ["postgres", "duckdb"])
def test_keys_and_indexes_are_foreseen(make_target, kind, no_trials):
    database = make_target(kind)
    database.sql(
        "CREATE TABLE p (id int PRIMARY KEY)",
        "INSERT INTO p VALUES (1)",
        'CREATE TABLE t (id int PRIMARY KEY, p int REFERENCES p (id), "E mail" text, '
        "boss int REFERENCES t (id))",
        'CREATE UNIQUE INDEX by_mail ON t (lower("E mail"))',
    )
    _, kept = load(database, "id,p,E mail,boss\n1,1,a,\n2,2,b,\n3,,A,\n4,1,c,2\n5,1,d,4\n6,,,\n")
    assert ids(database) == [1, 6]
    assert "column 'p'" in kept[3] and "FOREIGN KEY (p)" in kept[3]
    assert "by_mail" in kept[4]


@pytest.mark.parametrize("options", [{"mode": "append"}, {"key": "id"}])
@pytest.mark.parametrize("row", ["3,0,c", "3,1,a"])
def test_without_rejects_the_error_names_the_line(database, options, row):
    database.sql("CREATE TABLE t (id int PRIMARY KEY, n int CHECK (n > 0), u text UNIQUE)")
    with pytest.raises(hr.StepError, match=r"line 4\b.*refuses a row"):
        database.load(f"id,n,u\n1,1,a\n2,1,b\n{row}\n4,1,d\n", **options)
    assert database.texts() == []


def test_deferred_constraints_reject_rows(postgres):
    postgres.sql(
        "CREATE TABLE t (id int PRIMARY KEY, u text UNIQUE DEFERRABLE INITIALLY DEFERRED, "
        "boss int REFERENCES t DEFERRABLE INITIALLY DEFERRED)"
    )
    text = "id,u,boss\n1,a,4\n2,d,\n3,b,99\n4,c,2\n5,d,\n"
    assert list(load(postgres, text)[1]) == [4, 6]
    postgres.sql(
        "TRUNCATE t",
        "CREATE FUNCTION same() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END'",
        "CREATE TRIGGER same BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION same()",
    )
    assert list(load(postgres, text)[1]) == [4, 6]
    assert ids(postgres) == [1, 2, 4]


def test_a_trigger_may_mend_a_row_or_refuse_it(postgres):
    postgres.sql(
        "CREATE TABLE t (id int, n int CHECK (n > 0), secret text)",
        """CREATE FUNCTION mend() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
            IF NEW.n = 7 THEN RAISE 'no sevens'; END IF; NEW.n := abs(NEW.n); RETURN NEW; END$$""",
        "CREATE TRIGGER mend BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION mend()",
    )
    text = "id,n,secret\n" + "".join(f"{id},{id % 10 - 2},hush\n" for id in range(3000))
    for options in ({}, {"mode": "merge", "key": "id"}):
        _, kept = load(postgres, text, **options)
        assert ids(postgres) == [id for id in range(3000) if id % 10 not in (2, 9)]
        assert "no sevens" in kept[11] and "t_n_check" in kept[4] and "hush" not in kept[4]
    assert postgres.sql("SELECT indexname FROM pg_indexes WHERE tablename = 't'") == []


def test_a_refusal_does_not_quote_the_other_columns(postgres):
    postgres.sql("CREATE TABLE t (n int CHECK (n > 0), secret text)")
    error = (hr.read([{"n": 0, "secret": "hush"}]) >> postgres.sink()).attempt().error
    assert "t_n_check" in str(error) and "hush" not in str(error)


def test_what_a_query_would_misjudge_is_left_to_a_trial(postgres):
    postgres.sql(
        "CREATE TABLE p (code char(3) PRIMARY KEY)",
        "INSERT INTO p VALUES ('a')",
        "CREATE TABLE t (id int CHECK (10 / id > 1), code text REFERENCES p)",
    )
    assert list(load(postgres, 'id,code\n1,"a "\n0,a\n9,a\n2,b\n')[1]) == [3, 4, 5]


def test_values_that_only_the_server_can_judge(postgres):
    postgres.sql(
        "CREATE TYPE mood AS ENUM ('ok')",
        "CREATE DOMAIN small AS int CHECK (VALUE < 5)",
        "CREATE TABLE t (id int, mood mood, host inet, n small, tags int[])",
    )
    rows = ["ok,::1,1,{1}", "no,::1,1,", "ok,x,1,", "ok,,9,", "ok,,1,{x}", "nor,y,1,"]
    text = "".join(f"{id},{rows[id % 6]}\n" for id in range(60))
    _, kept = load(postgres, "id,mood,host,n,tags\n" + text)
    assert ids(postgres) == list(range(0, 60, 6))
    assert "column 'mood'" in kept[7] and '"nor"' in kept[7]


@pytest.mark.parametrize("how", ["ABORT", "FAIL"])
def test_a_sqlite_trigger_that_refuses_after_the_insert(make_target, how):
    database = make_target("sqlite")
    database.sql(
        "CREATE TABLE t (id int)",
        f"CREATE TRIGGER g AFTER INSERT ON t WHEN NEW.id % 2 BEGIN SELECT RAISE({how}, 'no'); END",
    )
    assert list(load(database, "id\n1\n2\n3\n4\n")[1]) == [2, 4]
    assert ids(database) == [2, 4]


def test_lists_found_in_json_become_jsonb(postgres):
    Path("in.jsonl").write_text('{"n":[1,2.50],"s":["a",null],"o":{"k":[1]}}\n{"n":[],"s":null}\n')
    postgres.load(hr.read("in.jsonl"))
    types = "SELECT pg_typeof(n)::text, pg_typeof(s)::text, pg_typeof(o)::text FROM t LIMIT 1"
    assert postgres.sql(types) == [("jsonb",) * 3]
    assert postgres.sql("SELECT n::text, s::text, o::text FROM t") == [
        ("[1, 2.50]", '["a", null]', '{"k": [1]}'),
        ("[]", None, None),
    ]


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_duckdb_names_a_row_whose_key_came_in_an_earlier_insert(make_target, monkeypatch, mode):
    monkeypatch.setattr(text_files, "BLOCK_BYTES", 16)
    monkeypatch.setattr(duckdb_sink, "_INSERT_BYTES", 1)
    database = make_target("duckdb")
    old = 20 if mode == "replace" else 99
    database.sql("CREATE TABLE t (id int PRIMARY KEY)", f"INSERT INTO t VALUES ({old})")
    with pytest.raises(hr.StepError, match=r"line 23\b.*PRIMARY KEY"):
        database.load("id\n" + "".join(f"{id}\n" for id in [*range(21), 1, 21]), mode=mode)
    assert ids(database) == [old]
