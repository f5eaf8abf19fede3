"""OpenTelemetry spans for runs, for steps, and for `context.span`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from headrace.flow.extras import needing
from headrace.flow.middleware import Middleware
from headrace.flow.state import RunState, Status, StepState

with needing("otel", "tracing"):
    from opentelemetry import trace

_FLUSH_MILLISECONDS = 5000


class Tracing(Middleware):
    """Makes spans with the given tracer provider, or else with the global one.

    >>> import headrace as hr
    >>> hr.step(abs).run(-1, middleware=[hr.Tracing()])
    1
    """

    priority = 400

    def __init__(self, provider: Any = None, *, flushes: bool = False) -> None:
        """It `flushes` after each run for a process that is about to end."""
        self._provider: Any = provider or trace.get_tracer_provider()
        self._flushes = flushes
        self._tracer = self._provider.get_tracer("headrace")
        self._spans: dict[RunState | StepState, trace.Span] = {}

    @contextmanager
    def around_run(self, run: RunState) -> Iterator[None]:
        with self._span(run.workflow, run, run, None) as span:
            span.set_attribute("headrace.run.attempt", run.attempt)
            yield
        if self._flushes:
            self._provider.force_flush(_FLUSH_MILLISECONDS)

    @contextmanager
    def around_step(self, run: RunState, step: StepState) -> Iterator[None]:
        # Not by the current span, since steps on a table overlap and end in other threads.
        outer = next((one for one in reversed(run.steps) if step in one.inner), run)
        with self._span(step.name, run, step, self._spans.get(outer) or self._spans[run]) as span:
            yield
            rows = {"rows_in": step.rows_in, "rows_out": step.rows_out}
            counts = {f"counter.{name}": count for name, count in step.counters.items()}
            for name, count in (rows | counts).items():
                if count is not None:
                    span.set_attribute(f"headrace.{name}", count)

    @contextmanager
    def around_span(self, run: RunState, step: StepState, name: str) -> Iterator[None]:
        within = trace.set_span_in_context(self._spans.get(step, trace.get_current_span()))
        # An exception's text is not masked yet. The step's span gets it once it is.
        quiet: Any = {"record_exception": False, "set_status_on_exception": False}
        with self._tracer.start_as_current_span(name, within, **quiet):
            yield

    @contextmanager
    def _span(
        self, name: str, run: RunState, state: RunState | StepState, parent: trace.Span | None
    ) -> Iterator[trace.Span]:
        about = {"headrace.run.id": run.id, "headrace.workflow": run.workflow}
        within = trace.set_span_in_context(parent) if parent else None
        span = self._spans[state] = self._tracer.start_span(name, within, attributes=about)
        yield span
        span.set_attribute("headrace.status", state.status.value)
        if state.status is Status.FAILED:
            span.set_status(trace.StatusCode.ERROR, state.error)
        self._spans.pop(state).end()


def exporting() -> Tracing:
    """Over OTLP, as the standard OTEL_ variables say."""
    with needing("otel", "tracing"):
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

    os.environ.setdefault("OTEL_SERVICE_NAME", "headrace")
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    return Tracing(provider, flushes=True)
