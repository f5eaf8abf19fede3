"""Sources and checks for loads in parts."""

import gzip
import json
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import headrace as hr

ROWS = 400
SOURCES = [
    "csv",
    "csv.gz",
    "jsonl",
    "parquet",
    "glob",
    "parquet glob",
    "postgres",
    "sqlite",
    "dedupe",
]


def rows(count=ROWS):
    notes = ['two\nlines, "quoted"', None, "é" * 40, "00501"]
    return [{"id": n, "note": notes[n % 4], "price": f"{n}.50"} for n in range(count)]


def source(kind, make_target=None):
    """A `read` of the same rows."""
    if kind == "postgres":
        database = make_target("postgres")
        database.sql("CREATE TABLE t (id bigint, note text, price text) WITH (fillfactor = 20)")
        (hr.read(rows()) >> hr.write(database.location, table="t")).run()
        return hr.read(database.location, table="t")
    if kind == "sqlite":
        (hr.read(rows()) >> hr.write("in.sqlite", table="t")).run()
        return hr.read("in.sqlite", table="t")
    if kind == "dedupe":
        return hr.read([*rows(), *rows()]) >> hr.dedupe("id")
    if kind.endswith("glob"):
        suffix = "parquet" if "parquet" in kind else "csv"
        for n in range(10):
            (hr.read(rows()[n * 40 : n * 40 + 40]) >> hr.write(f"in/{n}.{suffix}")).run()
        return hr.read(f"in/*.{suffix}")
    if kind == "parquet":
        pq.write_table(pa.Table.from_pylist(rows()), "in.parquet", row_group_size=330)
    elif kind == "jsonl":
        Path("in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows()))
    else:
        (hr.read(rows()) >> hr.write("in.csv")).run()
        Path("in.csv.gz").write_bytes(gzip.compress(Path("in.csv").read_bytes()))
    return hr.read(f"in.{kind}")


def into(target, **options):
    return target.sink(**options)


def content(target):
    return sorted(target.rows(), key=lambda row: int(row["id"]))


def exists(target):
    if target.kind == "postgres":
        return target.sql("SELECT to_regclass('t') IS NOT NULL") == [(True,)]
    return Path(target.location).exists()


def counts(attempt):
    return [
        (s.name, s.status, s.rows_in, s.rows_out, s.details.get("rejected")) for s in attempt.trace
    ]


def leftovers(target):
    folders = [p for top in (".", os.environ["XDG_CACHE_HOME"]) for p in Path(top).rglob("*-parts")]
    if target.kind != "postgres":
        return folders
    return folders + target.sql(
        "SELECT tablename FROM pg_tables WHERE tablename ~ '^_headrace_(p|stag)'"
    )
