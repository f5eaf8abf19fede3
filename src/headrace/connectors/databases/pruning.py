"""Removes old receipts. A run that may have lost one that way cannot be tried again."""

import os
from datetime import UTC, datetime, timedelta

from headrace.connectors.databases.state import RECEIPT, State
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError

KEPT = timedelta(days=30)
_CLOCKS_DIFFER = timedelta(days=1)
_LOOKED_AT = 50
_HORIZON = "pruned", RECEIPT
"""The row that says when the youngest receipt that is gone was written."""


def prune(state: State) -> None:
    """A few from a chance place, so that a load's cost does not grow with the table."""
    cutoff = (datetime.now(UTC) - KEPT).isoformat()
    some = state.removable(RECEIPT, _chance_name(), _LOOKED_AT)
    if old := {name: written for name, written in some if written < cutoff}:
        horizon = max(*old.values(), state.get(*_HORIZON) or "")
        if state.put(*_HORIZON, horizon):
            for name in old:
                state.remove(RECEIPT, name)


def refuse_if_pruned(state: State, target: str, context: Context) -> None:
    """For a retry that has found no receipt."""
    horizon = state.get(*_HORIZON)
    if horizon and context.now < datetime.fromisoformat(horizon) + _CLOCKS_DIFFER:
        raise HeadraceError(
            f"{target} keeps receipts for {KEPT.days} days, so it cannot tell whether this run "
            "has committed there. Look at it, and start a new run"
        )


def _chance_name() -> str:
    """Like the start of a receipt's, which is a run's id."""
    return os.urandom(6).hex()
