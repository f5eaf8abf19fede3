"""`store`, in every kind of place."""

import asyncio
import dataclasses
import enum
import hashlib
import io
import json
import math
import os
import signal
import socket
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import count
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import pyarrow as pa
import pydantic
import pytest
import redis
from hypothesis import given
from hypothesis import strategies as st

import headrace as hr
from headrace.connectors.documents import memory
from headrace.connectors.documents.keys import name_of
from tests.support.buckets import KEY, SECRET
from tests.support.redis_server import PASSWORD, running_redis

KINDS = ["memory", "folder", "s3", "sftp", "postgres", "sqlite", "duckdb", "redis"]
TWO = [{"id": 1, "v": "a"}, {"id": 2, "v": "b"}]


@pytest.fixture(scope="session")
def redis_url():
    with running_redis() as url:
        yield url


class Shelf:
    """A place, and a reader of all that it holds which does not go through Headrace."""

    def __init__(self, location, texts):
        self.location, self.texts = str(location), texts

    @staticmethod
    def of(database, location):
        return Shelf(
            location, lambda: [t for (t,) in database.sql("SELECT document FROM documents")]
        )

    def store(self, **options):
        return hr.store(self.location, **options)

    def documents(self):
        found = (json.loads(text, parse_float=Decimal) for text in self.texts())
        return sorted(found, key=repr)


@pytest.fixture
def make_shelf(request, make_target):
    def make(kind):
        if kind == "memory":
            url = f"memory://{uuid.uuid4()}"
            return Shelf(url, lambda: memory._kept[url].values())
        if kind == "folder":
            folder = Path("a", "docs")
            return Shelf(folder, lambda: [p.read_bytes() for p in Path().rglob("*.json")])
        if kind == "s3":
            url, fs = request.getfixturevalue("bucket"), request.getfixturevalue("s3_server").fs
            return Shelf(f"{url}/docs", lambda: list(map(fs.cat_file, fs.find(f"{url}/docs"))))
        if kind == "sftp":
            url = request.getfixturevalue("sftp_folder")
            files = Path(urlsplit(url).path, "docs").iterdir
            return Shelf(f"{url}/docs", lambda: [path.read_bytes() for path in files()])
        if kind == "redis":
            client = redis.Redis.from_url(url := request.getfixturevalue("redis_url"))
            request.addfinalizer(client.close)
            client.flushall()
            return Shelf(url, lambda: [client.get(key) for key in client.scan_iter()])
        database = make_target(kind)
        return Shelf.of(database, database.location)

    return make


@pytest.fixture(params=KINDS)
def shelf(request, make_shelf):
    return make_shelf(request.param)


@pytest.fixture
def here(make_shelf):
    return make_shelf("memory")


def fails(match):
    return pytest.raises(hr.StepError, match=match)


def csv(text):
    return hr.read(io.StringIO(text))


def test_running_twice_makes_no_second_copy(shelf):
    items = [*TWO, {"note": "no id"}]
    for _ in range(2):
        assert shelf.store(batch_size=2).run(items) == items
    assert shelf.documents() == items
    assert hr.stored(shelf.location, [2, 3, "1"]) == {2: TWO[1], "1": TWO[0]}


@pytest.mark.parametrize(
    ("rule", "written", "kept"), [("overwrite", 4, ["A", "b", "D"]), ("skip", 1, ["a", "b", "c"])]
)
def test_a_repeated_key_overwrites_or_is_skipped(shelf, rule, written, kept):
    shelf.store().run(TWO)
    later = [{"id": 3, "v": "c"}, {"id": 1, "v": "A"}, {"id": 3, "v": "C"}, {"id": 3, "v": "D"}]
    assert shelf.store(on_repeat=rule, returns="count", batch_size=3).run(later) == written
    assert [document["v"] for document in shelf.documents()] == kept


def test_a_repeated_key_fails_its_whole_batch(shelf):
    strict = shelf.store(on_repeat="fail")
    strict.run(TWO)
    with fails("has the key '2' already"):
        strict.run([{"id": 3}, {"id": 2}])
    with fails("the key '4' comes twice"):
        strict.run([{"id": 4}, {"id": 4}])
    assert shelf.documents() == TWO


def test_of_runs_at_once_only_one_gets_a_key(shelf):
    def claim(worker):
        items = [{"id": n, "by": worker} for n in range(30)]
        return shelf.store(on_repeat="skip", returns="count", batch_size=10).run(items)

    with ThreadPoolExecutor(3) as pool:
        counts = list(pool.map(claim, range(3)))
    owners = [document["by"] for document in shelf.documents()]
    assert (sum(counts), [owners.count(worker) for worker in range(3)]) == (30, counts)


ODD_KEYS = [
    *["ann", "Ann", "ANN", "ann ", " ann", "ann.", "%41nn", "é", "e\u0301", "e", "ß", "ss", "😀"],
    *[".", "..", "../x", "../../../x", "/etc/x", "a/b", "a\\b", "~", "-rf", "_x", ".0.headrace"],
    *["a\0b", "a\0c", "a", "a\nb", "a:b", "*", "a?", "[a]", "it's", '"', "%s", "$1", "a#b", "a+b"],
    *["x" * 200, "x" * 201, "x" * 100_000, "x" * 100_000 + "y", "X" * 5_000, "é" * 5_000],
]


@pytest.mark.parametrize("rule", ["overwrite", "fail"])
def test_any_text_is_a_key_of_its_own(shelf, rule, tmp_path):
    items = {key: {"id": key, "n": n} for n, key in enumerate(ODD_KEYS)}
    assert shelf.store(returns="keys", on_repeat=rule).run(list(items.values())) == ODD_KEYS
    assert shelf.store(returns="count", on_repeat="skip").run(list(items.values())) == 0
    assert hr.stored(shelf.location, ODD_KEYS) == items
    assert len(shelf.texts()) == len(ODD_KEYS)
    assert {path.parent for path in tmp_path.rglob("*.json")} <= {tmp_path / "a" / "docs"}


@given(st.sets(st.tuples(st.sampled_from([0, 65, 199]), st.text("aA4%~./\0é ", min_size=1))))
def test_names_differ_even_where_case_is_ignored(parts):
    keys = {"x" * length + end for length, end in parts}
    names = {name_of(key).lower() for key in keys}
    assert len(names) == len(keys)
    assert all(len(name) <= 200 and Path(name).name == name and name[0] != "." for name in names)


EXACT = {
    "id": 1,
    "big": 2**70 + 1,
    "price": Decimal("12345678901234567.8910"),
    "ratio": 0.1,
    "nan": math.nan,
    "day": date(1, 2, 3),
    "at": datetime(2024, 1, 2, 3, 4, 5, 500_000, UTC),
    "clock": time(1, 2, 3, 40),
    "span": timedelta(days=-1, microseconds=10),
    "raw": b"\x00\xff",
    "token": uuid.UUID(int=5),
    "text": 'a\0"é',
    "none": None,
}
SPELLED = (
    '{"id":1,"big":1180591620717411303425,"price":12345678901234567.8910,"ratio":0.1,"nan":"NaN",'
    '"day":"0001-02-03","at":"2024-01-02T03:04:05.5+00:00","clock":"01:02:03.00004",'
    r'"span":"-23:59:59.99999","raw":"\\x00ff","token":"00000000-0000-0000-0000-000000000005",'
    r'"text":"a\u0000\"é","none":null}'
)


@pytest.mark.parametrize("as_table", [False, True])
def test_values_stay_exact(shelf, as_table):
    shelf.store().run(hr.read([EXACT]).run() if as_table else [EXACT])
    [text] = shelf.texts()
    assert (text if isinstance(text, str) else text.decode()) == SPELLED


def test_a_table_keeps_nanoseconds_and_nested_values(here):
    rows = pa.table({"at": pa.array([1], pa.timestamp("ns")), "in": [{"n": [2**62 + 1, None]}]})
    here.store().run(rows)
    assert here.documents() == [
        {"at": "1970-01-01T00:00:00.000000001", "in": {"n": [2**62 + 1, None]}}
    ]


def hashes(*items):
    return hr.store(f"memory://{uuid.uuid4()}", returns="keys").run(list(items))


def test_the_content_hash_is_sha256_over_canonical_json():
    expected = hashlib.sha256('{"a":[100,1.5,null],"b":{"x":"é","y":true}}'.encode()).hexdigest()
    assert hashes({"b": {"y": True, "x": "é"}, "a": (1e2, Decimal("1.50"), None)}) == [expected]


def test_values_that_differ_have_different_hashes():
    values = [2**70, 2**70 + 1, Decimal("0.1"), Decimal("0.10000000000000000000000000000000001")]
    values += [None, math.nan, math.inf, -math.inf, 1, True, "1", 10, 0, False, "", b"", b"\0"]
    values += [date(2024, 1, 1), datetime(2024, 1, 1), datetime(2024, 1, 1, tzinfo=UTC), [], {}]
    assert len(set(hashes(*({"v": value} for value in values)))) == len(values)


def test_a_rows_hash_depends_on_no_other_row_and_on_no_spelling(here):
    row = "1.5,2024-01-01 10:00:00\n"
    keys = here.store(returns="keys")
    files = [row, row + "0.125,\n", row + "1e-300,\n", "1.50,2024-01-01T10:00\n"]
    found = {(csv("n,at\n" + text) >> keys).run().to_pylist()[0]["key"] for text in files}
    assert found == set(hashes({"at": datetime(2024, 1, 1, 10), "n": 1.5}))


VALUES = st.one_of(
    st.integers(),
    st.floats(),
    st.decimals(-(10**30), 10**30, places=9),
    st.text(st.characters(codec="utf-8")),
    st.binary(),
    st.dates(),
    st.times(),
    st.datetimes(timezones=st.sampled_from([None, UTC])),
    st.uuids(),
)


@given(VALUES)
def test_an_item_and_a_row_of_the_same_values_have_one_key(value):
    keys = hr.store("memory://any", returns="keys")
    [row] = (hr.read([{"v": value}]) >> keys).run().to_pylist()
    assert [row["key"]] == keys.run([{"v": value}])


def test_the_hash_of_a_set_is_the_same_in_every_process():
    assert hashes({"v": set("zyxwvuts")}) == hashes({"v": list("stuvwxyz")})


class Color(enum.Enum):
    RED = "red"


class Point(NamedTuple):
    id: int
    color: Color


class Model(pydantic.BaseModel):
    id: int
    color: Color


@pytest.mark.parametrize(
    "kind", [Point, Model, dataclasses.make_dataclass("Data", ["id", "color"])]
)
def test_objects_are_items_alone_and_in_a_collection(here, kind):
    one, other = kind(id=1, color=Color.RED), kind(id=2, color=Color.RED)
    assert here.store().run(one) is one
    assert here.store().run((other,))[0] is other
    assert here.documents() == [{"id": 1, "color": "red"}, {"id": 2, "color": "red"}]


@pytest.mark.parametrize("as_table", [False, True])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"id": lambda item: f"n{item['n']}", "key": "day"}, "n2.5"),
        ({"key": "day"}, "2024-01-02"),
        ({"key": "n"}, "2.5"),
        ({"key": "day, id"}, '["2024-01-02",7]'),
        ({}, "7"),
    ],
)
def test_the_key_is_a_function_else_a_field_else_id(here, options, expected, as_table):
    items = [{"ID": 7, "day": date(2024, 1, 2), "n": 2.5}]
    keys = here.store(returns="keys", **options).run(hr.read(items).run() if as_table else items)
    assert (keys.to_arrow()["key"].to_pylist() if as_table else keys) == [expected]


def test_an_id_function_may_be_async_or_a_step_and_may_ask_for_the_context(here):
    async def prefixed(item, context: hr.Context):
        return f"{context.inputs['shop']}-{item['id']}"

    for function in (prefixed, hr.step(prefixed)):
        keys = here.store(id=function, returns="keys").run(TWO, inputs={"shop": "x"})
        assert keys == ["x-1", "x-2"]


@pytest.mark.parametrize("blank", [None, "", " \t", math.nan, ("a", None), ()])
def test_a_blank_key_is_an_error_before_anything_is_stored(here, blank):
    with fails(r"element 2 .*: its key .* is blank"):
        here.store(batch_size=1).run([*TWO, {"id": blank}])
    with fails("element 0 .* is blank"):
        here.store(id=lambda item: blank).run(TWO)
    assert here.documents() == []


def test_a_row_with_a_blank_key_is_named_or_rejected(here):
    step = csv("id,v\n1,a\n,x\n2,b\n,y\n") >> here.store(batch_size=1)
    with fails("line 3, column 'id': its key None is blank"):
        step.run()
    assert here.documents() == []
    with fails("line 3, column 'id'"):
        (csv("id,v\n1,a\n,x\n") >> here.store()).run(rejects="bad.csv", max_rejects=0)
    step = csv("id,v\n1,a\n,x\n2,b\n,y\n") >> here.store()
    assert step.run(rejects="worse.csv").to_pylist() == here.documents() == TWO
    assert [row["v"] for row in hr.read("worse.csv").run().to_pylist()] == ["x", "y"]


def cyclic():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (object(), "cannot be kept exactly"),
        (1j, "cannot be kept exactly"),
        ({1: "a", "1": "b"}, "are the same as text"),
        (cyclic(), "holds itself"),
        ("\ud800", "surrogates"),
        (Decimal("1e999999999"), "over 4,300 digits"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_json_cannot_hold_is_refused(here, value, reason):
    with fails(f"element 1 .*{reason}"):
        here.store().run([{"v": 1}, {"v": value}])
    assert here.documents() == []


@pytest.mark.parametrize(
    ("place", "options", "message"),
    [
        ("", {}, "expected a path"),
        (" ", {}, "expected a path"),
        ("-", {}, "cannot store documents in -"),
        ("out.json", {}, "cannot store documents in out.json"),
        ("docs", {"key": ""}, "is blank"),
        ("docs", {"key": ["a", " "]}, "is blank"),
        ("docs", {"id": "email"}, "key='email'"),
        ("docs", {"on_repeat": "merge"}, "one of 'overwrite', 'skip', 'fail'"),
        ("docs", {"returns": "rows"}, "one of 'items', 'keys', 'count'"),
        ("docs", {"batch_size": 0}, "1 or more"),
        ("docs", {"table": "t"}, "no option 'table' in a store in a folder"),
        ("a.sqlite", {"table": " "}, "name the table"),
        ("redis://127.0.0.1", {"table": "a:b"}, "cannot be 'a:b'"),
    ],
)
def test_a_wrong_option_is_an_error_before_any_work(place, options, message):
    with pytest.raises(hr.UsageError, match=message):
        hr.store(place, **options)


def test_a_field_that_is_not_there_gets_a_suggestion(here):
    items = [{"email": "a"}]
    for data in (items, hr.read(items).run()):
        with fails("no field 'emial'. Did you mean 'email'"):
            here.store(key="emial").run(data)


def test_an_endless_iterator_is_stored_a_batch_at_a_time(shelf):
    items = shelf.store(batch_size=3).stream({"id": n} for n in count())
    assert (next(items), len(shelf.texts())) == ({"id": 0}, 3)
    assert ([next(items) for _ in range(3)][-1], len(shelf.texts())) == ({"id": 3}, 6)
    items.close()


def test_counting_drains_an_iterator(here):
    assert here.store(returns="count").run(iter(TWO)) == 2
    assert here.documents() == TWO


def test_an_async_iterator_gives_one(here):
    async def items():
        for item in TWO:
            yield item

    async def keys():
        return [key async for key in await here.store(returns="keys").run_async(items())]

    assert asyncio.run(keys()) == ["1", "2"]


def test_large_documents_make_small_batches(here):
    items = here.store().stream({"id": n, "v": "x" * (3 << 20)} for n in count())
    next(items)
    items.close()
    assert len(here.texts()) == 3


def test_a_table_goes_on_with_its_spelling_and_its_lines(here):
    out = io.StringIO()
    (csv("id,n\n1,1.5\n2,2.25\n") >> here.store() >> hr.write(out, format="csv")).run()
    assert out.getvalue() == "id,n\n1,1.5\n2,2.25\n"
    with fails("'cast' failed.*line 3"):
        (csv("id,n\n1,1\n2,x\n") >> here.store() >> hr.cast(n="integer")).run()


def test_a_table_that_fails_late_stores_nothing(here):
    with fails("'read' failed.*3 fields"):
        (csv("id,v\n" + "1234567,abcdefgh\n" * 150_000 + "1,2,3\n") >> here.store()).run()
    assert here.documents() == []


def test_no_items_store_nothing(shelf):
    for nothing in ([], iter([]), hr.read([]).run(), csv("id\n").run()):
        assert shelf.store(returns="count").run(nothing) == 0
    assert not list(Path().iterdir())


def test_a_retry_does_not_trip_over_its_own_keys(here):
    def items(_, context: hr.Context):
        yield from TWO
        if context.attempt == 1:
            raise ConnectionError
        yield {"id": 3, "v": "c"}

    step = items >> here.store(on_repeat="fail", returns="count", batch_size=1)
    assert step.retry(2, delay=0).run() == len(here.texts()) == 3
    twice = here.store(key="v", on_repeat="fail", batch_size=1).retry(2, delay=0)
    with fails("has the key 'x' already"):
        twice.run([{"v": "x"}, {"v": "x"}])


def test_a_database_may_be_both_the_source_and_the_place(database):
    database.load(TWO)
    (database.source() >> hr.store(database.location, table="docs", lock_timeout=5)).run()
    assert sorted(database.sql("SELECT * FROM docs")) == [
        ("1", "1", '{"id":1,"v":"a"}'),
        ("2", "2", '{"id":2,"v":"b"}'),
    ]


def test_somebody_elses_table_is_left_alone(database):
    database.load("name,id\n1,5\n")
    with fails("is no table of documents"):
        hr.store(database.location, table="t").run(TWO)
    assert database.texts() == [("1", "5")]


def test_a_folder_reads_as_a_table_and_a_link_in_it_is_not_followed():
    Path("outside").write_text("untouched")
    Path("docs").mkdir()
    Path("docs/1.json").symlink_to("../outside")
    hr.store("docs").run(TWO)
    assert hr.read("docs").run().to_pylist() == TWO
    assert Path("outside").read_text() == "untouched"


def test_a_kill_leaves_whole_documents_and_a_rerun_the_rest():
    program = """if True:
        import os, itertools, headrace as hr
        calls, rename, die = itertools.count(), os.replace, lambda: os.kill(os.getpid(), 9)
        os.replace = lambda *a, **k: die() if next(calls) == 30 else rename(*a, **k)
        hr.store("docs").run([{"id": n} for n in range(60)])
    """
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    left = [json.loads(path.read_bytes()) for path in Path("docs").glob("*.json")]
    assert 0 < len(left) <= 59
    items = [{"id": n} for n in range(60)]
    assert hr.store("docs", on_repeat="skip", returns="count").run(items) == 60 - len(left)
    assert sorted(os.listdir("docs")) == sorted(f"{n}.json" for n in range(60))  # noqa: PTH208


def test_redis_has_a_key_for_each_document_and_keeps_its_password_secret(redis_url):
    hr.store(f"{redis_url}/3", table="shop").run([{"id": "A b"}])
    with redis.Redis.from_url(f"{redis_url}/3") as client:
        assert client.get("shop:A b") == b'{"id":"A b"}'
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        reasons = {
            f"redis://:{PASSWORD}@127.0.0.1:{deaf.getsockname()[1]}": "connecting",
            f"{redis_url}/shop": "number",
            f"{redis_url}/99": "out of range",
            redis_url.replace(PASSWORD, f"{PASSWORD}x"): "password",
        }
        for url, reason in reasons.items():
            error = str(hr.store(url).attempt(TWO).error)
            assert reason in error
            assert PASSWORD not in error


def test_a_bucket_takes_its_keys_as_options_and_keeps_them_secret(bucket, s3_server, monkeypatch):
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    keys = {"key": KEY, "secret": SECRET}
    hr.store(bucket, endpoint=s3_server.endpoint, storage_options=keys).run(TWO)
    assert s3_server.fs.cat_file(f"{bucket}/1.json") == b'{"id":1,"v":"a"}'
    wrong = hr.store(bucket, storage_options=keys | {"secret": "a-wrong-secret"})
    outcome = wrong.attempt(TWO, inputs={"given": "a-wrong-secret"})
    assert "Check the credentials" in str(outcome.error)
    assert outcome.run.inputs == {"given": "***"}


def test_a_workflow_file_stores_beside_itself(cli):
    Path("flows").mkdir()
    Path("flows/people.csv").write_text("email,n\nAnn@x.org,1.50\nbob@x.org,2\nann@x.org,3\n")
    Path("flows/naming.py").write_text("def lower(row): return row['email'].lower()")
    Path("flows/flow.yaml").write_text(
        """steps:
  - read: people.csv
  - store: {to: docs, id: {call: "naming:lower"}, on_repeat: skip, returns: keys, batch_size: 2}
  - write: keys.csv
"""
    )
    run = json.loads(cli("run", "flows/flow.yaml", "--json").stdout)
    assert [(step["rows_in"], step["rows_out"]) for step in run["steps"]] == [(3, 3)] * 3
    assert Path("flows/docs/ann@x.org.json").read_text() == '{"email":"Ann@x.org","n":1.50}'
    assert Path("flows/keys.csv").read_text() == "key\nann@x.org\nbob@x.org\nann@x.org\n"
