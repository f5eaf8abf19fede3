import argparse
import compileall
import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import headrace
from benchmarks import api, composition, formats, mysql, running, scaling, shaping, storing, syncing
from benchmarks.copying import COPIES, Track, sql
from benchmarks.workloads import workloads
from tests.support.servers import postgres

WITHOUT_SERVER = {"composition": composition, "formats": formats, "storing": storing}
ON_MIXED = {"sync": syncing.large_table, "resume": scaling.resuming, "cluster": scaling.sharing}
RACES = [*COPIES, *ON_MIXED, "small_tables", *WITHOUT_SERVER, "shaping", "api", "runs", "mysql"]
SHAPES = [workload.name for workload in workloads(0)]

parser = argparse.ArgumentParser("make bench ARGS=")
parser.add_argument("--peers", required=True, help="the Python that has the peers installed")
parser.add_argument("--rows", type=int, default=1_000_000)
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--races", nargs="+", choices=RACES, default=RACES)
parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=["mixed", "small", "tenfold"])
given = parser.parse_args()


def on_each_shape(server, folder):
    copies = [name for name in COPIES if name in given.races]
    for workload in workloads(given.rows):
        is_mixed = workload.name in ("mixed", "tenfold")
        others = [races for name, races in ON_MIXED.items() if name in given.races and is_mixed]
        if workload.name in given.shapes and (copies or others):
            with closing(Track(workload, server, folder, given.peers, given.rounds)) as track:
                yield from (getattr(track, name)() for name in copies)
                for races in others:
                    yield from races(track)


# As an installed wheel has it, and as the peers have.
compileall.compile_dir(Path(headrace.__file__).parent, quiet=1)
print("Median time, its ratio to the first line's, peak memory, and the output beside the input.")
with postgres(TimeZone="UTC") as server, tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    os.environ["HEADRACE_STORE"] = str(folder / "runs.sqlite")
    for database in ("source", "target"):
        sql(f"{server.url}/postgres", f"CREATE DATABASE {database}")
    results = list(on_each_shape(server.url, folder))
    if "small_tables" in given.races:
        results += syncing.small_tables(server.url, folder, given.peers, given.rounds)
    for name, module in WITHOUT_SERVER.items():
        if name in given.races:
            results += module.races(given.peers, folder, given.rows, given.rounds)
    if "shaping" in given.races:
        results += shaping.races(server.url, given.peers, folder, given.rows, given.rounds)
    if "api" in given.races:
        results += api.races(server.url, folder, given.peers, given.rows, given.rounds)
    if "runs" in given.races:
        results += running.races(server.url, folder, given.rounds)
    if "mysql" in given.races:
        sizes = given.rows, given.rounds, given.shapes
        results += mysql.races(server.url, folder, given.peers, *sizes)
sys.exit(0 if all(results) else "Headrace failed, or its output differs from its input.")
