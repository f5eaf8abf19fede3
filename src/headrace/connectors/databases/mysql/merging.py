"""Where MySQL needs other SQL to merge. A query there may name a temporary table only once."""

from collections.abc import Sequence
from functools import cached_property

import pyarrow as pa

from headrace.connectors.databases.dialect import ROW_NUMBER
from headrace.connectors.databases.merging import Merge
from headrace.connectors.databases.mysql.bulk import LackingError
from headrace.connectors.databases.tables import Column, Reference
from headrace.flow.names import quoted

TEMPORARY = [f"_headrace_{name}" for name in ("staging", "removals", "taken", "moved", "found")]


class MySqlMerge(Merge):
    @cached_property
    def both(self) -> str:
        """In a fixed order. By stale statistics the server would scan one for each of the other."""
        staging, table = f"{self.database.staging.sql} s", f"{self.table.sql} t"
        found = self.database.describe(self.table)
        if index := found and found.finds_by(self.key):
            return f"{staging} STRAIGHT_JOIN {table} FORCE INDEX ({quoted(index)})"
        return f"{table} STRAIGHT_JOIN {staging}"

    def drop_superseded(self) -> int:
        database, staging = self.database, self.database.staging.sql
        parts = [_sortable(column) for column in self.columns if column.name in self.key]
        copy = f"row_number() OVER (PARTITION BY {', '.join(parts)} ORDER BY {ROW_NUMBER} DESC)"
        copies = f"SELECT {ROW_NUMBER}, {copy} AS copy FROM {staging} s"
        for statement in self._finding(f"SELECT {ROW_NUMBER} FROM ({copies}) c WHERE copy > 1"):
            database.rows(statement)
        return database.change(
            f"DELETE s FROM _headrace_found f STRAIGHT_JOIN {staging} s FORCE INDEX (PRIMARY) "
            f"ON s.{ROW_NUMBER} = f.{ROW_NUMBER}"
        )

    def drop_absent(self, references: Sequence[Reference]) -> None:
        # Only staged rows are committed. With the table's rows locked, none gains a child, and
        # the new snapshot shows all that have one.
        self.database.rows("COMMIT")
        self.database.rows(f"SELECT count(*) FROM {self.table.sql} FOR UPDATE")
        super().drop_absent(references)

    def apply(self, condition: str) -> int:
        try:
            return super().apply(condition)
        except LackingError:
            # The server misses a column before it sees whether there is a row to insert.
            rows = f"SELECT 1 FROM {self.database.staging.sql} s"
            if self.database.rows(f"{rows} {self._new(condition)} LIMIT 1"):
                raise
            return 0

    def _reinsert(self, condition: str) -> list[str]:
        # It outlives a rollback.
        return ["DROP TEMPORARY TABLE IF EXISTS _headrace_moved", *super()._reinsert(condition)]

    def _setting(self, changes: Sequence[str]) -> str:
        return f"UPDATE {self.both} SET {', '.join(f't.{change}' for change in changes)}"

    def _insert_new(self, condition: str) -> list[str]:
        """An outer join could use only the target's index, and it may have none."""
        there = (
            f"SELECT DISTINCT s.{ROW_NUMBER} FROM {self.both} WHERE {self.same_key} AND {condition}"
        )
        return [*self._finding(there), self._insert(self._new(condition))]

    def _new(self, condition: str) -> str:
        if not self.updates:
            return f"WHERE {condition}"
        joined = "LEFT JOIN _headrace_found f FORCE INDEX (PRIMARY) "
        joined += f"ON f.{ROW_NUMBER} = s.{ROW_NUMBER}"
        return f"{joined} WHERE {condition} AND f.{ROW_NUMBER} IS NULL"

    def _finding(self, numbers: str) -> list[str]:
        return [
            "DROP TEMPORARY TABLE IF EXISTS _headrace_found",
            f"CREATE TEMPORARY TABLE _headrace_found (PRIMARY KEY ({ROW_NUMBER})) {numbers}",
        ]


def _sortable(column: Column) -> str:
    """Sorting looks only at the beginning of a long value, and by its collation."""
    name, is_string = quoted(column.name), column.type.arrow in (pa.string(), pa.binary())
    return f"UNHEX(SHA2({name}, 256))" if is_string else name
