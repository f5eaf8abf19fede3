"""Opening a DuckDB file, which only one process can have open for writing."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from headrace.connectors.databases import embedded
from headrace.connectors.databases.tables import TableName, literal
from headrace.connectors.files.source import existing
from headrace.connectors.location import Location
from headrace.connectors.locks import wait_for
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.table.duck import FRUGAL, OFFLINE, SPILL_PREFIX, complaint, heeding_ctrl_c
from headrace.table.temporary import temporary_folder

Connection = duckdb.DuckDBPyConnection


@contextmanager
def explained(location: Location) -> Iterator[None]:
    try:
        with heeding_ctrl_c():
            yield
    except duckdb.Error as error:
        raise HeadraceError(f"{location}: {complaint(error)}") from error


@contextmanager
def connected(
    location: Location, seconds: float, context: Context, *, writes: bool
) -> Iterator[Connection]:
    path = embedded.path_of(location)
    if not writes:
        existing(location)
    with explained(location), temporary_folder(SPILL_PREFIX) as spill:
        connection, is_ours = wait_for(
            lambda: _connect(path, writes), str(location), seconds, context
        )
        embedded.open_files.append(path)
        try:
            if is_ours:
                connection.execute(f"SET temp_directory = {literal(spill)}; {FRUGAL}")
            yield connection
        finally:
            connection.close()
            embedded.open_files.remove(path)


@contextmanager
def in_transaction(file: Connection, access: str) -> Iterator[Connection]:
    """A connection of its own, whose temporary tables and uncommitted rows go with it."""
    with file.cursor() as connection:
        connection.execute("SET SESSION TimeZone = 'UTC'; SET enable_progress_bar = false")
        connection.execute(f"BEGIN TRANSACTION {access}")
        yield connection


def _connect(path: Path, writes: bool) -> tuple[Connection, bool] | None:
    """A connection, and whether it is the first one to the file. None while that is busy.

    Within one process, all connections to a file must agree in their settings. So the later
    tries join a load of ours, or the program that called us.
    """
    tries = [(OFFLINE, not writes), (OFFLINE, False), ({}, False), ({}, not writes)]
    for config, read_only in tries:
        try:
            connection = duckdb.connect(path, read_only=read_only, config=config)
        except duckdb.ConnectionException:
            continue
        except duckdb.IOException as error:
            if "Could not set lock" in str(error):
                return None
            raise
        return connection, bool(config) and path not in embedded.open_files
    return None


def table_names(connection: Connection) -> dict[str, TableName]:
    """Each table and view, under the name that a user gives it."""
    rows = connection.execute(
        "SELECT table_schema, table_name, table_catalog FROM information_schema.tables "
        "WHERE table_catalog = current_database() ORDER BY ALL"
    ).fetchall()
    tables = [TableName(*row) for row in rows]
    return {_short(table): table for table in tables}


def lookup_name(text: str) -> str:
    """A table's name as `table_names` has it."""
    return _short(TableName.parse(text))


def _short(table: TableName) -> str:
    return table.name if table.schema in (None, "main") else f"{table.schema}.{table.name}"
