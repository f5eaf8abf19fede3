"""`each` and its kin on a Dask client's executor."""

import os
from dataclasses import dataclass

import headrace as hr


@dataclass
class Factor:
    value: int


def test_equal_elements_are_each_run_on_the_workers(cluster):
    def where(_):
        return os.getpid(), os.urandom(8)

    step = hr.each(where, executor=cluster.get_executor())
    pids, marks = zip(*step.run([1] * 8), strict=True)
    assert os.getpid() not in pids and len(set(marks)) == 8
    assert step.pace.concurrency == sum(cluster.nthreads().values())


def test_dask_takes_nothing_for_its_own(cluster):
    def scaled(number, key: Factor):
        return number * key.value

    options = {"executor": cluster.get_executor()}
    like_tasks = [(abs, -1), [(abs, -2)], {"a": (abs, -3)}]
    assert hr.each(lambda item: item, **options).run(like_tasks) == like_tasks
    assert hr.each(scaled, **options).run({1, 2}, config=Factor(3)) == {3, 6}
    assert list(hr.filter_each(lambda n: n % 2, **options).run(iter(range(5)))) == [1, 3]


def test_a_failure_names_its_element_and_a_retry_runs_again(cluster, tmp_path):
    def flaky(name):
        if not (mark := tmp_path / name).exists():
            mark.touch()
            raise ConnectionError
        return int(name)

    step = hr.each(flaky, executor=cluster.get_executor()).retry(2, delay=0)
    assert step.run(["1", "2"]) == [1, 2]
    error = step.attempt(["1", "x"]).error
    assert (error.element, type(error.__cause__)) == ((1,), ValueError)


def test_slices_with_a_checkpoint(cluster):
    step = hr.each_slice(2, sum, executor=cluster.get_executor(), checkpoint="a", keep_going=True)
    assert not step.attempt([1, 2, 3, "x", 5, 6]).ok
    outcome = step.attempt([1, 2, 3, 4, 5, 6])
    assert (outcome.value, outcome.trace[0].counters) == ([3, 7, 11], {"skipped": 2})
