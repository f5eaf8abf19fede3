"""A throwaway S3 server on loopback (SeaweedFS), and a prefix of its own for each test.

PYTEST_DONT_REWRITE, since a test module may import it before it names it as a plugin.
"""

import json
import os
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

import pytest

from tests.support.programs import program

BUCKET, KEY, SECRET = "tests", "headrace-key", "headrace-s3cret"

_numbers = count()


@contextmanager
def running(command, folder, is_ready, **how):
    log = Path(folder) / "log"
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output, **how)
    try:
        deadline = time.monotonic() + 60
        while not is_ready():
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()}")
            time.sleep(0.1)
        yield
    finally:
        process.kill()
        process.wait()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class S3Server:
    def __init__(self, port):
        self.endpoint = f"http://127.0.0.1:{port}"
        self.environment = {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    @property
    def fs(self):
        """To look at the bucket without Headrace."""
        import s3fs

        return s3fs.S3FileSystem(
            key=KEY, secret=SECRET, endpoint_url=self.endpoint, use_listings_cache=False
        )


@contextmanager
def s3():
    weed = program("seaweedfs")
    services = ["master", "volume", "filer", "s3"]
    names = [f"{service}.port{kind}" for service in services for kind in ("", ".grpc")]
    with ExitStack() as probes:  # all at once, so that they differ
        sockets = [probes.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in names]
        ports = {name: probe.getsockname()[1] for name, probe in zip(names, sockets, strict=True)}
    with tempfile.TemporaryDirectory(prefix="headrace-s3-") as folder:
        credentials = [{"accessKey": KEY, "secretKey": SECRET}]
        user = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
        Path(folder, "s3.json").write_text(json.dumps({"identities": [user]}))
        flags = ports | {
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "s3.ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 100,
            "volume.minFreeSpace": "0",
            "filer.localSocket": f"{folder}/filer.sock",
            "s3.localSocket": f"{folder}/s3.sock",
            "s3.config": "s3.json",
            "s3.port.iceberg": 0,
        }
        command = [weed, "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())]
        with running(command, folder, lambda: listens(ports["s3.port"])):
            server = S3Server(ports["s3.port"])
            server.fs.call_s3("create_bucket", Bucket=BUCKET)
            try:
                yield server
            finally:
                for service in services:  # it puts these where it likes
                    name = f"seaweedfs-{service}-grpc-{ports[f'{service}.port.grpc']}.sock"
                    Path("/tmp", name).unlink(missing_ok=True)


@pytest.fixture(scope="session")
def s3_server():
    with s3() as server:
        yield server


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """The URL of an empty prefix. The environment has the server's keys and its endpoint."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/prefix{next(_numbers)}"
