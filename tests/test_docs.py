"""Every example in the manual runs, its links hold, and every command, flag and step is in it.

A code block is `sh`, `python`, `yaml` or `toml`, and runs. One without a language is a synopsis,
and must match the commands. `output` and `mermaid` are only shown. Anything else fails here.
"""

import argparse
import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from urllib.parse import urlsplit

import jsonschema
import pytest
import yaml

from headrace.cli.parser import parser
from headrace.workflows.header import KEYS
from headrace.workflows.registry import SETTINGS, STEPS
from headrace.workflows.schema import json_schema
from tests.support import manual
from tests.support.buckets import BUCKET
from tests.support.pages import BLOCK, ROOT, blocks, copy_examples, run_scripts

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
A_SOURCE = {"read": "examples/orders/orders.csv"}


def run_programs(programs):
    """As one, since a later one may go on from an earlier one."""
    Path("manual.py").write_text("\n".join(programs))
    subprocess.run([sys.executable, "manual.py"], check=True)


def run_workflows(texts):
    for text in texts:
        workflow = whole(yaml.safe_load(text.replace(" on:", ' "on":')))
        jsonschema.validate(json.loads(json.dumps(workflow, default=str)), json_schema())
        Path("manual.yaml").write_text(text if "steps:" in text else yaml.dump(workflow))
        dates = (f"{name}=2026-01-31" for name in re.findall(r"(\w+): .*required: true", text))
        inputs = [word for date in dates for word in ("--input", date)]
        subprocess.run(["headrace", "run", "manual.yaml", *inputs], check=True)


def whole(part):
    """A page may show only some steps of a workflow, or only what stands above them."""
    if isinstance(part, list):
        return {"steps": [A_SOURCE] * ("read" not in part[0]) + part}
    return {"steps": [A_SOURCE], **part}


def install_entry_points(texts):
    for number, text in enumerate(texts):
        groups = tomllib.loads(text)["project"]["entry-points"]
        lines = [
            line
            for group, points in groups.items()
            for line in (f"[{group}]", *map(" = ".join, points.items()))
        ]
        (package := Path(f"manual{number}-1.dist-info")).mkdir()
        (package / "METADATA").write_text(f"Name: manual{number}\nVersion: 1\n")
        (package / "entry_points.txt").write_text("\n".join(lines))


RUNNERS = {
    "sh": run_scripts,
    "python": run_programs,
    "yaml": run_workflows,
    "toml": install_entry_points,
}


def foreign_addresses(code):
    """Those of servers that the tests have not started."""
    schemes = "https?|postgresql|mysql|mariadb|rediss?|sftp|tcp|s3|gs|az|abfs"
    urls = re.findall(rf"\b(?:{schemes})(?:\+\w+)?://[^\s\"']*", re.sub(r" # .*", "", code))
    return [url for url in urls if urlsplit(url).hostname not in ("127.0.0.1", BUCKET)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_examples_run(page, request, monkeypatch):
    copy_examples(monkeypatch)
    text, stage = page.read_text(), f"for_{page.stem}"
    for written, own in (request.getfixturevalue(stage) if hasattr(manual, stage) else {}).items():
        text = text.replace(written, own)
    for language, run in RUNNERS.items():
        if codes := blocks(text, language):
            assert not foreign_addresses("\n".join(codes)), "see tests/support/manual.py"
            run(codes)


def unrun(text):
    shown = [*RUNNERS, "output", "mermaid"]
    return [
        code
        for language, code in BLOCK.findall(text)
        if language not in shown and (language or not code.startswith("headrace "))
    ]


def commands(command):
    """Each command's flags, by its name."""
    flags = {flag for action in command._actions for flag in action.option_strings}
    yield command.prog, flags - {"-h", "--help", "--version"}
    for action in command._actions:
        if isinstance(action, argparse._SubParsersAction):
            yield from (found for inner in action.choices.values() for found in commands(inner))


COMMANDS = dict(commands(parser()))


def made_up(text):
    """The flags in synopses that their command lacks, and the extras that there are not."""
    for synopsis in blocks(text, ""):
        for usage in re.split(r"\n(?=headrace )", synopsis):
            name = re.match(r"headrace(?: [a-z]+)*|", usage)[0]
            yield from sorted(set(re.findall(r"--[\w-]+", usage)) - COMMANDS.get(name, set()))
    extras = re.findall(r"""["']\.\[([\w,]+)\]""", text)
    yield from (one for names in extras for one in names.split(",") if one not in EXTRAS)


def broken_links(page, text):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", BLOCK.sub("", text)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def undocumented(text):
    names = {*COMMANDS, *(flag for flags in COMMANDS.values() for flag in flags)}
    names |= {f"`{code}" for code in (*STEPS, *SETTINGS, *KEYS)}
    return sorted(name for name in names if not re.search(rf"{re.escape(name)}(?![\w-])", text))


@pytest.mark.parametrize(
    "page",
    [*PAGES, *sorted(ROOT.glob("examples/*/*.md"))],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_it_has_no_block_that_nothing_runs_and_no_word_or_link_that_leads_nowhere(page):
    text = page.read_text()
    assert unrun(text) == []
    assert list(made_up(text)) == []
    assert list(broken_links(page, text)) == []


def test_every_command_flag_and_step_is_documented():
    assert undocumented(MANUAL) == []


def test_the_readme_leads_to_every_page():
    readme, *others = PAGES
    assert [page.name for page in others if f"(docs/{page.name})" not in readme.read_text()] == []


@pytest.mark.parametrize("name", ["headrace runs pause", "--exclude", "--at", "`each", "`overlap"])
def test_what_is_taken_out_of_the_manual_is_missed(name):
    """Also where a longer name begins with it."""
    assert undocumented(re.sub(rf"{name}(?![\w-])", "", MANUAL)) == [name]


def test_a_faulty_page_is_found_out():
    page = "```text\na\n```\n```\nb\n```\n```\nheadrace copy [--key K] [--adopt]\n```\n"
    page += "[a](docs/none.md) [b](docs/sync.md#none) [c](#none) [d](docs/sync.md#verify) '.[none]'"
    assert unrun(page) == ["a\n", "b\n"]
    assert list(made_up(page)) == ["--adopt", "none"]
    assert list(broken_links(PAGES[0], page)) == ["docs/none.md", "docs/sync.md#none", "#none"]
    assert foreign_addresses("a https://example.com/ http://127.0.0.1:1") == [
        "https://example.com/"
    ]
