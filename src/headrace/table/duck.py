"""DuckDB, locked down, and the way that its types leave it unchanged."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import duckdb
import pyarrow as pa

from headrace.table import types
from headrace.table.foreign import adopted_schema
from headrace.table.temporary import temporary_folder
from headrace.table.threads import WORKERS
from headrace.table.types import Type

SPILL_PREFIX = "headrace-spill-"
"""That of the temporary folder of a database whose memory is ours to limit."""
_SCRATCH_MEMORY = "200MB"
OFFLINE: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "python_enable_replacements": False,
}
# By default, hundreds of MB are kept after they are freed.
FRUGAL = (
    "SET write_buffer_row_group_count = 1; SET allocator_flush_threshold = '8MB';"
    "SET allocator_bulk_deallocation_flush_threshold = '16MB'"
)

_TEXT_WITH_MEANING = {"JSON": types.JSON, "UUID": types.UUID, "INTERVAL": types.INTERVAL}
_LONG_INTEGERS = {"hugeint", "uhugeint", "bignum"}
# Arrow would get these without their offset, as raw bits, or in a layout that few formats hold.
_ONLY_AS_TEXT = {"time with time zone", "bit", "union", "variant", "geometry", "bignum", "uhugeint"}


def sandbox() -> duckdb.DuckDBPyConnection:
    """A new connection that can reach no file, no network and no extension."""
    return _sandbox(os.getpid()).cursor()


@cache
def _sandbox(process: int) -> duckdb.DuckDBPyConnection:
    # One thread: a batch is too small to split, and rows must keep their order.
    connection = duckdb.connect(config={**OFFLINE, "enable_external_access": False, "threads": 1})
    connection.execute(
        "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL ieee_floating_point_ops = false;"
        "SET GLOBAL lock_configuration = true"
    )
    return connection


@contextmanager
def heeding_ctrl_c() -> Iterator[None]:
    """DuckDB swallows a KeyboardInterrupt that comes during a query, and raises this instead."""
    try:
        yield
    except RuntimeError as error:
        if error.args == ("Query interrupted",):
            raise KeyboardInterrupt from None
        raise


@contextmanager
def scratch() -> Iterator[duckdb.DuckDBPyConnection]:
    """A private database for work on all rows. What does not fit in memory goes to disk."""
    with temporary_folder(SPILL_PREFIX) as folder:
        config = {**OFFLINE, "memory_limit": _SCRATCH_MEMORY, "temp_directory": folder}
        with heeding_ctrl_c(), duckdb.connect(config=config | {"threads": WORKERS}) as connection:
            connection.execute(
                f"{FRUGAL}; SET enable_progress_bar = false; SET enable_external_access = false"
            )
            yield connection


def read_out(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    """After a query's first rows, its failure comes through Arrow, as only a message."""
    try:
        yield from reader
    except OSError as error:
        is_short = str(error).startswith("Out of Memory")
        raise (duckdb.OutOfMemoryException if is_short else duckdb.Error)(str(error)) from None


def exported(sql: str, type: Any, field: pa.Field) -> tuple[str, Type]:
    """The SQL that gets a value out of DuckDB whole, and its type then.

    `type` is DuckDB's, and `field` is what Arrow would get if left alone.
    """
    if str(type) in _TEXT_WITH_MEANING:
        return f"CAST({sql} AS VARCHAR)", _TEXT_WITH_MEANING[str(type)]
    if type.id in _LONG_INTEGERS:
        return f"CAST({sql} AS VARCHAR)", types.NUMERIC
    if type.id == "enum" or _holds_odd_type(type):
        return f"CAST({sql} AS VARCHAR)", types.TEXT
    found = Type.of(adopted_schema(pa.schema([field]))[0])
    if found.family == "timestamptz":
        found = replace(found, arrow=pa.timestamp(found.arrow.unit, "UTC"))
    return sql, found


def _holds_odd_type(type: Any) -> bool:
    if type.id in ("struct", "list", "array", "map"):
        return any(_holds_odd_type(child) for _, child in type.children if hasattr(child, "id"))
    return type.id in _ONLY_AS_TEXT


def complaint(error: Exception, *, with_hints: bool = False) -> str:
    """DuckDB's message without its prefix and its echo of our SQL."""
    first, *rest = str(error).split("\n")
    hints = [line for line in rest if with_hints and line.startswith(("Did you", "Candidate"))]
    return " ".join([first.split("Error: ", 1)[-1], *hints])
