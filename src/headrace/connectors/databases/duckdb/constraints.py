"""The constraints of a DuckDB table, whose refusals must all be foreseen."""

import re
from collections.abc import Sequence
from dataclasses import replace

from headrace.connectors.databases.dialect import ROW_NUMBER, Database, RefusedError
from headrace.connectors.databases.duckdb.catalog import is_table
from headrace.connectors.databases.foresight import Foresight
from headrace.connectors.databases.merging import Merge
from headrace.connectors.databases.tables import Column, Constraint, TableName, literal, name_list
from headrace.flow.names import find, quoted
from headrace.table.syntax import parse_expression, walk


def constraints_of(database: Database, table: TableName) -> list[Constraint]:
    found = []
    for kind, text, check, columns, parent, parent_columns in database.rows(
        "SELECT constraint_type, constraint_text, expression, constraint_column_names, "
        "referenced_table, referenced_column_names FROM duckdb_constraints() "
        f"WHERE {is_table(table)} AND constraint_type <> 'NOT NULL' ORDER BY constraint_index"
    ):
        if kind == "CHECK":
            found.append(Constraint(text, columns, check=check))
        elif kind == "FOREIGN KEY":
            other = replace(table, name=parent)
            found.append(Constraint(text, columns, parent=other, parent_columns=parent_columns))
        else:
            found.append(Constraint(text, columns, unique=[*map(quoted, columns)]))
    for name, expressions in database.rows(
        "SELECT index_name, expressions::VARCHAR[] FROM duckdb_indexes() "
        f"WHERE {is_table(table)} AND is_unique ORDER BY index_name"
    ):
        described = database.describe(table)
        known = [column.name for column in described.columns] if described else []
        trees = [parse_expression(expression) for expression in expressions]
        named = (find(name, known) for node in walk(trees) for name in node.get("column_names", ()))
        columns = list(dict.fromkeys(filter(None, named)))
        is_plain = all(tree["class"] == "COLUMN_REF" for tree in trees)
        values = [*map(quoted, columns)] if is_plain else expressions
        text = f"the unique index {name} on ({name_list(columns)})"
        found.append(Constraint(text, columns, unique=values))
    return found


def located(
    error: RefusedError, database: Database, table: TableName, columns: Sequence[Column]
) -> RefusedError:
    """DuckDB does not say which row it refused, so that is looked for among the staged ones."""
    if found := Foresight(Merge(database, table, columns, (), False)).first():
        return found
    # The other row with this key went with the transaction.
    key = re.search(r'duplicate key "(.*)"$', str(error))
    for constraint in constraints_of(database, table) if key else ():
        if key and constraint.unique and set(constraint.columns) <= {c.name for c in columns}:
            [(number,)] = database.rows(
                f"SELECT min({ROW_NUMBER}) FROM {database.staging.sql} "
                f"WHERE concat_ws(', ', {', '.join(constraint.unique)}) = {literal(key[1])}"
            )
            if number:
                return RefusedError(f"it breaks {constraint.text}", number - 1)
    return error
