"""`connect` and `execute`: what a hand-written script needs of a database."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

from headrace.connectors.databases.connector import Transactions
from headrace.connectors.databases.dialect import Database
from headrace.connectors.databases.reader import QueryOptions, Reader
from headrace.connectors.databases.scripts import run_once
from headrace.connectors.databases.tables import Described
from headrace.connectors.lineage import note_written
from headrace.connectors.location import Location
from headrace.connectors.replicas import database_connector
from headrace.connectors.steps import Place
from headrace.flow.context import Context
from headrace.flow.errors import UsageError
from headrace.flow.hints import PLACE, Sql
from headrace.flow.names import require
from headrace.flow.secrets import passwords_in
from headrace.flow.step import Step

_PATIENCE = QueryOptions.lock_timeout


@dataclass(frozen=True, repr=False, eq=False)
class Connection(Location):
    """A database. Steps take it in place of a URL."""

    _open: list[tuple[ExitStack, Transactions]] = field(default_factory=list)

    def __enter__(self) -> Self:
        """Within the block, `execute` keeps its session with a server. A file is never held."""
        if self.path is None:
            stack = ExitStack()
            self._open.append((stack, stack.enter_context(self._writer())))
        return self

    def __exit__(self, *error: object) -> None:
        if self._open:
            self._open.pop()[0].close()

    def within(self, folder: Path) -> Location:
        return self._place.within(folder)

    def tables(self) -> list[str]:
        return database_connector(self).describe(self._place)

    def describe(self, table: str) -> Described:
        """Its `key` and `columns`, each with a `name`, a `type` and its `declared` SQL type."""
        with self._reader() as reader:
            name = reader.find(table)
            return reader.describe([name])[name]

    def count(self, table: str) -> int:
        with self._reader() as reader:
            return reader.count(reader.find(table))

    def max(self, table: str, column: str) -> Any:
        """None if there is no value."""
        names = [column.name for column in self.describe(table).columns]
        name = require(column, names, within=table)
        with self._reader() as reader:
            rows = reader.highest(reader.find(table), name).to_pylist()
        return rows[0][name] if rows else None

    def execute(self, sql: str | Path, /, **values: object) -> list[tuple[Any, ...]]:
        """Run statements, or a file of them, in one transaction. Returns the last one's rows."""
        text = _text_of(sql)
        for name in database_connector(self).parameters_in(text):
            require(name, values, "value", "this call")
        with self.transaction() as database:
            rows = database.script(text, values)
            database.commit()
        return rows

    @contextmanager
    def transaction(self) -> Iterator[Database]:
        writer = nullcontext(self._open[-1][1]) if self._open else self._writer()
        with writer as transaction, transaction() as database:
            yield database

    @property
    def _place(self) -> Location:
        return Location(self.text, self.scheme, self.path)

    def _writer(self) -> AbstractContextManager[Transactions]:
        return database_connector(self).writer(self._place, _PATIENCE, Context.current())

    def _reader(self) -> AbstractContextManager[Reader]:
        return database_connector(self).reader(self._place, _PATIENCE, Context.current())


def connect(database: Place) -> Connection:
    """A database to look at and to run statements on.

    >>> import headrace as hr
    >>> with hr.connect("shop.sqlite") as shop:
    ...     _ = shop.execute("CREATE TABLE t (id int); INSERT INTO t VALUES ($id)", id=7)
    ...     shop.tables(), shop.count("t"), shop.max("t", "id")
    (['t'], 1, 7)
    """
    location = Location.of(database)
    database_connector(location)
    return Connection(location.text, location.scheme, location.within(Path.cwd()).path)


def execute(
    database: Annotated[Place, PLACE],
    sql: Sql | None = None,
    *,
    file: Annotated[Place | None, PLACE] = None,
) -> Step[object, list[tuple[Any, ...]]]:
    """Run SQL, or a file of it, in one transaction. `$name` is one of the run's inputs.

    >>> import headrace as hr
    >>> hr.execute("shop.duckdb", "SELECT $n + 1").run(inputs={"n": 1})
    [(2,)]
    """
    path = None if file is None else Location.of(file).path
    if (sql is None) == (path is None):
        raise UsageError("execute takes either sql or a file")
    return _Execute(Location.of(database), sql or "" if path is None else path)


def _text_of(sql: str | Path) -> str:
    return sql.read_text("utf-8-sig") if isinstance(sql, Path) else sql


class _Execute(Step[object, list[tuple[Any, ...]]]):
    commits = True

    def __init__(self, location: Location, script: str | Path) -> None:
        database_connector(location)
        self.database, self.script = location, script
        # An earlier step may have yet to write the file.
        is_there = isinstance(script, str) or script.is_file()
        self.needs = (
            database_connector(location).parameters_in(_text_of(script)) if is_there else ()
        )

    def apply(self, value: object, context: Context) -> list[tuple[Any, ...]]:
        context.secrets.update(passwords_in(self.database.text))
        context.state.details["target"] = context.mask(self.database.text)
        script = _text_of(self.script)
        for name in database_connector(self.database).parameters_in(script):
            require(name, context.inputs, "input", "this run")
        with connect(self.database).transaction() as database:
            rows = run_once(database, str(self.database), script, context)
        note_written(self.database, context, sql=script)
        return rows
