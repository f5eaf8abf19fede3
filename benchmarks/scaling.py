"""What a load in parts costs, and what a second worker gains."""

from functools import partial

from benchmarks.copying import HEADRACE, sql
from benchmarks.racing import Runner

# About 0.2 ms of plain Python for each row.
_WORK = """
def crunch(id: int) -> int:
    for n in range(4000):
        id = (id * 31 + n) % 1_000_003
    return id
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
    """The cluster's start is part of each time."""
    rows, folder = max(track.workload.rows // 10, 1), track.csv.parent
    (folder / "crunching.py").write_text(_WORK)
    with track.csv.open() as whole, (folder / "some.csv").open("w") as some:
        some.writelines(line for line, _ in zip(whole, range(rows + 1), strict=False))
    steps = [
        {"read": "some.csv"},
        {"derive": {"crunched": {"call": "crunching:crunch"}}},
        {"write": {"to": track.target, "table": "copy"}},
    ]
    (folder / "crunch.yaml").write_text(f"steps: {steps}")
    sums = set()

    def is_same():
        [found] = sql(track.target, "SELECT count(*), sum(crunched * id) FROM copy")
        sums.add(found)
        return len(sums) == 1 and found[0] == rows

    def on(command, is_right, workers):
        flags = ["--cluster", f"local:{workers}"] * bool(workers)
        return Runner(" ".join(["headrace", *flags[1:]]), [*command, *flags], is_right)

    run = partial(on, [HEADRACE, "run", folder / "crunch.yaml"], is_same)
    yield track.race(f"A CPU-bound function on {rows:,} rows of", [run(2)], [run(1), run(0)])
    copy = [HEADRACE, "copy", track.csv, track.target, "--table", "copy"]
    run = partial(on, copy, track.table_is_right)
    yield track.race("CSV to Postgres on a cluster", [run(2)], [run(1), run(0)])
