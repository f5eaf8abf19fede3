"""What `information_schema` says about tables."""

import re
from functools import partial
from itertools import groupby
from typing import Any

from headrace.connectors.databases.dialect import MADE_BY_US, MARK
from headrace.connectors.databases.mysql.connection import Session
from headrace.connectors.databases.mysql.types import type_of
from headrace.connectors.databases.tables import (
    Column,
    Described,
    Index,
    Reference,
    References,
    TableName,
)
from headrace.flow.names import quoted

DRAFT = "_headrace_draft_"
"""Begins the name of a table that a load is still making."""


def table_names(session: Session, schema: str) -> dict[str, bool]:
    """Each table and view, with whether it is a view."""
    rows = session.rows(
        "SELECT table_name, table_type LIKE '%VIEW' FROM information_schema.tables "
        f"WHERE table_schema = {session.literal(schema)} "
        "AND table_type NOT IN ('SEQUENCE', 'TEMPORARY')"
    )
    return {name: bool(is_view) for name, is_view in sorted(rows)}


def exists(session: Session, table: TableName) -> bool:
    return bool(_about(session, table, "1", "tables"))


def is_spelled_so(session: Session, table: TableName) -> bool:
    return _about(session, table, "table_name", "tables") == [(table.name,)]


def columns_of(session: Session, table: TableName) -> list[Column]:
    facts = "column_name, column_type, collation_name, column_comment, is_nullable, column_default"
    rows = _about(session, table, f"{facts}, extra", "columns", "ORDER BY ordinal_position")
    # MariaDB's JSON is a LONGTEXT that is checked.
    may_be_json = session.is_mariadb and any(
        row[1:3] == ("longtext", "utf8mb4_bin") for row in rows
    )
    checks = _about(session, table, "check_clause", "check_constraints") if may_be_json else []
    json = {_checked_as_json(clause) for (clause,) in checks}
    columns = []
    for name, declared, collation, comment, nullable, default, extra in rows:
        declared = re.sub(r" /\*[^']*\*/$", "", declared)  # notes on how it is stored
        declared = "json" if name in json else declared + f" COLLATE {collation}" * bool(collation)
        if re.fullmatch(rf"{MARK}\w+", comment):
            declared += f" COMMENT '{comment}'"
        is_counted = "auto_increment" in extra
        has_default = is_counted or default not in (None, "NULL" if session.is_mariadb else None)
        columns.append(
            Column(
                name,
                declared,
                type_of(declared),
                required=nullable == "NO",
                default="DEFAULT" if has_default else None,
                computed=bool(re.search("(VIRTUAL|STORED) GENERATED", extra)),
                identity=is_counted,
            )
        )
    return columns


def describe(session: Session, table: TableName) -> Described | None:
    found = _about(session, table, "table_type LIKE '%VIEW', table_comment", "tables")
    if not found:
        return None
    [(is_view, comment)] = found
    indexes = _indexes(session, table)
    key = indexes.pop("PRIMARY").columns if "PRIMARY" in indexes else []
    references = References(partial(_references, session, table))
    columns, is_ours = columns_of(session, table), comment == MADE_BY_US
    return Described(table, columns, key, is_ours, references, [*indexes.values()], bool(is_view))


def rows_in(session: Session, table: TableName) -> int:
    """About how many."""
    return int(_about(session, table, "coalesce(table_rows, 0)", "tables")[0][0])


def engine_without_transactions(session: Session, table: TableName) -> str | None:
    able = "SELECT engine FROM information_schema.engines WHERE transactions = 'YES'"
    found = _about(session, table, "engine", "tables", f"AND engine NOT IN ({able})")
    return found[0][0] if found else None


def has_triggers(session: Session, table: TableName) -> bool:
    own = _is(session, table, "event_object_schema", "event_object_table")
    return bool(session.rows(f"SELECT 1 FROM information_schema.triggers WHERE {own}"))


def has_foreign_keys(session: Session, table: TableName) -> bool:
    foreign = "AND referenced_table_name IS NOT NULL"
    return bool(_about(session, table, "1", "key_column_usage", foreign))


def _about(session: Session, table: TableName, what: str, view: str, more: str = "") -> list[Any]:
    schema = "constraint_schema" if view == "check_constraints" else "table_schema"
    own = _is(session, table, schema, "table_name")
    return session.rows(f"SELECT {what} FROM information_schema.{view} WHERE {own} {more}")


def _is(session: Session, table: TableName, schema: str, name: str) -> str:
    named = session.literal(table.schema or session.database), session.literal(table.name)
    return f"{schema} = {named[0]} AND {name} = {named[1]}"


def _checked_as_json(clause: str) -> str | None:
    found = re.fullmatch(r"json_valid\(([`\"])(.*)\1\)", clause)
    return found and found[2].replace(2 * found[1], found[1])


def _indexes(session: Session, table: TableName) -> dict[str, Index]:
    """Those on expressions, words and shapes are left out."""
    facts = "index_name, non_unique, index_type, column_name, sub_part, collation"
    rows = _about(session, table, facts, "statistics", "ORDER BY index_name, seq_in_index")
    indexes = {}
    for (name, repeats, kind), group in groupby(rows, lambda row: row[:3]):
        parts = [row[3:] for row in group]
        if kind in ("BTREE", "HASH") and all(column for column, _, _ in parts):
            body = ", ".join(
                quoted(column) + f"({prefix})" * bool(prefix) + " DESC" * (order == "D")
                for column, prefix, order in parts
            )
            indexes[name] = Index(name, not int(repeats), f"({body})", [p[0] for p in parts])
    return indexes


def _references(session: Session, table: TableName) -> list[Reference]:
    rows = session.rows(
        "SELECT table_schema, table_name, constraint_name, column_name, referenced_column_name "
        "FROM information_schema.key_column_usage "
        f"WHERE {_is(session, table, 'referenced_table_schema', 'referenced_table_name')} "
        "ORDER BY 1, 2, 3, ordinal_position"
    )
    references = []
    for (schema, child, _), group in groupby(rows, lambda row: row[:3]):
        own, parents = zip(*(row[3:] for row in group), strict=True)
        if TableName(schema, child) != table:
            references.append(Reference(TableName(schema, child).sql, own, parents))
    return references
