"""`read` and `write`."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import IO, Annotated, Any

from headrace.connectors.contract import Loaded, Mode
from headrace.connectors.lineage import note_read, note_written
from headrace.connectors.loading import load_table
from headrace.connectors.location import Location, is_file_object
from headrace.connectors.options import checked_options
from headrace.connectors.registry import connector_for
from headrace.connectors.rejects import RejectsFile, Source
from headrace.flow.context import Context
from headrace.flow.errors import UsageError, excerpt
from headrace.flow.hints import PLACE, Sql
from headrace.flow.names import UnknownNameError
from headrace.flow.secrets import passwords_in, without_password
from headrace.flow.state import lock
from headrace.flow.step import Step
from headrace.table.plan import Table, require_table

Place = str | PathLike[str] | IO[str] | IO[bytes] | Location


def read(
    source: Annotated[Place | object, PLACE],
    *,
    table: str | None = None,
    query: Sql | Mapping[str, Any] | None = None,
    format: str | None = None,
    schema: type | None = None,
    **options: Any,
) -> Step[None, Table]:
    """Read a file, a database's `table` or `query`, rows in memory, or any Arrow data.

    `schema` is a class of rows. The table then has its columns, and every row is checked.

    >>> import io, headrace as hr
    >>> hr.read(io.StringIO("zip,price\\n00501,12.50\\n")).run().to_pylist()
    [{'zip': '00501', 'price': Decimal('12.50')}]
    """
    options |= _given(table=table, query=query)
    if schema is not None:
        from headrace.table.rows.layout import row_layout

        row_layout(schema if isinstance(schema, Hashable) else repr(schema))
    if isinstance(source, str | PathLike | Location) or is_file_object(source):
        return _Read(Location.of(source), format, options, schema)
    for name in options | _given(format=format):
        raise UnknownNameError("option", name, [], "a source in memory")
    is_rows = isinstance(source, Iterable) and not isinstance(source, Mapping | bytes)
    if not is_rows and not hasattr(source, "__arrow_c_stream__"):
        raise UsageError(f"read takes a location, rows or Arrow data, not {excerpt(source)}")
    return _ReadMemory(source, schema)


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
    connector = connector_for(location, format)
    return hasattr(connector.write_options if connector.modes else connector.read_options, "table")


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


class _Read(Step[None, Table]):
    def __init__(
        self, location: Location, format: str | None, options: Mapping[str, Any], kind: type | None
    ) -> None:
        self.location, self.connector, self.kind = location, connector_for(location, format), kind
        self.description = f"Read {without_password(location.text)}"
        if not self.connector.can_read:
            raise UsageError(f"{location} can be written to, but not read")
        owner = f"a {self.connector.name} source"
        self.options = checked_options(self.connector.read_options, options, owner)
        self.needs, self.secrets = self.options.needs, self.options.secrets

    def apply(self, value: None, context: Context) -> Table:
        context.state.details["source"] = _announced(self.location, context)
        name, query = (getattr(self.options, option, None) for option in ("table", "query"))
        # A web source's query is no SQL, and may hold keys.
        note_read(self.location, context, name, query if isinstance(query, str) else None)
        # A step that is chosen at run time may read another source on its next attempt.
        own = context.but(branch=(*context.branch, self.location.text))
        table = self.connector.read(self.location.within(Path.cwd()), self.options, own)
        return _typed(table, self.kind)


class _ReadMemory(Step[None, Table]):
    name = "read"

    def __init__(self, data: object, kind: type | None) -> None:
        self.data, self.kind, self.description = data, kind, "Read rows in memory"

    def apply(self, value: None, context: Context) -> Table:
        from headrace.table.memory import in_memory

        _, table = context.once(id(self.data), lambda: (self.data, in_memory(self.data)))
        return _typed(table, self.kind)


def _typed(table: Table, kind: type | None) -> Table:
    table = Source(table)
    if kind is None:
        return table
    from headrace.table.rows.typed import Typed

    return Typed(table, kind)


class _Write(Step[Table, Loaded]):
    commits = True

    def __init__(self, location: Location, format: str | None, options: Mapping[str, Any]) -> None:
        self.location, self.connector = location, connector_for(location, format)
        self.description = f"Write to {without_password(location.text)}"
        owner = f"a {self.connector.name} target"
        if not (modes := self.connector.modes):
            raise UsageError(f"{location} can be read, but not written to")
        self.options = checked_options(self.connector.write_options, options, owner)
        self.secrets, self.replaces = self.options.secrets, self.options.mode == "replace"
        if name := getattr(self.options, "table", None):
            self.description += f", table {name}"
        if self.options.mode not in (None, *modes):
            raise UsageError(f"{owner} cannot {self.options.mode}. It can {' or '.join(modes)}")

    def apply(self, value: Table, context: Context) -> Loaded:
        table, state = require_table(value, self.name), context.state
        state.details["target"] = _announced(self.location, context)
        state.rows_out = state.rows_out if state.repeated and state.rows_out else 0
        location, rejects = self.location.within(Path.cwd()), context.rejects
        kept = rejects if isinstance(rejects, RejectsFile) else None
        if kept and location.path and kept.path == location.path.resolve():
            raise UsageError(f"{location} cannot be both the target and the rejects file")
        try:
            loaded = load_table(table, self.connector, location, self.options, context)
        finally:
            state.rows_in = table.made_by.rows_out if table.made_by else None
        rejected = kept.rejected[context.occasion] if kept else 0
        loaded = replace(loaded, target=context.mask(loaded.target), rejected=rejected)
        _count(loaded, context)
        note_written(self.location, context, getattr(self.options, "table", None))
        return loaded


def _count(loaded: Loaded, context: Context) -> None:
    """Inside `each` the loads add up. One that a retry comes by again counts once."""
    state, facts = context.state, vars(loaded).copy()
    counted: dict[str, int] = context.once("counted", dict)
    with lock:
        for name in ("rows", "updated", "superseded") if state.repeated else ():
            facts[name] += state.details.get(name, 0) - counted.get(name, 0)
            counted[name] = getattr(loaded, name)
        facts["rejected"] = state.details.get("rejected", 0)
        state.details.update(facts)
        state.rows_in = facts["rows"] + facts["superseded"] + facts["rejected"]
        state.rows_out = facts["rows"]
        if loaded.target not in state.committed:
            state.committed.append(loaded.target)


def _announced(location: Location, context: Context) -> str:
    context.secrets.update(passwords_in(location.text))
    return context.mask(location.text)
