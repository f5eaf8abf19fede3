"""What DuckDB's catalog says about tables."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import pyarrow as pa

from headrace.connectors.databases.dialect import MADE_BY_US
from headrace.connectors.databases.duckdb.connection import Connection
from headrace.connectors.databases.tables import (
    Column,
    Described,
    Index,
    Reference,
    TableName,
    literal,
    name_list,
)
from headrace.flow.names import quoted
from headrace.table.duck import exported, sandbox
from headrace.table.types import Native, Type

DIALECT = "duckdb"

_BEFORE_COLUMNS = re.compile(r'(?:"[^"]*"|[^("])*')


def is_table(table: TableName) -> str:
    """The condition for its rows in a catalog function."""
    if table.schema == "temp":
        return f"table_name = {literal(table.name)} AND database_name = 'temp'"
    return (
        f"table_name = {literal(table.name)} AND schema_name = {literal(table.schema or 'main')} "
        "AND database_name = current_database()"
    )


def row_hash(columns: Sequence[str]) -> str:
    texts = ", ".join(f"CAST({quoted(name)} AS VARCHAR)" for name in columns)
    return f"CAST(md5_number(to_json([{texts}])) >> 65 AS BIGINT)"


def describe(connection: Connection, only: TableName | None = None) -> dict[TableName, Described]:
    """One table or all of them. Each catalog function costs the same either way."""
    condition = is_table(only) if only else "database_name = current_database()"

    def fetch(source: str, columns: str, order: str = "1") -> dict[TableName, list[Any]]:
        found = defaultdict(list)
        for schema, name, catalog, *row in connection.execute(
            f"SELECT schema_name, table_name, database_name, {columns} "
            f"FROM {source} WHERE {condition} ORDER BY {order}"
        ).fetchall():
            found[TableName(schema, name, catalog)].append(row)
        return found

    columns = fetch(
        "duckdb_columns()", "column_name, data_type, is_nullable, column_default", "column_index"
    )
    if not columns:
        return {}
    tables = fetch("duckdb_tables()", "comment, sql")
    constraints = fetch(
        "duckdb_constraints()", "constraint_type, constraint_name, constraint_column_names"
    )
    indexes = fetch("duckdb_indexes()", "index_name, is_unique, sql", "index_name")
    references = fetch(
        """(SELECT * REPLACE (referenced_table AS table_name), table_name AS child
        FROM duckdb_constraints() WHERE referenced_table <> table_name)""",
        "child, constraint_column_names, referenced_column_names",
    )
    described = {}
    for table, rows in columns.items():
        [(comment, create)] = tables.get(table, [(None, "")])
        described[table] = Described(
            table,
            [
                Column(
                    name, type, type_of(type), not nullable, default, _computed(name, type, create)
                )
                for name, type, nullable, default in rows
            ],
            next((names for kind, _, names in constraints[table] if kind == "PRIMARY KEY"), []),
            comment == MADE_BY_US,
            [
                Reference(replace(table, name=child).sql, *ends)
                for child, *ends in references[table]
            ],
            [
                Index(n, True, f"({name_list(on)})", on)
                for kind, n, on in constraints[table]
                if kind == "UNIQUE"
            ]
            + [Index(n, unique, _body(sql)) for n, unique, sql in indexes[table]],
            is_view=not create,
        )
    return described


@lru_cache(maxsize=256)
def type_of(declared: str) -> Type:
    with sandbox() as connection:
        sample = connection.sql(f"SELECT CAST(NULL AS {declared}) AS value LIMIT 0")
        _, type = exported("value", sample.types[0], sample.to_arrow_table().schema[0])
        if sample.types[0].id == "array":
            type = Type(pa.list_(type.arrow.value_field))
    return replace(type, native=Native(DIALECT, declared))


def _body(create_index: str) -> str:
    return _BEFORE_COLUMNS.sub("", create_index, 1).rstrip(";")


def _computed(name: str, type: str, create: str) -> bool:
    """The catalog tells a generated column from one with a default only in the table's SQL."""
    return any(
        f"{before}{spelled} {type} GENERATED ALWAYS" in create
        for before in ("(", ", ")
        for spelled in (name, quoted(name))
    )
