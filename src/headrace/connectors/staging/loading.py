"""Decides whether a load goes in parts, and whether those of an earlier run still count."""

from __future__ import annotations

from contextlib import ExitStack, closing, suppress
from datetime import datetime
from functools import partial
from typing import Any

import msgspec
import pyarrow as pa

from headrace.connectors.contract import Load
from headrace.connectors.staging.area import Record
from headrace.connectors.staging.coordinator import Coordinator, NothingKept
from headrace.connectors.staging.folder import FolderArea
from headrace.connectors.staging.obstacles import calls_functions, in_parts
from headrace.connectors.staging.parts import Sizes
from headrace.connectors.staging.places import Staging
from headrace.connectors.staging.recipe import Words, digest
from headrace.connectors.staging.user_code import sources_behind
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.flow.seals import seal
from headrace.flow.version import VERSION
from headrace.table.plan import Scan, Table

FORMAT = 1
# Each part costs a commit, and the time until its first batch is ready.
_PLAIN = Sizes(parts=8, least=4 << 20, most=64 << 20)
_UNASKED = _PLAIN._replace(least=16 << 20)
_WITH_FUNCTIONS = Sizes(parts=24, least=256, most=16 << 20)


class Header(msgspec.Struct, kw_only=True):
    format: int
    versions: str
    recipe: str = ""
    """A hash of the plan and its code."""
    now: datetime
    """All the parts have the same `now()`."""
    final: bool = False
    """Whether a guess of the types has failed already."""


class PartedLoad:
    """Leaving it after a success removes the area, and so does any failure that will not resume."""

    def __init__(self, table: Table, load: Load, staging: Staging, context: Context) -> None:
        self._table, self._load, self._staging, self._context = table, load, staging, context
        folder = staging.folder()
        storage = staging.storage if folder.scheme == staging.target.scheme else {}
        self._area = load.area() or FolderArea(folder, storage)
        self._is_taken = False

    def __enter__(self) -> PartedLoad:
        return self

    def __exit__(self, kind: object, error: object, _: object) -> None:
        with closing(self._area), suppress(HeadraceError, OSError):  # else a later load does
            if self._is_taken and (error is None or not self._staging.resumes):
                self._area.remove()

    def staged(self, stack: ExitStack, final: bool) -> Scan | None:
        """The rows that the load has yet to take."""
        context, staging = self._context, self._staging
        table = in_parts(self._table, on_cluster=bool(context.cluster))
        if isinstance(why := table, str) and staging.resumes and context.cluster:
            table = in_parts(self._table, on_cluster=False)
            if not isinstance(table, str):
                context.notice(
                    f"{self._load.name}: this load does not use the cluster, since {why}"
                )
                context = context.but(cluster=None)
        if isinstance(table, str):
            self._tell_whole(table)
            return stack.enter_context(self._table.open(context, final=final))
        words, rejects = Words(), getattr(context.rejects, "format", None)
        plan = words.of([table, context.config, context.inputs, rejects])
        self._sources = sources_behind(words.modules)
        self._recipe = plan + words.of([source.text for source in self._sources.values()])
        earlier = self._earlier() if staging.resumes else None
        if earlier and earlier.final >= final:
            # If no part is kept after all, neither is the earlier run's `now()`.
            with suppress(NothingKept), ExitStack() as own:
                scan = self._go(table, context, earlier, own, anew=False)
                stack.push(own.pop_all())
                return scan
        header = Header(format=FORMAT, versions=_versions(), now=context.now, final=final)
        return self._go(table, context, header, stack, anew=True)

    def _go(
        self, table: Table, context: Context, header: Header, stack: ExitStack, *, anew: bool
    ) -> Scan | None:
        def begin() -> list[Record] | None:
            if anew and self._staging.resumes:
                header.recipe = self._sealed(None)
            self._is_taken = True
            self._area.take(msgspec.json.encode(header), anew=anew)
            return None if anew else self._area.records()

        cluster: Any = context.cluster
        sizes = _PLAIN if self._staging.is_asked else _UNASKED
        coordinator = Coordinator(
            self._area,
            _WITH_FUNCTIONS if calls_functions(table) else sizes,
            context.but(now=header.now),
            target=self._load.name,
            begin=begin,
            submit=cluster and partial(cluster.submit, table, header.final, self._sources),
            stack=ExitStack(),
        )
        try:
            scan = coordinator.opened(table, stack, header.final)
        finally:
            stack.enter_context(coordinator.stack)  # the workers stop before the source closes
        if scan.spread is coordinator and coordinator.is_worth_it:
            return self._area.deliver(scan, self._load, coordinator)
        if not (anew or coordinator.has_begun):
            raise NothingKept
        if scan.spread is not coordinator:
            self._tell_whole("its rows come in one piece")
        return scan

    def _sealed(self, like: str | None) -> str:
        """The slow way only where the recipe may hold a secret."""
        context = self._context
        if not (
            calls_functions(self._table) or context.config or context.inputs or context.secrets
        ):
            return digest(self._recipe)
        return seal(self._recipe, like)

    def _earlier(self) -> Header | None:
        """That of an earlier run of the same plan."""
        if (stored := self._area.header()) is None:
            return None
        self._is_taken, why = True, "another version of Headrace"
        with suppress(msgspec.DecodeError):
            header = msgspec.json.decode(stored, type=Header)
            if (header.format, header.versions) == (FORMAT, _versions()):
                if header.recipe and self._sealed(header.recipe) == header.recipe:
                    return header
                why = "other steps or code, or from another source"
        self._context.notice(f"{self._load.name}: starting over, as its parts were staged by {why}")
        return None

    def _tell_whole(self, why: str) -> None:
        if self._staging.is_asked:
            lost = ["cannot resume"] * self._staging.resumes
            lost += ["does not use the cluster"] * bool(self._context.cluster)
            self._context.notice(f"{self._load.name}: this load {' and '.join(lost)}, since {why}")


def _versions() -> str:
    return f"{VERSION} {pa.__version__}"
