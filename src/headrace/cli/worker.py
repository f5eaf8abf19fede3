"""`headrace worker`."""

import signal
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from headrace.cli.startup import Setup
from headrace.flow.durations import seconds_of
from headrace.flow.errors import UsageError, explain, whole_number
from headrace.flow.state import RunState
from headrace.runs.execution import Watch
from headrace.runs.store import open_store
from headrace.runs.workers.worker import Settings, Worker

_SHORTEST_LEASE = 2


def worker(
    folder: str, concurrency: int, lease: str, until_idle: bool, metrics: str | None, json: bool
) -> None:
    setup = replace(Setup.current, log_format="json") if json else Setup.current
    setup.enter(with_time=True)
    setup.middleware()  # a missing extra shows now, and not in each run
    if seconds_of(lease) < _SHORTEST_LEASE:
        raise UsageError(f"--lease must be at least {_SHORTEST_LEASE}s")
    settings = Settings(
        setup=partial(_in_child, setup),
        concurrency=whole_number("--concurrency", concurrency),
        lease=seconds_of(lease),
        until_idle=until_idle,
        on_end=_served_metrics(metrics) if metrics else lambda run: None,
    )
    with open_store() as store:
        working = Worker(store, Path(folder), settings)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: working.stop())
        working.work()


def _in_child(setup: Setup) -> Watch:
    setup.enter(with_time=True)
    return Watch(lambda workflow: setup.middleware())


def _served_metrics(address: str) -> Callable[[RunState], None]:
    from headrace.monitoring.metrics import Metrics, serve

    host, _, port = address.rpartition(":")
    try:
        serve(int(port), host.strip("[]") or "127.0.0.1")
    except (ValueError, OverflowError, OSError) as error:
        raise UsageError(f"cannot serve metrics at {address}: {explain(error)}") from None
    return Metrics().observe
