"""One reply: its format, its values, and the request that asks for it."""

import gzip
import json
import subprocess
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import headrace as hr
from headrace.testing import SourceTests, Target
from tests.support.apis import failure, read, rows_of
from tests.support.web import Answer

EXACT = [{"zip": "00501", "price": Decimal("12345678901234567.891"), "day": date(2024, 1, 31)}]
SPELLED = {
    "application/hal+json": '[{"zip":"00501","price":12345678901234567.891,"day":"2024-01-31"}]',
    "application/x-ndjson": '{"zip":"00501","price":12345678901234567.891,"day":"2024-01-31"}\n',
    "text/csv; charset=utf-8": "zip;price;day\n00501;12345678901234567,891;31.01.2024\n",
    "text/xml": "<rows><row><zip>00501</zip><price>12345678901234567.891</price>"
    "<day>2024-01-31</day></row></rows>",
}


class _Served(Target):
    def fill(self, rows):
        def page(asked):
            start = asked.number("offset")
            return {"data": rows[start : start + 4000], "total": len(rows)}

        self.api.serve(page)


class TestConformance(SourceTests):
    @pytest.fixture
    def target(self, api):
        served = _Served(f"{api.url}/items", paginate="offset")
        served.api = api
        return served


@pytest.mark.parametrize("type", SPELLED)
@pytest.mark.parametrize("is_paged", [False, True])
def test_the_content_type_tells_the_format_and_values_stay_exact(api, type, is_paged):
    link = {"Link": "<?p=2>; rel=next"} if is_paged else {}
    url = api.serve_in_turn(Answer(SPELLED[type], type=type, headers=link), Answer(status=204))
    assert read(url) == EXACT


@pytest.mark.parametrize("name", ["t.parquet", "t.csv.gz", "t.jsonl.zst", "t.xlsx", "t.json.gz"])
def test_a_plain_file_is_told_by_its_name(api, name):
    (hr.read(EXACT) >> hr.write(name)).run()
    expected, data = hr.read(name).run().to_pylist(), Path(name).read_bytes()
    api.serve(Answer(data, type="application/octet-stream"))
    assert read(f"{api.url}/files/{name}?v=1") == expected
    named = {"Content-Disposition": f'attachment; filename="{name}"'}
    assert read(api.serve(Answer(data, type=None, headers=named))) == expected


def test_a_format_that_cannot_be_told_is_asked_for(api):
    url = api.serve(Answer("id\n1\n", type="text/plain"))
    assert "Set the format option" in failure(url)
    assert read(url, format="csv") == [{"id": 1}]
    assert "no option 'records' in a CSV reply" in failure(url, format="csv", records="/x")


def test_the_charset_and_the_options_of_a_file_apply(api):
    url = api.serve(Answer("n|v\nü|NA\n".encode("cp1252"), type="text/csv; charset=cp1252"))
    assert read(url, delimiter="|", null_values="NA", types="v:integer") == [{"n": "ü", "v": None}]


def test_gzip_is_unpacked_and_must_be_whole(api):
    packed, headers = gzip.compress(b"id\n" + b"1\n" * 5000), {"Content-Encoding": "gzip"}
    assert len(read(api.serve(Answer(packed, type="text/csv", headers=headers)))) == 5000
    url = api.serve(Answer(packed[:-12], type="text/csv", headers=headers))
    assert "cannot be unpacked" in failure(url)
    twice = Answer(gzip.compress(packed), type="text/csv", headers=headers)
    assert len(read(api.serve(twice))) == 5000


def test_a_long_reply_goes_through_a_file(api):
    rows = [{"id": n, "v": "x" * 1000} for n in range(3000)]
    assert read(api.serve({"data": rows, "next": None})) == rows


def test_a_proxy_is_taken_from_the_environment(api, foreign, monkeypatch):
    monkeypatch.setenv("http_proxy", foreign.url)
    url = api.serve(rows_of(1))
    foreign.serve(rows_of(2))
    assert read(url) == rows_of(1)
    monkeypatch.setenv("no_proxy", "other")
    assert read(url) == rows_of(2)
    assert foreign.asked[0].target == url


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"meta": {"v": 1}, "result": {"things": rows_of(2)}}, rows_of(2)),
        ({"id": 1, "error": "its own", "total": 9}, [{"id": 1, "error": "its own", "total": 9}]),
        ({"items": rows_of(1), "links": [{"rel": "self", "href": "/"}]}, rows_of(1)),
        ({"items": [], "links": [{"rel": "self", "href": "/"}]}, []),
        ({"data": [], "errors": []}, []),
        ({"data": None, "total": 0}, []),
        ('{"id": 0}\n{"id": 1}\n', rows_of(2)),
    ],
)
def test_the_records_are_found(api, body, expected):
    assert read(api.serve(body)) == expected


def test_records_chooses_among_lists_as_for_a_file(api):
    url = api.serve({"a": rows_of(1), "b": {"c": rows_of(2)}})
    assert "holds several lists" in failure(url)
    assert read(url, records="/b/c") == rows_of(2)
    assert "no key '/b/d'" in failure(url, records="/b/d")
    url = api.serve({"a": rows_of(1), "total": 1, "pages": 1})
    assert "no key '/b'" in failure(url, records="/b", paginate="none")


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (Answer({"ok": False, "error": "invalid_auth"}), "with an error: invalid_auth"),
        (Answer({"success": False, "message": "bad key"}), "success is false.*bad key"),
        (Answer({"data": rows_of(1), "errors": [{"message": "partly"}]}), "partly"),
        (Answer({"data": None, "errors": [{"message": "denied"}]}), "denied"),
        (Answer("<r><error>no entry</error></r>", type="text/xml"), "no entry"),
        (Answer("<!-- x --><!DOCTYPE html><p>Log in", type="text/csv"), "an HTML page"),
        (Answer(""), "with no JSON"),
        (Answer({"job": 1}, 202), "not ready"),
        (Answer('[{"id": 1}, {"id"'), "Is the file whole"),
        (Answer({"message": "who?"}, 403), '403 Forbidden: {"message":"who\\?"}'),
    ],
)
def test_an_error_is_never_taken_for_rows(api, answer, said):
    with pytest.raises(hr.StepError, match=said):
        read(api.serve(answer))
    assert len(api.asked) == 1


def test_the_request_is_as_the_user_gave_it(api):
    url = api.serve([])
    query = {"q": "a&b=c #", "n": [1, 2], "on": True, "day": date(2024, 1, 2), "none": None}
    read(f"{url}?raw=a+b%2F", query=query, headers={"X-A": "é"}, body={"n": Decimal("1.10")})
    [asked] = api.asked
    assert asked.target == "/items?raw=a+b%2F&q=a%26b%3Dc%20%23&n=1&n=2&on=true&day=2024-01-02"
    assert (asked.method, asked.body) == ("POST", b'{"n":1.10}')
    assert asked.headers["X-A"].encode("latin-1") == "é".encode()
    read(
        url,
        method="put",
        body={"a": "b c"},
        headers="Content-Type: application/x-www-form-urlencoded",
    )
    assert (api.asked[1].method, api.asked[1].body) == ("PUT", b"a=b%20c")


@given(st.text(st.sampled_from("a/?#&=%2.{}+ é\n\\@:"), min_size=1).filter(lambda v: v.strip(".")))
def test_any_value_stays_one_value(api, value):
    from urllib.parse import unquote

    api.serve([])
    read(f"{api.url}/u/{{v}}/x?a={{v}}", values={"v": value}, query={"b": value})
    [asked] = api.asked
    assert [unquote(part) for part in asked.path.split("/")] == ["", "u", value, "x"]
    assert asked.query == {"a": value, "b": value}


@pytest.mark.parametrize("value", ["", ".", ".."])
def test_a_value_cannot_lead_to_another_path(api, value):
    assert "cannot stand for {v}" in failure(f"{api.url}/u/{{v}}/x", values={"v": value})
    assert not api.asked


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"paginate": "pages"}, "paginate must be one of"),
        ({"page_sise": 5}, "Did you mean 'page_size'"),
        ({"page_size": 0}, "page_size must be"),
        ({"cursor_param": "after"}, "no effect without paginate=cursor"),
        ({"since": "2024"}, "no effect without incremental"),
        ({"headers": {"A": "s3cret\r\nB: c"}}, "line break"),
        ({"headers": "s3cret"}, "Name: value"),
        ({"token": "s3cret\nB: c"}, "line break"),
        ({"token": ""}, "token is empty"),
        ({"token": "s3cret", "user": "b"}, "not both"),
        ({"client_id": "a"}, "no effect without token_url"),
        ({"format": "sqlite"}, "cannot be a sqlite database"),
        ({"only_new": True}, "for files"),
    ],
)
def test_a_wrong_option_is_an_error_before_any_request(api, options, said):
    with pytest.raises(hr.UsageError, match=said) as raised:
        hr.read(api.url, **options)
    assert "s3cret" not in str(raised.value)


def test_httpx_loads_only_when_it_is_used_and_its_absence_names_the_extra(api):
    program = f"""if True:
        import sys; sys.modules["httpx"] = None
        import headrace as hr, headrace.workflows.registry
        hr.read({api.url!r})
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert 'pip install ".[http]"' in done.stderr.splitlines()[-1]


@settings(max_examples=30)
@given(*[st.lists(st.integers(0, 1), max_size=3)] * 3, st.sampled_from([None, 20]))
def test_records_with_doubles_around_them_are_cut_out_whole(api, before, ids, after, indent):
    lists = [[{"id": n} for n in some] for some in (before, ids, after)]
    page = {"before": lists[0], "data": lists[1], "next": "/last", "after": lists[2]}
    ends = [{"data": rows_of(1, 8), "next": "/middle"}, {"data": rows_of(1, 9)}]
    url = api.serve_in_turn(ends[0], Answer(json.dumps(page, indent=indent)), ends[1])
    assert read(url, paginate="next") == [{"id": n} for n in (8, *ids, 9)]
