"""One request for each parent row."""

import threading
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest

import headrace as hr
from tests.support.apis import QUICK, rows_of
from tests.support.web import Answer


def fetched(parents, url, **options):
    return (hr.read(parents) >> hr.fetch(url, **QUICK | options)).run().to_pylist()


def user_of(asked):
    return int(asked.path.split("/")[2])


def test_requests_overlap_up_to_the_limit_and_rows_keep_their_order(api, monkeypatch):
    monkeypatch.setattr("headrace.connectors.http.children._ROUND", 9)
    together, room = threading.Barrier(4, timeout=20), threading.Semaphore(4)

    def answer(asked):
        user, page = user_of(asked), asked.number("p")
        if not room.acquire(blocking=False):
            return Answer(status=418)
        if 1 <= user <= 4 and not page:
            together.wait()
        room.release()
        link = {"Link": "<?p=1>; rel=next"} if user % 2 and not page else {}
        return Answer([{"n": page}] * (user != 6), headers=link)

    api.serve(answer)
    found = fetched(rows_of(20), f"{api.url}/users/{{id}}/orders", concurrency=4)
    pages = [(user, n) for user in range(20) for n in range(1 + user % 2) if user != 6]
    assert found == [{"parent_id": user, "n": n} for user, n in pages]


def test_a_rows_values_are_encoded_and_keep_their_types(api):
    parent = {"name": "a/b?c", "zip": "00501", "price": Decimal("1.50")}
    parent["at"] = datetime(2024, 1, 2, tzinfo=UTC)
    api.serve(Answer("n\n1\n", type="text/csv"))
    options = {"query": {"at": "{at}"}, "body": {"f": ["{price}", "{zip}", "{ zip }"]}}
    found = fetched([parent], f"{api.url}/u/{{name}}", keep={"z": "zip", "p": "price"}, **options)
    assert found == [{"z": "00501", "p": Decimal("1.50"), "n": 1}]
    [asked] = api.asked
    assert (asked.path, asked.query) == ("/u/a%2Fb%3Fc", {"at": "2024-01-02T00:00:00+00:00"})
    assert asked.body == b'{"f":[1.50,"00501","{ zip }"]}'


def test_a_reply_about_one_row_is_one_record_even_if_it_holds_a_list(api):
    api.serve(lambda asked: {"id": user_of(asked), "tags": [{"t": 1}] * user_of(asked)})
    found = fetched(rows_of(2), f"{api.url}/users/{{id}}", keep=[])
    assert found == [{"id": 0, "tags": []}, {"id": 1, "tags": [{"t": 1}]}]


def test_a_parent_that_fails_is_named_or_rejected(api):
    api.serve(lambda asked: Answer(status=404) if user_of(asked) == 2 else [{"n": 1}])
    Path("users.csv").write_text("id,v\n1,a\n2,b\n,c\n4,d\n")
    step = hr.read("users.csv") >> hr.fetch(f"{api.url}/users/{{id}}")
    assert "'fetch' failed: users.csv, line 3: " in str(step.attempt().error)
    assert [row["parent_id"] for row in step.run(rejects="bad.csv").to_pylist()] == [1, 4]
    lines = sorted(Path("bad.csv").read_text().splitlines()[1:])
    assert [("404" in line, "is empty" in line) for line in lines] == [(True, False), (False, True)]
    api.serve(lambda asked: Answer(status=401) if user_of(asked) == 2 else [{"n": 1}])
    assert "401" in str(step.attempt(rejects="bad.csv").error)


def test_a_failure_stops_the_other_requests(api):
    api.serve(lambda asked: Answer(status=403) if user_of(asked) == 3 else [{"n": 1}])
    with pytest.raises(hr.StepError, match="row 4: .* 403"):
        fetched(rows_of(1000), f"{api.url}/users/{{id}}", concurrency=2, rate=100)
    assert len(api.asked) < 500


def test_mistakes_show_before_any_request(api):
    with pytest.raises(hr.UsageError, match="needs a {column}"):
        hr.fetch(api.url)
    with pytest.raises(hr.UsageError, match="host cannot be a placeholder"):
        hr.fetch("http://{host}/a")
    with pytest.raises(hr.StepError, match="no column 'ib'"):
        fetched(rows_of(1), f"{api.url}/{{ib}}")
    assert not api.asked


def test_a_workflow_loads_the_children_of_new_parents(api, cli, sqlite):
    users = rows_of(2)
    api.serve(lambda asked: {"data": users} if asked.method == "POST" else [{"n": user_of(asked)}])
    Path("w.yaml").write_text(f"""
inputs: {{team: x, size: 5}}
steps:
  - read:
      source: "${{env.API}}/teams/${{input.team}}"
      query: {{team: "${{input.team}}", zip: 00501}}
      body: {{size: "${{input.size}}", zip: 00501, all: true}}
      token: ${{env.KEY}}
      incremental: id
  - fetch: {{url: "${{env.API}}/users/{{id}}", concurrency: 2}}
  - write: {{to: {sqlite.location}, table: t, mode: append}}
""")
    for _ in range(2):
        cli("run", "w.yaml", "--input", "team=a/b&c", API=api.url, KEY="k")
        users.append({"id": len(users)})
    assert sqlite.rows() == [{"parent_id": n, "n": n} for n in range(3)]
    first = api.asked[0]
    assert first.target == "/teams/a%2Fb%26c?team=a%2Fb%26c&zip=00501"
    assert first.json() == {"size": 5, "zip": "00501", "all": True}
    assert len(api.asked) == 5


def test_later_steps_have_their_columns_when_no_parent_is_new(api, sqlite):
    url = api.serve(lambda asked: rows_of(2) if asked.path == "/items" else [{"n": user_of(asked)}])
    children = hr.fetch(f"{api.url}/users/{{id}}")
    source = hr.read(url, incremental="id") >> children >> hr.derive(twice="2 * n")
    assert [sqlite.load(source, key="n").rows for _ in range(3)] == [2, 0, 0]
    assert sqlite.load(hr.read(rows_of(1)) >> hr.where("id > 0") >> children, key="n").rows == 0


def test_copy_and_preview(api, cli, sqlite):
    url = api.serve(lambda asked: {"data": rows_of(50)[asked.number("offset") :][:5]})
    paging = ["--read", "paginate=offset", "--read", "headers=X-A: b", "--query", "a=1"]
    assert "int64" in cli("preview", url, *paging, "--rows", 7).stdout
    assert [(a.query, a.headers["X-A"]) for a in api.asked] == [
        ({"a": "1", "offset": n}, "b") for n in "050"
    ]
    cli("copy", url, sqlite.location, "--table", "t", *paging)
    assert sqlite.rows() == rows_of(50)
