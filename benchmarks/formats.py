"""The races of each file format: read into Parquet, and written from it."""

import shutil
import sys
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import duckdb
import pyarrow as pa
from python_calamine import CalamineWorkbook

import headrace as hr
from benchmarks.racing import Runner, race

HEADRACE = Path(sys.executable).with_name("headrace")
PEERS = Path(__file__).with_name("formats_peers.py")

# For each format: its peers, and the share of the rows that it is raced on.
FORMATS = {
    "csv": (["duckdb"], 1),
    "csv.gz": (["duckdb"], 1),
    "csv.zst": (["duckdb"], 1),
    "jsonl": (["duckdb", "polars"], 1),
    "json": (["duckdb"], 1),
    "arrow": (["polars"], 1),
    "xml": (["pandas"], 0.1),
    "xlsx": (["polars"], 0.05),
}
_SMALL_FILES = 2_000
_COLUMNS = {
    "id": ("int8", "n"),
    "customer_id": ("int8", "random() * 100000"),
    "quantity": ("int8", "random() * 20"),
    "token": ("text", "md5(n::text)::uuid"),
    "email": ("text", "'user' || n || '@example.com'"),
    "status": ("text", "['new', 'paid', 'shipped', 'returned'][1 + n % 4]"),
    "note": ("text", "CASE WHEN n % 10 > 0 THEN 'Left at the door, ' || md5(n || 'x') END"),
    "amount": ("decimal(12,2)", "random() * 10000"),
    "score": ("float8", "random() * 100"),
    "active": ("bool", "n % 3 = 0"),
    "ordered_on": ("date", "date '2020-01-01' + (n % 1500)::int"),
    "created_at": ("timestamptz", "make_timestamp((1.6e15 + random() * 1e14)::int8)"),
    "updated_at": ("timestamptz", "make_timestamp(1704067200000000 + n * 1000000)"),
    "attributes": ("text", "json_object('a', n % 100, 'tag', 't' || n % 7)"),
}


def races(peers_python, folder: Path, rows: int, rounds: int) -> list[bool]:
    track = _Track(peers_python, folder / "formats", rounds)
    results = []
    for format, (peers, share) in FORMATS.items():
        count = max(int(rows * share), 1)
        original = track.parquet(count)
        source = track.folder / f"source.{format}"
        (hr.read(original) >> hr.write(source)).run()
        results += [
            track.race(f"{format} to Parquet, {count:,} rows", source, "parquet", original, peers),
            track.race(f"Parquet to {format}, {count:,} rows", original, format, original, peers),
        ]
        source.unlink()
    results += [track.small_files(max(rows // 10, 1), f) for f in ("csv", "jsonl", "parquet")]
    results.append(track.partitions(rows))
    shutil.rmtree(track.folder)
    return results


class _Track:
    def __init__(self, peers_python, folder, rounds):
        self.peers_python, self.folder, self.rounds = peers_python, folder, rounds
        folder.mkdir()

    def parquet(self, rows):
        path = self.folder / f"original{rows}.parquet"
        if not path.exists():
            values = ", ".join(
                f"({sql})::{type} AS {name}" for name, (type, sql) in _COLUMNS.items()
            )
            query = f"SELECT {values} FROM range(1, {rows + 1}) t(n)"
            with _connect() as db:
                db.execute(f"SET threads = 1; SELECT setseed(0.5); COPY ({query}) TO '{path}'")
        return path

    def small_files(self, rows, format):
        original, files = self.parquet(rows), self.folder / f"small-{format}"
        files.mkdir()
        with _connect() as db:
            db.execute(f"CREATE TABLE t AS FROM '{original}'")
            for n in range(count := min(_SMALL_FILES, rows)):
                db.execute(f"COPY (FROM t WHERE id % {count} = {n}) TO '{files}/{n}.{format}'")
        title = f"{count:,} {format} files to Parquet, {rows:,} rows"
        return self.race(title, files / f"*.{format}", "parquet", original, ["duckdb"])

    def partitions(self, rows):
        original, target = self.parquet(rows), self.folder / "partitioned"
        expected = _checksum(original)
        is_right = lambda: _checksum(target / "*" / "*.parquet") == expected  # noqa: E731
        ours = [HEADRACE, "copy", original, f"{target}/", "--write", "partition_by=quantity"]
        theirs = [self.peers_python, PEERS, "duckdb_partition", original, target, "quantity"]
        runners = [Runner("headrace copy", ours, is_right), Runner("duckdb", theirs, is_right)]
        title = f"Parquet to 21 partitions, {rows:,} rows"
        return race(title, runners, self.rounds, partial(shutil.rmtree, target, ignore_errors=True))

    def race(self, title, source, format, original, peers):
        target = self.folder / f"target.{format}"
        expected = _checksum(original)
        is_right = lambda: _checksum(target) == expected  # noqa: E731
        runners = [Runner("headrace copy", [HEADRACE, "copy", source, target], is_right)]
        for peer in peers:
            command = [self.peers_python, PEERS, f"{peer}_copy", source, target]
            runners.append(Runner(peer, command, is_right))
        return race(title, runners, self.rounds, partial(target.unlink, missing_ok=True))


def _connect():
    db = duckdb.connect()
    db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return db


def _checksum(path):
    """A sum over every value, read without Headrace, whichever types a tool gave the columns."""
    values = ", ".join(f"{name}::{type}" for name, (type, _) in _COLUMNS.items())
    as_text = dict.fromkeys(_COLUMNS, "text")
    with _connect() as db:
        if ".csv" in path.suffixes:
            source = f"read_csv('{path}', all_varchar = true)"
        elif path.suffix in (".json", ".jsonl"):
            source = f"read_json('{path}', columns = {as_text})"
        elif path.suffix == ".parquet":
            source = f"read_parquet('{path}')"
        else:
            db.register(source := "loaded", _loaded(path))
        return db.execute(f"SELECT count(*), sum(hash({values})) FROM {source}").fetchall()


def _loaded(path):
    if path.suffix == ".arrow":
        return pa.ipc.open_file(path).read_all()
    if path.suffix == ".xml":
        rows = [
            [row.findtext(name) for name in _COLUMNS] for row in ElementTree.parse(path).getroot()
        ]
    else:
        sheet = CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False)
        rows = sheet.to_python()[1:]
    columns = ([None if v == "" else str(v) for v in column] for column in zip(*rows, strict=True))
    return pa.table(dict(zip(_COLUMNS, columns, strict=True)))
