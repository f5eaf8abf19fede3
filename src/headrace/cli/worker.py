"""`headrace worker` and `headrace serve`."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from secrets import token_urlsafe
from typing import Any

from headrace.cli.startup import Setup
from headrace.flow.durations import seconds_of
from headrace.flow.errors import UsageError, explain, whole_number
from headrace.flow.extras import needing
from headrace.flow.state import RunState
from headrace.monitoring.logs import say, secrets
from headrace.runs.execution import Watch
from headrace.runs.store import open_store
from headrace.runs.workers.worker import Settings, Worker

_SHORTEST_LEASE = 2


def worker(folder: str, until_idle: bool, metrics: str | None, **flags: Any) -> None:
    settings = replace(_settings(**flags), until_idle=until_idle)
    if metrics:
        settings = replace(settings, on_end=_served_metrics(metrics))
    with _ready(folder, settings) as working:
        working.work()


def serve(folder: str, host: str, port: int, **flags: Any) -> None:
    # The runs have no use for it, and neither have the programs that they start.
    given = os.environ.pop("HEADRACE_TOKEN", "").strip()
    with needing("web", "serve"):
        from headrace.web.folder import Folder
        from headrace.web.server import serving
    from headrace.monitoring.metrics import Metrics

    token = given or token_urlsafe(32)
    settings = replace(_settings(**flags), on_end=Metrics().observe)
    secrets[token] = "***"
    with (
        _ready(folder, settings) as working,
        serving(Folder(working, settings.setup), token, host, port) as address,
    ):
        say.info("the console is at %s", address)
        if not given:
            print(f"{address}/login?token={token}", flush=True)
        working.work()


def _settings(concurrency: int, lease: str, json: bool) -> Settings:
    setup = replace(Setup.current, log_format="json") if json else Setup.current
    setup.enter(with_time=True)
    setup.middleware()  # a missing extra shows now, and not in each run
    if seconds_of(lease) < _SHORTEST_LEASE:
        raise UsageError(f"--lease must be at least {_SHORTEST_LEASE}s")
    count = whole_number("--concurrency", concurrency)
    return Settings(setup=partial(_in_child, setup), concurrency=count, lease=seconds_of(lease))


@contextmanager
def _ready(folder: str, settings: Settings) -> Iterator[Worker]:
    with open_store() as store:
        working = Worker(store, Path(folder), settings)
        # A deployment may remove the current folder.
        os.environ["HEADRACE_STORE"] = store.database.location
        os.chdir("/")
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: working.stop())
        yield working


def _in_child(setup: Setup) -> Watch:
    setup.enter(with_time=True)
    return Watch(lambda workflow: setup.middleware())


def _served_metrics(address: str) -> Callable[[RunState], None]:
    from headrace.monitoring.metrics import Metrics, serve_metrics

    host, _, port = address.rpartition(":")
    try:
        serve_metrics(int(port), host.strip("[]") or "127.0.0.1")
    except (ValueError, OverflowError, OSError) as error:
        raise UsageError(f"cannot serve metrics at {address}: {explain(error)}") from None
    return Metrics().observe
