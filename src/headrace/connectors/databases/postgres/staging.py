"""An area in the target's own schema. Each part's rows commit there together with its record."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count
from typing import TYPE_CHECKING, Any

from headrace.connectors.contract import Load
from headrace.connectors.databases.dialect import MADE_BY_US, ROW_NUMBER, Database
from headrace.connectors.databases.evolution import evolve
from headrace.connectors.databases.fitting import Feed
from headrace.connectors.databases.load import DatabaseLoad
from headrace.connectors.databases.postgres.areas import AreaTables
from headrace.connectors.databases.postgres.connection import Connection
from headrace.connectors.databases.postgres.pool import Pool
from headrace.connectors.databases.postgres.sink import PostgresDatabase
from headrace.connectors.databases.sending import Sender
from headrace.connectors.databases.tables import TableName, definitions, literal
from headrace.connectors.location import Location
from headrace.connectors.staging.area import Area, Draft, Record
from headrace.connectors.staging.codec import decoded, encoded
from headrace.connectors.staging.parts import ROWS, Task
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.flow.names import quoted
from headrace.table.batch import Origin
from headrace.table.plan import Scan

if TYPE_CHECKING:
    from headrace.connectors.staging.coordinator import Coordinator

_PART_BITS = 32
"""A row's number is that of its part, and then its own."""
_HEADER = "header"
_LAST = "last"


@dataclass
class TableArea(Area):
    location: Location
    lock_timeout: float
    target: TableName
    turn: str = ""

    def __getstate__(self) -> object:
        return {name: value for name, value in vars(self).items() if name != "_pool"}

    @cached_property
    def _pool(self) -> Pool:
        return Pool(self.location, self.lock_timeout)

    @property
    def _tables(self) -> AreaTables:
        return AreaTables.of(self.target)

    def close(self) -> None:
        self._pool.close()

    @contextmanager
    def _transaction(self) -> Iterator[tuple[PostgresDatabase, Connection]]:
        with self._pool.session() as (connection, catalog):
            # A crash may undo the last commits, but only whole, and then those parts are redone.
            connection.execute(
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = off; "
                "SET LOCAL idle_in_transaction_session_timeout = 0"
            )
            database = PostgresDatabase(
                connection, catalog, self.location, self.lock_timeout, Context()
            )
            database.staging = self._tables.rows
            yield database, connection

    def _header(self, database: Database, columns: str, lock: str = "") -> Any:
        parts = self._tables.parts
        found = f"SELECT {columns} FROM {parts.sql} WHERE phase = {literal(_HEADER)} {lock}"
        return (
            next((value for (value,) in database.rows(found)), None)
            if database.exists(parts)
            else None
        )

    def header(self) -> bytes | None:
        with self._transaction() as (database, _):
            header: bytes | None = self._header(database, "data")
            return header

    def take(self, header: bytes, *, anew: bool) -> None:
        parts, self.turn = self._tables.parts, os.urandom(6).hex()
        with self._transaction() as (database, connection):
            self._tables.end_writers(database)
            if anew:
                self._tables.drop(database)
                database.ensure_schema(parts.schema or "")
                database.rows(
                    f"CREATE TABLE {parts.sql} (phase text, part int, stamp text, token text, "
                    f"chunk int, {_LAST} boolean, data bytea, PRIMARY KEY (token, chunk)); "
                    f"ALTER TABLE {parts.sql} ALTER data SET STORAGE EXTERNAL; "
                    f"CREATE UNIQUE INDEX ON {parts.sql} (phase, part) WHERE {_LAST}"
                )
                _make_private(database, parts)
            database.rows(f"DELETE FROM {parts.sql} WHERE phase = {literal(_HEADER)}")
            _insert(connection, parts, Record(_HEADER, 0, "", self.turn), 0, False, header)
            [(now,)] = database.rows("SELECT extract(epoch FROM now())::int8")
            about = (
                f"Parts of a load into {self.target.name} by Headrace, which took it up at {now}"
            )
            database.rows(f"COMMENT ON TABLE {parts.sql} IS {literal(about)}; COMMIT")

    def records(self) -> list[Record]:
        with self._transaction() as (database, _):
            return self._records(database, "true")

    def _records(self, database: Database, condition: str) -> list[Record]:
        found = f"SELECT phase, part, stamp, token FROM {self._tables.parts.sql} WHERE {_LAST}"
        return [Record(*row) for row in database.rows(f"{found} AND {condition}")]

    @contextmanager
    def drafting(self, record: Record) -> Iterator[Draft]:
        with self._transaction() as (database, connection):
            yield _Draft(self, database, connection, record)

    @contextmanager
    def chunks(self, record: Record) -> Iterator[Sequence[bytes]]:
        with self._pool.session() as (connection, _):
            yield _Chunks(connection, self._tables.parts, record)

    def drop(self, records: Sequence[Record]) -> None:
        rows, parts = self._tables
        if not records:
            return
        with self._transaction() as (database, _):
            tokens = ", ".join(literal(record.token) for record in records)
            database.rows(f"DELETE FROM {parts.sql} WHERE token IN ({tokens})")
            # Once no part is left, the table is made anew.
            if records[0].phase == ROWS and self._records(database, f"phase = {literal(ROWS)}"):
                numbers = ", ".join(str(record.number) for record in records)
                stale = f"{ROW_NUMBER} >> {_PART_BITS} IN ({numbers})"
                database.rows(f"DELETE FROM {rows.sql} WHERE {stale}")
            database.rows("COMMIT")

    def remove(self) -> None:
        with self._transaction() as (database, _):
            if self._header(database, "token") == self.turn:
                self._tables.drop(database)
                database.rows("COMMIT")

    def deliver(self, scan: Scan, load: Load, coordinator: Coordinator) -> None:
        assert isinstance(load, DatabaseLoad)
        feeds, is_new = load.plan(scan), load.is_new
        coordinator.depends_on((scan.schema, feeds, is_new))
        work = partial(_send, feeds, load.name, is_new)
        phase = coordinator.phase(ROWS, work, partial(self._prepare, feeds, is_new))
        origins, is_shuffled = _Origins(self, phase.records()), bool(phase.done or phase.tasks)
        load.take_staged(self, scan, feeds, origins.shares, origins, is_shuffled=is_shuffled)

    def _prepare(self, feeds: Sequence[Feed], is_new: bool, anew: bool) -> None:
        rows = self._tables.rows
        columns = [f.column if is_new else replace(f.column, required=f.is_key) for f in feeds]
        if anew:
            with self._transaction() as (database, _):
                own = ", ".join(filter(None, [definitions(columns), f"{ROW_NUMBER} bigint"]))
                database.rows(f"DROP TABLE IF EXISTS {rows.sql}; CREATE TABLE {rows.sql} ({own})")
                # Or no row could be deleted in a database that publishes all its tables.
                database.rows(f"ALTER TABLE {rows.sql} REPLICA IDENTITY FULL")
                if not is_new:
                    _make_private(database, rows)
                database.rows("COMMIT")

    def hand_over(self, database: Database, feeds: Sequence[Feed]) -> list[Feed]:
        """To the load's own transaction. Returns the feeds, as wide as the parts have made them."""
        self._tables.end_writers(database)
        database.staging = self._tables.rows
        database.rows(f"LOCK {database.staging.sql}")
        if self._header(database, "token", "FOR UPDATE") != self.turn:
            raise HeadraceError(_TAKEN_OVER)
        return _as_staged(database, feeds)

    def rename(self, database: Database) -> None:
        """Make the staged rows the table."""
        alter = f"ALTER TABLE {database.staging.sql}"
        database.rows(
            f"{alter} DROP {ROW_NUMBER}, REPLICA IDENTITY DEFAULT; "
            f"{alter} RENAME TO {quoted(self.target.name)}; "
            f"COMMENT ON TABLE {self.target.sql} IS {literal(MADE_BY_US)}"
        )


_TAKEN_OVER = "another load has taken over the staged parts"


def _make_private(database: Database, table: TableName) -> None:
    """The schema's default privileges may be wider than the target's."""
    for (role,) in database.rows(
        "SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END "
        f"FROM pg_class, aclexplode(relacl) WHERE oid = {literal(table.sql)}::regclass "
        "AND grantee <> relowner"
    ):
        database.rows(f"REVOKE ALL ON {table.sql} FROM {role}")


def _insert(
    connection: Connection, parts: TableName, record: Record, chunk: int, last: bool, data: bytes
) -> bool:
    values = "VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING"
    inserted = connection.execute(f"INSERT INTO {parts.sql} {values}", [*record, chunk, last, data])
    return bool(inserted.rowcount)


def _as_staged(database: Database, feeds: Sequence[Feed]) -> list[Feed]:
    staged = database.describe(database.staging)
    if staged is None:
        raise HeadraceError(_TAKEN_OVER)
    return [
        replace(feed, column=replace(feed.column, declared=column.declared, type=column.type))
        for feed, column in zip(feeds, staged.columns, strict=False)
    ]


def _send(feeds: Sequence[Feed], name: str, is_new: bool, task: Task) -> Generator[Any, None, None]:
    """A part's values are the origins of its rows, and last where the rows of each begin."""
    assert isinstance(task.draft, _Draft) and task.scan
    database = task.draft.database
    database.rows(f"LOCK {database.staging.sql} IN ROW EXCLUSIVE MODE")  # its types stay, then
    feeds = _as_staged(database, feeds)
    have = {feed.column.name: feed.column for feed in feeds}

    def reshape() -> None:
        evolve(database, database.staging, have, sender.columns)

    sender = Sender(database, task.scan, feeds, database.staging, name, task.context, reshape)
    sender.number_from(task.part.number << _PART_BITS, is_new=is_new)
    sender.send(task.part.partitions)
    yield from sender.origins
    yield sender.share


@dataclass
class _Draft(Draft):
    area: TableArea
    database: PostgresDatabase
    connection: Connection
    record: Record

    def __post_init__(self) -> None:
        self._chunks, self._waiting = count(), list[bytes]()

    def add(self, value: Any) -> None:
        self._insert_waiting(last=False)
        self._waiting = [encoded(value)]

    def _insert_waiting(self, *, last: bool) -> bool:
        parts = self.area._tables.parts
        return all(
            _insert(self.connection, parts, self.record, next(self._chunks), last, chunk)
            for chunk in self._waiting
        )

    def commit(self) -> Record:
        area, (phase, number, *_) = self.area, self.record
        if area._header(self.database, "token", "FOR SHARE") != area.turn:
            raise HeadraceError(_TAKEN_OVER)
        if self._insert_waiting(last=True):
            self.database.rows("COMMIT")
            return self.record
        [first] = area._records(self.database, f"phase = {literal(phase)} AND part = {number}")
        return first


class _Chunks(Sequence[bytes]):
    def __init__(self, connection: Connection, parts: TableName, record: Record) -> None:
        self._connection = connection
        self._own = f"FROM {parts.sql} WHERE token = {literal(record.token)}"
        [(self._count,)] = connection.execute(f"SELECT count(*) {self._own}")
        if not self._count:
            raise HeadraceError("a staged part is gone, as after a crash of the server. Run again")

    def __len__(self) -> int:
        return int(self._count)

    def __getitem__(self, index: Any) -> Any:
        found = f"SELECT data {self._own} AND chunk = {range(self._count)[index]}"
        [(data,)] = self._connection.execute(found, binary=True)
        return data


class _Origins(Sequence[Origin]):
    """Of all the staged rows. One is fetched only when the target refuses a row."""

    def __init__(self, area: TableArea, records: Sequence[Record]) -> None:
        self._area, self.shares = area, []
        self._places: list[tuple[Record, int]] = []
        for record in records:
            with area.chunks(record) as chunks:
                self.shares.append(decoded(chunks[-2]))
                self._places += [(record, index) for index in range(len(chunks) - 2)]

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Any:
        record, chunk = self._places[index]
        with self._area.chunks(record) as chunks:
            return decoded(chunks[chunk])
