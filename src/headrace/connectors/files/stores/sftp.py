"""Files on an SFTP server: written beside their place, and renamed."""

from __future__ import annotations

import posixpath
import re
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import paramiko

from headrace.connectors.files.source import Content
from headrace.connectors.files.stores import ranges
from headrace.connectors.files.stores.lease import Lease
from headrace.connectors.files.stores.remote import Remote
from headrace.connectors.files.stores.ssh import Connection, SshOptions, connection
from headrace.connectors.files.stores.store import Draft, Entry, folders_between
from headrace.connectors.location import Location
from headrace.connectors.options import checked_options
from headrace.flow.errors import HeadraceError, UsageError

_URL = re.compile(
    r"sftp://(?:(?P<username>[^:/]*)(?::(?P<password>[^/]*))?@)?"
    r"(?P<host>\[[^]]+\]|[^:/@]+)(?::(?P<port>\d{1,5}))?(?P<path>/.*)",
    re.DOTALL,
)
_WRITE_BYTES = 2 << 20
_ATTEMPTS = 10
TICK_SECONDS = 1.0
"""The protocol tells a file's time no finer."""
_SURELY_PAST_SECONDS = 24 * 3600  # even if a clock is set to the wrong zone


def located(location: Location, options: dict[str, Any]) -> tuple[Sftp, str]:
    if not (url := _URL.fullmatch(location.text)):
        raise UsageError("write sftp://USER@HOST:PORT/PATH, and a / in a password as %2F")
    if "endpoint_url" in options:
        raise UsageError("an SFTP server is named in its URL, so it takes no endpoint")
    login = {name: unquote(url[name]) for name in ("username", "password") if url[name]}
    given = {name: str(value) for name, value in options.items() if value is not None}
    checked = checked_options(SshOptions, login | given, "the storage options of SFTP")
    path = posixpath.normpath("/" + url["path"].lstrip("/"))
    # The server takes a relative path from the user's home.
    return Sftp(url["host"], int(url["port"] or 22), checked), re.sub("^/~(?=/|$)", ".", path)


@dataclass(frozen=True)
class Sftp(Remote):
    advice = "Check the user, the password or key_filename, and what that user may do there"
    host: str
    port: int
    options: SshOptions
    _first_seen: dict[Entry, float] = field(default_factory=dict, compare=False, repr=False)
    """For the versions that may be of the server's current second."""

    @cached_property
    def fs(self) -> Connection:
        """Once it is silent, the rest of this attempt fails at once, and not after each timeout."""
        return connection(self.host.strip("[]"), self.port, self.options)

    def is_refusal(self, error: Exception) -> bool:
        return isinstance(error, PermissionError | paramiko.AuthenticationException)

    def url(self, path: str) -> str:
        user = f"{self.options.username}@" if self.options.username else ""
        port = f":{self.port}" * (self.port != 22)
        return f"sftp://{user}{self.host}{port}{re.sub('^[.]', '/~', path)}"

    @contextmanager
    def turn(self, path: str) -> Iterator[Any]:
        """paramiko's client, for this thread alone."""
        with self.explained(path), (used := self.fs).turn:
            try:
                yield used.ftp
            except KeyboardInterrupt:  # an answer may be half read
                used.client.close()
                raise
            except TimeoutError:
                used.is_given_up = True
                used.client.close()
                raise TimeoutError(f"no answer came in {self.options.timeout:g} s") from None
            except OSError as error:
                if error.args == ("Failure",):  # the protocol has no code for a full disk
                    raise OSError("the server failed, as it does when its disk is full") from error
                raise
            finally:
                if not (used.is_open or used.is_given_up):
                    self.__dict__.pop("fs", None)  # so that the draft can be removed

    def entry(self, path: str) -> Entry | None:
        with self.turn(path) as ftp, suppress(FileNotFoundError):
            return self._seen(path, ftp.stat(path))
        return None

    def children(self, folder: str) -> list[Entry | str]:
        found: list[Entry | str] = []
        with self.turn(folder) as ftp, suppress(FileNotFoundError):
            for status in ftp.listdir_attr(folder):
                path = posixpath.join(folder, status.filename)
                if stat.S_ISLNK(status.st_mode):
                    with suppress(FileNotFoundError):
                        status = ftp.stat(path)
                if stat.S_ISDIR(status.st_mode):
                    found.append(path)
                elif entry := self._seen(path, status):
                    found.append(entry)
        return found

    def real(self, path: str) -> str:
        with self.turn(path) as ftp:
            return str(ftp.normalize(path))

    def followed(self, path: str) -> str:
        with self.turn(path) as ftp, suppress(FileNotFoundError):
            if stat.S_ISLNK(ftp.lstat(path).st_mode):
                return self.real(path)
        return path

    def settle(self, entry: Entry) -> None:
        if (seen := self._first_seen.get(entry)) is not None:
            time.sleep(max(seen + TICK_SECONDS - time.monotonic(), 0))

    @contextmanager
    def opened(self, entry: Entry) -> Iterator[Content]:
        if entry.size > ranges.BLOCK_BYTES:  # or its ranges might be of two versions
            self.settle(entry)
        with super().opened(entry) as content:
            yield content

    def fetch(self, entry: Entry, start: int, end: int) -> bytes | None:
        with self.turn(entry.path) as ftp, ftp.open(entry.path, "rb") as file:
            if _entry(entry.path, file.stat()) != entry:
                return None
            data = b"".join(file.readv([(start, end - start)]))
            return data if _entry(entry.path, file.stat()) == entry else None

    def put(self, path: str, data: bytes) -> None:
        with self.turn(path) as ftp, _created(ftp, path) as file:
            file.write(data)

    def draft(self, path: str) -> AbstractContextManager[Draft]:
        folder, name = posixpath.split(path)
        return closing(_Draft(self, posixpath.join(folder, f".{name}.draft"), path))

    def leased_draft(self, path: str, lease: Lease) -> AbstractContextManager[Draft]:
        """Beside the marker. Whoever takes the turn away removes it, and it cannot be renamed."""
        return closing(_Draft(self, f"{lease.marker}.draft", path))

    def remove(self, paths: Sequence[str], within: str) -> None:
        for path in paths:
            with self.turn(path) as ftp, suppress(FileNotFoundError):
                ftp.remove(path)
        for folder in folders_between(paths, within):
            with self.turn(folder) as ftp, suppress(OSError):
                ftp.rmdir(folder)

    def _seen(self, path: str, status: Any) -> Entry | None:
        entry = _entry(path, status)
        if entry and status.st_mtime > time.time() - _SURELY_PAST_SECONDS:
            self._first_seen.setdefault(entry, time.monotonic())
        return entry


class _Draft(Draft):
    can_wait = True

    def __init__(self, server: Sftp, draft: str, target: str) -> None:
        self._server, self._draft, self._target = server, draft, target
        self._waiting = bytearray()
        with self._turn() as ftp:
            self._old = None
            with suppress(FileNotFoundError):
                self._old = ftp.stat(target)
            if self._old and not _entry(target, self._old):
                raise HeadraceError(f"{server.url(target)} is a folder, not a file")
            self._file = _created(ftp, draft)
            if self._old and self._old.st_mode != self._file.stat().st_mode:
                self._file.chmod(stat.S_IMODE(self._old.st_mode))

    def write(self, data: Any) -> None:
        self._waiting += memoryview(data)
        if len(self._waiting) >= _WRITE_BYTES:
            self._send()

    def seal(self) -> str:
        self._send()
        with self._turn() as ftp:
            self._file.close()
            status = ftp.stat(self._draft)
            if self._old and _version(status) == _version(self._old):
                status.st_mtime += 1  # the protocol counts whole seconds
                ftp.utime(self._draft, (status.st_mtime, status.st_mtime))
            return _version(status)

    def commit(self, replaced: Entry | None) -> None:
        with self._turn() as ftp:
            # The protocol's own rename refuses to replace a file.
            (ftp.posix_rename if replaced else ftp.rename)(self._draft, self._target)

    def close(self) -> None:
        with suppress(HeadraceError):  # what ended the load says more
            with self._turn():
                self._file.close()
            self._server.remove([self._draft], posixpath.dirname(self._draft))

    def _send(self) -> None:
        data, self._waiting = bytes(self._waiting), bytearray()
        with self._turn():
            # Requests go out without a wait. The last one waits for the answers to them all.
            for part, is_pipelined in ((data[:-1], True), (data[-1:], False)):
                self._file.set_pipelined(is_pipelined)
                self._file.write(part)

    def _turn(self) -> AbstractContextManager[Any]:
        return self._server.turn(self._target)


def _created(ftp: Any, path: str) -> Any:
    """With its folders, which another run may be making or removing at the same time."""
    for _ in range(_ATTEMPTS):
        with suppress(FileNotFoundError):
            return ftp.open(path, "wb", bufsize=0)
        for folder in reversed(folders_between([path], "")):
            try:
                ftp.stat(folder)
            except FileNotFoundError:
                _make_folder(ftp, folder)
    return ftp.open(path, "wb", bufsize=0)


def _make_folder(ftp: Any, folder: str) -> None:
    try:
        ftp.mkdir(folder)
    except PermissionError:
        raise
    except OSError:
        pass  # the protocol has no code for "it exists"


def _entry(path: str, status: Any) -> Entry | None:
    return Entry(path, status.st_size, _version(status)) if stat.S_ISREG(status.st_mode) else None


def _version(status: Any) -> str:
    return f"{status.st_size} {status.st_mtime}"
