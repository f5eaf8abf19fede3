"""A read with a cursor: only the rows that the load it feeds has not had yet."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from hashlib import sha256

from headrace.connectors.contract import Mode
from headrace.connectors.databases.cursors import Cursor, Window, Writers
from headrace.connectors.databases.reader import Reader, Selection
from headrace.connectors.loading import receiving_load
from headrace.flow.context import Context
from headrace.flow.durations import seconds_of
from headrace.flow.names import UnknownNameError
from headrace.table.plan import Scan
from headrace.table.types import types_of


@contextmanager
def scan_news(
    reader: Reader, selection: Selection, context: Context, final: bool
) -> Iterator[Scan]:
    load, writing = receiving_load("a cursor")
    options, values = selection.options, selection.values
    tables = [] if options.table is None else [reader.find(options.table)]
    described = next(iter(reader.describe(tables).values()), None)
    source = (
        described.table.sql if described else f"{reader.subquery(options.query or '')} AS source"
    )
    # The bookmark is read first: under the target's lock, and before the source's snapshot.
    owner = json.dumps([reader.identity(), source, values], default=str, sort_keys=True)
    name = f"cursor {sha256(owner.encode()).hexdigest()[:16]}"
    old = load.bookmark(name)
    label = options.table or "the query"
    nothing = reader.select(f"SELECT * FROM {source} LIMIT 0", label, values)
    with nothing.open(context, final=False) as empty:
        types = types_of(empty.schema)
    cursor = Cursor.among(options.cursor, types, label, source)
    if cursor is None:
        raise UnknownNameError("column", options.cursor[0], types, selection.label)
    cursor = replace(cursor, values=values)
    floor = cursor.floor(reader, seconds_of(options.lookback))
    writers = Writers.after_a_moment(reader)
    reader.freeze(tables)
    # To an append, a row with the same key and stamp is the same row, whatever else has changed.
    appends = writing.mode is Mode.APPEND
    names = [*described.key, cursor.column] if appends and described and described.key else types
    known_by = {name: repr(types[name].native) for name in names}
    window = Window(reader, cursor, list(types), known_by, old and json.loads(old), floor, writers)
    load.keep_bookmark(name, json.dumps(window.position))
    with window.rows(only_once=appends).open(context, final=final) as scan:
        yield scan
