import asyncio
import threading
import time
from itertools import count, pairwise

import pytest

import headrace as hr

PATIENCE = 30


def failing(times, error=ConnectionError):
    calls = []

    def flaky(value):
        calls.append(value)
        if calls.count(value) <= times:
            raise error("down")
        return value

    return flaky, calls


def test_retry_stops_at_its_attempts_and_at_other_errors():
    flaky, calls = failing(9)
    with pytest.raises(hr.StepError, match=r"down \(after 3 attempts\)"):
        hr.step(flaky).retry(3, delay=0).run(1)
    assert len(calls) == 3
    for on, expected in [(KeyError, 1), ((KeyError, OSError), 2), (lambda e: "up" in str(e), 1)]:
        flaky, calls = failing(1)
        hr.step(flaky).retry(on=on, delay=0).attempt(1)
        assert len(calls) == expected
    flaky, calls = failing(1, hr.UsageError)
    assert not hr.step(flaky).retry(delay=0).attempt(1).ok


def test_waits_grow_up_to_the_cap():
    moments = []

    def fail():
        moments.append(time.monotonic())
        raise OSError

    # Without its cap, the third wait would outlast the timeout.
    step = hr.step(fail).retry(4, delay=0.01, backoff=1000, max_delay=0.04, jitter=0.5)
    assert type(step.timeout(PATIENCE).attempt().error.__cause__) is OSError
    waits = [later - earlier for earlier, later in pairwise(moments)]
    assert all(wait >= least for wait, least in zip(waits, [0.005, 0.02, 0.02], strict=True))


def test_on_each_a_retry_is_for_one_element():
    flaky, calls = failing(1)
    outcome = hr.each(flaky, concurrency=2).retry(2, delay=0).attempt(iter([1, 2]))
    assert (list(outcome.value), sorted(calls)) == ([1, 2], [1, 1, 2, 2])
    assert outcome.trace[0].counters == {"retries": 2}


def test_a_retry_raises_attempt_for_all_inside_it_and_elements_have_their_own_occasion():
    seen = []

    def note(value, context: hr.Context):
        seen.append((context.attempt, context.occasion))

    flaky, _ = failing(1)
    (hr.each(hr.each(note).retry(5)) >> str >> flaky).retry(2, delay=0).run([[0, 0], [0]])
    attempts, occasions = zip(*seen, strict=True)
    assert attempts == (1, 1, 1, 2, 2, 2)
    assert occasions[:3] == occasions[3:] and len(set(occasions)) == 3


def test_a_second_try_gets_all_of_an_iterator():
    def total(numbers, context: hr.Context):
        if context.attempt == 1:
            next(numbers)
            raise OSError
        return sum(numbers)

    assert hr.step(total).retry(delay=0).run(iter([1, 2, 3])) == 6
    assert hr.step(total).or_else(list).run(iter([1, 2, 3])) == [1, 2, 3]


def test_every_reader_gets_all_of_a_file(tmp_path):
    (path := tmp_path / "lines").write_text("a\nb\n")
    with path.open() as file:
        assert (
            hr.step(lambda f: int(f.readline())).or_else(lambda f: f.read()).run(file) == "a\nb\n"
        )
    with path.open() as file:
        assert hr.fanout(list, list).run(file) == (["a\n", "b\n"],) * 2


def test_a_broken_iterator_is_not_taken_for_a_short_one():
    def broken():
        yield 1
        raise OSError("gone")

    assert "gone" in str(hr.step(sum).retry(delay=0).attempt(broken()).error)


def test_a_generator_is_retried_only_until_it_has_handed_on_an_element():
    def numbers(context: hr.Context):
        if context.attempt == 1:
            raise OSError("early")
        yield 1
        raise OSError("late")

    results = hr.step(numbers).retry(5, delay=0).run()
    assert next(results) == 1
    with pytest.raises(hr.StepError, match="late"):
        next(results)


def test_a_timeout_cancels_async_work_and_waits_for_its_clean_up():
    cleaned = []

    async def hang(value):
        try:
            await asyncio.sleep(600)
        finally:
            await asyncio.sleep(0.01)
            cleaned.append(value)

    error = hr.step(hang).timeout(0.3).attempt(1).error
    assert (type(error.__cause__), cleaned) == (TimeoutError, [1])


@pytest.mark.parametrize(
    "make",
    [
        lambda hang: hr.step(hang).timeout(0.05),
        lambda hang: hr.each(hang).timeout(0.05),
        lambda hang: (hr.step(list) >> hr.each(hang)).timeout(0.05),
        lambda hang: (hr.step(list) >> hr.each(hang, concurrency=2)).timeout(0.05),
    ],
)
def test_a_timeout_gives_up_on_a_function_that_blocks(make):
    release = threading.Event()
    try:
        assert type(make(lambda _: release.wait(600)).attempt([1]).error.__cause__) is TimeoutError
    finally:
        release.set()


def test_a_timeout_stops_an_endless_chain_and_can_be_retried():
    assert "Timeout" in str((hr.each(abs) >> max).timeout(0.05).attempt(count()).error)

    def slow_at_first(context: hr.Context):
        context.sleep(600 if context.attempt == 1 else 0)
        return context.attempt

    assert hr.step(slow_at_first).timeout(0.1).retry(50, delay=0).run() > 1


def test_recover_and_or_else():
    step = hr.step(int).recover(lambda error, given: (type(error), given), on=ValueError)
    assert step.run("x") == (ValueError, "x")
    assert not step.attempt(None).ok
    outcome = (hr.step(str.upper) >> int).or_else(float).or_else(len).attempt("abc")
    assert (outcome.value, outcome.run["int"].status) == (3, "failed")
    with pytest.raises(hr.StepError, match="step 'float' failed.*in place of 'int'"):
        hr.step(int).or_else(float).run("x")


def test_tap_and_on_finished_see_and_do_not_consume():
    seen = []
    step = hr.each(str).tap(seen.extend).on_finished(lambda a, b: seen.append((list(a), list(b))))
    assert list(step.run(iter([1]))) == ["1"]
    assert seen == ["1", ([1], ["1"])]
    assert not hr.step(int).on_finished(lambda a, b: seen.clear()).attempt("x").ok
    assert seen


def test_ensure_lists_all_failures_and_may_only_warn(caplog):
    def in_range(number, context: hr.Context):
        return number < context.inputs["most"]

    checks = {"output": [in_range, len], "both": {"is unchanged": lambda a, b: a == b}}
    error = hr.step(abs).ensure(**checks).attempt(-9, inputs={"most": 5}).error
    assert error.__cause__.failures == [
        "output 9 fails the check 'in_range'",
        "output 9 fails the check 'len' (TypeError: object of type 'int' has no len())",
        "input -9 with output 9 fails the check 'is unchanged'",
    ]
    outcome = hr.step(abs).ensure(**checks, warn=True).attempt(-9, inputs={"most": 5})
    assert (outcome.value, outcome.trace[0].counters) == (9, {"warnings": 3})
    assert "abs: output 9 fails the check 'in_range'" in caplog.text
    ran = []
    assert not hr.step(ran.append).ensure(input=bool).attempt(0).ok
    assert ran == []


def test_attempt_keeps_the_failure_and_the_trace():
    outcome = (hr.step(str.strip) >> int >> abs).attempt("x")
    assert [state.status for state in outcome.trace] == ["completed", "failed", "skipped"]
    with pytest.raises(hr.StepError):
        _ = outcome.value


@pytest.mark.parametrize(
    "guard",
    [
        lambda step: step.retry(0),
        lambda step: step.retry(jitter=2),
        lambda step: step.retry(delay=-1),
        lambda step: step.retry(on=int),
        lambda step: step.timeout(0),
        lambda step: step.timeout(float("nan")),
        lambda step: step.recover(5),
        lambda step: step.ensure(),
    ],
)
def test_bad_guards_are_refused_at_once(guard):
    with pytest.raises(hr.UsageError):
        guard(hr.step(str))
