"""One pass over the chosen tables, all in one snapshot of the source and several at a time."""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from threading import Lock
from typing import TypeVar

from headrace.connectors.databases.cursors import Cursor, Window, Writers
from headrace.connectors.databases.dialect import RefusedError
from headrace.connectors.databases.reader import OvertakenError, Reader
from headrace.connectors.databases.tables import TableName
from headrace.connectors.location import Location
from headrace.connectors.replicas import open_replica, open_source
from headrace.connectors.replicas.replica import Replica
from headrace.connectors.staging.places import Staging
from headrace.flow.context import Context
from headrace.flow.durations import seconds_of
from headrace.flow.errors import HeadraceError, UsageError, explain
from headrace.flow.names import listed
from headrace.replication.bookmark import Bookmark
from headrace.replication.settings import Deletes, Settings
from headrace.replication.source import SourceTable
from headrace.replication.table_sync import TableSync

T = TypeVar("T")

_MOST_PASSES = 10


@dataclass(frozen=True)
class Failed:
    reason: str
    is_overtaken: bool = False
    is_refused: bool = False
    """Whether a constraint refused it, which another table's rows may yet satisfy."""


class Pass:
    def __init__(
        self,
        reader: Reader,
        replica: Replica,
        target: Location,
        settings: Settings,
        context: Context,
    ) -> None:
        self._reader, self._replica, self._target = reader, replica, target
        self._settings, self._context = settings, context
        self._found = reader.tables()
        self.tables = settings.chosen(self._found, reader.usual_schema)
        self._identity = reader.identity()
        # The bookmarks are read before the snapshot is taken, so none is newer than it.
        is_counted = not (settings.cursor and settings.deletes is Deletes.IGNORE)
        self._survey = replica.survey(self.tables, counts=is_counted)
        if self._survey.identity == self._identity:
            raise UsageError("the source and the target are the same database")
        self._floors = self._cursor_floors() if settings.cursor else {}
        if settings.cursor and not self._floors:
            context.notice(f"no table has a column {listed(settings.cursor)}, so no cursor is used")
        self._writers = Writers.after_a_moment(reader) if self._floors else Writers(frozenset())
        reader.freeze(self.tables)
        self._described = reader.describe(self.tables)
        names = {t: [c.name for c in table.columns] for t, table in self._described.items()}
        settings.check_columns(names, reader.usual_schema)
        self._types_lock, self._has_types = Lock(), False

    @staticmethod
    @contextmanager
    def opened(
        source: Location, target: Location, settings: Settings, context: Context
    ) -> Iterator["Pass"]:
        timeout = settings.lock_timeout
        with (
            open_replica(target, settings.format, timeout, context, settings.write) as replica,
            open_source(source, settings.read, timeout, context) as reader,
        ):
            yield Pass(reader, replica, target, settings, context)

    def dropped_tables(self) -> list[str]:
        """Those that were synced from this source, and that it no longer has."""
        there = {str(table) for table in self._found}
        bookmarks = filter(None, map(Bookmark.of, self._survey.bookmarks))
        return [b.table for b in bookmarks if b.source == self._identity and b.table not in there]

    def each(self, work: Callable[[TableSync], T]) -> dict[TableName, T | Failed]:
        """A table that fails does not stop the others."""

        def guarded(table: TableName) -> T | Failed:
            self._context.checkpoint()
            try:
                return work(self._table_sync(table))
            except Exception as error:
                self._context.checkpoint()
                reason = self._context.mask(explain(error))
                return Failed(reason, isinstance(error, OvertakenError), _is_refusal(error))
            finally:
                done.append(table)
                self._context.state.progress = len(done) / len(self.tables)

        done: list[TableName] = []
        workers = min(self._reader.workers, self._replica.workers, len(self.tables))
        if workers <= 1:
            return {table: guarded(table) for table in self.tables}
        with ThreadPoolExecutor(workers, "headrace-sync") as pool:
            try:
                return dict(zip(self.tables, pool.map(guarded, self.tables), strict=True))
            except BaseException:
                self._context.cancel()
                self._reader.cancel()
                raise

    def _table_sync(self, table: TableName) -> TableSync:
        if table not in self._described:
            raise OvertakenError("it was dropped meanwhile")
        reader, replica, settings = self._reader, self._replica, self._settings
        source = SourceTable(reader, table, self._described[table], settings, self._context)
        held = self._survey.tables[table]
        staging = Staging(self._target, str(table), resumes=True, is_asked=False)
        job = TableSync(source, replica, held, self._identity, settings, self._context, staging)
        job.before_writing = self._adopt_types
        if table in self._floors:
            cursor, floor = self._floors[table]
            cursor, old = replace(cursor, source=source.side.sql), job.old and job.old.position
            types = {name: column.declared for name, column in source.columns.items()}
            job.window = Window(reader, cursor, list(types), types, old, floor, self._writers)
        return job

    def _cursor_floors(self) -> dict[TableName, tuple[Cursor, str | None]]:
        floors = {}
        for name, table in self._reader.describe(self.tables).items():
            types = {column.name: column.type for column in table.columns}
            if cursor := Cursor.among(self._settings.cursor, types, str(name), table.table.sql):
                # A table that cannot be read fails on its own, later.
                with suppress(HeadraceError):
                    floors[name] = (
                        cursor,
                        cursor.floor(self._reader, seconds_of(self._settings.lookback)),
                    )
        return floors

    def _adopt_types(self) -> None:
        with self._types_lock:
            if not self._has_types and self._replica.dialect == self._reader.dialect:
                if definitions := self._reader.custom_types(self._described.values()):
                    self._replica.adopt_types(definitions)
                self._has_types = True


def _is_refusal(error: Exception) -> bool:
    return isinstance(error, RefusedError) or isinstance(error.__context__, RefusedError)


def until_settled(
    source: Location,
    target: Location,
    settings: Settings,
    context: Context,
    work: Callable[[TableSync], T],
) -> Iterator[dict[TableName, T | Failed]]:
    """The results of one pass, and of further ones for as long as others' work comes between."""
    refused_before = sys.maxsize
    for turns_left in reversed(range(_MOST_PASSES)):
        try:
            with Pass.opened(source, target, settings, context) as current:
                for table in current.dropped_tables():
                    context.notice(f"{table} is gone from the source, and stays in the target")
                results = current.each(work)
        except OvertakenError:
            if not turns_left:
                raise
            continue
        yield results
        failures = [result for result in results.values() if isinstance(result, Failed)]
        refused = sum(failure.is_refused for failure in failures)
        # The target's foreign keys may want the tables in another order.
        makes_progress = 0 < refused < min(refused_before, len(results))
        refused_before = refused
        if not makes_progress and not any(failure.is_overtaken for failure in failures):
            return
