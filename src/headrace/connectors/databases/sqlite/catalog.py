"""What SQLite's catalog says about a table."""

import re
from collections.abc import Collection, Sequence
from itertools import groupby
from sqlite3 import Connection

from headrace.connectors.databases.dialect import MADE_BY_US
from headrace.connectors.databases.sqlite.types import type_of
from headrace.connectors.databases.tables import (
    Column,
    Described,
    Index,
    Reference,
    TableName,
    name_list,
)
from headrace.flow.names import find, quoted

MARK = f"/* {MADE_BY_US} */"

_BEFORE_COLUMNS = re.compile(r'(?:"[^"]*"|\[[^\]]*\]|`[^`]*`|[^("\[`])*')


def table_names(connection: Connection) -> dict[str, bool]:
    """Each table and view, with whether it is a view. What a virtual table hides is left out."""
    rows = connection.execute(
        "SELECT name, type = 'view' FROM pragma_table_list "
        "WHERE schema = 'main' AND type <> 'shadow' AND name NOT GLOB 'sqlite_*' ORDER BY name"
    )
    return {name: bool(is_view) for name, is_view in rows}


def name_meant(given: str, names: Collection[str]) -> str:
    """There are no schemas, so a dot needs no quotes. It may have them, as `tables` gives them."""
    is_quoted = re.fullmatch(r'"(?:[^"]|"")+"', given) and given not in names
    return TableName.parse(given).name if is_quoted else given


def definitions_of(connection: Connection, table: TableName, condition: str) -> list[str]:
    """The SQL of the table's own objects that meet a condition."""
    master = f"SELECT sql FROM {table.schema}.sqlite_master WHERE tbl_name = ? COLLATE NOCASE"
    return [sql for (sql,) in connection.execute(f"{master} AND {condition}", [table.name])]


def describe(connection: Connection, table: TableName) -> Described | None:
    found = definitions_of(connection, table, "type IN ('table', 'view')")
    if not found:
        return None
    rows = connection.execute(
        "SELECT * FROM pragma_table_xinfo(?, ?) WHERE hidden <> 1", [table.name, table.schema]
    ).fetchall()
    key = [name for _, name in sorted((row[5], row[1]) for row in rows if row[5])]
    columns = [
        Column(name, type, type_of(type), bool(required), default, computed=bool(hidden))
        for _, name, type, required, default, _, hidden in rows
    ]
    references = _references(connection, table, [column.name for column in columns], key)
    is_view = found[0].upper().startswith("CREATE VIEW")
    indexes = _indexes(connection, table)
    return Described(table, columns, key, MARK in found[0], references, indexes, is_view)


def _references(
    connection: Connection, table: TableName, names: Sequence[str], key: Sequence[str]
) -> list[Reference]:
    rows = connection.execute(
        """SELECT m.name, f.id, f."from", f."to"
        FROM sqlite_master m, pragma_foreign_key_list(m.name) f
        WHERE m.type = 'table' AND m.sql LIKE '%REFERENCES%' AND f."table" = :name COLLATE NOCASE
        AND m.name <> :name ORDER BY m.name, f.id, f.seq""",
        {"name": table.name},
    )
    references = []
    for (child, _), group in groupby(rows, lambda row: row[:2]):
        own, parents = zip(*(row[2:] for row in group), strict=True)
        pointed = [find(name, names) or name for name in parents] if parents[0] else key
        references.append(Reference(quoted(child), own, pointed))
    return references


def _indexes(connection: Connection, table: TableName) -> list[Index]:
    indexes = []
    for name, unique, partial, sql in connection.execute(
        """SELECT l.name, "unique", partial, sql FROM pragma_index_list(?) l
        LEFT JOIN sqlite_master m ON m.name = l.name WHERE origin <> 'pk' ORDER BY l.name""",
        [table.name],
    ).fetchall():
        columns = [
            c for (c,) in connection.execute("SELECT name FROM pragma_index_info(?)", [name])
        ]
        # The index of a UNIQUE constraint has no SQL, and a name that only SQLite may give.
        body = _BEFORE_COLUMNS.sub("", sql, 1) if sql else f"({name_list(columns)})"
        plain = columns if all(columns) and not partial else []
        indexes.append(Index(name.removeprefix("sqlite_"), bool(unique), body, plain))
    return indexes
