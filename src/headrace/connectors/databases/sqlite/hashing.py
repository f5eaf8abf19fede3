"""A hash of a row, which SQLite has no function for."""

import marshal
import sqlite3
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

from headrace.connectors.databases.tables import name_list

_MOST_ARGUMENTS = 100


def install(connection: sqlite3.Connection) -> None:
    connection.create_function("headrace_hash", -1, _hash, deterministic=True)


def row_hash(columns: Sequence[str]) -> str:
    starts = range(0, len(columns), _MOST_ARGUMENTS)
    parts = [f"headrace_hash({name_list(columns[n : n + _MOST_ARGUMENTS])})" for n in starts]
    return parts[0] if len(parts) == 1 else f"headrace_hash({', '.join(parts)})"


def _hash(*values: Any) -> int:
    # Later versions of marshal write an object differently when it has other references.
    digest = blake2b(marshal.dumps(values, 2), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)
