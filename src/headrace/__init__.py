"""Typed ETL for Python: exact values, atomic loads, a record of every run."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from headrace.flow import interpreter
from headrace.flow.context import Context
from headrace.flow.errors import Cancelled, DataError, HeadraceError, StepError, UsageError
from headrace.flow.middleware import Middleware
from headrace.flow.state import RunState, Status, StepState
from headrace.flow.step import Step, step

if TYPE_CHECKING:
    from headrace.connectors.contract import Loaded
    from headrace.connectors.steps import read, write
    from headrace.table.plan import Table
    from headrace.table.transforms import cast, derive, drop, rename, select, where

__version__ = "0.1.0"

__all__ = [
    "Cancelled",
    "Context",
    "DataError",
    "HeadraceError",
    "Loaded",
    "Middleware",
    "RunState",
    "Status",
    "Step",
    "StepError",
    "StepState",
    "Table",
    "UsageError",
    "cast",
    "derive",
    "drop",
    "read",
    "rename",
    "select",
    "step",
    "where",
    "write",
]

# These need Arrow, so they load on first use.
_LAZY = {
    "headrace.connectors.contract": ["Loaded"],
    "headrace.connectors.steps": ["read", "write"],
    "headrace.table.plan": ["Table"],
    "headrace.table.transforms": ["cast", "derive", "drop", "rename", "select", "where"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _LAZY.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'headrace' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


def _history() -> Middleware:
    from headrace.runs.history import History

    return History()


interpreter.recorders.append(_history)
