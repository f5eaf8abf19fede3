import threading
from collections.abc import Mapping
from itertools import count, islice

import pytest

import headrace as hr

PATIENCE = 30
both_ways = pytest.mark.parametrize("concurrent", [False, True])


def failing_with(barrier, message):
    def fail(value):
        barrier.wait()
        raise ValueError(message)

    return fail


@both_ways
def test_fanout_and_split(concurrent):
    fan = hr.fanout(min, max, hr.each(str), concurrent=concurrent)
    step = fan >> hr.split(str, float, "".join, concurrent=concurrent)
    assert step.run([2, 1]) == ("1", 2.0, "21")
    with pytest.raises(hr.StepError, match="needs a tuple of 2"):
        hr.split(str, str, concurrent=concurrent).run((1, 2, 3))


@both_ways
def test_each_branch_gets_all_of_an_iterator(concurrent):
    assert hr.fanout(sum, list, concurrent=concurrent).run(iter([1, 2])) == (3, [1, 2])
    texts, floats = hr.fanout(hr.each(str), hr.each(float), concurrent=concurrent).run(count())
    assert (list(islice(texts, 2)), next(floats)) == (["0", "1"], 0.0)


def test_concurrent_branches_meet_and_all_their_errors_are_reported():
    barrier = threading.Barrier(2, timeout=PATIENCE)
    step = hr.fanout(failing_with(barrier, "a"), failing_with(barrier, "b"), concurrent=True)
    outcome = step.attempt()
    assert [str(error.__cause__) for error in outcome.error.errors] == ["a", "b"]
    assert "ValueError: a" in str(outcome.error) and "ValueError: b" in str(outcome.error)
    assert [state.status for state in outcome.trace] == ["failed"] * 3


def test_sequence_does_the_lazy_work_that_it_discards():
    seen = []
    assert hr.sequence(hr.each(seen.append), sum).run(iter([1, 2])) == 3
    assert seen == [1, 2]


def test_when_takes_the_first_match_and_its_tests_see_the_context():
    def is_big(number, context: hr.Context):
        return number > context.inputs["limit"]

    cases = hr.when(is_big, lambda n: "big").when(lambda n: n > 1, lambda n: "some")
    assert hr.each(cases).run([9, 2, 0], inputs={"limit": 5}) == ["big", "some", 0]
    assert hr.each(cases.otherwise(str)).run([0], inputs={"limit": 5}) == ["0"]
    with pytest.raises(hr.UsageError, match="otherwise comes last"):
        cases.otherwise(str).when(bool, str)
    assert hr.when(any, list).run(iter([0, 1, 2])) == [0, 1, 2]


def test_route_picks_the_nearest_class():
    def whole(value: int):
        return "int"

    def listed(value: list[int] | None):
        return "list"

    step = hr.route(
        {object: lambda v: "other", Mapping: lambda v: "map"}, whole, listed, {bool: str}
    )
    expected = ["int", "True", "list", "list", "map", "other"]
    assert hr.each(step).run([1, True, [], None, {}, 1.5]) == expected
    with pytest.raises(hr.StepError, match="no route for 'a', a str"):
        hr.route(whole).run("a")
    with pytest.raises(hr.UsageError, match="two steps for int"):
        hr.route(whole, {int: str})
    with pytest.raises(hr.UsageError, match="cannot tell which class"):
        hr.route(lambda value: value)


def test_a_chosen_step_is_in_the_history_once():
    outcome = hr.each(hr.choose(lambda n: str if n % 2 else float), concurrency=3).attempt(range(6))
    assert outcome.value == [0.0, "1", 2.0, "3", 4.0, "5"]
    assert (outcome.run["str"].counts.done, outcome.run["float"].status) == (3, "completed")
    assert len(outcome.trace) == 4


def test_a_stage_converts_its_items_concurrently():
    barrier = threading.Barrier(3, timeout=PATIENCE)
    stage = hr.stage("s", iter, hr.each(abs), convert=lambda n: (barrier.wait(), str(n))[1])
    task, again = stage.run([-1, 2, -3]), stage.run([1, 2, 3])
    assert (task.name, task.processed, task.converted) == ("s", [1, 2, 3], ["1", "2", "3"])
    assert task.id != again.id and task.started_at <= task.finished_at <= again.started_at


def test_a_background_step_gets_a_snapshot_and_is_waited_for():
    changed, seen = threading.Event(), []

    def note(items):
        assert changed.wait(PATIENCE)
        seen.append(items)
        return "ignored"

    def add(items):
        items.append(2)
        changed.set()
        return items

    stage = hr.stage("s", hr.background(note), add)
    assert (stage >> (lambda task: (task.processed, list(seen)))).run([1]) == ([1, 2], [[1]])
    assert (hr.background(seen.append) >> len).run([7]) == 1
    assert seen == [[1], [7]]


def test_failures_in_the_background_and_in_front_are_all_reported():
    barrier = threading.Barrier(3, timeout=PATIENCE)
    a, b, c = (failing_with(barrier, message) for message in "abc")
    outcome = hr.stage("s", hr.background(a), hr.background(b), c).attempt([])
    assert sorted(str(error.__cause__) for error in outcome.error.errors) == ["a", "b", "c"]
    assert outcome.run["s"].status == "failed"
    assert (
        hr.stage("s", hr.background(hr.step(int).named("x")), list).attempt("a").error.step == "x"
    )
    assert hr.stage("s", hr.background(int).recover(repr), list).run("a").processed == ["a"]


def test_a_pipeline_lists_its_tasks_as_they_were_written():
    second_ran = threading.Event()
    slow = hr.stage("slow", lambda v: second_ran.wait(PATIENCE) and [*v, "slow"], convert=len)
    quick = hr.stage("quick", lambda v: second_ran.set() or [*v, "quick"])
    tasks = hr.pipeline("p", slow, quick, concurrent=True).run([])
    assert [task.processed for task in tasks] == [["slow"], ["quick"]]
    tasks = hr.pipeline("p", slow, quick).run([])
    assert [task.converted for task in tasks] == [[4], ["slow", "quick"]]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: hr.stage(" ", str), "blank"),
        (lambda: hr.stage("s"), "stage 's' needs at least one step"),
        (lambda: hr.pipeline("", hr.stage("s", str)), "blank"),
        (lambda: hr.pipeline("p"), "at least one"),
        (lambda: hr.pipeline("p", str), "made of stages"),
        (lambda: hr.step(str, name=""), "blank"),
        (lambda: hr.fanout(), "at least one"),
    ],
)
def test_mistakes_fail_at_construction(make, message):
    with pytest.raises(hr.UsageError, match=message):
        make()


def tangled():
    def never(value: int) -> str:
        """Must not run."""
        raise AssertionError

    branch = hr.when(bool, hr.each(never, concurrency=2).retry(2))
    return hr.stage('a "b"', hr.background(print), hr.fanout(branch, hr.step(int).or_else(float)))


def test_steps_lists_the_leaves():
    leaves = tangled().steps
    assert [leaf.name for leaf in leaves] == ["print", "never", "int", "float"]
    assert (leaves[1].description, leaves[1].takes, leaves[1].gives) == ("Must not run.", int, str)


def test_the_sources_of_a_query_lead_into_it():
    joined = hr.read("a.csv") >> hr.sql("FROM input, b", {"b": "b.csv"}) >> hr.write("c.csv")
    _, *lines = map(str.strip, joined.graph().splitlines())
    assert lines[1:3] == ['n2["sql"]', 'n3["b"]']
    assert lines[4:] == ["n1 --> n2", "n3 --> n2", "n2 --> n4"]


def test_drawings():
    assert tangled().graph().splitlines() == [
        "flowchart TD",
        '  subgraph n1["a #34;b#34;"]',
        '    n2["background"]',
        '    n3["print"]',
        '    n4["fanout"]',
        '    n5{"when"}',
        '    subgraph n6["each, 2 at a time"]',
        '      n7["never<br>retry 2"]',
        "    end",
        '    n8["int"]',
        '    n9["float"]',
        "  end",
        "  n2 -.-> n3",
        "  n2 --> n4",
        "  n4 --> n5",
        '  n5 -->|"bool"| n7',
        "  n4 --> n8",
        '  n8 -.->|"on failure"| n9',
    ]
    dot = tangled().graph("dot")
    assert r'label="a \"b\"";' in dot and 'n8 -> n9 [label="on failure", style=dashed];' in dot
