"""The connection to the run store, in SQLite or in Postgres. Both take the same SQL."""

from __future__ import annotations

import os
import sqlite3
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from headrace.flow.errors import HeadraceError, UsageError, explain
from headrace.flow.secrets import masked, passwords_in, without_password

PATIENCE_SECONDS = 15.0
"""How long a run waits to record what it has done, when the store is down."""
_BUSY_SECONDS = 30


class StoreError(HeadraceError):
    """The run store cannot be used just now."""


class TakenError(StoreError):
    """A value that must be unique is in use."""


def store_location() -> str:
    """A Postgres URL or an absolute path."""
    given = os.environ.get("HEADRACE_STORE")
    if not given:
        from platformdirs import user_data_path

        return str(user_data_path("headrace") / "runs.sqlite")
    if given.startswith(("postgresql://", "postgres://")):
        return given
    path = given.removeprefix("sqlite:///")
    if "://" in path:
        raise UsageError(
            "HEADRACE_STORE must be a path, sqlite:///path or a postgresql:// URL, "
            f"not {without_password(given)}"
        )
    return str(Path(path).expanduser().absolute())


def database_at(location: str) -> Database:
    if "://" not in location:
        return _Sqlite(location)
    from headrace.runs.postgres import Postgres

    return Postgres(location)


class Database(ABC):
    """Any thread may use it. A connection that has failed is made anew at its next use."""

    clock: str
    """SQL for the seconds since 1970. Leases go by one clock, whatever the workers' say."""
    spans_machines: bool
    errors: tuple[type[Exception], ...]
    conflict: type[Exception]

    def __init__(self, location: str) -> None:
        self.location = location
        self._connection: Any = None
        self._lock = threading.RLock()
        self._in_transaction = False
        self._after_commit: list[Callable[[], object]] = []

    @abstractmethod
    def connect(self) -> Any: ...

    @abstractmethod
    def begin(self, *, durable: bool) -> None: ...

    @abstractmethod
    def epoch(self, column: str) -> str:
        """SQL for a time's seconds since 1970."""

    @abstractmethod
    def version(self) -> int: ...

    @abstractmethod
    def set_version(self, version: int) -> None: ...

    def before_migrating(self) -> None:  # noqa: B027 (SQLite's transactions take turns anyway)
        """Keep others from doing so at the same time."""

    def is_in_place(self) -> bool:
        """Whether it is still the one that other processes would find."""
        return True

    def spelled(self, sql: str) -> str:
        return sql

    def rows(self, sql: str, *values: Any) -> list[dict[str, Any]]:
        with self._cursor() as cursor:
            cursor.execute(self.spelled(sql), [_storable(value) for value in values])
            names = [column[0] for column in cursor.description or ()]
            return [dict(zip(names, row, strict=True)) for row in cursor] if names else []

    def each(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        with self._cursor() as cursor:
            cursor.executemany(self.spelled(sql), [list(map(_storable, row)) for row in rows])

    @contextmanager
    def transaction(self, *, durable: bool = True) -> Iterator[None]:
        """One that is not `durable` spares the disk, and may be lost when the power fails."""
        with self._lock:
            if self._in_transaction:
                yield
                return
            self._in_transaction = True
            try:
                self.begin(durable=durable)
                yield
                self.rows("COMMIT")
                for then in self._after_commit:
                    then()
            except BaseException:
                self.close()  # undoes it, whatever state the connection is in
                raise
            finally:
                self._in_transaction, self._after_commit = False, []

    def after_commit(self, then: Callable[[], object]) -> None:
        self._after_commit.append(then)

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                connection, self._connection = self._connection, None
                connection.close()

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        with self._lock:
            try:
                self._connection = self._connection or self.connect()
                yield self._connection.cursor()
            except self.conflict as error:
                raise TakenError(str(error)) from None
            except self.errors as error:
                self.close()
                reason = explain(error) if isinstance(error, OSError) else str(error)
                message = f"cannot use the run store {without_password(self.location)}: {reason}"
                message = masked(message.splitlines()[0], passwords_in(self.location))
                raise StoreError(f"{message}. HEADRACE_STORE can name another") from None


class _Sqlite(Database):
    clock = "((julianday('now') - 2440587.5) * 86400)"
    spans_machines = False
    errors, conflict = (sqlite3.Error, OSError), sqlite3.IntegrityError

    def connect(self) -> Any:
        path = Path(self.location)
        path.parent.mkdir(parents=True, exist_ok=True)
        # Private, since an error may quote a row.
        with suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)
        self._file = path.stat()
        made = sqlite3.connect(
            path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        # Switching does not wait for another process, which will have done it then.
        with suppress(sqlite3.OperationalError):
            made.execute("PRAGMA journal_mode = WAL")
        return made

    def is_in_place(self) -> bool:
        path = Path(self.location)
        return path.exists() and os.path.samestat(path.stat(), self._file)

    def begin(self, *, durable: bool) -> None:
        self.rows(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
        self.rows("BEGIN IMMEDIATE")

    def epoch(self, column: str) -> str:
        return f"round((julianday({column}) - 2440587.5) * 86400, 3)"

    def version(self) -> int:
        return int(self.rows("PRAGMA user_version")[0]["user_version"])

    def set_version(self, version: int) -> None:
        self.rows(f"PRAGMA user_version = {version}")


def _storable(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat(timespec="microseconds")
    if isinstance(value, str):
        # A file name that is not UTF-8 reaches Python with surrogates, and Postgres holds no NUL.
        return value.encode(errors="backslashreplace").decode().replace("\0", r"\x00")
    return int(value) if isinstance(value, bool) else value
