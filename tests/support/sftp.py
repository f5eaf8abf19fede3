"""A throwaway SFTP server on loopback (OpenSSH), and a folder of its own for each test."""

import os
import pwd
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.buckets import listens, running
from tests.support.programs import program
from tests.support.servers import free_port


class SftpServer(NamedTuple):
    port: int
    user: pwd.struct_passwd
    folder: Path
    """It has the client's home, with its key and the server's."""

    def url(self, path):
        return f"sftp://{self.user.pw_name}@127.0.0.1:{self.port}{path}"

    @property
    def home(self):
        return str(self.folder / "home")

    def new_folder(self):
        folder = tempfile.mkdtemp(dir=self.folder)
        os.chown(folder, self.user.pw_uid, -1)
        return Path(folder)


@contextmanager
def sftp():
    sshd, keygen = (program("openssh", name) for name in ("sshd", "ssh-keygen"))
    is_root = os.geteuid() == 0  # root's own server would need an account set up for it
    user, port = pwd.getpwnam("daemon") if is_root else pwd.getpwuid(os.geteuid()), free_port()
    with tempfile.TemporaryDirectory(prefix="headrace-sftp-") as name:
        folder = Path(name)
        (client := folder / "home" / ".ssh").mkdir(parents=True)
        for key in (folder / "host", client / "id_ed25519"):
            subprocess.run([keygen, "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        known = f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}"
        (client / "known_hosts").write_text(known)
        settings = {
            "ListenAddress": f"127.0.0.1:{port}",
            "HostKey": folder / "host",
            "AuthorizedKeysFile": client / "id_ed25519.pub",
            "AuthenticationMethods": "publickey",
            "StrictModes": "no",
            "PidFile": "none",
            "Subsystem": "sftp internal-sftp",
            "ForceCommand": "internal-sftp",
        }
        (folder / "config").write_text("".join(f"{k} {v}\n" for k, v in settings.items()))
        for path in (folder, folder / "host"):
            os.chown(path, user.pw_uid, -1)
        how = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []} if is_root else {}
        with running([sshd, "-De", "-f", folder / "config"], folder, lambda: listens(port), **how):
            yield SftpServer(port, user, folder)


@pytest.fixture(scope="session")
def sftp_server():
    with sftp() as server:
        yield server


@pytest.fixture
def sftp_folder(sftp_server, monkeypatch):
    """The URL of an empty folder. The home has a key for the server, and knows the server's."""
    monkeypatch.setenv("HOME", sftp_server.home)
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    return sftp_server.url(sftp_server.new_folder())
