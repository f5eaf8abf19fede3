"""What keeps a plan from being done in parts. It is known before any row moves."""

from collections.abc import Iterator

from headrace.flow.base import Base
from headrace.flow.elements import PerElement
from headrace.flow.state import StepState
from headrace.table.plan import Changed, Table
from headrace.table.tracing import Traced


def links(table: Table) -> Iterator[Table]:
    """From its end to its source."""
    yield table
    if isinstance(table, Changed):
        yield from links(table.source)


def states_of(table: Table) -> list[StepState]:
    return [link.state for link in links(table) if isinstance(link, Traced)]


def _steps_of(table: Table) -> Iterator[Base]:
    for link in links(table):
        if isinstance(step := getattr(link, "step", None), Base):
            yield from step.walk()


def calls_functions(table: Table) -> bool:
    return any(step.calls or step.is_users for step in _steps_of(table))


def obstacle(table: Table, *, on_cluster: bool) -> str | None:
    for step in _steps_of(table):
        if getattr(step, "needs_all_rows", False):
            return f"{step.name} needs all the rows at once"
        if step.commits or getattr(step, "recovers", False):
            return f"{step.name} commits by itself"
        if on_cluster and isinstance(step, PerElement) and (step.pace.rate or step.pace.executor):
            return f"{step.name} has {'a rate' if step.pace.rate else 'an executor'} of its own"
    *_, source = links(table)
    if source.can_be_cut:
        return None
    name = next((state.name for state in reversed(states_of(table))), "its source")
    return f"{name} gives its rows in one piece"
