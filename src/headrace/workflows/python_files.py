"""A Python file as a workflow."""

from __future__ import annotations

import re
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from types import ModuleType, NoneType
from typing import Any, TypedDict, Unpack, overload

from headrace.flow.calls import signature_of, without_none
from headrace.flow.errors import UsageError, excerpt, explain
from headrace.flow.names import listed, require
from headrace.flow.secrets import is_secret_name
from headrace.flow.step import Step
from headrace.workflows.calls import imported_anew
from headrace.workflows.confinement import Confined, check_place
from headrace.workflows.document import Node, WorkflowError
from headrace.workflows.fitting import fitted
from headrace.workflows.header import Header
from headrace.workflows.inputs import Inputs
from headrace.workflows.request import Request
from headrace.workflows.workflow import Workflow

Builder = Callable[..., Step[Any, Any]]

_TYPES: dict[Any, str] = {str: "text", Path: "text", int: "integer", bool: "boolean"}
_TYPES |= {float: "number", Decimal: "number", date: "date", datetime: "timestamp"}
_DECLARES = re.compile(r"^(?:workflow\s*[:=]|(?:@|\w+ *= *)(?:\w+\.)?workflow\b)", re.MULTILINE)


_RUN_OPTIONS = ("rejects", "max_rejects", "resume", "cluster")


class Settings(TypedDict, total=False):
    name: str
    schedule: str | Mapping[str, str]
    overlap: bool
    alerts: str | Sequence[str | Mapping[str, Any]]
    retention: str
    rejects: str
    max_rejects: int | str
    resume: bool
    cluster: str
    anywhere: Sequence[str]


@dataclass(frozen=True)
class Declared:
    """What `workflow` makes. Calling it gives its step."""

    build: Builder
    settings: Mapping[str, Any]
    header: Header

    def __call__(self, *values: Any, **inputs: Any) -> Step[Any, Any]:
        return self.build(*values, **inputs)


@overload
def workflow(work: Step[Any, Any] | Builder, /, **settings: Unpack[Settings]) -> Declared: ...
@overload
def workflow(**settings: Unpack[Settings]) -> Callable[[Builder], Declared]: ...
def workflow(work: Any = None, /, **settings: Unpack[Settings]) -> Any:
    """Make a Python file a workflow: of a step, or of a function from its inputs to a step.

    The settings are those at the top of a YAML file.

    >>> import headrace as hr
    >>> @hr.workflow(schedule="0 3 * * *")
    ... def orders(minimum: int = 0):
    ...     return hr.read([{"amount": 5}]) >> hr.where("amount > $least", least=minimum)
    >>> orders.header.inputs["minimum"].type, orders(minimum=1).run().to_pylist()
    ('integer', [{'amount': 5}])
    """
    caller = sys._getframe(1)
    place = f"{caller.f_code.co_filename}:{caller.f_lineno}"
    if work is None:
        return lambda function: _declared(function, settings, place)
    return _declared(work, settings, place)


def _declared(work: Any, settings: Mapping[str, Any], place: str) -> Declared:
    if isinstance(work, Step):
        needs = sorted({name for inner in work.walk() for name in inner.needs})
        inputs: dict[str, Any] = {name: {"required": True} for name in needs}
        build, about = (lambda **_: work), {}
    elif callable(work):
        inputs = {one.name: _input(one) for one in signature_of(work)[0]}
        build, about = work, {"description": (work.__doc__ or "").strip().partition("\n")[0]}
    else:
        raise UsageError(f"a workflow is a step or a function that makes one, not {excerpt(work)}")
    for name in settings.get("anywhere", ()):
        inputs[require(name, inputs, "input")]["anywhere"] = True
    keys = {key: value for key, value in settings.items() if key != "anywhere"}
    root = Node.of({**about, **keys, "inputs": inputs}, place)
    return Declared(build, settings, Header.of(root, Path(place.rpartition(":")[0]).stem))


def _input(parameter: Any) -> dict[str, Any]:
    default, kind = parameter.default, without_none(parameter.annotation)
    has_value = default is not parameter.empty and default is not None
    if kind is Any:
        kind = type(default) if has_value else str
    if kind not in _TYPES:
        kinds = listed([kind.__name__ for kind in _TYPES])
        raise UsageError(f"the input {parameter.name!r} must be one of {kinds}")
    type_name = "secret" if kind is str and is_secret_name(parameter.name) else _TYPES[kind]
    rest = {"default": default} if has_value else {"required": default is not None}
    return {"type": type_name, **rest}


def declares_workflow(text: str) -> bool:
    """Without running it, since a folder may hold scripts too."""
    return bool(_DECLARES.search(text))


def declared_in(request: Request) -> Declared:
    module = _blamed(request, lambda: imported_anew(request.path))
    found = getattr(module, "workflow", None)
    if not isinstance(found, Declared | Step):
        found = _the_only_one(module, request.file)
    return found if isinstance(found, Declared) else _declared(found, {}, f"{request.file}:1")


def _the_only_one(module: ModuleType, file: str) -> Declared | Step[Any, Any]:
    declared = {name: one for name, one in vars(module).items() if isinstance(one, Declared)}
    steps = {name: one for name, one in vars(module).items() if isinstance(one, Step)}
    leaves = {name: {*map(id, step.steps)} for name, step in steps.items()}
    whole = {n: steps[n] for n in steps if not any(leaves[n] < other for other in leaves.values())}
    found: Mapping[str, Any] = declared or whole
    if len(found) != 1:
        holds = f"holds several: {listed(found)}" if found else "holds no step"
        raise WorkflowError(f"{file} {holds}. Call the one to run `workflow`")
    one: Declared | Step[Any, Any] = next(iter(found.values()))
    return one


def python_workflow(request: Request, inputs: Inputs, whole: bool) -> Workflow:
    if request.overrides:
        raise UsageError("--set changes the options in a YAML file. In Python, make them inputs")
    declared = declared_in(request)
    inputs.settle(declared.header.inputs, request.inputs, whole)
    parameters = signature_of(declared.build)[0]
    hints = {one.name: without_none(one.annotation) for one in parameters}
    for name, text in inputs.confined.items():  # what the code does with it cannot be seen
        if isinstance(text, Confined) and request.confined_to:
            base, root = request.path.parent, Path(request.confined_to)
            check_place(text, base, root, may_be_prose=hints.get(name) is not Path)
    limits = {name: declared.settings.get(name) for name in _RUN_OPTIONS}
    made = Workflow(declared.header, Step(), inputs.values, inputs.secrets, **limits)  # type: ignore[arg-type]
    if inputs.unknown:
        why = [f"{request.file} is checked in part, since {why}" for why in inputs.unknown.values()]
        return replace(made, unknown=list(inputs.unknown), unchecked=why)
    values = dict(inputs.values)
    for name, value in inputs.values.items():
        if value is None:
            continue
        if hints.get(name) is Path:
            values[name] = Path(
                request.folder if name in inputs.given else request.path.parent, value
            )
        elif hints.get(name) in (float, Decimal):
            values[name] = hints[name](value)
    step = _blamed(request, lambda: declared.build(**values))
    with Node("", request.file).blamed():
        if not isinstance(step, Step):
            raise UsageError(f"the workflow must return a step, and returned {excerpt(step)}")
        step.check_inputs(inputs.names)
        fitted(step, NoneType)
    return replace(made, step=step)


def _blamed(request: Request, work: Callable[[], Any]) -> Any:
    """An error in the file's code, with its line."""
    try:
        return work()
    except WorkflowError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(request.path)]
        line = lines[-1] if lines else getattr(error, "lineno", None) or 1
        raise WorkflowError(f"{request.file}:{line}: {explain(error)}") from error
