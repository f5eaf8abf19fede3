"""Checks a workflow file and builds it into ordinary steps."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from types import NoneType
from typing import Any

from headrace.flow.errors import UsageError
from headrace.flow.names import UnknownNameError
from headrace.flow.secrets import masked
from headrace.flow.step import Chain, Step
from headrace.table.plan import Table
from headrace.workflows.binding import Binder
from headrace.workflows.document import WorkflowError, read_document
from headrace.workflows.inputs import Inputs
from headrace.workflows.workflow import Workflow

_KEYS = ["name", "description", "inputs", "rejects", "max_rejects", "steps"]


def load_workflow(path: Path, given: Mapping[str, str] | None = None) -> Workflow:
    """Check a workflow file and build it, with the inputs that its caller gives."""
    root = read_document(path)
    entries = root.mapping("a workflow")
    for key in (key for key in entries if key not in _KEYS):
        raise entries[key].error(str(UnknownNameError("key", key, _KEYS)))
    steps = entries.get("steps", root)
    if not isinstance(steps.value, list) or not steps.value:
        raise steps.error("a workflow needs `steps`, as a list")
    inputs, built = Inputs(), []
    try:
        declared = entries["inputs"].mapping("inputs") if "inputs" in entries else {}
        inputs.settle(declared, given or {})
        binder = Binder(inputs, path.absolute().parent)
        rejects = binder.place(entries["rejects"]) if "rejects" in entries else None
        limit = inputs.expanded(entries["max_rejects"]) if "max_rejects" in entries else None
        for entry in steps.value:
            built.append(binder.step(entry))
            with entry.blamed():
                built[-1].check_inputs(inputs.values)
                _check_order(built)
    except UsageError as error:
        raise WorkflowError(masked(str(error), inputs.secrets)) from None
    name = entries["name"].text("name") if "name" in entries else path.stem
    return Workflow(name, Chain(*built), inputs.values, inputs.secrets, rejects, limit)


def _check_order(steps: Sequence[Step[Any, Any]]) -> None:
    """Refuse a last step that cannot take what the one before it gives."""
    # A step on each row gives a table if it gets one.
    before = [step for step in steps[:-1] if not step.repeats]
    gives_table = bool(before) and before[-1].gives is Table
    if (steps[-1].takes is Table or steps[-1].repeats) and not gives_table:
        raise UsageError(f"{steps[-1].name} needs a table. Put read before it")
    if steps[-1].takes is NoneType and gives_table:
        raise UsageError(f"{steps[-1].name} would drop the table before it. Put write between them")
