"""Packs a plan for the workers."""

import sys
from collections.abc import Mapping

from headrace.connectors.staging.coordinator import Coordinator
from headrace.connectors.staging.packing import as_variable, packed
from headrace.connectors.staging.parts import PartWork
from headrace.connectors.staging.user_code import Source
from headrace.connectors.staging.worker import Code, Order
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
        return packed(order)
    except Exception as error:
        raise UsageError(
            f"the steps cannot be sent to the cluster: {explain(error)}. Open a connection or a "
            "file inside the function that uses it, or in a module that is imported"
        ) from error


def code_for(sources: Mapping[str, Source]) -> Code:
    """The script itself goes with the plan, as far as that uses it."""
    sent = {name: source for name, source in sources.items() if name != "__main__"}
    modules = {name: vars(sys.modules[name]) for name in sent if name in sys.modules}
    variables = {
        (module, name): pickled
        for module, own in modules.items()
        for name, value in list(own.items())
        if not name.startswith("__") and (pickled := as_variable(value))
    }
    return Code(sent, variables)
