"""`sync` and `verify`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Annotated, Any

from headrace.connectors.contract import Mode
from headrace.connectors.custom.adapter import Custom
from headrace.connectors.custom.options import secrets_among
from headrace.connectors.lineage import note_read, note_written
from headrace.connectors.location import Location
from headrace.connectors.options import as_declared, checked_options
from headrace.connectors.replicas import custom_connector, database_connector, is_folder
from headrace.connectors.steps import Place
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, UsageError
from headrace.flow.hints import PLACE
from headrace.flow.secrets import masks, passwords_in
from headrace.flow.step import Step, as_step
from headrace.replication.passes import Failed, until_settled
from headrace.replication.results import Synced, SyncedTable, Verified, VerifiedTable
from headrace.replication.settings import Deletes, Settings
from headrace.replication.table_sync import TableSync
from headrace.replication.verifying import verified
from headrace.table.plan import Table

if TYPE_CHECKING:
    from headrace.replication.sinks import SinkSync

Transforms = Mapping[str, Step[Table, Table] | Callable[[Table], Table]]

_ONLY_FOR_SYNC = ["cursor", "lookback", "deletes", "adopt", "dry_run"]
_MOST_NAMED = 20


def sync(
    source: Annotated[Place, PLACE],
    target: Annotated[Place, PLACE],
    *,
    tables: str | Sequence[str] = (),
    transforms: Transforms | None = None,
    **options: Any,
) -> Step[object, Synced]:
    """Keep a database, or a folder of files, in step with a database.

    The first run copies each table. Later runs carry only the inserts, updates and deletes.

    >>> import headrace as hr
    >>> _ = (hr.read([{"id": 1}, {"id": 2}]) >> hr.write("a.sqlite", table="t", key="id")).run()
    >>> replicate = hr.sync("a.sqlite", "b.duckdb")
    >>> replicate.run().rows, replicate.run().rows
    (2, 0)
    """
    return _Sync(_Job(source, target, tables, transforms, options))


def verify(
    source: Annotated[Place, PLACE],
    target: Annotated[Place, PLACE],
    *,
    tables: str | Sequence[str] = (),
    repair: bool = False,
    most_keys: int = 100,
    transforms: Transforms | None = None,
    **options: Any,
) -> Step[object, Verified]:
    """Compare every value of a database with its replica. A difference fails the step.

    `.attempt` gives the failure as a value, and its cause has the `result`.

    >>> import headrace as hr
    >>> _ = (hr.read([{"id": 1}]) >> hr.write("a.sqlite", table="t", key="id")).run()
    >>> hr.verify("a.sqlite", "b.duckdb", repair=True).run().tables[0].missing
    1
    >>> hr.verify("a.sqlite", "b.duckdb").run().is_equal
    True
    """
    for name in set(options).intersection(_ONLY_FOR_SYNC):
        raise UsageError(f"verify has no option {name!r}")
    job = _Job(source, target, tables, transforms, options)
    if job.sink and not job.sink.can_read:
        raise UsageError(f"{job.target} cannot be read, so it cannot be verified")
    return _Verify(
        job, as_declared("repair", repair, bool), as_declared("most_keys", most_keys, int)
    )


class ReplicationError(HeadraceError):
    """Some tables failed or differ. `result` tells of all of them."""

    def __init__(self, message: str, result: Synced | Verified) -> None:
        super().__init__(message, result)
        self.result = result

    def __str__(self) -> str:
        return str(self.args[0])


class _Job:
    def __init__(
        self,
        source: Place,
        target: Place,
        tables: str | Sequence[str],
        transforms: Transforms | None,
        options: Mapping[str, Any],
    ) -> None:
        self.source, self.target = Location.of(source), Location.of(target)
        settings = checked_options(Settings, {"tables": tables, **options}, "a sync")
        steps = {name: as_step(step) for name, step in (transforms or {}).items()}
        self.settings = replace(settings, transforms=steps)
        self.secrets = masks([settings.salt]) | secrets_among(settings.write)
        self.secrets |= secrets_among(settings.read)
        self._check_source()
        self._check_target()

    def _check_source(self) -> None:
        custom = _checked_side(self.source, self.settings.read, "read")
        if custom is None:
            database_connector(self.source)
        elif not custom.can_read:
            raise UsageError(f"{self.source} can be written to, but not read")
        elif self.settings.cursor:
            raise UsageError(f"{self.source} is read whole each time, so it takes no cursor")

    def _check_target(self) -> None:
        self.sink = _checked_side(self.target, self.settings.write, "write")
        if is_folder(self.target):
            return
        if self.sink is None:
            database_connector(self.target)
        elif not {Mode.REPLACE, Mode.MERGE}.intersection(self.sink.modes):
            raise UsageError(f"a sync must replace or merge, and {self.target} can do neither")
        elif self.settings.deletes is Deletes.MARK:
            raise UsageError(f"{self.target} cannot mark deleted rows")
        if self.settings.format:
            raise UsageError(f"{self.target} is no folder, so it takes no format")

    def synced(self, table: TableSync) -> SyncedTable:
        if table.source.is_blank:
            _refuse_emptying(table)
            return SyncedTable(table=str(table.source.name), action="unchanged")
        return (_in_sink(table) if self.sink else table).run()

    def verified(self, table: TableSync, repair: bool, most_keys: int) -> VerifiedTable:
        if table.source.is_blank:
            _refuse_emptying(table)
            return VerifiedTable(table=str(table.source.name))
        if self.sink:
            return _in_sink(table).verified(repair, most_keys)
        return verified(table, repair, most_keys)

    def passes(self, context: Context, work: Callable[[TableSync], Any]) -> Any:
        context.secrets.update(passwords_in(self.source.text) | passwords_in(self.target.text))
        places = {"source": self.source, "target": self.target}
        context.state.details.update(
            {side: context.mask(place.text) for side, place in places.items()}
        )
        source, target = (place.within(Path.cwd()) for place in places.values())
        # A bad row must stop its table, or the bookmark would pass it.
        return until_settled(source, target, self.settings, context.but(rejects=None), work)


class _Sync(Step[object, Synced]):
    def __init__(self, job: _Job) -> None:
        self.job, self.secrets = job, job.secrets

    def apply(self, value: object, context: Context) -> Synced:
        tables: dict[str, SyncedTable] = {}

        def work(job: TableSync) -> SyncedTable:
            result = self.job.synced(job)
            # Noted at once, so that a run which is stopped still tells what it committed.
            note(result)
            return result

        def note(result: SyncedTable) -> None:
            with lock:
                tables[result.table] = _added(tables.get(result.table), result)
                context.state.rows_in = context.state.rows_out = Synced(list(tables.values())).rows
                note_read(self.job.source, context, result.table)
                note_written(self.job.target, context, result.table)
            for change in result.changes:
                context.notice(f"{result.table}: {change}")

        lock = Lock()
        try:
            for results in self.job.passes(context, work):
                for name, failure in results.items():
                    if isinstance(failure, Failed):
                        note(SyncedTable(table=str(name), action="failed", error=failure.reason))
        finally:
            synced = Synced([tables[name] for name in sorted(tables)])
            context.state.details["tables"] = [asdict(table) for table in synced.tables]
            context.state.details["dry_run"] = self.job.settings.dry_run
        _raise_for(synced, {table.table: table.error for table in synced.tables if table.error})
        context.checkpoint()
        return synced


class _Verify(Step[object, Verified]):
    def __init__(self, job: _Job, repair: bool, most_keys: int) -> None:
        self.job, self.repair, self.most_keys = job, repair, most_keys
        self.secrets = job.secrets

    def apply(self, value: object, context: Context) -> Verified:
        work = partial(self.job.verified, repair=self.repair, most_keys=self.most_keys)
        tables: dict[str, VerifiedTable] = {}
        for results in self.job.passes(context, work):
            for name, found in results.items():
                if isinstance(found, Failed):
                    found = VerifiedTable(table=str(name), error=found.reason)
                if not (found.is_equal and str(name) in tables and tables[str(name)].repaired):
                    tables[str(name)] = found
        result = Verified(list(tables.values()))
        context.state.rows_in = context.state.rows_out = sum(table.rows for table in result.tables)
        context.state.details["tables"] = [asdict(table) for table in result.tables]
        _raise_for(
            result, {t.table: t.error or "it differs" for t in result.tables if not t.is_equal}
        )
        return result


def _checked_side(location: Location, options: Mapping[str, Any], name: str) -> Custom | None:
    custom = custom_connector(location)
    if custom:
        custom.for_all_tables(location, options)
    elif options:
        raise UsageError(
            f"{name} has the options of a connector of your own, and {location} is none"
        )
    return custom


def _in_sink(table: TableSync) -> "SinkSync":
    from headrace.replication.sinks import SinkSync

    return SinkSync.like(table)


def _refuse_emptying(table: TableSync) -> None:
    if table.held.error:
        raise HeadraceError(table.held.error)
    if table.held.has_rows:
        raise HeadraceError(
            "the source gave no rows and no columns, and the target holds rows. If it is meant "
            "to be emptied, copy the table with the mode replace and allow_empty=true"
        )


def _added(earlier: SyncedTable | None, later: SyncedTable) -> SyncedTable:
    """What two passes did to a table."""
    if earlier is None:
        return later
    counts = {
        n: getattr(earlier, n) + getattr(later, n) for n in ("inserted", "updated", "deleted")
    }
    telling = (
        earlier
        if later.action != "failed" and earlier.action not in ("failed", "unchanged")
        else later
    )
    return replace(telling, changes=[*earlier.changes, *later.changes], **counts)


def _raise_for(result: Synced | Verified, troubles: Mapping[str, str]) -> None:
    named = [f"table {table}: {trouble}" for table, trouble in troubles.items()]
    if len(named) > _MOST_NAMED:
        named[_MOST_NAMED:] = [
            f"and {len(named) - _MOST_NAMED} more tables, whose errors --json and the history have"
        ]
    if named:
        raise ReplicationError("\n".join(named), result)
