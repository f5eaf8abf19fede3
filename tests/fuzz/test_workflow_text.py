"""Workflow files that are nearly right get an error with their place, or load."""

import re
from pathlib import Path

import yaml
from hypothesis import strategies as st

from headrace.workflows.document import Node, WorkflowError, parsed
from headrace.workflows.inputs import Inputs
from headrace.workflows.loading import load
from headrace.workflows.request import Request
from tests.support.fuzzing import Refused, damaged, fuzz, outcome, soup

KEYS = {
    "name": "a",
    "schedule": {"cron": "0 3 * * *", "timezone": "UTC"},
    "inputs": {"n": "1", "day": {"type": "date", "default": "2026-01-31"}},
    "connections": {"shop": "shop.sqlite"},
    "alerts": [{"to": "json://127.0.0.1/a", "on": ["success"]}],
    "retention": "9d",
    "rejects": "bad.csv",
    "max_rejects": "1%",
}
STEPS = [
    {"read": {"source": "shop", "table": "t", "cursor": "at"}, "name": "b", "timeout": "5s"},
    {"read": {"source": "b.csv", "types": {"a": "text"}, "skip": "1", "delimiter": ";"}},
    {"where": "a > $n", "retry": {"attempts": "2", "delay": "1", "jitter": "0"}},
    {"derive": {"b": "a", "c": {"call": "os.path:basename"}}},
    {"select": ["a", "b"]},
    {"rename": {"a": "b"}},
    {"cast": {"a": "decimal(5,2)"}},
    {"flatten": {"columns": "a", "separator": "_"}},
    {"dedupe": "a"},
    {"check": {"rules": ["a"], "unique": "a", "min_rows": "1"}},
    {"sql": {"query": "FROM input, b", "sources": {"b": "b.csv"}}},
    {"each_slice": {"call": "builtins:len", "size": "2", "rate": "1"}},
    {"when": {"test": "$n > 0", "step": {"drop": "a"}}},
    {"route": {"cases": {"str": {"drop": "a"}}}},
    {"fanout": [{"write": "b.csv"}, [{"write": {"to": "shop", "table": "t", "key": "a"}}]]},
    {"store": {"to": "shop", "key": "a", "batch_size": "5"}},
    {"fetch": {"url": "http://127.0.0.1/{a}", "query": {"a": "1"}, "keep": ["a"]}},
    {"sync": {"source": "shop", "target": "b.duckdb", "transforms": {"t": [{"drop": "a"}]}}},
    {"execute": {"database": "shop", "sql": "SELECT $n"}},
    {"run_program": {"arguments": ["true"], "env": {"A": "${input.day}"}}},
]
WRONG = [
    *("", " ", "x", "0", "-1", "1e999", "nan", "9" * 5000, "null", "true", "\0", "~x", "a,a", "("),
    *("${", "${input.n}", "${input.}", "${env.}", "${connection.shop}", "${env.\0}", "x://["),
    *([], {}, ["x"], [["x"]], [{}], {"x": "y"}, {"call": ["x"]}, {"x": {"y": []}}, {"": ""}),
]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if not isinstance(value[key], str):
            yield from places(value[key])


@st.composite
def with_a_wrong_value(draw):
    step = draw(st.sampled_from(STEPS))
    starts = [{"read": "a.csv"}] * (
        step.keys().isdisjoint(["read", "sync", "execute", "run_program"])
    )
    workflow = yaml.safe_load(yaml.dump({**KEYS, "steps": [*starts, step]}))
    within = draw(st.sampled_from([workflow, *[workflow["steps"][-1]] * 3]))
    holder, key = draw(st.sampled_from(list(places(within))))
    holder[key] = draw(st.sampled_from(WRONG))
    return yaml.dump(workflow, sort_keys=False)


WHOLE = yaml.dump({**KEYS, "steps": STEPS[:3]}, default_flow_style=None, sort_keys=False)
YAML_WORDS = [
    *"{}[]:,-?&*!|>'\"#%\\\n\t \0\x85",
    "&a ",
    "*a",
    "<<: ",
    "---\n",
    "? [a]\n",
    '"\\ud800"',
]


@fuzz(150, with_a_wrong_value() | damaged(st.just(WHOLE), *YAML_WORDS))
def test_a_mistake_is_told_with_its_file(text):
    request = Request(file="flow.yaml", text=text)
    try:
        workflow = load(request, whole=False)
    except WorkflowError as error:
        assert str(error).startswith("flow.yaml")
    else:
        stored = request.without_secrets(workflow.header, workflow.step)
        assert "json://127.0.0.1/a" not in stored.text or not workflow.header.alerts


def plain(node):
    if isinstance(node.value, dict):
        return {name: plain(member) for name, member in node.value.items()}
    return node.value if isinstance(node.value, str) else list(map(plain, node.value))


@fuzz(
    100, soup("a", "b: ", "c: 1\n", "- ", "  ", "{a: 1}", "[a, b]", "&x ", "*x", *YAML_WORDS[:19])
)
def test_yaml_has_the_texts_that_pyyaml_finds(text):
    if (root := outcome(parsed, text, Path("flow.yaml"))) is not Refused:
        assert plain(root) == yaml.load(text, yaml.BaseLoader)


TEXTS = soup(*"$ {}a.", "${", "input.a", "${input.a}", "${env.HOME}", most=6)


@fuzz(150, TEXTS, TEXTS)
def test_a_reference_is_replaced_or_refused_and_its_value_is_left_alone(text, value):
    def expanded(text):
        return outcome(Inputs({"a": value}).expanded, Node(text, "flow.yaml:1"))

    assert expanded(text.replace("${", "$${") + " ${input.a}") == f"{text} {value}"
    if re.search(r"(?<!\$)\$\{[^}]*$", text) and "$${" not in text:
        assert expanded(text) is Refused
