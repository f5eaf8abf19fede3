import json
import sys
from pathlib import Path

import pytest

from headrace.cli.workflows import graph
from headrace.workflows.document import WorkflowError
from tests.support.runs import load_workflow

STEPS = """
from typing import NamedTuple

class Row(NamedTuple):
    id: int
    domain: str

tries = []

def domain(email: str) -> str:
    return email.partition("@")[2]

def flaky(row: Row) -> Row:
    "Fail once for each row."
    tries.append(row.id)
    if tries.count(row.id) == 1:
        raise ConnectionError
    return row

def is_late(row):
    return row["id"] > 1

def odd(row):
    return row if row["id"] % 2 else None

def last(rows):
    return rows[-1]
"""


@pytest.fixture(autouse=True)
def _path_is_restored(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def workflow(*steps, folder="flows", code=STEPS):
    Path(folder, "shop").mkdir(parents=True, exist_ok=True)
    Path(folder, "shop", "steps.py").write_text(code)
    Path(folder, "in.csv").write_text(
        "id,email\n" + "".join(f"{n},a@{n}.org\n" for n in range(1, 6))
    )
    entries = "".join(f"  - {step}\n" for step in ["read: in.csv", *steps])
    Path(folder, "w.yaml").write_text(f"inputs: {{n: 2}}\nsteps:\n{entries}")
    return Path(folder, "w.yaml")


WHOLE = [
    'derive: {domain: {call: "shop.steps:domain"}, id: id + 0}',
    'each: {call: "shop.steps:flaky", concurrency: "${input.n}"}\n    name: look up\n'
    "    retry: {attempts: 2, delay: 0}\n    timeout: 60",
    'filter_each: {call: "shop.steps:is_late"}',
    'collect_each: {call: "shop.steps:odd", executor: processes, concurrency: 1}',
    'each_slice: {call: "shop.steps:last", size: 2}',
    "write: out.csv\n    retry: 3",
]


def test_functions_run_from_beside_the_file(cli):
    run = json.loads(cli("run", workflow(*WHOLE), "--json").stdout)
    assert Path("flows/out.csv").read_text() == "id,domain\n5,5.org\n"
    assert [(step["name"], step["rows_in"], step["rows_out"]) for step in run["steps"][2:5]] == [
        ("look up", 5, 5),
        ("is_late", 5, 4),
        ("odd", 4, 2),
    ]
    assert run["steps"][2]["counters"] == {"retries": 5}


def test_graph_draws_and_runs_nothing(capsys):
    graph(str(workflow(*WHOLE)), "dot", [], [], False)
    assert r'label="look up\ntimeout 60 s\nretry 2"' in capsys.readouterr().out
    graph("flows/w.yaml", "mermaid", ["n=7"], [], True)
    drawn = json.loads(capsys.readouterr().out)
    assert "each, 7 at a time" in drawn["graph"] and not Path("flows/out.csv").exists()
    described = {"description": "Fail once for each row.", "takes": "Row", "gives": "Row"}
    assert drawn["steps"][2] == {"name": "look up", **described}


def test_two_workflows_may_each_have_a_module_of_one_name():
    for name in "ab":
        step = 'derive: {v: {call: "shop.steps:name"}}'
        path = workflow(step, folder=name, code=f"def name(): return {name!r}")
        assert load_workflow(path).run().to_pylist()[0]["v"] == name


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ('each: ["shop.steps:odd"]', "must be a single value"),
        ("each: {concurrency: 2}", "needs the option 'call'"),
        ('each_slice: {call: "shop.steps:last"}', "needs the option 'size'"),
        ('each: {call: "shop.steps:od"}', "Did you mean 'odd'"),
        ('each: {call: "shop.steps:tries"}', "neither a function nor a step"),
        ('each: {call: "shop.nope:odd"}', "cannot import shop.nope"),
        ('each: {call: "shop.steps:${input.n}"}', 'written as "module:function"'),
        ('each: {call: "shop.steps:odd", concurency: 2}', "Did you mean 'concurrency'"),
        ('each: {call: "shop.steps:odd", concurrency: many}', "must be a whole number"),
        ('derive: {v: {run: "shop.steps:odd"}}', "write SQL, or"),
        ('derive: {v: "${input.n}"}', "pasted into SQL"),
        ("write: out.csv\n    retry: 0", "attempts must be"),
        ('write: a.csv\n  - each: {call: "shop.steps:odd"}', "needs a table"),
        ('write: a.csv\n  - read: {source: in.csv, schema: "shop.steps:Row"}', "no class of rows"),
    ],
)
def test_mistakes_name_their_line(step, message):
    with pytest.raises(WorkflowError, match=rf"w.yaml:[45]: .*{message}"):
        load_workflow(workflow(step))
