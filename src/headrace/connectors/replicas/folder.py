"""A folder with a file for each table, as the target of a sync.

A file that must change is loaded into a private database, changed there as any table is, and
written again. Beside the files, `_headrace/` has a small manifest for each, with its bookmark.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import msgspec

from headrace.connectors.contract import Mode, WriteOptions
from headrace.connectors.databases.duckdb import DuckDb
from headrace.connectors.databases.mirroring import Blueprint, MirrorLoad
from headrace.connectors.databases.reader import Reader
from headrace.connectors.databases.state import BOOKMARK, FORMAT, State
from headrace.connectors.databases.tables import Described, TableName
from headrace.connectors.loading import load_table, run_load
from headrace.connectors.location import Location
from headrace.connectors.locks import locked_draft
from headrace.connectors.options import checked_options
from headrace.connectors.registry import connector_for
from headrace.connectors.replicas.database import DatabaseReplica
from headrace.connectors.replicas.replica import (
    SYNC,
    Held,
    Replica,
    Survey,
    private,
    read_manifest,
    rewrite,
)
from headrace.flow.context import Context
from headrace.flow.names import require
from headrace.table.temporary import temporary_folder

FORMATS = ["parquet", "csv"]

_MANIFESTS = "_headrace"
_AS_WRITTEN = {"delimiter": ",", "skip": 0, "keep_blank_rows": True, "types": {"*": "text"}}
_TABLE = TableName(None, "rows")


class _Manifest(msgspec.Struct):
    format: int
    bookmark: str | None
    columns: list[str] = []
    live_rows: int = 0
    has_rows: bool = False
    stamp: tuple[int, int] | None = None
    """The file's size and time. None while it is being replaced."""


class FolderReplica(Replica):
    def __init__(
        self, folder: Path, format: str, lock_timeout: float, context: Context, scratch: Path
    ) -> None:
        self._folder, self._format, self._scratch = folder, format, scratch
        self._lock_timeout, self._context = lock_timeout, context
        self.holds_only_text = format == "csv"
        self._copy: tuple[object, DatabaseReplica] | None = None
        self._stack = ExitStack()

    @staticmethod
    @contextmanager
    def opened(
        location: Location, format: str | None, lock_timeout: float, context: Context
    ) -> Iterator[FolderReplica]:
        folder = location.path
        assert folder is not None
        used = [name for name in FORMATS if any(folder.glob(f"{_MANIFESTS}/*.{name}.json"))]
        format = require(format or [*used, *FORMATS][0], FORMATS, "format")
        with temporary_folder() as scratch:
            replica = FolderReplica(folder, format, lock_timeout, context, Path(scratch))
            with replica._stack:
                yield replica

    def survey(self, tables: Collection[TableName], counts: bool) -> Survey:
        manifests = self._folder.glob(f"{_MANIFESTS}/*.{self._format}.json")
        kept = (_read(path) for path in manifests if (self._folder / path.stem).exists())
        bookmarks = [manifest.bookmark for manifest in kept if manifest.bookmark]
        return Survey({table: self._held(table) for table in tables}, bookmarks)

    @contextmanager
    def reading(self, table: TableName) -> Iterator[tuple[Reader, Described]]:
        with self._copy_of(table).reading(_TABLE) as opened:
            yield opened

    @contextmanager
    def begin(
        self, table: TableName, options: WriteOptions, blueprint: Blueprint
    ) -> Iterator[MirrorLoad]:
        path = self._manifest(table)
        with locked_draft(path.with_suffix(".lock"), self._lock_timeout, self._context):
            copy, old = self._copy_of(table), _read(path)
            _keep_bookmark(copy, old.bookmark)
            with copy.begin(_TABLE, options, blueprint) as load:
                load.name = str(self._file(table))
                yield load
            self._copy = None
            # A kill between the file and its manifest leaves no stamp, and so a comparison.
            new = copy.survey([_TABLE], counts=True).tables[_TABLE]
            self._write(path, _Manifest(FORMAT, new.bookmark))
            self._export(copy, table)
            facts = list(new.columns), new.live_rows or 0, new.has_rows, self._stamp(table)
            self._write(path, _Manifest(FORMAT, new.bookmark, *facts))

    def _held(self, table: TableName) -> Held:
        manifest, stamp = _read(self._manifest(table)), self._stamp(table)
        if stamp is None:
            return Held(manifest.bookmark)
        if stamp == manifest.stamp:
            return Held(
                manifest.bookmark, manifest.columns, True, manifest.has_rows, manifest.live_rows
            )
        found = self._copy_of(table).survey([_TABLE], counts=True).tables[_TABLE]
        return replace(found, bookmark=manifest.bookmark, is_doubtful=True)

    def _copy_of(self, table: TableName) -> DatabaseReplica:
        """The private database, holding what the table's file holds now."""
        version = (table, self._stamp(table))
        if self._copy is None or self._copy[0] != version:
            self._copy = None
            self._stack.close()
            place = Location.of(self._scratch / "copy.duckdb")
            (self._scratch / "copy.duckdb").unlink(missing_ok=True)
            opened = DatabaseReplica.opened(DuckDb(), place, self._lock_timeout, self._context)
            copy = self._stack.enter_context(opened)
            if version[1] and version[1][0]:
                self._import(copy, table)
            self._copy = version, copy
        return self._copy[1]

    def _import(self, copy: DatabaseReplica, table: TableName) -> None:
        file, context = Location.of(self._file(table)), private(self._context)
        connector = connector_for(file)
        given = _AS_WRITTEN if self.holds_only_text else {}
        rows = connector.read(file, checked_options(connector.read_options, given, ""), context)
        options = WriteOptions()
        run_load(rows, lambda: copy.begin(_TABLE, options, Blueprint()), options, context)

    def _export(self, copy: DatabaseReplica, table: TableName) -> None:
        file = Location.of(self._file(table))
        connector = connector_for(file)
        options = connector.write_options(mode=Mode.REPLACE, allow_empty=True)
        with copy.reading(_TABLE) as (reader, described):
            rows = reader.select(f"SELECT * FROM {described.table.sql}", str(table), streams=True)
            load_table(rows, connector, file, options, private(self._context))

    def _write(self, path: Path, manifest: _Manifest) -> None:
        rewrite(path, msgspec.json.encode(manifest), self._lock_timeout, self._context)

    def _file(self, table: TableName) -> Path:
        # No name can leave the folder, or hide in it.
        name = re.sub(r"[/\\\x00%]|^\.", lambda found: f"%{ord(found[0]):02X}", str(table))
        return self._folder / f"{name}.{self._format}"

    def _manifest(self, table: TableName) -> Path:
        return self._folder / _MANIFESTS / f"{self._file(table).name}.json"

    def _stamp(self, table: TableName) -> tuple[int, int] | None:
        try:
            status = self._file(table).stat()
        except FileNotFoundError:
            return None
        return status.st_size, status.st_mtime_ns


def _read(path: Path) -> _Manifest:
    return read_manifest(path, _Manifest(FORMAT, None))


def _keep_bookmark(copy: DatabaseReplica, bookmark: str | None) -> None:
    with copy.transaction() as database:
        state = State(database, database.lock(_TABLE))
        state.forget_bookmarks()
        if bookmark:
            state.put(BOOKMARK, SYNC, bookmark)
        database.commit()
