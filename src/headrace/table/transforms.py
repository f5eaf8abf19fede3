"""The steps that change a table row by row."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from headrace.flow.context import Context
from headrace.flow.errors import UsageError, excerpt
from headrace.flow.hints import Sql
from headrace.flow.names import UnknownNameError, find, first_repeat, require
from headrace.flow.step import Step
from headrace.table import types
from headrace.table.batch import Batch, checked
from headrace.table.declared import Declared, TypeName
from headrace.table.plan import Changed, Scan, Table, require_table
from headrace.table.rejects import sifted
from headrace.table.types import Type

if TYPE_CHECKING:
    from headrace.table.expressions import Expression
    from headrace.table.rows.derived import Derived

Formula = Sql | Callable[..., Any]


class Transform(Step[Table, Table]):
    """A step that plans a change to a table. The work is done when the table is read."""

    needs_all_rows = False

    def change(self, scan: Scan, context: Context) -> Scan:
        raise NotImplementedError

    def apply(self, value: Table, context: Context) -> Table:
        return _Transformed(require_table(value, self.name), self, context.inputs)


@dataclass(frozen=True)
class _Transformed(Changed):
    step: Transform
    inputs: Mapping[str, Any]

    @contextmanager
    def open(self, context: Context, *, final: bool) -> Iterator[Scan]:
        # Starting over would call a user's function twice for a row.
        with self.source.open(context, final=final or bool(self.step.calls)) as scan:
            yield self.step.change(scan, context.but(inputs=self.inputs))


def where(condition: Sql, /, **values: object) -> Step[Table, Table]:
    """Keep the rows for which a SQL condition is true. `$name` is a keyword or a run's input.

    >>> import headrace as hr
    >>> rows = hr.read([{"amount": 5}, {"amount": -1}, {"amount": None}])
    >>> (rows >> hr.where("amount > $minimum", minimum=0)).run().to_pylist()
    [{'amount': 5}]
    """
    return _Where(condition, values)


def derive(columns: Mapping[str, Formula] | None = None, /, **more: Formula) -> Step[Table, Table]:
    """Add or replace columns. Each sees the ones before it.

    A formula is a SQL expression, or a function that takes columns by its parameters' names.

    >>> import headrace as hr
    >>> rows = hr.read([{"email": " Ann@Example.com"}])
    >>> clean = hr.derive(email="lower(trim(email))", domain=lambda email: email.split("@")[1])
    >>> (rows >> clean).run().to_pylist()
    [{'email': 'ann@example.com', 'domain': 'example.com'}]
    """
    return _Derive(_named_columns("derive", columns, more))


def select(*columns: str) -> Step[Table, Table]:
    """Keep these columns, in this order.

    >>> import headrace as hr
    >>> (hr.read([{"a": 1, "b": 2, "c": 3}]) >> hr.select("c", "a")).run().to_pylist()
    [{'c': 3, 'a': 1}]
    """
    return _Select(_column_list("select", columns))


def drop(*columns: str) -> Step[Table, Table]:
    """Leave these columns out.

    >>> import headrace as hr
    >>> (hr.read([{"a": 1, "b": 2}]) >> hr.drop("b")).run().to_pylist()
    [{'a': 1}]
    """
    return _Drop(_column_list("drop", columns))


def rename(columns: Mapping[str, str] | None = None, /, **more: str) -> Step[Table, Table]:
    """Rename columns, from old name to new.

    >>> import headrace as hr
    >>> (hr.read([{"Order ID": 1}]) >> hr.rename({"Order ID": "id"})).run().to_pylist()
    [{'id': 1}]
    """
    names = _named_columns("rename", columns, more)
    _column_list("rename", list(names.values()))
    return _Rename(names)


def cast(columns: Mapping[str, TypeName] | None = None, /, **more: TypeName) -> Step[Table, Table]:
    """Convert columns to other types. A value that would change is a bad row.

    >>> import headrace as hr
    >>> rows = hr.read([{"paid": "yes", "day": "31.12.2024"}])
    >>> (rows >> hr.cast(paid="boolean", day="date('%d.%m.%Y')")).run().to_pylist()
    [{'paid': True, 'day': datetime.date(2024, 12, 31)}]
    """
    named = _named_columns("cast", columns, more)
    return _Cast({column: Declared.named(type) for column, type in named.items()})


class _Where(Transform):
    def __init__(self, condition: str, values: Mapping[str, Any]) -> None:
        self.condition, self.values = _expression(condition), values
        for unused in set(values) - self.condition.parameters:
            raise UnknownNameError("parameter", unused, self.condition.parameters, repr(condition))
        self.needs = self.condition.parameters - set(values)

    def change(self, scan: Scan, context: Context) -> Scan:
        inputs = {**context.inputs, **self.values}
        test = self.condition.condition(scan.schema, inputs, context.now)

        def filtered(batch: Batch) -> Batch:
            return batch.filter(test.evaluate(batch).cast(pa.bool_()))

        return scan.through(sifted(filtered, context), scan.schema)


class _Derive(Transform):
    def __init__(self, columns: Mapping[str, Formula]) -> None:
        self.columns = list(columns)
        self.functions = {name: _derived(name, f) for name, f in columns.items() if callable(f)}
        self.expressions = {n: _expression(sql) for n, sql in columns.items() if not callable(sql)}
        self.needs = {name for found in self.expressions.values() for name in found.parameters}
        self.calls = [derived.call for derived in self.functions.values()]

    def change(self, scan: Scan, context: Context) -> Scan:
        for name in self.columns:
            column, expression = find(name, scan.schema.names) or name, self.expressions.get(name)
            if expression is None:
                scan = self.functions[name].change(scan, context)
            elif (same := expression.only_column(scan.schema)) is not None:
                scan = _projected(scan, {**_unchanged(scan), column: same})
            else:
                bound = expression.bind(scan.schema, expression.values(context.inputs), context.now)
                scan = with_column(scan, column, bound.type, bound.evaluate, context)
        return scan


class _Select(Transform):
    def __init__(self, columns: Sequence[str]) -> None:
        self.columns = columns

    def change(self, scan: Scan, context: Context) -> Scan:
        return _projected(scan, {name: name for name in _found(self.columns, scan)})


class _Drop(_Select):
    def change(self, scan: Scan, context: Context) -> Scan:
        gone = set(_found(self.columns, scan))
        if len(gone) == len(scan.schema):
            raise UsageError("this would drop every column")
        return _projected(scan, {name: name for name in scan.schema.names if name not in gone})


class _Rename(Transform):
    def __init__(self, names: Mapping[str, str]) -> None:
        self.names = names

    def change(self, scan: Scan, context: Context) -> Scan:
        new = dict(zip(_found(list(self.names), scan), self.names.values(), strict=True))
        names = [new.get(name, name) for name in scan.schema.names]
        if repeated := first_repeat(names):
            raise UsageError(f"two columns would be named {repeated!r}. Drop one of them first")
        return _projected(scan, dict(zip(names, scan.schema.names, strict=True)))


class _Cast(Transform):
    def __init__(self, columns: Mapping[str, Declared]) -> None:
        self.columns = columns

    def change(self, scan: Scan, context: Context) -> Scan:
        found = _found(list(self.columns), scan)
        for name, declared in zip(found, self.columns.values(), strict=True):
            source = Type.of(scan.schema.field(name))
            scan = with_column(
                scan,
                name,
                declared.type,
                partial(_cast, name, source, declared.reading(source)),
                context,
            )
        return scan


def _cast(name: str, source: Type, declared: Declared, batch: Batch) -> pa.Array:
    array = batch.data.column(name)
    if (declared.type.is_text or declared.format) and name in batch.spellings:
        array, source = batch.text(name), types.TEXT
    return checked(lambda values: declared.convert(values, source), array, name, batch.origin)


def with_column(
    scan: Scan, name: str, type: Type, make: Callable[[Batch], pa.Array], context: Context
) -> Scan:
    """The scan with a column added, or replaced where it stands."""
    schema = types.schema_of({**types.types_of(scan.schema), name: type})
    others = _unchanged(scan)
    change = sifted(lambda batch: batch.project(schema, {**others, name: make(batch)}), context)
    return scan.through(change, schema)


def _projected(scan: Scan, sources: Mapping[str, str]) -> Scan:
    schema = pa.schema([scan.schema.field(old).with_name(new) for new, old in sources.items()])
    return scan.through(lambda batch: batch.project(schema, sources), schema)


def _unchanged(scan: Scan) -> dict[str, str]:
    return {name: name for name in scan.schema.names}


def _found(names: Sequence[str], scan: Scan) -> list[str]:
    known = scan.schema.names
    found = [require(name, known) for name in names]
    if repeated := first_repeat(found):
        raise UsageError(f"column {repeated!r} is named twice")
    return found


def _expression(sql: str) -> Expression:
    from headrace.table.expressions import Expression  # DuckDB takes 0.1 s to load

    return Expression(sql)


def _derived(name: str, function: Callable[..., Any]) -> Derived:
    from headrace.table.rows.derived import Derived

    return Derived(name, function)


def _column_list(step: str, columns: Sequence[str]) -> Sequence[str]:
    if not columns:
        raise UsageError(f"{step} needs at least one column")
    return column_names(step, columns)


def column_names(step: str, columns: Sequence[str]) -> Sequence[str]:
    for column in columns:
        if not isinstance(column, str) or not column:
            raise UsageError(f"{step} takes column names, and {excerpt(column)} is none")
    return columns


def _named_columns(step: str, first: Mapping[str, Any] | None, more: Mapping[str, Any]) -> Any:
    columns = {**(first or {}), **more}
    _column_list(step, list(columns))
    return columns
