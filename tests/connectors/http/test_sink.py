"""Rows posted in batches."""

import pytest

import headrace as hr
from headrace.testing import Abilities, SinkTests, Target
from tests.support.apis import QUICK, rows_of
from tests.support.web import Answer


class _Receiver(Target):
    """A server that honours the idempotency key."""

    def rows(self):
        batches = {asked.headers["Idempotency-Key"]: asked for asked in self.api.asked}
        return [row for asked in batches.values() for row in asked.json()]


@pytest.fixture
def target(api):
    cannot = ["replace", "merge", "read", "see_rows", "abort", "lock", "type_bytes"]
    receiver = _Receiver(api.serve({}), Abilities(**dict.fromkeys(cannot, False)), **QUICK)
    receiver.api = api
    return receiver


class TestConformance(SinkTests):
    pass


def keys(api):
    return [asked.headers["Idempotency-Key"] for asked in api.asked]


def test_batches_are_cut_by_rows_and_by_bytes(api, target):
    assert target.load(rows_of(5), batch_size=2, concurrency=3).rows == 5
    assert sorted(len(asked.json()) for asked in api.asked) == [1, 2, 2]
    api.serve({})
    target.load(rows_of(5), batch_bytes=28)
    assert [len(asked.body) for asked in api.asked] == [28, 19]


@pytest.mark.parametrize(
    ("options", "bodies"),
    [
        ({"records": "/a/b"}, [b'{"a":{"b":[{"id":0},{"id":1}]}}']),
        ({"format": "jsonl"}, [b'{"id":0}\n{"id":1}\n']),
        ({"single": True, "method": "PUT"}, [b'{"id":0}', b'{"id":1}']),
    ],
)
def test_the_shape_of_a_body(api, target, options, bodies):
    target.load(rows_of(2), **options)
    assert [asked.body for asked in api.asked] == bodies


@pytest.mark.parametrize("trouble", [Answer(status=503), Answer("{}", cut=1), Answer(status=429)])
def test_a_request_that_is_sent_again_has_the_same_key(api, target, trouble):
    api.serve_in_turn({}, trouble, Answer(status=409), {})
    assert target.load([{"id": 1}] * 3, batch_size=1).rows == 3
    assert keys(api)[1] == keys(api)[2] == keys(api)[3]
    assert target.rows() == [{"id": 1}] * 3


def test_a_retry_of_the_step_goes_on_from_the_batch_that_failed(api, target):
    api.serve_in_turn({}, Answer(status=500), {})
    step = hr.read(rows_of(5)) >> target.sink(batch_size=2, retries=0)
    assert step.retry(2, delay=0).run().rows == 5
    assert len(api.asked) == 4 and keys(api)[1] == keys(api)[2]
    assert target.rows() == rows_of(5)


def test_a_new_run_has_new_keys_unless_it_names_the_same_load(api, target):
    for options in ({}, {}, {"load_id": "day 1"}, {"load_id": "day 1"}):
        target.load(rows_of(1), **options)
    target.load(rows_of(1, 1), load_id="day 1")
    assert target.rows() == [{"id": 0}] * 3 + [{"id": 1}]


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (Answer("no such field", 422), "422 Unprocessable .*: no such field"),
        (Answer({"errors": True, "items": []}), "may not have taken every row"),
        (Answer({}, 207), "may not have taken every row"),
        (Answer("<html>Log in", type="text/html"), "an HTML page"),
        (Answer(status=302, headers={"Location": "/login"}), "would drop the body"),
    ],
)
def test_a_refusal_names_its_batch_and_nothing_is_sent_after_it(api, target, answer, said):
    api.serve_in_turn({}, answer)
    attempt = (hr.read(rows_of(9)) >> target.sink(batch_size=2)).attempt()
    with pytest.raises(hr.StepError, match=f"the batch from row 3: .*{said}"):
        raise attempt.error
    assert len(api.asked) == 2
    assert "has accepted 2 rows" in attempt.run.notices[0]


def test_rows_are_not_sent_to_another_origin(api, foreign, target):
    api.serve(Answer(status=307, headers={"Location": foreign.url}))
    with pytest.raises(hr.StepError, match="not sent to another origin"):
        target.load(rows_of(1))
    assert not foreign.asked
