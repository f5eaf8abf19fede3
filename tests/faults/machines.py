"""Small disks that can be filled, and servers on them that can crash."""

import errno
import os
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil
import pytest


class Disk:
    """A folder. If this user may mount one, it is a file system of its own."""

    was_filled = False

    def __init__(self, path, is_mounted):
        self.path, self._is_mounted, self._ballast = path, is_mounted, path / ".ballast"

    def require_own(self):
        if not self._is_mounted:
            pytest.skip("a full disk needs the right to mount a tmpfs")

    def fill(self, but=0):
        self.require_own()
        self.was_filled = True
        with self._ballast.open("wb", buffering=0) as file:
            with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
                while True:
                    file.write(bytes(1 << 20))
            file.truncate(file.tell() - but)

    def empty(self):
        self._ballast.unlink(missing_ok=True)


@contextmanager
def disk(megabytes=16):
    with tempfile.TemporaryDirectory(prefix="headrace-disk-") as folder:
        mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", folder]
        is_mounted = os.geteuid() == 0 and not subprocess.run(mount, capture_output=True).returncode
        try:
            yield Disk(Path(folder), is_mounted)
        finally:
            if is_mounted:
                subprocess.run(["umount", "--lazy", folder], check=True)


class Machine:
    """One of the throwaway servers, with a disk to itself."""

    def __init__(self, stack: ExitStack, start, is_ready, *flags):
        """`start` gives the server's context, and `is_ready` takes what that yields."""
        self.disk, self._is_ready = stack.enter_context(disk(400)), is_ready
        popen, self._process = subprocess.Popen, None

        def noted(command, **how):
            self._command = [*command, *flags]
            self._how = {"cwd": self.disk.path, "env": dict(os.environ)} | how
            self._process = popen(self._command, **self._how)
            return self._process

        with (
            mock.patch.object(tempfile, "tempdir", str(self.disk.path)),
            mock.patch.object(subprocess, "Popen", noted),
        ):
            self.server = stack.enter_context(start())
        stack.callback(self._crash)

    def restart(self):
        self._crash()
        quiet = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
        self._process = subprocess.Popen(self._command, **self._how | quiet)
        deadline = time.monotonic() + 90
        while time.monotonic() < deadline:
            with suppress(Exception):
                self._is_ready(self.server)
                return
            time.sleep(0.1)
        self._is_ready(self.server)

    def _crash(self):
        if self._process.poll() is None:
            children = psutil.Process(self._process.pid).children(recursive=True)
            self._process.kill()
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            psutil.wait_procs(children, 5)
        self._process.wait()
