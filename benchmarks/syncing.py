"""The races of `sync`: changes to one large table, and many small tables."""

import shutil
from functools import partial

from benchmarks.copying import HEADRACE, PEERS, Track, sql
from benchmarks.racing import Runner, race, run_once
from benchmarks.workloads import workloads

SMALL_TABLES = 300


def large_table(track: Track):
    """The first load, then 1% of the rows changed, and then as many deleted."""
    table, source, target = track.table, track.source, track.target
    changes, state = track.workload.rows // 100, track.out / "dlt"
    sql(source, f"ALTER TABLE {table} ADD PRIMARY KEY (id); CREATE INDEX ON {table} (updated_at)")

    def is_right(name):
        checksum = partial(track.workload.checksum, in_postgres=True)
        return sql(target, checksum(name)) == sql(source, checksum(table))

    def start_over():
        track.reset()
        sql(target, f"DROP TABLE IF EXISTS {table}")

    def change():
        later = f"(SELECT max(updated_at) FROM {table}) + id * interval '1 ms'"
        sql(
            source,
            f"UPDATE {table} SET quantity = quantity + 1, updated_at = {later} WHERE id % 100 = 7",
        )
        sql(source, f"VACUUM {table}")
        sql(target, "CHECKPOINT")

    def delete():
        sql(source, f"DELETE FROM {table} WHERE id % 100 = (SELECT min(id % 100) FROM {table})")

    def ours(before=None):
        return Runner(
            "headrace sync", [HEADRACE, "sync", source, target], partial(is_right, table), before
        )

    def dlt(before=None):
        command = [track.peers_python, PEERS, "dlt_sync", source, table, target, state]
        return Runner("dlt", command, partial(is_right, f"dlt.{table}"), before)

    def copy_and_index():
        copy = f"{HEADRACE} copy {source} {target} --table {table}"
        index = f"ALTER TABLE {table} ADD PRIMARY KEY (id); CREATE INDEX ON {table} (updated_at)"
        command = ["sh", "-c", f"{copy} && {track.psql[0]} -Xq {target} -c '{index}'"]
        return Runner("copy, then the indexes", command, partial(is_right, table))

    is_large = table == "tenfold"
    rounds, size = 1 if is_large else track.rounds, f"{track.workload.rows:,} rows"
    results = [race(f"First sync: {size}", [ours(), copy_and_index()], rounds, start_over)]
    start_over()
    peers = [] if is_large else [dlt(change)]
    run_once(ours(), *peers)
    results += [
        race(
            f"Sync of {changes:,} changed rows among {size}", [ours(before=change), *peers], rounds
        ),
        race(f"Sync of {changes:,} deleted rows", [ours(before=delete)], rounds),
        race(
            f"Verify: {size}",
            [Runner("headrace verify", [HEADRACE, "verify", source, target])],
            rounds,
        ),
    ]
    start_over()
    return results


def small_tables(server, folder, peers_python, rounds):
    server = server.replace("@", ":unused@")
    source, target, state = f"{server}/many", f"{server}/many_copies", folder / "many"
    small = next(workload for workload in workloads(0) if workload.name == "small")
    names = [f"t{number}" for number in range(SMALL_TABLES)]
    sql(f"{server}/postgres", "CREATE DATABASE many")
    sql(source, small.create())
    for name in names:
        sql(source, f"CREATE TABLE {name} AS TABLE small; ALTER TABLE {name} ADD PRIMARY KEY (id)")
    expected = sql(source, small.checksum("small", True))
    sql(source, "DROP TABLE small")

    def start_over():
        sql(f"{server}/postgres", "DROP DATABASE IF EXISTS many_copies")
        sql(f"{server}/postgres", "CREATE DATABASE many_copies")
        shutil.rmtree(state, ignore_errors=True)

    def is_right(schema):
        return all(
            sql(target, small.checksum(f"{schema}.{name}", True)) == expected for name in names
        )

    ours = partial(
        Runner, "headrace sync", [HEADRACE, "sync", source, target], partial(is_right, "public")
    )
    dlt = Runner(
        "dlt",
        [peers_python, PEERS, "dlt_database", source, target, state],
        partial(is_right, "dlt"),
    )
    title = f"{SMALL_TABLES} tables of {small.rows} rows"
    first = race(f"First sync: {title}", [ours(), dlt], rounds, start_over)
    run_once(ours())
    return [first, race(f"Sync with no changes: {title}", [ours()], rounds)]
