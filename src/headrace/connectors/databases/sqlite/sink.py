"""Writes SQLite."""

import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from functools import partial
from itertools import groupby
from operator import length_hint
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.databases import embedded
from headrace.connectors.databases.dialect import (
    MADE_BY_US,
    Bulk,
    Column,
    Database,
    Reference,
    RefusedError,
    TableName,
    Target,
    definitions,
    literal,
    name_list,
)
from headrace.connectors.databases.sqlite.types import (
    EXACT_DECIMAL,
    affinity,
    declared_for,
    type_of,
)
from headrace.flow.errors import HeadraceError
from headrace.flow.names import find, quoted
from headrace.table import arrays, types
from headrace.table.parse import survive
from headrace.table.render import render
from headrace.table.types import Type

_MARK = f"/* {MADE_BY_US} */"
_LOOKS_NUMERIC = r"\s*[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?\s*"


def table_names(connection: sqlite3.Connection) -> list[str]:
    kinds = "type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
    return [name for (name,) in connection.execute(f"SELECT name FROM sqlite_master WHERE {kinds}")]


class SqliteDatabase(Database):
    name = "SQLite"
    counter = "INTEGER PRIMARY KEY"
    # A table may declare ON CONFLICT IGNORE or REPLACE, which would drop rows unseen.
    insert = "INSERT OR ABORT INTO {table} ({columns})"
    update = "UPDATE OR ABORT"

    def __init__(
        self, connection: sqlite3.Connection, path: Path, patiently: Callable[[str], None]
    ) -> None:
        self._connection, self._path, self._patiently = connection, path, patiently

    def rows(self, sql: str) -> list[Any]:
        with _refusals():
            return self._connection.execute(sql).fetchall()

    def change(self, sql: str) -> int:
        with _refusals():
            return self._connection.execute(sql).rowcount

    def commit(self) -> None:
        self._patiently("COMMIT")

    def lock(self, table: str) -> TableName:
        return TableName("main", find(table, table_names(self._connection), "table") or table)

    def holds(self, table: TableName) -> frozenset[str]:
        return frozenset([str(self._path)])

    def describe(self, table: TableName) -> Target | None:
        found = self._objects(table, "type IN ('table', 'view')")
        if not found:
            return None
        if found[0].upper().startswith("CREATE VIEW"):
            raise HeadraceError(f"{table.name} is a view, not a table")
        rows = self.rows(f"PRAGMA {table.schema}.table_xinfo({literal(table.name)})")
        key = [name for _, name in sorted((row[5], row[1]) for row in rows if row[5])]
        columns = [
            Column(name, type, type_of(type), bool(required), default, computed=bool(hidden))
            for _, name, type, required, default, _, hidden in rows
        ]
        return Target(columns, key, _MARK in found[0], self._references(table, key))

    def column_for(self, name: str, type: Type) -> Column:
        declared = declared_for(type)
        return Column(name, declared, type_of(declared))

    def carrier(self, column: Column, incoming: Type) -> Type:
        meant = column.type
        if meant.family == "null":
            return incoming
        if pa.types.is_temporal(meant.arrow):
            if incoming.native == meant.native:
                return types.TEXT  # as it was spelled
            # Dates are text here, so any of them can be kept, with its zone and all its digits.
            if incoming.family == meant.family or meant.family + "tz" == incoming.family:
                return incoming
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
        parts = [definitions([column]) + " NOT NULL" * (column.name in key) for column in columns]
        parts += [f"PRIMARY KEY ({name_list(key)})"] if key else []
        self.rows(f"CREATE TABLE {table.sql} ({', '.join(parts)} {_MARK})")

    def has_triggers(self, table: TableName) -> bool:
        return bool(self._objects(table, "type = 'trigger'"))

    def add_key(self, table: TableName, key: Sequence[str]) -> None:
        """SQLite takes a key only in `create`."""

    def retype(self, table: TableName, old: Column, new: Column) -> None:
        (create,) = self._objects(table, "type = 'table'")
        if table.schema == "temp":
            create = create.replace("CREATE TABLE", "CREATE TEMP TABLE", 1)
        # SQLite prints a float with 15 digits, and Python with as many as it needs.
        self._connection.create_function("exact_text", 1, _exact_text)
        cast = "{}"
        if affinity(new.declared) == "TEXT":
            cast = "exact_text({})"
        elif new.type.family == "timestamp" and old.type.family == "date":
            cast = "{} || ' 00:00:00'"
        dependents = self._objects(table, "type IN ('index', 'trigger') AND sql IS NOT NULL")
        embedded.rebuild(self, table, old, new, create, dependents, cast)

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
        master = f"SELECT sql FROM {table.schema}.sqlite_master"
        named = f"tbl_name = {literal(table.name)} COLLATE NOCASE"
        return [sql for (sql,) in self.rows(f"{master} WHERE {named} AND {condition}")]

    def _references(self, table: TableName, key: Sequence[str]) -> list[Reference]:
        rows = self.rows(
            'SELECT m.name, f.id, f."from", f."to" FROM sqlite_master m, '
            "pragma_foreign_key_list(m.name) f "
            f"WHERE m.type = 'table' AND f.\"table\" = {literal(table.name)} COLLATE NOCASE "
            f"AND m.name <> {literal(table.name)} ORDER BY m.name, f.id, f.seq"
        )
        names = [row[1] for row in self.rows(f"PRAGMA main.table_info({literal(table.name)})")]
        references = []
        for (child, _), group in groupby(rows, lambda row: row[:2]):
            own, parents = zip(*(row[2:] for row in group), strict=True)
            pointed = [find(name, names) or name for name in parents] if parents[0] else key
            references.append(Reference(quoted(child), own, pointed))
        return references


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except (sqlite3.IntegrityError, sqlite3.DataError) as error:
        column = re.fullmatch(r"(?:UNIQUE|NOT NULL) constraint failed: [^.]*\.([^,]*)", str(error))
        raise RefusedError(str(error), column=column and column[1]) from None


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
            odd = text.filter(arrays.matches(text, _LOOKS_NUMERIC))
            if not arrays.every(arrays.matches(odd, r"0|-?[1-9]\d{0,17}")):
                raise ValueError("would be turned into a number")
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
        raise ValueError("has more digits than SQLite keeps in a number")
    integers = pc.replace_substring_regex(text.filter(whole), r"\.0+$", "").cast(pa.int64())
    values = _numbers(doubles)
    for index, integer in zip(
        pc.indices_nonzero(whole).to_pylist(), integers.to_pylist(), strict=True
    ):
        values[index] = integer
    return values


def _exact_text(value: Any) -> Any:
    return format(Decimal(repr(value)), "f") if isinstance(value, float) else value
