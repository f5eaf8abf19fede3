"""Cuts a table into ranges of pages.

Under another snapshot a row may lie in another range. But a range that shows the same row versions
has the same rows, so a load that resumes can keep it.
"""

from functools import partial
from itertools import pairwise

from headrace.connectors.databases.postgres.connection import Connection
from headrace.connectors.databases.postgres.tracking import versions
from headrace.connectors.databases.tables import TableName, literal
from headrace.flow.context import Context
from headrace.table.spread import HERE, spread_of

WHOLE = "true"
PARTITION_PAGES = 32_768

# A range of a partitioned table is that range of each of its partitions.
_SIZES = """
    SELECT max(pages)::int8, sum(pages)::int8, sum(rows)::float8, max(size)
    FROM (SELECT {table}::regclass::oid UNION SELECT relid FROM pg_partition_tree({table})) t(oid)
    JOIN pg_class USING (oid), CAST(current_setting('block_size') AS int) size,
    CAST(pg_relation_size(oid) / size AS int8) pages,
    CAST(CASE relkind WHEN 'p' THEN 0 ELSE greatest(reltuples, 0) END AS float8) rows
"""


def cut(
    connection: Connection, table: TableName | None, context: Context
) -> tuple[list[str], float, Context]:
    """Each range as a condition, about how many rows there are, and the context to read them in."""
    if table is None:
        return [WHOLE], 0, context.but(spread=None)
    spread = spread_of(context)
    longest, total, rows, page_bytes, version = spread.agreed(
        "pages", partial(_measured, connection, table, is_stamped=spread is not HERE)
    )
    if version is None:
        return (
            _ranges(longest if longest == total else 0, PARTITION_PAGES),
            rows,
            context.but(spread=None),
        )
    wanted = (spread.part_bytes(total * page_bytes) or 0) // page_bytes
    # A power of two, so that the ranges stay as they are while the table grows a little.
    step = 1 << max(wanted * longest // max(total, 1), 1).bit_length() - 1
    ranges = _ranges(longest, step)

    def stamp(condition: str) -> object:
        each = "hashtextextended(xmin::text, tableoid::int8)"
        found = connection.execute(
            f"SELECT count(*), sum({each}) FROM {table.sql} WHERE {condition}"
        )
        return version, condition, found.fetchall()

    spread.cut(ranges, [wanted * page_bytes] * len(ranges), stamp)
    return ranges, rows, context


def _measured(
    connection: Connection, table: TableName, is_stamped: bool
) -> tuple[int, int, float, int, str | None]:
    name = literal(table.sql)
    [(longest, total, rows, page_bytes)] = connection.execute(_SIZES.format(table=name))
    [(has_heirs,)] = connection.execute(
        f"SELECT relhassubclass AND relkind <> 'p' FROM pg_class WHERE oid = {name}::regclass"
    )
    if has_heirs or connection.info.server_version < 14_00_00:
        return 0, 0, rows, page_bytes, None
    _, version = versions(connection, [table])[table] if is_stamped else (None, None)
    return longest, total, rows, page_bytes, version


def _ranges(pages: int, step: int) -> list[str]:
    starts = [f"'({page},0)'" for page in range(0, pages, step)]
    if len(starts) < 2:
        return [WHOLE]
    ranges = [f"ctid >= {start} AND ctid < {end}" for start, end in pairwise(starts)]
    return [*ranges, f"ctid >= {starts[-1]}"]
