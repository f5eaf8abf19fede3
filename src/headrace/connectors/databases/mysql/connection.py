"""Connecting to MySQL or MariaDB, and their errors in plain words."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import pymysql
from pymysql.constants import CLIENT, ER

from headrace.connectors import silence
from headrace.connectors.databases.reader import OvertakenError
from headrace.connectors.location import Location
from headrace.flow.errors import HeadraceError, UsageError
from headrace.flow.flags import flag_of
from headrace.flow.names import require

DENIED = (ER.DBACCESS_DENIED_ERROR, ER.TABLEACCESS_DENIED_ERROR, ER.COLUMNACCESS_DENIED_ERROR)

_YEAR_SECONDS = 31_536_000  # the longest timeout that both servers take
_TABLE_REBUILT = 1412
_SESSION = {
    "time_zone": "'+00:00'",
    "sql_select_limit": 2**64 - 1,
    "sql_safe_updates": 0,
    "sql_auto_is_null": 0,
    # One side of a copy may keep the other waiting for any length of time.
    **dict.fromkeys(["net_read_timeout", "net_write_timeout"], _YEAR_SECONDS),
    "wait_timeout": _YEAR_SECONDS,
}


def _choice(choices: Mapping[str, Any]) -> Callable[[str], Any]:
    return lambda text: choices[require(text, choices, "value")]


_URL_OPTIONS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(["unix_socket", "ssl_ca", "ssl_cert", "ssl_key", "ssl_key_password"], str),
    **dict.fromkeys(["ssl_disabled", "ssl_verify_cert", "ssl_verify_identity"], flag_of),
    "connect_timeout": int,
    # Often part of a pasted URL. Only this one holds all of Unicode.
    "charset": _choice(dict.fromkeys(["utf8", "utf8mb4"], "utf8mb4")),
    "zero_dates": _choice({"refuse": False, "null": True}),
}


@dataclass(frozen=True)
class Server:
    """Where to connect to."""

    location: Location
    lock_timeout: float

    @property
    def nulls_zero_dates(self) -> bool:
        return bool(self._settings().get("zero_dates"))

    def connect(self, *, writes: bool = False) -> "Session":
        settings = self._settings()
        settings.pop("zero_dates", None)
        # The driver's own `local_infile` stays off, so it opens no file that a server asks for.
        flags = CLIENT.LOCAL_FILES | CLIENT.MULTI_STATEMENTS if writes else 0
        try:
            connection: Any = pymysql.connect(
                **settings,
                client_flag=flags,
                autocommit=not writes,
                program_name="headrace",
                read_timeout=settings["connect_timeout"],  # which would not cover the greeting
            )
        except (pymysql.Error, OSError, RuntimeError, ValueError) as error:
            raise HeadraceError(f"cannot connect to {self.location}: {complaint(error)}") from None
        connection._read_timeout = None
        silence.watch(connection._sock, self.lock_timeout if writes else 0)
        return Session(self, connection)

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except pymysql.Error as error:
            if code_of(error) == ER.LOCK_WAIT_TIMEOUT:
                advice = "Try again, or raise lock_timeout"
                raise HeadraceError(
                    f"{self.location}: another session holds a lock too long. {advice}"
                ) from error
            is_overtaken = code_of(error) in (ER.LOCK_DEADLOCK, _TABLE_REBUILT)
            kind = OvertakenError if is_overtaken else HeadraceError
            raise kind(f"{self.location}: {complaint(error)}") from error

    def _settings(self) -> dict[str, Any]:
        try:
            url = urlsplit(self.location.text, allow_fragments=False)
            port, options = url.port, parse_qsl(url.query, keep_blank_values=True)
        except ValueError:
            url = None
        if url is None or "@" in url.path or any("@" in name for name, _ in options):
            raise UsageError(
                f"{self.location} is not a valid URL. Write special characters in a password "
                "as %40 for @, %2F for /, %3F for ? and %25 for %"
            )
        settings = {
            "host": url.hostname,
            "port": port,
            "user": unquote(url.username or ""),
            "password": unquote(url.password or "").encode(),
            "database": unquote(url.path[1:]) or None,
            "connect_timeout": 15,
        }
        for given, text in options:
            name = require(given, _URL_OPTIONS, "option", "a MySQL URL")
            try:
                settings[name] = _URL_OPTIONS[name](text)
            except (ValueError, UsageError) as error:
                raise UsageError(f"option {name} of {self.location}: {error}") from None
        if "ssl_ca" in settings:  # or the driver would read it and check nothing
            settings.setdefault("ssl_verify_cert", True)
        return settings


class Session:
    """A connection whose results do not depend on the server's settings."""

    def __init__(self, server: Server, connection: Any) -> None:
        self.server, self.connection = server, connection
        self.is_mariadb = "MariaDB" in connection.server_version
        self.id: int = connection.thread_id()
        seconds = min(max(math.ceil(min(server.lock_timeout, _YEAR_SECONDS)), 1), _YEAR_SECONDS)
        waits = dict.fromkeys(["lock_wait_timeout", "innodb_lock_wait_timeout"], seconds)
        self.rows("SET " + ", ".join(f"{name} = {v}" for name, v in (_SESSION | waits).items()))
        self.rows("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        [(self._database, modes, self.longest_packet, self.takes_files, folding)] = self.rows(
            "SELECT DATABASE(), @@sql_mode, @@max_allowed_packet, @@local_infile, "
            "@@lower_case_table_names"
        )
        self.usual_modes: list[str] = modes.split(",")
        """Those that a user's SQL is written for."""
        self.lowers_names = folding == 1
        self.has_database, self.is_loading = self._database is not None, False

    @property
    def database(self) -> str:
        if self._database is None:
            raise UsageError(f"{self.server.location} names no database. Add /NAME to it")
        return str(self._database)

    @property
    def address(self) -> str:
        connection = self.connection
        host = {"127.0.0.1": "localhost", "::1": "localhost"}.get(connection.host, connection.host)
        return str(connection.unix_socket or f"{host}:{connection.port}")

    @cached_property
    def collations(self) -> frozenset[str]:
        """Among other words. Which column has their full names depends on the server."""
        rows = self.rows("SELECT * FROM information_schema.collation_character_set_applicability")
        return frozenset(chain.from_iterable(rows))

    def rows(self, sql: str | bytes) -> list[Any]:
        with self.connection.cursor() as cursor:
            cursor.execute(sql)
            return list(cursor.fetchall())

    def change(self, sql: str | bytes) -> int:
        return int(self.connection.query(sql))

    def may(self, sql: str) -> bool:
        """Run a statement, unless this user is not allowed to."""
        try:
            self.rows(sql)
        except pymysql.Error as error:
            if code_of(error) not in (*DENIED, ER.SPECIFIC_ACCESS_DENIED_ERROR):
                raise
            return False
        return True

    def set_modes(self, modes: Sequence[str]) -> None:
        self.rows(f"SET sql_mode = '{','.join(modes)}'")

    def literal(self, text: str) -> str:
        """Escaped as the session's `sql_mode` needs it."""
        return str(self.connection.escape(text))

    def kill(self, what: str) -> None:
        """End this session's QUERY or CONNECTION, from any thread."""
        with suppress(HeadraceError, pymysql.Error), closing(self.server.connect()) as other:
            other.rows(f"KILL {what} {self.id}")

    def close(self) -> None:
        with suppress(pymysql.Error):
            self.connection.close()


def code_of(error: Exception) -> int:
    return error.args[0] if error.args and isinstance(error.args[0], int) else 0


def complaint(error: Exception) -> str:
    text = str(error.args[1]) if code_of(error) and error.args[1:] else str(error)
    return re.sub(r"; check the manual .* to use", "", text) or "the connection is closed"
