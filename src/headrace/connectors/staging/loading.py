"""Decides whether a load goes in parts, and whether those of an earlier run still count."""

from __future__ import annotations

from contextlib import ExitStack, closing, suppress
from datetime import datetime
from functools import partial
from typing import Any

import msgspec
import pyarrow as pa

import headrace
from headrace.connectors.contract import Load
from headrace.connectors.staging.area import Record
from headrace.connectors.staging.coordinator import Coordinator
from headrace.connectors.staging.folder import FolderArea
from headrace.connectors.staging.obstacles import calls_functions, obstacle
from headrace.connectors.staging.parts import Sizes
from headrace.connectors.staging.places import Staging
from headrace.connectors.staging.recipe import Words
from headrace.connectors.staging.user_code import sources_behind
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.flow.seals import seal
from headrace.table.plan import Scan, Table

FORMAT = 1
# Each part costs a commit, and the time until its first batch is ready.
_PLAIN = Sizes(parts=8, least=4 << 20, most=64 << 20)
_UNASKED = _PLAIN._replace(least=16 << 20)
_WITH_FUNCTIONS = Sizes(parts=24, least=256, most=16 << 20)


class Header(msgspec.Struct, kw_only=True):
    format: int
    versions: str = ""
    recipe: str = ""
    """A seal of the plan and its code, which may hold secrets."""
    now: datetime | None = None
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
        table, context, staging = self._table, self._context, self._staging
        if why := obstacle(table, on_cluster=False):
            self._tell_whole(why)
            return stack.enter_context(table.open(context, final=final))
        if context.cluster and (why := obstacle(table, on_cluster=True)):
            context.notice(f"{self._load.name}: the cluster is not used, since {why}")
            context = context.but(cluster=None)
        words = Words()
        rejects = getattr(context.rejects, "format", None)
        plan = words.of([table, context.config, context.inputs, rejects])
        sources = sources_behind(words.modules)
        recipe = context.mask(plan) + words.of([source.text for source in sources.values()])
        header, why_anew = self._earlier(recipe) if staging.resumes else (None, None)
        anew = header is None or (final and not header.final)
        final, now = final or bool(header and header.final), (header and header.now) or context.now

        def begin() -> list[Record]:
            if why_anew:
                context.notice(f"{self._load.name}: starting over, as {why_anew}")
            sealed = header.recipe if header else seal(recipe) if staging.resumes else ""
            own = Header(format=FORMAT, versions=_versions(), recipe=sealed, now=now, final=final)
            self._is_taken = True
            self._area.take(msgspec.json.encode(own), anew=anew)
            return [] if anew else self._area.records()

        cluster: Any = context.cluster
        coordinator = Coordinator(
            self._area,
            _WITH_FUNCTIONS if calls_functions(table) else _PLAIN if staging.is_asked else _UNASKED,
            context.but(now=now),
            target=self._load.name,
            begin=begin,
            submit=cluster and partial(cluster.submit, table, final, sources),
            stack=ExitStack(),
        )
        try:
            scan = coordinator.opened(table, stack, final)
        finally:
            stack.enter_context(coordinator.stack)  # the workers stop before the source closes
        if scan.spread is not coordinator:
            self._tell_whole("its rows come in one piece")
        if scan.spread is not coordinator or not coordinator.is_worth_it:
            self._is_taken |= bool(header or why_anew)
            return scan
        return self._area.deliver(scan, self._load, coordinator)

    def _earlier(self, recipe: str) -> tuple[Header | None, str | None]:
        """The header of an earlier run, or else why its parts do not count."""
        if (stored := self._area.header()) is None:
            return None, None
        try:
            header = msgspec.json.decode(stored, type=Header)
        except msgspec.DecodeError:
            header = None
        if header is None or (header.format, header.versions) != (FORMAT, _versions()):
            return None, "its parts were staged by another version of Headrace"
        if not header.recipe or seal(recipe, like=header.recipe) != header.recipe:
            return None, "its parts were staged from another source, or by other steps or code"
        return header, None

    def _tell_whole(self, why: str) -> None:
        if self._staging.is_asked:
            lost = ["cannot resume"] * self._staging.resumes
            lost += ["does not use the cluster"] * bool(self._context.cluster)
            self._context.notice(f"{self._load.name}: this load {' and '.join(lost)}, since {why}")


def _versions() -> str:
    return f"{headrace.__version__} {pa.__version__}"
