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
_KINDS = [_COLUMNS[name] for name in ("customer_id", "status", "amount", "ordered_on", "score")]
_ID = {"id": _COLUMNS["id"]}
_LONG = {"body": ("text", "repeat(md5(n::text) || ', \"and\"' || chr(10), 250)")}
_SPARSE = {n: (t, f"CASE WHEN random() < 0.05 THEN {sql} END") for n, (t, sql) in _COLUMNS.items()}
_NESTED = {
    "customer": (
        "struct(name text, address struct(city text, zip int8))",
        "{name: 'user' || n, address: {city: 'c' || n % 100, zip: n % 99999}}",
    ),
    "items": (
        "struct(sku text, quantity int8)[]",
        "[{sku: 's' || (n + i) % 500, quantity: i} FOR i IN range(n % 5)]",
    ),
}
# For each shape: its columns, its share of the rows, and its formats.
SHAPES = {
    "200 columns": (_ID | {f"c{n}": _KINDS[n % 5] for n in range(199)}, 0.1, ["csv", "jsonl"]),
    "long text": (_ID | _LONG, 0.02, ["csv", "jsonl"]),
    "many nulls": (_SPARSE | _ID, 1, ["csv", "jsonl"]),
    "nested": (_ID | _NESTED, 0.5, ["jsonl", "json"]),
}


def races(peers_python, folder: Path, rows: int, rounds: int) -> list[bool]:
    track = _Track(peers_python, folder / "formats", rounds)
    results = []
    for format, (peers, share) in FORMATS.items():
        results += track.both_ways(format, max(int(rows * share), 1), peers)
    results += [track.small_files(max(rows // 10, 1), f) for f in ("csv", "jsonl", "parquet")]
    results.append(track.partitions(rows))
    shutil.rmtree(track.folder)
    for shape, (columns, share, formats) in SHAPES.items():
        track = _Track(peers_python, track.folder, rounds, columns, f"rows, {shape}")
        count = max(int(rows * share), 1)
        for format in formats:
            results += track.both_ways(format, count, ["duckdb"])
        results += [track.merge(format, count) for format in (formats[0], "parquet")]
        shutil.rmtree(track.folder)
    return results


class _Track:
    def __init__(self, peers_python, folder, rounds, columns=_COLUMNS, unit="rows"):
        self.peers_python, self.folder, self.rounds = peers_python, folder, rounds
        self.columns, self.unit = columns, unit
        folder.mkdir()

    def both_ways(self, format, rows, peers):
        original, source = self.parquet(rows), self.folder / f"source.{format}"
        (hr.read(original) >> hr.write(source, mode="replace")).run()
        size = f"{rows:,} {self.unit}"
        results = [
            self.race(f"{format} to Parquet, {size}", source, "parquet", original, peers),
            self.race(f"Parquet to {format}, {size}", original, format, original, peers),
        ]
        source.unlink()
        return results

    def merge(self, format, rows):
        """Into a file that has every second row."""
        original, target = self.parquet(rows), self.folder / f"merged.{format}"
        half = hr.read(original) >> hr.where("id % 2 = 0") >> hr.write(target, mode="replace")
        is_right = lambda: self.checksum(target) == self.checksum(original)  # noqa: E731
        ours = Runner("headrace copy", [HEADRACE, "copy", original, target, "--key=id"], is_right)
        return race(f"A merge into {format}, {rows:,} {self.unit}", [ours], self.rounds, half.run)

    def checksum(self, path):
        return _checksum(path, self.columns)

    def parquet(self, rows):
        path = self.folder / f"original{rows}.parquet"
        if not path.exists():
            values = ", ".join(
                f"({sql})::{type} AS {name}" for name, (type, sql) in self.columns.items()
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
        expected = self.checksum(original)
        is_right = lambda: self.checksum(target / "*" / "*.parquet") == expected  # noqa: E731
        ours = [HEADRACE, "copy", original, f"{target}/", "--write", "partition_by=quantity"]
        theirs = [self.peers_python, PEERS, "duckdb_partition", original, target, "quantity"]
        runners = [Runner("headrace copy", ours, is_right), Runner("duckdb", theirs, is_right)]
        title = f"Parquet to 21 partitions, {rows:,} rows"
        return race(title, runners, self.rounds, partial(shutil.rmtree, target, ignore_errors=True))

    def race(self, title, source, format, original, peers):
        target = self.folder / f"target.{format}"
        expected = self.checksum(original)
        is_right = lambda: self.checksum(target) == expected  # noqa: E731
        runners = [Runner("headrace copy", [HEADRACE, "copy", source, target], is_right)]
        for peer in peers:
            command = [self.peers_python, PEERS, f"{peer}_copy", source, target]
            runners.append(Runner(peer, command, is_right))
        return race(title, runners, self.rounds, partial(target.unlink, missing_ok=True))


def _connect():
    db = duckdb.connect()
    db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return db


def _checksum(path, columns):
    """A sum over every value, read without Headrace, whichever types a tool gave the columns."""
    values = ", ".join(f"{name}::{type}" for name, (type, _) in columns.items())
    as_text = {name: type if "struct" in type else "text" for name, (type, _) in columns.items()}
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
