"""What SQLAlchemy's reflection says about tables."""

import warnings
from dataclasses import replace
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from headrace.connectors.databases.dialect import MADE_BY_US, MARK
from headrace.connectors.databases.generic.types import InUtc, SqlType, is_in_utc, type_of
from headrace.connectors.databases.tables import Column, Described, Reference, References, TableName
from headrace.flow.names import find
from headrace.table import types
from headrace.table.types import Meaning, Native, Type

DIALECT = "sqlalchemy"

_SYSTEM_SCHEMAS = {"information_schema", "performance_schema", "mysql", "sys"}


class Catalog:
    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self._types: dict[str, SqlType] = {}

    def names(self, schema: str | None) -> dict[str, bool]:
        """Each table and view, with whether it is a view."""
        inspector = sa.inspect(self._connection)
        views = dict.fromkeys(inspector.get_view_names(schema), True)
        return dict.fromkeys(inspector.get_table_names(schema), False) | views

    def find(self, table: TableName) -> TableName | None:
        name = find(table.name, self.names(table.schema), "table")
        return None if name is None else replace(table, name=name)

    def describe(self, table: TableName) -> Described | None:
        is_view = self.names(table.schema).get(table.name)
        if is_view is None:
            return None
        inspector, place = sa.inspect(self._connection), (table.name, table.schema)
        with warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):  # unknown types
            columns = [self._reflected(found) for found in inspector.get_columns(*place)]
        key = [] if is_view else inspector.get_pk_constraint(*place)["constrained_columns"]
        has_comments = self._connection.dialect.supports_comments
        is_ours = has_comments and inspector.get_table_comment(*place)["text"] == MADE_BY_US
        references = References(lambda: self._references(table))
        return Described(table, columns, key, is_ours, references, (), is_view)

    def column(self, name: str, sql: SqlType, meaning: str | None = None) -> Column:
        """`meaning` is what a text column stands for, which its comment keeps."""
        is_known = not isinstance(sql, sa.types.NullType)
        declared = sql.compile(self._connection.dialect) if is_known else "an unknown type"
        type = type_of(sql) or types.TEXT
        if isinstance(sql, sa.String) and meaning in list(Meaning):
            declared, type = f"{declared} for {meaning}", Type(pa.string(), Meaning(meaning))
        self._types[declared] = sql
        return Column(name, declared, replace(type, native=Native(DIALECT, declared)))

    def spelled(self, table: TableName) -> str:
        return self._connection.dialect.identifier_preparer.format_table(clause(table))

    def sql_type(self, column: Column) -> SqlType:
        return self._types[column.declared]

    def _reflected(self, found: Any) -> Column:
        is_counted = bool(found.get("identity") or found.get("autoincrement") is True)
        before, _, meaning = (found.get("comment") or "").partition(MARK)
        return replace(
            self.column(found["name"], found["type"], None if before else meaning),
            required=not found["nullable"],
            default=found.get("default") or ("DEFAULT" if is_counted else None),
            computed="computed" in found,
            identity=is_counted,
        )

    def _references(self, table: TableName) -> list[Reference]:
        """From any schema, since one that cascades would empty its table."""
        inspector = sa.inspect(self._connection)
        usual, references = inspector.default_schema_name, []
        for schema in set(inspector.get_schema_names()) - _SYSTEM_SCHEMAS:
            for (_, child), keys in inspector.get_multi_foreign_keys(schema).items():
                for key in keys:
                    parent = key["referred_schema"] or usual, key["referred_table"]
                    if parent == (table.schema or usual, table.name) != (schema, child):
                        own, pointed = key["constrained_columns"], key["referred_columns"]
                        references.append(Reference(TableName(schema, child).sql, own, pointed))
        return references


def clause(table: TableName, *columns: str) -> sa.TableClause:
    return sa.table(table.name, *map(sa.column, columns), schema=table.schema)


def readable(column: Any, sql: SqlType) -> Any:
    """A driver would give JSON's numbers as floats, and a month as 30 days."""
    if type_of(sql) in (None, types.JSON):
        return sa.cast(column, sa.UnicodeText)
    if is_in_utc(sql):
        return sa.type_coerce(column, InUtc())
    # SQLAlchemy would round some floats into decimals.
    return sa.type_coerce(column, sa.Double() if isinstance(sql, sa.Float) else sql)
