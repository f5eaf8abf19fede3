"""Checks what a run is asked to do, and builds it into ordinary steps."""

from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from types import NoneType
from typing import NamedTuple

from headrace.flow.cluster import cluster_for
from headrace.flow.errors import UsageError
from headrace.flow.secrets import masked
from headrace.workflows.confinement import Confined
from headrace.workflows.document import Node, WorkflowError, parsed
from headrace.workflows.header import Header
from headrace.workflows.inputs import Inputs, NotYetKnownError
from headrace.workflows.request import FILE, Request
from headrace.workflows.workflow import Workflow


class Loading(NamedTuple):
    path: Path
    whole: bool
    confined_to: str | None


being_loaded: ContextVar[tuple[Loading, ...]] = ContextVar("headrace_loading", default=())
"""The files that lead to the one at hand, and that one."""


def header_of(request: Request) -> Header:
    """A Python file is imported for this."""
    if request.is_python:
        from headrace.workflows.python_files import declared_in

        return declared_in(request).header
    return Header.of(parsed(request.text, Path(request.file)), Path(request.file).stem)


def load(request: Request, *, whole: bool = True) -> Workflow:
    """Unless `whole` is set, it does without inputs and variables that are missing, as a check."""
    if request.kind != FILE:
        from headrace.workflows.direct import command_workflow

        return _as_requested(command_workflow(request), request)
    inputs, outer = Inputs(), being_loaded.get()
    if request.confined_to and not outer:  # an outer workflow hands them on as confined already
        given = {name: Confined.given(text) for name, text in request.inputs.items()}
        request = replace(request, inputs=given)
    token = being_loaded.set((*outer, Loading(request.path, whole, request.confined_to)))
    try:
        if request.is_python:
            from headrace.workflows.python_files import python_workflow

            workflow = python_workflow(request, inputs, whole)
        else:
            workflow = _from_yaml(request, inputs, whole)
    except UsageError as error:
        raise WorkflowError(masked(str(error), inputs.secrets)) from None
    finally:
        being_loaded.reset(token)
    return _as_requested(replace(workflow, folder=request.path.parent), request)


def _as_requested(workflow: Workflow, request: Request) -> Workflow:
    from headrace.connectors.location import Location

    if request.rejects is not None:
        workflow = replace(
            workflow, rejects=Location.of(request.rejects).within(Path(request.folder))
        )
    if request.max_rejects is not None:
        workflow = replace(workflow, max_rejects=request.max_rejects)
    cluster_for(cluster := request.cluster or workflow.cluster)  # a wrong one is bad usage
    return replace(workflow, resume=request.resume or workflow.resume, cluster=cluster)


def _from_yaml(request: Request, inputs: Inputs, whole: bool) -> Workflow:
    from headrace.flow.rejects import rejects_for
    from headrace.workflows.binding import Binder
    from headrace.workflows.calls import imported, look_in
    from headrace.workflows.overrides import Overrides

    root, folder = parsed(request.text, Path(request.file)), request.path.parent
    header, entries = Header.of(root, Path(request.file).stem), root.mapping("a workflow")
    steps = entries.get("steps", root)
    if not isinstance(steps.value, list) or not steps.value:
        raise steps.error("a workflow needs `steps`, as a list")
    look_in(folder)
    for module in entries.get("modules", Node([], root.place)).items():
        imported(module, module.text("a module"), folder)
    inputs.connections = entries.get("connections", Node({}, root.place)).mapping("connections")
    inputs.settle(header.inputs, request.inputs, whole)
    overrides = Overrides(request.overrides)
    binder = Binder(inputs, request, overrides, whole)
    step = binder.chain(steps, NoneType)
    overrides.refuse_unused()
    rejects = limit = cluster = None
    try:
        rejects = binder.values.place(entries["rejects"]) if "rejects" in entries else None
        limit = inputs.expanded(entries["max_rejects"]) if "max_rejects" in entries else None
        with entries.get("max_rejects", entries.get("rejects", root)).blamed():
            rejects_for(rejects or request.rejects, limit)
        cluster = inputs.expanded(entries["cluster"]) if "cluster" in entries else None
        with entries.get("cluster", root).blamed():
            cluster_for(cluster or None)
    except NotYetKnownError as error:
        if whole:
            raise entries.get("rejects", root).error(str(error)) from None
    return Workflow(
        header,
        step,
        inputs.values,
        inputs.secrets,
        rejects,
        limit,
        "resume" in entries and entries["resume"].flag("resume"),
        cluster or None,
        unknown=list(inputs.unknown),
        unchecked=binder.unchecked,
    )
