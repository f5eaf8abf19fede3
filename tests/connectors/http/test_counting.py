"""Pages that go by their place in a list: where they begin, and what moves while they are read."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import headrace as hr
from tests.support.apis import failure, read, rows_of
from tests.support.web import Answer


def numbered(rows, first, size=3, zero=None):
    def answer(asked):
        number = asked.number("page")
        if number < first:
            return zero
        return {"data": rows[(number - first) * size :][:size]}

    return answer


@pytest.mark.parametrize("count", [0, 2, 3, 4, 7])
def test_an_api_that_counts_from_0_gives_its_first_page(api, count):
    url = api.serve(numbered(rows_of(count), 0))
    assert read(url, paginate="page") == rows_of(count)
    assert read(url, paginate="page", sample=2)[:2] == rows_of(count)[:2]


def test_so_does_one_that_has_no_page_1_or_states_its_pages(api):
    url = api.serve(lambda asked: Answer(status=404) if asked.number("page") else rows_of(2))
    assert read(url, paginate="page", page_size=5) == rows_of(2)
    pages = numbered(rows_of(7), 0)
    api.serve(lambda asked: pages(asked) | {"totalPages": 3, "totalElements": 7})
    assert read(url, paginate="page") == rows_of(7)


@pytest.mark.parametrize(
    "zero",
    [
        {"data": rows_of(3)},
        {"data": [{"id": n, "asked_at": 1} for n in range(3)]},
        {"data": rows_of(1, 6)},
        {"data": rows_of(1, 6), "has_more": False},
        {"data": rows_of(3, 4)},
        {"data": rows_of(7)},
        {"data": []},
        {"error": "pages begin at 1"},
        Answer("<html>No such page", type="text/html"),
        Answer(status=404),
        Answer(status=422),
    ],
)
def test_whatever_an_api_that_counts_from_1_gives_for_0_is_left(api, zero):
    pages = numbered(rows_of(7), 1, zero=zero)
    assert read(api.serve(pages), paginate="page") == rows_of(7)
    url = api.serve(lambda asked: pages(asked) | {"pages": 3} if asked.number("page") else zero)
    assert read(url, paginate="page") == rows_of(7)


@pytest.mark.parametrize("count", [0, 2, 4])
def test_hal_leaves_out_the_list_of_an_empty_page(api, count):
    def answer(asked):
        rows = rows_of(count)[3 * asked.number("page") :][:3]
        counts = {"totalElements": count, "totalPages": (count + 2) // 3}
        return {"page": counts} | ({"_embedded": {"orders": rows}} if rows else {})

    assert read(api.serve(answer), paginate="page") == rows_of(count)


def test_a_start_that_cannot_be_known_is_asked_for(api):
    pages = numbered(rows_of(4), 1, zero=Answer(status=500))
    assert "put page=1 or page=0" in failure(url := api.serve(pages), paginate="page")
    assert read(url, paginate="page", query={"page": 1}) == rows_of(4)
    api.serve(lambda asked: pages(asked) | {"total": 4} if asked.number("page") else pages(asked))
    assert read(url, paginate="page") == rows_of(4)
    api.serve(lambda asked: [{"asked_at": len(api.asked)}] * (asked.number("page") < 2))
    assert "different each time" in failure(url, paginate="page")


@pytest.mark.parametrize("first", [0, 1])
def test_fetch_finds_the_start_once(api, first):
    api.serve(numbered(rows_of(4), first, zero={"data": []}))
    children = hr.fetch(f"{api.url}/{{id}}", paginate="page", keep=[])
    assert (hr.read(rows_of(3)) >> children).run().to_pylist() == rows_of(4) * 3
    assert (
        sum(asked.path != "/0" for asked in api.asked) == 2 * 4
    )  # three pages, and the full one again


def moving(rows, style, size, change):
    """`change` is called with the list before each request."""

    def answer(asked):
        change(rows)
        number = max(asked.number("page", 1), 1)
        start = asked.number("offset") or (number - 1) * size
        link = f"/items?page={number + 1}" if start + size < len(rows) else None
        headers = {"Link": f"<{link}>; rel=next"} if link and style == "link" else {}
        beside = {"next": link} if style == "next" else {}
        return Answer({"data": rows[start : start + size], **beside}, headers=headers)

    return answer


@settings(max_examples=30)
@given(
    st.sampled_from(["offset", "page", "link", "next"]),
    st.sampled_from(["id", "name"]),
    st.integers(1, 4),
    st.dictionaries(st.integers(3, 7), st.lists(st.integers(0, 8), max_size=5), max_size=2),
)
def test_records_that_are_inserted_make_none_come_twice(api, style, field, size, inserts):
    def insert(rows):
        for place in inserts.get(len(api.asked), []):
            rows.insert(place, {field: len(rows)})

    url = api.serve(moving([{field: n} for n in range(8)], style, size, insert))
    found = [row[field] for row in read(url, paginate=style)]
    assert [n for n in found if n < 8] == [*range(8)]
    assert len(set(found)) == len(found)


@settings(max_examples=40)
@given(
    st.sampled_from(["offset", "page", "link", "next"]),
    st.sampled_from(["id", "name"]),
    st.integers(1, 4),
    st.dictionaries(st.integers(2, 8), st.lists(st.integers(-8, 8), max_size=3), max_size=2),
)
def test_a_delete_never_hides_another_record(api, style, field, size, changes):
    rows, numbers = [{field: n} for n in range(9)], itertools.count(9)

    def change(rows):
        for place in changes.get(len(api.asked), []):
            rows.pop(place % len(rows)) if place >= 0 else rows.insert(
                place, {field: next(numbers)}
            )

    outcome = hr.read(api.serve(moving(rows, style, size, change)), paginate=style).attempt()
    if outcome.error:
        assert changes and "some may have been skipped" in str(outcome.error)
    else:
        found = [row[field] for row in outcome.value.to_pylist()]
        assert {row[field] for row in rows if row[field] < 9} <= set(found)


def test_a_delete_is_noticed_without_a_total_unless_that_check_is_off(api):
    def serve():
        change = lambda rows: len(api.asked) == 2 and rows.pop(0)  # noqa: E731
        return api.serve(moving(rows_of(5), "offset", 2, change))

    assert "some may have been skipped" in failure(serve(), paginate="offset")
    assert [row["id"] for row in read(serve(), paginate="offset", check_total=False)] == [
        0,
        1,
        3,
        4,
    ]


def test_records_without_an_id_may_differ_with_each_request(api):
    pages = moving([{"name": n} for n in range(5)], "offset", 2, len)
    url = api.serve(
        lambda asked: [row | {"at": len(api.asked)} for row in pages(asked).body["data"]]
    )
    assert [row["name"] for row in read(url, paginate="offset")] == [*range(5)]


def test_nor_does_one_that_has_changed_as_well(api):
    def change(rows):
        if len(api.asked) == 2:
            rows[:2] = [{"id": 9}, {"id": 0}, {"id": 1, "v": "new"}]

    assert read(api.serve(moving(rows_of(4), "offset", 2, change)), paginate="offset") == rows_of(4)


@pytest.mark.parametrize("field", ["id", "name"])
@pytest.mark.parametrize("style", ["offset", "page", "link"])
def test_twins_on_two_pages_both_come(api, style, field):
    rows = [{field: n} for n in (0, 1, 1, 2, 0, 2, 2)]
    assert read(api.serve(moving(rows, style, 2, len)), paginate=style) == rows


@pytest.mark.parametrize("ids", [[0, 1, 2, 3, 4], [0, 0, 1, 2, 3]])
def test_a_move_that_may_have_hidden_a_record_fails(api, ids):
    def change(rows):
        if len(api.asked) == 2:
            rows.insert(0, {"id": 9}) if ids[1] == 0 else rows.append(rows.pop(0))

    url = api.serve(moving([{"id": n} for n in ids], "offset", 2, change))
    assert "moved its records between pages" in failure(url, paginate="offset")


def test_so_does_a_total_that_falls_behind_links_that_count(api):
    first = {"results": rows_of(2), "count": 5, "next": "?page=2"}
    url = api.serve_in_turn(first, {"results": rows_of(2, 3), "count": 4, "next": None})
    assert "went from 5 records to 4" in failure(url, paginate="next")


def test_a_cursor_is_never_sent_twice(api):
    pages = [{"data": [{"id": 0}, {"id": n}], "next_cursor": c} for n, c in ((1, "7"), (2, None))]
    assert len(read(api.serve_in_turn(*pages), paginate="cursor", cursor_param="start")) == 4
    assert len(api.asked) == 2


def test_a_server_that_ignores_the_offset_is_noticed_though_its_records_vary(api):
    url = api.serve(lambda _: [{"id": n, "asked_at": len(api.asked)} for n in range(2)])
    assert "paging repeats" in failure(url, paginate="offset")


def test_a_page_0_of_records_that_are_much_alike_is_kept(api):
    rows = [{"ok": bool(n)} for n in (1, 1, 0, 1, 0, 1, 0, 1, 1, 1)]
    assert read(api.serve(numbered(rows, 0)), paginate="page") == rows
