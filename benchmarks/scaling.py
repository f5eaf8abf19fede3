"""What a load in parts costs, and what a second worker gains."""

import shlex
import sys
from functools import partial
from itertools import islice

from benchmarks.copying import HEADRACE, sql
from benchmarks.racing import Runner, race
from tests.support.cluster import dask
from tests.support.runs import eventually

# About 0.13 ms of plain Python for each row.
_WORK = """
def crunch(id: int) -> int:
    for n in range(4000):
        id = (id * 31 + n) % 1_000_003
    return id

if __name__ == "__main__":
    import sys
    sum(map(crunch, range(int(sys.argv[1]))))
"""


def resuming(track):
    def filled():
        track.create_target()
        sql(track.target, "INSERT INTO copy (id) VALUES (0)")

    def is_added():
        sql(track.target, "DELETE FROM copy WHERE id = 0")
        return track.table_is_right()

    table, into = [track.source, "--table", track.table], [track.target, "--to-table", "copy"]
    loads = {
        "CSV to Postgres": ([track.csv, *into], track.table_is_right),
        "CSV to Postgres, append": ([track.csv, *into, "--mode", "append"], is_added, filled),
        "CSV to Postgres, merge": ([track.csv, *into, "--key", "id"], is_added, filled),
        "Postgres to Postgres": ([*table, *into], track.table_is_right),
        "CSV to Parquet": ([track.csv, track.parquet], track.file_is_right),
        "Postgres to Parquet": ([*table, track.parquet], track.file_is_right),
    }
    for title, (arguments, *checks) in loads.items():
        copy = [HEADRACE, "copy", *arguments]
        plain, resumable = (
            Runner(" ".join(["headrace", *flags]), [*copy, *flags], *checks)
            for flags in ([], ["--resume"])
        )
        yield track.race(f"{title}, resumable", [resumable], [plain])


def sharing(track):
    rows, folder = max(track.workload.rows // 5, 2), track.csv.parent
    (folder / "crunching.py").write_text(_WORK)
    with track.csv.open() as whole, (folder / "some.csv").open("w") as some:
        some.writelines(islice(whole, rows + 1))
    steps = [
        {"read": "some.csv"},
        {"derive": {"crunched": {"call": "crunching:crunch"}}},
        {"write": {"to": track.target, "table": "copy"}},
    ]
    (folder / "crunch.yaml").write_text(f"steps: {steps}")
    run, sums = [HEADRACE, "run", folder / "crunch.yaml"], set()

    def is_same():
        [found] = sql(track.target, "SELECT count(*), sum(crunched * id) FROM copy")
        sums.add(found)
        return len(sums) == 1 and found[0] == rows

    def bare(processes):
        """What the machine's cores give for the function alone."""
        one = shlex.join([sys.executable, str(folder / "crunching.py"), str(rows // processes)])
        return Runner(f"bare Python, {processes}", ["sh", "-c", f"{one} & " * processes + "wait"])

    with dask(2) as client:

        def with_workers(count):
            client.cluster.scale(count)
            eventually(lambda: len(client.nthreads()) == count)

        def on(count):
            command = [*run, "--cluster", client.scheduler.address]
            return Runner(
                f"headrace, {count} at work", command, is_same, partial(with_workers, count)
            )

        title = f"A CPU-bound function on {rows:,} rows, on a cluster that is up"
        yield race(title, [on(2), on(1), bare(2), bare(1)], track.rounds, track.reset)
    copy = [HEADRACE, "copy", track.csv, track.target, "--table", "copy"]
    for title, command, is_right in [
        ("That", run, is_same),
        ("A copy", copy, track.table_is_right),
    ]:
        local = Runner("headrace, local:2", [*command, "--cluster", "local:2"], is_right)
        runners = [local, Runner("headrace", command, is_right)]
        yield race(f"{title}, with the cluster's start and without one", runners, 1, track.reset)
