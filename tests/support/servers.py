"""Throwaway servers on free loopback ports, for the tests and the benchmark."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg

_INSTALLED = [
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
]
# Not in a home folder, which the unprivileged user that runs the server for root cannot enter.
_CONDA_PREFIX = Path(tempfile.gettempdir()) / f"headrace-postgres-{os.getuid()}"


def postgres_programs():
    """The folder of Postgres's programs. They are installed if they are missing."""
    if not _find_postgres():
        install(apt="postgresql", conda="postgresql", brew="postgresql@17", prefix=_CONDA_PREFIX)
    return _find_postgres()


def install(**names):
    """A package, by its name for apt, conda and brew. Conda puts it under `prefix`."""
    for command in _installation(**names):
        subprocess.run(command, check=True, env={**os.environ, "DEBIAN_FRONTEND": "noninteractive"})


def _find_postgres():
    on_path = [Path(found).resolve().parent for found in [shutil.which("initdb")] if found]
    elsewhere = [found for pattern in _INSTALLED for found in sorted(Path("/").glob(pattern))]
    folders = [*on_path, *reversed(elsewhere), _CONDA_PREFIX / "bin"]
    return next((folder for folder in folders if (folder / "postgres").exists()), None)


def _installation(apt, conda, brew, prefix):
    by_apt = [["apt-get", "update", "-q"], ["apt-get", "install", "-qy", apt]]
    if shutil.which("apt-get") and os.geteuid() == 0:
        return by_apt
    if shutil.which("micromamba"):
        return [["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", conda]]
    if shutil.which("brew"):
        return [["brew", "install", brew]]
    if shutil.which("apt-get"):
        return [["sudo", *command] for command in by_apt]
    raise RuntimeError(f"Install {apt}, or one of apt, micromamba and brew")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Postgres:
    """A server that can be stopped and started again. Its `url` lacks a database."""

    def __init__(self, folder, settings):
        programs, port = postgres_programs(), free_port()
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
