"""Connecting to Postgres, and its errors in plain words."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from headrace.connectors.location import Location
from headrace.flow.errors import HeadraceError

Connection = psycopg.Connection[Any]

_DEFAULTS = {"connect_timeout": 15, "application_name": "headrace"}
SESSION = ["SET standard_conforming_strings = on", "SET IntervalStyle = postgres"]


@contextmanager
def explained(location: Location) -> Iterator[None]:
    try:
        yield
    except psycopg.errors.LockNotAvailable as error:
        advice = "Try again, or raise lock_timeout"
        raise HeadraceError(
            f"{location}: another session holds a lock too long. {advice}"
        ) from error
    except psycopg.Error as error:
        raise HeadraceError(f"{location}: {complaint(error)}") from error


def complaint(error: psycopg.Error) -> str:
    parts = [error.diag.message_primary, error.diag.message_detail, error.diag.message_hint]
    return ". ".join(part.rstrip(".") for part in parts if part) or str(error).splitlines()[0]


@contextmanager
def connected(location: Location, lock_timeout: float) -> Iterator[Connection]:
    with closing(_connect(location)) as connection, explained(location):
        milliseconds = min(max(round(lock_timeout * 1000), 1), 2**31 - 1)
        connection.execute("; ".join([*SESSION, f"SET lock_timeout = {milliseconds}"]))
        yield connection


def _connect(location: Location) -> Connection:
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
    settings: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "UTF8"}
    try:
        return psycopg.connect(
            autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor, **settings
        )
    except psycopg.Error as error:
        reason = str(error).splitlines()[0].removeprefix("connection failed: ")
    raise HeadraceError(f"cannot connect to {location}: {reason}")
