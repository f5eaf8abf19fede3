"""Every example in the manual runs, and every command, flag and step is in it."""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from headrace.cli.parser import parser
from headrace.workflows.registry import STEPS
from headrace.workflows.schema import json_schema

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_examples_run(page, cli, monkeypatch):
    for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists(), link
    shutil.copytree(ROOT / "examples", "examples", ignore=shutil.ignore_patterns("*.duckdb"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for script in blocks(page, "sh"):
        if script.startswith("headrace"):
            subprocess.run(["sh", "-ec", script], check=True)
    if programs := blocks(page, "python"):
        Path("manual.py").write_text("\n".join(programs))
        subprocess.run([sys.executable, "manual.py"], check=True)
    for workflow in blocks(page, "yaml"):
        Path("manual.yaml").write_text(workflow)
        cli("run", "manual.yaml")
        jsonschema.validate(yaml.safe_load(workflow.replace(" on:", ' "on":')), json_schema())


def words_of(command):
    yield command.prog
    for action in command._actions:
        yield from (
            flag for flag in action.option_strings if flag not in ("-h", "--help", "--version")
        )
        if isinstance(action, argparse._SubParsersAction):
            yield from (word for inner in action.choices.values() for word in words_of(inner))


def test_every_command_flag_and_step_is_documented():
    words = [*words_of(parser()), *(f"`{code}" for code in STEPS)]
    assert [word for word in words if word not in MANUAL] == []
