"""Texts on which a pattern could start over at each character, and so take hours."""

import httpx
import pytest

from headrace.connectors.databases import queries
from headrace.connectors.databases.mysql import queries as mysql_queries
from headrace.connectors.http.signs import Signs
from headrace.connectors.location import Location
from headrace.flow.secrets import masked, secrets_in_url
from headrace.workflows.concealing import concealed
from headrace.workflows.document import Node
from headrace.workflows.inputs import Inputs
from tests.support.fuzzing import Refused, outcome

TIMES = 200_000
CASES = {
    "location": (lambda text: repr(Location.of(f"a://{text}"))[4:], [":/", ":/a:"]),
    "query": (lambda text: repr(Location.of(f"http://h?{text}"))[9:], ["a", ":", "@"]),
    "url": (lambda text: secrets_in_url(text) or text, [":/", "http://"]),
    "message": (lambda text: masked(text, {"s3cret": "***"}), ["a", ":/", ":/a:"]),
    "python": (lambda text: concealed(text, [], is_python=True), ["a", "token", "a://"]),
    "sql": (lambda text: "".join(queries.statements(text)), ["/*a", "$a$b,"]),
    "mysql": (lambda text: mysql_queries.with_single_quotes(text, []), ["\\'", '\\"', "/*!"]),
    "link": (lambda text: Signs.of(httpx.Headers({"link": text}), None).link or text, ["<"]),
}


@pytest.mark.parametrize(("name", "unit"), [(n, unit) for n in CASES for unit in CASES[n][1]])
def test_a_long_text_with_nothing_to_find_is_passed_over(name, unit):
    is_untouched = outcome(CASES[name][0], unit * TIMES) == unit * TIMES
    assert is_untouched


@pytest.mark.parametrize("unit", ["${", "${input.a}"])
def test_a_value_full_of_references_is_refused(unit):
    node = Node(unit * TIMES, "flow.yaml:1")
    assert outcome(Inputs({"a": "x"}).expanded, node, is_place=True) is Refused
