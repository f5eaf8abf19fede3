"""Throwaway servers on free loopback ports, for the tests and the benchmark."""

import os
import pwd
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.support.programs import program


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Postgres:
    """A server that can be stopped and started again. Its `url` lacks a database."""

    def __init__(self, folder, settings):
        programs, port = Path(program("postgres")).resolve().parent, free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{port}"
        data, self._log = Path(folder) / "data", Path(folder) / "log"
        self._how = {"cwd": folder}
        if os.geteuid() == 0:  # Postgres refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            self._how |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        initdb = [programs / "initdb", "-D", data, "-U", "postgres", "-A", "trust", "-E", "UTF8"]
        subprocess.run(
            [*initdb, "--no-locale", "--no-sync"],
            check=True,
            stdout=subprocess.DEVNULL,
            **self._how,
        )
        # Every other role needs its password, so that tests can give one.
        (data / "pg_hba.conf").write_text(
            "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        )
        settings |= {"port": port, "listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        flags = [f"--{name}={value}" for name, value in settings.items()]
        self._command = [programs / "postgres", "-D", data, *flags]

    def start(self):
        with self._log.open("a") as log:
            self._process = subprocess.Popen(self._command, stderr=log, **self._how)
        deadline = time.monotonic() + 60
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                return psycopg.connect(f"{self.url}/postgres").close()
            except psycopg.OperationalError:
                time.sleep(0.05)
        raise RuntimeError(f"Postgres did not start:\n{self._log.read_text()}")

    def stop(self):
        """Abruptly, as in a crash."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()


@contextmanager
def postgres(**settings):
    with tempfile.TemporaryDirectory(prefix="headrace-pg-") as folder:
        server = Postgres(folder, settings)
        try:
            server.start()
            yield server
        finally:
            server.stop()
