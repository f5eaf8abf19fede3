import json
import logging
import os
import random
import sqlite3
import time
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest

import headrace as hr
from headrace.flow.state import RunState, Status, now
from headrace.runs import migrations
from headrace.runs.commands import Cancel, Pause, Purge, Resume, Retry, Run
from headrace.runs.lifecycle import MOVES, IllegalMoveError
from headrace.runs.queries import ShowRun, Stats
from headrace.runs.store import Where, open_store
from tests.support.runs import eventually, files, runs, shown


def everything_in(store):
    tables = ["runs", "steps", "attempts", "receipts", "workflows"]
    return repr([store.database.rows(f"SELECT * FROM {table}") for table in tables])


def test_a_failure_is_explained_and_only_its_row_is_kept(store):
    def price(row, context: hr.Context):
        context.log.info("at try %d", context.attempt)
        return {"price": 1 / row["count"]}

    rows = hr.read([{"count": 1, "who": "passed"}, {"count": 0, "who": "nul\0"}])
    (rows >> hr.each(price).retry(2, delay=0) >> hr.write("a.csv")).attempt(record="prices")
    [run] = runs()
    read, failed, write = run.as_json()["steps"]
    assert (run.status, failed["status"], write["status"]) == ("failed", "failed", "skipped")
    assert "ZeroDivisionError" in failed["error"]
    assert failed["input"] == read["output"] == "table of count int64, who text"
    assert failed["row"] == r"{'count': 0, 'who': 'nul\x00'}"
    assert failed["traceback"].endswith("in price") and "test_history.py" in failed["traceback"]
    assert [line["message"] for line in failed["log"]] == ["at try 1", "at try 1", "at try 2"]
    assert [(one["attempt"], one["element"]) for one in failed["tries"]] == [(1, [1])]
    assert "passed" not in everything_in(store)


def test_the_record_is_bounded(store):
    def noisy(number, context: hr.Context):
        context.log.warning("%s %s", number, "x" * 10_000)
        if context.attempt == 1:
            raise ValueError("y" * 10_000)

    logging.disable()
    try:
        hr.each(noisy).retry(2, delay=0).run(range(300), record=True)
    finally:
        logging.disable(logging.NOTSET)
    [step] = runs()[0].as_json()["steps"]
    assert (len(step["log"]), len(step["tries"]), step["input"]) == (200, 20, "range")
    assert step["log"][-1]["message"].startswith("299 x") and len(json.dumps(step)) < 1_000_000


def test_no_secret_is_stored(store, monkeypatch, cli):
    secrets = {"SHOP_API_KEY": "k3y-one", "PLACE": "s3cret-two", "OTHER": "x://a:s3cret-six@h"}
    for name, value in secrets.items():
        monkeypatch.setenv(name, value)
    files(
        leaky_py="""
            import logging, os, headrace as hr
            def leak(value, context: hr.Context):
                told = [*map(os.environ.get, ["SHOP_API_KEY", "PLACE"]), *context.inputs.values()]
                told += ["postgresql://a:s3cret-ten@db", os.environ["OTHER"][6:-2]]
                logging.getLogger("mine").warning("%s", told)
                context.notice(str(told))
                raise ValueError(told)
        """,
        a_yaml="""
            inputs: {place: "${env.PLACE}", pin: {type: secret}, url: ""}
            connections: {spare: "postgresql://ann:s3cret-five@db/shop"}
            alerts:
              - {to: "pigeon://s3cret-seven", on: success}
            steps: [call: "leaky:leak"]
        """,
    )
    given = ["--input", "pin=s3cret-three", "--input", "url=postgresql://a:s3cret-four@db"]
    done = cli("run", "flows/a.yaml", *given, "--json", "--debug", exits=1)
    seen = done.stdout + done.stderr + everything_in(store)
    assert "s3cret" not in seen and "k3y" not in seen
    [run] = runs()
    assert "'${env.SHOP_API_KEY}', '${env.PLACE}'" in run.error
    assert [line["level"] for line in run.steps[0].story.log] == ["warning", "info"]
    assert 'place: "${env.PLACE}", pin: {type: secret}' in run.request["text"]
    with pytest.raises(hr.UsageError, match="'pin', 'url' held a secret"):
        hr.dispatch(Retry(run.id))
    with pytest.raises(hr.UsageError, match="the queue stores none"):
        hr.submit("flows/a.yaml", {"pin": "1234"})
    with pytest.raises(hr.StepError):
        hr.dispatch(Retry(run.id, secrets={"pin": "s3cret-three", "url": ""}))
    assert shown(run).attempt == 2 and "s3cret" not in everything_in(store)


def test_only_legal_moves_are_made(store):
    for old in MOVES:
        for new in MOVES:
            store.add(run := RunState("w"), status=old)
            is_moved = store.move(Where("id = ?", (run.id,)), new)
            assert (is_moved, shown(run).status) == (
                (True, new) if new in MOVES[old] else (False, old)
            )


def test_any_order_of_commands_keeps_to_the_state_machine(store):
    files(a_yaml="steps: [sql: SELECT 1]")
    after = {
        Pause: {"pending": "paused", "scheduled": "paused"},
        Resume: {"paused": "waiting"},
        Cancel: dict.fromkeys(["pending", "scheduled", "paused"], "cancelled"),
        Retry: {"cancelled": "pending"},
    }
    chance = random.Random(6)
    for at in (None, "1h"):
        run = hr.submit("flows/a.yaml", at=at)
        status = waiting = "scheduled" if at else "pending"
        for kind in chance.choices(list(after), k=20):
            command = kind(run.id, queue=True) if kind is Retry else kind(run.id)
            if status in after[kind]:
                waiting = "pending" if kind is Retry else waiting
                status = after[kind][status].replace("waiting", waiting)
                hr.dispatch(command)
            else:
                with pytest.raises(IllegalMoveError, match=f"is {status}, so it cannot be"):
                    hr.dispatch(command)
            assert shown(run).status == status


def test_a_run_from_python_is_paused_resumed_and_cancelled_through_the_store(store):
    handle = hr.each(lambda _: time.sleep(0.005)).start(range(10**6), record=True)
    eventually(lambda: runs() and shown(handle.run).steps[0].counts.done)
    hr.dispatch(Pause(handle.run.id))
    eventually(lambda: handle.status == "paused")
    hr.dispatch(Resume(handle.run.id))
    eventually(lambda: handle.status == "running")
    hr.dispatch(Cancel(handle.run.id))
    assert handle.wait(60) and shown(handle.run).status == "cancelled"
    with pytest.raises(hr.UsageError, match="started by Python code"):
        hr.dispatch(Retry(handle.run.id))


def add_past(store, workflow, status, days_ago, seconds=1):
    start = now() - timedelta(days_ago)
    times = {"created_at": start, "started_at": start, "finished_at": start + timedelta(0, seconds)}
    store.add(run := RunState(workflow), status=status, duration=seconds, **times)
    return run.id


def test_filters_stats_and_purge(store, cli):
    ids = [add_past(store, "a", "completed", days, days) for days in (1, 2, 3, 40)]
    failed, other = add_past(store, "a", "failed", 5), add_past(store, "b", "cancelled", 50)
    day = f"{(now() - timedelta(5)).astimezone():%F}"
    for which, expected in [
        ({"workflow": "b"}, [other]),
        ({"status": "failed, cancelled"}, [failed, other]),
        ({"since": "36h"}, ids[:1]),
        ({"since": day, "until": day}, [failed]),
        ({"limit": 2, "offset": 1}, ids[1:3]),
    ]:
        assert [run.id for run in runs(**which)] == expected
    with pytest.raises(hr.UsageError, match="Did you mean 'failed'"):
        runs(status="faild")
    a, b = hr.dispatch(Stats())
    assert (a.runs, a.success_rate, b.success_rate) == (5, 0.8, None)
    assert (a.mean_seconds, a.median_seconds, a.p95_seconds) == (11.5, 2, 40)
    assert "80%" in cli("runs", "stats").stdout
    with pytest.raises(hr.UsageError, match="say which"):
        hr.dispatch(Purge())
    waiting = hr.submit("unknown")
    assert hr.dispatch(Purge(older_than="30d", workflow="a")) == 1
    assert hr.dispatch(Purge(all=True)) == 5
    assert [run.id for run in runs()] == [waiting.id]


def test_retention_is_for_each_workflow(store, monkeypatch):
    files(a_yaml="{retention: 0s, steps: [sql: SELECT 1]}")
    add_past(store, "old", "completed", 9)
    kept = {add_past(store, "old", "failed", 1), add_past(store, "other", "completed", 9)}
    kept.add([hr.dispatch(Run("flows/a.yaml")).id for _ in range(2)][-1])
    monkeypatch.setenv("HEADRACE_RETENTION", "7d")
    kept.add(hr.step(abs).attempt(1, record="old").run.id)
    assert {run.id for run in runs()} == kept


def test_a_store_of_the_first_format_opens_whole_and_a_newer_one_is_refused(cli):
    times = "'2026-12-01T03:00:00.000000+00:00', '2026-12-01T03:00:02.000000+00:00'"
    measures = {"counts": dict(hr.Counts(1, 0, 1)._asdict()), "counters": {"n": 2}}
    measures |= {"gauges": {}, "spans": {}}
    with closing(sqlite3.connect(os.environ["HEADRACE_STORE"], isolation_level=None)) as old:
        old.executescript(
            ";".join(migrations.MIGRATIONS[0])
            + f"""; PRAGMA user_version = 1;
            INSERT INTO runs VALUES
                ('aa', 'w', 'completed', {times}, NULL, '{{"n": "1"}}', '["hi"]');
            INSERT INTO runs VALUES ('bb', 'w', 'running', {times[:34]}, NULL, NULL, '{{}}', '[]');
            INSERT INTO steps VALUES ('aa', 0, 'read', 'completed', {times}, NULL, 3, 3,
                '{{"source": "a.csv"}}', '{json.dumps(measures)}')"""
        )
        run = hr.dispatch(ShowRun("aa"))
        assert (run.seconds, run.inputs, run.notices) == (2, {"n": "1"}, ["hi"])
        assert (run["read"].rows_out, run["read"].counters) == (3, {"n": 2})
        assert hr.dispatch(Stats())[0].median_seconds == 2
        assert hr.dispatch(ShowRun("bb")).status is Status.FAILED
        assert "a.csv" in cli("runs", "show", "aa").stdout
        old.execute("PRAGMA user_version = 99")
    with pytest.raises(hr.HeadraceError, match="newer Headrace"), open_store():
        pass


def test_a_store_that_is_down_is_named_without_its_password(cli, deaf_port):
    Path("a.csv").write_text("n\n1\n")
    url = f"postgresql://ann:s3cret@127.0.0.1:{deaf_port}/runs"
    said = cli("copy", "a.csv", "b.csv", exits=1, HEADRACE_STORE=url).stderr
    assert "cannot use the run store postgresql://ann:***@" in said and "s3cret" not in said
    assert not Path("b.csv").exists()


def test_a_run_outlasts_a_cut_connection_to_its_store(postgres, monkeypatch):
    monkeypatch.setenv("HEADRACE_STORE", postgres.location)

    def cut(rows):
        others = (
            "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
        postgres.sql(f"SELECT pg_terminate_backend(pid, 5000) {others}")
        return rows

    (hr.read([{"n": 1}]) >> cut >> hr.write("a.csv") >> cut).run(record=True)
    assert [step.status for step in runs(status="completed")[0].steps] == ["completed"] * 4


@pytest.mark.parametrize(
    "secret", ["s3cret\\back", "s3cret'\"quotes", "s3cret" + "x" * 90, "s3cret-line\ns3cret-other"]
)
def test_a_secret_is_masked_when_it_is_escaped_cut_or_split(monkeypatch, secret):
    monkeypatch.setenv("API_TOKEN", secret)

    def leak(item, context: hr.Context):
        for line in [*secret.splitlines(), json.dumps(secret)]:
            context.log.info(line)
        raise KeyError(secret)

    hr.each(leak).attempt([{"pad": "." * 50, "key": secret}], record=True)
    assert "s3cr" not in json.dumps(runs()[0].as_json())


def test_secrets_that_are_written_out_are_left_out_of_the_definition():
    files(
        a_yaml="""
            # was postgresql://ann:s3cret-1@db
            inputs:
              pin: {type: secret, default: s3cret-2}
              db_password: ""
              page_token: ""
              url: ""
            steps:
            - sql: SELECT * FROM (SELECT 5 AS token) WHERE token = 5
            - write: a.csv
            - run_program:
                arguments: [sh, -c, "echo $PGPASSWORD $API_KEY; exit 1"]
                env:
                  PGPASSWORD: |
                    s3cret-3
                  LANG: C
        """
    )
    harmless = {"page_token": "b", "url": "https://example.com/x?page=2&since=2027-01-01"}
    assert hr.submit("flows/a.yaml", harmless).request["inputs"] == harmless
    with pytest.raises(hr.StepError) as raised:
        hr.dispatch(
            Run(
                "flows/a.yaml", {"db_password": "s3cret-4"}, {"run_program.env.API_KEY": "s3cret-5"}
            )
        )
    with open_store() as store:
        assert "s3cret" not in everything_in(store) + str(raised.value)
    assert "WHERE token = 5" in (text := runs()[0].request["text"]) and "LANG: C" in text


def test_a_gauge_that_is_no_number_leaves_valid_json():
    def measure(value, context: hr.Context):
        context.gauge("share", float("nan"))

    hr.step(measure).run(record=True)
    assert '"share": null' in json.dumps(runs()[0].as_json(), allow_nan=False)
