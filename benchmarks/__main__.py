import argparse
import compileall
import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import headrace
from benchmarks.copying import RACES, Track, sql
from benchmarks.workloads import workloads
from tests.support.servers import postgres

parser = argparse.ArgumentParser("make bench ARGS=")
parser.add_argument("--peers", required=True, help="the Python that has the peers installed")
parser.add_argument("--rows", type=int, default=1_000_000)
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--races", nargs="+", choices=RACES, default=RACES)
shapes = [workload.name for workload in workloads(0)]
parser.add_argument("--shapes", nargs="+", choices=shapes, default=["mixed", "small", "tenfold"])
given = parser.parse_args()

# As an installed wheel has it, and as the peers have.
compileall.compile_dir(Path(headrace.__file__).parent, quiet=1)
print("Median time, its ratio to the first line's, peak memory, and the output beside the input.")
results = []
with postgres(TimeZone="UTC") as server, tempfile.TemporaryDirectory() as folder:
    os.environ["HEADRACE_STORE"] = f"{folder}/runs.sqlite"
    for database in ("source", "target"):
        sql(f"{server}/postgres", f"CREATE DATABASE {database}")
    for workload in workloads(given.rows):
        if workload.name in given.shapes:
            with closing(Track(workload, server, Path(folder), given.peers, given.rounds)) as track:
                results += [getattr(track, name)() for name in given.races]
sys.exit(0 if all(results) else "Headrace failed, or its output differs from its input.")
