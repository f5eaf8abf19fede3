"""The commands on workflow files."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headrace.cli.arguments import pairs
from headrace.cli.output import aligned, counted, print_json
from headrace.cli.running import run_now
from headrace.flow.errors import UsageError
from headrace.flow.secrets import masked
from headrace.monitoring.logs import say, without_secrets

if TYPE_CHECKING:
    from headrace.workflows.workflow import Workflow


def run(
    file: str, inputs: list[str], overrides: list[str], queue: bool, at: str | None, **rest: Any
) -> None:
    given, changes = pairs("--input", inputs), pairs("--set", overrides)
    if not queue and at is None:
        run_now(file, given, overrides=changes, **rest)
        return
    from headrace.cli.runs import tell_queued
    from headrace.flow.durations import moment_of
    from headrace.runs.commands import Submit
    from headrace.runs.dispatch import dispatch

    json = rest.pop("json")
    for flag in (flag for flag in ("every", "metrics") if rest.pop(flag)):
        raise UsageError(f"--{flag} is not for a queued run")
    due = None if at is None else moment_of(at, ahead=True)
    tell_queued(dispatch(Submit(file, given, changes, at=due, **rest)), json)


def check(files: list[str], inputs: list[str], overrides: list[str], json: bool) -> int:
    from headrace.workflows.folder import workflow_files

    paths = [
        p for file in map(Path, files) for p in (workflow_files(file) if file.is_dir() else [file])
    ]
    if not paths:
        raise UsageError(f"there is no workflow in {', '.join(files)}")
    results = [_checked(path, inputs, overrides) for path in paths]
    for result in results:
        for line in result["unchecked"]:
            say.warning("%s", line)
        if result["error"]:
            say.error("error: %s", result["error"])
        else:
            say.info("%s: %s, no mistake found", result["file"], counted(result["steps"], "step"))
    if json:
        print_json(results)
    return 2 if any(result["error"] for result in results) else 0


def _checked(path: Path, inputs: list[str], overrides: list[str]) -> dict[str, Any]:
    from headrace.monitoring.alerts import check_alerts

    result: dict[str, Any] = {"file": str(path), "workflow": None, "steps": 0, "unchecked": []}
    try:
        workflow = _loaded(path, inputs, overrides)
        unchecked = [*workflow.unchecked, *check_alerts(workflow.header.alerts)]
    except UsageError as error:
        return result | {"error": without_secrets(str(error))}
    found = {"workflow": workflow.name, "steps": len(workflow.step.steps), "unchecked": unchecked}
    return result | found | {"error": None}


def _loaded(path: Path, inputs: list[str], overrides: list[str]) -> Workflow:
    from headrace.workflows.loading import load
    from headrace.workflows.request import Request

    given, changes = pairs("--input", inputs), pairs("--set", overrides)
    return load(Request.of_file(path, given, overrides=changes), whole=False)


def graph(file: str, format: str, inputs: list[str], overrides: list[str], json: bool) -> None:
    from headrace.flow.drawing import draw

    if Path(file).is_dir():
        _draw_lineage(file, format, json)
        return
    workflow = _loaded(Path(file), inputs, overrides)
    drawing = draw(workflow.step, format)
    if not json:
        print(drawing)
        return
    steps = [
        {
            "name": step.name,
            "description": masked(step.description, workflow.secrets),
            "takes": _type_name(step.takes),
            "gives": _type_name(step.gives),
        }
        for step in workflow.step.steps
    ]
    print_json({"workflow": workflow.name, "format": format, "graph": drawing, "steps": steps})


def _draw_lineage(folder: str, format: str, json: bool) -> None:
    from headrace.flow.drawing import draw_links
    from headrace.runs.dispatch import dispatch
    from headrace.runs.lineage import Lineage

    found = dispatch(Lineage(folder))
    links = [(link.start, link.end, str(link.through)) for link in found.links]
    drawing = draw_links([flow.workflow for flow in found.flows], links, format)
    for flow in (flow for flow in found.flows if not flow.reads and not flow.writes):
        say.info("%s has not read or written anything yet", flow.workflow)
    if json:
        print_json({"format": format, "graph": drawing, **asdict(found)})
    else:
        print(drawing)


def _type_name(hint: object) -> str:
    return hint.__name__.replace("NoneType", "None") if isinstance(hint, type) else str(hint)


def steps(code: str | None, schema: bool, json: bool) -> None:
    from headrace.workflows.registry import origins
    from headrace.workflows.schema import described, json_schema
    from headrace.workflows.signatures import Signature

    if schema:
        print_json(json_schema())
        return
    found = [described(Signature.of(one)) for one in ([code] if code else origins())]
    if json:
        print_json(found)
    elif code is None:
        print("\n".join(aligned([one["code"], one["help"].partition("\n")[0]] for one in found)))
    else:
        options = [
            [f"  {one['name']}", one["type"], "required" if one["required"] else _default(one)]
            for one in found[0]["options"]
        ]
        flags = f"  and the flags of `headrace {code} --help`, with _ for -"
        more = [flags if code in ("sync", "verify") else "  and more: see the manual"]
        more *= found[0]["takes_more"]
        print("\n".join([found[0]["help"], "", *aligned(options), *more]).strip())


def _default(option: dict[str, Any]) -> str:
    return "" if option["default"] is None else f"by default {option['default']}"
