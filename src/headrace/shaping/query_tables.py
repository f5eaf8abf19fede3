"""Gets rows into a query's DuckDB and out again without changing a value."""

import re
from collections.abc import Collection
from contextlib import closing
from functools import partial

import pyarrow as pa

from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, UsageError
from headrace.flow.names import first_repeat, quoted
from headrace.shaping.room import Room
from headrace.table import types
from headrace.table.batch import Batch
from headrace.table.expressions import as_own_type
from headrace.table.plan import Scan
from headrace.table.threads import prefetched
from headrace.table.transforms import with_column


def fill(room: Room, table: str, scan: Scan, query: str) -> set[str]:
    """Returns the columns of numbers too long for DuckDB, which pass as text if it names none."""
    known = types.types_of(scan.schema)
    if not known:
        raise HeadraceError(f"{table} is empty and has no columns, so it cannot be queried")
    if repeated := first_repeat(column.lower() for column in known):
        raise UsageError(f"SQL ignores case, so {table} cannot have {repeated!r} twice. Rename one")
    aliases = {column: f"c{index}" for index, column in enumerate(known)}
    passing, selected = set(), []
    for column, type in known.items():
        value = aliases[column]
        is_named = re.search(rf"(?i)(?<!\w){re.escape(column)}(?!\w)", query)
        if type.meaning is types.Meaning.NUMERIC and not is_named:
            passing.add(column)
        elif type.family == "null":
            value = "NULL::VARCHAR"
        else:
            value = as_own_type(value, column, type)
        selected.append(f"{value} AS {quoted(column)}")

    def select(batch: Batch) -> str:
        columns = [batch.checked(column, _in_microseconds) for column in known]
        room.db.register("_batch", pa.Table.from_arrays(columns, list(aliases.values())))
        return f"SELECT {', '.join(selected)} FROM _batch"

    room.execute(f"CREATE OR REPLACE TABLE {quoted(table)} AS {select(Batch.empty(scan.schema))}")
    with closing(prefetched(scan.batches(), scan.interrupt)) as batches:
        for batch in batches:
            room.execute(f"INSERT INTO {quoted(table)} {select(batch)}")
    return passing


def _in_microseconds(values: pa.Array) -> pa.Array:
    if "duration[ns]" not in str(values.type):
        return values
    try:
        return values.cast(pa.duration("us"))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise ValueError("counts nanoseconds, which SQL would drop. Cast it to text") from None


def with_long_numbers(scan: Scan, columns: Collection[str], context: Context) -> Scan:
    for name, type in types.types_of(scan.schema).items():
        if name in columns and type.bare == types.TEXT:
            make = partial(Batch.converted, name=name, source=types.TEXT, target=types.NUMERIC)
            scan = with_column(scan, name, types.NUMERIC, make, context)
    return scan
