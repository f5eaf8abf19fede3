import json
import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import pytest

import headrace as hr

COMMAND = [sys.executable, "-m", "headrace"]
ORDERS = "id,amount\n1,5.00\n2,-1\n1,7.50\n"


@pytest.fixture(autouse=True)
def _orders(_in_a_scratch_folder):
    Path("orders.csv").write_text(ORDERS)


def test_copy_filters_merges_and_is_on_record(cli, database):
    done = cli(
        "copy",
        "orders.csv",
        database.location,
        "--table",
        "t",
        "--where",
        "amount > 0",
        "--key",
        "id",
    )
    assert done.stdout == ""
    assert "1 row written to t in" in done.stderr
    assert "(1 superseded, 1 filtered out) in" in done.stderr
    assert [Decimal(amount) for _, amount in database.texts()] == [Decimal("7.5")]
    failed = json.loads(
        cli("copy", "orders.csv", database.location, "--table", "t", "--json", exits=1).stdout
    )
    newest, first = json.loads(cli("runs", "list", "--json").stdout)
    assert newest == failed == json.loads(cli("runs", "show", failed["id"][:6], "--json").stdout)
    assert [step["status"] for step in newest["steps"]] == ["cancelled", "failed"]
    steps = [(s["name"], s["status"], s["rows_in"], s["rows_out"]) for s in first["steps"]]
    assert steps == [
        ("read", "completed", 3, 3),
        ("where", "completed", 3, 2),
        ("write", "completed", 2, 1),
    ]
    assert first["id"] in cli("runs", "list").stdout
    assert "already holds rows" in cli("runs", "show", newest["id"]).stdout


def test_table_names_whichever_side_is_a_database(cli):
    cli("copy", "orders.csv", "a.sqlite")
    cli("copy", "a.sqlite", "duckdb:///b.data", "--table", "orders")
    cli("copy", "duckdb:///b.data", "c.sqlite", "--table", "orders", "--to-table", "sales")
    cli(
        "copy",
        "c.sqlite",
        "c.sqlite",
        "--query",
        "SELECT max(id) AS n FROM sales",
        "--table",
        "most",
    )
    assert cli("copy", "c.sqlite", "-", "--table", "most").stdout == "n\n2\n"


def test_pipes(cli):
    done = cli(
        "copy", "-", "-", "--write", "format=jsonl", "--log-level", "error", input="a;b\n007;1\n"
    )
    assert (done.stdout, done.stderr) == ('{"a":"007","b":1}\n', "")


def test_a_reader_that_leaves_early_causes_no_noise():
    Path("many.csv").write_text("n\n" + "1\n" * 500_000)
    with subprocess.Popen([*COMMAND, "copy", "many.csv", "-"], stdout=-1, stderr=-1) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("copy orders.csv", 2, "required: target"),
        ("copy orders.csv b.xyz", 2, "cannot tell the format"),
        ("copy orders.csv postgress://x/y", 2, "Did you mean 'postgres'"),
        ("copy orders.csv b.csv --table t", 2, "--table has nothing to name"),
        ("copy orders.csv b.csv --query x", 2, "no option 'query'"),
        ("copy orders.csv b.csv --read delimter=;", 2, "Did you mean 'delimiter'"),
        ("copy orders.csv b.csv --read skip=x", 2, "skip must be a whole number"),
        ("copy orders.csv b.csv --mode merge", 2, "needs a key"),
        ("copy orders.csv - --json", 2, "cannot both go to stdout"),
        ("copy order.csv b.csv", 1, "Did you mean 'orders.csv'"),
        (
            "copy orders.csv b.csv --read types=amount:int",
            1,
            "orders.csv, line 4, column 'amount': '7.50'",
        ),
        ("run missing.yaml", 2, "No such file"),
        ("runs show nothing", 1, "no run 'nothing'"),
    ],
)
def test_a_mistake_gets_one_line_and_its_exit_code(cli, arguments, code, message):
    done = cli(*arguments.split(), exits=code)
    assert message in done.stderr
    assert done.stderr.count("\n") == 1
    assert not Path("b.csv").exists()


def test_debug_shows_the_traceback(cli):
    assert "Traceback" in cli("--debug", "copy", "no.csv", "b.csv", exits=1).stderr


@pytest.mark.parametrize(
    "password", ["hunter2", "hun%40ter2", "hun@ter2", "hun/ter2", "hun%zzter2", "hun ter2"]
)
def test_a_password_is_never_shown_or_stored(cli, password, deaf_port):
    url = f"postgresql://ann:{password}@127.0.0.1:{deaf_port}/shop"
    done = cli("copy", "orders.csv", url, "--json", "--debug", exits=1)
    stored = b"".join(p.read_bytes() for p in Path(os.environ["HEADRACE_STORE"]).parent.iterdir())
    assert "ann:***@127.0.0.1" in done.stderr
    assert "ter2" not in done.stdout + done.stderr + stored.decode("latin-1")


def test_preview(cli):
    Path("a.csv").write_text('zip;price;note\n00501;12.50;"\x1b[2J"\n10001;;""\n')
    assert cli("preview", "a.csv").stdout.splitlines()[2:] == [
        "zip    price          note",
        "text   decimal(15,2)  text",
        r"00501  12.50          \x1b[2J",
        '10001  NULL           ""',
    ]
    found = json.loads(cli("preview", "a.csv", "--json", "--rows", "1").stdout)
    assert (found["delimiter"], found["columns"][1]) == (
        ";",
        {"name": "price", "type": "decimal(15,2)"},
    )
    assert found["rows"] == [{"zip": "00501", "price": 12.5, "note": "\x1b[2J"}]
    assert json.loads(cli("runs", "list", "--json").stdout) == []


def test_a_preview_shows_the_good_rows_of_a_file_before_it_fails_on_a_bad_one(cli):
    Path("a.csv").write_text("id,v\n1,a\n2,b,c\n3,d\n")
    done = cli("preview", "a.csv", exits=1)
    assert done.stdout.splitlines()[-2:] == ["1      a", "3      d"]
    [said] = done.stderr.splitlines()
    assert "line 3" in said and "bad.csv" not in done.stdout


def slow_query(postgres):
    """Many rows, and then a long wait while they are in flight."""
    wait = "pg_sleep(CASE WHEN n = 400000 THEN 600 ELSE 0 END)"
    query = f"SELECT n::int8 AS id, CASE WHEN n = 400000 THEN {wait}::text ELSE md5(n::text) END v"
    return [postgres.location, "--query", f"{query} FROM generate_series(1, 400000) n"]


def await_sleep(postgres, process):
    here = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database()"
    asleep = f"{here} AND wait_event = 'PgSleep'"
    while not postgres.sql(asleep):
        assert process.poll() is None
        time.sleep(0.05)


@pytest.mark.crossed
@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda n: n.name
)
@pytest.mark.crossed
def test_a_signal_leaves_the_target_as_it_was(cli, postgres, target, number):
    target.load("id,v\n1,a\n")
    table = ["--to-table", "t"] if target.options else []
    copy = [*COMMAND, "copy", *slow_query(postgres), target.location, *table, "--mode", "replace"]
    with subprocess.Popen(copy, stderr=-1, text=True) as process:
        await_sleep(postgres, process)
        process.send_signal(number)
        _, said = process.communicate(timeout=60)
    assert target.texts() == [("1", "a")]
    if number != signal.SIGKILL:
        assert (process.returncode, said[:8]) == (130, "Stopped.")
        assert not list(Path().glob(".*.headrace"))
        assert json.loads(cli("runs", "list", "--json").stdout)[0]["status"] == "cancelled"
    target.load("id,v\n2,b\n", mode="append")
    assert target.texts() == [("1", "a"), ("2", "b")]


def test_a_terminal_gets_a_progress_bar(postgres):
    screen, terminal = pty.openpty()
    copy = [*COMMAND, "copy", *slow_query(postgres), "out.csv"]
    with subprocess.Popen(copy, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(terminal)
        shown = b""
        try:
            while b" rows" not in shown:
                shown += os.read(screen, 4096)
        finally:
            process.terminate()
            with suppress(OSError):
                while os.read(screen, 4096):
                    pass
    os.close(screen)
    assert "━".encode() in shown


def test_python_runs_are_recorded_on_request(cli):
    step = hr.read("orders.csv") >> hr.where("id = 1") >> hr.where("id = 2").named("second")
    step.run()
    step.run(record="nightly")
    [run] = json.loads(cli("runs", "list", "--json").stdout)
    assert run["workflow"] == "nightly"
    assert [(s["name"], s["rows_out"]) for s in run["steps"]] == [
        ("read", 3),
        ("where", 2),
        ("second", 0),
    ]


def test_processes_that_start_at_once_share_a_new_store_and_target(cli, database):
    copy = [*COMMAND, "copy", "orders.csv", database.location, "--table", "t", "--mode", "append"]
    processes = [subprocess.Popen(copy, stderr=subprocess.DEVNULL) for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    assert len(database.rows()) == 12
    assert [run["status"] for run in json.loads(cli("runs", "list", "--json").stdout)] == [
        "completed"
    ] * 4


def test_nothing_heavy_is_loaded_before_it_is_needed():
    program = """if True:
        import sys, headrace as hr
        assert not {"pyarrow", "duckdb", "psycopg", "sqlite3"} & set(sys.modules)
        (hr.read("orders.csv") >> hr.write("a.parquet")).run()
        assert not {"pandas", "duckdb", "psycopg"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_workflow_is_drawn_and_not_run(cli):
    Path("flow.yaml").write_text("steps:\n  - read: absent.csv\n  - write: out.csv\n")
    assert cli("graph", "flow.yaml").stdout.startswith("flowchart")
    drawn = json.loads(cli("graph", "flow.yaml", "--format", "dot", "--json").stdout)
    assert drawn["graph"].startswith("digraph")
    assert [step["name"] for step in drawn["steps"]] == ["read", "write"]


def test_a_url_that_lacks_a_slash_is_not_taken_for_a_file(cli):
    said = cli("copy", "-", "postgresql:/ann:s3cret@db/shop.csv", input="a\n1\n", exits=2).stderr
    assert said == "error: a URL begins with postgresql://\n"


def test_a_compressed_file_gives_its_table_the_bare_name(cli):
    cli("copy", "-", "a.csv.gz", input="n\n1\n")
    cli("copy", "a.csv.gz", "b.sqlite")
    assert cli("copy", "b.sqlite", "-", "--table", "a").stdout == "n\n1\n"
    assert "name the table" in cli("copy", "*.gz", "b.sqlite", exits=2).stderr


@pytest.mark.parametrize("mode", [["--mode", "append"], ["--key", "id"]])
def test_a_code_never_goes_into_a_number_column_of_a_file(cli, mode):
    cli("copy", "-", "t.parquet", input="id,zip\n1,10001\n")
    said = cli("copy", "-", "t.parquet", *mode, input="id,zip\n2,00501\n", exits=1).stderr
    assert "line 2, column 'zip': '00501' is a code" in said
