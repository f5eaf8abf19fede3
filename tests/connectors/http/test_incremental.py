"""Each new row arrives once, whatever the server makes of `since`."""

import json
import operator
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import headrace as hr
from tests.support.apis import failure
from tests.support.web import Answer

SERVERS = {"inclusive": operator.ge, "exclusive": operator.gt, "deaf": lambda *_: True}


def at(minute):
    return (datetime(2024, 1, 1, tzinfo=UTC) + timedelta(minutes=minute)).strftime("%FT%TZ")


def serve(api, rows, keeps=operator.gt):
    def answer(asked):
        since = asked.query.get("since", "")
        return [row for row in rows if row["at"] is None or keeps(row["at"], since)]

    return api.serve(answer)


def load(target, url, *, mode="append", **options):
    writing = {"key": "id"} if mode == "merge" else {"mode": mode}
    source = hr.read(url, incremental="at", **options) >> hr.where("id >= 0")
    return target.load(source, **writing).rows


@pytest.mark.parametrize("mode", ["append", "merge"])
def test_ties_nulls_and_nothing_new(api, database, mode):
    rows = [{"id": n, "at": at(minute)} for n, minute in enumerate([0, 10, 20, 20])]
    url = serve(api, rows)
    assert load(database, url, mode=mode, since=at(-5)) == 4
    assert api.asked[-1].query == {"since": at(-5)}
    rows += [{"id": 4, "at": at(20)}, {"id": 5, "at": None}, {"id": 6, "at": at(19.5)}]
    assert load(database, url, mode=mode, since=at(-5)) == 3
    assert api.asked[-1].query == {"since": at(10)}
    state = "SELECT value FROM _headrace_state WHERE kind = 'bookmark'"
    before = database.sql(state)
    assert [load(database, url, mode=mode) for _ in range(2)] == [0, 0]
    assert database.sql(state) == before
    assert sorted(row["id"] for row in database.rows()) == list(range(7))


@settings(max_examples=15)
@given(
    st.sampled_from(list(SERVERS)), st.lists(st.lists(st.integers(0, 2), max_size=3), max_size=4)
)
def test_each_row_is_appended_once(api, make_target, server, rounds):
    target, rows, minute = make_target("sqlite"), [{"id": 0, "at": at(0)}], 0
    url = serve(api, rows, SERVERS[server])
    for steps in [[], *rounds]:
        for step in steps:
            minute += step
            rows.append({"id": len(rows) // 2, "at": at(minute)})  # some are twins
        target.load(hr.read(url, incremental="at", lookback="0s"), mode="append")
        assert [row["id"] for row in target.rows()] == [row["id"] for row in rows]


def test_a_merge_gets_an_update_that_keeps_the_last_stamp_and_its_undoing(api, sqlite):
    row = {"id": 1, "at": at(0)}
    for row["v"] in "aba":
        assert load(sqlite, serve(api, [row]), mode="merge") == 1
        assert sqlite.rows()[0]["v"] == row["v"]


def test_a_row_that_one_reply_lacked_is_not_appended_again(api, sqlite):
    rows = [{"id": n, "at": at(0)} for n in range(3)]
    assert [load(sqlite, serve(api, some)) for some in (rows, rows[1:], [], rows)] == [3, 0, 0, 0]


def test_a_row_from_the_future_hides_none(api, sqlite):
    rows = [{"id": n, "at": f"{2990 + n}-01-01T00:00:00Z"} for n in range(2)]
    load(sqlite, serve(api, rows))
    assert load(sqlite, serve(api, [*rows, {"id": 2, "at": at(0)}])) == 1


def test_stamps_are_ordered_by_value_and_sent_as_they_were_spelled(api, sqlite):
    stamps = ["2024-01-01T09:00:00.50+05:00", "2024-01-01T05:00:00Z", "2024-01-01T03:00:00Z"]
    url = api.serve([{"id": n, "m": {"at": stamp}} for n, stamp in enumerate(stamps)])
    for _ in range(2):
        sqlite.load(hr.read(url, incremental="/m/at", since_param="from"), key="id")
    assert api.asked[1].query == {"from": stamps[0]}
    url = api.serve(Answer("id\n9\n1000\n200\n", type="text/csv"))
    counts = [sqlite.load(hr.read(url, incremental="id"), key="id").rows for _ in range(2)]
    assert (counts, api.asked[1].query) == ([3, 0], {"since": "200"})


def test_date_format_gives_the_order_even_of_digits(api, sqlite):
    days = ["31012024", "01022024", "02022024"]
    url = api.serve([{"id": n, "at": day} for n, day in enumerate(days)])
    assert [load(sqlite, url, date_format="%d%m%Y") for _ in range(2)] == [3, 0]
    assert api.asked[1].query == {"since": "01022024"}


def test_the_bookmark_commits_only_with_the_rows(api, database):
    url = serve(api, rows := [{"id": 0, "at": at(0)}])
    load(database, url)
    rows += [{"id": n, "at": at(10 * n)} for n in (1, 2, 3)]
    with pytest.raises(hr.StepError):
        database.load(hr.read(url, incremental="at") >> hr.check("id < 3"), mode="append")
    assert load(database, url) == 3
    database.sql("DELETE FROM t")
    assert load(database, url) == 4


def test_sources_that_feed_one_table_have_a_bookmark_each(api, sqlite):
    url = serve(api, [{"id": n, "at": at(10 * n)} for n in range(3)])
    others = [{"query": {"shop": "a"}}, {"query": {"shop": "b"}}, {"headers": {"X-Shop": "c"}}]
    others += [{"token": "t", "bookmark": "d"}]
    assert [load(sqlite, url, **options) for options in others * 2] == [3] * 4 + [0] * 4


def test_what_cannot_be_incremental_is_refused(api, sqlite, monkeypatch):
    url = serve(api, [{"id": 1, "at": "Tuesday"}])
    assert "needs one write after it" in failure(url, incremental="at")
    with pytest.raises(hr.StepError, match="must append or merge"):
        load(sqlite, url, mode="replace")
    with pytest.raises(hr.StepError, match="record 1, column 'at': 'Tuesday' is no number"):
        load(sqlite, url)
    with pytest.raises(hr.StepError, match="no record .* has the field 'at'"):
        load(sqlite, api.serve([{"id": 1}]))
    monkeypatch.setattr("headrace.connectors.http.incremental.MOST_REMEMBERED", 2)
    url = serve(api, [{"id": n, "at": at(0)} for n in range(3)])
    with pytest.raises(hr.StepError, match="more than an append can tell apart"):
        load(sqlite, url)
    assert [load(sqlite, url, mode="merge") for _ in range(2)] == [3, 1]


@pytest.mark.parametrize(
    "given",
    [
        lambda key: {"token": key},
        lambda key: {"user": "api", "password": key},
        lambda key: {"user": key, "password": "X"},
        lambda key: {"body": f'{{"login": {{"token": "{key}"}}}}'},
    ],
)
def test_accounts_that_differ_only_by_credentials_miss_no_row(api, sqlite, given):
    for first, key in ((100, "the-key-of-ann"), (0, "the-key-of-bob")):
        url = serve(api, [{"id": n, "at": at(10 * n)} for n in range(first, first + 3)])
        assert load(sqlite, url, mode="merge", **given(key)) == 3
    assert load(sqlite, url, mode="merge", **given(key)) == 0
    assert len(sqlite.sql("SELECT * FROM _headrace_state WHERE kind = 'bookmark'")) == 1


def test_the_hash_of_the_same_credentials_differs_from_table_to_table(api, sqlite):
    url = serve(api, [{"id": 0, "at": at(0)}])
    for name in "ab":
        load(sqlite.table(name), url, token="t")
    stored = sqlite.sql("SELECT value FROM _headrace_state WHERE kind = 'bookmark'")
    assert len({json.loads(value)["account"][-32:] for (value,) in stored}) == 2
