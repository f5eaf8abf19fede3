"""An attempt that is frozen on another machine, with its target locked."""

import threading

import pytest

import headrace as hr
from headrace.flow.interpreter import Run
from headrace.flow.scope import Job


def attempt(step, number, id="aa"):
    context = hr.Context(run=hr.RunState("w", id, number), attempt=number)
    context.receipts.outlive_the_process = True
    return Run(step, None, context).result()


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
def test_only_its_own_runs_next_attempt_ends_its_session(make_target, kind):
    def freeze(row, context: hr.Context):
        if context.attempt == 1:
            frozen.set()
            woken.wait(60)
        return row

    target, frozen, woken = make_target(kind), threading.Event(), threading.Event()
    rows = hr.read([{"n": 1}]) >> hr.each(freeze)

    def load(seconds):
        return rows >> hr.write(target.location, table="t", mode="append", lock_timeout=seconds)

    first = Job(lambda: attempt(load(20), 1), "frozen")
    try:
        assert frozen.wait(60)
        with pytest.raises(hr.StepError, match="still locked"):
            attempt(load(0.1), 2, id="bb")
        assert attempt(load(20), 2).rows == 1
    finally:
        woken.set()
        first.wait()
    assert isinstance(first.error, hr.StepError)
    assert target.texts() == [("1",)]
