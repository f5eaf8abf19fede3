"""Each way of paging, and the ways that paging goes wrong."""

import threading
import time
from email.utils import formatdate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import headrace as hr
from tests.support.apis import QUICK, failure, read, rows_of
from tests.support.web import Answer

STYLES = ["link", "next", "cursor", "offset", "page"]


def paged(style, rows, most=3, format="json"):
    """An API that caps the size of its pages."""

    def answer(asked):
        size = min(asked.number("limit", most), most)
        start = (
            asked.number("cursor") or asked.number("offset") or (asked.number("page", 1) - 1) * size
        )
        part, end = rows[start : start + size], start + size
        link = f"/items?offset={end}&limit={size}" if end < len(rows) else None
        beside = {"next": {"next": link}, "cursor": {"next_cursor": link and str(end)}}.get(
            style, {}
        )
        headers = {"Link": f'<{link}>; rel="next"'} if link and style == "link" else {}
        if format == "csv":
            headers |= {
                f"X-{name.replace('_', '-')}": value or "" for name, value in beside.items()
            }
            return Answer("id\n" + "".join(f"{r['id']}\n" for r in part), 200, "text/csv", headers)
        if format == "xml":
            inner = [f"<item><id>{row['id']}</id></item>" for row in part]
            inner += [f"<{n}>{(v or '').replace('&', '&amp;')}</{n}>" for n, v in beside.items()]
            return Answer(f"<reply>{''.join(inner)}</reply>", 200, "text/xml", headers)
        return Answer({"data": part, **beside}, headers=headers)

    return answer


@pytest.mark.parametrize("format", ["json", "xml", "csv"])
@pytest.mark.parametrize("style", STYLES)
def test_each_style_in_each_format(api, style, format):
    url = api.serve(paged(style, rows_of(7), format=format))
    assert read(url, paginate=style, page_size=100) == rows_of(7)
    assert api.asked[0].query["limit"] == "100"


@settings(max_examples=40)
@given(st.sampled_from(STYLES), st.integers(0, 9), st.integers(1, 4), st.none() | st.integers(1, 5))
def test_each_row_comes_once_whatever_the_sizes(api, style, count, most, size):
    url = api.serve(paged(style, rows_of(count), most))
    assert read(url, paginate=style, page_size=size) == rows_of(count)


@pytest.mark.parametrize("around", ["{}", "<items>{}</items>"])
def test_an_xml_page_of_one_record_or_none_is_no_record_itself(api, around):
    inner = [around.format(f"<item><id>{n}</id><total>7</total></item>") for n in (0, 1)]
    pages = [f"<r><next>/2</next>{inner[0]}</r>", f"<r><next/>{inner[1]}</r>"]
    url = api.serve_in_turn(*(Answer(page, type="text/xml") for page in pages))
    assert read(url, paginate="next") == [{"id": n, "total": 7} for n in (0, 1)]
    assert read(api.serve(Answer("<r><total>0</total></r>", type="text/xml"))) == []


def test_the_parameters_have_the_usual_names_or_the_users(api):
    url = api.serve_in_turn(rows_of(2), [], rows_of(2))
    read(url, paginate="offset", page_size=2)
    assert [a.query for a in api.asked] == [{"limit": "2", "offset": n} for n in "020"]
    api.serve_in_turn(rows_of(2), [], rows_of(2))
    read(url, paginate="page", page_size=2, page_param="p", limit_param="n", query={"p": 0})
    assert [a.query for a in api.asked] == [{"n": "2", "p": n} for n in "010"]
    api.serve_in_turn({"data": rows_of(2), "m": {"go": "a+/=&"}}, {"data": [], "m": {}})
    read(url, paginate="cursor", cursor_param="from", cursor_path="/m/go")
    assert [a.query for a in api.asked] == [{}, {"from": "a+/=&"}]


def test_a_cursor_may_be_the_last_records_field_or_go_into_the_body(api):
    url = api.serve_in_turn(*({"data": rows_of(2, n), "has_more": not n} for n in (0, 2)))
    assert read(url, paginate="cursor", cursor_field="id") == rows_of(4)
    assert api.asked[1].query == {"cursor": "1"}
    infos = [{"endCursor": f"c{n}", "hasNextPage": not n} for n in (0, 1)]
    api.serve_in_turn(*({"nodes": rows_of(1, n), "pageInfo": infos[n]} for n in (0, 1)))
    graphql = {"paginate": "cursor", "cursor_param": "/variables/after", "body": {"query": "{a}"}}
    assert read(url, **graphql) == rows_of(2)
    assert api.asked[1].json() == {"query": "{a}", "variables": {"after": "c0"}}


def test_an_empty_page_that_points_on_is_no_end(api):
    pages = [(rows_of(1), "a"), ([], "b"), (rows_of(1, 1), "")]
    url = api.serve_in_turn(*({"data": data, "next_cursor": cursor} for data, cursor in pages))
    assert read(url, paginate="cursor") == rows_of(2)


@pytest.mark.parametrize(
    "link",
    [
        '</a>; rel="prev", </b;c=1,2>; title="x=y, z"; rel="last next"',
        "</b;c=1,2>;REL=Next",
    ],
)
def test_a_link_header_in_any_spelling(api, link):
    url = api.serve_in_turn(Answer(rows_of(1), headers={"Link": link}), rows_of(1, 1))
    assert read(url) == rows_of(2)
    assert api.asked[1].target == "/b;c=1,2"


@pytest.mark.parametrize(
    ("beside", "headers", "said"),
    [
        ({"next": "/items?page=2"}, {}, "it has /next. Set paginate=next"),
        ({"@odata.nextLink": "/items?s=2"}, {}, "paginate=next"),
        ({"_links": {"next": {"href": "/items?s=2"}}}, {}, "paginate=next"),
        ({"links": [{"rel": "next", "href": "/items?s=2"}]}, {}, "paginate=next"),
        ({"nextPageToken": "abc"}, {}, "paginate=cursor"),
        ({"meta": {"next_page": 2}}, {}, "paginate=page"),
        ({"page": 1, "total_pages": 4}, {}, "one of 4 pages"),
        ({"offset": "itr1/rec2"}, {}, "paginate=cursor"),
        ({"total": {"value": 50}}, {}, "has 50 records"),
        ({"offset": 0, "limit": 2}, {}, "a full page of 2"),
        ({"has_more": True}, {}, "there is more"),
        ({"total": 50}, {}, "has 50 records, and 2 were read"),
        ({}, {"X-Total-Count": "50"}, "has 50 records"),
        ({}, {"Content-Range": "0-1/50"}, "has 50 records"),
        ({}, {"X-Next-Page": "2"}, "paginate=page"),
    ],
)
def test_a_reply_that_has_more_pages_is_not_taken_for_the_whole(api, beside, headers, said):
    url = api.serve(Answer({"data": rows_of(2), **beside}, headers=headers))
    assert said in failure(url)
    assert read(url, paginate="none") == rows_of(2)


def test_nor_is_one_that_is_cut_by_page_size(api):
    url = api.serve(lambda asked: rows_of(3)[: asked.number("limit")])
    assert "a full page of 2" in failure(url, page_size=2)
    assert read(url, page_size=3) == rows_of(3)


def test_nor_is_one_in_xml_or_csv(api):
    xml = '<r total="5"><a><id>1</id></a><a><id>2</id></a></r>'
    assert "has 5 records" in failure(api.serve(Answer(xml, type="text/xml")))
    csv = Answer("id\n1\n", type="text/csv", headers={"X-Total-Count": "5"})
    assert "has 5 records" in failure(api.serve(csv))


@pytest.mark.parametrize(
    "beside",
    [
        {"next": None, "count": 2, "offset": 5},
        {"has_more": False, "next_cursor": "c", "total": 2},
        {"total_pages": 1, "next_cursor": 0},
        {"limit": 2, "total": 2},
        {"limit": 3},
    ],
)
def test_a_reply_that_says_it_is_whole_is(api, beside):
    assert read(api.serve({"data": rows_of(2), **beside})) == rows_of(2)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("actual", STYLES[:3])
def test_the_wrong_style_gives_all_the_rows_or_fails(api, style, actual):
    def answer(asked):
        ignored = "cursor" if actual != "cursor" else "offset"
        asked.target = asked.target.replace(ignored, "x").replace("page", "x")
        return paged(actual, rows_of(7))(asked)

    attempt = hr.read(api.serve(answer), paginate=style).attempt()
    assert attempt.error or attempt.value.to_pylist() == rows_of(7)


def test_a_cursor_that_cannot_be_found_is_asked_for(api):
    url = api.serve({"data": rows_of(2), "go": "abc"})
    assert "Set cursor_path" in failure(url, paginate="cursor")


@pytest.mark.parametrize("beyond", [Answer(status=404), Answer(status=400), "the last again"])
def test_what_lies_past_a_known_end_is_no_error(api, beyond):
    pages = [{"data": rows_of(2, n), "total": 4} for n in (0, 2)]
    url = api.serve_in_turn(*pages, *[beyond] * isinstance(beyond, Answer))
    assert read(url, paginate="page", query={"page": 1}) == rows_of(4)


def test_an_end_that_comes_early_is_an_error(api):
    first = {"data": rows_of(2), "total": 5}
    for second in ({"data": [], "total": 5}, Answer(status=404)):
        assert failure(api.serve_in_turn(first, second), paginate="page", query={"page": 1})
    url = api.serve_in_turn(first, {"data": rows_of(2, 3), "total": 4})
    assert "went from 5 records to 4" in failure(url, paginate="offset")


@pytest.mark.parametrize("style", STYLES)
def test_endless_paging_fails_and_says_that_paging_repeats(api, style):
    def answer(asked):
        link = "/items?at=last"
        body = {"data": rows_of(2, 2 * (asked.target != api.asked[0].target))}
        body |= {"next": {"next": link}, "cursor": {"next_cursor": "last"}}.get(style, {})
        return Answer(body, headers={"Link": f"<{link}>; rel=next"} if style == "link" else {})

    assert "paging repeats" in failure(api.serve(answer), paginate=style)
    assert len(api.asked) <= 10


def test_so_do_a_circle_and_empty_pages_without_end(api, monkeypatch):
    circle = lambda a: {"data": rows_of(1, len(api.asked)), "next": f"?n={(a.number('n') + 1) % 3}"}  # noqa: E731
    assert "paging repeats" in failure(api.serve(circle), paginate="next")
    monkeypatch.setattr("headrace.connectors.http.paging.MOST_EMPTY_PAGES", 5)
    url = api.serve(lambda asked: {"data": [], "next": f"?n={len(api.asked)}"})
    assert "paging repeats" in failure(url, paginate="next")


@pytest.mark.parametrize(
    "told",
    [
        {"Retry-After": "1"},
        # The server's clock is years behind ours.
        {"Retry-After": formatdate(1001, usegmt=True), "Date": formatdate(1000, usegmt=True)},
    ],
)
def test_throttling_waits_and_fetches_the_page_again(api, told):
    times, pages = [], paged("link", rows_of(7))

    def answer(asked):
        times.append(time.monotonic())
        return Answer(status=429, headers=told) if len(times) == 2 else pages(asked)

    assert read(api.serve(answer)) == rows_of(7)
    assert api.asked[1].target == api.asked[2].target
    assert times[2] - times[1] >= 1


@pytest.mark.parametrize(
    "told",
    [
        {"Retry-After": "86400"},
        {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "86400"},
        {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 1700086400, "Date": formatdate(17e8)},
    ],
)
def test_a_wait_past_the_limit_is_refused_at_once(api, told):
    url = api.serve(Answer(status=403, headers=told))
    assert "86,400 s, which is over max_wait" in failure(url)


def test_retries_back_off_and_a_rate_spaces_requests(api):
    times = []
    url = api.serve(lambda _: times.append(time.monotonic()) or Answer(status=503))
    assert "(after 4 tries)" in failure(url, retries=3, retry_delay=0.02)
    assert times[3] - times[2] >= 0.06
    began = time.monotonic()
    read(api.serve(paged("link", rows_of(15))), rate=20)
    assert time.monotonic() - began >= 0.2


def test_a_reply_that_breaks_off_or_stalls_is_fetched_again(api):
    whole = Answer("id\n1\n2\n", type="text/csv")
    url = api.serve_in_turn(Answer(whole.body, type="text/csv", cut=5), whole)
    assert read(url) == rows_of(2, 1)
    over = threading.Event()
    api.serve(lambda _: over.wait(30) and [])
    assert "silent for 0.05 s, which is the timeout (after 2" in failure(
        url, timeout=0.05, retries=1
    )
    error = hr.read(url).timeout(0.05).attempt().error
    assert isinstance(error.__cause__, TimeoutError)
    over.set()


BAD_PAGES = {
    "500": (Answer("down", 500), "page 3 answered 500 Internal Server Error: down"),
    "html": (Answer("<html><body>Sorry", type="text/html"), "page 3 answered 200 with an HTML"),
    "html as json": (Answer("<html><body>Sorry"), "page 3 answered 200 with an HTML"),
    "message": (Answer({"message": "slow down"}), "page 3 answered 200, but .*slow down"),
    "csv": (Answer("id\n9\n", type="text/csv"), "page 3 is CSV"),
}


@pytest.mark.parametrize("bad", BAD_PAGES)
def test_an_error_on_page_3_leaves_the_target_and_the_bookmark(api, sqlite, bad):
    answer, said = BAD_PAGES[bad]
    source = hr.read(api.serve(paged("link", rows_of(2))), incremental="id", **QUICK)
    sqlite.load(source, mode="append")
    before, pages = sqlite.sql("SELECT * FROM _headrace_state"), paged("link", rows_of(12))
    api.serve(lambda asked: answer if asked.number("offset") == 6 else pages(asked))
    with pytest.raises(hr.StepError, match=said):
        sqlite.load(source, mode="append")
    assert (sqlite.rows(), sqlite.sql("SELECT * FROM _headrace_state")) == (rows_of(2), before)
    api.serve(pages)
    sqlite.load(source, mode="append")
    assert sqlite.rows() == rows_of(12)


def test_a_late_type_costs_no_second_request(api, sqlite, monkeypatch):
    monkeypatch.setattr("headrace.connectors.files.text.BLOCK_BYTES", 64)
    rows = [*rows_of(40), {"id": "x", "late": 1}]
    assert sqlite.load(hr.read(api.serve(paged("link", rows, 5)), check_total=False)).rows == 41
    assert len(api.asked) == 9
    assert sqlite.rows()[-1]["late"] == 1
