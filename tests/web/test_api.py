import csv
import io
import json
import re
import subprocess
import sys

import httpx
import jsonschema
import pytest

import headrace as hr
from tests.support.runs import eventually, files
from tests.support.servers import free_port


def test_a_run_is_started_and_has_the_shape_of_the_commands(site, cli):
    inputs = '{"minimum": 5.000000000000000001, "note": "${env.HIDDEN}"}'
    body = f'{{"workflow": "orders", "inputs": {inputs}}}'
    reply = site.api.post("/api/runs", content=body)
    assert (reply.status_code, reply.json()["workflow"]) == (201, "orders")
    run = site.until(reply.json()["id"], "completed")
    assert run == site.api.get(reply.headers["Location"]).json()
    assert run == json.loads(cli("runs", "show", run["id"], "--json").stdout)
    last = (site.flows / "out.jsonl").read_text().splitlines()[-1]
    assert '"note":"${env.HIDDEN}","least":5.000000000000000001' in last
    described = site.api.get("/api/openapi.json").json()
    jsonschema.validate(run, {"$ref": "#/components/schemas/Run", **described})
    assert set(run) == set(described["components"]["schemas"]["Run"]["properties"])
    eventually(lambda: 'status="completed",workflow="orders"' in site.api.get("/metrics").text)


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ({"workflow": "order"}, 404, "Did you mean 'orders'"),
        ({"workflow": "orders.yaml"}, 404, "no workflow"),
        ({"workflow": "orders", "inputs": {"minimun": 1}}, 422, "Did you mean 'minimum'"),
        ({"workflow": "orders", "inputs": {"minimum": "x"}}, 422, "is of type number"),
        ({"workflow": "orders", "inputs": {"minimum": [1]}}, 422, "inputs.minimum"),
        ({"workflow": "orders", "inputs": {"file": "../runs.sqlite"}}, 422, "inside the folder"),
        ({"workflow": "orders", "overrides": {"write.to": "x.csv"}}, 422, "overrides"),
        ({"workflow": "orders", "steps": []}, 422, "steps"),
        ({"workflow": "orders", "inputs": {"minimum": "1e400"}}, 422, "over 38 digits"),
        ('{"workflow": "orders", "inputs": {"minimum": 1e99999999999999999999}}', 422, "send JSON"),
        ("[" * 100_000, 422, "send JSON"),
        ("x" * (2 << 20), 413, "1 MB"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_what_a_caller_may_not_start(site, body, status, message):
    before = site.api.get("/api/runs").json()
    reply = site.api.post("/api/runs", content=body if isinstance(body, str) else json.dumps(body))
    assert (reply.status_code, len(site.api.get("/api/runs").json())) == (status, len(before))
    assert message in reply.json()["detail"]


def test_a_caller_can_wait_for_the_end(site):
    run = site.start("slow").json()
    assert site.api.get(f"/api/runs/{run['id']}?wait=0.2").json()["finished_at"] is None
    site.api.post(f"/api/runs/{run['id']}/cancel")
    assert site.api.get(f"/api/runs/{run['id']}?wait=60").json()["status"] == "cancelled"
    assert site.api.get(f"/api/runs/{run['id']}?wait=61").status_code == 422


def test_checkpoints_are_listed(site):
    hr.each_slice(1, sum, checkpoint="sums").attempt([1, "x"])
    [kept] = site.api.get("/api/checkpoints?name=sums").json()
    assert [attempt["status"] for attempt in kept["attempts"]] == ["done", "failed"]


def test_a_key_makes_one_run(site):
    def start(**inputs):
        body = {"workflow": "orders", "inputs": inputs}
        return site.api.post("/api/runs", json=body, headers={"Idempotency-Key": "once"})

    assert start(minimum=1).json()["id"] == start(minimum=1).json()["id"]
    assert start(minimum=2).status_code == 409


def test_runs_are_paged_and_filtered(site):
    ids = [hr.step(abs).attempt(n or "x", record="paged").run.id for n in range(5)]
    seen, url = [], "/api/runs?workflow=paged&status=completed&limit=3"
    while url:
        reply = site.api.get(url)
        seen, url = (
            seen + [run["id"] for run in reply.json()],
            reply.links.get("next", {}).get("url"),
        )
    assert seen == ids[:0:-1]
    assert site.api.get("/api/stats?workflow=paged").json()[0]["success_rate"] == 0.8
    for url, status in [("runs?status=x", 422), ("runs?limit=0", 422), ("runs/nothing", 404)]:
        assert site.api.get(f"/api/{url}").status_code == status
    refused = site.api.post(f"/api/runs/{ids[0]}/retry")
    assert refused.status_code == 409 and "no workflow in this folder" in refused.text


def test_actions(site):
    id = site.start("slow").json()["id"]
    site.until(id, "running")
    for action, status in [
        ("pause", 200),
        ("pause", 409),
        ("resume", 200),
        ("retry", 409),
        ("cancel", 200),
    ]:
        assert site.api.post(f"/api/runs/{id}/{action}").status_code == status
    site.until(id, "cancelled")
    assert site.api.post(f"/api/runs/{id}/retry").json()["attempt"] == 2
    site.until(id, "completed")


def test_all_but_health_wants_the_token(site):
    described = site.api.get("/api/openapi.json").json()["paths"]
    guarded = [
        (method, path) for path in described for method in described[path] if path != "/health"
    ]
    pages = [
        "/",
        "/runs",
        "/runs/a",
        "/runs/a/rejects.csv",
        "/syncs",
        "/lineage",
        "/workflows/orders",
    ]
    guarded += [("get", path) for path in [*pages, "/api/openapi.json", "/login?token=x"]]
    with httpx.Client(base_url=site.url, trust_env=False) as stranger:
        for headers in (
            {},
            {"Authorization": "Bearer x"},
            {"Cookie": f"headrace-{site.url.split(':')[-1]}=9999999999.a.b"},
        ):
            for method, path in guarded:
                assert stranger.request(method, path, headers=headers).status_code == 401, path
        assert stranger.get("/health").json() == {"status": "ok"}


def test_a_session_needs_its_pages_proof(site):
    with httpx.Client(base_url=site.url, trust_env=False) as session:
        reply = session.post("/login", data={"token": site.token, "next": "//example.com"})
        assert reply.headers["Location"] == "/" and "HttpOnly" in reply.headers["Set-Cookie"]
        proof = re.search(r'name="csrf" value="(\w+)"', session.get("/workflows/orders").text)[1]
        for sent in ({}, {"csrf": "0" * 64}):
            assert session.post("/workflows/orders", data=sent).status_code == 403
        assert session.post("/api/runs", json={"workflow": "orders"}).status_code == 403
        assert session.post("/workflows/orders", data={"csrf": proof}).status_code == 303
        kept = dict(session.cookies)
        session.post("/logout", data={"csrf": proof})
        session.cookies.update(kept)
        assert session.get("/api/runs").status_code == 401


def test_rejected_rows_stay_text(site):
    id = [site.finish("orders")["id"] for _ in range(2)][-1]
    formula = '=HYPERLINK("<script>alert(1)</script>")'
    [row] = site.api.get(f"/api/runs/{id}/rejects").json()
    assert (row["_reject_line"], row["amount"], row["who"]) == ("3", "x", formula)
    assert json.loads(site.api.get(f"/runs/{id}/rejects.jsonl").text) == row
    sheet = site.api.get(f"/runs/{id}/rejects.csv").content.decode("utf-8-sig")
    assert [one["who"] for one in csv.DictReader(io.StringIO(sheet))] == [f"'{formula}"]


def test_syncs_show_each_tables_rows_and_changes(site):
    source = hr.connect(site.flows / "a.sqlite")
    source.execute("CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    site.finish("mirror")
    source.execute("ALTER TABLE t ADD note text; INSERT INTO t VALUES (3, 'new')")
    changed, _ = site.finish("mirror"), site.finish("mirror")
    [table] = site.api.get("/api/syncs").json()
    assert (table["table"], table["rows"], table["last_change"]["run"]) == ("t", 3, changed["id"])
    assert (
        "note" in table["schema_changes"][0]["change"]
        and "1 inserted" in site.api.get("/syncs").text
    )


def test_a_defaults_secrets_are_not_shown_and_a_mistyped_step_is(site):
    urls = (
        '{a: "postgresql://u:s3cret@${env.HIDDEN}/db", b: "https://example.com/?api_key=s3cret-b"}'
    )
    files(
        site.flows,
        keys_yaml=f"{{inputs: {urls}, steps: [sql: SELECT 1]}}",
        raed_yaml="steps: [raed: a]",
    )
    eventually(lambda: "raed.yaml:1: no step" in site.api.get("/").text)
    id = site.finish("keys")["id"]
    for url in ("/api/workflows", "/workflows/keys", f"/api/runs/{id}", f"/runs/{id}"):
        assert "s3cret" not in site.api.get(url).raise_for_status().text


def test_without_a_token_one_is_made_and_printed_as_a_link():
    files()
    serve = [sys.executable, "-m", "headrace", "serve", "flows", "--port", str(free_port())]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as process:
        try:
            link = process.stdout.readline().strip()
            assert link.startswith("http://127.0.0.1:")
            with httpx.Client(follow_redirects=True, trust_env=False, timeout=60) as browser:
                assert "No workflows yet" in browser.get(link).text
        finally:
            process.terminate()
    assert process.returncode == 0
