import asyncio
import threading

import headrace as hr
from headrace.flow.loop import awaited
from headrace.flow.scope import Job


def test_async_work_that_outlives_its_run_keeps_its_loop():
    begun, ended, jobs = threading.Event(), threading.Event(), []

    async def late():
        begun.set()
        while not ended.is_set():
            await asyncio.sleep(0.01)
        return 7

    def start(_: None, context: hr.Context) -> None:
        awaited(asyncio.sleep(0), context)
        jobs.append(Job(lambda: awaited(late(), context), "late"))
        begun.wait()

    hr.step(start).run()
    ended.set()
    assert jobs[0].wait(20)
    assert jobs[0].result() == 7
