"""Prometheus metrics of runs and steps, under names that stay."""

import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import nan
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from headrace.flow.errors import explain
from headrace.flow.extras import needing
from headrace.flow.middleware import Middleware
from headrace.flow.state import RunState, Status, StepState

with needing("metrics", "Prometheus"):
    from prometheus_client import (
        REGISTRY,
        CollectorRegistry,
        Counter,
        Gauge,
        Histogram,
        start_http_server,
        write_to_textfile,
    )

_SECONDS = (0.01, 0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600, 4 * 3600)


class _Series:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"headrace_{name}", about, ["workflow", *labels], registry=registry)

        def gauge(name: str, about: str, *labels: str) -> Gauge:
            return Gauge(f"headrace_{name}", about, ["workflow", *labels], registry=registry)

        def times(name: str, about: str, *labels: str) -> Histogram:
            name, labels = f"headrace_{name}_duration_seconds", ("workflow", *labels)
            return Histogram(name, about, labels, registry=registry, buckets=_SECONDS)

        self.runs = counter("runs", "Runs that ended", "status")
        self.run_seconds = times("run", "How long runs took")
        self.last_success = gauge("last_success_timestamp_seconds", "When a run last completed")
        self.steps = counter("steps", "Steps that ended", "step", "status")
        self.step_seconds = times("step", "How long steps took", "step")
        self.rows = counter("rows", "Rows that went in, out or to the rejects", "step", "way")
        self.calls = counter("step_calls", "Calls of a step, or its elements", "step", "outcome")
        self.counters = counter("step_counter", "What context.count added up", "step", "name")
        self.gauges = gauge("step_gauge", "What context.gauge set", "step", "name")


_series: WeakKeyDictionary[CollectorRegistry, _Series] = WeakKeyDictionary()
_lock = threading.Lock()


class Metrics(Middleware):
    """Adds each run to a registry, by default the global one. Steps of one name share a series.

    >>> import headrace as hr, prometheus_client
    >>> registry = prometheus_client.CollectorRegistry()
    >>> _ = hr.step(abs).run(-1, middleware=[hr.Metrics(registry)])
    >>> registry.get_sample_value("headrace_runs_total", {"workflow": "abs", "status": "completed"})
    1.0
    """

    priority = 400

    def __init__(self, registry: CollectorRegistry = REGISTRY) -> None:
        with _lock:
            self._series = _series[registry] = _series.get(registry) or _Series(registry)

    @contextmanager
    def around_run(self, run: RunState) -> Iterator[None]:
        yield
        self.observe(run)

    def observe(self, run: RunState) -> None:
        """For a run that has ended, in this process or in another."""
        series = self._series
        series.runs.labels(run.workflow, run.status.value).inc()
        if run.seconds is not None:
            series.run_seconds.labels(run.workflow).observe(run.seconds)
        if run.status is Status.COMPLETED and run.finished_at:
            series.last_success.labels(run.workflow).set(run.finished_at.timestamp())
        for step in run.steps:
            self._observe_step(step, run.workflow, step.story.plain_name or step.name)

    def _observe_step(self, step: StepState, *labels: str) -> None:
        series = self._series
        series.steps.labels(*labels, step.status.value).inc()
        if step.seconds is not None:
            series.step_seconds.labels(*labels).observe(step.seconds)
        rows = {"in": step.rows_in, "out": step.rows_out, "rejected": step.details.get("rejected")}
        calls = {"done": step.counts.done, "failed": step.counts.failed}
        added: dict[Counter, Mapping[str, Any]] = {series.rows: rows, series.calls: calls}
        for counter, counts in (added | {series.counters: step.counters}).items():
            for name, count in counts.items():
                if count is not None:
                    counter.labels(*labels, name).inc(max(count, 0))
        for name, value in step.gauges.items():
            series.gauges.labels(*labels, name).set(nan if value is None else value)


def serve_metrics(port: int, host: str) -> None:
    """The global registry, from a thread."""
    start_http_server(port, host)


class MetricsFile(Metrics):
    """Writes them after each run, for the text file collector of Prometheus's node exporter."""

    def __init__(self, file: str) -> None:
        self._file, self._registry = str(Path(file).absolute()), CollectorRegistry()
        super().__init__(self._registry)

    def observe(self, run: RunState) -> None:
        super().observe(run)
        try:
            write_to_textfile(self._file, self._registry)
        except OSError as error:
            logging.getLogger("headrace").warning("the metrics are not saved: %s", explain(error))
