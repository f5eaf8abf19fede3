"""The commands. Each imports what it needs when it runs, so that the others start fast."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

import headrace
from headrace.cli import runs
from headrace.cli.arguments import Inputs, Json, pairs
from headrace.cli.copy import copy
from headrace.cli.preview import preview
from headrace.cli.running import run_workflow

app = Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(copy)
app.command()(preview)
app.add_typer(runs.app, name="runs")


def _version(wanted: bool) -> None:
    if wanted:
        print(f"headrace {headrace.__version__}")
        raise Exit


@app.callback()
def options(
    debug: Annotated[bool, Option("--debug", help="Show the traceback of an error.")] = False,
    log_level: Annotated[str, Option(help="debug, info, warning or error.")] = "info",
    version: Annotated[
        bool, Option("--version", callback=_version, help="Print the version.")
    ] = False,
) -> None:
    """Typed ETL: exact values, atomic loads, and a record of every run."""


@app.command()
def run(
    file: Annotated[Path, Argument(help="The workflow's YAML file.")],
    inputs: Inputs = None,
    json: Json = False,
) -> None:
    """Run a workflow file."""
    from headrace.workflows.loading import load_workflow

    run_workflow(load_workflow(file, pairs("--input", inputs)), json)
