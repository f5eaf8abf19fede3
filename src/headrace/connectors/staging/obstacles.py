"""What keeps a plan from being done in parts. It is known before any row moves."""

from collections.abc import Iterable
from dataclasses import replace

from headrace.connectors.staging.held import Held
from headrace.flow.base import Base
from headrace.flow.elements import PerElement
from headrace.table.plan import Changed, Table
from headrace.table.tracing import Traced


def in_parts(table: Table, *, on_cluster: bool) -> Table | str:
    """The plan to do in parts, or else why there is none.

    Before a function, it pays to read a source that cannot be cut, and to cut its rows.
    """
    links = [table]
    while isinstance(link := links[-1], Changed) and not _obstacle(link, on_cluster):
        links.append(link.source)
    if link.can_be_cut:
        return table
    if not calls_functions(table, before=link):
        names = [one.state.name for one in links if isinstance(one, Traced)] or ["its source"]
        return _obstacle(link, on_cluster) or f"{names[-1]} gives its rows in one piece"
    table = Held(links.pop())
    for link in reversed(links):
        assert isinstance(link, Changed)
        table = replace(link, source=table)
    return table


def calls_functions(table: Table, before: Table | None = None) -> bool:
    if table is before or not isinstance(table, Changed):
        return False
    has_own = any(step.calls or step.is_users for step in _steps_of(table))
    return has_own or calls_functions(table.source, before)


def _steps_of(link: Table) -> Iterable[Base]:
    return step.walk() if isinstance(step := getattr(link, "step", None), Base) else ()


def _obstacle(link: Table, on_cluster: bool) -> str | None:
    for step in _steps_of(link):
        if getattr(step, "needs_all_rows", False):
            return f"{step.name} needs all the rows at once"
        if step.commits or getattr(step, "recovers", False):
            return f"{step.name} commits by itself"
        if on_cluster and isinstance(step, PerElement) and (step.pace.rate or step.pace.executor):
            return f"{step.name} has {'a rate' if step.pace.rate else 'an executor'} of its own"
    return None
