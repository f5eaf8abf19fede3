import json
import signal
from pathlib import Path

import pytest

import headrace as hr
from headrace.runs.commands import Retry, Run
from headrace.runs.lifecycle import IllegalMoveError
from tests.support.runs import at_gate, eventually, files, runs, shown, started

FAILS = '- call: "steps_here:fail_unless_mended"'


def failed(workflow="flows/a.yaml", **request):
    with pytest.raises(hr.StepError):
        hr.dispatch(Run(workflow, **request))
    Path("flows/mended").touch()
    return runs()[0]


def load_into(target, **more):
    return json.dumps({"to": target.location, **target.options, "mode": "append", **more})


def test_a_committed_load_is_not_repeated(store, target):
    files(
        in_csv="id\n1\n2\n", a_yaml=f"steps:\n- read: in.csv\n- write: {load_into(target)}\n{FAILS}"
    )
    run = failed()
    target.load("id\n3\n", mode="append")
    again = hr.dispatch(Retry(run.id[:6]))
    assert (again.id, again.attempt, again.status) == (run.id, 2, "completed")
    assert [step["status"] for step in again.earlier[0]["steps"]][1:] == ["completed", "failed"]
    assert target.texts() == [("1",), ("2",), ("3",)]
    with pytest.raises(IllegalMoveError, match="is completed"):
        hr.dispatch(Retry(run.id))
    hr.dispatch(Run("flows/a.yaml"))
    assert len(target.rows()) == 5


def test_sql_and_programs_before_a_load_are_not_repeated(database):
    database.load("id\n0\n")
    files(
        in_csv="id\n1\n",
        clear_sql="DELETE FROM t WHERE id >= $least",
        a_yaml=f"""
            inputs: {{least: 0}}
            steps:
            - execute: {{database: "{database.location}", file: clear.sql}}
            - run_program: [sh, -c, echo ran >> program.txt]
            - read: in.csv
            - write: {load_into(database)}
            {FAILS}
        """,
    )
    hr.dispatch(Retry(failed().id))
    assert (database.texts(), Path("flows/program.txt").read_text()) == ([("1",)], "ran\n")


def test_rows_that_skipped_sql_gave_are_not_taken_for_none():
    hr.connect("a.sqlite").execute("CREATE TABLE t (id int); INSERT INTO t VALUES (1)")
    taken = 'execute: {database: ../a.sqlite, sql: "DELETE FROM t RETURNING id"}'
    files(a_yaml=f'steps:\n- {taken}\n- each: "steps_here:fail_unless_mended"')
    with pytest.raises(hr.StepError, match="its rows were not kept"):
        hr.dispatch(Retry(failed().id))


def test_elements_are_known_by_content_when_the_collection_has_changed(target):
    files(
        a_py=f"""
            import pathlib, headrace as hr, steps_here
            def names(_):
                return sorted(path.name for path in pathlib.Path().glob("*.in"))
            def rows(name):
                return hr.read([{{"name": name}}]).run()
            load = hr.step(rows) >> hr.write(**{load_into(target)})
            workflow = hr.step(names) >> hr.each(load) >> steps_here.fail_unless_mended
        """,
        b_in="",
    )
    run = failed("flows/a.py")
    Path("flows/a.in").touch()
    hr.dispatch(Retry(run.id))
    assert target.texts() == [("a.in",), ("b.in",)]


def test_a_step_that_runs_its_part_twice_loads_twice_on_a_retry():
    class Twice(hr.Step):
        def __init__(self, inner):
            self.parts = [inner]

        def apply(self, value, context):
            if context.attempt == 1:
                raise ConnectionError
            [inner] = context.parts
            return inner(None), inner(None)

    Twice(hr.read([{"n": 1}]) >> hr.write("a.csv", mode="append")).retry(2, delay=0).run()
    assert Path("a.csv").read_text() == "n\n1\n1\n"


def test_a_retry_has_the_definition_inputs_and_clock_of_its_run(store):
    text = f"""
        inputs: {{n: 0}}
        steps:
        {FAILS}
        - sql: SELECT $n AS n, 'old' AS v, now() AS clock
        - write: out.jsonl
    """
    files(a_yaml=text)
    run = failed(inputs={"n": 7}, overrides={"write.to": "given.jsonl"})
    assert run.first_started_at <= run.started_at
    files(a_yaml=text.replace("old", "new"))
    hr.dispatch(Retry(run.id))
    [row] = hr.read("given.jsonl", types={"clock": "timestamptz"}).run().to_pylist()
    assert (row["n"], row["v"], row["clock"]) == (7, "old", run.first_started_at)
    Path("flows/mended").unlink()
    run = failed()
    files(a_yaml=text.replace("old", "newest"))
    assert "newest" in hr.dispatch(Retry(run.id, current=True)).request["text"]
    assert "newest" in Path("flows/out.jsonl").read_text()


def test_a_password_in_the_file_comes_from_there(postgres):
    postgres.sql("DROP ROLE IF EXISTS retrier", "CREATE ROLE retrier LOGIN PASSWORD 's3cret'")
    url = postgres.location.replace("postgres@", "retrier:s3cret@")
    text = f"steps:\n{FAILS}\n- read: {{source: '{url}', query: SELECT 1 AS n}}\n- write: out.csv\n"
    files(a_yaml=text)
    run = failed()
    files(a_yaml=text + "# edited")
    with pytest.raises(hr.UsageError, match="--current"):
        hr.dispatch(Retry(run.id))
    files(a_yaml=text)
    assert "s3cret" not in hr.dispatch(Retry(run.id)).request["text"]
    assert Path("flows/out.csv").read_text() == "n\n1\n"


def test_a_copy_is_retried_from_any_folder(cli, monkeypatch):
    cli("copy", "a.csv", "b.csv", "--where", "n > 1", "--read", "delimiter=;", exits=1)
    Path("a.csv").write_text("n;v\n1;a\n2;b\n")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert json.loads(cli("runs", "retry", runs()[0].id, "--json").stdout)["attempt"] == 2
    assert Path("../b.csv").read_text() == "n,v\n2,b\n"
    assert "Attempt 1: failed" in cli("runs", "show", runs()[0].id).stdout


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("meanwhile", [None, "a run", "a program"])
@pytest.mark.crossed
def test_a_kill_on_either_side_of_a_files_rename(cli, moment, meanwhile):
    files(
        killer_py=f"""
            import os, signal
            def replace(*paths, real=os.replace, **more):
                if {moment == "after"}:
                    real(*paths, **more)
                os.kill(os.getpid(), signal.SIGKILL)
            if os.environ.get("KILLS"):
                os.replace = replace
        """,
        in_csv="n\n1\n",
        out_csv="n\n0\n",
        a_yaml="{modules: killer, steps: [read: in.csv, write: {to: out.csv, mode: append}]}",
    )
    cli("run", "flows/a.yaml", exits=-signal.SIGKILL, KILLS="1")
    [run] = eventually(lambda: runs(status="failed"))
    assert (run.error, run["write"].status) == ("its process died", "failed")
    if meanwhile == "a run":
        (hr.read([{"n": 2}]) >> hr.write("flows/out.csv", mode="append")).run(record=True)
    if meanwhile == "a program":
        Path("flows/out.csv").write_text("n\n5\n55\n555\n")
        with pytest.raises(hr.StepError, match="Look whether the rows are there"):
            hr.dispatch(Retry(run.id))
        return
    hr.dispatch(Retry(run.id))
    lines = sorted(Path("flows/out.csv").read_text().split()[1:])
    assert lines == ["0", "1", "2"][: 3 if meanwhile else 2]


def test_a_command_waits_for_its_turn_and_is_cancelled_from_outside(store, cli):
    files(a_yaml='steps: [call: "steps_here:gate"]')
    with started("run", "flows/a.yaml") as first:
        [run] = eventually(runs)
        at_gate(run)
        with started("run", "flows/a.yaml") as second:
            eventually(lambda: f"waiting for run {run.id}" in second.said())
            assert [one.status for one in runs()] == ["pending", "running"]
            assert "is cancelled" in cli("runs", "cancel", run.id).stderr
            assert first.wait() == 130
            at_gate(runs()[0])
            Path("flows/open").touch()
            assert second.wait() == 0
    assert shown(run)["gate"].status == "cancelled"


CLEARS = "- execute: {database: a.sqlite, file: clear.sql}\n"
APPENDS = "- read: in.csv\n- write: {to: a.sqlite, table: t, mode: append}\n"


def cleared_and_loaded(steps=CLEARS + APPENDS + FAILS):
    files(in_csv="id\n1\n", clear_sql="DELETE FROM t", a_yaml=f"steps:\n{steps}")
    (shop := hr.connect("flows/a.sqlite")).execute("CREATE TABLE t (id integer)")
    return failed(), shop


def test_edited_sql_is_not_repeated():
    run, shop = cleared_and_loaded()
    files(clear_sql="DELETE FROM t; ANALYZE")
    hr.dispatch(Retry(run.id))
    assert shop.count("t") == 1


@pytest.mark.parametrize("before", [CLEARS, "- read: in.csv\n- write: {to: b.csv, mode: append}\n"])
@pytest.mark.parametrize("first", [CLEARS, ""])
def test_rearranged_steps_are_refused(first, before):
    run, shop = cleared_and_loaded(first + APPENDS + FAILS)
    files(a_yaml=f"steps:\n{before}{first}{APPENDS}{FAILS}")
    with pytest.raises(hr.HeadraceError, match="start a new run"):
        hr.dispatch(Retry(run.id, current=True))
    assert shop.count("t") == 1


def test_a_run_that_a_later_one_has_overtaken_is_refused():
    run, shop = cleared_and_loaded(f"{CLEARS}{FAILS}\n{APPENDS}")
    hr.dispatch(Run("flows/a.yaml"))
    with pytest.raises(hr.HeadraceError, match="has since done all of it"):
        hr.dispatch(Retry(run.id))
    assert shop.count("t") == 1
    assert hr.dispatch(Retry(run.id, anyway=True)).status == "completed"


def test_a_fallback_that_committed_is_not_followed_by_its_first_choice():
    load = "write: {to: out.csv, mode: append}"
    first = f"- sequence: [[read: first.csv, {load}]]\n  or_else: [read: second.csv, {load}]\n"
    files(second_csv="n\n1\n", a_yaml=f"steps:\n{first}{FAILS}")
    run = failed()
    files(first_csv="n\n1\n")
    hr.dispatch(Retry(run.id))
    assert Path("flows/out.csv").read_text() == "n\n1\n"


def test_a_function_that_a_select_calls_changes_things_once(postgres):
    clear = "CREATE FUNCTION clear() RETURNS int LANGUAGE sql AS 'DELETE FROM t; SELECT 1'"
    postgres.sql("CREATE TABLE t (id bigint)", clear)
    select = f"- execute: {{database: '{postgres.location}', sql: SELECT clear()}}"
    steps = f"{select}\n- read: in.csv\n- write: {load_into(postgres)}\n{FAILS}"
    files(in_csv="id\n1\n", a_yaml=f"steps:\n{steps}")
    hr.dispatch(Retry(failed().id))
    assert postgres.texts() == [("1",)]


def test_any_element_is_known_again_in_another_process(cli):
    files(
        a_py="""
            import pathlib, headrace as hr, steps_here
            class Part:
                def __init__(self, name):
                    self.name, self.tags = name, {"x", "y", "z", " at 0x"}
            def parts(_):
                return [Part(path.name) for path in sorted(pathlib.Path().glob("*.in"))]
            def load(part, context: hr.Context):
                context.call(hr.read([{"name": part.name}]) >> hr.write("o.csv", mode="append"))
            workflow = hr.step(parts) >> hr.each(load) >> steps_here.fail_unless_mended
        """,
        b_in="",
        c_in="",
    )
    cli("run", "flows/a.py", exits=1, PYTHONHASHSEED="1")
    files(a_in="")
    Path("flows/mended").touch()
    cli("runs", "retry", runs()[0].id, PYTHONHASHSEED="2")
    assert Path("flows/o.csv").read_text().split() == ["name", "b.in", "c.in", "a.in"]


def test_a_function_that_exits_has_failed():
    files(a_yaml='steps: [call: "sys:exit", sql: SELECT 1]')
    with pytest.raises(hr.StepError, match="'exit' failed: SystemExit"):
        hr.dispatch(Run("flows/a.yaml"))
    assert [runs()[0].status, *(step.status for step in runs()[0].steps)] == [
        "failed",
        "failed",
        "skipped",
    ]


def test_the_summary_tells_a_skipped_load_from_one_that_was_written(cli):
    loads = [f"- read: in.csv\n- write: {name}.csv" for name in "ab"]
    files(in_csv="id\n1\n2\n", a_yaml=f"steps:\n{loads[0]}\n{FAILS}\n{loads[1]}")
    said = cli("runs", "retry", failed().id).stderr
    assert "2 rows in a.csv from an earlier attempt; 2 rows written to b.csv in" in said
