"""The races between MariaDB and Postgres."""

from contextlib import closing
from functools import partial
from pathlib import Path

import psycopg
import pymysql

from benchmarks.copying import HEADRACE, sql
from benchmarks.racing import Runner, race
from benchmarks.workloads import workloads
from tests.support import mariadb
from tests.support.programs import program

PEERS = Path(__file__).with_name("mysql_peers.py")

_IN_MYSQL = {
    "int2": "smallint",
    "int4": "int",
    "int8": "bigint",
    "uuid": "char(36)",
    "float8": "double",
    "bool": "tinyint(1)",
    "timestamptz": "timestamp(6) NULL",
    "jsonb": "json",
}
_AS_MYSQL_READS = {"bool": "{}::int", "timestamptz": "{}::timestamp"}
# Its own 128 MB is less than the table, so the disk would be raced.
SETTINGS = {"innodb_buffer_pool_size": "1G", "innodb_log_file_size": "1G", "local_infile": 1}


def races(server, folder: Path, peers_python, rows: int, rounds: int, shapes) -> list[bool]:
    results = []
    with mariadb.mariadb(
        character_set_server="utf8mb4", default_time_zone="+00:00", **SETTINGS
    ) as url:
        mariadb.sql(url, "CREATE USER bench IDENTIFIED BY 'bench'; GRANT ALL ON *.* TO bench")
        for workload in (workload for workload in workloads(rows) if workload.name in shapes):
            with closing(_Track(workload, server, url, folder, peers_python, rounds)) as track:
                results += [track.mysql_to_postgres(), track.postgres_to_mysql()]
    return results


class _Track:
    """One workload in both servers, and an empty database in each."""

    def __init__(self, workload, postgres, mysql, folder, peers_python, rounds):
        self.workload, self.table, self.peers_python = workload, workload.name, peers_python
        self.rounds = 1 if self.table == "tenfold" else rounds
        # dlt insists on passwords.
        self.postgres = postgres.replace("@", ":unused@")
        self.mysql, self.file = mysql.replace("root@", "bench:bench@"), folder / "rows.tsv"
        source = f"{self.postgres}/source"
        sql(source, workload.create())
        sql(source, f"VACUUM (FREEZE, ANALYZE) {self.table}")
        self.expected = self._checksum(source, self.table)
        values = (_AS_MYSQL_READS.get(t, "{}").format(n) for n, (t, _) in workload.columns.items())
        export = f"COPY (SELECT {', '.join(values)} FROM {self.table}) TO STDOUT"
        with (
            psycopg.connect(source) as db,
            db.cursor().copy(export) as rows,
            self.file.open("wb") as file,
        ):
            file.writelines(rows)
        mariadb.sql(self.mysql, "CREATE DATABASE source")
        self._create(f"source.{self.table}")
        mariadb.sql(self.mysql, self._load(f"source.{self.table}"))

    def close(self):
        self._reset()
        self.file.unlink()
        mariadb.sql(self.mysql, "DROP DATABASE source")
        sql(f"{self.postgres}/source", f"DROP TABLE {self.table}")

    def mysql_to_postgres(self):
        source, target = f"{self.mysql}/source", f"{self.postgres}/target"

        def is_right(table):
            return self._checksum(target, table) == self.expected

        runners = [
            self._ours("headrace copy", source, target, partial(is_right, "copy")),
            self._dlt("mysql_to_postgres", source, target, partial(is_right, "dlt.copy")),
        ]
        return self._race("MySQL to Postgres", runners)

    def postgres_to_mysql(self):
        source, target = f"{self.postgres}/source", f"{self.mysql}/target"
        is_right = partial(self._mysql_is_right, "target.copy")
        inserting = self._ours("headrace, no local_infile", source, target, is_right)
        inserting.before = partial(mariadb.sql, self.mysql, "SET GLOBAL local_infile = 0")
        port = self.mysql.rpartition(":")[2]
        client = [
            program("mariadb", "mariadb"),
            "--no-defaults",
            "-h127.0.0.1",
            f"-P{port}",
            "-uroot",
        ]
        load = [*client, "-e", self._load("target.copy")]
        runners = [
            self._ours("headrace copy", source, target, is_right),
            inserting,
            Runner("LOAD DATA from a file", load, is_right, partial(self._create, "target.copy")),
            self._dlt(
                "postgres_to_mysql", source, target, partial(self._mysql_is_right, "dlt.copy")
            ),
        ]
        return self._race("Postgres to MySQL", runners)

    def _race(self, title, runners):
        runners = runners[:1] if self.table == "tenfold" else runners
        title = f"{title}: {self.table}, {self.workload.rows:,} rows"
        return race(title, runners, self.rounds, self._reset)

    def _ours(self, name, source, target, is_right):
        command = [HEADRACE, "copy", source, target, "--table", self.table, "--to-table", "copy"]
        return Runner(name, command, is_right)

    def _dlt(self, function, source, target, is_right):
        command = [self.peers_python, PEERS, function, source, self.table, target]
        return Runner("dlt", command, is_right)

    def _reset(self):
        target = f"{self.postgres}/target"
        sql(target, "DROP TABLE IF EXISTS copy, back; DROP SCHEMA IF EXISTS dlt CASCADE")
        sql(target, "CHECKPOINT")
        mariadb.sql(
            self.mysql,
            "DROP DATABASE IF EXISTS dlt; DROP DATABASE IF EXISTS target; CREATE DATABASE target;"
            "SET GLOBAL local_infile = 1",
        )

    def _create(self, table):
        columns = (f"{n} {_IN_MYSQL.get(t, t)}" for n, (t, _) in self.workload.columns.items())
        mariadb.sql(self.mysql, f"CREATE TABLE {table} ({', '.join(columns)})")

    def _load(self, table):
        return f"LOAD DATA INFILE '{self.file}' INTO TABLE {table} CHARACTER SET utf8mb4"

    def _mysql_is_right(self, table):
        """Its rows are taken to Postgres as text, by the two drivers alone."""
        names, target = list(self.workload.columns), f"{self.postgres}/target"
        sql(target, f"CREATE TABLE back ({', '.join(f'{name} text' for name in names)})")
        with closing(mariadb.connect(self.mysql)) as mysql, psycopg.connect(target) as postgres:
            mysql.decoders.clear()
            cursor = mysql.cursor(pymysql.cursors.SSCursor)
            cursor.execute(f"SELECT {', '.join(names)} FROM {table}")
            with postgres.cursor().copy("COPY back FROM STDIN") as copy:
                for row in cursor:
                    copy.write_row(row)
        return self._checksum(target, "back") == self.expected

    def _checksum(self, url, table):
        """By way of text, since MySQL's booleans are numbers."""
        texts = ", ".join(f"{name}::text AS {name}" for name in self.workload.columns)
        return sql(url, self.workload.checksum(f"(SELECT {texts} FROM {table}) t", True))
