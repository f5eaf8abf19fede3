"""An engine for a URL, and its errors in plain words."""

import logging
import math
import re
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from headrace.connectors import silence
from headrace.connectors.databases.dialect import RefusedError
from headrace.connectors.databases.queries import bound, parameters_in
from headrace.connectors.location import Location
from headrace.flow.errors import HeadraceError, UsageError

# A missing value and a broken CHECK, to which MySQL gives only its general state.
_MYSQL_REFUSALS = (1364, 3819)
_LONGEST_WAIT = 2_000_000  # in milliseconds, it still fits 32 bits
# So that no value depends on the server's settings, and no wait for a lock is endless.
_SESSION = {
    "postgresql": "SELECT set_config('TimeZone', 'UTC', false), "
    "set_config('lock_timeout', '{}s', false)",
    **dict.fromkeys(
        ["mysql", "mariadb"],
        "SET time_zone = '+00:00', lock_wait_timeout = {0}, innodb_lock_wait_timeout = {0}, "
        "sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO')",
    ),
    "mssql": "SET LOCK_TIMEOUT {}000",
    "oracle": "ALTER SESSION SET TIME_ZONE = 'UTC'",
}


@contextmanager
def engine_for(location: Location) -> Iterator[sa.Engine]:
    # No error is chained, since it may quote the URL.
    try:
        url = sa.make_url(location.text)
        if "@" in f"{url.host}{url.database}":
            raise ValueError
        engine = sa.create_engine(url, hide_parameters=True, pool_logging_name="headrace")
    except sa.exc.NoSuchModuleError:
        raise UsageError(f"SQLAlchemy has no driver for {location.scheme}://") from None
    except ImportError as error:
        raise HeadraceError(
            f"{location.scheme}:// needs a driver that is not installed: {error}"
        ) from None
    except (sa.exc.ArgumentError, ValueError):
        raise UsageError(
            f"{location} is not a valid URL. Write special characters in a password as %40 for @, "
            "%2F for / and %25 for %"
        ) from None
    if engine.dialect.is_async:
        raise UsageError(f"{location.scheme}:// is an asynchronous driver. Name another")
    # It would log a traceback for each connection that is too broken to be closed.
    engine.pool.logger.setLevel(logging.CRITICAL)  # type: ignore[union-attr]
    try:
        with explained(location):
            yield engine
    finally:
        engine.dispose()


def connect(
    engine: sa.Engine, location: Location, lock_timeout: float, *, writes: bool = False
) -> sa.Connection:
    try:
        connection = engine.connect()
    except (sa.exc.SQLAlchemyError, OSError, TypeError, ValueError) as error:
        raise HeadraceError(f"cannot connect to {location}: {complaint(error)}") from None
    _watch(connection.connection.dbapi_connection, lock_timeout if writes else 0)
    if statement := _SESSION.get(engine.dialect.name):
        seconds = max(math.ceil(min(lock_timeout, _LONGEST_WAIT)), 1)
        connection.exec_driver_sql(statement.format(seconds))
        connection.commit()
    return connection


@contextmanager
def explained(location: Location) -> Iterator[None]:
    try:
        yield
    except sa.exc.SQLAlchemyError as error:
        is_lock = re.search("(?i)lock (wait |request )?time ?out", reason := complaint(error))
        advice = ". Try again, or raise lock_timeout" * bool(is_lock)
        raise HeadraceError(f"{location}: {reason}{advice}") from error


@contextmanager
def refusals() -> Iterator[None]:
    try:
        yield
    except sa.exc.DBAPIError as error:
        is_typed = isinstance(error, sa.exc.IntegrityError | sa.exc.DataError)
        if not is_typed and not _state(error).startswith(("22", "23")):
            raise
        raise RefusedError(complaint(error)) from None


def complaint(error: Exception) -> str:
    """The driver's own words, without the statement."""
    cause = getattr(error, "orig", None) or error
    return str(_fields(cause).get("M") or cause).strip().partition("\n")[0]


def with_values(sql: str, values: Mapping[str, Any]) -> sa.TextClause:
    """A user's SQL, in which `$name` is a parameter and a colon is only a colon."""
    text = bound(re.sub(":", r"\\:", sql), " :{} ".format)
    return sa.text(text).bindparams(**{name: values[name] for name in parameters_in(sql)})


def _watch(driver: Any, stalls: float) -> None:
    """If the driver shows its socket, as those do that are written in Python."""
    for member in getattr(driver, "__dict__", {}).values():
        if isinstance(member, socket.socket):
            silence.watch(member, stalls)


def _state(error: sa.exc.DBAPIError) -> str:
    """The standard's code, where the driver has not chosen its exception by it."""
    cause = error.orig or error
    if cause.args and cause.args[0] in _MYSQL_REFUSALS:
        return "23000"
    return str(getattr(cause, "sqlstate", None) or _fields(cause).get("C"))


def _fields(error: BaseException) -> Mapping[str, str]:
    """pg8000 gives the server's message as it came."""
    return error.args[0] if error.args and isinstance(error.args[0], dict) else {}
