"""Every source into every sink and mode, beside DuckDB. For a part of it, run this module."""

import argparse
import os
import shutil
import sys
import tempfile
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from io import StringIO
from pathlib import Path

import duckdb

import headrace as hr
from benchmarks.copying import HEADRACE, sql
from benchmarks.mysql import SETTINGS
from benchmarks.racing import Runner, race, run_once
from benchmarks.workloads import workloads
from tests.support import mariadb
from tests.support.servers import postgres

PEERS = Path(__file__).with_name("crossing_peers.py")
FILES = ["csv", "jsonl", "parquet"]
KINDS = [*FILES, "postgres", "mysql", "sqlite", "duckdb"]
MODES = ["new", "replace", "append", "merge"]

_LEGEND = """Seconds and peak MB of Headrace, and its time as a multiple of DuckDB's.
Append and replace meet all the rows in the target, and merge meets half of them.
Each tool made its own target, and only that of Headrace has a primary key to keep up.
A dash: DuckDB failed. A star: its output differs from the input."""


def races(server, peers_python, folder: Path, rows: int, rounds: int, **only) -> list[bool]:
    """`only` may name some `sources`, `sinks` and `modes`."""
    sources, sinks = only.get("sources", KINDS), only.get("sinks", KINDS)
    modes, results = [mode for mode in MODES if mode in only.get("modes", MODES)], []
    with mariadb.mariadb(character_set_server="utf8mb4", **SETTINGS) as mysql:
        track = _Track(server, mysql, folder / "crossing", peers_python, rows, rounds)
        print(f"\nEvery source into every sink, {rows:,} rows\n{_LEGEND}")
        print(" " * 22 + "".join(f"{mode:>21}" for mode in modes))
        for source in sources:
            track.fill(source)
            for sink in sinks:
                pairs = [track.race(source, sink, mode) for mode in modes]
                print(f"  {f'{source} to {sink}':20}", *(_cell(*p) for p in pairs), flush=True)
                results += [ours.verdict == "equal" for ours, _ in pairs]
        track.close()
    return results


def _cell(ours, peer):
    if ours.verdict != "equal":
        return f"{ours.verdict:>20}"
    ratio = f"{ours.median / peer.median:.1f}x" if peer.seconds else "-"
    return f"{ours.median:8.2f} {ours.megabytes:4.0f} {ratio:>5}{' *'[peer.verdict == 'DIFFERS']}"


class _Track:
    """Each kind of place has a source and a target, whose table is `orders`."""

    def __init__(self, server, mysql, folder, peers_python, rows, rounds):
        self.folder, self.peers_python, self.rounds = folder, peers_python, rounds
        self.servers, self.workload = {"postgres": server, "mysql": mysql}, workloads(rows)[0]
        folder.mkdir()
        mariadb.sql(mysql, "CREATE DATABASE source; CREATE DATABASE target")
        self.origin = self.place("postgres", "source")
        sql(self.origin, f"{self.workload.create()}; ALTER TABLE mixed RENAME TO orders")
        sql(self.origin, "VACUUM (FREEZE, ANALYZE) orders")
        self.expected = self.checksum("postgres", self.origin)

    def close(self):
        for side in ("source", "target"):
            self.remove("postgres", self.place("postgres", side))
        shutil.rmtree(self.folder)

    def place(self, kind, side):
        server = self.servers.get(kind)
        return f"{server}/{side}" if server else str(self.folder / f"{side}.{kind}")

    def fill(self, kind):
        if kind == "duckdb":  # the peer's older version cannot read a file of ours
            run_once(self.peer(self.origin, self.place(kind, "source"), "new"))
        elif kind != "postgres":
            target = hr.write(self.place(kind, "source"), **_table(kind))
            (hr.read(self.origin, table="orders") >> target).run()

    def remove(self, kind, place):
        if kind == "postgres":
            sql(place, "DROP TABLE IF EXISTS orders")
            sql(place, "CHECKPOINT")
        elif kind == "mysql":
            mariadb.sql(place, "DROP TABLE IF EXISTS orders")
        else:
            Path(place).unlink(missing_ok=True)

    def race(self, source, sink, mode):
        places = self.place(source, "source"), self.place(sink, "target")

        def before_ours():
            rows, options = hr.read(places[0], **_table(source)), _table(sink)
            if mode == "merge":
                rows, options = rows >> hr.where("id % 2 = 0"), options | {"key": "id"}
            if mode != "new":
                (rows >> hr.write(places[1], **options)).run()

        def before_peer():
            if mode != "new":
                run_once(self.peer(*places, "half" if mode == "merge" else "new"))

        def is_right():
            times = 2 if mode == "append" else 1
            return self.checksum(sink, places[1]) == tuple(times * n for n in self.expected)

        flags = {"new": [], "merge": ["--key", "id"]}.get(mode, ["--mode", mode])
        flags += ["--table", "orders"] * bool(_table(source) or _table(sink))
        runners = [
            Runner("headrace", [HEADRACE, "copy", *places, *flags], is_right, before_ours),
            replace(self.peer(*places, mode), is_right=is_right, before=before_peer),
        ]
        with redirect_stdout(StringIO()):
            race("", runners, self.rounds, partial(self.remove, sink, places[1]))
        return runners

    def peer(self, *arguments):
        return Runner("duckdb", [self.peers_python, PEERS, *arguments])

    def checksum(self, kind, place):
        """Of the rows as Headrace reads them back. The other races check its readers."""
        with duckdb.connect() as db:
            db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            db.register("found", hr.read(place, **_table(kind)).run().to_arrow())
            rows = "(SELECT * REPLACE (attributes::json AS attributes) FROM found)"
            return db.execute(self.workload.checksum(rows, False)).fetchone()


def _table(kind):
    return {} if kind in FILES else {"table": "orders"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.crossing")
    parser.add_argument("--peers", dest="peers_python", required=True, help="the peers' Python")
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--rounds", type=int, default=1)
    for option, choices in {"--sources": KINDS, "--sinks": KINDS, "--modes": MODES}.items():
        parser.add_argument(option, nargs="+", choices=choices, default=choices)
    given = vars(parser.parse_args())
    with postgres(TimeZone="UTC") as server, tempfile.TemporaryDirectory() as name:
        os.environ["HEADRACE_STORE"] = f"{name}/runs.sqlite"
        for database in ("source", "target"):
            sql(f"{server.url}/postgres", f"CREATE DATABASE {database}")
        sys.exit(not all(races(server.url, folder=Path(name), **given)))
