"""The races of `store`: in each kind of place, beside that place's plain client library."""

import os
import shutil
import sys
from decimal import Decimal
from functools import partial
from pathlib import Path

import redis

import headrace as hr
from benchmarks.copying import sql
from benchmarks.racing import Runner, race, run_once
from benchmarks.storing_runners import item
from tests.support.buckets import BUCKET, s3
from tests.support.redis_server import running_redis
from tests.support.servers import postgres

RUNNERS = Path(__file__).with_name("storing_runners.py")


def races(peers_python, folder: Path, rows: int, rounds: int) -> list[bool]:
    """The client libraries are those that Headrace uses, so no peer's Python is needed."""
    folder = folder / "storing"
    with postgres() as server, running_redis() as redis_url, s3() as bucket:
        os.environ.update(bucket.environment)
        # For each: its place, its plain client, and the share of the rows that it is raced on.
        places = {
            "memory": ("memory://race", "dict", 0.2),
            "a folder": (folder / "documents", "open", 0.02),
            "S3": (f"s3://{BUCKET}/documents", "s3fs", 0.002),
            "SQLite": (folder / "documents.sqlite", "sqlite3", 0.2),
            "DuckDB": (folder / "documents.duckdb", "duckdb", 0.2),
            "Postgres": (f"{server.url}/postgres", "psycopg", 0.2),
            "Redis": (redis_url, "redis", 0.2),
        }

        def reset():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            if stale := bucket.fs.find(BUCKET):
                bucket.fs.rm(stale)
            sql(f"{server.url}/postgres", "DROP TABLE IF EXISTS documents")
            with redis.Redis.from_url(redis_url) as client:
                client.flushall()

        results = []
        for name, (place, client, share) in places.items():
            count = max(int(rows * share), 1)
            check = None if name == "memory" else partial(_holds_all, place, count)
            runners = [
                Runner(who, [sys.executable, "-P", RUNNERS, who, place, count], check)
                for who in ("headrace", client)
            ]
            if name == "S3":  # a new server keeps its first writer waiting
                run_once(runners[0])
            results.append(race(f"{count:,} documents into {name}", runners, rounds, reset))
    shutil.rmtree(folder)
    return results


def _holds_all(place, count):
    found = hr.stored(place, range(count))
    return len(found) == count and all(
        (document["email"], Decimal(document["amount"])) == (item(n)["email"], item(n)["amount"])
        for n, document in found.items()
    )
