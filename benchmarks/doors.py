"""One workflow through each door: Python, the command, the queue and the HTTP API."""

import statistics
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx
import pyarrow.parquet as pq

import headrace as hr
from headrace.runs.queries import ShowRun

HEADRACE = [sys.executable, "-m", "headrace"]
_WORKFLOW = "steps: [read: in.csv, where: n >= 0, write: {to: out.parquet, mode: replace}]"
_SCRIPT = """import headrace as hr
(hr.read("in.csv") >> hr.where("n >= 0") >> hr.write("out.parquet", mode="replace")).run()"""


def time_doors(folder, rows, rounds):
    """From the asking until the caller knows that the run has ended. True if all wrote each row."""
    (flows := folder / f"doors{rows}").mkdir()
    lines = (f"{n},name {n},{n % 997}.25,2027-01-{n % 28 + 1:02}\n" for n in range(rows))
    (flows / "in.csv").write_text("n,name,amount,day\n" + "".join(lines))
    (file := flows / "a.yaml").write_text(_WORKFLOW)
    write = hr.write(flows / "out.parquet", mode="replace")
    step = hr.read(flows / "in.csv") >> hr.where("n >= 0") >> write

    def command(*arguments):
        done = subprocess.run(arguments, cwd=flows, check=True, capture_output=True, text=True)
        return done.stdout.strip()

    def through_api():
        run = api.post("/api/runs", json={"workflow": "a"}).raise_for_status().json()
        while not run["finished_at"]:
            run = api.get(f"/api/runs/{run['id']}?wait=30").raise_for_status().json()

    doors = {
        "Python, once imported": step.run,
        "the same, on record": lambda: step.run(record=True),
        "a Python script": lambda: command(sys.executable, "-c", _SCRIPT),
        "headrace run": lambda: command(*HEADRACE, "run", file),
        "headrace run --queue": lambda: _awaited(command(*HEADRACE, "run", file, "--queue")),
        "hr.submit": lambda: _awaited(hr.submit(file).id),
        "POST /api/runs": through_api,
    }
    print(f"\n{rows:,} rows, CSV to Parquet, through each door")
    is_right = True
    with served(flows) as api:
        for name, door in doors.items():
            seconds = []
            for _ in range(rounds + 1):  # the first warms up
                (flows / "out.parquet").unlink(missing_ok=True)
                start = time.perf_counter()
                door()
                seconds.append(time.perf_counter() - start)
                is_right &= pq.read_metadata(flows / "out.parquet").num_rows == rows
            print(f"  {name:24}{statistics.median(seconds[1:]):7.3f} s", flush=True)
    return is_right


def _awaited(id):
    return hr.dispatch(ShowRun(id, wait=600))


@contextmanager
def served(flows):
    """A client of `headrace serve`, whose worker has warmed up."""
    serve = [*HEADRACE, "serve", flows, "--port", "0", "--log-level", "error"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            address, _, token = server.stdout.readline().strip().partition("/login?token=")
            headers = {"Authorization": f"Bearer {token}"}
            with httpx.Client(
                base_url=address, headers=headers, timeout=60, trust_env=False
            ) as api:
                api.get("/")
                time.sleep(3)
                yield api
        finally:
            server.terminate()
