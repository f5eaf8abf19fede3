import email.policy
import json
import sys
import threading
import urllib.request
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from aiosmtpd.controller import Controller
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client import CollectorRegistry

import headrace as hr
from headrace.runs.commands import Run
from headrace.runs.store import open_store
from tests.support.runs import ended, eventually, files, runs, worker
from tests.support.servers import free_port

FAILS = 'call: "steps_here:fail_unless_mended"'


@pytest.fixture(autouse=True)
def _path_is_restored(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def web():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.posts.setdefault(self.path, []).append(body)
            self.send_response(500 if "refuses" in self.path else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.host = {}, f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


@pytest.fixture
def mail():
    class Inbox(list):
        async def handle_DATA(self, server, session, envelope):
            self.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    inbox, port = Inbox(), free_port()
    inbox.url = f"mailto://127.0.0.1:{port}?from=etl@example.com&to=team@example.com&format=text"
    (server := Controller(inbox, "127.0.0.1", port, server_hostname="localhost")).start()
    yield inbox
    server.stop()


def titles(web, path):
    return [json.loads(body)["title"] for body in web.posts.get(path, [])]


def test_alerts_on_failure_recovery_and_success(web, mail, monkeypatch):
    monkeypatch.setenv("TEAM", mail.url)
    alerts = ["${env.TEAM}", {"to": f"json://{web.host}/good", "on": "success"}]
    alerts += [
        {"to": f"json://{web.host}/refuses/s3cret", "on": "success"},
        "${env.HEADRACE_UNSET}",
    ]
    files(a_yaml=f"alerts: {json.dumps(alerts)}\nsteps: [{FAILS}]")
    with pytest.raises(hr.StepError, match="not mended"):
        hr.dispatch(Run("flows/a.yaml"))
    Path("flows/mended").touch()
    recovered, _ = (hr.dispatch(Run("flows/a.yaml")) for _ in range(2))
    assert [message["Subject"] for message in mail] == ["a failed", "a works again"]
    assert "not mended yet" in mail[0].get_content() and runs()[-1].id in mail[0].get_content()
    assert titles(web, "/good") == ["a completed"] * 2
    assert recovered.status == "completed" and runs()[1].notices == recovered.notices
    refused, unset = recovered.notices
    assert "was not sent" in refused and "s3cret" not in refused and "is not set" in unset


def dead_run(**columns):
    """Of flows/a.yaml, on a machine that has been silent for long."""
    path, run = str(Path("flows/a.yaml").resolve()), hr.RunState("a")
    with open_store() as store:
        store.add(run, status="running", lane=path, home=path, turn=path, beat=1, **columns)


def test_a_death_is_told_once_whoever_finds_it(web):
    files(a_yaml=f'{{alerts: ["json://{web.host}/a"], steps: [call: "steps_here:count"]}}')
    dead_run(queued=True, deaths=2)
    hr.dispatch(Run("flows/a.yaml"))  # it waits for the dead run's turn
    assert titles(web, "/a") == ["a failed", "a works again"]
    dead_run()
    assert runs()[0].status == "failed"  # a query has found this one
    with worker("--until-idle") as working:
        working.wait()
    assert titles(web, "/a")[2:] == ["a failed"]


def test_an_alert_that_cannot_work_is_told_of_before_it_is_needed():
    files(a_yaml='{alerts: ["${env.HEADRACE_UNSET}"], steps: [sql: SELECT 1]}')
    [notice] = hr.dispatch(Run("flows/a.yaml")).notices
    assert "could not be sent if it were needed: the environment variable" in notice


def test_a_worker_alerts_serves_metrics_traces_and_logs_as_json(web):
    files(
        a_yaml='steps: [call: "steps_here:crash"]',
        b_yaml="steps: [sql: FROM range(3), write: b.csv]",
    )
    port, (crashing, good) = free_port(), (hr.submit(f"flows/{name}.yaml") for name in "ab")
    environment = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{web.host}"}
    environment["HEADRACE_ALERTS"] = f"json://{web.host}/all"

    def metrics():
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as page:
            return page.read().decode()
        return ""

    with worker("--metrics", port, "--trace", "--log-format", "json", **environment) as process:
        assert (ended(crashing).status, ended(good).status) == ("failed", "completed")
        eventually(
            lambda: 'headrace_rows_total{step="write",way="out",workflow="b"} 3' in metrics()
        )
        eventually(lambda: 'headrace_runs_total{status="failed",workflow="a"} 1' in metrics())
        process.terminate()
        assert process.wait() == 0
    assert titles(web, "/all") == ["a failed"]
    [sent] = map(ExportTraceServiceRequest.FromString, web.posts["/v1/traces"])
    assert {span.name for span in sent.resource_spans[0].scope_spans[0].spans} == {
        "b",
        "sql",
        "write",
    }
    lines = [json.loads(line) for line in process.said().splitlines()]
    [wrote] = [
        one for one in lines if (one.get("step"), one.get("status")) == ("write", "completed")
    ]
    assert (wrote["run"], wrote["event"], wrote["rows_out"]) == (good.id, "step finished", 3)


def test_spans_nest_and_hold_no_secret(monkeypatch):
    monkeypatch.setenv("HEADRACE_STORE", "/dev/null/none")
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))

    def look_up(value, context: hr.Context):
        with context.span("request"):
            raise ValueError("postgresql://ann:s3cret@db")

    hr.fanout(abs, look_up).named("both").attempt(1, middleware=[hr.Tracing(provider)])
    spans = exporter.get_finished_spans()
    names = {span.context.span_id: span.name for span in spans}
    assert [(span.name, span.parent and names[span.parent.span_id]) for span in spans] == [
        *[("abs", "both"), ("request", "look_up"), ("look_up", "both")],
        *[("both", "both"), ("both", None)],
    ]
    assert "ann:***@db" in spans[2].status.description
    assert "s3cret" not in "".join(span.to_json() for span in spans)


def test_steps_of_one_name_share_their_metrics(cli):
    registry = CollectorRegistry()
    for _ in range(2):
        (hr.each(abs) >> hr.each(abs)).named("w").run([1, 2, 3], middleware=[hr.Metrics(registry)])
    labels = {"workflow": "w", "step": "abs", "outcome": "done"}
    assert registry.get_sample_value("headrace_step_calls_total", labels) == 12
    cli("copy", "-", "a.csv", "--metrics", "a.prom", input="n\n1\n")
    assert 'headrace_runs_total{status="completed",workflow="copy"} 1' in Path("a.prom").read_text()


def test_a_modules_middleware_wraps_runs_by_priority(cli):
    files(
        around_py="""
            import contextlib, headrace as hr
            class Say(hr.Middleware):
                def __init__(self, priority):
                    self.priority = priority
                @contextlib.contextmanager
                def around_step(self, run, step):
                    print("into", self.priority)
                    yield
                    print("out of", self.priority)
            hr.use(Say(1)), hr.use(Say(2))
        """,
        a_yaml="{modules: around, steps: [sql: SELECT 1]}",
    )
    assert cli("run", "flows/a.yaml").stdout == "into 2\ninto 1\nout of 1\nout of 2\n"
