"""What runs cost: each way to start one, the queue, the history of a step, and a long history."""

import os
import statistics
import subprocess
import time
from datetime import timedelta
from functools import reduce
from operator import rshift

import headrace as hr
from benchmarks.doors import HEADRACE, served, time_doors
from benchmarks.racing import Runner, race
from headrace.flow.state import RunState, Status, StepState, now
from headrace.runs.queries import ListRuns, ShowRun
from headrace.runs.store import open_store

STORED_RUNS = 100_000
LARGE_ROWS = 1_000_000
_STEPS = 200


def races(server, folder, rounds):
    results = [time_doors(folder, rows, rounds) for rows in (100, LARGE_ROWS)]
    for name, store in {"SQLite": folder / "long.sqlite", "Postgres": f"{server}/target"}.items():
        usual, os.environ["HEADRACE_STORE"] = os.environ["HEADRACE_STORE"], str(store)
        fill()
        queries = ["list", "list --status failed", "list --workflow w7 --json", "stats"]
        runners = [
            Runner(f"headrace runs {q}"[:24], [*HEADRACE, "runs", *q.split()]) for q in queries
        ]
        results.append(race(f"{STORED_RUNS:,} runs in {name}", runners, rounds))
        print(f"  history of a step       {history_of_a_step(rounds) * 1000:7.2f} ms")
        print(f"  checkpoint of a slice   {checkpoint_of_a_slice(rounds) * 1000:7.2f} ms")
        waits = waits_in_queue(folder)
        print(
            f"  from submit to a step   {statistics.median(waits):7.2f} s, at most {max(waits):.2f}"
        )
        time_pages(folder)
        os.environ["HEADRACE_STORE"] = usual
    return results


def fill(count=STORED_RUNS):
    """A run of three steps every five minutes, of 20 workflows. One in 53 has failed."""
    with open_store() as store, store.database.transaction():
        for number in range(count):
            start = now() - timedelta(minutes=5 * (count - number))
            times = {"started_at": start, "finished_at": start + timedelta(seconds=number % 90)}
            steps = [
                StepState(name, number, number, status=Status.COMPLETED, **times)
                for name in ("read", "where", "write")
            ]
            run = RunState(f"w{number % 20}", steps=steps)
            status = Status.FAILED if number % 53 == 0 else Status.COMPLETED
            store.add(run, status=status, created_at=start, duration=number % 90, **times)
            store.save_steps(run, range(3))


def history_of_a_step(rounds):
    """With the run's own start and end spread over its steps."""
    chain = reduce(rshift, [hr.step(abs)] * _STEPS)

    def seconds(record):
        start = time.perf_counter()
        chain.run(1, record=record)
        return time.perf_counter() - start

    return statistics.median(seconds("chain") - seconds(False) for _ in range(rounds)) / _STEPS


def checkpoint_of_a_slice(rounds, count=200):
    """Of 100 numbers."""

    def seconds(checkpoint):
        start = time.perf_counter()
        hr.each_slice(100, sum, checkpoint=checkpoint).run(range(100 * count))
        return time.perf_counter() - start

    return statistics.median(seconds("sums") - seconds(None) for _ in range(rounds)) / count


def waits_in_queue(folder, count=20):
    (flows := folder / "flows").mkdir(exist_ok=True)
    (flows / "in.csv").write_text("n\n1\n")
    (flows / "a.yaml").write_text("steps: [read: in.csv, write: {to: out.csv, mode: replace}]")
    with subprocess.Popen([*HEADRACE, "worker", flows, "--log-level", "error"]) as worker:
        try:
            runs = [
                hr.dispatch(ShowRun(hr.submit(flows / "a.yaml").id, wait=60))
                for _ in range(count + 1)
            ]
        finally:
            worker.terminate()
    # The first has waited for the worker to start as well.
    return [(run.steps[0].started_at - run.created_at).total_seconds() for run in runs[1:]]


def time_pages(folder, count=9):
    (flows := folder / "served").mkdir(exist_ok=True)
    for number in range(20):
        steps = "[read: in.csv, where: n > 0, write: out.csv]"
        (flows / f"w{number}.yaml").write_text(f"{{schedule: '0 0 1 1 *', steps: {steps}}}")
    [run] = hr.dispatch(ListRuns(limit=1, offset=STORED_RUNS // 2))
    pages = ["/", "/workflows/w7", f"/runs/{run.id}", "/runs", "/runs?status=failed", "/syncs"]
    pages += ["/lineage", "/api/runs", "/api/runs?offset=90000", "/api/stats"]
    with served(flows) as browser:
        for page in pages:
            replies = [browser.get(page).raise_for_status() for _ in range(count)]
            times = [reply.elapsed.total_seconds() * 1000 for reply in replies]
            print(f"  {page:24}{statistics.median(times):7.0f} ms, at most {max(times):.0f}")
