"""Writes SQLite."""

import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from functools import partial
from operator import length_hint
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.databases import embedded
from headrace.connectors.databases.dialect import Bulk, Database, OneByOne, RefusedError
from headrace.connectors.databases.queries import bindable, statements
from headrace.connectors.databases.sqlite import hashing
from headrace.connectors.databases.sqlite.catalog import (
    MARK,
    definitions_of,
    describe,
    name_meant,
    table_names,
)
from headrace.connectors.databases.sqlite.types import (
    EXACT_DECIMAL,
    affinity,
    declared_for,
    type_of,
)
from headrace.connectors.databases.tables import (
    Column,
    Described,
    Index,
    TableName,
    definitions,
    name_list,
)
from headrace.flow.names import find
from headrace.table import arrays, types
from headrace.table.parse import lost, survive
from headrace.table.refusing import Refused, refuse
from headrace.table.render import render
from headrace.table.types import Type

_REFUSALS = (sqlite3.IntegrityError, sqlite3.DataError)
_LOOKS_NUMERIC = r"\s*[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?\s*"


class SqliteDatabase(Database):
    name = "SQLite"
    counter = "INTEGER PRIMARY KEY"
    # A table may declare ON CONFLICT IGNORE or REPLACE, which would drop rows unseen.
    insert = "INSERT OR ABORT INTO {table} ({columns})"
    update = "UPDATE OR ABORT"

    def __init__(
        self,
        connection: sqlite3.Connection,
        file: embedded.Written,
        patiently: Callable[[str], None],
    ) -> None:
        self._connection, self._file, self._patiently = connection, file, patiently
        self._users_columns: list[Column] = []

    def rows(self, sql: str) -> list[Any]:
        with _refusals():
            return self._connection.execute(sql).fetchall()

    def change(self, sql: str) -> int:
        with _refusals():
            return self._connection.execute(sql).rowcount

    def commit(self) -> None:
        self._patiently("COMMIT")
        self._file.is_committed = True

    def lock(self, table: str | TableName) -> TableName:
        names = table_names(self._connection)
        name = name_meant(table, names) if isinstance(table, str) else table.name
        return TableName("main", find(name, names, "table") or name)

    def holds(self, table: TableName) -> frozenset[str]:
        return frozenset([str(self._file.path)])

    def describe(self, table: TableName) -> Described | None:
        found = describe(self._connection, table)
        self._users_columns += found.columns if found and not found.ours else ()
        return found

    def exists(self, table: TableName) -> bool:
        return bool(self._objects(table, "type = 'table'"))

    def column_for(self, name: str, type: Type) -> Column:
        declared = declared_for(type)
        return Column(name, declared, type_of(declared))

    def carrier(self, column: Column, incoming: Type) -> Type:
        meant = column.type
        if meant.family == "null":
            return incoming
        # These are text here, and only in our own tables do we choose how they are written.
        is_as_spelled = column in self._users_columns and incoming.inferred
        if meant.family == "uuid" and is_as_spelled:
            return types.TEXT
        if pa.types.is_temporal(meant.arrow):
            if incoming.native == meant.native:
                return types.TEXT  # as it was spelled
            # Dates are text here, so any of them can be kept, with its zone and all its digits.
            if incoming.family == meant.family or meant.family + "tz" == incoming.family:
                return types.as_text(incoming) if is_as_spelled else incoming
        return (
            incoming
            if meant.meaning is types.Meaning.NUMERIC and incoming.family == "int64"
            else meant
        )

    def widenings(self, column: Column, incoming: Type) -> list[Column]:
        exact = Column(column.name, EXACT_DECIMAL, type_of(EXACT_DECIMAL))
        numbers = column.type.is_number and incoming.is_number
        return super().widenings(column, incoming) + [exact] * numbers

    def bulk(self, columns: Sequence[Column], carriers: Sequence[Type]) -> Bulk:
        pairs = zip(columns, carriers, strict=True)
        encoders = [partial(_values, affinity(column.declared), type) for column, type in pairs]
        send = partial(self._send, [column.name for column in columns])
        return Bulk(encoders, lambda values: list(zip(*values, strict=True)), send)

    def create(self, table: TableName, columns: Sequence[Column], key: Sequence[str]) -> None:
        parts = [definitions([replace(c, required=c.required or c.name in key)]) for c in columns]
        parts += [f"PRIMARY KEY ({name_list(key)})"] if key else []
        self.rows(f"CREATE TABLE {table.sql} ({', '.join(parts)} {MARK})")

    def has_triggers(self, table: TableName) -> bool:
        return bool(self._objects(table, "type = 'trigger'"))

    def one_by_one(self, table: TableName) -> OneByOne | None:
        # A statement that fails is undone, but for what a trigger did before its RAISE(FAIL).
        return None if self.has_triggers(table) else self._one_by_one

    def _one_by_one(
        self, statements: Callable[[str], Sequence[str]], numbers: Sequence[int]
    ) -> tuple[int, list[RefusedError]]:
        refusals: dict[int, RefusedError] = {}
        for statement in statements("?"):
            before = self._connection.total_changes
            left = [(number,) for number in numbers if number not in refusals]
            untried = iter(left)
            while length_hint(untried):
                try:
                    self._connection.executemany(statement, untried)
                except _REFUSALS as error:
                    (number,) = left[-1 - length_hint(untried)]
                    refusals[number] = _refusal(error, number - 1)
        return self._connection.total_changes - before, list(refusals.values())

    def create_index(self, table: TableName, index: Index) -> None:
        super().create_index(TableName(None, table.name), index)

    def script(self, sql: str, values: Mapping[str, Any]) -> list[Any]:
        rows = []
        for statement in statements(sql, sqlite3.complete_statement):
            rows = self._connection.execute(statement, bindable(values)).fetchall()
        return rows

    def add_key(self, table: TableName, key: Sequence[str]) -> None:
        """SQLite takes a key only in `create`."""

    def retype(self, table: TableName, old: Column, new: Column, keeps_values: bool = True) -> None:
        (create,) = self._objects(table, "type = 'table'")
        if table.schema == "temp":
            create = create.replace("CREATE TABLE", "CREATE TEMP TABLE", 1)
        # SQLite prints a float with 15 digits, and Python with as many as it needs.
        self._connection.create_function("exact_text", 1, _exact_text)
        cast = "{}"
        if not keeps_values:
            cast = "NULL"
        elif affinity(new.declared) == "TEXT":
            cast = "exact_text({})"
        elif new.type.family == "timestamp" and old.type.family == "date":
            cast = "{} || ' 00:00:00'"
        dependents = self._objects(table, "type IN ('index', 'trigger') AND sql IS NOT NULL")
        embedded.rebuild(self, table, old, new, create, dependents, cast)

    def row_handle(self, columns: Sequence[str]) -> tuple[str, str]:
        hashing.install(self._connection)
        return "_rowid_", hashing.row_hash(columns)

    def _send(self, names: Sequence[str], table: TableName, messages: Iterable[list[Any]]) -> int:
        into = self.insert.format(table=table.sql, columns=name_list(names))
        sent = taken = 0
        for rows in messages:
            unsent = iter(rows)
            try:
                with _refusals():
                    cursor = self._connection.executemany(
                        f"{into} VALUES ({', '.join('?' * len(names))})", unsent
                    )
            except RefusedError as error:
                error.row = sent + len(rows) - length_hint(unsent) - 1
                raise
            sent, taken = sent + len(rows), taken + cursor.rowcount
        return taken

    def _objects(self, table: TableName, condition: str) -> list[str]:
        return definitions_of(self._connection, table, condition)


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except _REFUSALS as error:
        raise _refusal(error) from None


def _refusal(error: Exception, row: int | None = None) -> RefusedError:
    column = re.fullmatch(r"(?:UNIQUE|NOT NULL) constraint failed: [^.]*\.([^,]*)", str(error))
    return RefusedError(str(error), row, column and column[1])


def _values(affinity: str, type: Type, array: pa.Array) -> list[Any]:
    """Python values that a column of this affinity stores unchanged."""
    values: list[Any]
    if type.family in ("boolean", "bytes", "null") or (
        type.family.startswith("int") and type.is_number
    ):
        values = array.to_pylist()
    elif type.is_number and affinity != "TEXT":
        values = _numbers(array)
    else:
        text = render(array)
        if affinity not in ("TEXT", "BLOB") and not pa.types.is_temporal(array.type):
            numeric = arrays.matches(text, _LOOKS_NUMERIC)
            changes = pc.and_not(numeric, arrays.matches(text, r"0|-?[1-9]\d{0,17}"))
            refuse(changes, "would be turned into a number")
        values = text.to_pylist()
    return values


def _numbers(array: pa.Array) -> list[Any]:
    if pa.types.is_floating(array.type):
        floats: list[Any] = array.to_pylist()
        # SQLite stores NaN as NULL, but leaves this text alone.
        return [v if v == v else "NaN" for v in floats] if arrays.some(pc.is_nan(array)) else floats
    text = render(array)
    whole = arrays.matches(text, r"-?\d{1,18}(?:\.0+)?")
    others = arrays.nulled(text, whole)
    doubles = others.cast(pa.float64())
    # A whole double is stored as an integer, and above 2^53 not the one that was meant.
    large = pc.and_(pc.greater(pc.abs(doubles), arrays.scalar(2**53)), pc.is_finite(doubles))
    if arrays.some(large) or not survive(others, doubles, shortest=True):
        changes = pc.or_kleene(large, lost(others, doubles, shortest=True))
        raise Refused(changes, "has more digits than SQLite keeps in a number")
    integers = pc.replace_substring_regex(text.filter(whole), r"\.0+$", "").cast(pa.int64())
    values = _numbers(doubles)
    for index, integer in zip(
        pc.indices_nonzero(whole).to_pylist(), integers.to_pylist(), strict=True
    ):
        values[index] = integer
    return values


def _exact_text(value: Any) -> Any:
    return format(Decimal(repr(value)), "f") if isinstance(value, float) else value
