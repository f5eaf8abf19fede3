"""The one load procedure: lock, check, stage, publish."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

from headrace.connectors.contract import Connector, Load, Loaded, Mode, WriteOptions
from headrace.connectors.location import Location
from headrace.connectors.receipts import keep_in_run, kept_by_run
from headrace.connectors.repeats import note_commit, refuse_if_stranger
from headrace.connectors.staging.places import Staging
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, UsageError
from headrace.flow.rejects import attempt_at_rows
from headrace.table.plan import Scan, Table, guessing_first
from headrace.table.spool import Spooled

L = TypeVar("L", bound=Load)
Rows = Callable[[ExitStack, bool], Scan | None]
"""Opens the rows, with a final schema or not. None if the load has got them by other ways."""

_EFFECTS = {
    Mode.APPEND: "adds to them",
    Mode.REPLACE: "takes their place",
    Mode.MERGE: "updates them by a key",
}

current_load: ContextVar[tuple[Load, WriteOptions]] = ContextVar("headrace_load")
"""The load that is opening its source, so that an incremental source can find its bookmark."""


def receiving_load(reader: str) -> tuple[Load, WriteOptions]:
    """For an incremental source: the load whose table keeps its bookmark."""
    if (receiving := current_load.get(None)) is None:
        raise UsageError(f"{reader} needs one write after it, whose table keeps the bookmark")
    if receiving[1].mode not in (Mode.APPEND, Mode.MERGE):
        raise UsageError(f"{reader} reads only what is new, so its write must append or merge")
    return receiving


def load_table(
    table: Table, connector: Connector, location: Location, options: WriteOptions, context: Context
) -> Loaded:
    staging = Staging(
        location,
        getattr(options, "table", ""),
        resumes=options.resume or context.resume,
        chosen=options.staging,
        storage=getattr(options, "storage", {}),
    )
    begin = partial(connector.begin, location, options, context)
    loaded = run_load(table, begin, options, context, staging=staging)
    if location.scheme:  # a file keeps its own, and a stream is written again
        keep_in_run(loaded, context)
    if location.scheme or location.path:
        note_commit(loaded.target, context)
    return loaded


def run_load(
    table: Table,
    begin: Callable[[], AbstractContextManager[L]],
    options: WriteOptions,
    context: Context,
    before_publishing: Callable[[L], None] = lambda load: None,
    staging: Staging | None = None,
) -> Loaded:
    def attempt(final: bool) -> Loaded:
        with begin() as load:
            # A frozen worker may wake after its run has gone on elsewhere.
            context.receipts.confirm()
            if context.attempt > 1 and (committed := _committed(load, context)):
                context.notice(f"{load.name}: an earlier attempt committed this load already")
                if not accounted:
                    context.count("rows_before", committed.rows)
                return committed
            refuse_if_stranger(load.name, context)
            if options.mode is None and load.holds_rows():
                raise already_filled(load.name, load.modes)
            with (
                attempt_at_rows(context, commits=True),
                _rows(table, load, staging, context) as rows,
            ):
                token = current_load.set((load, options))
                try:
                    _stage(rows, load, context, final or load.irreversible)
                finally:
                    current_load.reset(token)
                context.settle_rejects(replaces=options.mode is Mode.REPLACE)
                _refuse_emptying(load, options)
                before_publishing(load)
                context.checkpoint()
                return load.publish()

    # A load that this process has made or skipped before is not counted again.
    accounted: list[Loaded] = context.once("accounted", list)
    accounted.append(loaded := guessing_first(attempt))
    return loaded


def _committed(load: Load, context: Context) -> Loaded | None:
    return load.receipt() or kept_by_run(load.name, context)


@contextmanager
def _rows(table: Table, load: Load, staging: Staging | None, context: Context) -> Iterator[Rows]:
    if staging and (staging.resumes or context.cluster):
        from headrace.connectors.staging.loading import PartedLoad

        with PartedLoad(table, load, staging, context) as parted:
            yield parted.staged
        return
    yield lambda stack, final: stack.enter_context(table.open(context, final=final))
    if staging and (left := staging.folder().path) and left.exists():
        import shutil

        shutil.rmtree(left, ignore_errors=True)  # the parts of a load that will not resume now


def _stage(rows: Rows, load: Load, context: Context, final: bool) -> None:
    with ExitStack() as source:
        if (scan := rows(source, final)) is None:
            return
        if scan.holds & load.blocked_by:
            # The source reads the target, so it must let go before the target can change.
            spooled = Spooled.of(scan)
            source.close()
            scan = source.enter_context(spooled.open(context, final=True))
        load.prepare(scan)
        load.stage(scan.partitions)


def already_filled(target: str, modes: Sequence[Mode] = tuple(Mode)) -> HeadraceError:
    choices = ", ".join(f"{mode} {effect}" for mode, effect in _EFFECTS.items() if mode in modes)
    return HeadraceError(f"{target} already holds rows. Choose a mode: {choices}")


def _refuse_emptying(load: Load, options: WriteOptions) -> None:
    empties = options.mode is Mode.REPLACE and not load.received and load.holds_rows()
    if empties and not options.allow_empty:
        raise HeadraceError(
            f"there are no rows to load, and replacing would empty {load.name}. "
            "Set allow_empty=true if that is meant"
        )
