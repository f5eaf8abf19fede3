"""Workflow files, workers and waiting, for the tests of runs."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from textwrap import dedent

import headrace as hr
from headrace.runs.queries import ListRuns, ShowRun
from headrace.workflows.loading import load
from headrace.workflows.request import Request

PATIENCE = 60

STEPS = """
import os, pathlib, signal, time
import headrace as hr

def here(name):
    return pathlib.Path(__file__).with_name(name)

def fail_unless_mended(value):
    if not here("mended").exists():
        raise ValueError("not mended yet")

def gate(value, context: hr.Context):
    "Say that the run is here, and wait. It heeds no cancel."
    here(f"at-{context.run.id}-{context.attempt}").write_text(str(os.getpid()))
    while not here("open").exists() and context.attempt == 1:
        time.sleep(0.02)
    return value

def count(value):
    with here("count").open("a") as file:
        file.write(".")

def crash(value):
    os.kill(os.getpid(), signal.SIGKILL)
"""


def files(folder="flows", **texts):
    """`a_yaml` is a.yaml. The module `steps_here` is always there."""
    Path(folder).mkdir(exist_ok=True)
    for name, text in {"steps_here_py": STEPS, **texts}.items():
        draft = Path(folder, ".draft")
        draft.write_text(dedent(text))
        draft.replace(Path(folder, ".".join(name.rsplit("_", 1))))


def load_workflow(path, given=None):
    return load(Request.of_file(path, given or {}))


def eventually(look, seconds=PATIENCE):
    end = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < end, "it did not happen"
        time.sleep(0.03)
    return found


def shown(run):
    return hr.dispatch(ShowRun(run.id))


def ended(run):
    return hr.dispatch(ShowRun(run.id, wait=PATIENCE))


def runs(**which):
    return hr.dispatch(ListRuns(**{"limit": 10_000, **which}))


def at_gate(run, attempt=1, folder="flows"):
    """The id of the process that has reached `gate`."""
    mark = Path(folder, f"at-{run.id}-{attempt}")
    return int(eventually(lambda: mark.exists() and mark.read_text()))


@contextmanager
def started(*arguments, log=None, **environment):
    """A command in a process group of its own. `said()` gives its stderr so far."""
    log = log or Path(f"log-{time.monotonic_ns()}").absolute()
    with log.open("w") as stderr:
        process = subprocess.Popen(
            [sys.executable, "-m", "headrace", *map(str, arguments)],
            stderr=stderr,
            start_new_session=True,
            env=os.environ | environment,
        )
    process.said = log.read_text
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        print(log.read_text())
    assert "Traceback" not in log.read_text()


def worker(*flags, folder="flows", **environment):
    return started("worker", folder, *flags, **environment)
