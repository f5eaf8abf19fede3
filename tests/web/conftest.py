import re

import httpx
import pytest

from tests.support.programs import program
from tests.support.runs import eventually, files, started

TOKEN = "a-token-for-the-tests"
ORDERS = """
description: Loads <b>orders</b>
schedule: "0 3 * * *"
rejects: bad.csv
inputs:
  file: {default: in.csv, help: The day's export}
  minimum: 0
  note: ""
steps:
  - read: {source: "${input.file}", types: "amount:integer"}
  - where: amount > $minimum
  - derive: {note: $note, least: $minimum}
  - write: {to: out.jsonl, mode: append}
"""


class Site:
    def __init__(self, process, root):
        self.process, self.flows, self.token = process, root / "flows", TOKEN
        self.url = eventually(lambda: re.search(r"console is at (\S+)", process.said()))[1]
        self.api = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {TOKEN}"},
            timeout=60,
            trust_env=False,
        )

    def start(self, workflow, **inputs):
        return self.api.post("/api/runs", json={"workflow": workflow, "inputs": inputs})

    def until(self, id, *statuses):
        def look():
            return (run := self.api.get(f"/api/runs/{id}").json())["status"] in statuses and run

        return eventually(look)

    def finish(self, workflow, **inputs):
        return self.until(self.start(workflow, **inputs).json()["id"], "completed", "failed")


@pytest.fixture(scope="module")
def _served(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    files(
        root / "flows",
        orders_yaml=ORDERS,
        in_csv='id,amount,who\n1,5,ann\n2,x,"=HYPERLINK(""<script>alert(1)</script>"")"\n3,7,bo\n',
        flaky_yaml="steps: [sql: SELECT 1, write: {to: one.csv, mode: append}, "
        'call: "steps_here:fail_unless_mended"]',
        slow_yaml='steps: [call: "steps_here:gate", sql: SELECT 1]',
        report_yaml="steps: [read: out.jsonl, write: {to: report.csv, mode: replace}]",
        mirror_yaml="steps: [sync: {source: a.sqlite, target: b.sqlite}]",
        broken_yaml="steps: [",
    )
    store = str(root / "runs.sqlite")
    secrets = {"HEADRACE_TOKEN": TOKEN, "HEADRACE_STORE": store, "HIDDEN": "s3cret"}
    with started("serve", root / "flows", "--port", 0, log=root / "log", **secrets) as process:
        site = Site(process, root)
        with site.api:
            yield site, store
        assert TOKEN not in process.said()


@pytest.fixture
def site(_served, _in_a_scratch_folder, monkeypatch):
    monkeypatch.setenv("HEADRACE_STORE", _served[1])
    return _served[0]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(
            executable_path=program("chromium"), args=[*quiet, "--disable-gpu"]
        )
        yield launched
        launched.close()
