"""Times whole processes in turn, and prints medians, ratios and peak memory."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field

_QUIET = {
    "RUNTIME__DLTHUB_TELEMETRY": "false",
    "RUNTIME__LOG_LEVEL": "ERROR",
    # Or dlt opens a connection for each of many tables at once, more than Postgres allows.
    "EXTRACT__NEXT_ITEM_MODE": "fifo",
    "AWS_EC2_METADATA_DISABLED": "true",
}
# A process starts with its parent's peak memory, so a small one stands between.
_STOPWATCH = """
import os, sys, time
start = time.perf_counter()
child = os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ)
_, status, usage = os.wait4(child, 0)
with open(sys.argv[1], "w") as file:
    print(time.perf_counter() - start, usage.ru_maxrss, file=file)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass
class Runner:
    name: str
    command: list
    is_right: Callable[[], bool] | None = None
    """Compares what it wrote with the input."""
    before: Callable[[], object] | None = None
    seconds: list[float] = field(default_factory=list)
    megabytes: float = 0
    verdict: str = ""

    @property
    def median(self):
        return statistics.median(self.seconds)


def race(title, runners, rounds, reset=lambda: None):
    """The first runner is the one that the others are compared with."""
    for round in range(rounds):
        for runner in [runner for runner in runners if runner.verdict != "failed"]:
            reset()
            if runner.before:
                runner.before()
            if _time(runner) and runner.is_right and round == 0:
                runner.verdict = "equal" if runner.is_right() else "DIFFERS"
    print(f"\n{title}")
    for runner in runners:
        figures = ""
        if runner.seconds and runners[0].seconds:
            ratio = runner.median / runners[0].median
            figures = f"{runner.median:7.2f} s {ratio:6.2f}x {runner.megabytes:6.0f} MB"
        print(f"  {runner.name:24}{figures:28} {runner.verdict}", flush=True)
    ours = [runner for runner in runners if runner.name.startswith("headrace")]
    return all(runner.verdict in ("", "equal") for runner in ours)


def run_once(*runners):
    """To bring about the state that a race starts from."""
    for runner in runners:
        _time(Runner(runner.name, runner.command))


def _time(runner):
    with tempfile.NamedTemporaryFile("r") as report:
        command = [sys.executable, "-S", "-c", _STOPWATCH, report.name, *map(str, runner.command)]
        done = subprocess.run(command, env=os.environ | _QUIET, capture_output=True, text=True)
        if done.returncode:
            print(f"{runner.name} failed: {done.stderr.strip()[-300:]}", file=sys.stderr)
            runner.verdict = "failed"
            return False
        seconds, peak = report.read().split()
    runner.seconds.append(float(seconds))
    in_bytes = int(peak) * (1 if sys.platform == "darwin" else 1024)
    runner.megabytes = max(runner.megabytes, in_bytes / 1e6)
    return True
