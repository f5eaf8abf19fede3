"""Checksums that the database computes, so that rows which agree never leave it."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from headrace.replication.source import Side

_ROWS_PER_RANGE = 16
_MOST_RANGES = 65_536


def fingerprint(side: Side, columns: Sequence[str]) -> list[int]:
    """The number of rows, and a checksum of all their values in any order."""
    return list(_checksums(side, "0", columns).get(0, (0, 0, 0)))


def differing(
    source: Side, target: Side, key: Sequence[str], columns: Sequence[str], rows: int
) -> str | None:
    """A condition for the key ranges in which two like databases differ. None if they do not.

    The ranges are of the key's hash, so they are even in size and depend on no collation.
    """
    count = min(1 << (rows // _ROWS_PER_RANGE).bit_length(), _MOST_RANGES)
    range_of = f"({source.reader.row_hash(key or columns, source.sql)} & {count - 1})"
    with ThreadPoolExecutor(1) as beside:
        theirs = beside.submit(_checksums, target, range_of, columns)
        try:
            ours = _checksums(source, range_of, columns)
            unequal = {number for number, _ in ours.items() ^ theirs.result().items()}
        except BaseException:
            target.reader.cancel()
            raise
    if not unequal:
        return None
    return (
        f"{range_of} IN ({', '.join(map(str, unequal))})" if 2 * len(unequal) < count else "1 = 1"
    )


def _checksums(side: Side, range_of: str, columns: Sequence[str]) -> dict[int, tuple[int, ...]]:
    # In halves, so that no sum overflows. The limit keeps each hash from being computed twice.
    row_hash = side.reader.row_hash(columns, side.sql)
    hashes = f"SELECT {range_of} AS r, {row_hash} AS h {side.clauses()}"
    rows = side.reader.rows(
        "SELECT r, count(*), sum(h & 4294967295), sum(h >> 32) "
        f"FROM ({hashes} LIMIT {2**62} OFFSET 0) hashes GROUP BY r"
    )
    return {number: tuple(map(int, sums)) for number, *sums in rows}
