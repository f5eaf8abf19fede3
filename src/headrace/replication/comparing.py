"""Compares a source's table with its replica, in the databases as far as they can."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from headrace.connectors.databases.mirroring import DELETED_AT, ROW_HASH
from headrace.connectors.matching import paired
from headrace.connectors.replicas.replica import Replica, live
from headrace.flow.context import Context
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
        shared = [name for name in paired(columns, there).values() if name in there]
        narrowed: str | None = "1 = 1"
        is_alike = replica.dialect == source.side.reader.dialect
        if is_alike and shared == list(columns) and set(columns) <= set(source.untouched):
            narrowed = differing(source.side, target, source.key, columns, rows)
        if narrowed is None:
            return None
        from headrace.replication.difference import compare  # which loads DuckDB

        # Without a key, a row is known by the hash of all that it holds.
        whole = reader.row_hash([name for name in there if name != DELETED_AT], target.sql)
        handle = "" if source.key else f"{whole} AS {ROW_HASH}"
        theirs = target.select(shared or there, narrowed, handle)
        return compare(source.rows(narrowed, columns), theirs, source.key, context)
