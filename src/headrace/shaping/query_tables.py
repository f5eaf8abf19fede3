"""Gets rows into a query's DuckDB and out again without changing a value."""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import closing
from functools import partial

import duckdb
import pyarrow as pa

from headrace.connectors.databases.duckdb import source
from headrace.connectors.databases.reader import QueryOptions, Selection
from headrace.connectors.location import Location
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, UsageError
from headrace.flow.names import first_repeat, quoted
from headrace.table import types
from headrace.table.batch import Batch
from headrace.table.duck import complaint
from headrace.table.expressions import as_own_type
from headrace.table.plan import Scan, Table, guessing_first
from headrace.table.room import Room
from headrace.table.spool import Spooled
from headrace.table.syntax import walk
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
    passing, selected = set(), {}
    for column, type in known.items():
        value = aliases[column]
        is_named = re.search(rf"(?i)(?<!\w){re.escape(column)}(?!\w)", query)
        if type.meaning is types.Meaning.NUMERIC and not is_named:
            passing.add(column)
        elif type.family == "null":
            value = "NULL::VARCHAR"
        else:
            value = as_own_type(value, column, type)
        selected[column] = f"{value} AS {quoted(column)}"

    def select(batch: Batch, names: Collection[str]) -> str:
        columns = {aliases[name]: batch.checked(name, _in_microseconds) for name in names}
        room.db.register("_batch", pa.Table.from_arrays(list(columns.values()), list(columns)))
        return f"SELECT {', '.join(selected[name] for name in names)} FROM _batch"

    empty = select(Batch.empty(scan.schema), known)
    room.execute(f"CREATE OR REPLACE TABLE {quoted(table)} AS {empty}")
    used = _used(room, table, list(known), query)
    with closing(prefetched(scan.batches(), scan.interrupt)) as batches:
        for batch in batches:
            room.execute(f"INSERT INTO {quoted(table)} BY NAME {select(batch, used)}")
    return passing


def _used(room: Room, table: str, columns: list[str], query: str) -> list[str]:
    """The columns that the query reads, or all if DuckDB cannot plan it yet. At least one."""
    [(text,)] = room.db.execute("SELECT json_serialize_plan(?)", [query]).fetchall()
    if (plan := json.loads(text))["error"]:
        return columns
    indexes = {
        column["index"]
        for read in walk(plan, "function_data")
        if (read["function_data"] or {}).get("table") == table
        for column in read["column_indexes"]
    }
    return [name for index, name in enumerate(columns) if index in indexes] or columns[:1]


def _in_microseconds(values: pa.Array) -> pa.Array:
    if "duration[ns]" not in str(values.type):
        return values
    try:
        return values.cast(pa.duration("us"))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise ValueError("counts nanoseconds, which SQL would drop. Cast it to text") from None


def result(room: Room, query: str, values: Mapping[str, object], context: Context) -> Table:
    """In a spool, since a query that runs out of memory starts over, even after its first rows."""
    options = QueryOptions(query=query)
    selection = Selection(Location.of("the query"), options, values, name="the result")

    def spooled(final: bool) -> Table:
        try:
            with source.scan(room.db, selection, context, final) as scan:
                return Spooled.of(scan)
        except HeadraceError as error:
            raise error.__cause__ if isinstance(error.__cause__, duckdb.Error) else error from None

    room.end_filling()
    try:
        return room.retried(lambda: guessing_first(spooled))
    except duckdb.Error as error:
        context.checkpoint()
        raise HeadraceError(complaint(error, with_hints=True)) from None


def with_long_numbers(scan: Scan, columns: Collection[str], context: Context) -> Scan:
    for name, type in types.types_of(scan.schema).items():
        if name in columns and type.bare == types.TEXT:
            make = partial(Batch.converted, name=name, source=types.TEXT, target=types.NUMERIC)
            scan = with_column(scan, name, types.NUMERIC, make, context)
    return scan
