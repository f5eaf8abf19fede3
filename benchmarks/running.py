"""What runs cost: the wait in the queue, the history of a step, and a long history."""

import os
import statistics
import subprocess
import sys
import time
from datetime import timedelta
from functools import reduce
from operator import rshift

import headrace as hr
from benchmarks.racing import Runner, race
from headrace.flow.state import RunState, Status, StepState, now
from headrace.runs.queries import ShowRun
from headrace.runs.store import open_store

HEADRACE = [sys.executable, "-m", "headrace"]
STORED_RUNS = 100_000
_STEPS = 200


def races(server, folder, rounds):
    results = []
    for name, store in {"SQLite": folder / "long.sqlite", "Postgres": f"{server}/target"}.items():
        usual, os.environ["HEADRACE_STORE"] = os.environ["HEADRACE_STORE"], str(store)
        fill()
        queries = ["list", "list --status failed", "list --workflow w7 --json", "stats"]
        runners = [
            Runner(f"headrace runs {q}"[:24], [*HEADRACE, "runs", *q.split()]) for q in queries
        ]
        results.append(race(f"{STORED_RUNS:,} runs in {name}", runners, rounds))
        print(f"  history of a step       {history_of_a_step(rounds) * 1000:7.2f} ms")
        waits = waits_in_queue(folder)
        print(
            f"  from submit to a step   {statistics.median(waits):7.2f} s, at most {max(waits):.2f}"
        )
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
            store.add(run, status=status, created_at=start, **times)
            store.save_steps(run, range(3))


def history_of_a_step(rounds):
    """With the run's own start and end spread over its steps."""
    chain = reduce(rshift, [hr.step(abs)] * _STEPS)

    def seconds(record):
        start = time.perf_counter()
        chain.run(1, record=record)
        return time.perf_counter() - start

    return statistics.median(seconds("chain") - seconds(False) for _ in range(rounds)) / _STEPS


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
