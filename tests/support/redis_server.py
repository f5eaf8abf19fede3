"""A throwaway Redis on a free loopback port, for the tests and the benchmark."""

import subprocess
import time
from contextlib import contextmanager

import redis

from tests.support.programs import program
from tests.support.servers import free_port

PASSWORD = "pass-of-redis"


@contextmanager
def running_redis():
    """Yields its URL."""
    port = free_port()
    settings = {"port": port, "bind": "127.0.0.1", "save": "", "requirepass": PASSWORD}
    flags = [str(word) for name, value in settings.items() for word in (f"--{name}", value)]
    url = f"redis://:{PASSWORD}@127.0.0.1:{port}"
    with subprocess.Popen([program("redis"), *flags], stdout=subprocess.DEVNULL) as process:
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
