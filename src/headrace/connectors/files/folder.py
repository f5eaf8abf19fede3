"""Which of the files in a folder or of a glob are read, and what their folders say about them."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from headrace.connectors.files import hive
from headrace.connectors.files.format import Format
from headrace.connectors.files.listing import Listing
from headrace.connectors.files.manifest import Manifest, manifest_around, owner_of
from headrace.connectors.files.source import Input, changed
from headrace.connectors.files.table import FileTable, without_rows
from headrace.connectors.location import Location
from headrace.connectors.options import checked_options
from headrace.connectors.registry import connector_for, format_among, format_by_suffix, is_file_of
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, UsageError
from headrace.flow.names import listed
from headrace.table.plan import Scan, Table
from headrace.table.spread import spread_of

_ATTEMPTS = 5


@dataclass(frozen=True)
class FolderTable(Table):
    """It is listed when it is opened, which is under the lock of the target."""

    format: Format | None
    """Without one, that of the files."""
    location: Location
    options: Any

    @property
    def can_be_cut(self) -> bool:
        return not self.options.only_new

    def open(self, context: Context, *, final: bool) -> AbstractContextManager[Scan]:
        table = spread_of(context).agreed("listing", lambda: self._listed(context))
        return nullcontext(table) if isinstance(table, Scan) else table.open(context, final=final)

    def _listed(self, context: Context) -> FileTable | Scan:
        format, options = self.format, self.options
        codec = format.codec if format else None
        folder = _Folder(self.location, Listing(self.location, options.storage, codec))
        if options.only_new and folder.is_drained(format, context):
            from headrace.connectors.files.news import kept_columns

            if schema := kept_columns(str(self.location), options):
                return without_rows(schema)
        if format is None:
            format = format_named(folder.format_name(), self.location)
            given = {name: value for name, value in vars(options).items() if value is not None}
            options = checked_options(format.read_options, given, f"a {format.name} source")
            context.state.details["format"] = format.name
        return folder.table(format, options, context)


class _Folder:
    """Its files and its manifest, as they were at one moment."""

    def __init__(self, location: Location, listing: Listing) -> None:
        self._location, self._listing = location, listing
        self._manifest: Manifest | None = None
        self._files: Mapping[str, Input] = {}
        if listing.file:
            return
        partitions = hive.innermost(listing.fixed)
        around = partial(manifest_around, listing.store, listing.root, len(partitions))
        for _ in range(_ATTEMPTS):
            (found, levels), self._files = around(), listing.files()
            # A load may commit at any time, and a listing takes a while.
            if around() == (found, levels):
                self._manifest = found.manifest if found else None
                self._above = "".join(f"{name}/" for name in partitions[len(partitions) - levels :])
                return
        raise changed(str(location))

    def is_drained(self, format: Format | None, context: Context) -> bool:
        """What stays behind, such as a README or a half-sent a.csv.part, is no data."""
        from headrace.connectors.files.news import goes_by_extension

        files = [file.location for file in self._without_rejects(self._files, context).values()]
        if self._listing.file or not files:
            return not self._listing.file
        if format is None:
            has_own = any(format_by_suffix(file.suffix) for file in files)
        else:
            has_own = any(is_file_of(file, format) for file in files)
        may_skip = self._listing.is_folder and goes_by_extension(str(self._location), has_own)
        if is_drained := may_skip and not has_own:
            others = listed([str(file) for file in files])
            context.notice(f"{self._location}: left out, by their extensions: {others}")
        return is_drained

    def format_name(self) -> str:
        if self._manifest and self._manifest.suffix:
            return self._manifest.suffix[1:]
        if self._listing.file:
            raise UsageError(f"cannot tell the format of {self._location}. Set the format option")
        if not self._files:
            raise self._nothing()
        if name := format_among([file.location for file in self._files.values()], self._location):
            return name
        raise UsageError(f"{self._location} holds no file of a known format. Set the format option")

    def table(self, format: Format, options: Any, context: Context) -> FileTable:
        manifest = self._manifest
        if file := self._listing.file:
            return FileTable(format, file.name, [file], options)
        files = self._published(manifest, context) if manifest else self._own(format, context)
        is_whole = self._listing.is_folder and not self._above
        if not files and not (manifest and manifest.suffix and is_whole):
            raise self._nothing()
        context.state.details["files"] = len(files)
        files = {self._above + path: file for path, file in files.items()}
        return table_of(format, str(self._location), files, options, manifest)

    def _nothing(self) -> HeadraceError:
        is_folder = self._location.is_folder or self._location.text.endswith("/")
        return HeadraceError(f"there is no file {'in ' * is_folder}{self._location}")

    def _own(self, format: Format, context: Context) -> Mapping[str, Input]:
        files = self._without_unpublished()
        if self._listing.is_folder:
            own = {path: file for path, file in files.items() if is_file_of(file.location, format)}
            if own and (others := [file.name for path, file in files.items() if path not in own]):
                reason = f"left out, as no {format.name} files: {listed(others)}"
                context.notice(f"{self._location}: {reason}")
            files = own or files
        return self._without_rejects(files, context)

    def _without_rejects(self, files: Mapping[str, Input], context: Context) -> Mapping[str, Input]:
        """The run's own are read only where they are asked for, as by bad*.csv."""
        rejects, pattern = context.rejects, self._location.path
        if not rejects or not pattern or rejects.owns(Path(str(pattern).replace("*", ""))):
            return files
        return {
            path: file
            for path, file in files.items()
            if not (file.location.path and rejects.owns(file.location.path))
        }

    def _without_unpublished(self) -> Mapping[str, Input]:
        """A partitioned folder may lie further down."""

        published: dict[str | None, set[str]] = {}
        for path in self._files:
            if (owner := owner_of(path)) and owner not in published:
                folder = posixpath.dirname(posixpath.join(self._listing.root, path))
                levels = len(hive.innermost(folder.split("/")))
                found, _ = manifest_around(self._listing.store, folder, levels)
                if found and found.manifest.id == owner:
                    published[owner] = set(map(posixpath.basename, found.manifest.files))
        return {
            path: file
            for path, file in self._files.items()
            if (names := published.get(owner_of(path))) is None or posixpath.basename(path) in names
        }

    def _published(self, manifest: Manifest, context: Context) -> Mapping[str, Input]:
        location, start = self._location, self._above
        if others := [file.name for path, file in self._files.items() if not manifest.owns(path)]:
            context.notice(f"{location}: left out, as no load wrote them: {listed(others)}")
        paths = [path.removeprefix(start) for path in manifest.files if path.startswith(start)]
        found = present(paths, self._files)
        if self._listing.is_folder and (gone := [path for path in paths if path not in found]):
            context.notice(f"{location}: deleted since they were loaded: {listed(gone)}")
        return found


def present(paths: Iterable[str], files: Mapping[str, Input]) -> dict[str, Input]:
    """By a file's own name, since some disks take k=a and k=A for one folder."""
    named = {posixpath.basename(path): file for path, file in files.items()}
    return {path: named[name] for path in paths if (name := posixpath.basename(path)) in named}


def table_of(
    format: Format, name: str, files: Mapping[str, Input], options: Any, manifest: Manifest | None
) -> FileTable:
    """`files` are by their paths from the top of the partitions."""
    if manifest is None:
        return FileTable(format, name, [*files.values()], options, hive.columns_of(files, {}))
    require_format(manifest, format, name)
    options = replace(options, **manifest.reading)
    values = hive.columns_of(files, manifest.partition_types)
    return FileTable(format, name, [*files.values()], options, values, manifest.schema)


def require_format(manifest: Manifest, format: Format, name: str) -> None:
    if not is_file_of(Location(f"part{manifest.suffix}"), format):
        raise UsageError(f"{name} holds {manifest.suffix} files, not {format.name}")


def format_named(name: str, location: Location) -> Format:
    format = connector_for(location, name)
    assert isinstance(format, Format)
    return format
