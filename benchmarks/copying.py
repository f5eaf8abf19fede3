"""The races of `copy`: between Postgres, CSV and Parquet."""

import shlex
import shutil
import subprocess
import sys
from functools import cached_property, partial
from pathlib import Path

import duckdb
import psycopg

from benchmarks.racing import Runner, race
from tests.support import programs

HEADRACE = Path(sys.executable).with_name("headrace")
PEERS = Path(__file__).with_name("peers.py")


class Track:
    """One workload as a table and as a CSV file, and an empty database and folder to copy into."""

    def __init__(self, workload, server, folder, peers_python, rounds):
        self.workload, self.table, self.rounds = workload, workload.name, rounds
        server = server.replace("@", ":unused@")  # dlt insists on a password
        self.source, self.target = f"{server}/source", f"{server}/target"
        self.csv, self.out = folder / f"{self.table}.csv", folder / "out"
        self.parquet = self.out / "copy.parquet"
        self.peers_python = peers_python
        self.psql = [programs.program("postgres", "psql"), "-Xq", "-v", "ON_ERROR_STOP=1"]
        sql(self.source, workload.create())
        sql(self.source, f"VACUUM (FREEZE, ANALYZE) {self.table}")
        export = f"COPY {self.table} TO STDOUT (FORMAT csv, HEADER)"
        with self.csv.open("wb") as file:
            subprocess.run([*self.psql, self.source, "-c", export], stdout=file, check=True)

    def close(self):
        self.reset()
        self.csv.unlink()
        sql(self.source, f"DROP TABLE {self.table}")

    def reset(self):
        sql(self.target, "DROP TABLE IF EXISTS copy; DROP SCHEMA IF EXISTS dlt CASCADE")
        sql(self.target, "CHECKPOINT")
        shutil.rmtree(self.out, ignore_errors=True)
        self.out.mkdir()

    def race(self, title, ours, others):
        size = f"{self.workload.rows:,} rows, {self.csv.stat().st_size / 1e6:,.0f} MB as CSV"
        runners = ours[:1] if self.table == "tenfold" else [*ours, *others]
        rounds = 1 if self.table == "tenfold" else self.rounds
        return race(f"{title}: {self.table}, {size}", runners, rounds, self.reset)

    def postgres_to_postgres(self):
        ours = self.ours(self.source, self.target, self.table, "copy", self.table_is_right)
        halves = [
            [*self.psql, self.source, "-c", f"COPY {self.table} TO STDOUT (FORMAT binary)"],
            [*self.psql, self.target, "-c", "COPY copy FROM STDIN (FORMAT binary)"],
        ]
        pipe = ["sh", "-c", " | ".join(shlex.join(map(str, half)) for half in halves)]
        arguments = self.source, self.table, self.target
        others = [
            Runner("psql binary pipe", pipe, self.table_is_right, self.create_target),
            self.peer("duckdb_postgres_to_postgres", arguments, self.table_is_right),
            self.peer(
                "dlt_postgres_to_postgres", arguments, partial(self.table_is_right, "dlt.copy")
            ),
        ]
        return self.race("Postgres to Postgres", ours, others)

    def csv_to_postgres(self):
        ours = self.ours(self.csv, self.target, None, "copy", self.table_is_right)
        load = [
            *self.psql,
            self.target,
            "-c",
            rf"\copy copy FROM '{self.csv}' (FORMAT csv, HEADER)",
        ]
        arguments = self.csv, self.target
        others = [
            Runner(r"psql \copy, types given", load, self.table_is_right, self.create_target),
            self.peer("duckdb_csv_to_postgres", arguments, self.table_is_right),
            self.peer("dlt_csv_to_postgres", arguments, partial(self.table_is_right, "dlt.copy")),
        ]
        return self.race("CSV to Postgres", ours, others)

    def postgres_to_parquet(self):
        ours = self.ours(self.source, self.parquet, self.table, None, self.file_is_right)
        table = self.source, self.table
        others = [
            self.peer("duckdb_postgres_to_parquet", (*table, self.parquet), self.file_is_right),
            self.peer("dlt_postgres_to_parquet", (*table, self.out), self.file_is_right),
        ]
        return self.race("Postgres to Parquet", ours, others)

    def csv_to_parquet(self):
        ours = self.ours(self.csv, self.parquet, None, None, self.file_is_right)
        others = [
            self.peer(f"{peer}_csv_to_parquet", (self.csv, self.parquet), self.file_is_right)
            for peer in ("duckdb", "polars")
        ]
        if self.table == "small":
            others.append(Runner("import pyarrow", [sys.executable, "-c", "import pyarrow"]))
        return self.race("CSV to Parquet", ours, others)

    def ours(self, source, target, table, to_table, is_right):
        """The same copy through each interface."""
        flags = [*["--table", table] * bool(table), *["--to-table", to_table] * bool(to_table)]
        read, write = ({"table": name} if name else {} for name in (table, to_table))
        program = (
            f"import headrace as hr; (hr.read({str(source)!r}, **{read}) "
            f">> hr.write({str(target)!r}, **{write})).run(record=True)"
        )
        steps = [{"read": {"source": str(source), **read}}, {"write": {"to": str(target), **write}}]
        workflow = self.csv.with_name("copy.yaml")
        workflow.write_text(f"steps: {steps}")
        runners = [
            Runner("headrace copy", [HEADRACE, "copy", source, target, *flags], is_right),
            Runner("headrace run", [HEADRACE, "run", workflow], is_right),
            Runner("headrace in Python", [sys.executable, "-c", program], is_right),
        ]
        return runners if self.table in ("mixed", "small") else runners[:1]

    def peer(self, function, arguments, is_right):
        command = [self.peers_python, PEERS, function, *arguments]
        return Runner(function.partition("_")[0], command, is_right)

    def create_target(self):
        columns = (f"{name} {type}" for name, (type, _) in self.workload.columns.items())
        sql(self.target, f"CREATE TABLE copy ({', '.join(columns)})")

    def table_is_right(self, table="copy"):
        return sql(self.target, self.workload.checksum(table, True)) == self.table_checksum

    def file_is_right(self):
        return self.duckdb_checksum(f"read_parquet('{self.out}/**/*.parquet')") == self.csv_checksum

    @cached_property
    def table_checksum(self):
        return sql(self.source, self.workload.checksum(self.table, True))

    @cached_property
    def csv_checksum(self):
        return self.duckdb_checksum(f"read_csv('{self.csv}', all_varchar = true)")

    def duckdb_checksum(self, source):
        with duckdb.connect() as connection:
            connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            return connection.execute(self.workload.checksum(source, False)).fetchall()


COPIES = ["postgres_to_postgres", "csv_to_postgres", "postgres_to_parquet", "csv_to_parquet"]


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None
