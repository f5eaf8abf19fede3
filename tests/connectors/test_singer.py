"""Singer taps, each a real process."""

import json
import os
import re
import subprocess
import sys
import time
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pytest

import headrace as hr
from headrace.table.types import types_of
from headrace.testing import SourceTests, Target
from tests.support.web import encode

PROGRAM = Path(__file__).parent.parent / "support" / "tap.py"
USERS = {"id": {"type": "integer"}, "name": {"type": ["null", "string"]}}
URL = "singer://./tap-test"
BARE = {"table": "users", "catalog_flag": "none"}


def entry(name="users", properties=USERS, **more):
    return {"tap_stream_id": name, "stream": name, "schema": {"properties": properties}, **more}


def schema(properties=USERS, key=("id",), stream="users"):
    described = {"properties": properties}
    return {"type": "SCHEMA", "stream": stream, "schema": described, "key_properties": key}


def record(stream="users", **values):
    return {"type": "RECORD", "stream": stream, "record": values}


def state(**value):
    return {"type": "STATE", "value": value}


def tap(*messages, streams=None, **script):
    """Have the tap print these messages from now on."""
    Path("tap-test").write_text(f"#!/bin/sh\n'{sys.executable}' -IS '{PROGRAM}' \"$@\"\n")
    Path("tap-test").chmod(0o755)
    lines = [one if isinstance(one, str) else encode(one).decode() for one in messages]
    script |= {"lines": lines, "streams": streams or [entry()]}
    Path("script.json").write_text(json.dumps(script))


def calls():
    return [json.loads(line) for line in Path("calls.jsonl").read_text().splitlines()]


def read(**options):
    return hr.read(URL, **options).run().to_pylist()


def failure(**options):
    return str(hr.read(URL, **options).attempt().error)


@pytest.fixture
def sqlite(make_target):
    return make_target("sqlite")


class _Tapped(Target):
    def fill(self, rows):
        tap(schema({}), *({**record(), "record": row} for row in rows))


class TestConformance(SourceTests):
    @pytest.fixture
    def target(self):
        return _Tapped(URL, table="users", catalog_flag="none")


def test_the_schema_gives_the_types_and_the_order():
    moment = {"type": "string", "format": "date-time"}
    columns = {
        "zip": ({"type": "string"}, "2024-01-31", "text"),
        "big": ({"type": ["integer", "null"]}, 9007199254740993, "int64"),
        "price": ({"type": "number"}, Decimal("12345678901234567.891"), "decimal(38,3)"),
        "exact": ({"type": "string", "format": "singer.decimal"}, "1.10", "numeric"),
        "at": ({"anyOf": [moment, {"type": "null"}]}, "2024-01-31T02:00:00+02:00", "timestamptz"),
        "day": ({"type": "string", "format": "date"}, "2024-01-31", "date"),
        "on": ({"type": "boolean"}, True, "boolean"),
        "tags": ({"type": "array"}, [1], "json"),
        "either": ({"type": ["string", "integer"]}, 1, "int64"),
    }
    described = schema({name: column[0] for name, column in columns.items()})
    values = {name: column[1] for name, column in reversed(columns.items())}
    tap(described, record(**values, extra="x"))
    table = hr.read(URL).run()
    expected = {name: column[2] for name, column in columns.items()} | {"extra": "text"}
    assert [(n, str(type)) for n, type in types_of(table.schema).items()] == [*expected.items()]
    changed = {"at": datetime(2024, 1, 31, tzinfo=UTC), "day": date(2024, 1, 31), "tags": "[1]"}
    assert table.to_pylist() == [values | changed | {"extra": "x"}]
    for records in ([], [record(zip=None, price=None)]):
        tap(described, *records)
        found = [str(type) for type in types_of(hr.read(URL).run().schema).values()]
        assert found == [*(expected | {"price": "int64", "either": "null"}).values()][:-1]


def test_a_value_that_breaks_the_schema_is_a_bad_row_unless_types_overrule():
    tap(schema(), record(id=1), record(id="x"))
    assert "users of tap-test, record 2, column 'id': 'x'" in failure()
    assert [row["id"] for row in read(types="id:text")] == ["1", "x"]
    assert len(hr.read(URL).run(rejects="bad.csv").to_pylist()) == 1


def test_one_stream_is_selected_with_its_fields_and_its_parent():
    fields = [
        {"breadcrumb": ["properties", "id"], "metadata": {"inclusion": "available"}},
        {"breadcrumb": ["properties", "name"], "metadata": {"inclusion": "unsupported"}},
        {"breadcrumb": [], "metadata": {"parent-tap-stream-id": "teams"}},
    ]
    streams = [entry("teams"), entry("users", metadata=fields), entry("other")]
    tap(schema(stream="teams"), record("teams", id=9), schema(), record(id=1), streams=streams)
    assert "name a stream as the table. tap-test has: 'teams', 'users', 'other'" in failure()
    assert "Did you mean 'users'" in failure(table="user")
    assert read(table="users", replication_key="id") == [{"id": 1, "name": None}]
    sent = json.loads(calls()[-1]["catalog"])["streams"]
    selected = [[one["metadata"].get("selected") for one in s["metadata"]] for s in sent]
    assert selected == [[True], [True, None, True], [False]]
    assert sent[1]["metadata"][2]["metadata"]["replication-key"] == "id"


def test_a_merge_takes_the_taps_key_and_the_next_run_gets_its_state(database):
    spelled = '{"type": "state", "value": {"at": 0.1234567890123456789012}}'
    tap(schema(), record(id=1, name="a"), state(at=0), record(id=2, name="b"), spelled)
    database.load(hr.read(URL) >> hr.where("id > 0"), mode="merge")
    assert "state" not in calls()[-1]
    tap(schema(), record(id=2, name="c"))
    assert database.load(hr.read(URL), mode="merge").updated == 1
    tap()
    assert database.load(hr.read(URL) >> hr.where("id > 0"), mode="merge").rows == 0
    assert calls()[-1]["state"] == '{"at": 0.1234567890123456789012}'
    assert database.texts() == [("1", "a"), ("2", "c")]


def test_a_step_that_may_change_the_key_takes_it_away(sqlite):
    tap(schema(), record(id=1), record(id=2))
    with pytest.raises(hr.StepError, match="merging needs a key"):
        sqlite.load(hr.read(URL) >> hr.derive(id="1"), mode="merge")


@pytest.mark.parametrize(
    ("last", "script", "said"),
    [
        (state(), {"fails": True}, "tap-test failed with exit code 1"),
        ('{"type": "RECORD", "stream": "users", "rec', {}, "line 4 from tap-test is no Singer"),
        ({"type": "RECORD", "stream": "users"}, {}, "a part of it is missing"),
        ({"type": "BATCH", "stream": "users"}, {}, "BATCH files"),
        (record(id="x"), {}, "column 'id'"),
    ],
)
def test_the_state_is_saved_only_with_the_rows_before_it(sqlite, last, script, said):
    tap(schema(), record(id=1), state(at=1))
    sqlite.load(hr.read(URL), mode="append")
    tap(schema(), record(id=2), state(at=2), last, **script)
    for _ in range(2):
        with pytest.raises(hr.StepError, match=said):
            sqlite.load(hr.read(URL), mode="append")
    assert calls()[-1]["state"] == '{"at":1}'
    assert sqlite.texts() == [("1", None)]


def test_a_replace_another_account_and_a_file_start_from_the_beginning(sqlite):
    tap(schema(), record(id=1), state(at=1))

    def has_state(mode, **config):
        source = hr.read(URL, config=config, **BARE)
        sqlite.load(source, mode=mode)
        return "state" in calls()[-1]

    assert not has_state("append", shop="a", access_token="old")
    with pytest.raises(hr.StepError, match="other credentials") as refused:
        has_state("append", shop="a", access_token="fresh")
    [name] = re.findall(r"set bookmark=(\w+)", str(refused.value))
    sqlite.load(
        hr.read(URL, config={"access_token": "fresh"}, bookmark=name, **BARE), mode="append"
    )
    assert "state" in calls()[-1]
    assert not has_state("merge", shop="a", access_token="third")
    assert not has_state("append", shop="b", sandbox=True)
    assert not has_state("append", shop="b")
    assert not has_state("replace", shop="b")
    assert has_state("append", shop="b")
    attempt = (hr.read(URL) >> hr.write("t.csv", mode="append")).attempt()
    assert "only a database keeps the state" in attempt.run.notices[0]


def appended(target, runs, key=(), **options):
    """Each run is the names that the tap sends, and its state."""
    for names, at in runs:
        tap(schema(key=key), *(record(name=name) for name in names), state(at=at))
        target.load(hr.read(URL, **BARE, **options), mode="append")
    return "".join(row["name"] for row in target.rows())


@pytest.mark.parametrize(
    ("key", "runs", "expected"),
    [
        (["name"], [("ab", 1), ("b", 1), ("", 1), ("bc", 2)], "abc"),
        ([], [("ab", "2024-01-01"), ("abbc", "2024-01-02")], "abbc"),
        ([], [("abb", "b"), ("bbc", "c")], "abbc"),
        ([], [("ab", 1), ("ab", 1)], "ab"),
        (["name"], [("ab", 1), ("bcb", 2)], "abc"),
        ([], [("abb", "b"), ("abbcabbc", "c"), ("abbc" * 3, "c")], "abbc"),
        ([], [("ab", None), ("ab", None)], "abab"),
    ],
    ids=["a key", "a date", "a value", "no progress", "twice", "in rounds", "no place"],
)
def test_an_append_takes_once_what_a_tap_sends_again(sqlite, key, runs, expected):
    assert appended(sqlite, runs, key) == expected


def test_a_repeat_that_may_be_a_twin_is_the_users_to_judge(sqlite):
    with pytest.raises(hr.StepError, match="Set repeats=drop"):
        appended(sqlite, [("ab", 2), ("bc", 4)])
    assert appended(sqlite, [("bc", 4)], repeats="keep") == "abbc"
    assert appended(sqlite, [("cd", 5)], repeats="drop") == "abbcd"


def test_more_repeats_than_are_remembered_are_refused(sqlite, monkeypatch):
    monkeypatch.setattr("headrace.connectors.singer.progress.MOST_REMEMBERED", 2)
    with pytest.raises(hr.StepError, match="more than an append can tell apart"):
        appended(sqlite, [("abc", 1), ("abc", 1)])


def test_a_token_in_the_state_is_not_stored_and_the_tap_may_renew_it(sqlite):
    Path("config.json").write_text('{"token": "s3cret-old"}')
    tap(schema(), record(id=1), state(at=1, by="s3cret-new"), renews={"token": "s3cret-new"})
    for _ in range(2):
        sqlite.load(hr.read(URL, config="config.json", **BARE), mode="append")
    assert calls()[-1]["state"] == '{"at":1,"by":"s3cret-new"}'
    assert "s3cret" not in str(sqlite.sql("SELECT * FROM _headrace_state"))


def test_a_workflows_paths_are_relative_to_its_file(cli, tmp_path, monkeypatch):
    Path("flows").mkdir()
    monkeypatch.chdir("flows")
    tap(schema(), record(id=1, name="a"))
    Path("config.json").write_text("{}")
    Path("catalog.json").write_text(json.dumps({"streams": [entry()]}))
    source = f"{{source: '{URL}', config: config.json, catalog: catalog.json}}"
    Path("w.yaml").write_text(f"steps:\n  - read: {source}\n  - write: out.csv\n")
    monkeypatch.chdir(tmp_path)
    cli("run", "flows/w.yaml")
    assert Path("flows/out.csv").read_text() == "id,name\n1,a\n"


def test_a_retry_after_the_commit_appends_nothing_and_skips_nothing(sqlite):
    tap(schema(), record(id=1), state(at=1))

    def fails_once(loaded, context: hr.Context):
        tap(schema(), record(id=2), state(at=2))
        assert context.attempt > 1

    (hr.read(URL) >> sqlite.sink(mode="append") >> fails_once).retry(2, delay=0).run()
    assert sqlite.texts() == [("1", None)]
    sqlite.load(hr.read(URL), mode="append")
    assert calls()[-1]["state"] == '{"at":1}'


def test_the_config_is_in_no_argument_file_message_or_record(cli, tmp_path):
    tap(schema(), fails=True)
    Path("temporary").mkdir()
    Path("w.yaml").write_text(f"""
inputs: {{key: none}}
steps:
  - read:
      source: {URL}
      config: {{port: 5432, ssl: true, odd: 'a "s3cret" too', db: {{password: "${{input.key}}"}}}}
""")
    done = cli(
        "run",
        "w.yaml",
        "--input",
        "key=s3cret",
        "--debug",
        exits=1,
        TMPDIR=str(tmp_path / "temporary"),
    )
    config = {"port": 5432, "ssl": True, "odd": 'a "s3cret" too', "db": {"password": "s3cret"}}
    assert json.loads(calls()[-1]["config"]) == config
    assert "cannot log in" in done.stderr
    stored = Path(os.environ["HEADRACE_STORE"]).read_bytes()
    assert "s3cret" not in str([done.stderr, stored, [call["arguments"] for call in calls()]])
    assert not list(Path("temporary").iterdir())


def test_a_token_that_the_tap_renews_is_kept_in_a_config_file():
    tap(schema(), renews={"token": "new"})
    Path("config.json").write_text('{"token": "old"}')
    read(config="config.json")
    assert Path("config.json").read_text() == '{"token": "new"}'
    assert "changed its config" in hr.read(URL, config={"token": "old"}).attempt().run.notices[0]


def is_running(pid):
    status = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return status.stdout.strip()[:1] not in ("", "Z")


def test_a_cancel_and_a_preview_end_the_tap(cli):
    tap(schema(), record(id=1), record(id=2), sleeps=100)
    assert "int64" in cli("preview", URL, "--rows", 2).stdout
    handle = hr.read(URL).start()
    while len(calls()) < 4:
        time.sleep(0.01)
    handle.cancel()
    with pytest.raises(hr.Cancelled):
        handle.result(30)
    deadline = time.monotonic() + 30
    while any(is_running(call["pid"]) for call in calls()):
        assert time.monotonic() < deadline


def test_copy_names_the_stream_and_the_table_at_once(cli, sqlite):
    tap(schema(), record(id=1, name="a"), streams=[entry(), entry("teams")])
    config = '--read=config={"odd": "s3cret"}'
    cli("copy", URL, sqlite.location, "--table", "users", "--mode", "merge", config)
    assert b"s3cret" not in Path(os.environ["HEADRACE_STORE"]).read_bytes()
    assert sqlite.table("users").texts() == [("1", "a")]


def test_what_is_no_tap_or_gives_nothing_is_an_error():
    assert "there is no program './tap-test'" in failure()
    tap(state())
    assert "An older tap needs catalog_flag=properties" in failure()
    assert "neither a JSON object nor" in failure(config="token=s3cret")
    with pytest.raises(hr.UsageError, match="can be read, but not written to"):
        hr.write(URL)
