"""A source and its replica, each with a reader that does not go through Headrace."""

from decimal import Decimal, InvalidOperation
from pathlib import Path

import pytest

from headrace.replication.steps import sync, verify
from tests.support.targets import File


class Pair:
    def __init__(self, source, target):
        self.source, self.target = source, target
        self.is_folder = isinstance(target, str)
        self.places = source.location, "replica" if self.is_folder else target.location
        self.options = {"format": target} if self.is_folder else {}
        self.sql = source.sql

    def sync(self, **options):
        """The tables' results by name."""
        synced = sync(*self.places, **self.options | options).run()
        return {table.table: table for table in synced.tables}

    def counts(self, table="t", **options):
        result = self.sync(**options)[table]
        return result.inserted, result.updated, result.deleted

    def verify(self, **options):
        return verify(*self.places, **self.options | options).run()

    def differences(self, **options):
        with pytest.raises(Exception, match="differs") as failure:
            self.verify(**options)
        return {table.table: table for table in failure.value.__cause__.result.tables}

    def replica(self, table="t"):
        if self.is_folder:
            return File(self.target, Path("replica") / f"{table}.{self.target}")
        return self.target.table(table)

    def assert_equal(self, table="t", **options):
        """By an independent reader, and then by verify."""
        assert values(self.replica(table)) == values(self.source.table(table))
        assert self.verify(**options).is_equal

    def state(self):
        if self.is_folder:
            return {path: path.stat().st_mtime_ns for path in Path("replica").rglob("*.*")}
        return self.target.sql("SELECT * FROM _headrace_state ORDER BY 1, 2, 3")


def values(target):
    return sorted(([_number(text) for text in row] for row in target.texts()), key=str)


def _number(text):
    try:
        return text and f"{Decimal(text).normalize():f}"
    except InvalidOperation:
        return text
