"""An engine for a URL, and its errors in plain words."""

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
# So that no value depends on the server's settings.
_SESSION = {
    "postgresql": "SET TimeZone = 'UTC'",
    **dict.fromkeys(
        ["mysql", "mariadb"],
        "SET time_zone = '+00:00', "
        "sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO')",
    ),
    "oracle": "ALTER SESSION SET TIME_ZONE = 'UTC'",
}


@contextmanager
def engine_for(location: Location) -> Iterator[sa.Engine]:
    # No error is chained, since it may quote the URL.
    try:
        url = sa.make_url(location.text)
        if "@" in f"{url.host}{url.database}":
            raise ValueError
        engine = sa.create_engine(url, hide_parameters=True)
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
    try:
        with explained(location):
            yield engine
    finally:
        engine.dispose()


def connect(engine: sa.Engine, location: Location, stalls: float = 0) -> sa.Connection:
    try:
        connection = engine.connect()
    except (sa.exc.SQLAlchemyError, OSError, TypeError, ValueError) as error:
        raise HeadraceError(f"cannot connect to {location}: {complaint(error)}") from None
    _watch(connection.connection.dbapi_connection, stalls)
    if statement := _SESSION.get(engine.dialect.name):
        connection.exec_driver_sql(statement)
        connection.commit()
    return connection


@contextmanager
def explained(location: Location) -> Iterator[None]:
    try:
        yield
    except sa.exc.SQLAlchemyError as error:
        raise HeadraceError(f"{location}: {complaint(error)}") from error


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
