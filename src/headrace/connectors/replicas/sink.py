"""A user's sink as the target of a sync.

It has no place for a bookmark, so each table has a manifest in the user's data folder.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec
from platformdirs import user_data_path

from headrace.connectors.contract import Loaded, WriteOptions
from headrace.connectors.custom.adapter import Custom
from headrace.connectors.databases.mirroring import Blueprint, MirrorLoad
from headrace.connectors.databases.reader import OvertakenError, Reader
from headrace.connectors.databases.state import FORMAT
from headrace.connectors.databases.tables import Described, TableName
from headrace.connectors.loading import run_load
from headrace.connectors.location import Location
from headrace.connectors.locks import locked_draft
from headrace.connectors.replicas.replica import (
    BLANK,
    Held,
    Replica,
    Survey,
    private,
    read_manifest,
    rewrite,
)
from headrace.flow.context import Context
from headrace.flow.errors import UsageError, explain
from headrace.flow.names import listed
from headrace.table.plan import Table


class _Manifest(msgspec.Struct):
    format: int
    bookmark: str | None = None
    columns: list[str] = []
    rows: int | None = 0
    vouched_in: str | None = None
    """The working folder, on which a relative address depends. None during a write."""


class SinkReplica(Replica):
    def __init__(
        self,
        connector: Custom,
        location: Location,
        options: Mapping[str, Any],
        lock_timeout: float,
        context: Context,
    ) -> None:
        self.connector, self._sink = connector, connector.for_all_tables(location, options)
        self._lock_timeout, self._context = lock_timeout, context
        digest = sha256(self._sink.identity.encode()).hexdigest()[:32]
        self._folder = user_data_path("headrace") / "replicas" / digest
        self._seen: dict[TableName, tuple[Reader, Described]] = {}

    def survey(self, tables: Collection[TableName], counts: bool) -> Survey:
        if len(tables) > 1 and not self.connector.has_tables:
            names = listed([str(table) for table in tables])
            raise UsageError(f"{self._sink} has no option `table`, so choose one of {names}")
        held = {table: self._held(table) for table in tables}
        bookmarks = [_read(path).bookmark for path in self._folder.glob("*.json")]
        return Survey(held, list(filter(None, bookmarks)), self._sink.identity)

    def holds_rows(self, table: TableName) -> bool | None:
        return self._sink.at(_name(table)).holds_rows(self._context)

    @contextmanager
    def examined(self, table: TableName, held: Held) -> Iterator[Held]:
        """What the table really holds. `reading` gives those rows for as long as this lasts."""
        from headrace.connectors.replicas.staged import StagedReader

        name = TableName(None, _name(table))
        with StagedReader.opened(self._sink, self._context, has_keys=False) as reader:
            reader.freeze([name])
            described = reader.describe([name])[name]
            [(rows,)] = reader.rows(f"SELECT count(*) FROM {reader.source_sql(described)}")
            self._seen[table] = reader, described
            columns = [column.name for column in described.columns if column.name != BLANK]
            yield Held(held.bookmark, columns, True, rows > 0, rows)

    def reading(self, table: TableName) -> AbstractContextManager[tuple[Reader, Described]]:
        return nullcontext(self._seen[table])

    def begin(
        self, table: TableName, options: WriteOptions, blueprint: Blueprint
    ) -> AbstractContextManager[MirrorLoad]:
        raise TypeError("a sink is no database. It is written by `load`, inside `changing`")

    @contextmanager
    def changing(
        self, table: TableName, old: str | None, new: str, columns: list[str], rows: int | None
    ) -> Iterator[None]:
        """From the bookmark `old` to `new`. A kill in between leaves the table in doubt."""
        path, seconds, context = self._manifest(table), self._lock_timeout, self._context
        with locked_draft(path.with_suffix(".lock"), seconds, context):
            if _read(path).bookmark != old:
                raise OvertakenError("another run wrote the table meanwhile")
            manifest = _Manifest(FORMAT, new, columns, rows)
            rewrite(path, msgspec.json.encode(manifest), seconds, context)
            yield
            manifest.vouched_in = str(Path.cwd())
            rewrite(path, msgspec.json.encode(manifest), seconds, context)

    def load(self, table: TableName, rows: Table, options: WriteOptions) -> Loaded:
        sink, context = self._sink.at(_name(table)), private(self._context)
        return run_load(
            rows, lambda: self.connector.loading(sink, options, context), options, context
        )

    def _held(self, table: TableName) -> Held:
        manifest = _read(self._manifest(table))
        try:
            told = self.holds_rows(table)
        except Exception as error:
            return Held(manifest.bookmark, error=explain(error))
        return Held(
            manifest.bookmark,
            manifest.columns,
            has_rows=manifest.rows != 0 if told is None else told,
            live_rows=0 if told is False else manifest.rows,
            is_doubtful=manifest.vouched_in != str(Path.cwd()) or bool(told and manifest.rows == 0),
        )

    def _manifest(self, table: TableName) -> Path:
        name = _name(table) if self.connector.has_tables else ""
        return self._folder / f"{sha256(name.encode()).hexdigest()[:32]}.json"


def _name(table: TableName) -> str:
    return str(table) if table.schema else table.name


def _read(path: Path) -> _Manifest:
    return read_manifest(path, _Manifest(FORMAT))
