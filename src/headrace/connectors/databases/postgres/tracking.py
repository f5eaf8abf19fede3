"""Finds changed rows by `xmin`, the number of the transaction that wrote each.

A row whose transaction had not ended at the last snapshot has a number from that snapshot's oldest
open one upwards. That is blind to deletes, and to all that changes values without writing rows. So
a position holds only while the table's files and columns, and the server's life, are the same.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from headrace.connectors.databases.postgres.catalog import NAMED, name_arrays
from headrace.connectors.databases.postgres.connection import Connection
from headrace.connectors.databases.reader import Tracked
from headrace.connectors.databases.tables import TableName, literal

# `age` compares within half of the 32-bit circle. Positions are renewed long before that.
_OLDEST = 2**30
_RENEW_AFTER = 2**26
_MOST_NOTED = 50_000

_SNAPSHOT = """SELECT pg_export_snapshot(), pg_snapshot_xmin(s)::text::int8,
    pg_snapshot_xmax(s)::text::int8 FROM pg_current_snapshot() s"""
# Statistics are reset by crash recovery, which can undo commits without a restart.
_VERSIONS = f"""
    WITH spellings AS (SELECT concat(
        (SELECT string_agg(oid || enumlabel, ',' ORDER BY oid) FROM pg_enum),
        (SELECT string_agg(concat_ws(' ', attrelid, attnum, atttypid), ','
                           ORDER BY attrelid, attnum)
         FROM pg_attribute JOIN pg_class t ON t.oid = attrelid WHERE relkind = 'c')) AS custom)
    SELECT nspname, relname, relkind = 'r',
      CASE WHEN relkind IN ('r', 'p') AND stored AND has_table_privilege(c.oid, 'SELECT')
      THEN md5(concat_ws('/',
        extract(epoch FROM pg_postmaster_start_time()),
        extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()), files,
        (SELECT string_agg(concat_ws(' ', attnum, attname, atttypid, atttypmod,
                CASE WHEN atttypid >= 16384 THEN (SELECT md5(custom) FROM spellings) END),
            ',' ORDER BY attnum)
         FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0))) END
    FROM {NAMED},
    LATERAL (
        SELECT string_agg(p.oid || ' ' || p.relfilenode, ',' ORDER BY p.oid) AS files,
               bool_and(p.relkind <> 'f') AS stored
        FROM (SELECT c.oid
              UNION SELECT relid FROM pg_partition_tree(c.oid) WHERE c.relkind = 'p') tree
        JOIN pg_class p USING (oid)) parts
"""


@dataclass(frozen=True)
class Snapshot:
    name: str
    oldest_open: int
    next_unused: int
    tables: Mapping[TableName, tuple[bool, str | None]]
    """For each: whether it is a plain table, and its version if it has an `xmin` at all."""

    @staticmethod
    def taken(connection: Connection, tables: Sequence[TableName]) -> Snapshot:
        [(name, oldest_open, next_unused)] = connection.execute(_SNAPSHOT)
        return Snapshot(name, oldest_open, next_unused, versions(connection, tables))

    def is_plain(self, table: TableName) -> bool:
        return self.tables.get(table, (False, None))[0]

    def position(self, table: TableName) -> dict[str, Any] | None:
        _, version = self.tables.get(table, (False, None))
        position = {"version": version, "since": self.oldest_open, "until": self.next_unused}
        return None if version is None else position


def versions(connection: Connection, tables: Sequence[TableName]) -> dict[TableName, Any]:
    found = connection.execute(_VERSIONS, name_arrays(tables))
    return {TableName(*row[:2]): row[2:] for row in found}


def written_since(old: Any, new: Mapping[str, Any]) -> str | None:
    """The condition for the rows written between two positions, if there is one."""
    if not old or old.get("version") != new["version"] or old["until"] > new["until"]:
        return None
    if new["until"] - old["since"] >= _OLDEST:
        return None
    return f"age(xmin) BETWEEN 0 AND age('{old['since'] % 2**32}'::xid)"


def track(
    ask: Callable[[str], list[Any]], source: str, old: Any, new: Mapping[str, Any]
) -> Tracked:
    """Looks through the table once, and notes where the changed rows lie if they are few."""
    changed = written_since(old, new)
    found = f"SELECT ctid FROM {source} WHERE {changed or 'false'} LIMIT {_MOST_NOTED + 1}"
    [(rows, count, places)] = ask(
        f"SELECT (SELECT count(*) FROM {source}), count(*), array_agg(ctid)::text FROM ({found}) f"
    )
    if changed is None:
        return Tracked(new, rows, None)
    if count > _MOST_NOTED:
        return Tracked(new, rows, changed)
    changed = f"ctid = ANY ({literal(places or '{}')}::tid[]) AND {changed}"
    return Tracked(new, rows, changed, count, new["until"] - old["since"] > _RENEW_AFTER)
