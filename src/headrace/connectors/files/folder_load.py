"""Loads into a folder that is partitioned by columns: new files, and then a new manifest."""

import posixpath
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain
from operator import call
from typing import Any

import pyarrow as pa
from msgspec import structs

from headrace.connectors.contract import Loaded, Mode
from headrace.connectors.files.commit import locked
from headrace.connectors.files.filing import Filing
from headrace.connectors.files.folder import present, require_format, table_of
from headrace.connectors.files.format import Format, PartitioningOptions
from headrace.connectors.files.load import StagingLoad
from headrace.connectors.files.manifest import NAME, Manifest, manifest_in, new_id
from headrace.connectors.files.source import StoredInput
from headrace.connectors.files.stores.store import Draft, Store
from headrace.connectors.files.table import without_rows
from headrace.connectors.location import is_data
from headrace.connectors.matching import paired
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, UsageError
from headrace.flow.names import find, listed, require
from headrace.table import types
from headrace.table.convert import united_type
from headrace.table.plan import Scan
from headrace.table.threads import mapped
from headrace.table.types import Type

_SMALL_BYTES = 2 << 20
_SMALL_AT_ONCE = 8
_SUFFIXES = {None: "", "gzip": ".gz", "zstd": ".zst"}


class FolderLoad(StagingLoad):
    def __init__(
        self,
        format: Format,
        name: str,
        options: PartitioningOptions,
        context: Context,
        stack: ExitStack,
        store: Store,
        folder: str,
    ) -> None:
        super().__init__(format, name, options, context, stack)
        self._store, self._folder = store, folder
        if store.entry(folder):
            raise HeadraceError(f"{name} is a file, and partitions need a folder")
        self._commit = stack.enter_context(
            locked(store, posixpath.join(folder, NAME), options.lock_timeout, context)
        )
        found = manifest_in(store, folder)
        self._before = found.manifest if found else Manifest(id=new_id())
        entries = {e.path[len(folder) :].lstrip("/"): e for e in store.entries(folder)}
        if not found and (others := [p for p in entries if is_data(p.split("/"), in_folder=True)]):
            raise HeadraceError(
                f"{name} holds files, but no {NAME} that says a load wrote them: {listed(others)}. "
                "Choose an empty folder"
            )
        self._parts = {p: StoredInput(store, e) for p, e in entries.items() if self._before.owns(p)}
        self._old = present(self._before.files, self._parts)
        self._filed: list[tuple[str, str]] | None = None
        self._adds = bool(self._old) and options.mode in (Mode.APPEND, Mode.MERGE)
        if self._adds:
            require_format(self._before, format, name)
            self._options = format.like(options, self._before.reading)

    def holds_rows(self) -> bool:
        return bool(self._old)

    def prepare(self, scan: Scan) -> None:
        options, self._scan = self._options, scan
        by, old = self._partition_types(scan), None
        if self._adds or options.key:
            from headrace.connectors.files.rewrite import Rewrite

            # A value is text in a folder's name, so its column can take any type at no cost.
            before = self._before.with_types(types.types_of(self._before.schema) | by)
            old = self._old_rows(before) if self._adds else None
            if old and not options.schema_changes:
                self._refuse_new_columns(old.schema.names, scan)
            self._rewrite = Rewrite(self._format, old, scan, options, self.name, self._context)
        schema = self._rewrite.result.schema if self._rewrite else scan.schema
        others = pa.schema([field for field in schema if field.name not in by])
        if by and not others:
            raise UsageError("partition_by must leave a column for the files")
        self.filing = Filing(self._format, options, self.name, by, others, old and old.schema)
        self._partitions = self.filing.partitions()
        self._after = Manifest(
            id=self._before.id,
            suffix=self._format.suffix + _SUFFIXES[self._format.codec],
            reading=self._format.reading(options),
            partition_by=tuple(by) or options.partition_by or self._before.partition_by,
        ).with_types(types.types_of(schema) | by)

    def stage(self, partitions: Sequence[Any]) -> None:
        fresh, rewrite = self._unstaged(partitions), self._rewrite
        if rewrite and self._options.key:
            self.received += rewrite.take(fresh)
            return
        fitted = rewrite.fitted if rewrite else lambda batch: batch
        self.received += self._pump(
            self._scan, fresh, lambda b: self._partitions.keyed(fitted(b)), self._partitions.add
        )

    def can_take_files(self, store: Store) -> bool:
        """Of several rows with one key only the last counts, and no one part can tell which."""
        return not self._options.key and store.url("") == self._store.url("")

    def take_files(self, files: list[tuple[str, str]], rows: int) -> None:
        """In the place of `stage`: the folder of each, and where in the store it waits."""
        self._filed, self.received = files, rows

    def publish(self) -> Loaded:
        kept = self._old if self._adds else {}
        if self._rewrite and self._options.key:
            merged = self._rewrite.result
            self._pump(merged, merged.partitions, self._partitions.keyed, self._partitions.add)
            kept = {}
        load, filed = new_id(), self._filed
        folders = [folder for folder, _ in filed] if filed else self._partitions.folders()
        new = [f"{folder}/{self._after.part_name(n, load)}" for n, folder in enumerate(folders)]
        try:
            with ExitStack() as drafts:
                if new and self._commit.replaced is None:
                    # Without a manifest, a reader would take what a killed load left for data.
                    self._commit.begin_with(self._before.encoded())
                if filed:
                    places = [posixpath.join(self._folder, path) for path in new]
                    hidden = [
                        partial(self._store.copy, source, place)
                        for (_, source), place in zip(filed, places, strict=True)
                    ]
                else:
                    hidden = [partial(one.commit, None) for one in self._write_parts(new, drafts)]
                manifest = structs.replace(self._after, files=(*kept, *new))
                self._commit.draft.write(manifest.encoded())
                # Other programs go by the files' names, so those come as late as they can.
                reveal = partial(_reveal, hidden)
                loaded = self._commit.publish(self._loaded(), reveal)
        except BaseException:
            if not self._commit.may_have_published:
                self._remove([posixpath.join(self._folder, path) for path in new])
            raise
        # Only now is it certain that a run which lost its turn cannot publish its files.
        self._remove([file.entry.path for file in {*self._parts.values()} - {*kept.values()}])
        return loaded

    def _old_rows(self, manifest: Manifest) -> Scan:
        """An append leaves them where they are, and needs only their columns."""
        if not self._options.key:
            return without_rows(manifest.schema)
        reading = self._format.read_options(**self._format.verbatim)
        table = table_of(self._format, self.name, self._old, reading, manifest)
        return self._stack.enter_context(table.open(Context(), final=True))

    def _partition_types(self, scan: Scan) -> dict[str, Type]:
        given = self._options.partition_by or self._before.partition_by
        if not given:
            raise UsageError(f"{self.name} is a folder, so it needs partition_by")
        old = self._before.partition_types if self._adds else {}
        if self._adds and [find(name, old) for name in given] != list(old):
            raise UsageError(
                f"{self.name} is partitioned by {listed(old)}. Only a replace changes that"
            )
        names = paired(scan.schema.names, self._before.schema.names if self._adds else [])
        new = {names[name]: type for name, type in types.types_of(scan.schema).items()}
        found = {}
        # An empty file has no columns.
        for name in old or [require(name, new, within="the input") for name in given if new]:
            may_grow = self._options.schema_changes or not old
            found[name] = united_type(old.get(name), new.get(name) if may_grow else None)
            if found[name].family == "nested":
                raise UsageError(f"column {name!r} is {found[name]}, so it cannot name folders")
        return found

    def _write_parts(self, paths: Sequence[str], drafts: ExitStack) -> list[Draft]:
        """Returns those that are still hidden. They are dropped when `drafts` is left."""
        sizes = self._partitions.sizes
        large = {path: None for path in paths if sizes[posixpath.dirname(path)] > _SMALL_BYTES}
        # The time of a small file is spent waiting, and a large one takes much memory.
        small = (path for path in paths if path not in large)
        write = partial(self._write_part, drafts)
        with closing(mapped(write, small, _SMALL_AT_ONCE)) as written:
            return list(filter(None, chain(written, map(write, large))))

    def _write_part(self, drafts: ExitStack, path: str) -> Draft | None:
        with ExitStack() as own:
            draft = own.enter_context(self._store.draft(posixpath.join(self._folder, path)))
            batches = self._partitions.batches(posixpath.dirname(path))
            self.filing.write(draft, self._partitions.schema, batches, self._context)
            if draft.can_wait:
                drafts.push(own.pop_all())
                return draft
            draft.commit(None)
        return None

    def _remove(self, paths: Sequence[str]) -> None:
        """No manifest lists them, so the next load removes what this one cannot."""
        try:
            with self._context.uninterrupted():
                self._store.remove(paths, self._folder)
        except (HeadraceError, OSError) as error:
            self._context.notice(f"{self.name}: files that no longer count are left: {error}")


def _reveal(hidden: Sequence[Callable[[], None]]) -> None:
    list(mapped(call, hidden, _SMALL_AT_ONCE))
