"""The commands on workflow files."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from headrace.cli.arguments import pairs
from headrace.cli.output import print_json
from headrace.cli.running import run_workflow


def run(file: str, inputs: list[str], every: str | None, json: bool, **rejects: str | None) -> None:
    """Run a workflow file."""
    from headrace.workflows.loading import load_workflow

    workflow = load_workflow(Path(file), pairs("--input", inputs))
    given: Any = {name: value for name, value in rejects.items() if value is not None}
    run_workflow(replace(workflow, **given), json, every)


def graph(file: str, format: str, inputs: list[str], json: bool) -> None:
    """Draw a workflow file as Mermaid or DOT, without running it."""
    from headrace.flow.drawing import draw
    from headrace.flow.secrets import masked
    from headrace.workflows.loading import load_workflow

    workflow = load_workflow(Path(file), pairs("--input", inputs))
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


def _type_name(hint: object) -> str:
    return hint.__name__.replace("NoneType", "None") if isinstance(hint, type) else str(hint)
