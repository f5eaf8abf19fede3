import os
import pickle
import random
import threading
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

import headrace as hr
from headrace.connectors.staging import codec, loading
from tests.support.scaling import ROWS, SOURCES, content, counts, exists, into, leftovers, source

pytestmark = pytest.mark.crossed


def stopped_at(id, steps, **options):
    Path(f"fail-{id}").touch()
    attempt = steps.attempt(**options)
    Path(f"fail-{id}").unlink()
    assert f"no {id}" in str(attempt.error)


def notices(attempt):
    assert attempt.error is None
    return " ".join(attempt.run.notices)


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("function", ["twice", "untyped"])
def test_a_second_run_does_only_the_rest(kind, function, target, make_target, work):
    change = hr.derive(twice=work.twice) if function == "twice" else hr.each(work.untyped)
    steps = source(kind, make_target) >> hr.where("id <> 7") >> change
    plain = (steps >> into(other := make_target(target.kind))).attempt()
    stopped_at(350, steps >> into(target, resume=True))
    assert not exists(target) and leftovers(target)
    work.calls()

    resumed = (steps >> into(target, resume=True)).attempt()
    assert "resuming, with" in notices(resumed)
    assert (ids := work.ids()) == list(range(ids[0], ROWS)) and 150 < ids[0] <= 350
    assert content(target) == content(other) and counts(resumed) == counts(plain)
    assert not leftovers(target)


@pytest.mark.parametrize("mode", ["append", "replace", "merge"])
def test_the_target_changes_all_at_once(mode, target, make_target, work):
    other, key = make_target(target.kind), {"key": "k"} if mode == "merge" else {}
    old = hr.read([{"id": -1, "k": 3, "kept": "a"}, {"id": -2, "k": 1000, "kept": "b"}])
    for one in (target, other):
        (old >> into(one, **key)).run()
    steps, before = source("csv") >> hr.derive(twice=work.twice, k="id % 150"), target.rows()
    stopped_at(350, steps >> into(target, mode=mode, **key), resume=True)
    assert target.rows() == before

    loaded = (steps >> into(target, mode=mode, **key)).run(resume=True)
    wanted = (steps >> into(other, mode=mode, **key)).run()
    assert content(target) == content(other) and not leftovers(target)
    assert vars(loaded) | {"target": ""} == vars(wanted) | {"target": ""}


def test_a_new_table_is_as_a_plain_load_makes_it(postgres, make_target):
    other, steps = make_target("postgres"), source("csv") >> hr.derive(k="id % 150")
    assert (steps >> into(postgres, key="k", resume=True)).run().superseded == 250
    (steps >> into(other, key="k")).run()
    shape = """SELECT attname, atttypid, attnotnull, relreplident, obj_description(c.oid),
        (SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = c.oid)
        FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
        WHERE relname = 't' AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
    assert postgres.sql(shape) == other.sql(shape) and content(postgres) == content(other)


@pytest.mark.parametrize("kind", ["postgres", "csv"])
def test_a_kill_is_resumed_by_the_same_command(kind, make_target, work, cli):
    target = make_target(kind)
    source("csv")
    table = ", table: t" * (kind == "postgres")
    Path("job.yaml").write_text(
        f"steps:\n- read: in.csv\n- derive: {{twice: {{call: 'work:twice'}}, at: now()}}\n"
        f"- write: {{to: '{target.location}'{table}}}\n"
    )
    Path("kill-350").touch()
    cli("run", "job.yaml", "--resume", exits=-9)
    assert not exists(target) and max(work.ids()) == 350
    assert "resuming" in cli("run", "job.yaml", "--resume").stderr and min(work.ids()) > 250
    assert [int(row["twice"]) for row in content(target)] == list(range(0, 2 * ROWS, 2))
    assert len({row["at"] for row in target.rows()}) == 1 and not leftovers(target)


@pytest.mark.parametrize("kind", ["postgres", "parquet"])
@pytest.mark.parametrize("change", ["file", "code", "expression", "input", "version"])
def test_a_change_makes_it_start_over_and_say_why(kind, change, make_target, work, monkeypatch):
    target, read = make_target(kind), source("csv")

    def steps(plus):
        return (
            read >> hr.derive(twice=work.twice, more=plus, at="now()") >> into(target, resume=True)
        )

    stopped_at(350, steps("$n + 1"), inputs={"n": 1})
    if change == "file":
        Path("in.csv").write_text(Path("in.csv").read_text().replace("00501", "00502"))
    elif change == "code":
        work.write(Path("work.py").read_text().replace("FACTOR = 2", "FACTOR = 3"))
    elif change == "version":
        monkeypatch.setattr(loading, "VERSION", "99")
    work.calls()
    again = steps("$n + 2" if change == "expression" else "$n + 1")
    began = datetime.now(UTC)
    said = notices(again.attempt(inputs={"n": 5 if change == "input" else 1}))
    assert min(row["at"] for row in target.rows()) >= began
    why = {"file": "the source has changed", "version": "another version"}
    assert "starting over" in said and why.get(change, "other steps or code") in said
    assert work.ids() == list(range(ROWS))
    row = content(target)[3]
    assert row["note"] == ("00502" if change == "file" else "00501")
    assert row["twice"] == (9 if change == "code" else 6)
    assert row["more"] == {"expression": 3, "input": 6}.get(change, 2)


class Client:
    def __init__(self, word):
        self.word, self.lock = word, threading.Lock()

    def look(self, id: int) -> str:
        return self.word


def _by_closure(word):
    table = {"a": word}
    return {}, lambda id: table["a"]


def _by_config(word):
    def look(id: int, client: Client) -> str:
        return client.word

    return {"config": Client(word)}, look


def _by_secret(word):
    os.environ["SOME_TOKEN"] = word
    return {"inputs": {"token": word}}, "$token"


@pytest.mark.parametrize(
    "make", [_by_closure, _by_config, _by_secret, lambda word: ({}, Client(word).look)]
)
def test_parts_are_kept_only_for_the_same_settings(make, work, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "")
    read = source("csv")

    def attempt(word):
        options, formula = make(word)
        steps = read >> hr.derive(twice=work.twice, word=formula) >> hr.write("out.csv")
        return steps.attempt(resume=True, **options)

    Path("fail-350").touch()
    attempt("an-old-word")
    assert "resuming" in " ".join(attempt("an-old-word").run.notices)
    Path("fail-350").unlink()
    assert "starting over" in notices(attempt("a-new-word"))
    assert "an-old-word" not in Path("out.csv").read_text()


def test_only_the_changed_files_of_a_glob_are_read_again(postgres, work):
    steps = source("glob") >> hr.derive(twice=work.twice) >> into(postgres, resume=True)
    stopped_at(399, steps)
    Path("in/3.csv").write_text(Path("in/3.csv").read_text().replace("00501", "00502"))
    work.calls()
    assert "done again, as the source has changed" in notices(steps.attempt())
    assert 0 not in (ids := work.ids()) and 123 in ids
    assert [row["id"] for row in content(postgres)] == list(range(ROWS))
    assert [content(postgres)[n]["note"] for n in (3, 123)] == ["00501", "00502"]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["postgres", "sqlite"])
def test_a_table_that_changes_between_runs_arrives_as_it_is_in_the_end(
    seed, kind, make_target, work
):
    read, target, chance = source("postgres", make_target), make_target(kind), random.Random(seed)
    origin = type(target)("postgres", read.location.text, table="t")
    steps = read >> hr.derive(twice=work.twice) >> into(target, resume=True)
    for stop in (200, 390):
        stopped_at(stop, steps)
        some = chance.randrange(150)
        changes = [
            f"UPDATE t SET note = repeat('long', 300) WHERE id = {some}",
            f"DELETE FROM t WHERE id BETWEEN {some} AND {some + 30}",
            f"INSERT INTO t VALUES ({1000 + stop}, 'new', '1')",
            "VACUUM t",
            "VACUUM FULL t",
            f"UPDATE t SET id = -id - 1 WHERE id = {some + 40}",
        ]
        for statement in chance.sample(changes, 3):
            origin.sql(statement)
    steps.run()
    assert content(target) == [row | {"twice": 2 * row["id"]} for row in content(origin)]


def test_rows_that_come_in_one_piece_are_known_by_their_content(postgres, work):
    steps = source("sqlite") >> hr.derive(twice=work.twice) >> into(postgres, resume=True)
    stopped_at(350, steps)
    hr.execute("in.sqlite", "UPDATE t SET note = 'new' WHERE id = 3").run()
    assert "the source has changed" in notices(steps.attempt())
    assert content(postgres)[3]["note"] == "new" and len(postgres.rows()) == ROWS


def test_a_function_can_read_a_table_of_its_own(postgres):
    read = source("csv")
    other = read.apply(None, hr.Context())

    def first_price(id: int) -> str:
        return str(other.to_pylist()[id]["price"]) if id % 100 == 1 else ""

    (read >> hr.derive(again=first_price) >> into(postgres)).run(resume=True)
    assert content(postgres)[301]["again"] == "301.50" and len(postgres.rows()) == ROWS


def test_a_late_surprise_widens_the_parts_before_it(postgres, make_target):
    lines = "".join(f"{n},{n}\n" for n in range(3000))
    Path("in.csv").write_text(f"id,n\n{lines}3000,3.7\n\n3001,1\n")
    other = make_target("postgres")
    resumed, plain = (
        (hr.read("in.csv") >> into(one)).attempt(resume=one is postgres)
        for one in (postgres, other)
    )
    assert resumed.run["write"].details["parts"] > 2 and content(postgres) == content(other)
    assert resumed.run.notices == plain.run.notices != [] and counts(resumed) == counts(plain)


def test_a_column_of_our_table_is_widened_by_a_late_part(postgres, work):
    (hr.read([{"id": -1, "n": 1}]) >> into(postgres)).run()
    n = "CAST(CASE id WHEN 200 THEN 0.5 ELSE 1 END AS DECIMAL(5, 1))"
    steps = source("csv") >> hr.derive(twice=work.twice, n=n) >> into(postgres, mode="append")
    stopped_at(350, steps, resume=True)
    steps.run(resume=True)
    assert postgres.sql("SELECT count(*), sum(n) FROM t") == [(ROWS + 1, ROWS + 0.5)]


@pytest.mark.parametrize("kind", ["postgres", "sqlite"])
def test_the_rejects_of_earlier_runs_are_kept_once(kind, make_target, work):
    source("csv")
    with Path("in.csv").open("a") as file:
        file.write("400,ragged\n401,x,1.50\n")
    steps = hr.read("in.csv") >> hr.check("id % 50 <> 1") >> hr.derive(twice=work.twice)
    found = {}
    for name in ("resumed", "plain"):
        target = make_target(kind)
        target.sql(
            "CREATE TABLE t (id int CHECK (id % 100 <> 2), note text, price text, twice int)"
        )
        load, options = steps >> into(target), {"rejects": f"{name}.csv", "resume": name != "plain"}
        if name == "resumed":
            Path("wait-0").unlink(missing_ok=True)
            assert "max_rejects" in str(load.attempt(**options, max_rejects=6).error)
            Path("resumed.csv").unlink()
        attempt = load.attempt(**options)
        bad = [line.partition(",")[2] for line in Path(f"{name}.csv").read_text().splitlines()]
        found[name] = (
            counts(attempt),
            content(target),
            [one.replace(target.location, "") for one in bad],
        )
        assert ("resuming" in notices(attempt)) == (name == "resumed")
    assert found["resumed"] == found["plain"] and len(found["plain"][1]) == ROWS + 2 - 14


def test_a_refused_row_is_named_by_its_line(postgres):
    postgres.sql("CREATE TABLE t (id int CHECK (id <> 303), note text, price text)")
    steps = source("csv") >> into(postgres)
    assert str(steps.attempt(resume=True).error) == str(steps.attempt().error)
    assert "line 381" in str(steps.attempt(resume=True).error)


def test_the_count_of_rows_is_checked_across_parts(postgres):
    read = source("csv")
    for limit, words in [
        ({"min_rows": 401}, "400 rows, and min_rows"),
        ({"max_rows": 399}, "over 399"),
    ]:
        for _ in range(2):
            error = (read >> hr.check(**limit) >> into(postgres)).attempt(resume=True).error
            assert error.step == "check" and words in str(error)


@pytest.mark.parametrize(
    ("step", "why"),
    [
        (hr.dedupe("note"), "dedupe needs all the rows"),
        (hr.sql("SELECT max(id) AS id FROM input"), "sql gives its rows in one piece"),
    ],
)
def test_a_plan_that_cannot_resume_is_loaded_whole_and_says_so(step, why, postgres):
    attempt = (source("csv") >> hr.where("note IS NOT NULL") >> step >> into(postgres)).attempt(
        resume=True
    )
    assert "cannot resume" in notices(attempt) and why in notices(attempt)
    assert content(postgres)[-1]["id"] == ROWS - 1


def test_a_table_can_be_its_own_source(make_target):
    read = source("postgres", make_target)
    steps = read >> hr.derive(id="id + 1") >> hr.write(read.location, table="t", mode="replace")
    assert steps.attempt(resume=True).run["write"].details["parts"] > 1
    assert sorted(row["id"] for row in read.run().to_pylist()) == list(range(1, ROWS + 1))


@pytest.mark.parametrize("kind", ["postgres", "duckdb"])
def test_a_plain_load_removes_the_parts(kind, make_target, work):
    target, steps = make_target(kind), source("csv") >> hr.derive(twice=work.twice)
    stopped_at(350, steps >> into(target, resume=True))
    assert leftovers(target)
    (steps >> into(target)).run()
    assert len(target.rows()) == ROWS and not leftovers(target)


@pytest.mark.parametrize("kind", ["postgres", "duckdb"])
def test_parts_that_nobody_came_back_for_are_removed_after_a_week(kind, make_target, work):
    target, steps = make_target(kind), source("csv") >> hr.derive(twice=work.twice)
    stopped_at(350, steps >> into(target, resume=True))
    (steps >> into(target.table("soon"), resume=True)).run()
    assert leftovers(target)
    long_ago = int(time.time()) - 8 * 86400
    for (name,) in leftovers(target) if kind == "postgres" else ():
        target.sql(f"COMMENT ON TABLE {name} IS 'at {long_ago}'")
    for mark in Path().glob(".*-parts/touched-*"):
        mark.rename(mark.with_name(f"touched-{long_ago}-0"))
    (steps >> into(target.table("later"), resume=True)).run()
    assert not leftovers(target)


def test_staged_rows_are_as_private_as_their_target(postgres, work):
    postgres.sql("CREATE TABLE t (id int, note text, price text, twice int)")
    postgres.sql("ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC")
    steps = source("csv") >> hr.derive(twice=work.twice)
    for load in (into(postgres), hr.write("out.csv")):
        stopped_at(350, steps >> load, resume=True)
    folder, *tables = leftovers(postgres)
    assert folder.stat().st_mode & 0o077 == 0 and len(tables) == 2
    for (name,) in tables:
        assert postgres.sql(f"SELECT has_table_privilege('public', '{name}', 'SELECT')") == [
            (False,)
        ]
    postgres.sql("ALTER DEFAULT PRIVILEGES REVOKE SELECT ON TABLES FROM PUBLIC")


def test_a_staged_part_cannot_name_code():
    with pytest.raises(hr.HeadraceError, match="damaged"):
        codec.decoded(pickle.dumps(Path.touch))


@pytest.mark.parametrize("kind", ["postgres", "sqlite", "folder"])
def test_the_first_sync_resumes_unasked(kind, make_target, monkeypatch):
    from headrace.connectors.staging.parts import InParts

    origin, begun, doing = make_target("postgres"), [], InParts.doing
    target = make_target("parquet" if kind == "folder" else kind)
    place = "replica/" if kind == "folder" else target.location
    origin.sql(
        "CREATE TABLE t AS SELECT id, md5(id::text) AS note FROM generate_series(1, 12000) id"
    )
    origin.sql("ALTER TABLE t ADD PRIMARY KEY (id); CREATE UNIQUE INDEX ON t (note)")

    def stopping(self, phase, part, work):
        begun.append(part.number)
        if begun == [0, 1, 2, 3]:
            raise OSError(5, "stopped")
        return doing(self, phase, part, work)

    monkeypatch.setattr(InParts, "doing", stopping)
    assert "stopped" in str(hr.sync(origin.location, place).attempt().error)
    origin.sql("DELETE FROM t WHERE id = 5; INSERT INTO t VALUES (12001, md5('5'))")
    assert "resuming, with 2 of" in notices(hr.sync(origin.location, place).attempt())
    assert begun[4:6] == [0, 3] and not leftovers(target)
    origin.sql("UPDATE t SET note = 'later' WHERE id = 9")
    assert [table.updated for table in hr.sync(origin.location, place).run().tables] == [1]
    assert hr.verify(origin.location, place).attempt().error is None
