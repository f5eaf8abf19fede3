"""Packs a plan for the workers."""

import io
import sys
from importlib import import_module
from types import FunctionType
from typing import Any

import cloudpickle

from headrace.connectors.staging.coordinator import Coordinator
from headrace.connectors.staging.parts import PartWork
from headrace.connectors.staging.worker import Order
from headrace.flow.errors import UsageError, explain
from headrace.flow.state import RunState
from headrace.flow.streams import Deferred
from headrace.table.plan import Table

_SENT = ("inputs", "config", "now", "state", "attempt", "secrets", "identity", "branch")


def order_for(
    table: Table, final: bool, coordinator: Coordinator, phase: str, work: PartWork | None
) -> bytes:
    context, run = coordinator.context, coordinator.context.run
    states, nodes = coordinator.states.values(), context.session.nodes
    sent = {name: getattr(context, name) for name in _SENT}
    sent["run"] = RunState(run.workflow, run.id, run.attempt, notices=list(run.notices))
    sent["secrets"] = context.session.environment_secrets | context.secrets
    sent["results"] = {n: v for n, v in context.results.items() if not isinstance(v, Deferred)}
    order = Order(
        table,
        final,
        coordinator.area,
        coordinator.sizes,
        coordinator.answers,
        phase,
        coordinator.basis,
        work,
        sent,
        {state: nodes[state] for state in states if state in nodes},
        coordinator.rejects.format if coordinator.rejects else None,
    )
    try:
        _Pickler(file := io.BytesIO()).dump(order)
    except Exception as error:
        raise UsageError(
            f"the steps cannot be sent to the cluster: {explain(error)}. Open a connection or a "
            "file inside the function that uses it, or in a module that is imported"
        ) from error
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """Pickle finds a function by its name, which `@step` has given to the step."""
        if isinstance(value, FunctionType) and (module := value.__module__) != "__main__":
            step = getattr(sys.modules.get(module), name := value.__qualname__, None)
            if getattr(step, "function", None) is value:
                return _decorated, (module, name)
        return super().reducer_override(value)


def _decorated(module: str, name: str) -> Any:
    return getattr(import_module(module), name).function
