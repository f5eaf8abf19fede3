import json
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from tests.support import servers
from tests.support.targets import Database

CREATE = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')"


@contextmanager
def polling(*arguments):
    command = [sys.executable, "-m", "headrace", *arguments, "--every", "50ms"]
    with Path("said").open("w") as said, subprocess.Popen(command, stderr=said) as process:
        try:
            yield process
        finally:
            process.terminate()
    assert process.returncode == 0, Path("said").read_text()


def eventually(process, condition):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline and process.poll() is None:
        with suppress(psycopg.Error):
            if condition():
                return
        time.sleep(0.05)
    raise AssertionError(Path("said").read_text())


def test_sync_and_verify(cli, postgres):
    postgres.sql(CREATE)
    places = postgres.location, "copy.sqlite"
    assert cli("sync", *places, "--dry-run").stdout == "t  created  2 inserted\n"
    assert "1 table, 0 unchanged: 2 inserted, 0 updated, 0 deleted" in cli("sync", *places).stderr
    assert "1 equal, 0 different" in cli("verify", *places).stderr
    postgres.sql("DELETE FROM t WHERE id = 1; UPDATE t SET v = 'B'; INSERT INTO t VALUES (3), (4)")
    assert cli("verify", *places, "--most-keys", "1", exits=1).stdout.splitlines() == [
        "t: 2 missing, 1 extra, 1 changed",
        '  missing {"id": 3}',
        "  and 1 more missing",
        '  extra {"id": 1}',
        '  changed {"id": 2}',
    ]
    [table] = json.loads(cli("verify", *places, "--repair", "--json").stdout)["tables"]
    assert (table["keys"]["extra"], table["repaired"]) == ([{"id": 1}], True)
    run = json.loads(cli("sync", *places, "--json").stdout)
    assert (run["status"], run["tables"][0]["action"]) == ("completed", "unchanged")
    assert "deletes must be one of" in cli("sync", *places, "--deletes", "soft", exits=2).stderr


def test_polling_rides_out_a_crash_of_either_server_and_keeps_idle_polls_off_the_record(cli):
    with servers.postgres(fsync="off") as first, servers.postgres(fsync="off") as second:
        source, target = (
            Database("postgres", f"{s.url}/postgres", table="t") for s in (first, second)
        )
        source.sql(CREATE)
        with polling("sync", source.location, target.location) as process:
            eventually(process, lambda: target.texts() == source.texts())
            for number, server in enumerate((first, second), 1):
                server.stop()
                refusal = f"cannot connect to {server.url}"
                eventually(process, lambda said=refusal: said in Path("said").read_text())
                server.start()
                source.sql(f"UPDATE t SET v = 'after crash {number}'")
                eventually(process, lambda: target.texts() == source.texts())
            polls = "SELECT sessions FROM pg_stat_database WHERE datname = 'postgres'"
            [(before,)] = target.sql(polls)
            eventually(process, lambda: target.sql(polls)[0][0] > before + 100)
    runs = json.loads(cli("runs", "list", "--json").stdout)
    assert sum(run["steps"][0]["rows_out"] == 2 for run in runs) >= 3
    idle = [run for run in runs if run["status"] == "completed" and not run["steps"][0]["rows_out"]]
    assert len(idle) <= 2  # one for the end of each failure


def test_a_workflow_is_polled(cli, postgres):
    postgres.sql(CREATE)
    Path("flow.yaml").write_text(
        f"""steps:
          - read: {{source: "{postgres.location}", table: t, cursor: id}}
          - derive: {{v: upper(v)}}
          - write: {{to: "{postgres.location}", table: loud, mode: append}}"""
    )
    loud = postgres.table("loud")
    with polling("run", "flow.yaml") as process:
        eventually(process, lambda: len(loud.rows()) == 2)
        postgres.sql("INSERT INTO t VALUES (3, 'c')")
        eventually(process, lambda: Path("said").read_text().count("written") == 2)
    assert loud.texts() == [("1", "A"), ("2", "B"), ("3", "C")]
    assert len(json.loads(cli("runs", "list", "--json").stdout)) == 2


def test_sync_execute_and_verify_as_steps_of_a_workflow(cli):
    Path("flows").mkdir()
    Path("flows/setup.sql").write_text(CREATE)
    Path("flows/flow.yaml").write_text(
        """inputs: {v: new}
steps:
  - execute: {database: a.sqlite, file: setup.sql}
  - execute: {database: a.sqlite, sql: UPDATE t SET v = $v}
  - sync:
      source: a.sqlite
      target: b.duckdb
      transforms:
        t:
          - where: id > 1
  - sync: {source: b.duckdb, target: out, format: csv}
  - verify: {source: b.duckdb, target: out}
"""
    )
    cli("run", "flows/flow.yaml")
    assert Path("flows/out/t.csv").read_text() == "id,v\n2,new\n"
