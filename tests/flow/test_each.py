import asyncio
import os
import sqlite3
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import count, islice

import pytest

import headrace as hr

PATIENCE = 30
both_ways = pytest.mark.parametrize("concurrency", [1, 4])


def double(number):
    return 2 * number


async def double_later(number):
    await asyncio.sleep(0)
    return 2 * number


@both_ways
@pytest.mark.parametrize("function", [double, double_later, lambda n: double_later(n)])
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([1, 2], [2, 4]),
        ((1, 2), (2, 4)),
        ({1, 2}, {2, 4}),
        (frozenset([1]), frozenset([2])),
        (range(3), [0, 2, 4]),
        (deque([1]), [2]),
        ({1: "a"}, [2]),
        ([], []),
    ],
)
def test_a_collection_comes_back_as_its_kind(given, expected, function, concurrency):
    result = hr.each(function, concurrency=concurrency).run(given)
    assert (result, type(result)) == (expected, type(expected))


def test_a_coroutine_is_awaited_even_if_only_some_calls_return_one():
    sometimes = hr.each(lambda n: double_later(n) if n == 2 else n)
    assert sometimes.run([1, 2, 3]) == list(sometimes.run(iter([1, 2, 3]))) == [1, 4, 3]


@both_ways
def test_slices_drops_and_filters(concurrency):
    assert hr.each_slice(2, sum, concurrency=concurrency).run((1, 2, 3)) == (3, 3)
    kept = hr.collect_each(lambda v: v, concurrency=concurrency).attempt([0, None, "", False, None])
    assert (kept.value, kept.trace[0].counters) == ([0, "", False], {"dropped": 2})

    async def is_odd(number):
        return number % 2

    assert hr.filter_each(is_odd, concurrency=concurrency).run([1, 2, 3]) == [1, 3]
    assert hr.filter_each(hr.step(abs) >> bool, concurrency=concurrency).run([-1, 0]) == [-1]
    assert hr.filter_each(lambda v: v is None, concurrency=concurrency).run([None, 1]) == [None]


@both_ways
def test_an_endless_iterator_stays_lazy_and_is_read_ahead_only_so_far(concurrency):
    source = count()
    step = hr.each(double, concurrency=concurrency, ahead=8) >> hr.filter_each(bool)
    results = step.run(source)
    assert next(source) == 0
    assert list(islice(results, 3)) == [2, 4, 6]
    results.close()
    assert next(source) <= 4 + 8


def test_dropping_a_lazy_result_ends_its_threads():
    results = (hr.each(double, concurrency=4) >> hr.each(double_later)).run(count())
    assert next(results) == 0
    del results


def test_a_stream_inside_a_result_outlives_its_run():
    kept = (hr.each(double_later, concurrency=2) >> (lambda items: {"items": items})).run(count())
    assert list(islice(kept["items"], 3)) == [0, 2, 4]


@both_ways
def test_an_async_iterator_stays_async_and_on_the_callers_loop(concurrency):
    async def main():
        loop = asyncio.get_running_loop()

        async def numbers():
            for number in count():
                assert asyncio.get_running_loop() is loop
                yield number

        step = hr.each(double_later, concurrency=concurrency) >> hr.each_slice(2, list)
        results = step.run(numbers())
        taken = [await anext(results), await anext(results)]
        await results.aclose()
        return taken

    assert asyncio.run(main()) == [[0, 2], [4, 6]]


def test_an_async_generator_step_feeds_an_async_consumer():
    async def numbers():
        for number in range(4):
            yield number

    async def total(items):
        return sum([item async for item in items])

    assert (hr.step(numbers) >> hr.each(double_later, concurrency=2) >> total).run() == 12


def test_a_source_that_is_tied_to_its_thread_works():
    with closing(sqlite3.connect(":memory:")) as connection:
        rows = connection.execute("SELECT 1 UNION ALL SELECT 2")
        assert list(hr.each(sum, concurrency=4).run(rows)) == [1, 2]


def test_a_container_of_ones_own():
    @dataclass
    class Page:
        items: list
        cursor: str

    with pytest.raises(hr.StepError, match="batchable"):
        hr.each(double).run(Page([1], "a"))
    hr.batchable(Page, items=lambda p: p.items, rebuild=lambda p, new: Page(new, p.cursor))
    assert (hr.each(double) >> hr.filter_each(bool)).run(Page([0, 1], "a")) == Page([2], "a")


def test_exactly_that_many_are_in_flight():
    barrier, lock, flying = threading.Barrier(3, timeout=PATIENCE), threading.Lock(), [0, 0]

    def meet(number):
        with lock:
            flying[0] += 1
            flying[1] = max(flying)
        barrier.wait()
        with lock:
            flying[0] -= 1
        return number

    assert hr.each(meet, concurrency=3).run(range(30)) == list(range(30))
    assert flying[1] == 3


@pytest.mark.parametrize("ordered", [True, False])
def test_a_slow_element_does_not_idle_the_others(ordered):
    last_began = threading.Event()

    def work(number):
        if number == 40:
            last_began.set()
        assert number or last_began.wait(PATIENCE)
        return number

    results = hr.each(work, concurrency=2, ordered=ordered).run(range(41))
    assert sorted(results) == list(range(41))
    assert (results[0] == 0) == ordered


@pytest.mark.parametrize("function", [double, double_later])
def test_it_nests_without_deadlock_even_on_one_worker(function):
    nested = hr.each(hr.each(hr.each(function, concurrency=2), concurrency=2), concurrency=2)
    given, expected = [[[1, 2], [3]]] * 3, [[[2, 4], [6]]] * 3
    assert nested.run(given) == expected
    with ThreadPoolExecutor(1) as one:
        assert hr.each(nested, executor=one, concurrency=2).run([given]) == [expected]


def test_an_async_function_may_itself_call_run():
    async def inner_run(numbers):
        return hr.each(double_later, concurrency=2).run(numbers)

    assert hr.each(inner_run, concurrency=2).run([[1], [2, 3]]) == [[2], [4, 6]]
    assert asyncio.run(hr.step(inner_run).run_async([1])) == [2]


def test_a_rate_limit_spaces_the_starts():
    start = time.monotonic()
    moments = hr.each(lambda _: time.monotonic(), concurrency=4, rate=100).run(range(8))
    assert all(at - start >= n * 0.01 for n, at in enumerate(sorted(moments)))


def test_processes(tmp_path, monkeypatch):
    (tmp_path / "in_a_process.py").write_text(
        "import os, time, headrace as hr\n"
        "@hr.step\n"
        "def pid(number):\n"
        "    time.sleep(600 if number == 99 else 0)\n"
        "    return 1 // number, os.getpid()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    from in_a_process import pid

    step = hr.each(pid, executor="processes", concurrency=1)
    [(one, other)] = step.run([1])
    assert one == 1 and other != os.getpid()
    with pytest.raises(hr.StepError, match="element 1 .*ZeroDivisionError"):
        step.run([1, 0])
    with pytest.raises(hr.StepError, match="TimeoutError"):
        step.timeout(0.2).run([99])


@both_ways
@pytest.mark.parametrize("make", [list, iter])
def test_a_failure_names_the_step_and_the_element(make, concurrency):
    inner = hr.each(hr.step(str.strip) >> int, concurrency=concurrency)
    step = hr.each(inner, concurrency=concurrency) >> hr.each(sum) >> list
    with pytest.raises(hr.StepError, match=r"element 1 .*element 2 \('x'\): ValueError") as raised:
        step.run(make([["1"], ["2", "3", "x"]]))
    assert (raised.value.step, raised.value.element) == ("int", (1, 2))
    assert type(raised.value.__cause__) is ValueError


def test_stop_iteration_in_a_function_is_a_failure_and_not_the_end():
    for given in ([iter([1]), iter([])], iter([iter([1]), iter([])])):
        with pytest.raises(hr.StepError, match="element 1.*StopIteration"):
            list(hr.each(next).run(given))


@pytest.mark.parametrize("make", [list, iter])
@pytest.mark.parametrize("failing", [0, 1, 2])
def test_a_failure_in_a_row_of_sync_steps_is_laid_at_the_right_one(make, failing):
    def sync(n):
        return hr.each(lambda v: v + 0 // (v != 2 or n != failing)).named(f"s{n}")

    outcome = (sync(0) >> sync(1) >> sync(2) >> list).attempt(make([0, 1, 2, 3]))
    assert (outcome.error.step, outcome.error.element) == (f"s{failing}", (2,))
    assert type(outcome.error.__cause__) is ZeroDivisionError
    assert outcome.trace[failing].counts == (3, 0, 2, 1, 0)
    assert [state.status for state in outcome.trace].count("failed") == 1


def test_the_first_failure_stops_new_work_and_cancels_async_work():
    began, cleaned = [], []

    async def work(number):
        began.append(number)
        if number == 2:
            while len(began) < 3:
                await asyncio.sleep(0.001)
            raise ValueError("no")
        try:
            await asyncio.sleep(600)
        finally:
            cleaned.append(number)

    outcome = hr.each(work, concurrency=3).attempt(range(1000))
    assert (outcome.error.element, sorted(began), sorted(cleaned)) == ((2,), [0, 1, 2], [0, 1])
    counts = outcome.trace[0].counts
    assert (counts.failed, counts.done, counts.running) == (1, 0, 0)
    assert counts.interrupted == counts.created - 1


@both_ways
def test_a_failing_source_is_blamed_after_its_good_elements(concurrency):
    def numbers():
        yield from (1, 2)
        raise OSError("gone")

    results = (hr.step(numbers) >> hr.each(double, concurrency=concurrency)).run()
    assert [next(results), next(results)] == [2, 4]
    with pytest.raises(hr.StepError, match="step 'numbers' failed: OSError: gone"):
        next(results)


def test_stream_yields_before_the_rest_is_done():
    seen = []
    results = (hr.each(seen.append) >> hr.each(str)).stream([1, 2, 3])
    assert (next(results), seen) == ("None", [1])
    results.close()
    assert list(hr.step(len).stream("ab")) == [2]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: hr.each(str, concurency=2), "Did you mean 'concurrency'"),
        (lambda: hr.each(str, concurrency=True), "whole number"),
        (lambda: hr.each(str, rate=0), "rate must be a finite number above 0"),
        (lambda: hr.each(str, concurrency=4, ahead=2), "no room"),
        (lambda: hr.each(str, executor="threads"), "executor is 'processes'"),
        (lambda: hr.each_slice(0, sum), "size must be"),
        (lambda: hr.each(lambda a, b: a), "parameter 'b' that nothing would fill"),
    ],
)
def test_bad_options_are_refused_at_once(make, message):
    with pytest.raises(hr.UsageError, match=message):
        make()
