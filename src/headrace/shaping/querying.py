"""`sql`: a query over all the rows, and over other sources."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import NoneType
from typing import Annotated, Any

from headrace.connectors.databases.queries import parameters_in
from headrace.connectors.rejects import Source
from headrace.connectors.steps import Place, read
from headrace.flow.context import Context
from headrace.flow.errors import UsageError
from headrace.flow.hints import PLACE, Sql
from headrace.flow.names import UnknownNameError, find
from headrace.flow.state import StepState
from headrace.flow.step import Step
from headrace.table.plan import Scan, Table, guessing_first, require_table

Sources = Mapping[str, Annotated[Place, PLACE] | Step[Any, Table] | Table]

INPUT = "input"


def sql(
    query: Sql, /, sources: Sources | None = None, **values: object
) -> Step[Table | None, Table]:
    """Run a DuckDB query. The rows that reach the step are the table `input`.

    `sources` names more tables: files, steps or tables. `$name` is a keyword or a run's input.

    >>> import headrace as hr
    >>> orders = hr.read([{"who": 1, "amount": 5}, {"who": 1, "amount": 7}])
    >>> people = {"people": hr.read([{"id": 1, "city": "Oslo"}])}
    >>> query = "SELECT city, sum(amount) AS total FROM input JOIN people ON id = who GROUP BY city"
    >>> (orders >> hr.sql(query, people)).run().to_pylist()
    [{'city': 'Oslo', 'total': Decimal('12')}]
    """
    return _Sql(query, sources or {}, values)


class _Sql(Step[Any, Table]):
    layout = "feeding"

    def __init__(self, query: str, sources: Sources, values: Mapping[str, object]) -> None:
        from headrace.table.syntax import checked_query  # DuckDB takes 0.1 s to load

        self.takes = Table if INPUT in checked_query(query) else NoneType
        if find(INPUT, sources):
            raise UsageError(
                f"{INPUT!r} is the rows that reach the step. Give the source another name"
            )
        for unused in set(values) - parameters_in(query):
            raise UnknownNameError("parameter", unused, parameters_in(query), "the query")
        self.query, self.values, self.names = query, values, list(sources)
        self.needs = parameters_in(query) - set(values)
        self.parts = [
            source if isinstance(source, Step) else read(source).named(name)
            for name, source in sources.items()
        ]

    def apply(self, value: Table | None, context: Context) -> Table:
        context.state.details["reshapes"] = True
        made = (require_table(part(None), self.name) for part in context.parts)
        tables = dict(zip(self.names, made, strict=True))
        if self.takes is Table:
            tables[INPUT] = require_table(value, self.name)
        elif isinstance(value, Table):
            raise UsageError(
                f"the query does not read {INPUT}, so it would drop the table before it"
            )
        given = {**context.inputs, **self.values}
        values = {name: given[name] for name in parameters_in(self.query)}
        queried = _Queried(self.query, tables, values)
        return queried if tables else Source(queried)


@dataclass(frozen=True)
class _Queried(Table):
    query: str
    tables: Mapping[str, Table]
    values: Mapping[str, object]

    @property
    def made_by(self) -> StepState | None:
        return self.tables[INPUT].made_by if INPUT in self.tables else None

    @contextmanager
    def open(self, context: Context, *, final: bool) -> Iterator[Scan]:
        from headrace.shaping.query_tables import fill, result, with_long_numbers
        from headrace.table.duck import scratch
        from headrace.table.room import Room

        with scratch() as db:
            room = Room(db)
            db.execute("SET TimeZone = 'UTC'; SET ieee_floating_point_ops = false")
            for name in ("now", "get_current_timestamp", "transaction_timestamp"):
                db.execute(f"CREATE MACRO {name}() AS TIMESTAMPTZ '{context.now.isoformat()}'")
            db.execute("SET allowed_configs = ['memory_limit', 'threads']")
            db.execute("SET lock_configuration = true")

            def filled(name: str, final: bool) -> set[str]:
                with self.tables[name].open(context, final=final) as scan:
                    return fill(room, name, scan, self.query)

            found = [guessing_first(partial(filled, name)) for name in self.tables]
            long_numbers = {column for columns in found for column in columns}
            scope = context.scope
            with scope.watching(lambda: db.interrupt() if scope.cancelled else None):
                spooled = result(room, self.query, self.values, context)
        with spooled.open(context, final=True) as scan:
            yield with_long_numbers(scan, long_numbers, context)
