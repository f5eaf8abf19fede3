"""Evaluates a SQL expression over batches. Only the columns that it names go through DuckDB."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache, partial
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.flow.errors import DataError, UsageError, excerpt
from headrace.flow.names import UnknownNameError, find, quoted, require
from headrace.table import types
from headrace.table.arrays import from_numpy
from headrace.table.batch import BadRows, Batch, shown_each
from headrace.table.duck import complaint, exported, sandbox
from headrace.table.foreign import adopted
from headrace.table.inference import DependsOnTypes
from headrace.table.refusing import searched_refusals
from headrace.table.syntax import Node, parse_expression, rewritten, walk
from headrace.table.types import Meaning, Type

_MOST_EXPLAINED = 100
_ABOUT_OUR_SQL = re.compile(r" (?:when casting from source column|in expression \().*")
_CLOCKS = {
    **dict.fromkeys(
        ["now", "current_timestamp", "get_current_timestamp", "transaction_timestamp"],
        "TIMESTAMPTZ",
    ),
    **dict.fromkeys(["today", "current_date"], "DATE"),
    **dict.fromkeys(["localtimestamp", "current_localtimestamp"], "TIMESTAMP"),
    **dict.fromkeys(["localtime", "current_localtime"], "TIME"),
    **dict.fromkeys(["current_time", "get_current_time"], "TIMETZ"),
}

# These get a column as the source spelled it, so that `trim(zip)` also works on a day when every
# zip code looks like a number.
_JOIN_TEXT = {"||", "concat", "concat_ws"}
_TAKE_TEXT = {
    *("lower", "upper", "lcase", "ucase", "trim", "ltrim", "rtrim", "length", "len", "strlen"),
    *("replace", "left", "right", "lpad", "rpad", "substr", "substring", "split_part", "md5"),
    *("starts_with", "ends_with", "contains", "strpos", "strptime", "try_strptime", "sha256"),
    *("regexp_matches", "regexp_full_match", "regexp_replace", "regexp_extract", "string_split"),
    *("~~", "!~~", "~~*", "!~~*"),
}


class _MismatchError(UsageError, DependsOnTypes):
    pass


class _EvaluationError(BadRows, DependsOnTypes):
    pass


class Expression:
    """One SQL expression. Its syntax and its functions are checked when it is made."""

    def __init__(self, sql: str) -> None:
        if not isinstance(sql, str) or not sql.strip():
            raise UsageError(f"expected a SQL expression, got {sql!r}")
        self.sql = sql
        self._tree = parse_expression(sql)
        self.parameters = {n["identifier"] for n in walk(self._tree) if n["class"] == "PARAMETER"}

    def values(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The value of each `$name`."""
        return {name: given[require(name, given, "input")] for name in self.parameters}

    def only_column(self, schema: pa.Schema) -> str | None:
        """The column that the expression is, if it is nothing more."""
        path = self._tree.get("column_names", [])
        return find(path[0], schema.names) if len(path) == 1 else None

    def condition(self, schema: pa.Schema, inputs: Mapping[str, Any], now: datetime) -> Bound:
        test = self.bind(schema, self.values(inputs), now)
        if test.type.family not in ("boolean", "null"):
            raise UsageError(f"{self.sql!r} gives {test.type}, not true or false")
        return test

    def bind(self, schema: pa.Schema, values: Mapping[str, Any], now: datetime) -> Bound:
        known = types.types_of(schema)
        inputs: dict[tuple[str, bool], str] = {}

        def change(node: Node, parent: Node | None) -> str | None:
            name, *members = node.get("column_names", [None])
            if name is not None and (column := find(name, known)) is not None:
                spelled = _wants_text(node, parent) and _came_as_text(known[column])
                # Generated names, since DuckDB would confuse the columns "ID" and "id".
                alias = inputs.setdefault((column, spelled), f"_{len(inputs)}")
                sql = alias if spelled else as_own_type(alias, column, known[column])
                return ".".join([f"({sql})", *map(quoted, members)])
            clock = _CLOCKS.get((name or node.get("function_name", "")).lower())
            if clock:
                return f"CAST(TIMESTAMPTZ '{now.isoformat()}' AS {clock})"
            if name is not None:
                raise UnknownNameError("column", name, known)
            return None

        sql = rewritten(self._tree, change)
        return _typed(Bound(self.sql, sql, inputs, dict(values), types.NULL), schema)


@dataclass(frozen=True)
class Bound:
    """An expression that knows its columns and the type of its result."""

    text: str
    sql: str
    inputs: Mapping[tuple[str, bool], str]
    values: Mapping[str, Any]
    type: Type
    _causes: dict[str | None, str] = field(default_factory=dict, repr=False)

    def evaluate(self, batch: Batch) -> pa.Array:
        rows = self.arguments(batch)
        try:
            return self._over(rows)
        except duckdb.Error as error:
            failure = complaint(error)
        if not (failing := self._failing(rows)).true_count:
            raise DataError(f"{self.text!r} fails: {failure}")
        raise _EvaluationError.among(partial(self._explained, batch, rows, failing))

    def _failing(self, rows: pa.Table) -> pa.Array:
        try:
            with sandbox() as connection:
                connection.register("batch", rows)
                query = f"SELECT TRY([{_as_triable(self.sql)}]) IS NULL FROM batch"
                found = connection.sql(query, params=self.values or None).to_arrow_table()
            if (failing := found.column(0).combine_chunks()).true_count:
                return failing
        except duckdb.Error:  # TRY refuses a function such as random()
            pass
        mask = np.zeros(len(rows), bool)
        mask[[index for index, _ in searched_refusals(self._tried, rows)]] = True
        return from_numpy(mask)

    def _explained(self, batch: Batch, rows: pa.Table, failing: pa.Array) -> Iterator[DataError]:
        """DuckDB tells why for one row at a time, so that is asked only for the first values."""
        errors = self.errors(batch, "fails", failing)
        for index, error in zip(pc.indices_nonzero(failing).to_pylist(), errors, strict=True):
            values = error.place if "…" in error.reason else error.reason  # unless they are cut
            if values not in self._causes and len(self._causes) < _MOST_EXPLAINED:
                found = next(searched_refusals(self._tried, rows.slice(index, 1)), None)
                self._causes[values] = f": {found[1]}" if found else ""
            yield DataError(error.reason + self._causes.get(values, ""), error.place)

    def _tried(self, rows: pa.Table) -> None:
        try:
            self.result(rows)
        except duckdb.Error as error:
            raise ValueError(_ABOUT_OUR_SQL.sub("", complaint(error))) from None

    def errors(self, batch: Batch, what: str, mask: pa.Array) -> Iterator[DataError]:
        """One for each row under the mask, with the values that the expression got."""
        some = batch.filter(mask)
        columns = [
            [f"{name} is {excerpt(value)}" for value in shown_each(values)]
            for name, spelled in self.inputs
            for values in [some.text(name) if spelled else some.data[name]]
        ]
        for index in range(len(some)):
            given = ", ".join([column[index] for column in columns])
            reason = f"{self.text!r} {what}{given and ' where '}{given}"
            yield DataError(reason, some.origin.place(index))

    def arguments(self, batch: Batch) -> pa.Table:
        columns = {
            alias: batch.text(column) if spelled else batch.data.column(column)
            for (column, spelled), alias in self.inputs.items()
        }
        columns = columns or {"_": pa.nulls(len(batch))}
        return pa.Table.from_arrays(list(columns.values()), list(columns))

    def _over(self, rows: pa.Table) -> pa.Array:
        return adopted(self.result(rows)[1].column(0).combine_chunks(), self.type.arrow)

    def result(self, rows: pa.Table) -> tuple[Any, pa.Table]:
        with sandbox() as connection:
            connection.register("batch", rows)
            query = connection.sql(f"SELECT {self.sql} FROM batch", params=self.values or None)
            return query.types[0], query.to_arrow_table()


@lru_cache(maxsize=64)
def _as_triable(sql: str) -> str:
    """TRY refuses `error(…)`, so that gives way to a cast that fails for the same rows."""

    def change(node: Node, parent: Node | None) -> str | None:
        if node.get("function_name", "").lower() != "error":
            return None
        message = rewritten(node["arguments"][0]["expression"], change)
        return f"CASE WHEN CAST('!' || ({message}) AS BOOLEAN) THEN NULL END"

    return rewritten(parse_expression(sql), change) if "error" in sql.lower() else sql


def _typed(bound: Bound, schema: pa.Schema) -> Bound:
    try:
        own_type, result = bound.result(bound.arguments(Batch.empty(schema)))
    except duckdb.Error as error:
        known = types.types_of(schema)
        columns = ", ".join(f"{column} is {known[column]}" for column, _ in bound.inputs)
        raise _MismatchError(f"in {bound.text!r}: {complaint(error)} ({columns})") from None
    if own_type.id == "hugeint":
        return replace(bound, type=types.decimal(types.MOST_DIGITS, 0))
    sql, type = exported(bound.sql, own_type, result.schema[0])
    return replace(bound, sql=sql, type=type)


def _wants_text(node: Node, parent: Node | None) -> bool:
    function = (parent or {}).get("function_name", "").lower()
    if function in _TAKE_TEXT and parent:
        return parent["arguments"][0]["expression"] is node
    return function in _JOIN_TEXT


def _came_as_text(type: Type) -> bool:
    return type.inferred or type.meaning is not None


def as_own_type(alias: str, column: str, type: Type) -> str:
    if type.family == "null":
        return "NULL"
    if type.family == "decimal":
        # At their own width DuckDB's products overflow at 18 digits.
        return f"CAST({alias} AS DECIMAL({types.MOST_DIGITS}, {type.arrow.scale}))"
    if type.meaning is Meaning.NUMERIC:
        raise _MismatchError(
            f"column {column!r} holds NaN, infinity or more than {types.MOST_DIGITS} digits, so "
            "an expression cannot compute with it. Cast it first, to double or to text"
        )
    if type.meaning is Meaning.INTERVAL:
        return f"CAST(replace({alias}, '+', '') AS INTERVAL)"
    if type.meaning and type.meaning is not Meaning.UUID:
        # Postgres writes BC at the end, and DuckDB wants it after the day.
        dated = rf"regexp_replace({alias}, '^(\d+-\d\d-\d\d)(.*) BC$', '\1 (BC)\2')"
        return f"CAST({alias if type.meaning is Meaning.JSON else dated} AS {type.meaning})"
    return alias
