import json
import random
from decimal import Decimal
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace as hr
from headrace.connectors.files import json_stream, text
from headrace.connectors.files.tokens import BadToken, members_of
from tests.support.files import as_text, read

RECORDS = '[{"id": 1, "note": "a \\"],[{\\\\"}, {"id": 2, "note": null}]'
ROWS = json.loads(RECORDS)
NESTED = (
    '{"id":1,"o":{"n":12345678901234567.891,"day":"2024-01-31"},"l":[{"a":1},null]}\n'
    '{"id":2,"o":null,"l":[]}\n'
    '{"id":3,"o":{"n":1,"late":[1.5]},"l":[{"b":"x"}]}\n'
)


@pytest.fixture(params=[3, 2 << 20])
def block_size(request, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", request.param)
    monkeypatch.setattr(json_stream, "_FIRST_WINDOW", min(request.param, 4096))


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (RECORDS, {}),
        ("\ufeff" + json.dumps(ROWS, indent=2).replace("\n", "\r\n"), {}),
        ("\n".join(map(json.dumps, ROWS)), {}),
        (f'{{"n": 2, "tags": ["x"], "page": {{"items": {RECORDS}, "errors": []}}}}', {}),
        (f'{{"other": [{{"x": 1}}], "a/b": [0, {RECORDS}]}}', {"records": "/a~1b/1"}),
        (f'{{"other": [{{"x": 1}}], "data": {RECORDS}}}', {"records": "data"}),
        (RECORDS.encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_the_records_are_found(content, options, block_size):
    assert read("a.json", content, **options).rows == ROWS


def test_what_is_left_out_is_said():
    assert "those at /data" in read("a.json", f'{{"n": 2, "data": {RECORDS}}}').said
    assert read("a.json", '{"n": 0, "data": []}').rows == []
    assert read("a.json", '{"n": 0, "data": [1]}').rows == [{"n": 0, "data": [1]}]
    assert read("a.json", '{"a": [{"b": 1}]}', records="").rows == [{"a": [{"b": 1}]}]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ('{"a": [{"x": 1}], "b": [{"y": 2}]}', {}, "several lists: '/a', '/b'. Set the records"),
        ('{"data": [{"x": 1}]}', {"records": "/dat"}, "no key 'dat' .* Did you mean 'data'"),
        ('{"data": 5}', {"records": "/data"}, "a.json/data is a single value"),
        ('[{"a": 1}, 2]', {}, "record 2: '2' is not one whole JSON object"),
        ('[{"a": 1},]', {}, "record 2"),
        ('[{"a": 1} {"a": 2}]', {}, "record 1"),
        ('[{"a": 1}]\n\n[{"a": 2}]', {}, "line 3: .* the end of the file"),
        ('[{"a": []}, {"a": [{"b": 1}, {"b": 1, "b": 2}]}]', {}, "record 2, column 'a': the key"),
        ('{"a": [1 2], "b": [{"x": 1}]}', {}, "line 1: .*malformed"),
        ('[{"a": "Zoë"}]'.encode("cp1252"), {}, "not UTF-8.*encoding"),
        ('[{"a": 1}]'.encode("utf-16"), {}, "not UTF-8.*encoding"),
        ('[{"a": 1}]'.encode("utf-16-le"), {}, "not UTF-8.*encoding"),
    ],
)
def test_bad_json_names_its_place(content, options, message, block_size):
    with pytest.raises(hr.StepError, match=message):
        read("a.json", content, **options)


def test_a_file_cut_short_anywhere_is_an_error(block_size):
    content = f'{{"n": "x", "data": {RECORDS}, "more": true}}'
    for length in range(1, len(content)):
        with pytest.raises(hr.StepError, match="a.json, line 1"):
            read("a.json", content[:length])


def test_nested_values_stay_nested_and_exact(block_size):
    assert read("a.jsonl", NESTED).types == {
        "id": "int64",
        "o": "struct<n: decimal(38,3), day: date, late: list<decimal(15,1)>>",
        "l": "list<struct<a: int64, b: text>>",
    }
    for name, table in (("a.parquet", {}), ("a.duckdb", {"table": "t"})):
        (hr.read("a.jsonl") >> hr.write(name, **table)).run()
    first, second, third = pq.read_table("a.parquet").to_pylist()
    assert first["o"]["n"] == Decimal("12345678901234567.891")
    assert (second["o"], second["l"], third["l"]) == (None, [], [{"a": None, "b": "x"}])
    with duckdb.connect("a.duckdb") as db:
        assert db.sql("SELECT o.n, l[1].a FROM t").fetchall()[0] == (first["o"]["n"], 1)
    assert as_text(hr.read("a.jsonl"), "jsonl") == NESTED


@pytest.mark.parametrize("kind", ["csv", "sqlite", "postgres"])
def test_elsewhere_they_are_json(make_target, kind):
    Path("a.jsonl").write_text(NESTED)
    target = make_target(kind)
    target.load(hr.read("a.jsonl"))
    found = [row["o"] and json.loads(row["o"], parse_float=Decimal) for row in target.read_back()]
    assert found == [json.loads(line, parse_float=Decimal)["o"] for line in NESTED.splitlines()]


@pytest.mark.parametrize("kind", ["parquet", "duckdb"])
def test_a_later_load_may_bring_new_members(make_target, kind):
    target = make_target(kind)
    for line in ('{"o":{"a":1}}', '{"o":{"a":1.5,"b":"x"}}'):
        Path("a.jsonl").write_text(line)
        target.load(hr.read("a.jsonl"), mode="append")
    assert [row["o"] for row in target.rows()] == [{"a": 1, "b": None}, {"a": 1.5, "b": "x"}]


@pytest.mark.parametrize(
    "value", ["{}", '{"a":1,"A":2}', json.dumps({f"k{n}": n for n in range(201)})], ids=range(3)
)
def test_what_no_struct_holds_is_json(value):
    found = read("a.jsonl", f'{{"v":{value}}}')
    assert (found.types["v"], json.loads(found.rows[0]["v"])) == ("json", json.loads(value))


def test_a_value_of_another_kind_is_pointed_out(block_size):
    found = read("a.jsonl", '{"v":1}\n{"v":2}\n{"v":"n/a"}\n')
    assert "line 3: column 'v' stays json: 'n/a' stands among numbers" in found.said
    assert read("a.jsonl", null_values="n/a").column() == [1, 2, None]
    with pytest.raises(hr.StepError, match="line 3, column 'v': 'n/a' is not a number"):
        read("a.jsonl", types="v:int")


def test_strings_that_look_typed(block_size):
    found = read("a.jsonl", '{"n":"1.5","d":"2024-01-31"}\n{"n":"2","d":""}\n')
    assert found.rows == [{"n": "1.5", "d": "2024-01-31"}, {"n": "2", "d": ""}]
    assert "line 1: column 'n' stays text: '1.5' is in quotes" in found.said
    assert "line 2: column 'd' stays text" in found.said
    assert read("a.jsonl", types="n:double").column("n") == [1.5, 2]


def test_rows_are_not_added_inside_a_document():
    Path("a.json").write_text(content := f'{{"data": {RECORDS}}}')
    with pytest.raises(hr.StepError, match="no plain list"):
        (hr.read(ROWS) >> hr.write("a.json", mode="append")).run()
    assert Path("a.json").read_text() == content


KEYS = st.text('abA:"\\é ', max_size=2)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text('a1",:[]{}\\\n\0é😀', max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


def present(value):
    if isinstance(value, dict):
        return {key: present(member) for key, member in value.items() if member is not None}
    return [present(element) for element in value] if isinstance(value, list) else value


@given(st.lists(st.dictionaries(KEYS, VALUES, min_size=1, max_size=3), max_size=4), st.booleans())
def test_any_records_come_back_equal(block_size, records, for_the_eye):
    content = json.dumps(records, indent=1 if for_the_eye else None, ensure_ascii=for_the_eye)
    Path("a.json").write_text(content)
    expected = present(json.loads(content, parse_float=Decimal))
    assert present(json.loads(as_text(hr.read("a.json"), "json"), parse_float=Decimal)) == expected
    (hr.read("a.json") >> hr.write("a.arrow", mode="replace", allow_empty=True)).run()
    if records:
        typed = as_text(hr.read("a.arrow"), "json")
        assert present(json.loads(typed, parse_float=Decimal)) == expected


def test_records_are_taken_apart_as_a_parser_takes_them_apart():
    """Each record is a sound one with a few changes."""
    chance = random.Random(1)
    scraps = [*'{}[],:" \t\\1', ',"b":', ', "b": ', ',  "c":1', '},{"a":', '{"x":1', '"\\u0061":']
    sound = ['{"a":1,"b":"x"}', '{"a": "x\\\\", "b": null}', '{"a":[[],{"b":"]"}],"b":{}}', "{}"]
    taken = 0
    for _ in range(4_000):
        record = first = chance.choice(sound)
        for _ in range(chance.randint(0, 2)):
            at = chance.randint(0, len(record))
            record = record[:at] + chance.choice(scraps) + record[at + chance.randint(0, 2) :]
        try:
            expected = json.loads(record)
            is_sound = len(expected.keys()) == len(json.loads(record, object_pairs_hook=list))
        except (ValueError, AttributeError):
            is_sound = False
        try:
            columns = members_of([first.encode(), record.encode()], 10)
        except BadToken as bad:
            assert (bad.index, is_sound) == (1, False), record
            continue
        taken += 1
        found = {key: tokens.text[1].as_py() for key, tokens in columns.items()}
        assert is_sound, record
        assert {key: json.loads(token) for key, token in found.items() if token} == {
            key: value for key, value in expected.items() if value is not None
        }
        assert all(token == token.strip() for token in found.values() if token)
    assert 1_000 < taken < 3_000


@pytest.mark.parametrize("only_ascii", [False, True])
@given(st.lists(st.text('\\"/bnu0\n\t\0é,{}', max_size=6).map("a".__add__), min_size=1, max_size=9))
def test_escapes_and_false_ends_of_records(only_ascii, values):
    rows = [{"v": v, "o": [{"v": v}, {"v": '},{"v"'}], "m": [v, 1][len(v) % 2]} for v in values]
    content = json.dumps({"rows": rows, "more": rows}, ensure_ascii=only_ascii).replace("/", "\\/")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_BYTES", 256)
        found = read("a.json", content, records="/rows", types="m:text").rows
    assert found == [row | {"m": str(row["m"])} for row in rows]


@pytest.mark.parametrize(("name", "text"), [("e.json", "[{}, {}]"), ("e.jsonl", "{}\n{}\n")])
def test_records_without_any_value_are_not_taken_for_no_rows(name, text):
    Path(name).write_text(text)
    assert "no record has a value" in str((hr.read(name) >> hr.write("out.csv")).attempt().error)
