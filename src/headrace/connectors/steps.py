"""`read` and `write`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import IO, Annotated, Any

from headrace.connectors.contract import Loaded, Mode
from headrace.connectors.loading import load_table
from headrace.connectors.location import Location, is_file_object
from headrace.connectors.options import checked_options
from headrace.connectors.registry import connector_for
from headrace.flow.context import Context
from headrace.flow.errors import UsageError, excerpt
from headrace.flow.hints import PLACE, Sql
from headrace.flow.names import UnknownNameError
from headrace.flow.secrets import passwords_in
from headrace.flow.step import Step
from headrace.table.plan import Table, require_table

Place = str | PathLike[str] | IO[str] | IO[bytes] | Location


def read(
    source: Annotated[Place | object, PLACE],
    *,
    table: str | None = None,
    query: Sql | None = None,
    format: str | None = None,
    **options: Any,
) -> Step[None, Table]:
    """Read a file, a database's `table` or `query`, rows in memory, or any Arrow data.

    >>> import io, headrace as hr
    >>> hr.read(io.StringIO("zip,price\\n00501,12.50\\n")).run().to_pylist()
    [{'zip': '00501', 'price': Decimal('12.50')}]
    """
    options |= _given(table=table, query=query)
    if isinstance(source, str | PathLike | Location) or is_file_object(source):
        return _Read(Location.of(source), format, options)
    for name in options | _given(format=format):
        raise UnknownNameError("option", name, [], "a source in memory")
    is_rows = isinstance(source, Iterable) and not isinstance(source, Mapping | bytes)
    if not is_rows and not hasattr(source, "__arrow_c_stream__"):
        raise UsageError(f"read takes a location, rows or Arrow data, not {excerpt(source)}")
    return _ReadMemory(source)


def write(
    to: Annotated[Place, PLACE],
    *,
    table: str | None = None,
    mode: str | None = None,
    key: str | Sequence[str] = (),
    format: str | None = None,
    **options: Any,
) -> Step[Table, Loaded]:
    """Load a file or a database's `table`, whole or not at all.

    `mode` is append, replace or merge. With a `key` it is merge. With neither, a target that
    already holds rows is refused.

    >>> import sys, headrace as hr
    >>> (hr.read([{"id": 1, "note": "a, b"}]) >> hr.write(sys.stdout, format="csv")).run().rows
    id,note
    1,"a, b"
    1
    """
    options |= _given(table=table, mode=mode or (Mode.MERGE if key else None), key=key)
    return _Write(Location.of(to), format, options)


def is_database(location: Location, format: str | None = None) -> bool:
    return hasattr(connector_for(location, format).write_options, "table")


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


class _Read(Step[None, Table]):
    def __init__(self, location: Location, format: str | None, options: Mapping[str, Any]) -> None:
        self.location, self.connector = location, connector_for(location, format)
        owner = f"a {self.connector.name} source"
        self.options = checked_options(self.connector.read_options, options, owner)
        self.needs = self.options.needs

    def apply(self, value: None, context: Context) -> Table:
        context.state.details["source"] = _announced(self.location, context)
        return self.connector.read(self.location.within(Path.cwd()), self.options, context)


class _ReadMemory(Step[None, Table]):
    name = "read"

    def __init__(self, data: object) -> None:
        self.data = data

    def apply(self, value: None, context: Context) -> Table:
        from headrace.table.memory import in_memory

        return context.once("rows", lambda: in_memory(self.data))


class _Write(Step[Table, Loaded]):
    def __init__(self, location: Location, format: str | None, options: Mapping[str, Any]) -> None:
        self.location, self.connector = location, connector_for(location, format)
        owner = f"a {self.connector.name} target"
        self.options = checked_options(self.connector.write_options, options, owner)

    def apply(self, value: Table, context: Context) -> Loaded:
        table, state = require_table(value, self.name), context.state
        state.details["target"] = _announced(self.location, context)
        state.rows_out = 0
        try:
            location = self.location.within(Path.cwd())
            loaded = load_table(table, self.connector, location, self.options, context)
        finally:
            state.rows_in = table.made_by.rows_out if table.made_by else None
        loaded = replace(loaded, target=context.mask(loaded.target))
        state.rows_in, state.rows_out = loaded.rows + loaded.superseded, loaded.rows
        state.details.update(vars(loaded))
        return loaded


def _announced(location: Location, context: Context) -> str:
    context.secrets.update(passwords_in(location.text))
    return context.mask(location.text)
