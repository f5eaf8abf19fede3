"""Runs the `headrace` command in forks of a process that has its libraries imported.

A fork can be held at a chosen moment, so that a fault strikes there each time.
"""

import ctypes
import json
import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import wraps
from importlib import import_module
from itertools import count
from pathlib import Path

PATIENCE_SECONDS = 60
_MODULES = [
    *("cli", "runs.commands", "runs.queries", "workflows.loading", "replication.steps"),
    *(f"connectors.files.{name}" for name in ("csv", "load", "parquet")),
    *(f"connectors.databases.{name}" for name in ("postgres", "sqlite", "duckdb")),
]
# The waits that a user would sit out, made short.
_CONSTANTS = {
    "headrace.connectors.files.text:BLOCK_BYTES": 16 << 10,
    "headrace.connectors.files.stores.lease:EXPIRY_SECONDS": 2,
    "headrace.connectors.files.stores.lease:RENEWAL_SECONDS": 0.3,
    "headrace.connectors.silence:SECONDS": 2,
    "headrace.runs.deaths:_SURELY_ALIVE_SECONDS": 0,
    "headrace.cli.stopping:GRACE_SECONDS": 6,
    "headrace.runs.history:PATIENCE_SECONDS": 2,
}
_CAPABILITIES_VERSION = 0x20080522


class Command:
    def __init__(self, pid, folder):
        self.pid, self._folder = pid, folder
        self.output = folder / "stdout"

    @property
    def said(self):
        return (self._folder / "stderr").read_text()

    @property
    def has_ended(self):
        return (self._folder / "code").exists()

    @contextmanager
    def held(self):
        """At its moment."""
        self._wait_for(lambda: (self._folder / "held").exists() or self.has_ended)
        assert not self.has_ended, f"it ended before its moment: {self.said}"
        try:
            yield
        except BaseException:  # such as a skip
            os.kill(self.pid, signal.SIGTERM)
            (self._folder / "held").unlink()
            self.wait()
            raise
        (self._folder / "held").unlink()

    def wait(self):
        self._wait_for(lambda: self.has_ended)
        return int((self._folder / "code").read_text())

    def _wait_for(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            if time.monotonic() > deadline:
                os.kill(self.pid, signal.SIGABRT)  # which prints where its threads are
                time.sleep(1)
                raise AssertionError(f"it hangs: {self.said}")
            time.sleep(0.02)


class Launcher:
    def __init__(self, process, folder):
        self._process, self._folders = process, (folder / str(n) for n in count())

    def start(self, *arguments, moment=None, stdout=None, most_bytes=None):
        """`moment` is a method, as module:Class.name, and the call of it to wait before.

        With a third part, only calls on an object that has this value count.
        """
        (folder := next(self._folders)).mkdir()
        order = {"arguments": [*map(str, arguments)], "folder": str(folder), "moment": moment}
        order |= {"cwd": str(Path.cwd()), "environment": dict(os.environ)}
        order |= {"stdout": stdout, "most_bytes": most_bytes}
        print(json.dumps(order), file=self._process.stdin, flush=True)
        return Command(int(self._process.stdout.readline()), folder)


@contextmanager
def launching(folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-X", "faulthandler", "-P", __file__], **pipes
    ) as process:
        yield Launcher(process, folder)


def _serve():
    for place, value in _CONSTANTS.items():
        module, name = place.split(":")
        getattr(import_module(module), name)
        setattr(import_module(module), name, value)
    for name in _MODULES:
        import_module(f"headrace.{name}")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for order in map(json.loads, sys.stdin):
        if os.fork():
            continue
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if not (pid := os.fork()):
            _run(**order)
        print(pid, flush=True)
        ended = Path(order["folder"], "ended")
        ended.write_text(str(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
        ended.rename(ended.with_name("code"))
        os._exit(0)


def _run(arguments, folder, moment, cwd, environment, stdout, most_bytes):
    paths = [os.devnull, stdout or f"{folder}/stdout", f"{folder}/stderr"]
    for number, path in enumerate(paths):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = arguments
    if moment:
        _hold_at(Path(folder, "held"), *moment)
    if most_bytes:
        sys.dont_write_bytecode = True
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    if os.geteuid() == 0:  # without its capabilities, root heeds a file's mode as anyone does
        header, none = (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(header, none) == 0
    import_module("headrace.cli").main()


def _hold_at(sign, place, call, having=None):
    module, _, name = place.partition(":")
    owner = getattr(import_module(module), name.partition(".")[0])
    method, calls = getattr(owner, name.partition(".")[2]), count(1)

    @wraps(method)
    def held(self, *arguments, **options):
        if (having is None or having in vars(self).values()) and next(calls) == call:
            time.sleep(0.1)  # for the threads further on to deal with what they have
            sign.touch()
            while sign.exists():
                time.sleep(0.02)
        return method(self, *arguments, **options)

    setattr(owner, method.__name__, held)


if __name__ == "__main__":
    _serve()
