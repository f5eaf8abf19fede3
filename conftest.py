"""Fixtures for the tests and for the examples in docstrings."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from itertools import count
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import servers
from tests.support.scratch import Scratch
from tests.support.targets import Database, File

pytest_plugins = [
    f"tests.support.{name}"
    for name in ("buckets", "cluster", "crosses", "manual", "own_connectors", "sftp")
]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100 if os.environ.get("TORTURE") else 25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

FILES = ["csv", "jsonl", "parquet"]
DATABASES = ["postgres", "sqlite", "duckdb"]
DATA = Path(__file__).parent.parent / "shared" / "data"

_numbers = count()

# A shell starts a background job with Ctrl-C ignored, and tests here send it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = Path(tempfile.mkdtemp(prefix="store", dir=tmp_path_factory.getbasetemp()))
    monkeypatch.setenv("HEADRACE_STORE", str(store / "runs.sqlite"))
    monkeypatch.setenv("XDG_DATA_HOME", str(store))
    monkeypatch.setenv("XDG_CACHE_HOME", str(store))
    yield
    assert not list(tmp_path.rglob("*.headrace")), "a draft was left behind"
    shutil.rmtree(store, ignore_errors=True)
    workers = ("headrace-prefetch", "headrace-map")
    assert not [t.name for t in threading.enumerate() if t.name.startswith(workers)]


@pytest.fixture(scope="session")
def postgres_server():
    # An odd zone and date style, since no result may depend on them.
    odd = {"TimeZone": "Asia/Kathmandu", "DateStyle": "ISO, DMY", "extra_float_digits": 1}
    with servers.postgres(fsync="off", **odd) as server:
        yield server.url


@pytest.fixture(scope="session")
def _scratch(postgres_server):
    return Scratch(postgres_server)


@pytest.fixture
def make_target(request, tmp_path):
    """Makes an empty target of a kind, each in a database or file of its own."""
    databases = []

    def make(kind):
        name = f"target{next(_numbers)}"
        if kind == "postgres":
            scratch = request.getfixturevalue("_scratch")
            url = scratch.take(name)
            databases.append((scratch, name))
            return Database(kind, url, table="t")
        path = tmp_path / f"{name}.{kind}"
        return File(kind, path) if kind in FILES else Database(kind, path, table="t")

    yield make
    for scratch, name in databases:
        scratch.give_back(name)


@pytest.fixture(params=FILES + DATABASES)
def target(request, make_target):
    return make_target(request.param)


@pytest.fixture(params=DATABASES)
def database(request, make_target):
    return make_target(request.param)


@pytest.fixture
def postgres(make_target):
    return make_target("postgres")


@pytest.fixture
def deaf_port():
    """One of our own, on which nothing listens."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


@pytest.fixture
def data():
    """The folder of public sample data, which is not part of the repository."""
    folder = Path(os.environ.get("HEADRACE_SAMPLE_DATA", DATA))
    if not folder.is_dir():
        pytest.skip("the sample data is absent")
    return folder


@pytest.fixture
def cli():
    """Runs the command in a process of its own, and checks its exit code."""

    def run(*arguments, exits=0, input=None, **environment):
        done = subprocess.run(
            [sys.executable, "-m", "headrace", *map(str, arguments)],
            input=input,
            capture_output=True,
            text=True,
            timeout=120,
            env=os.environ | environment,
        )
        assert done.returncode == exits, done.stderr
        assert "--debug" in arguments or "Traceback" not in done.stderr
        return done

    return run
