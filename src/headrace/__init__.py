"""Typed ETL for Python: exact values, atomic loads, a record of every run."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from headrace.flow import checkpoints as _checkpoints
from headrace.flow import cluster as _clusters
from headrace.flow import interpreter
from headrace.flow.context import Context
from headrace.flow.errors import (
    Cancelled,
    CheckError,
    DataError,
    HeadraceError,
    StepError,
    UsageError,
)
from headrace.flow.middleware import Middleware, use
from headrace.flow.rejects import Rejects as _Rejects
from headrace.flow.rejects import keepers as _keepers
from headrace.flow.state import Counts, RunState, Status, StepState
from headrace.flow.step import Step, step
from headrace.flow.version import VERSION as _VERSION

if TYPE_CHECKING:
    from headrace.connectors.contract import Loaded
    from headrace.connectors.custom.endpoints import Sink, Source
    from headrace.connectors.custom.registering import connector
    from headrace.connectors.documents.steps import store, stored
    from headrace.connectors.handle import connect, execute
    from headrace.connectors.http.step import fetch
    from headrace.connectors.steps import read, write
    from headrace.flow.branches import When, choose, route, when
    from headrace.flow.containers import batchable
    from headrace.flow.each import collect_each, each, each_slice, filter_each
    from headrace.flow.each_types import Each
    from headrace.flow.outcomes import Attempt, Handle
    from headrace.flow.shapes import fanout, sequence, split
    from headrace.flow.stages import Task, background, pipeline, stage
    from headrace.monitoring.metrics import Metrics
    from headrace.monitoring.tracing import Tracing
    from headrace.replication.steps import sync, verify
    from headrace.runs.commands import submit
    from headrace.runs.dispatch import Message, dispatch, enqueue, handler
    from headrace.shaping.checking import check
    from headrace.shaping.flattening import flatten
    from headrace.shaping.keys import dedupe
    from headrace.shaping.querying import sql
    from headrace.table.plan import Table
    from headrace.table.rows.column import Column
    from headrace.table.transforms import cast, derive, drop, rename, select, where
    from headrace.workflows.nesting import run_workflow
    from headrace.workflows.programs import run_program
    from headrace.workflows.python_files import workflow
    from headrace.workflows.registry import register

__version__ = _VERSION

__all__ = [
    "Attempt",
    "Cancelled",
    "CheckError",
    "Column",
    "Context",
    "Counts",
    "DataError",
    "Each",
    "Handle",
    "HeadraceError",
    "Loaded",
    "Message",
    "Metrics",
    "Middleware",
    "RunState",
    "Sink",
    "Source",
    "Status",
    "Step",
    "StepError",
    "StepState",
    "Table",
    "Task",
    "Tracing",
    "UsageError",
    "When",
    "background",
    "batchable",
    "cast",
    "check",
    "choose",
    "collect_each",
    "connect",
    "connector",
    "dedupe",
    "derive",
    "dispatch",
    "drop",
    "each",
    "each_slice",
    "enqueue",
    "execute",
    "fanout",
    "fetch",
    "filter_each",
    "flatten",
    "handler",
    "pipeline",
    "read",
    "register",
    "rename",
    "route",
    "run_program",
    "run_workflow",
    "select",
    "sequence",
    "split",
    "sql",
    "stage",
    "step",
    "store",
    "stored",
    "submit",
    "sync",
    "use",
    "verify",
    "when",
    "where",
    "workflow",
    "write",
]

# These load on first use, since Arrow is slow to import and a command needs few of the rest.
_LAZY = {
    "headrace.connectors.contract": ["Loaded"],
    "headrace.connectors.custom.endpoints": ["Sink", "Source"],
    "headrace.connectors.custom.registering": ["connector"],
    "headrace.connectors.documents.steps": ["store", "stored"],
    "headrace.connectors.handle": ["connect", "execute"],
    "headrace.connectors.http.step": ["fetch"],
    "headrace.connectors.steps": ["read", "write"],
    "headrace.flow.branches": ["When", "choose", "route", "when"],
    "headrace.flow.containers": ["batchable"],
    "headrace.flow.each": ["collect_each", "each", "each_slice", "filter_each"],
    "headrace.flow.each_types": ["Each"],
    "headrace.flow.outcomes": ["Attempt", "Handle"],
    "headrace.flow.shapes": ["fanout", "sequence", "split"],
    "headrace.flow.stages": ["Task", "background", "pipeline", "stage"],
    "headrace.monitoring.metrics": ["Metrics"],
    "headrace.monitoring.tracing": ["Tracing"],
    "headrace.replication.steps": ["sync", "verify"],
    "headrace.runs.commands": ["submit"],
    "headrace.runs.dispatch": ["Message", "dispatch", "enqueue", "handler"],
    "headrace.shaping.checking": ["check"],
    "headrace.shaping.flattening": ["flatten"],
    "headrace.shaping.keys": ["dedupe"],
    "headrace.shaping.querying": ["sql"],
    "headrace.table.plan": ["Table"],
    "headrace.table.rows.column": ["Column"],
    "headrace.table.transforms": ["cast", "derive", "drop", "rename", "select", "where"],
    "headrace.workflows.nesting": ["run_workflow"],
    "headrace.workflows.programs": ["run_program"],
    "headrace.workflows.python_files": ["workflow"],
    "headrace.workflows.registry": ["register"],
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


def _rejects_file(place: object, limit: object) -> _Rejects:
    from headrace.connectors.rejects import RejectsFile

    return RejectsFile(place, limit)


def _checkpoint(purpose: _checkpoints.Purpose, context: Context) -> _checkpoints.Checkpoint:
    from headrace.runs.checkpoints import StoredCheckpoint

    return StoredCheckpoint(purpose, context)


def _cluster(given: object) -> _clusters.Cluster:
    from headrace.connectors.staging.cluster import DaskCluster

    return DaskCluster(given)


interpreter.recorders.append(_history)
_checkpoints.keepers.append(_checkpoint)
_clusters.makers.append(_cluster)
_keepers.append(_rejects_file)
