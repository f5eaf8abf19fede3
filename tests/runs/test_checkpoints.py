import asyncio
import json
import os
import subprocess
import sys
import threading
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import headrace as hr
from headrace.cli.parser import parser
from headrace.flow.identities import Identity, fingerprint
from headrace.runs import checkpoint_lease, migrations
from headrace.runs.checkpoint_messages import Forget, ListCheckpoints
from headrace.runs.commands import OvertakenRunError, Retry, Run
from headrace.runs.database import store_location
from headrace.runs.queries import Stats
from tests.support.runs import eventually, files, runs

NUMBERS = list(range(120))
SUMS = [sum(NUMBERS[start : start + 10]) for start in range(0, 120, 10)]


class Upload:
    """Fails on the slices that hold one of `bad`."""

    def __init__(self, *bad):
        self.bad, self.got = set(bad), []

    def __call__(self, some):
        if self.bad & set(some):
            raise ValueError("refused")
        self.got += some
        return sum(some)

    def mended(self):
        self.bad, self.got = set(), []


def step_of(function, size=10, **options):
    return hr.each_slice(size, function, **{"checkpoint": "up", "keep_going": True, **options})


def checkpoints(name=None):
    return hr.dispatch(ListCheckpoints(name))


def numbers_file(numbers=NUMBERS):
    Path("in.csv").write_text("n,price\n" + "".join(f"{n},1.50\n" for n in numbers))


@pytest.mark.parametrize("concurrency", [1, 4])
def test_eleven_of_twelve_commit_and_a_rerun_does_the_seventh(store, concurrency):
    step = step_of(upload := Upload(65), concurrency=concurrency)
    first = step.attempt(NUMBERS)
    assert first.error.element == (6,) and "(1 of 12 slices failed)" in str(first.error)
    assert first.trace[0].counts[2:4] == (11, 1)
    assert sorted(upload.got) == NUMBERS[:60] + NUMBERS[70:]
    assert not step.attempt(NUMBERS).ok
    [kept] = checkpoints("up")
    assert (kept["done"], kept["failed"], kept["in_use"]) == (11, 1, False)
    failed = [(a["slice"], a["attempt"], a["error"]) for a in kept["attempts"] if a["error"]]
    assert failed == [(6, 1, "ValueError: refused"), (6, 2, "ValueError: refused")]

    upload.mended()
    last = step.attempt(NUMBERS)
    assert (last.value, upload.got) == (SUMS, NUMBERS[60:70])
    assert last.trace[0].counters == {"skipped": 11}
    assert [tried["attempt"] for tried in last.trace[0].story.tries] == [1, 2]

    upload.mended()
    assert checkpoints() == [] and store.database.rows("SELECT * FROM slices") == []
    assert (step.run(NUMBERS), sorted(upload.got)) == (SUMS, NUMBERS)


def test_each_option_works_alone():
    stops = step_of(upload := Upload(65), keep_going=False)
    assert not stops.attempt(NUMBERS).ok and upload.got == NUMBERS[:60]
    upload.mended()
    assert (stops.run(NUMBERS), upload.got) == (SUMS, NUMBERS[60:])
    error = step_of(upload := Upload(*range(5, 120, 2)), 2, checkpoint=None).attempt(NUMBERS).error
    assert upload.got == [0, 1, 2, 3] and "(58 of 60 slices failed)" in str(error)
    assert [one.element for one in error.errors] == [(n,) for n in range(2, 22)]


def test_a_kept_checkpoint_does_only_what_is_new_until_it_is_forgotten():
    step = step_of(upload := Upload(), keep_checkpoint=True)
    step.run(NUMBERS[:25])
    upload.mended()
    assert (step.run(NUMBERS[:30]), upload.got) == ([45, 145, 110, 135], NUMBERS[25:30])
    assert hr.dispatch(Forget("up")) == 1
    assert step.run(NUMBERS[:30]) == SUMS[:3]


@settings(max_examples=25)
@given(st.lists(st.integers(0, 3), max_size=20), st.integers(1, 4), st.integers(1, 4), st.data())
def test_any_edit_leaves_each_element_in_the_result_once(before, size, later_size, data):
    def same(some):
        if 3 in some and refuses:
            raise ValueError
        called.append(some)
        return some

    name, refuses, called = os.urandom(4).hex(), True, []
    step_of(same, size, checkpoint=name, keep_checkpoint=True).attempt(before)
    after = data.draw(st.just(before) | st.permutations([*before[1:], 2]))
    refuses, done, called = False, called, []
    result = step_of(same, later_size, checkpoint=name).run(after)
    assert [n for some in result for n in some] == after
    assert not Counter(map(tuple, result)) - Counter(map(tuple, done + called))
    if (after, size) == (before, later_size):
        assert all(3 in some for some in called)


@pytest.mark.parametrize(
    ("after", "size", "new"),
    [
        ([n for n in NUMBERS if n != 65], 10, [60, 61, 62, 63, 64, 66, 67, 68, 69]),
        ([-1, *NUMBERS[70:], *NUMBERS[:60]], 10, [-1]),
        (NUMBERS, 3, NUMBERS[60:70]),
    ],
)
def test_slices_are_found_again_where_they_have_moved(after, size, new):
    step_of(upload := Upload(65)).attempt(NUMBERS)
    upload.mended()
    assert (sum(step_of(upload, size).run(after)), upload.got) == (sum(after), new)
    assert checkpoints() == []


def test_equal_slices_are_each_done():
    def third_fails(some):
        calls.append(some)
        return 1 / (len(calls) - 3)

    calls = []
    assert not step_of(third_fails, 2).attempt([7] * 8).ok
    assert step_of(third_fails, 2).run([7] * 8) == [-0.5, -1, 0.5, 1]


def test_a_set_is_cut_alike_whatever_its_order():
    one, other = {0, 8, 16, 24}, set([24, 16, 8, 0])  # noqa: C405
    assert list(one) != list(other)
    step = step_of(upload := Upload(), 2, keep_checkpoint=True)
    assert step.run(one) == step.run(other) and len(upload.got) == 4


def test_iterators_and_async_functions():
    async def send(some):
        await asyncio.sleep(0)
        return upload(some)

    upload, got = Upload(65), []
    step = step_of(send, concurrency=3)
    with pytest.raises(hr.StepError, match="slice 6"):
        got.extend(step.run(iter(NUMBERS)))
    assert got == SUMS[:6] + SUMS[7:]
    upload.mended()
    with closing(step.stream(NUMBERS)) as results:
        assert next(results) == SUMS[0]  # this run completes, and has not seen every slice
    assert (list(step.run(iter(NUMBERS))), upload.got) == (SUMS, NUMBERS[60:70])


def test_a_generator_is_done_only_when_it_has_been_read():
    def lazily(some):
        yield upload(some)

    upload = Upload(65)
    assert not step_of(lazily).attempt(NUMBERS).ok
    upload.mended()
    assert [n for some in step_of(lazily).run(NUMBERS) for n in some] == SUMS
    assert upload.got == NUMBERS[60:70]


def test_processes():
    step = step_of(sum, 2, executor="processes", concurrency=2)
    assert step.attempt([1, 2, 3, "x", 5, 6]).error.element == (1,)
    outcome = step.attempt([1, 2, 3, 4, 5, 6])
    assert (outcome.value, outcome.trace[0].counters) == ([3, 7, 11], {"skipped": 2})


def test_it_outlasts_a_later_failure_a_recovery_and_a_run_on_other_data():
    step = step_of(upload := Upload(65))
    assert step.recover(lambda error: 0).run(NUMBERS) == 0
    assert step.run([1000]) == [1000] and step.run([]) == []
    upload.mended()
    assert not (step >> int).attempt(NUMBERS).ok
    assert (step.run(NUMBERS), upload.got) == (SUMS, NUMBERS[60:70])


def test_one_name_for_other_work_skips_nothing():
    def mail(some):
        return upload(some)

    upload = Upload(65)
    step_of(upload).attempt(NUMBERS, record="a", inputs={"day": 1})
    for function, record, day in [(upload, "b", 1), (upload, "a", 2), (mail, "a", 1)]:
        upload.mended()
        outcome = step_of(function).attempt(NUMBERS, record=record, inputs={"day": day})
        assert upload.got == NUMBERS and "another workflow" in outcome.run.notices[0]


def test_inside_each_a_slice_belongs_to_its_element():
    def ids(tenant):
        tenants.append(tenant)
        return [1, 2]

    def send(some):
        if tenants[-1] in down:
            raise ConnectionError
        return tenants[-1]

    tenants, down = [], {"b"}
    step = hr.each(hr.step(ids) >> step_of(send))
    assert not step.attempt(["a", "b"]).ok
    down.clear()
    outcome = step.attempt(["b", "a"])
    assert (outcome.value, outcome.run["send"].counters) == ([["b"], ["a"]], {"skipped": 1})


@dataclass
class Row:
    n: int
    price: Decimal


def of_dicts(rows):
    return [{"n": int(row["n"])} for row in rows if CALLED.append(int(row["n"])) is None]


def of_classes(rows: list[Row]) -> list[Row]:
    CALLED.extend(row.n for row in rows if 1 / (row.n + 1))
    return rows


def of_frames(frame: pl.DataFrame):
    frame = frame.cast({"n": pl.Int64})
    CALLED.extend(frame["n"])
    return frame


CALLED = []


@pytest.mark.parametrize(("function", "bad"), [(of_dicts, "x"), (of_classes, -1), (of_frames, "x")])
def test_a_write_after_it_gets_the_rows_of_skipped_slices(function, bad):
    flow = hr.read("in.csv") >> step_of(function, concurrency=2) >> hr.write("out.csv")
    numbers_file([bad if n == 65 else n for n in NUMBERS])
    assert "the rows from in.csv, line 62" in str(flow.attempt().error)
    assert not Path("out.csv").exists()
    CALLED.clear()
    numbers_file(rest := [n for n in NUMBERS if n != 65])
    assert flow.run().rows == 119
    assert [row["n"] for row in hr.read("out.csv").stream()] == rest
    assert rest[60:69] == CALLED


def test_slices_do_not_follow_a_sources_partitions():
    for name, numbers in {"a": NUMBERS[:15], "b": NUMBERS[15:30]}.items():
        (hr.read([{"n": n} for n in numbers]) >> hr.write(f"{name}.parquet")).run()
    sizes = hr.read("*.parquet") >> step_of(lambda rows: {"size": len(rows)})
    assert sizes.run().to_pylist() == [{"size": 10}] * 3


def test_each_slice_is_a_load_of_its_own(database):
    database.sql("CREATE TABLE t (n integer CHECK (n < 1000), price text)")
    write = hr.write(database.location, table="t", mode="append")
    flow = hr.read("in.csv") >> step_of(hr.fanout(hr.write("all.csv", mode="append"), write))
    numbers_file([1000 if n == 65 else n for n in NUMBERS])
    assert not flow.attempt().ok
    assert database.sql("SELECT count(*), min(price) FROM t") == [(110, "1.50")]
    database.sql("ALTER TABLE t RENAME TO old")
    database.sql("CREATE TABLE t (n integer, price text)")
    flow.run()
    assert database.sql("SELECT count(*), max(n) FROM t") == [(10, 1000)]
    assert len(Path("all.csv").read_text().splitlines()) == 121


def test_a_retry_goes_on_after_slices_that_it_skips(store):
    numbers_file()
    write = "write: {to: out.db, table: t, mode: append}"
    files(
        a_yaml=f"""
            steps:
              - read: ../in.csv
              - each_slice: {{size: 60, checkpoint: up, step: {{{write}}}}}
              - select: rows
              - sequence: [call: "steps_here:fail_unless_mended", {write}]
        """
    )
    with pytest.raises(hr.StepError, match="not mended"):
        hr.dispatch(Run("flows/a.yaml"))
    Path("flows/mended").touch()
    assert hr.dispatch(Retry(runs()[0].id))["each_slice"].counters == {"skipped": 2}
    assert len(hr.read("flows/out.db", table="t").run().to_pylist()) == 122
    assert checkpoints() == []


KILLED = """
import os, sys, headrace as hr
from headrace.runs.checkpoints import StoredCheckpoint
ends, end = [], StoredCheckpoint._end
def dying(*arguments):
    ends.append(1)
    if len(ends) == int(sys.argv[1]):
        os.kill(os.getpid(), 9)
    end(*arguments)
StoredCheckpoint._end = dying
both = hr.sequence(hr.write("o.csv", mode="append"), hr.write("o.db", table="t", mode="append"))
(hr.read("in.csv") >> hr.each_slice(10, both, checkpoint="up")).run()
"""


def test_a_kill_between_a_commit_and_its_record_repeats_no_row(store):
    numbers_file()
    Path("job.py").write_text(KILLED)
    assert subprocess.run([sys.executable, "job.py", "7"]).returncode == -9
    assert [a["status"] for a in checkpoints("up")[0]["attempts"]] == ["done"] * 6 + ["interrupted"]
    subprocess.run([sys.executable, "job.py", "0"], check=True)
    for target in (hr.read("o.csv"), hr.read("o.db", table="t")):
        assert [row["n"] for row in target.stream()] == NUMBERS
    assert store.database.rows("SELECT * FROM receipts") == []


def test_two_runs_at_once_do_each_slice_once(store):
    def slowly(some):
        go.wait(30)
        return upload(some)

    upload, go = Upload(), threading.Event()
    handles = [step_of(slowly).start(NUMBERS) for _ in range(2)]
    eventually(lambda: any("waiting" in n for one in handles for n in one.run.notices))
    with pytest.raises(hr.HeadraceError, match="is using"):
        hr.dispatch(Forget("up"))
    go.set()
    assert [one.result() for one in handles] == [SUMS, SUMS]
    assert upload.got == NUMBERS and checkpoints() == []


def test_a_run_that_fell_silent_loses_its_checkpoint(monkeypatch):
    def overtaken(some):
        if not others:
            others.append(None)
            others.append(step.run(NUMBERS))
        return upload(some)

    monkeypatch.setattr(checkpoint_lease, "LEASE_SECONDS", 0)
    upload, others, step = Upload(), [], step_of(overtaken)
    [error] = step.attempt(NUMBERS).error.errors
    assert "another has taken the checkpoint" in str(error)
    assert (others[1], upload.got) == (SUMS, NUMBERS + NUMBERS[:10])


def test_no_secret_is_stored_and_results_come_back_whole(monkeypatch):
    def signed(some):
        if some == [2] and not mended:
            raise ValueError(os.environ["API_TOKEN"])
        return f"{some} {os.environ['API_TOKEN']}"

    monkeypatch.setenv("API_TOKEN", "s3cret-one")
    step, mended = step_of(signed, 1), False
    step.attempt([1, 2], inputs={"token": "s3cret-one"})
    assert not any(b"s3cret" in f.read_bytes() for f in Path(store_location()).parent.iterdir())
    mended = True
    outcome = (step >> int).attempt([1, 2], inputs={"token": "s3cret-one"})
    assert outcome.trace[0].counters == {"skipped": 1}
    assert step.run([1, 2], inputs={"token": "s3cret-one"}) == ["[1] s3cret-one", "[2] s3cret-one"]


def test_a_workflow_file_with_the_commands(capsys):
    def command(*arguments):
        capsys.readouterr()
        given = vars(parser().parse_args(["runs", *arguments]))
        given.pop("command")(**given)
        return capsys.readouterr().out

    numbers_file([1000 if n == 65 else n for n in NUMBERS])
    text = """
        steps:
          - read: ../in.csv
          - each_slice:
              size: 10
              checkpoint: up
              keep_going: true
              step: [check: n < 1000, write: {to: out.db, table: t, mode: append}]
    """
    for folder in ("a", "b"):
        files(folder, load_yaml=text)
        with pytest.raises(hr.StepError, match="in.csv, line 67"):
            hr.dispatch(Run(f"{folder}/load.yaml"))
    listed = {Path(k["home"]).parent.name: k for k in json.loads(command("checkpoints", "--json"))}
    assert [(k["done"], k["failed"]) for k in listed.values()] == [(11, 1)] * 2
    assert "line 67" in command("checkpoints", listed["a"]["id"])
    with pytest.raises(hr.UsageError, match="several workflows"):
        hr.dispatch(Forget("up"))
    command("forget", listed["b"]["id"])
    numbers_file()
    _, failed = runs()
    hr.dispatch(Run("a/load.yaml"))
    assert sorted(row["n"] for row in hr.read("a/out.db", table="t").stream()) == NUMBERS
    with pytest.raises(OvertakenRunError):
        hr.dispatch(Retry(failed.id))
    assert checkpoints() == []


@pytest.mark.parametrize(
    ("make", "value", "message"),
    [
        (lambda: step_of(len), [threading.Lock()], "cannot see that of a lock"),
        (lambda: step_of(len), [lambda: 1], "cannot see that of a function"),
        (lambda: step_of(lambda some: threading.Lock()), [1], "cannot pickle this one"),
        (lambda: step_of(len, checkpoint=" "), [], "cannot be blank"),
        (lambda: step_of(len, keep_going="no"), [], "true or false"),
        (lambda: hr.each(len, checkpoint="up"), [], "checkpoint"),
        (lambda: hr.read([{"n": 1}]) >> step_of(hr.write("a.csv", mode="replace")), None, "before"),
    ],
)
def test_what_cannot_work_is_refused(make, value, message):
    with pytest.raises(hr.HeadraceError, match=message):
        make().run(value)


class Job:
    def __init__(self, numbers):
        self.numbers, self.itself = numbers, self

    def __repr__(self):
        return f"Job({self.numbers})"


@pytest.mark.parametrize(
    "make",
    [
        np.array,
        lambda numbers: np.array(numbers) * 1e-12 + 1,
        lambda numbers: pd.DataFrame({"n": numbers, "text": list(map(str, numbers))}),
        lambda numbers: pl.DataFrame({"n": numbers}),
        lambda numbers: pa.table({"n": numbers}),
        lambda numbers: pa.array([*numbers, int.from_bytes(os.urandom(4))])[:-1],
        lambda numbers: Job(np.array(numbers)),
        lambda numbers: [[[[[[[[[[{frozenset(numbers)}]]]]]]]]]],
    ],
)
def test_all_of_a_large_value_counts(make):
    one, other = list(range(2000)), [*range(1000), -1, *range(1001, 2000)]
    for known_by in (fingerprint, lambda value: str(Identity(value, Counter()))):
        assert known_by(make(one)) == known_by(make(one)) != known_by(make(other))


def test_a_store_of_format_3_keeps_its_receipts(store):
    database, newer = store.database, ("checkpoints", "slices", "syncs", "workflows")
    with database.transaction():
        for table in (*newer, "ticks", "receipts", "attempts", "steps", "runs"):
            database.rows(f"DROP TABLE {table}")
        for statement in (one for some in migrations.MIGRATIONS[:3] for one in some):
            database.rows(statement)
        database.rows("DELETE FROM format" if database.spans_machines else "SELECT 1")
        database.set_version(3)
        times = {"started_at": (start := datetime.now(UTC)), "finished_at": start + timedelta(1)}
        store.add(hr.RunState("w", "aa"), status="completed", **times)
        database.rows("INSERT INTO receipts VALUES ('aa', 'o', '{}', 1, 't', 'a', 'b')")
    assert step_of(sum).run(NUMBERS) == SUMS
    [receipt] = database.rows("SELECT * FROM receipts WHERE owner = 'aa'")
    assert [*receipt.values()] == ["aa", "o", "{}", 1, "t", "a", "b"]
    assert hr.dispatch(Stats())[0].max_seconds == pytest.approx(86400, abs=0.002)
    assert database.version() == len(migrations.MIGRATIONS)
