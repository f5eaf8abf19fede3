"""Runs a cut of the cases of a test that is marked `crossed`, and none that is `long`.

`TORTURE=1` runs them all.

The cut has each value of each parameter, and so each kind of source and of target. Which values
meet turns with the test's name, so the tests between them go through the combinations.
"""

import os
import random
from collections import defaultdict

import pytest

FILES = ("csv", "jsonl", "parquet")


def pytest_configure(config):
    config.addinivalue_line("markers", "crossed: a cut of its cases runs, unless TORTURE is set")
    config.addinivalue_line("markers", "long: it runs only if TORTURE is set")


@pytest.hookimpl(trylast=True)  # after -k, so that it cuts what was asked for
def pytest_collection_modifyitems(config, items):
    if os.environ.get("TORTURE"):
        return
    tests = defaultdict(dict)
    for item in items:
        if item.get_closest_marker("crossed") and hasattr(item, "callspec"):
            tests[item.parent.nodeid, item.originalname][item] = _traits(item)
    spare = {
        item for (_, name), cases in tests.items() for item in cases.keys() - cut(cases, seed=name)
    }
    spare |= {item for item in items if item.get_closest_marker("long")}
    config.hook.pytest_deselected(items=list(spare))
    items[:] = [item for item in items if item not in spare]


def cut(cases, seed):
    """Few of the cases, which between them have every trait."""
    dice = random.Random(seed)
    orders = (dice.sample(list(cases), len(cases)) for _ in range(10))
    return min((list(_greedily(cases, order)) for order in orders), key=len)


def _greedily(cases, order):
    wanted = set().union(*cases.values())
    while wanted:
        best = max(order, key=lambda case: len(cases[case] & wanted))
        wanted -= cases[best]
        yield best


def _traits(item):
    values, traits = dict(item.callspec.params), set()
    if "pair" in values:
        source, values["target"] = values.pop("pair")
        traits |= {("source", source), ("is like", source == values["target"])}
    for mark in item.iter_markers("parametrize"):
        if not isinstance(names := mark.args[0], str):  # values that are given as a row stay one
            traits.add(repr([values.pop(name) for name in names]))
    return traits | {
        (name, "file" if value in FILES else repr(value)) for name, value in values.items()
    }
