"""Reads SQLite."""

import sqlite3
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from headrace.connectors.databases.embedded import path_of
from headrace.connectors.databases.objects import Fetched
from headrace.connectors.databases.queries import bindable, subquery
from headrace.connectors.databases.reader import Selection
from headrace.connectors.databases.sqlite.catalog import name_meant, table_names
from headrace.connectors.databases.sqlite.connection import explained
from headrace.connectors.databases.sqlite.types import type_of
from headrace.flow.context import Context
from headrace.flow.names import quoted, require
from headrace.table.plan import Scan


@contextmanager
def scan(
    connection: sqlite3.Connection, selection: Selection, context: Context, final: bool
) -> Iterator[Scan]:
    options = selection.options
    if options.query is None:
        names = table_names(connection)
        meant = name_meant(options.table or "", names)
        table = require(meant, names, "table", str(selection.location))
        source = described = f"main.{quoted(table)}"
    else:
        source, described = subquery(options.query), subquery(options.query, lambda _: "NULL")
    # Only a view tells the declared types of a query's columns.
    connection.execute(f"CREATE TEMP VIEW _headrace_source AS SELECT * FROM {described}")
    columns = connection.execute("SELECT name, type FROM pragma_table_info('_headrace_source')")
    declared = {name: type_of(type) for name, type in columns}
    connection.execute("DROP VIEW temp._headrace_source")

    def rows() -> Generator[Any, None, None]:
        query = f"SELECT * FROM {source}", bindable(selection.values)
        with explained(selection.location), closing(connection.execute(*query)) as cursor:
            yield from cursor

    with Fetched(selection.label, declared, rows).scan(context, final) as opened:
        holds = frozenset([str(path_of(selection.location))])
        yield replace(opened, holds=holds, interrupt=connection.interrupt)
