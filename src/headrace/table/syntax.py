"""SQL expressions as DuckDB's parser sees them: checked early, and rewritten by their tree."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Iterator
from typing import Any

import duckdb

from headrace.flow.errors import UsageError
from headrace.table.duck import complaint, sandbox

Node = dict[str, Any]

_NEEDS_ALL_ROWS = "It works on one row at a time; use the sql step to work on all rows"
_REFUSED = {
    "WINDOW": "a window function",
    "SUBQUERY": "a subquery",
    "STAR": "* or COLUMNS",
    "POSITIONAL_REFERENCE": "a column number",
}


def parse_expression(sql: str) -> Node:
    """The tree of one expression that works on one row at a time."""
    statement = _serialized(f"SELECT {sql}\n")
    if statement["error"]:
        raise UsageError(f"cannot understand {sql!r}: {statement['error_message']}")
    selects = [found["node"] for found in statement["statements"]]
    nodes: list[Node] = selects[0].get("select_list", [])
    if len(selects) != 1 or len(nodes) != 1 or nodes[0]["alias"] or _has_clauses(selects[0]):
        hint = ". Put a column name that holds a space in double quotes"
        raise UsageError(f"{sql!r} is not one expression{hint}")
    for node in walk(nodes[0]):
        if node["class"] in _REFUSED:
            raise UsageError(f"{sql!r} holds {_REFUSED[node['class']]}. {_NEEDS_ALL_ROWS}")
        if node["class"] == "FUNCTION" and node["schema"] not in ("", "main"):
            raise UsageError(f"in {sql!r}: write {node['function_name']}({node['schema']}, …)")
    _check_functions(sql, nodes[0])
    return nodes[0]


def checked_query(sql: str) -> set[str]:
    """The names of the tables that it reads, in lower case."""
    statement = _serialized(sql)
    if statement["error"] and "Only SELECT" not in statement["error_message"]:
        raise UsageError(f"cannot understand the query: {statement['error_message']}")
    if len(statement.get("statements", ())) != 1:
        hint = ". A PIVOT must list its values, as in ON size IN ('S', 'M')"
        raise UsageError("sql takes one SELECT statement" + hint * ("pivot" in sql.lower()))
    return {node["table_name"].lower() for node in walk(statement, "table_name")}


def walk(tree: Any, having: str = "class") -> Iterator[Node]:
    """The nodes that have this key. Those of an expression have a class."""
    if isinstance(tree, dict) and having in tree:
        yield tree
    if isinstance(tree, dict | list):
        for child in tree.values() if isinstance(tree, dict) else tree:
            yield from walk(child, having)


def rewritten(tree: Node, change: Callable[[Node, Node | None], str | None]) -> str:
    """The tree as SQL, with each node for which `change(node, parent)` gives SQL replaced by it.

    The parameters of a lambda are not offered, since they are no columns.
    """

    def visit(part: Any, parent: Node | None, bound: frozenset[str]) -> Any:
        if isinstance(part, list):
            return [visit(child, parent, bound) for child in part]
        if not isinstance(part, dict):
            return part
        if part.get("syntax_type") == "LAMBDA_KEYWORD":
            names = (node.get("column_names", [""])[0] for node in walk(part["lhs"]))
            bound |= {name.lower() for name in names}
        if "class" in part:
            is_parameter = (
                part.get("column_names", [None])[0] and part["column_names"][0].lower() in bound
            )
            if not is_parameter and (sql := change(part, parent)) is not None:
                return {**_select(f"SELECT {sql}")["select_list"][0], "alias": part["alias"]}
            parent = part
        return {key: visit(child, parent, bound) for key, child in part.items()}

    statement = _serialized("SELECT 1")
    statement["statements"][0]["node"]["select_list"] = [visit(copy.copy(tree), None, frozenset())]
    return _ask("json_deserialize_sql", json.dumps(statement)).removeprefix("SELECT ")


def _check_functions(sql: str, tree: Node) -> None:
    """Bind the expression with NULL for every column, which finds wrong functions at once."""
    blank = rewritten(
        tree, lambda n, _: "NULL" if n["class"] in ("COLUMN_REF", "PARAMETER") else None
    )
    try:
        with sandbox() as connection:
            connection.sql(f"SELECT 1 WHERE ({blank}) IS NULL").types  # noqa: B018
    except duckdb.CatalogException as error:
        raise UsageError(f"in {sql!r}: {complaint(error, with_hints=True)}") from None
    except duckdb.Error as error:
        for word, what in (("aggregate", "an aggregate"), ("UNNEST", "unnest")):
            if word in complaint(error):
                raise UsageError(f"{sql!r} holds {what}. {_NEEDS_ALL_ROWS}") from None


def _has_clauses(select: Node) -> bool:
    bare = _select("SELECT 1")
    return any(select.get(key) != bare[key] for key in bare if key != "select_list")


def _select(sql: str) -> Node:
    select: Node = _serialized(sql)["statements"][0]["node"]
    return select


def _serialized(sql: str) -> Node:
    statement: Node = json.loads(_ask("json_serialize_sql", sql))
    return statement


def _ask(function: str, argument: str) -> str:
    with sandbox() as connection:
        return str(connection.execute(f"SELECT {function}(?)", [argument]).fetchall()[0][0])
