"""The commands on workflow files."""

from pathlib import Path

from headrace.cli.arguments import pairs
from headrace.cli.running import run_workflow


def run(file: str, inputs: list[str], json: bool) -> None:
    """Run a workflow file."""
    from headrace.workflows.loading import load_workflow

    run_workflow(load_workflow(Path(file), pairs("--input", inputs)), json)
