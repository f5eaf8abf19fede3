"""What an API or a tap says, when it is not quite what it should be."""

import io
import json
from types import SimpleNamespace

import pytest
from hypothesis import strategies as st

import headrace as hr
from headrace.connectors.singer.messages import Output
from tests.connectors.test_singer import URL, entry, record, schema, state, tap
from tests.support.apis import read
from tests.support.fuzzing import Refused, damaged, fuzz, outcome, soup
from tests.support.web import Answer, web

WRONG = [None, True, 0, -1, 1.5, "", "x", [], [None], ["id", 1], {}, {"type": 5}, {"$ref": "#"}]


@pytest.fixture(scope="module")
def api():
    with web() as server:
        yield server


KEYS = st.lists(soup(*'a0/~ é"', "~1", most=3).filter(bool), min_size=1, max_size=3)


def nested(keys, value):
    return {keys[0]: nested(keys[1:], value)} if keys else value


def pointer(keys):
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)


@fuzz(30, KEYS, KEYS, soup(*"a&=+%#/ é", most=4).map("c{}".format))
def test_a_pointer_finds_the_records_and_the_cursor_under_any_keys(api, records, cursor, token):
    def page(id, following):
        return {"r": nested(records, [{"id": id}]), "c": nested(cursor, following)}

    url = api.serve_in_turn(page(1, token), page(2, None))
    paths = {"records": pointer(["r", *records]), "cursor_path": pointer(["c", *cursor])}
    assert read(url, paginate="cursor", **paths) == [{"id": 1}, {"id": 2}]
    assert api.asked[1].query == {"cursor": token}


SIGNS = st.dictionaries(
    st.sampled_from(
        ["next", "next_cursor", "total", "pages", "has_more", "limit", "links", "meta"]
    ),
    st.sampled_from([*WRONG, 10**30, "?\0", "/a b", "?\ud800", "x://["]),
    max_size=2,
)
LINKS = soup("<", ">", "?a", "/b", ";", ",", '"', "rel=next", "[", "%", "\\", most=6)


@fuzz(50, SIGNS, LINKS, st.sampled_from(["link", "next", "cursor", "offset", "page"]))
def test_odd_signs_of_paging_lose_no_record_that_was_sent(api, signs, link, style):
    first = Answer(json.dumps({"data": [{"id": 1}], **signs}), headers={"Link": link})
    url = api.serve_in_turn(first, {"data": []})
    assert outcome(read, url, paginate=style, records="/data", retries=0) in (Refused, [{"id": 1}])


MESSAGES = [schema(), record(id=1, name="a"), state(at=1), record(id=2, name=None)]
LINES = "\n".join(map(json.dumps, MESSAGES))


@fuzz(200, damaged(st.just(LINES), *'"\\,:[]{}\n', "null", "NaN", "\udcff", "\\ud800"))
def test_damaged_lines_of_a_tap_are_refused_or_read_as_python_does(text):
    options = SimpleNamespace(sample=None, replication_key=None)
    teller = SimpleNamespace(name="tap", options=options, quote=lambda *_: [])
    output, lines = Output(runs=[]), io.BytesIO(text.encode(errors="surrogateescape"))
    if outcome(output.read, lines, ["users"], teller, hr.Context()) is not Refused:
        sent = [json.loads(line) for line in text.split("\n") if line.strip()]
        wanted = [m["record"] for m in sent if (m["type"], m.get("stream")) == ("RECORD", "users")]
        kept = [one.decode(errors="surrogateescape") for run in output.runs for one in run]
        assert json.dumps(list(map(json.loads, kept))) == json.dumps(wanted)


@st.composite
def scripts(draw):
    """A catalog's entry and the messages, with one value of the wrong kind."""
    metadata = [{"breadcrumb": [], "metadata": {"table-key-properties": ["id"]}}]
    script = json.loads(json.dumps([entry(metadata=metadata), *MESSAGES]))
    holder = draw(st.sampled_from(script[:4]))
    key = draw(st.sampled_from(list(holder)))
    while isinstance(inner := holder[key], dict | list) and inner and draw(st.integers(0, 3)):
        keys = list(inner) if isinstance(inner, dict) else range(len(inner))
        holder, key = inner, draw(st.sampled_from(keys))
    holder[key] = draw(st.sampled_from(WRONG))
    return script


@fuzz(20, scripts())
def test_a_tap_with_a_value_of_the_wrong_kind_is_refused_or_gives_its_last_record(script):
    tap(*script[1:], streams=script[:1])
    rows = outcome(lambda: hr.read(URL, table="users").run().to_pylist())
    assert rows is Refused or str(rows[-1]["id"]).startswith("2")
