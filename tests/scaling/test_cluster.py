import asyncio
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import headrace as hr
from headrace.connectors.staging import cluster as clusters
from tests.support import buckets
from tests.support.cluster import dask
from tests.support.runs import eventually
from tests.support.scaling import (
    ROWS,
    SOURCES,
    content,
    counts,
    exists,
    into,
    leftovers,
    source,
)

pytestmark = pytest.mark.crossed


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("function", ["twice", "untyped"])
def test_the_result_equals_the_local_one(kind, function, target, make_target, work, cluster):
    change = hr.derive(twice=work.twice) if function == "twice" else hr.each(work.untyped)
    steps = source(kind, make_target) >> hr.where("id <> 7") >> change >> hr.derive(k="id % 150")
    shared = (steps >> into(target, key="k")).attempt(cluster=cluster)
    assert shared.error is None
    processes, ids = zip(*work.calls(), strict=True)
    assert os.getpid() not in processes and len(ids) == ROWS - 1

    local = (steps >> into(other := make_target(target.kind), key="k")).attempt()
    assert content(target) == content(other) and counts(shared) == counts(local)
    assert shared.run.notices == local.run.notices and not leftovers(target)


def test_each_of_two_functions_without_types_gets_its_own_pass(postgres, cluster):
    steps = source("csv") >> hr.derive(a=lambda id, more=1: id + more, b=lambda a: a / 2)
    (steps >> into(postgres)).run(cluster=cluster)
    assert [(row["a"], row["b"]) for row in content(postgres)][-1] == (ROWS, ROWS / 2)


def test_counters_spans_logs_and_inner_steps_reach_the_history(postgres, work, cluster):
    steps = source("csv") >> hr.each(work.watched >> hr.step(lambda row: row).named("same"))
    shared, local = (
        (steps >> into(postgres, mode="replace")).attempt(cluster=on) for on in (cluster, None)
    )

    def facts(attempt):
        return [
            (s.name, s.status, s.counts, s.counters, [v["count"] for v in s.spans.values()], lines)
            for s in attempt.trace
            for lines in [sorted(line["message"] for line in s.story.log)]
        ]

    assert facts(shared) == facts(local) and shared.run["watched"].counters == {"seen": ROWS}
    assert shared.run.notices == local.run.notices and "met row 300" in shared.run.notices


@pytest.mark.parametrize("kind", ["postgres", "sqlite"])
def test_rejects_are_those_of_a_local_run(kind, make_target, work, cluster):
    source("csv")
    with Path("in.csv").open("a") as file:
        file.write("400,ragged\n401,x,1.50\n")
    Path("fail-33").touch()
    steps = hr.read("in.csv") >> hr.check("id % 50 <> 1") >> hr.derive(twice=work.twice)
    found = []
    for on in (cluster, None):
        target = make_target(kind)
        target.sql(
            "CREATE TABLE t (id int CHECK (id % 100 <> 2), note text, price text, twice int)"
        )
        attempt = (steps >> into(target)).attempt(cluster=on, rejects="bad.csv")
        bad = Path("bad.csv").read_text().replace(attempt.run.id, "").replace(target.location, "")
        found.append((counts(attempt), content(target), bad))
        Path("bad.csv").unlink()
    assert found[0] == found[1] and len(found[0][1]) == ROWS + 2 - 15


@pytest.mark.parametrize("kind", ["postgres", "parquet"])
def test_a_killed_worker_changes_nothing(kind, make_target, work, cluster):
    target = make_target(kind)
    Path("kill-250").touch()
    steps = source("postgres", make_target) >> hr.derive(twice=work.twice) >> into(target)
    attempt = steps.attempt(cluster=cluster)
    assert work.ids().count(250) == 2 and {step.rows_out for step in attempt.trace} == {ROWS}
    assert [row["twice"] for row in content(target)] == list(range(0, 2 * ROWS, 2))
    assert not leftovers(target)


@pytest.mark.parametrize("kind", ["postgres", "parquet"])
def test_a_task_that_runs_twice_changes_nothing(kind, make_target, work, cluster, monkeypatch):
    target, submit, twins = make_target(kind), cluster.submit, []

    def twice(function, *arguments, key, **rest):
        if function.__name__ == "do_part":
            twins.append(submit(function, *arguments, key=("twin", *key), **rest))
            twins[-1].result() if len(twins) % 2 else None  # before the other, or beside it
        return submit(function, *arguments, key=key, **rest)

    monkeypatch.setattr(cluster, "submit", twice)
    attempt = (source("csv") >> hr.derive(twice=work.twice) >> into(target)).attempt(
        cluster=cluster
    )
    assert work.ids().count(0) == 2 and {step.rows_out for step in attempt.trace} == {ROWS}
    assert [row["id"] for row in content(target)] == list(range(ROWS))


def test_all_parts_see_one_snapshot(postgres, make_target, work, cluster):
    read = source("postgres", make_target)
    origin = type(postgres)("postgres", read.location.text, table="t")
    before = content(origin)
    for id in range(0, ROWS, 10):
        Path(f"wait-{id}").touch()
    handle = (read >> hr.derive(twice=work.twice) >> hr.drop("twice") >> into(postgres)).start(
        cluster=cluster
    )
    eventually(Path("calls").exists)
    origin.sql("UPDATE t SET note = 'changed'; DELETE FROM t WHERE id > 390")
    for mark in Path().glob("wait-*"):
        mark.unlink()
    assert handle.result().rows == ROWS and content(postgres) == before


def test_workers_that_widen_a_column_at_once_all_get_their_turn(postgres, cluster):
    (hr.read([{"id": -1, "n": 1}]) >> into(postgres)).run()
    steps = (
        source("csv") >> hr.derive(n="CAST(0.5 AS DECIMAL(5, 1))") >> into(postgres, mode="append")
    )
    steps.run(cluster=cluster)
    assert postgres.sql("SELECT count(*), sum(n) FROM t") == [(ROWS + 1, ROWS / 2 + 1)]


def test_a_wrong_guess_on_a_worker_starts_over(postgres, cluster):
    lines = "".join(f"{n},{n}\n" for n in range(3000))
    Path("in.csv").write_text(f"id,n\n{lines}3000,3.7\n")
    attempt = (hr.read("in.csv") >> into(postgres)).attempt(cluster=cluster)
    assert {step.rows_out for step in attempt.trace} == {3001}
    assert str(postgres.sql("SELECT max(n) FROM t WHERE id = 3000")[0][0]) == "3.7"


def test_a_failure_is_told_as_it_is_locally_and_can_be_resumed(postgres, work, cluster):
    steps = source("csv") >> hr.derive(twice=work.twice) >> into(postgres)
    Path("fail-350").touch()
    shared, local = (steps.attempt(cluster=on) for on in (cluster, None))
    assert str(shared.error) == str(local.error) and type(shared.error.__cause__) is ValueError
    stories = [attempt.run["derive"].story for attempt in (shared, local)]
    assert stories[0].row == stories[1].row and "in _seen" in stories[0].traceback
    assert not exists(postgres) and not leftovers(postgres)

    assert steps.attempt(cluster=cluster, resume=True).error
    Path("fail-350").unlink()
    work.calls()
    again = steps.attempt(cluster=cluster, resume=True)
    assert "resuming" in " ".join(again.run.notices)
    assert len(postgres.rows()) == ROWS and min(work.ids()) > 150


def test_a_cancel_stops_the_workers_and_progress_shows_before(postgres, work, cluster):
    Path("wait-399").touch()
    handle = (source("csv") >> hr.derive(twice=work.twice) >> into(postgres)).start(cluster=cluster)
    eventually(lambda: (handle.run.steps[1].rows_out or 0) > 200)
    eventually(lambda: " 399\n" in Path("calls").read_text())
    assert 0.4 < handle.run["read"].progress <= 1
    handle.cancel()
    threading.Timer(0.3, Path("wait-399").absolute().unlink).start()
    with pytest.raises(hr.Cancelled):
        handle.result()
    assert not exists(postgres) and not leftovers(postgres)


def test_workers_run_the_code_as_it_is_now(postgres, work, cluster):
    for factor in (2, 3):
        work.write(Path("work.py").read_text().replace("FACTOR = 2", f"FACTOR = {factor}"))
        steps = hr.read("in.csv") if factor == 3 else source("csv")
        (steps >> hr.derive(twice=work.twice) >> into(postgres, mode="replace")).run(
            cluster=cluster
        )
        assert content(postgres)[5]["twice"] == 5 * factor


def test_workers_get_what_the_script_has_set_in_a_module(postgres, work, cluster):
    steps = source("csv") >> hr.derive(twice=work.twice) >> into(postgres, mode="replace")
    for work.module.FACTOR in (7, 2):
        steps.run(cluster=cluster)
        assert content(postgres)[5]["twice"] == 5 * work.FACTOR


SCRIPT = """
from __future__ import annotations
import sys
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
import headrace as hr

@dataclass
class Priced:
    id: int
    price: Decimal

@lru_cache
def steps_to(n: int) -> int:
    return n and 1 + steps_to(n - 1)

def dearer(row: Priced) -> Priced:
    return Priced(row.id, row.price + steps_to(2))

steps = hr.read("in.csv", schema=Priced) >> hr.each(dearer) >> hr.write("out.csv")
steps.run(cluster=sys.argv[1])
"""


def test_a_scripts_own_classes_and_cached_functions_are_sent(cluster):
    source("csv")
    Path("script.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "script.py", cluster.scheduler.address], check=True)
    assert Path("out.csv").read_text().splitlines()[-1] == "399,401.50"


def test_a_table_numbers_the_rows_in_the_order_of_their_source(postgres, work, cluster):
    postgres.sql("CREATE TABLE t (n int GENERATED ALWAYS AS IDENTITY, id int)")
    Path("wait-0").touch()
    steps = source("csv") >> hr.derive(twice=work.twice) >> hr.select("id") >> into(postgres)
    handle = steps.start(cluster=cluster)
    eventually(lambda: len(work.calls(False)) > 20)
    Path("wait-0").unlink()
    assert handle.result().rows == ROWS and not postgres.sql("SELECT 1 FROM t WHERE n <> id + 1")


def test_a_slow_answer_of_the_scheduler_is_waited_for(cluster, monkeypatch):
    gather = cluster._gather

    async def slowly(*arguments, **options):
        await asyncio.sleep(0.15)
        return await gather(*arguments, **options)

    monkeypatch.setattr(cluster, "_gather", slowly)
    assert (source("csv") >> hr.write("out.csv")).run(cluster=cluster).rows == ROWS


def test_a_frozen_worker_is_named(work, cluster, monkeypatch):
    monkeypatch.setattr(clusters, "SILENT_SECONDS", 0.5)
    Path("wait-0").touch()
    steps = source("csv") >> hr.derive(twice=work.twice) >> hr.write("out.csv")
    handle = steps.start(cluster=cluster)
    [process] = eventually(lambda: [process for process, id in work.calls(False) if id == 0])
    os.kill(process, signal.SIGSTOP)
    try:
        eventually(lambda: "is silent" in " ".join(handle.run.notices))
    finally:
        os.kill(process, signal.SIGCONT)
        Path("wait-0").unlink()
    assert handle.result().rows == ROWS


def test_what_cannot_be_sent_is_refused_before_any_row_moves(postgres, cluster):
    lock = threading.Lock()
    steps = source("csv") >> hr.derive(held=lambda id: lock.locked()) >> into(postgres)
    assert "cannot be sent to the cluster" in str(steps.attempt(cluster=cluster).error)
    assert not exists(postgres) and not leftovers(postgres)


@pytest.mark.parametrize(
    ("step", "why"),
    [(hr.dedupe("id"), "needs all the rows"), (hr.each(dict, rate=1e6), "has a rate")],
)
def test_a_load_that_cannot_be_shared_runs_here_and_says_why(step, why, postgres, cluster):
    attempt = (source("csv") >> step >> into(postgres)).attempt(cluster=cluster)
    assert why in " ".join(attempt.run.notices) and len(postgres.rows()) == ROWS


def test_a_folder_that_the_workers_cannot_see_is_refused(cluster):
    # Each process finds a folder of its own there.
    steps = source("csv") >> hr.write("out.csv", staging="/proc/self/cwd/parts")
    assert "set staging to one that they share" in str(steps.attempt(cluster=cluster).error)
    assert not Path("out.csv").exists()


def test_a_bucket_is_read_and_staged_into_by_the_workers(bucket, s3_server, cluster):
    keys = {"key": buckets.KEY, "secret": buckets.SECRET, "endpoint_url": s3_server.endpoint}
    (source("csv") >> hr.write(f"{bucket}/in.csv")).run()
    read = hr.read(f"{bucket}/in.csv", storage_options=keys)
    attempt = (read >> hr.write(f"{bucket}/out.csv", storage_options=keys)).attempt(cluster=cluster)
    assert attempt.error is None and attempt.run["write"].details["parts"] > 1
    assert [path.rpartition("/")[2] for path in s3_server.fs.find(bucket)] == ["in.csv", "out.csv"]
    assert s3_server.fs.cat(f"{bucket}/out.csv") == Path("in.csv").read_bytes()


@pytest.mark.parametrize("place", ["disk", "bucket"])
def test_the_workers_write_the_files_of_a_partitioned_folder(place, cluster, request):
    top, options = "out", {}
    if place == "bucket":
        top, server = request.getfixturevalue("bucket"), request.getfixturevalue("s3_server")
        keys = {"key": buckets.KEY, "secret": buckets.SECRET, "endpoint_url": server.endpoint}
        options = {"storage_options": keys}
    steps, found = source("csv") >> hr.derive(k="nullif(id % 3, 0)"), []
    for name, on in {"shared": cluster, "local": None}.items():
        for more in (hr.select("id", "k", "note"), hr.derive(id="id + 1000")):
            write = hr.write(
                f"{top}/{name}/", partition_by="k", format="parquet", mode="append", **options
            )
            assert (steps >> more >> write).run(cluster=on).rows == ROWS
        read = hr.read(f"{top}/{name}/").attempt()
        found.append((read.run["read"].details["files"], read.value.to_pylist()))
    assert found[0][0] > found[1][0] == 6 and not list(Path().rglob("*-parts"))
    assert sorted(found[0][1], key=str) == sorted(found[1][1], key=str)


def test_a_cluster_that_is_not_there_fails_the_run_at_its_start(deaf_port, monkeypatch):
    monkeypatch.setattr(clusters, "_ANSWER_SECONDS", 0.3)
    called = []
    with pytest.raises(hr.HeadraceError, match="cannot reach the cluster"):
        hr.step(called.append).run(1, cluster=f"tcp://127.0.0.1:{deaf_port}")
    assert not called


def test_a_cluster_without_workers_is_given_up(monkeypatch):
    monkeypatch.setattr(clusters, "WITHOUT_WORKERS_SECONDS", 0.3)
    with dask(workers=0) as client:
        error = (source("csv") >> hr.write("out.csv")).attempt(cluster=client).error
    assert "has had no worker" in str(error)


def test_the_commands_take_an_address_or_local(postgres, work, cluster, cli):
    source("csv")
    address = cluster.scheduler.address
    cli("copy", "in.csv", postgres.location, "--table", "t", "--cluster", address)
    Path("job.yaml").write_text(
        "cluster: local:2\nsteps:\n- read: in.csv\n- derive: {twice: {call: 'work:twice'}}\n"
        "- write: out.csv\n"
    )
    said = cli("run", "job.yaml").stderr
    assert len({process for process, _ in work.calls()}) == 2 and len(said.splitlines()) == 1
    assert len(postgres.rows()) == len(hr.read("out.csv").run().to_pylist()) == ROWS
    assert "cluster is local" in cli("run", "job.yaml", "--cluster", "local:0", exits=2).stderr
