"""What SQLite and DuckDB share: a database in one file, and tables that change by rebuilding."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from headrace.connectors.databases.dialect import Database
from headrace.connectors.databases.tables import Column, TableName, name_list
from headrace.connectors.location import Location
from headrace.connectors.locks import locked_draft
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, UsageError
from headrace.flow.names import quoted

open_files: list[Path] = []
"""The DuckDB files that this process has open. Opening one by other means would drop its lock."""


def is_duckdb_file(path: Path) -> bool:
    if path.resolve() in open_files:
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(12)[8:] == b"DUCK"


def path_of(location: Location) -> Path:
    if location.path is None:
        raise UsageError("a database needs a path; it cannot be a stream")
    return location.path.resolve()


@dataclass
class Written:
    path: Path
    is_committed: bool = False


@contextmanager
def writing(location: Location, lock_timeout: float, context: Context) -> Iterator[Written]:
    """Keeps other loads out of the file. A new one that nothing was committed to is removed."""
    written = Written(path_of(location))
    with locked_draft(written.path, lock_timeout, context):
        is_new = not written.path.exists()
        try:
            yield written
        finally:
            if is_new and not written.is_committed:
                written.path.unlink(missing_ok=True)


def rebuild(
    database: Database,
    table: TableName,
    old: Column,
    new: Column,
    create: str,
    dependents: Sequence[str],
    cast: str = "{}",
) -> None:
    """Change a column's type by making the table again from `create`, its own SQL."""
    spellings = f"{re.escape(quoted(old.name))}|{re.escape(old.name)}"
    pattern = rf"([(,]\s*(?:{spellings})\s+){re.escape(old.declared)}( NOT NULL)?(?=[\s,)])"

    def declaration(match: re.Match[str]) -> str:
        return match[1] + new.declared + ((match[2] or "") if new.required else "")

    changed, found = re.subn(pattern, declaration, create)
    described = database.describe(table)
    if found != 1 or described is None:
        raise HeadraceError(f"cannot alter column {old.name!r}. Change it to {new.declared}")
    names = [column.name for column in described.columns if not column.computed]
    values = [cast.format(quoted(n)) if n == old.name else quoted(n) for n in names]
    copy = TableName("temp", "_headrace_copy").sql
    database.rows(f"CREATE TEMP TABLE {copy} AS SELECT {name_list(names)} FROM {table.sql}")
    database.rows(f"DROP TABLE {table.sql}")
    database.rows(changed)
    database.rows(
        f"INSERT INTO {table.sql} ({name_list(names)}) SELECT {', '.join(values)} FROM {copy}"
    )
    for statement in [*dependents, f"DROP TABLE {copy}"]:
        database.rows(statement)
