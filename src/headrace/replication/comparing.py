"""Compares a source's table with its replica, in the databases as far as they can."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from headrace.connectors.replicas.replica import Replica, live
from headrace.flow.context import Context
from headrace.flow.names import find
from headrace.replication.checksums import differing
from headrace.replication.source import Side, SourceTable

if TYPE_CHECKING:
    from headrace.replication.difference import Difference


def compared(
    source: SourceTable,
    replica: Replica,
    columns: Sequence[str],
    rows: int,
    with_marked: bool,
    context: Context,
) -> "Difference | None":
    """On these columns. None if checksums show that nothing differs. `rows` is a rough count."""
    with replica.reading(source.name) as (reader, table):
        condition = "1 = 1" if with_marked else live(table)
        target = Side(reader, source.side.name, table.table.sql, condition)
        there = [column.name for column in table.columns]
        shared = [found for name in columns if (found := find(name, there))]
        narrowed: str | None = "1 = 1"
        is_alike = replica.dialect == source.side.reader.dialect
        if is_alike and shared == list(columns) and set(columns) <= set(source.untouched):
            narrowed = differing(source.side, target, source.key, columns, rows)
        if narrowed is None:
            return None
        from headrace.replication.difference import compare  # which loads DuckDB

        theirs = target.select(shared or there, narrowed)
        return compare(source.rows(narrowed, columns), theirs, source.key, context)
