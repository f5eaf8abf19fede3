"""The connection to an SFTP server, which must prove who it is."""

from __future__ import annotations

import logging
import os
import socket
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import paramiko
from fsspec.implementations.sftp import SFTPFileSystem

from headrace.flow.errors import HeadraceError

_KEEPALIVE_SECONDS = 30
# paramiko logs a traceback of each error that it also raises.
_UNHEARD = logging.getLogger("paramiko.transport.headrace")
_UNHEARD.setLevel(logging.CRITICAL)


@dataclass(frozen=True, kw_only=True)
class SshOptions:
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    key_filename: str | None = None
    passphrase: str | None = field(default=None, repr=False)
    known_hosts: str = "~/.ssh/known_hosts"
    host_key: str | None = None
    """The fingerprint of the server's key. It takes the place of `known_hosts`."""
    timeout: float = 60.0


class Connection(SFTPFileSystem):  # type: ignore[misc]
    """fsspec's own reads no known hosts, and by default trusts any key."""

    cachable = False

    def __init__(self, host: str, port: int, options: SshOptions) -> None:
        self._port, self._options = port, options
        self.is_given_up = False
        self.turn = threading.RLock()
        """paramiko may hand an answer to the wrong thread, so they take turns."""
        super().__init__(host)

    @property
    def is_open(self) -> bool:
        transport = self.client.get_transport()
        return bool(transport and transport.is_active() and not self.ftp.sock.closed)

    def _connect(self) -> None:
        options = self._options
        self.client = client = paramiko.SSHClient()
        client.set_log_channel(_UNHEARD.name)
        client.set_missing_host_key_policy(_Pinned(options))
        if not options.host_key:
            _load_known_hosts(client, Path(options.known_hosts).expanduser())
        key_file = options.key_filename and Path(options.key_filename).expanduser()
        if key_file and not key_file.is_file():
            raise HeadraceError(f"key_filename: there is no file {options.key_filename}")
        has_own = bool(options.password or options.key_filename)
        waits: dict[str, Any] = dict.fromkeys(
            ["timeout", "banner_timeout", "auth_timeout", "channel_timeout"], options.timeout
        )
        try:
            client.connect(
                self.host,
                self._port,
                options.username,
                options.password,
                key_filename=key_file and str(key_file),
                passphrase=options.passphrase,
                allow_agent=not has_own,
                look_for_keys=not has_own,
                **waits,
            )
            self.ftp = client.open_sftp()
        except BaseException as error:
            client.close()
            if isinstance(error, paramiko.BadHostKeyException):
                raise _impostor(self.host, error.key, options.known_hosts) from None
            raise
        self.ftp.sock.settimeout(options.timeout)
        transport = client.get_transport()
        transport.set_keepalive(_KEEPALIVE_SECONDS)
        transport.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)


_connections: dict[tuple[Any, ...], Connection] = {}
_connecting = threading.Lock()


def connection(host: str, port: int, options: SshOptions) -> Connection:
    """One is kept for each server and login, since many servers limit how often one may log in."""
    with _connecting:
        known = _connections.get(key := (os.getpid(), host, port, options))
        if known is None or not known.is_open:
            _connections[key] = Connection(host, port, options)
        return _connections[key]


def _load_known_hosts(client: paramiko.SSHClient, path: Path) -> None:
    """paramiko cannot read a line with a marker, such as @cert-authority or @revoked."""
    lines = path.read_text().splitlines() if path.exists() else []
    rows = [line.split() for line in lines if line.strip()]
    revoked = {key for row in rows if row[0] == "@revoked" for key in row[3:4]}
    for row in rows:
        if row[0][0] not in "#@" and not revoked.intersection(row):
            entry = paramiko.hostkeys.HostKeyEntry.from_line(" ".join(row))
            for name in entry.hostnames if entry else ():
                client.get_host_keys().add(name, entry.key.get_name(), entry.key)


class _Pinned(paramiko.MissingHostKeyPolicy):  # type: ignore[misc]
    def __init__(self, options: SshOptions) -> None:
        self._options = options

    def missing_host_key(self, client: Any, hostname: str, key: Any) -> None:
        if not self._options.host_key:
            raise HeadraceError(
                f"{hostname} is not in {self._options.known_hosts}. Its {key.get_name()} key has "
                f"the fingerprint {key.fingerprint}. If its owner confirms that, give it as the "
                "storage option host_key, or connect once with ssh"
            )
        if self._options.host_key != key.fingerprint:
            raise _impostor(hostname, key, "host_key")


def _impostor(host: str, key: Any, source: str) -> HeadraceError:
    return HeadraceError(
        f"the {key.get_name()} key of {host}, {key.fingerprint}, is not the one in {source}. "
        "Another machine may be posing as it, so no credentials were sent"
    )
