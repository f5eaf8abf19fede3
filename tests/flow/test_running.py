import asyncio
import json
import logging
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

import pytest

import headrace as hr

PATIENCE = 30


@dataclass
class Settings:
    factor: int


def scaled(number: int, settings: Settings) -> int:
    return number * settings.factor


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_configuration_is_given_by_type():
    def source(settings: Settings):
        return [settings.factor]

    def optional(number, settings: Settings = Settings(0), *, context: "hr.Context"):  # noqa: B008
        return number + settings.factor + len(context.element)

    step = hr.step(source) >> hr.each(scaled) >> hr.each(optional)
    assert step.run(config=Settings(3)) == step.run(config=["other", Settings(3)]) == [13]
    assert hr.step(optional).run(1) == 1


@pytest.mark.parametrize(
    "later",
    [
        hr.each(scaled),
        hr.when(scaled, str),
        hr.step(str).ensure(scaled),
        hr.step(str).or_else(scaled),
    ],
)
def test_missing_configuration_is_reported_before_the_first_step(later):
    ran = []
    with pytest.raises(hr.UsageError, match="needs configuration: no Settings was given"):
        (hr.step(ran.append) >> later).run(1)
    assert ran == []


def test_the_context_gives_the_input_and_earlier_results():
    def look(value, context: hr.Context):
        return context.input, context.results["split"], context.results["int"]

    step = hr.step(str.split) >> hr.each(hr.step(int) >> str >> look, concurrency=2)
    assert step.run("1 2") == [("1 2", ["1", "2"], 1), ("1 2", ["1", "2"], 2)]


def test_a_context_built_by_hand_runs_one_step():
    context = hr.Context(config=[Settings(2)], results={"before": 1})
    assert hr.step(scaled).apply(4, context) == 8
    assert context.call(hr.each(scaled), [1, 2]) == [2, 4]


def test_measures_and_logs_reach_the_record_once_for_a_step(cli, caplog):
    def measured(number, context: hr.Context):
        with context.span("lookup"):
            context.count("seen")
            context.gauge("depth", 3)
        context.log.info("at %s", "postgresql://ann:s3cret@db")

    class Entered(hr.Middleware):
        @contextmanager
        def around_step(self, run, step):
            entered.append(step.name)
            yield

    entered = []
    with caplog.at_level(logging.INFO):
        step = hr.each(hr.step(abs) >> measured, concurrency=4)
        run = step.attempt(range(200), record=True, middleware=[Entered()]).run
    assert entered == ["each", "abs", "measured"]
    assert (caplog.messages[0], caplog.records[0].run) == (
        "measured: at postgresql://ann:***@db",
        run.id,
    )
    kept = json.loads(cli("runs", "show", run.id, "--json").stdout)["steps"][2]
    assert (kept["status"], kept["counts"]["done"]) == ("completed", 200)
    assert (kept["counters"], kept["gauges"]) == ({"seen": 200}, {"depth": 3})
    assert kept["spans"]["lookup"]["count"] == 200


@pytest.mark.parametrize("concurrency", [1, 3])
@pytest.mark.parametrize("make", [lambda: range(10**7), count])
@pytest.mark.parametrize("annotations", [{}, {"return": None}])
def test_a_handle_pauses_resumes_and_cancels(concurrency, make, annotations):
    def work(number):
        seen.append(number)
        time.sleep(0.001)

    seen, work.__annotations__ = [], annotations
    handle = (hr.each(work, concurrency=concurrency) >> list).start(make())
    state = handle.run["work"]
    until(lambda: state.counts.done > 2)
    handle.pause()
    until(lambda: state.status == "paused")
    done = len(seen)
    assert not handle.wait(0.05)
    assert (len(seen), handle.status, state.counts.done) == (done, "paused", done)
    handle.resume()
    until(lambda: len(seen) > done + 2)
    assert 0 <= handle.progress < 1
    handle.cancel()
    with pytest.raises(hr.Cancelled):
        handle.result(PATIENCE)
    counts = state.counts
    assert (handle.status, state.status, counts.running) == ("cancelled", "cancelled", 0)
    assert (counts.done, counts.created) == (len(seen), counts.done + counts.interrupted)
    assert state.seconds > 0


def test_progress_counts_elements():
    release = threading.Event()
    handle = hr.each(lambda n: n < 3 or release.wait(PATIENCE)).start(range(4))
    until(lambda: handle.progress == 0.75)
    assert handle.steps[0].counts == (4, 1, 3, 0, 0)
    with pytest.raises(TimeoutError):
        handle.result(0)
    release.set()
    assert handle.result(PATIENCE) == [True] * 4


def test_a_step_that_waits_to_retry_shows_as_paused():
    handle = hr.step(int).retry(delay=600, max_delay=600).start("x")
    until(lambda: handle.steps[0].status == "paused")
    handle.cancel()
    assert handle.wait(PATIENCE) and handle.status == "cancelled"


def test_run_works_inside_a_loop_and_run_async_can_be_cancelled():
    async def main():
        began, cleaned = asyncio.Event(), []

        async def hang():
            began.set()
            try:
                await asyncio.sleep(600)
            finally:
                cleaned.append(True)

        assert hr.step(asyncio.sleep).run(0) is None
        task = asyncio.create_task(hr.step(hang).run_async())
        await began.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert cleaned == [True] and len(asyncio.all_tasks()) == 1

    asyncio.run(main())


def test_async_functions_share_one_loop_across_runs():
    async def loop():
        return asyncio.get_running_loop()

    assert hr.step(loop).run() is hr.step(loop).run()


def test_a_subclass_runs_its_own_parts():
    class Twice(hr.Step[int, int]):
        """Do it twice."""

        def __init__(self, inner):
            self.parts = [hr.step(inner)]

        def apply(self, value, context):
            [inner] = context.parts
            return inner(inner(value))

    step = Twice(scaled).retry()
    outcome = step.attempt(1, config=Settings(3))
    assert (outcome.value, outcome.run["scaled"].counts.done) == (9, 2)
    assert (step.name, step.description, step.takes) == ("twice", "Do it twice.", int)


def test_one_step_runs_in_many_threads_at_once():
    step = hr.each(scaled, concurrency=2).retry() >> sum
    with ThreadPoolExecutor(4) as pool:
        totals = pool.map(lambda n: step.run(range(100), config=Settings(n)), range(8))
        assert list(totals) == [4950 * n for n in range(8)]


def test_plain_steps_load_neither_arrow_nor_asyncio():
    script = (
        "import sys, headrace as hr; hr.each(str, concurrency=2).retry().run([1]);"
        "print({'pyarrow', 'asyncio', 'sqlite3'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_every_public_name_has_an_example():
    public = [getattr(hr, name) for name in hr.__all__]
    documented = [one for one in public if one.__module__.split(".")[1] in ("flow", "table")]
    assert [one.__name__ for one in documented if ">>>" not in (one.__doc__ or "")] == []
