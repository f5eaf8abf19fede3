"""The races of bad rows, each beside a clean run, and of flatten, dedupe, check and sql."""

import json
import shutil
import sys
from functools import partial
from pathlib import Path

import duckdb
import psycopg

from benchmarks.racing import Runner, race
from benchmarks.workloads import workloads

HEADRACE = Path(sys.executable).with_name("headrace")
PEERS = Path(__file__).with_name("shaping_peers.py")

_FUNCTION = """
def double(quantity: str) -> int:
    return 2 * int(quantity)
"""
# For each way in which a row goes bad: its input, the options of read, and the step that it fails.
_FAULTS = {
    "a declared type": ("junk", {"types": {"quantity": "integer"}}, None),
    "ragged rows": ("ragged", {}, None),
    "cast": ("junk", {"types": {"quantity": "text"}}, {"cast": {"quantity": "integer"}}),
    "check": ("negative", {}, {"check": "quantity >= 0"}),
    "an expression": (
        "junk",
        {"types": {"quantity": "text"}},
        {"derive": {"twice": "2 * CAST(quantity AS int)"}},
    ),
    "a function": (
        "junk",
        {"types": {"quantity": "text"}},
        {"derive": {"twice": {"call": "functions:double"}}},
    ),
}
_SPOILED = {
    "junk": "quantity || 'x'",
    "negative": "(-1 - quantity::int)::text",
    "ragged": "quantity || '¦x'",
}


def races(server, peers_python, folder: Path, rows: int, rounds: int) -> list[bool]:
    track = _Track(server, peers_python, folder / "shaping", rows, rounds)
    results = [track.bad_rows(fault) for fault in _FAULTS]
    results += [track.refusals(), track.flatten(), track.dedupe(), track.check(), *track.queries()]
    shutil.rmtree(track.folder)
    return results


class _Track:
    def __init__(self, server, peers_python, folder, rows, rounds):
        self.peers_python, self.folder, self.rows, self.rounds = peers_python, folder, rows, rounds
        self.url, self.workload = f"{server}/target", workloads(rows)[0]
        self.clean, self.target = folder / "clean.csv", folder / "target.parquet"
        self.rejects = folder / "bad.csv"
        self.as_text = f"read_csv('{self.clean}', all_varchar = true)"
        folder.mkdir()
        (folder / "functions.py").write_text(_FUNCTION)
        with psycopg.connect(self.url) as connection, self.clean.open("wb") as file:
            connection.execute(self.workload.create())
            with connection.cursor().copy("COPY mixed TO STDOUT (FORMAT csv, HEADER)") as copy:
                file.writelines(copy)
            connection.rollback()

    def bad_rows(self, fault):
        kind, options, step = _FAULTS[fault]

        def ours(name, percent, **top):
            reading = {"read": {"source": str(self.spoiled(kind, percent)), **options}}
            steps = [reading, *filter(None, [step])]
            return self.ours(name, steps, partial(self.is_sifted, percent), **top)

        keeps = {"rejects": str(self.rejects)}
        runners = [ours("clean", 0), ours("clean, rejects", 0, **keeps)]
        runners += [ours(f"{percent}% bad", percent, **keeps) for percent in (1, 50)]
        if step is None:
            types = "types = {'quantity': 'int8'}, store_rejects = true"
            query = (
                f"COPY (FROM read_csv('{self.spoiled(kind, 1)}', {types})) TO '{self.target}'; "
                f"COPY (SELECT DISTINCT line, csv_line FROM reject_errors) TO '{self.rejects}'"
            )
            runners.append(self.peer("duckdb 1% bad", query, partial(self.is_sifted, 1)))
        return self.race(f"CSV to Parquet with bad rows from {fault}", runners)

    def refusals(self):
        columns = ", ".join(f"{name} {type}" for name, (type, _) in self.workload.columns.items())
        table = f"CREATE TABLE sifted ({columns}, CHECK (quantity >= 0))"

        def is_right(percent):
            found = self.on_postgres("SELECT count(*), sum(id) FROM sifted")
            good = f"SELECT count(*), sum(id::int8) FROM {self.as_text} WHERE {_is_good(percent)}"
            return found == _rows(good) and self.kept() == self.rows - found[0][0]

        def ours(name, percent, *options):
            command = [HEADRACE, "copy", self.spoiled("negative", percent), self.url]
            command += ["--table", "sifted", "--mode", "replace", *options]
            before = partial(self.on_postgres, "DROP TABLE IF EXISTS sifted", table, "CHECKPOINT")
            return Runner(f"headrace {name}", command, partial(is_right, percent), before)

        keeps = ["--rejects", self.rejects, "--max-rejects", "100%"]
        runners = [ours("clean", 0), ours("clean, rejects", 0, *keeps)]
        runners += [ours(f"{percent}% bad", percent, *keeps) for percent in (1, 50)]
        result = self.race("CSV to Postgres with rows that a constraint refuses", runners)
        self.on_postgres("DROP TABLE sifted")
        return result

    def flatten(self):
        source = self.folder / "nested.jsonl"
        lines = "[{'sku': 's' || n, 'n': n} FOR n IN range(1 + id % 3)]"
        nested = (
            f"id, email, {{'zip': 'z' || customer_id, 'paid': active}} AS address, {lines} lines"
        )
        _rows(f"COPY (SELECT {nested} FROM '{self.clean}') TO '{source}'")
        flat = (
            "SELECT id, email, address.zip AS address_zip, address.paid AS address_paid, "
            "line.sku AS lines_sku, line.n AS lines_n "
            f"FROM (SELECT *, unnest(lines) AS line FROM '{source}')"
        )
        steps = [{"read": str(source)}, {"flatten": ["address", "lines"]}]
        return self.beside_duckdb("flatten, JSON Lines to Parquet", steps, flat, self.equals(flat))

    def dedupe(self):
        from_the_end = "row_number() OVER (PARTITION BY customer_id ORDER BY id::int8 DESC)"
        last = f"FROM {{}} QUALIFY {from_the_end} = 1"
        steps = [{"read": str(self.clean)}, {"dedupe": "customer_id"}]
        is_right = self.has_rows(f"({last.format(self.as_text)})")
        return self.beside_duckdb("dedupe", steps, last.format(f"'{self.clean}'"), is_right)

    def check(self):
        rules = {"rules": ["amount >= 0"], "not_null": "email", "unique": "token"}
        holds = (
            "bool_and(amount >= 0) AND count(email) = count(*) AND count(DISTINCT token) = count(*)"
        )
        query = (
            f"CREATE TABLE t AS FROM '{self.clean}'; "
            f"SELECT CASE WHEN NOT ({holds}) THEN error('broken') END FROM t; "
            f"COPY t TO '{self.target}'"
        )
        is_right = self.has_rows(self.as_text)
        steps = [{"read": str(self.clean)}, {"check": rules}]
        runners = [self.ours("check", steps, is_right), self.peer("duckdb", query, is_right)]
        return self.race("check with a rule, not null and unique", runners)

    def queries(self):
        def is_sorted():
            order = f"SELECT list(score::float8) AS scores FROM '{self.target}'"
            return self.has_rows(self.as_text)() and _rows(
                f"SET threads = 1; SELECT scores = list_sort(scores) FROM ({order})"
            ) == [(True,)]

        sums = "count(*) AS n, sum(quantity)::int8 AS sold"
        totals = f"SELECT status, ordered_on, {sums} FROM {{}} GROUP BY ALL"
        checks = {
            "sql that sorts": ("FROM {} ORDER BY score", is_sorted),
            "sql that sums up": (totals, self.equals(totals.format(f"'{self.clean}'"))),
        }
        for title, (query, is_right) in checks.items():
            steps = [{"read": str(self.clean)}, {"sql": query.format("input")}]
            yield self.beside_duckdb(title, steps, query.format(f"'{self.clean}'"), is_right)

    def spoiled(self, kind, percent):
        path = self.folder / f"{kind}{percent}.csv" if percent else self.clean
        if not path.exists():
            value = f"if({_is_good(percent)}, quantity, {_SPOILED[kind]})"
            _rows(f"COPY (SELECT * REPLACE ({value} AS quantity) FROM {self.as_text}) TO '{path}'")
            path.write_bytes(path.read_bytes().replace("¦".encode(), b","))
        return path

    def ours(self, name, steps, is_right, **top):
        file = self.folder / f"{len(list(self.folder.glob('*.yaml')))}.yaml"
        file.write_text(json.dumps({**top, "steps": [*steps, {"write": str(self.target)}]}))
        return Runner(f"headrace {name}", [HEADRACE, "run", file], is_right)

    def peer(self, name, query, is_right):
        return Runner(name, [self.peers_python, PEERS, query], is_right)

    def beside_duckdb(self, title, steps, query, is_right):
        peer = self.peer("duckdb", f"COPY ({query}) TO '{self.target}'", is_right)
        return self.race(title, [self.ours("run", steps, is_right), peer])

    def race(self, title, runners):
        def reset():
            self.target.unlink(missing_ok=True)
            self.rejects.unlink(missing_ok=True)

        return race(f"{title}, {self.rows:,} rows", runners, self.rounds, reset)

    def has_rows(self, expected):
        sums = [self.workload.checksum(source, False) for source in (f"'{self.target}'", expected)]
        return lambda: _rows(sums[0]) == _rows(sums[1])

    def equals(self, query):
        digest = "SELECT count(*), sum(hash(t::text)) FROM ({}) t"
        return lambda: _rows(digest.format(f"FROM '{self.target}'")) == _rows(digest.format(query))

    def is_sifted(self, percent):
        good = f"(FROM {self.as_text} WHERE {_is_good(percent)})"
        [(count,)] = _rows(f"SELECT count(*) FROM {good}")
        return self.has_rows(good)() and self.kept() == self.rows - count

    def kept(self):
        """No value of these rows has a line break."""
        return self.rejects.read_bytes().count(b"\n") - 1 if self.rejects.exists() else 0

    def on_postgres(self, *statements):
        with psycopg.connect(self.url, autocommit=True) as connection:
            for statement in statements:
                cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []


def _is_good(percent):
    """The bad rows are spread evenly, and none is among the first, which tell the layout."""
    return f"id::int8 <= 100 OR hash(id::int8) % 100 >= {percent}"


def _rows(query):
    with duckdb.connect() as db:
        db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        return db.execute(query).fetchall()
