"""Keeps a table's columns in step with what is loaded into it."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from headrace.connectors.databases.dialect import Database
from headrace.connectors.databases.fitting import Feed
from headrace.connectors.databases.tables import Column, Described, TableName
from headrace.connectors.matching import paired, report_drift
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, UsageError
from headrace.flow.names import first_repeat, listed, quoted
from headrace.table import types


def plan_feeds(
    database: Database,
    target: Described | None,
    schema: pa.Schema,
    key: Sequence[str],
    name: str,
    context: Context,
) -> list[Feed]:
    """Where each column of the input goes. `key` names columns of the input."""
    existing = {column.name: column for column in (target.columns if target else ())}
    pairs = paired(schema.names, list(existing))
    _check_names(database, list({**existing, **dict.fromkeys(pairs.values())}))
    filled = [
        n for n, c in existing.items() if n in pairs.values() or not (c.computed or c.default)
    ]
    if pairs:
        report_drift(pairs, filled, name, context)
    feeds = []
    for source, type in types.types_of(schema).items():
        old = existing.get(pairs[source])
        if old and old.computed:
            context.notice(f"{name}: column {old.name!r} is computed there, so it is not loaded")
            continue
        column = old or database.column_for(source, type)
        may_widen = old is None or (target is not None and target.ours)
        feeds.append(Feed(source, type, column, source in key, may_widen))
    return feeds


def evolve(
    database: Database, table: TableName, have: dict[str, Column], want: Sequence[Column]
) -> list[str]:
    """Add and widen columns, note them in `have`, and say which types changed."""
    widened = []
    for column in want:
        old = have.get(column.name)
        if old is None:
            column = replace(column, required=False)  # the rows that are there have no value
            database.add_column(table, column)
        elif old.declared != column.declared:
            _refuse_rounding(database, table, old, column)
            database.retype(table, old, column)
            widened.append(
                f"column {column.name!r} changed from {old.declared} to {column.declared}"
            )
        have[column.name] = column
    return widened


def _refuse_rounding(database: Database, table: TableName, old: Column, new: Column) -> None:
    if old.type.is_exact_number and new.type.family == "float64":
        scale = types.MOST_DIGITS if old.type.meaning else types.digits(old.type.arrow)[1]
        size = f"abs(CAST({quoted(old.name)} AS {database.double}))"
        large = f"{size} >= 1e{types.DOUBLE_DIGITS - scale}"
        if database.rows(f"SELECT 1 FROM {table.sql} WHERE {large} LIMIT 1"):
            raise HeadraceError(
                f"column {old.name!r} now gets floats, and as {new.declared} it would round "
                "values that it holds. Cast the input, or change the column's type"
            )


def _check_names(database: Database, names: Sequence[str]) -> None:
    for name in names:
        if not name or "\0" in name:
            raise UsageError(f"{database.name} cannot name a column {name!r}. Rename it")
    # They fold ASCII letters only.
    folded = [name.encode().lower().decode() for name in names]
    if database.names_ignore_case and (repeated := first_repeat(folded)):
        rivals = listed(
            [name for name, fold in zip(names, folded, strict=True) if fold == repeated]
        )
        raise UsageError(
            f"{database.name} ignores case in names, so it cannot hold both of {rivals}. Rename one"
        )
