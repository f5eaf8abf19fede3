"""One target of each connector, with a reader that does not go through Headrace."""

import csv
import io
import json
import sqlite3
from contextlib import closing
from decimal import Decimal

import duckdb
import psycopg
import pyarrow.parquet as pq

import headrace as hr


def source_of(data):
    """A source step of CSV text, of rows, or a step as it is."""
    if isinstance(data, hr.Step):
        return data
    return hr.read(io.StringIO(data) if isinstance(data, str) else data)


def text_of(value):
    """A value as text, the same whichever format or driver gave it."""
    if value is None:
        return None
    if isinstance(value, float):
        value = Decimal(repr(value))
    return format(value, "f") if isinstance(value, Decimal) else str(value)


class Target:
    def __init__(self, kind, location, **options):
        self.kind, self.location, self.options = kind, str(location), options

    def sink(self, **options):
        return hr.write(self.location, **self.options | options)

    def source(self, **options):
        return hr.read(self.location, **self.options | options)

    def load(self, data, **options):
        return (source_of(data) >> self.sink(**options)).run()

    def read_back(self):
        return self.source().run().to_pylist()

    def texts(self):
        """The rows as tuples of text, sorted by their first column."""
        rows = [tuple(map(text_of, row.values())) for row in self.rows()]
        return sorted(rows, key=lambda row: (len(row[0] or ""), row[0] or ""))


class File(Target):
    def rows(self):
        if self.kind == "parquet":
            return pq.read_table(self.location).to_pylist()
        with open(self.location, newline="", encoding="utf-8") as file:  # noqa: PTH123
            if self.kind == "jsonl":
                rows = [json.loads(line, parse_float=Decimal) for line in file]
                names = dict.fromkeys(name for row in rows for name in row)
                return [{name: row.get(name) for name in names} for row in rows]
            return [{k: v or None for k, v in row.items()} for row in csv.DictReader(file)]


class Database(Target):
    def connect(self):
        if self.kind == "postgres":
            return psycopg.connect(self.location, autocommit=True)
        if self.kind == "sqlite":
            return sqlite3.connect(self.location, isolation_level=None)
        return duckdb.connect(self.location)

    def sql(self, *statements):
        """Run statements, and return the last one's rows."""
        with closing(self.connect()) as connection:
            for statement in statements:
                cursor = connection.execute(statement)
            self.names = [column[0] for column in cursor.description or ()]
            return cursor.fetchall() if self.names else []

    def rows(self):
        rows = self.sql(f"SELECT * FROM {self.options['table']}")
        return [dict(zip(self.names, row, strict=True)) for row in rows]

    def table(self, name):
        return Database(self.kind, self.location, table=name)
