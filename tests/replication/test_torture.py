"""Writers change the source at random while syncs are killed and their connections cut.

Then one more sync must leave every value equal. `make torture` runs it for longer, on more seeds.
"""

import os
import random
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psycopg
import pytest

from tests.support.replicas import values

ROUNDS = int(os.environ.get("TORTURE_ROUNDS", "2"))
SEEDS = range(int(os.environ.get("TORTURE_SEEDS", "1")))

TABLES = """
    CREATE TABLE t (id int PRIMARY KEY, email text UNIQUE, n int, note text);
    INSERT INTO t SELECT n, 'e' || n, n, repeat('x', 50) FROM generate_series(1, 3000) n;
    CREATE TABLE parted (id int PRIMARY KEY, n int) PARTITION BY HASH (id);
    CREATE TABLE p0 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE p1 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    CREATE TABLE keyless (n int)
"""
WRITES = [
    "INSERT INTO t (id, n) VALUES ({big}, {n}) ON CONFLICT DO NOTHING",
    "UPDATE t SET n = {n} WHERE id BETWEEN {id} AND {id} + 5",
    "SAVEPOINT s; UPDATE t SET note = 'saved {n}' WHERE id = {id}; RELEASE s",
    "DELETE FROM t WHERE id = {id}",
    "UPDATE t SET id = {big} WHERE id = {id}",
    "UPDATE t SET email = NULL WHERE id = {id}; UPDATE t SET email = 'e{id}' WHERE id = {id} + 1",
    "INSERT INTO parted VALUES ({small}, {n}) ON CONFLICT (id) DO UPDATE SET n = excluded.n",
    "DELETE FROM parted WHERE id = {small}",
    "INSERT INTO keyless VALUES ({small})",
    "DELETE FROM keyless WHERE n = {small}",
]
ALTERS = [
    "ALTER TABLE t ADD COLUMN c{big} int DEFAULT {n}",
    "ALTER TABLE t ALTER n TYPE bigint",
    "ALTER TABLE parted ALTER n TYPE numeric",
    "TRUNCATE keyless",
    "VACUUM FULL parted",
]
CUT = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE application_name = 'headrace' AND datname = current_database()
    ORDER BY random() LIMIT 1"""

# Each takes a safeguard out of the process that syncs.
SABOTAGE = {
    "late commits": """
from headrace.connectors.databases.postgres import tracking
tracking._SNAPSHOT = tracking._SNAPSHOT.replace("pg_snapshot_xmin", "pg_snapshot_xmax")""",
    "deletes": """
from headrace.connectors.databases.mirroring import MirrorLoad
MirrorLoad.remove = lambda *_: None""",
    "rewrites without new rows": """
from headrace.connectors.databases.postgres import tracking
from headrace.replication.table_sync import TableSync
tracking._VERSIONS = tracking._VERSIONS.replace("THEN md5(", "THEN (SELECT 'same' || left(")
tracking._VERSIONS = tracking._VERSIONS.replace("attnum > 0))) END", "attnum > 0)), 0)) END")
TableSync._is_as_left = lambda self: self.old is not None""",
}


def filled(statement, dice):
    numbers = {"id": 3000, "small": 40, "n": 10**6}
    chosen = {name: dice.randrange(most) for name, most in numbers.items()}
    return statement.format(big=dice.randrange(10**4, 10**9), **chosen)


def write(url, dice, stop):
    with psycopg.connect(url) as connection:
        while not stop.is_set():
            with suppress(psycopg.Error), connection.transaction():  # writers may deadlock
                for _ in range(dice.randint(1, 3)):
                    connection.execute(filled(dice.choice(WRITES), dice))
                time.sleep(dice.choice([0.01, 0.02, 0.05, 0.5]))
                if dice.random() < 0.1:
                    raise psycopg.Rollback


def command(pair, prelude, *flags):
    program = f"{prelude}\nfrom headrace.cli import main\nmain()"
    format = ["--format", pair.target] if pair.is_folder else []
    return [sys.executable, "-c", program, "sync", *pair.places, *format, *flags]


def disturb(pair, dice, prelude):
    """Let a polling sync get to work, cut one of its connections, and kill it."""
    with subprocess.Popen(
        command(pair, prelude, "--every", "20ms"), stderr=subprocess.DEVNULL
    ) as sync:
        try:
            while sync.poll() is None and not pair.sql(
                CUT.replace("pg_terminate_backend(pid)", "1")
            ):
                time.sleep(0.01)
            time.sleep(dice.uniform(0, 0.6))
            sides = [pair.source, *[pair.target] * (pair.replica().kind == "postgres")]
            dice.choice(sides).sql(CUT)
            time.sleep(dice.uniform(0, 0.6))
            assert sync.poll() is None, "a cut connection must not end the polling"
        finally:
            sync.kill()


def torture(pair, seed, rounds, prelude=""):
    """The tables that end up different."""
    dice, stop = random.Random(seed), threading.Event()
    pair.sql(TABLES)
    writers = [
        threading.Thread(
            target=write, args=(pair.source.location, random.Random(f"{seed} {n}"), stop)
        )
        for n in range(3)
    ]
    for writer in writers:
        writer.start()
    try:
        for _ in range(rounds):
            disturb(pair, dice, prelude)
            if dice.random() < 0.5:
                with suppress(psycopg.errors.DeadlockDetected):
                    pair.sql(filled(dice.choice(ALTERS), dice))
    finally:
        stop.set()
        for writer in writers:
            writer.join()
    # The last rounds are sure to have a column without a rewrite, a delete and a late commit.
    subprocess.run(command(pair, prelude), check=not prelude)
    pair.sql("ALTER TABLE t ADD COLUMN last int DEFAULT 7")
    with psycopg.connect(pair.source.location) as late:
        late.execute("UPDATE t SET note = 'late' WHERE id = (SELECT min(id) FROM t)")
        pair.sql("DELETE FROM parted WHERE id = -1; INSERT INTO parted VALUES (-1, 0)")
        subprocess.run(command(pair, prelude), check=not prelude)
    pair.sql("DELETE FROM parted WHERE id = -1")
    subprocess.run(command(pair, prelude), check=not prelude)
    tables = ("t", "parted", "keyless")
    return [
        name for name in tables if values(pair.replica(name)) != values(pair.source.table(name))
    ]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("target", ["postgres", "sqlite", "duckdb", "parquet"])
def test_the_replica_ends_up_equal(make_pair, target, seed):
    assert torture(make_pair("postgres", target), f"{target} {seed}", ROUNDS) == []


@pytest.mark.parametrize("safeguard", SABOTAGE)
@pytest.mark.long
def test_it_does_not_with_a_safeguard_taken_out(postgreses, safeguard):
    different = torture(postgreses, 0, 0, SABOTAGE[safeguard])
    assert ("parted" if safeguard == "deletes" else "t") in different
    assert len(different) < 3, "the sabotage must leave a sync that runs"
