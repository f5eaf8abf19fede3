"""Connecting to Postgres, and its errors in plain words."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict

from headrace.connectors import silence
from headrace.connectors.databases.queries import bound
from headrace.connectors.databases.reader import OvertakenError
from headrace.connectors.databases.tables import literal, name_list
from headrace.connectors.location import Location
from headrace.flow.errors import HeadraceError

Connection = psycopg.Connection[Any]

_DEFAULTS = {"connect_timeout": 15, "application_name": "headrace"}
SESSION = [
    "SET standard_conforming_strings = on",
    "SET IntervalStyle = postgres",
    "SET DateStyle = ISO",
]


# So that text comes out the same, and rows in the same order, whatever the server's settings.
SAME_TEXT = [
    "SET LOCAL TimeZone = 'UTC'",
    "SET LOCAL extra_float_digits = 1",
    "SET LOCAL bytea_output = hex",
]
_READING = [
    *SAME_TEXT,
    "SET LOCAL synchronize_seqscans = off",
    "SET LOCAL idle_in_transaction_session_timeout = 0",
]
# A table is read whole or not at all, and in the order in which it is stored.
_WHOLE = ["SET LOCAL row_security = off", "SET LOCAL max_parallel_workers_per_gather = 0"]
# The snapshot's holder has the lock that we want. If we must wait, it is behind an ALTER that
# waits for the holder, which waits for us.
_JOINING = "SET LOCAL lock_timeout = '2s'"


def row_hash(columns: Sequence[str]) -> str:
    return f'hashtextextended(ROW({name_list(columns)})::text COLLATE "C", 0)'


def reading_statements(*, whole: bool, snapshot: str | None = None) -> list[str]:
    """Those that begin a transaction for reading, in another's snapshot if one is given."""
    joining = [f"SET TRANSACTION SNAPSHOT {literal(snapshot)}", _JOINING] if snapshot else []
    return ["BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", *joining, *_READING, *_WHOLE * whole]


@contextmanager
def explained(location: Location) -> Iterator[None]:
    try:
        yield
    except psycopg.errors.LockNotAvailable as error:
        advice = "Try again, or raise lock_timeout"
        raise HeadraceError(
            f"{location}: another session holds a lock too long. {advice}"
        ) from error
    except psycopg.errors.DeadlockDetected as error:
        raise OvertakenError(f"{location}: {complaint(error)}") from error
    except psycopg.Error as error:
        raise HeadraceError(f"{location}: {complaint(error)}") from error


def complaint(error: psycopg.Error) -> str:
    parts = [error.diag.message_primary, error.diag.message_detail, error.diag.message_hint]
    return ". ".join(part.rstrip(".") for part in parts if part) or str(error).splitlines()[0]


def connect(location: Location, lock_timeout: float, *, writes: bool = False) -> Connection:
    probes = silence.libpq_settings(lock_timeout if writes else 0)
    connection = _connect(location, probes)
    milliseconds = min(max(round(lock_timeout * 1000), 1), 2**31 - 1)
    # The server asks too, or it would keep the locks of a client that has vanished for hours.
    asking = [f"SET tcp_{name} = {n}" for name, n in probes.items() if name.startswith("keep")]
    connection.execute("; ".join([*SESSION, *asking, f"SET lock_timeout = {milliseconds}"]))
    return connection


def with_literals(connection: Connection, query: str, values: Mapping[str, Any]) -> str:
    """Binds on the client, since neither COPY nor a script takes parameters."""
    return bound(query, lambda name: f"({sql.Literal(values[name]).as_string(connection)})")


def _connect(location: Location, probes: Mapping[str, int]) -> Connection:
    # Neither error is chained: libpq quotes what it took for a host or port, password and all.
    try:
        given = conninfo_to_dict(location.text)
    except psycopg.Error:
        given = None
    if given is None or any("@" in str(given.get(part, "")) for part in ("host", "port", "dbname")):
        raise HeadraceError(
            f"{location} is not a valid URL. Check its options, and write special characters in "
            "a password as %40 for @, %2F for / and %25 for %"
        )
    settings: dict[str, Any] = {**_DEFAULTS, **probes, **given, "client_encoding": "UTF8"}
    try:
        return psycopg.connect(
            autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor, **settings
        )
    except psycopg.Error as error:
        reason = str(error).splitlines()[0].removeprefix("connection failed: ")
    raise HeadraceError(f"cannot connect to {location}: {reason}")
