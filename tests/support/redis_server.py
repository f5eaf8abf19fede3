"""A throwaway Redis on a free loopback port, for the tests and the benchmark."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import redis

from tests.support.servers import free_port, install

PASSWORD = "pass-of-redis"

_CONDA_PREFIX = Path(tempfile.gettempdir()) / f"headrace-redis-{os.getuid()}"


def redis_program():
    """It is installed if it is missing."""
    folders = f"{os.environ['PATH']}{os.pathsep}{_CONDA_PREFIX / 'bin'}"
    if not shutil.which("redis-server", path=folders):
        install(apt="redis-server", conda="redis-server", brew="redis", prefix=_CONDA_PREFIX)
    return shutil.which("redis-server", path=folders)


@contextmanager
def running_redis():
    """Yields its URL."""
    port = free_port()
    settings = {"port": port, "bind": "127.0.0.1", "save": "", "requirepass": PASSWORD}
    flags = [str(word) for name, value in settings.items() for word in (f"--{name}", value)]
    url = f"redis://:{PASSWORD}@127.0.0.1:{port}"
    with subprocess.Popen([redis_program(), *flags], stdout=subprocess.DEVNULL) as process:
        try:
            _await(url, process)
            yield url
        finally:
            process.kill()


def _await(url, process):
    deadline = time.monotonic() + 60
    while process.poll() is None and time.monotonic() < deadline:
        try:
            with redis.Redis.from_url(url) as client:
                return client.ping()
        except redis.ConnectionError:
            time.sleep(0.02)
    raise RuntimeError("Redis did not start")
