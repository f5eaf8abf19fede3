"""Writes DuckDB."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.databases import embedded
from headrace.connectors.databases.dialect import ROW_NUMBER, Bulk, Database, RefusedError
from headrace.connectors.databases.duckdb.catalog import (
    DIALECT,
    describe,
    is_table,
    row_hash,
    type_of,
)
from headrace.connectors.databases.duckdb.connection import (
    Connection,
    lookup_name,
    table_names,
)
from headrace.connectors.databases.duckdb.constraints import constraints_of, located
from headrace.connectors.databases.duckdb.memory import Footprint
from headrace.connectors.databases.duckdb.merging import DuckDbMerge
from headrace.connectors.databases.queries import parameters_in, statements
from headrace.connectors.databases.tables import (
    Column,
    Constraint,
    Described,
    Index,
    TableName,
    definitions,
    literal,
    name_list,
)
from headrace.flow.errors import HeadraceError
from headrace.flow.names import find, quoted
from headrace.table import arrays
from headrace.table.duck import complaint, sandbox
from headrace.table.refusing import refuse
from headrace.table.types import Meaning, Type

_DECLARED = {
    "null": "VARCHAR",
    "numeric": "VARCHAR",
    **{name: name.upper() for name in ("json", "uuid", "interval", "date", "time", "timestamptz")},
    "timestamp": "TIMESTAMP",
}
# Each insert has a fixed cost, and DuckDB spreads a large one over its threads.
_INSERT_BYTES = 8 << 20


class DuckDbDatabase(Database):
    name = "DuckDB"
    merging = DuckDbMerge
    has_savepoints = False
    updates_faithfully = False  # it skips a value that compares equal, as 30 days does to 1 month

    def __init__(self, connection: Connection, file: embedded.Written) -> None:
        self._connection, self._file = connection, file
        self._fresh: set[TableName] = set()
        self._cleared: set[TableName] = set()
        self.footprint = Footprint(connection)

    def rows(self, sql: str) -> list[Any]:
        self.footprint.trim()
        with _refusals():
            return self._connection.execute(sql).fetchall()

    def change(self, sql: str) -> int:
        return int(self.rows(sql)[0][0])

    def commit(self) -> None:
        self.rows("COMMIT")
        self._file.is_committed = True

    def lock(self, table: str | TableName) -> TableName:
        tables = table_names(self._connection)
        found = find(lookup_name(str(table)), tables, "table")
        if found:
            return tables[found]
        name, [(catalog,)] = TableName.parse(str(table)), self.rows("SELECT current_database()")
        return TableName(name.schema or "main", name.name, catalog)

    def holds(self, table: TableName) -> frozenset[str]:
        return frozenset([str(self._file.path)])

    def describe(self, table: TableName) -> Described | None:
        return next(iter(describe(self._connection, table).values()), None)

    def exists(self, table: TableName) -> bool:
        return bool(self.rows(f"SELECT 1 FROM duckdb_tables() WHERE {is_table(table)}"))

    def script(self, sql: str, values: Mapping[str, Any]) -> list[Any]:
        rows = []
        for statement in statements(sql):
            own = {name: values[name] for name in parameters_in(statement)}
            result = self._connection.execute(statement, own or None)
            is_count = [column[0] for column in result.description or ()] == ["Count"]
            rows = [] if is_count else result.fetchall()
        return rows

    def column_for(self, name: str, type: Type) -> Column:
        declared = _declared_for(type)
        return Column(name, declared, type_of(declared))

    def carrier(self, column: Column, incoming: Type) -> Type:
        endless = (
            incoming.meaning and incoming.family == column.type.family and not incoming.is_number
        )
        if endless and column.declared in ("DATE", "TIME", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE"):
            return incoming
        # From text, DuckDB would round 3.7 into its long integers.
        return (
            replace(column.type, length=0)
            if column.type.meaning is Meaning.NUMERIC
            else column.type
        )

    def bulk(self, columns: Sequence[Column], carriers: Sequence[Type]) -> Bulk:
        names = [f"c{index}" for index in range(len(columns))]
        encoders = [_encoder(*pair) for pair in zip(columns, carriers, strict=True)]
        send = partial(self._send, columns)
        return Bulk(encoders, lambda values: pa.RecordBatch.from_arrays(list(values), names), send)

    def retype(self, table: TableName, old: Column, new: Column, keeps_values: bool = True) -> None:
        """ALTER refuses a key column, a table with an index, and rows added in this transaction."""
        [(create, comment)] = self.rows(
            f"SELECT sql, comment FROM duckdb_tables() WHERE {is_table(table)}"
        )
        after = [
            sql for (sql,) in self.rows(f"SELECT sql FROM duckdb_indexes() WHERE {is_table(table)}")
        ]
        after += [f"COMMENT ON TABLE {table.sql} IS {literal(comment)}"] if comment else []
        embedded.rebuild(self, table, old, new, create, after, "{}" if keeps_values else "NULL")

    def create_index(self, table: TableName, index: Index) -> None:
        """DuckDB cannot index a table with rows that this transaction deleted or updated."""
        if table not in self._fresh and (found := self.describe(table)):
            self.retype(table, found.columns[0], found.columns[0])
        super().create_index(table, index)

    def create(self, table: TableName, columns: Sequence[Column], key: Sequence[str]) -> None:
        super().create(table, columns, key)
        self._fresh.add(table)

    def row_handle(self, columns: Sequence[str]) -> tuple[str, str]:
        if find("rowid", columns):
            raise HeadraceError("its column rowid hides DuckDB's own, so its rows need a key")
        return "rowid", row_hash(columns)

    def constraints(self, table: TableName) -> Sequence[Constraint]:
        return constraints_of(self, table)

    def advance_counters(self, table: TableName, columns: Sequence[Column]) -> None:
        for column in columns:
            if column.type.is_exact_number and re.fullmatch(
                r"nextval\('.*'\)", column.default or ""
            ):
                name = (column.default or "")[9:-2].rpartition(".")[2].strip('"')
                [(largest,)] = self.rows(f"SELECT max({quoted(column.name)}) FROM {table.sql}")
                for (behind,) in self.rows(
                    f"SELECT {largest or 0} - coalesce(last_value, start_value - 1) FROM "
                    f"duckdb_sequences() WHERE sequence_name = {literal(name)} AND increment_by = 1"
                ):
                    self.rows(f"SELECT max({column.default}) FROM range({max(behind, 0)})")

    def clear(self, table: TableName) -> None:
        super().clear(table)
        self._cleared.add(table)

    def _send(self, columns: Sequence[Column], table: TableName, messages: Iterable[Any]) -> int:
        names, taken, messages = [column.name for column in columns], 0, iter(messages)
        is_new = table in self._fresh or table.schema == self.staging.schema
        may_refuse = not is_new and self.constraints(table)
        for first in messages:
            batches = deque([first, *islice(messages, _INSERT_BYTES // max(first.nbytes, 1 << 16))])
            self.footprint.add(batches)
            held = pa.Table.from_batches(batches) if may_refuse else None
            # As a stream that lets go of them, since the transaction keeps what was registered.
            stream = pa.RecordBatchReader.from_batches(first.schema, _drained(batches))
            self._connection.register("_headrace_rows", stream)
            try:
                taken += self.change(
                    f"INSERT INTO {table.sql} ({name_list(names)}) FROM _headrace_rows"
                )
            except RefusedError as error:
                if held is None:
                    raise
                self._stage_anew(table, columns, held, taken)
                raise located(error, self, table, columns) from None
        return taken

    def _stage_anew(
        self, table: TableName, columns: Sequence[Column], rows: pa.Table, before: int
    ) -> None:
        """A refusal has ended the transaction. This one is only for a look, and never commits."""
        self.rows("ROLLBACK; BEGIN")
        if table in self._cleared:
            self.clear(table)
        numbers = arrays.from_numpy(np.arange(len(rows)) + before + 1)
        self._connection.register("_headrace_rows", rows.append_column(ROW_NUMBER, numbers))
        staging = definitions([replace(column, required=False) for column in columns])
        self.rows(f"CREATE TEMP TABLE {self.staging.sql} ({staging}, {ROW_NUMBER} BIGINT)")
        self.rows(f"INSERT INTO {self.staging.sql} FROM _headrace_rows")


def _drained(batches: deque[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    while batches:
        yield batches.popleft()


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except (duckdb.ConstraintException, duckdb.ConversionException) as error:
        raise RefusedError(complaint(error)) from None


@lru_cache(maxsize=256)
def _declared_for(type: Type) -> str:
    with sandbox() as connection:
        if type.native and type.native.dialect == DIALECT:
            # Parsed and printed again, since the name may come from a file's metadata.
            with suppress(duckdb.Error):
                return str(connection.sqltype(type.native.name))
        is_nanoseconds = type.family == "timestamp" and getattr(type.arrow, "unit", "") == "ns"
        if type.family in _DECLARED and not is_nanoseconds:
            return str(connection.sqltype(_DECLARED[type.family]))
        sample = pa.Table.from_arrays([pa.nulls(0, type.arrow)], ["value"])
        return str(connection.from_arrow(sample).types[0]).replace('"NULL"', "VARCHAR")


def _encoder(column: Column, carrier: Type) -> Callable[[pa.Array], pa.Array]:
    """Text for another type is tried here, where a refusal can still name its row."""
    if carrier.arrow != pa.string() or column.declared == "VARCHAR":
        return lambda values: values

    def encode(text: pa.Array) -> pa.Array:
        if carrier.meaning is Meaning.INTERVAL:
            text = pc.replace_substring(text, "+", "")
        if carrier.meaning in (Meaning.DATE, Meaning.TIMESTAMP, Meaning.TIMESTAMPTZ):
            text = pc.replace_substring_regex(text, r"^(\d+-\d\d-\d\d)(.*) BC$", r"\1 (BC)\2")
        if carrier.meaning is Meaning.INTERVAL:
            refuse(pc.match_substring_regex(text, r"\.\d{7}"), "would be rounded")
        if carrier.meaning not in (Meaning.UUID, Meaning.JSON) and len(text):
            with sandbox() as connection:
                connection.register("sample", pa.Table.from_arrays([text], ["value"]))
                fails = f"value IS NOT NULL AND TRY(CAST(value AS {column.declared})) IS NULL"
                found = connection.sql(f"SELECT {fails} FROM sample").to_arrow_table()
            refuse(found.column(0).combine_chunks(), "is not a value of that type")
        return text

    return encode
