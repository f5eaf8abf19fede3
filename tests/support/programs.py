"""Finds the servers and the browser that the tests start, and installs those that are missing.

Run as a script, it installs them all at once. It needs only the standard library.
"""

import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple


class Package(NamedTuple):
    program: str
    apt: str | None
    """None if Debian has none, or would start it as a service on every address."""
    conda: str | None
    brew: str


PACKAGES = {
    "postgres": Package("postgres", "postgresql", "postgresql", "postgresql@17"),
    "mariadb": Package("mariadbd", "mariadb-server", "mariadb", "mariadb"),
    "redis": Package("redis-server", "redis-server", "redis-server", "redis"),
    "chromium": Package("chromium", "chromium", None, "chromium"),
    "openssh": Package("sshd", None, "openssh", "openssh"),
    # Later ones hold back writes for their first 15 seconds.
    "seaweedfs": Package("weed", None, "seaweedfs=4.09", "seaweedfs"),
}
_POSTGRES = ["usr/lib/postgresql/*/bin", "usr/pgsql-*/bin", "opt/homebrew/opt/postgresql*/bin"]


def program(package, name=None):
    """The path of a package's main program, or of another of its programs."""
    if not _find(package, name):
        install([package])
    return _find(package, name)


def install(packages):
    with _one_at_a_time():
        missing = [package for package in packages if not _find(package)]
        has = {tool: shutil.which(tool) for tool in ("apt-get", "micromamba", "brew")}
        prefers_conda = has["micromamba"] and os.geteuid() != 0
        by_apt = [
            name
            for name in missing
            if has["apt-get"]
            and PACKAGES[name].apt
            and not (prefers_conda and PACKAGES[name].conda)
        ]
        others = [_without_apt(name, has) for name in missing if name not in by_apt]
        with ThreadPoolExecutor() as pool:
            list(pool.map(_run, [_with_apt(by_apt), others]))


def _find(package, name=None):
    versions = [found for pattern in _POSTGRES for found in sorted(Path("/").glob(pattern))]
    own = [_prefix(package) / folder for folder in ("bin", "scripts")]
    folders = [os.environ["PATH"], "/usr/sbin", *reversed(versions), *own]
    return shutil.which(name or PACKAGES[package].program, path=os.pathsep.join(map(str, folders)))


def _prefix(package):
    # Not in a home folder, which the unprivileged user that runs a server for root cannot enter.
    return Path(tempfile.gettempdir()) / f"headrace-{package}-{os.getuid()}"


def _with_apt(names):
    apt = ["sudo"] * (os.geteuid() != 0) + ["apt-get", "-qq"]
    wanted = ["install", "-y", "--no-install-recommends", *(PACKAGES[name].apt for name in names)]
    return [[*apt, "update"], [*apt, *wanted]] if names else []


def _without_apt(name, has):
    package = PACKAGES[name]
    if has["micromamba"] and package.conda:
        return [
            "micromamba",
            "create",
            "-qy",
            "-p",
            _prefix(name),
            "-c",
            "conda-forge",
            package.conda,
        ]
    if has["brew"]:
        return ["brew", "install", package.brew]
    raise RuntimeError(f"Put {package.program} on the PATH, or install micromamba")


def _run(commands):
    for command in commands:
        quiet = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
        subprocess.run(command, check=True, env=quiet, stdout=subprocess.DEVNULL)


@contextmanager
def _one_at_a_time():
    """Each worker of pytest may come here."""
    with _prefix("install").with_suffix(".lock").open("w") as lock:
        os.lockf(lock.fileno(), os.F_LOCK, 0)
        yield


if __name__ == "__main__":
    install(PACKAGES)
