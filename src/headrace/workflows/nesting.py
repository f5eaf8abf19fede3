"""`run_workflow`: another workflow as a step."""

from collections.abc import Collection, Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from headrace.connectors.location import Location
from headrace.flow.cluster import cluster_for
from headrace.flow.context import Context
from headrace.flow.errors import UsageError
from headrace.flow.hints import PLACE
from headrace.flow.rejects import rejects_for
from headrace.flow.step import Step
from headrace.flow.streams import finished
from headrace.workflows.inputs import as_text
from headrace.workflows.loading import Loading, being_loaded, load
from headrace.workflows.request import Request
from headrace.workflows.workflow import Workflow


def run_workflow(
    file: Annotated[str | PathLike[str] | Location, PLACE],
    inputs: Mapping[str, Any] | None = None,
) -> Step[object, Any]:
    """Run another workflow's steps as part of this run, with inputs of its own.

    >>> import headrace as hr, pathlib
    >>> _ = pathlib.Path("add.yaml").write_text("{inputs: {n: 0}, steps: [sql: SELECT $n + 1 n]}")
    >>> hr.run_workflow("add.yaml", {"n": 1}).run().to_pylist()
    [{'n': 2}]
    """
    path, outer = Location.of(file).path, being_loaded.get()
    if path is None or not isinstance(inputs, Mapping | None):
        raise UsageError("run_workflow takes a file, and a mapping of inputs")
    if path.resolve() in (loading.path for loading in outer):
        raise UsageError(f"{path.name} would run itself, without end")
    given = {name: as_text(value) for name, value in (inputs or {}).items()}
    around = outer[-1] if outer else Loading(Path.cwd() / "script", True, None)
    request = Request.of_file(path, given, around.path.parent, confined_to=around.confined_to)
    return _Nested(load(request, whole=around.whole))


class _Nested(Step[object, Any]):
    def __init__(self, workflow: Workflow) -> None:
        self.workflow, self.name, self.parts = workflow, workflow.name, [workflow.step]
        self.description = workflow.header.description

    def check_inputs(self, names: Collection[str]) -> None:
        self.workflow.step.check_inputs([*self.workflow.inputs, *self.workflow.unknown])

    def apply(self, value: object, context: Context) -> Any:
        workflow = self.workflow
        context.secrets.update(workflow.secrets)
        own = rejects_for(workflow.rejects, workflow.max_rejects)
        inner = context.but(
            inputs=workflow.inputs,
            rejects=own or context.rejects,
            resume=workflow.resume or context.resume,
            cluster=context.cluster or cluster_for(workflow.cluster),
        )
        [part] = inner.parts
        try:
            # A table that left here unread would be read with the outer workflow's inputs.
            result = finished(part(None), inner)
        finally:
            if own:
                own.flush(inner)
        inner.settle_rejects()
        return result
