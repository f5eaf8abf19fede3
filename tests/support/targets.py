"""One target of each connector, with a reader that does not go through Headrace."""

import csv
import json
import sqlite3
from decimal import Decimal

import duckdb
import psycopg
import pyarrow.parquet as pq

from headrace.testing import Abilities, Dialect, SqlTarget, Target

ABILITIES = {
    "csv": Abilities(type_bytes=False),
    "jsonl": Abilities(type_bytes=False),
    "postgres": Abilities(hold_nul=False, hold_nanoseconds=False),
    "sqlite": Abilities(tell_case=False),
    "duckdb": Abilities(tell_case=False),
}
DIALECTS = {
    "postgres": Dialect(),
    "sqlite": Dialect(identity="INTEGER PRIMARY KEY", local_keeps_zone=True),
    "duckdb": Dialect(
        cascade="",
        identity="int DEFAULT nextval('ids')",
        before_identity=("CREATE SEQUENCE ids",),
        computed="VIRTUAL",
        names_refused_row=False,
    ),
}


class File(Target):
    def __init__(self, kind, location, **options):
        super().__init__(location, ABILITIES.get(kind), **options)
        self.kind = kind

    def rows(self):
        if self.kind == "parquet":
            return pq.read_table(self.location).to_pylist()
        with open(self.location, newline="", encoding="utf-8") as file:  # noqa: PTH123
            if self.kind == "jsonl":
                rows = [json.loads(line, parse_float=Decimal) for line in file]
                names = dict.fromkeys(name for row in rows for name in row)
                return [{name: row.get(name) for name in names} for row in rows]
            return [{k: v or None for k, v in row.items()} for row in csv.DictReader(file)]


class Database(SqlTarget):
    def __init__(self, kind, location, **options):
        super().__init__(location, ABILITIES.get(kind), **options)
        self.kind, self.dialect = kind, DIALECTS.get(kind, self.dialect)

    def connect(self):
        if self.kind == "postgres":
            return psycopg.connect(self.location, autocommit=True)
        if self.kind == "sqlite":
            return sqlite3.connect(self.location, isolation_level=None)
        return duckdb.connect(self.location)

    def table(self, name):
        return type(self)(self.kind, self.location, table=name)
