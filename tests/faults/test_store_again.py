import json
import sys
from pathlib import Path

import pytest

import headrace as hr

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the launcher needs Linux")

JOB = "steps: [read: in.csv, store: {to: docs, on_repeat: fail, batch_size: 1}]"


def test_a_retried_run_does_not_take_its_own_keys_for_repeats(launcher):
    Path("in.csv").write_text("id\n1\n2\n")
    Path("job.yaml").write_text(JOB)
    hr.store("docs").run([{"id": 2}])
    assert launcher.start("run", "job.yaml").wait() == 1
    Path("docs/2.json").unlink()
    (listing := launcher.start("runs", "list", "--json")).wait()
    retry = launcher.start("runs", "retry", json.loads(listing.output.read_text())[0]["id"])
    assert retry.wait() == 0, retry.said
    assert hr.stored("docs", [1, 2]) == {1: {"id": 1}, 2: {"id": 2}}
