import json
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

import headrace as hr
from headrace.runs.commands import Cancel, Pause, Purge, Resume, Retry
from headrace.runs.queries import Stats
from headrace.runs.store import Where
from tests.support import servers
from tests.support.runs import at_gate, ended, eventually, files, runs, shown, worker

GATE = 'steps: [call: "steps_here:gate"]'
QUEUED_RUNS = int(os.environ.get("TORTURE_RUNS", 24))


def appending(target, *between):
    load = json.dumps({"to": target.location, **target.options, "mode": "append"})
    steps = ["sql: SELECT $n AS n", *between, f"write: {load}"]
    return "overlap: true\ninputs: {n: 1}\nsteps:\n" + "".join(f"- {step}\n" for step in steps)


def test_a_folder_is_followed_and_a_broken_file_stops_nothing(store):
    files(
        broken_yaml="steps: [",
        exits_py="import os\nos._exit(3)\nworkflow = None",
        script_py="open('imported', 'w')",
        compose_yml="services: {}",
        ticking_py="""
            import headrace as hr
            workflow = hr.workflow(hr.sql("SELECT 1"), schedule="* * * * * *")
        """,
    )
    early = hr.submit("later", {"n": 5})
    with worker() as process:
        eventually(lambda: len(runs(workflow="ticking", status="completed")) >= 2)
        assert "broken.yaml:1: this is not YAML" in process.said()
        eventually(lambda: "exits.py ended its process" in process.said())
        files(a_yaml="{name: later, inputs: {n: 0}, steps: [sql: SELECT $n AS n, write: n.csv]}")
        assert ended(early).status == "completed" and Path("flows/n.csv").read_text() == "n\n5\n"
        with pytest.raises(hr.UsageError, match="of type number"):
            hr.submit("later", {"n": "x"})
        files(ticking_py="workflow = (")
        failed = eventually(lambda: runs(workflow="ticking", status="failed"))[-1]
        assert "ticking.py:1: SyntaxError" in failed.error
        assert "compose" not in process.said() and not list(Path().rglob("imported"))
    due = [run.due_at for run in runs(workflow="ticking")]
    assert len(due) == len(set(due))


def test_runs_take_turns_wait_for_their_time_and_heed_commands(store):
    files(a_yaml=GATE, b_yaml=f"overlap: true\n{GATE}")
    files("other", a_yaml="{name: elsewhere, steps: [sql: SELECT 1]}")
    foreign, later = hr.submit("other/a.yaml"), hr.submit("flows/b.yaml", at="1h")
    first, second, *both = (hr.submit(f"flows/{name}.yaml") for name in "aabb")
    hr.dispatch(Pause((held := hr.submit("flows/b.yaml")).id))
    with worker():
        for run in (first, *both):
            at_gate(run)
        waiting = [shown(run).status for run in (second, later, held, foreign)]
        assert waiting == ["pending", "scheduled", "paused", "pending"]
        hr.dispatch(Cancel(first.id))
        assert ended(first).status == "cancelled"
        at_gate(second)
        Path("flows/open").touch()
        hr.dispatch(Resume(held.id))
        hr.dispatch(Retry(first.id, queue=True))
        soon = hr.submit("b", at="500ms")
        assert {ended(run).status for run in (first, second, *both, held, soon)} == {"completed"}
        assert shown(soon).started_at >= soon.due_at


def test_sigterm_drains_and_a_second_hands_back():
    files(a_yaml=f"overlap: true\n{GATE}")
    first, second = hr.submit("flows/a.yaml"), hr.submit("flows/a.yaml")
    with worker("--concurrency", 1) as process:
        at_gate(first)
        os.killpg(process.pid, signal.SIGTERM)
        eventually(lambda: "draining" in process.said())
        Path("flows/open").touch()
        assert process.wait() == 0
    assert [shown(run).status for run in (first, second)] == ["completed", "pending"]
    Path("flows/open").unlink()
    with worker() as process:
        at_gate(second)
        process.terminate()
        eventually(lambda: "draining" in process.said())
        process.terminate()
        assert process.wait() == 0
    assert (shown(second).status, shown(second).attempt) == ("pending", 2)


def test_a_run_that_keeps_dying_fails_after_three_attempts(store, cli):
    files(a_yaml='steps: [call: "steps_here:crash"]')
    run = hr.submit("flows/a.yaml")
    cli("worker", "flows", "--until-idle")
    run = shown(run)
    assert (run.status, run.attempt, run["crash"].status) == ("failed", 3, "failed")
    assert "killed by SIGKILL" in run.error and len(run.earlier) == 2


def test_a_run_ends_with_its_worker_and_another_takes_it_over(make_target):
    target = make_target("csv")
    files(a_yaml=appending(target) + '- call: "steps_here:gate"')
    run = hr.submit("flows/a.yaml")
    with worker() as process:
        child = psutil.Process(at_gate(run))
        process.kill()
        eventually(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)
    with worker():
        assert (ended(run).status, shown(run).attempt) == ("completed", 2)
    assert target.texts() == [("1",)]


@pytest.mark.parametrize(
    ("kind", "step", "is_far"),
    [
        ("postgres", "each", False),
        ("postgres", "each", True),
        ("csv", "call", True),
        ("csv", "each", True),
    ],
)
@pytest.mark.crossed
def test_a_frozen_worker_that_wakes_doubles_nothing(make_target, monkeypatch, kind, step, is_far):
    """With `each` it freezes inside the load, and with `call` before it."""
    monkeypatch.setenv("HEADRACE_STORE", (store := make_target("postgres")).location)
    target = make_target(kind)
    files(a_yaml=appending(target, f'{step}: "steps_here:gate"'))
    run = hr.submit("flows/a.yaml")
    with worker("--lease", "2s") as frozen:
        at_gate(run)
        os.killpg(frozen.pid, signal.SIGSTOP)
        if is_far:
            store.sql("UPDATE headrace.runs SET machine = 'another'")
        with worker("--lease", "2s"):
            if is_far and step == "each" and kind != "postgres":  # there its session is ended
                eventually(lambda: (now := shown(run)).attempt == 2 and now.status == "running")
            else:
                assert ended(run).status == "completed"
            Path("flows/open").touch()
            os.killpg(frozen.pid, signal.SIGCONT)
            frozen.terminate()
            assert (frozen.wait(), ended(run).status) == (0, "completed")
    assert target.texts() == [("1",)]


def test_each_queued_run_takes_effect_once_though_workers_are_killed(store, make_target):
    targets = [make_target("postgres"), make_target("csv")]
    (start, first), (_, second) = (appending(one).split("- write") for one in targets)
    files(a_yaml=f"{start}- fanout:\n  - write{first}  - write{second}")
    for n in range(QUEUED_RUNS):
        hr.submit("flows/a.yaml", {"n": n})

    def count(where):
        return store.database.rows(f"SELECT count(*) AS n FROM runs WHERE {where}")[0]["n"]

    chance, kills = random.Random(6), 0
    with ExitStack() as stack:
        workers = [stack.enter_context(worker("--concurrency", 1)) for _ in range(4)]
        for done in range(5, QUEUED_RUNS - 5, 12):
            eventually(lambda: count("status = 'completed'") >= done)  # noqa: B023
            time.sleep(chance.random() / 10)
            os.killpg(workers.pop(chance.randrange(4)).pid, signal.SIGKILL)
            workers.append(stack.enter_context(worker("--concurrency", 1)))
            kills += 1
        eventually(lambda: not count("finished_at IS NULL"))
        # One that has been hit three times has failed, and waits for a person.
        for run in (given_up := runs(status="failed")):
            assert "as had happened 2 times before" in run.error
            ended(hr.dispatch(Retry(run.id, queue=True)))
    print(f"{kills} kills, {count('attempt > 1')} runs tried again, {len(given_up)} by hand")
    assert count("status = 'completed'") == QUEUED_RUNS
    for target in targets:
        assert target.texts() == [(str(n),) for n in range(QUEUED_RUNS)]


def test_commands_and_queries_are_queued_with_the_users_own(store, cli, monkeypatch):
    files(
        mine_py="""
            from dataclasses import dataclass
            from datetime import date
            import headrace as hr

            @dataclass
            class Weekday(hr.Message[dict]):
                day: date

            @hr.handler
            def weekday(query: Weekday) -> dict:
                return {"name": f"{query.day:%A}"}
        """,
    )
    program = "import mine, datetime, headrace as hr; hr.enqueue(mine.Weekday(datetime.date.min))"
    files(ask_py=program)
    assert subprocess.call([sys.executable, "flows/ask.py"]) == 0
    cli("copy", "a.csv", "b.csv", exits=1)
    Path("a.csv").write_text("n\n1\n")
    hr.dispatch(Retry(runs()[0].id, queue=True))
    stats, purge = hr.enqueue(Stats(workflow="copy")), hr.enqueue(Purge(workflow="none"))
    cli("worker", "flows", "--until-idle")
    assert runs(workflow="Weekday")[0].result == {"name": "Monday"}
    assert (shown(stats).result[0]["runs"], shown(purge).result) == (1, 0)
    assert Path("b.csv").exists() and not store.records(Where("status <> 'completed'"), 1)


def test_a_new_release_is_followed_and_a_dead_runs_program_is_ended():
    program = 'steps: [run_program: [sh, -c, "echo $$ >> ../pids; [ -e quick ] || sleep 600"]]'
    files("one", a_yaml=program)
    files("two", a_yaml=program)
    Path("two/quick").touch()
    Path("current").symlink_to("one")
    run = hr.submit("current/a.yaml")
    with worker(folder="current") as process:
        first = psutil.Process(
            int(eventually(lambda: Path("pids").exists() and Path("pids").read_text()))
        )
        Path("next").symlink_to("two")
        Path("next").replace("current")
        eventually(lambda: process.said().count("runs when it is submitted") == 2)
        os.kill(shown(run).pid, signal.SIGUSR2)
        assert (ended(run).status, shown(run).home) == (
            "completed",
            str(Path("two/a.yaml").resolve()),
        )
        assert not first.is_running() or first.status() == psutil.STATUS_ZOMBIE


def test_a_run_that_ends_while_the_store_is_down_is_not_repeated(monkeypatch):
    files(a_yaml='steps: [call: "steps_here:gate", call: "steps_here:count"]')
    with servers.postgres() as server:
        monkeypatch.setenv("HEADRACE_STORE", f"{server.url}/postgres")
        run = hr.submit("flows/a.yaml")
        with worker() as process:
            at_gate(run)
            server.stop()
            Path("flows/open").touch()
            eventually(lambda: Path("flows/count").exists() and "keeps trying" in process.said())
            server.start()
            assert (ended(run).status, shown(run).attempt) == ("completed", 1)
    assert Path("flows/count").read_text() == "."
