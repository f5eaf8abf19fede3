"""Loads into a file, which is replaced in one step, and into a stream."""

import io
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import IO, TYPE_CHECKING, Any

from headrace.connectors.contract import Load, Loaded, Mode
from headrace.connectors.files.commit import locked
from headrace.connectors.files.compression import packed
from headrace.connectors.files.format import FileOptions, Format, Output, Writer
from headrace.connectors.files.manifest import NAME
from headrace.connectors.files.source import Bytes, is_special, opened_stream
from headrace.connectors.files.stores import refuse_storage_options, store_of
from headrace.connectors.files.stores.store import Store
from headrace.connectors.files.typed import Typed
from headrace.connectors.loading import already_filled
from headrace.connectors.location import Location
from headrace.connectors.matching import paired, schema_change
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, UsageError
from headrace.table.batch import Batch
from headrace.table.plan import Scan
from headrace.table.rejects import sifted
from headrace.table.temporary import named
from headrace.table.threads import mapped, prefetched

if TYPE_CHECKING:
    from headrace.connectors.files.rewrite import Rewrite


@contextmanager
def begin(format: Format, location: Location, options: Any, context: Context) -> Iterator[Load]:
    name, by = str(location), getattr(options, "partition_by", None)
    with ExitStack() as stack:
        if not location.is_remote and (location.path is None or is_special(location.path)):
            refuse_storage_options(location, options.storage)
            if options.key or by:
                raise UsageError(f"{name} is a stream, so it takes no key and no partition_by")
            name = "stdout" if location.text == "-" else name
            stack.enter_context(named(name))
            stream = stack.enter_context(opened_stream(location, "wb", sys.stdout))
            yield _StreamLoad(format, name, options, context, stack, stream)
            return
        store, path = store_of(location, options.storage)
        is_file = store.entry(path := store.followed(path))
        is_partitioned = not is_file and store.entry(f"{path}/{NAME}")
        if by or (is_partitioned and by is not None):
            from headrace.connectors.files.folder_load import FolderLoad

            yield FolderLoad(format, name, options, context, stack, store, path)
        elif _names_a_folder(location) or (not is_file and store.children(path)):
            raise HeadraceError(
                f"{location} is a folder, not a file. Parquet and CSV fill one with partition_by"
            )
        else:
            yield _FileLoad(format, name, options, context, stack, store, path)


def _names_a_folder(location: Location) -> bool:
    is_bucket = location.is_remote and "/" not in location.text.partition("://")[2]
    return is_bucket or location.is_folder or location.text.endswith("/")


class StagingLoad(Load):
    """Takes each partition's rows once, encoded on several threads."""

    def __init__(
        self, format: Format, name: str, options: Any, context: Context, stack: ExitStack
    ) -> None:
        self.name = name
        self._format, self._options, self._context, self._stack = format, options, context, stack
        self._staged: list[Any] = []
        self._rewrite: Rewrite | None = None

    def _unstaged(self, partitions: Sequence[Any]) -> list[Any]:
        fresh = [partition for partition in partitions if partition not in self._staged]
        self._staged += fresh
        return fresh

    def _pump(
        self,
        scan: Scan,
        partitions: Sequence[Any],
        encode: Callable[[Batch], Any],
        write: Callable[[Any], None],
        ahead: int = 2,
    ) -> int:
        # The rows of a rewrite were sifted as they came, and old rows are never left out.
        is_rewrite = self._rewrite and scan is self._rewrite.result
        context = self._context.but(rejects=None) if is_rewrite else self._context
        counted = sifted(lambda batch: (len(batch), len(batch) and encode(batch)), context)

        def encoded() -> Any:
            with closing(scan.batches(partitions)) as batches:
                yield from mapped(counted, (batch for batch in batches if len(batch)))

        total = 0
        with closing(prefetched(encoded(), scan.interrupt, ahead)) as blocks:
            for rows, block in blocks:
                if rows:
                    write(block)
                total += rows
        return total

    def _refuse_new_columns(self, known: Sequence[str], scan: Scan) -> None:
        for name, target in paired(scan.schema.names, known).items():
            if target not in known:
                raise schema_change(self.name, f"it has no column {name!r}")

    def _loaded(self) -> Loaded:
        rewrite = self._rewrite
        updated, superseded = (rewrite.updated, rewrite.superseded) if rewrite else (0, 0)
        rows = self.received - superseded
        return Loaded(target=self.name, rows=rows, updated=updated, superseded=superseded)


class _WriterLoad(StagingLoad):
    """Sends the staged partitions through a format's writer."""

    def _packed(self, output: Output) -> Output:
        self._packing = self._stack.enter_context(ExitStack())
        return self._packing.enter_context(packed(output, self._format.codec))

    def _finish(self) -> None:
        self._writer.finish()
        self._packing.close()

    def _start(self, scan: Scan, writer: Writer) -> None:
        self._scan, self._writer = scan, writer
        self._stack.callback(writer.abandon)

    def _write(self, partitions: Sequence[Any]) -> int:
        writer = self._writer
        return self._pump(self._scan, partitions, writer.encode, writer.write, writer.ahead)

    def stage(self, partitions: Sequence[Any]) -> None:
        self.received += self._write(self._unstaged(partitions))


class _StreamLoad(_WriterLoad):
    irreversible = True

    def __init__(
        self,
        format: Format,
        name: str,
        options: FileOptions,
        context: Context,
        stack: ExitStack,
        stream: IO[Any],
    ) -> None:
        super().__init__(format, name, options, context, stack)
        self._stream = stream

    def prepare(self, scan: Scan) -> None:
        is_text = isinstance(self._stream, io.TextIOBase)
        output = (
            (lambda data: self._stream.write(str(data, "utf-8"))) if is_text else self._stream.write
        )
        self._start(scan, self._format.writer(self._packed(output), scan.schema, self._options))

    def publish(self) -> Loaded:
        self._finish()
        self._stream.flush()
        return self._loaded()


class _FileLoad(_WriterLoad):
    def __init__(
        self,
        format: Format,
        name: str,
        options: FileOptions,
        context: Context,
        stack: ExitStack,
        store: Store,
        path: str,
    ) -> None:
        super().__init__(format, name, options, context, stack)
        self._commit = stack.enter_context(locked(store, path, options.lock_timeout, context))
        self._old: Bytes | None = None
        self._existing: Bytes | None = None
        self._stored_names: list[str] = []
        if entry := self._commit.replaced:
            old = Bytes(name, stack.enter_context(store.opened(entry)), format.codec)
            if old.size and options.mode is Mode.REPLACE:
                format.before_replacing(old, options)
            self._existing = old
            self._old = old if old.size and options.mode in (Mode.APPEND, Mode.MERGE) else None
        self.takes_spellings = self._old is not None or not isinstance(format, Typed)

    def prepare(self, scan: Scan) -> None:
        format, options = self._format, self._options
        output = self._packed(self._commit.draft.write)
        if options.mode is None and not set(self._stored_names) <= set(scan.schema.names):
            # Its one line is no header of these rows, so it may well be a row.
            raise already_filled(self.name)
        writer, strict = None, self._context.but(rejects=None)
        if self._old and not options.schema_changes:
            with format.stored(self._old, options, Context()) as stored:
                self._refuse_new_columns(stored.scan.schema.names, scan)
        if not options.key or not scan.schema.names:
            if self._old is None:
                writer = format.writer(output, scan.schema, options)
            else:
                writer = format.continued(self._old, output, scan.schema, options, strict)
        if writer:
            self._start(scan, writer)
            return
        from headrace.connectors.files.rewrite import Rewrite

        old = None
        if self._old:
            stored = self._stack.enter_context(format.stored(self._old, options, strict))
            old, options = stored.scan, stored.options
        self._rewrite = Rewrite(format, old, scan, options, self.name, self._context)
        self._start(
            self._rewrite.result, format.writer(output, self._rewrite.result.schema, options)
        )

    def stage(self, partitions: Sequence[Any]) -> None:
        if self._rewrite is None:
            super().stage(partitions)
        else:
            self.received += self._rewrite.take(self._unstaged(partitions))

    def publish(self) -> Loaded:
        if self._rewrite is not None:
            self._write(self._scan.partitions)
        self._finish()
        return self._commit.publish(self._loaded())

    def holds_rows(self) -> bool:
        old = self._existing
        if old is None or not old.size:
            return False
        try:
            with self._format.stored(old, self._options, Context()) as stored:
                self._stored_names = stored.scan.schema.names
                with closing(stored.scan.batches()) as batches:
                    return any(map(len, batches))
        except HeadraceError:
            return True  # whatever it holds, it is somebody's
