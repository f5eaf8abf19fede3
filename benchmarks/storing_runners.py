"""Stores generated items: by Headrace, or by a client library's own fastest way to upsert a batch.

Usage: storing_runners.py WHO PLACE COUNT
"""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import islice
from pathlib import Path

_BATCH_SIZE = 5_000
_START = datetime(2024, 1, 1, tzinfo=UTC)
_CREATE = "CREATE TABLE IF NOT EXISTS documents (name text PRIMARY KEY, id text, document text)"
_UPSERT = "INSERT INTO documents {} ON CONFLICT (name) DO UPDATE SET document = excluded.document"


def item(n):
    return {
        "id": n,
        "email": f"user{n}@example.com",
        "note": f"Left at the door of number {n % 997}",
        "amount": Decimal(n % 100_000).scaleb(-2),
        "score": n / 7,
        "active": n % 3 == 0,
        "created_at": _START + timedelta(seconds=n),
        "tags": ["new", f"t{n % 7}"],
    }


def by_headrace(place, items):
    import headrace as hr

    hr.store(place, returns="count").run(items)


def _batches(items):
    encode = json.JSONEncoder(default=str, separators=(",", ":")).encode
    while batch := {str(one["id"]): encode(one) for one in islice(items, _BATCH_SIZE)}:
        yield batch


def by_dict(place, items):
    kept = {}
    for batch in _batches(items):
        kept.update(batch)


def by_open(place, items):
    """As durable as Headrace's, and with as many threads."""

    def write(key, document):
        with (folder / f".{key}").open("w") as file:
            file.write(document)
            file.flush()
            os.fsync(file.fileno())
        (folder / f".{key}").replace(folder / f"{key}.json")

    (folder := Path(place)).mkdir()
    with ThreadPoolExecutor(16) as pool:
        for batch in _batches(items):
            list(pool.map(write, batch, batch.values()))


def by_s3fs(place, items):
    from s3fs import S3FileSystem

    for batch in _batches(items):
        S3FileSystem().pipe({f"{place}/{key}.json": text.encode() for key, text in batch.items()})


def by_sqlite3(place, items):
    import sqlite3

    connection = sqlite3.connect(place)
    connection.execute(_CREATE)
    for batch in _batches(items):
        with connection:
            connection.executemany(_UPSERT.format("VALUES (?, ?, ?)"), _rows(batch))


def by_duckdb(place, items):
    import duckdb
    import pyarrow as pa

    with duckdb.connect(place) as connection:
        connection.execute(_CREATE)
        for batch in _batches(items):
            columns = [list(batch), list(batch), list(batch.values())]
            connection.register("batch", pa.table(columns, ["name", "id", "document"]))
            connection.execute(_UPSERT.format("FROM batch"))


def by_psycopg(place, items):
    import psycopg

    with psycopg.connect(place) as connection:
        connection.execute(_CREATE)
        connection.execute("CREATE TEMP TABLE batch (LIKE documents) ON COMMIT DELETE ROWS")
        for batch in _batches(items):
            with connection.cursor().copy("COPY batch FROM STDIN") as copy:
                for row in _rows(batch):
                    copy.write_row(row)
            connection.execute(_UPSERT.format("SELECT * FROM batch"))
            connection.commit()


def by_redis(place, items):
    import redis

    with redis.Redis.from_url(place) as client:
        for batch in _batches(items):
            client.mset({f"documents:{key}": document for key, document in batch.items()})


def _rows(batch):
    return zip(batch, batch, batch.values(), strict=True)


if __name__ == "__main__":
    who, place, count = sys.argv[1:]
    globals()[f"by_{who}"](place, map(item, range(int(count))))
