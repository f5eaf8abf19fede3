"""Loads into a file, by writing beside it and renaming, and into a stream."""

import io
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, BinaryIO

from headrace.connectors.contract import Load, Loaded, Mode, WriteOptions
from headrace.connectors.files.compression import Packer
from headrace.connectors.files.format import Format, Output, Writer
from headrace.connectors.files.source import Bytes, is_special, opened_stream
from headrace.connectors.loading import already_filled
from headrace.connectors.location import Location
from headrace.connectors.locks import locked_draft
from headrace.connectors.matching import paired, schema_change
from headrace.connectors.receipts import renaming, settle_file
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, UsageError
from headrace.table.plan import Scan
from headrace.table.rejects import sifted
from headrace.table.threads import mapped, prefetched

if TYPE_CHECKING:
    from headrace.connectors.files.rewrite import Rewrite


@contextmanager
def begin(
    format: Format, location: Location, options: WriteOptions, context: Context
) -> Iterator[Load]:
    with ExitStack() as stack:
        if location.path is None or is_special(location.path):
            stream = stack.enter_context(opened_stream(location, "wb", sys.stdout))
            yield _StreamLoad(format, location, options, context, stack, stream)
        elif location.path.is_dir():
            raise HeadraceError(f"{location} is a folder, not a file")
        else:
            yield _FileLoad(format, location, options, context, stack, location.path.resolve())


class _WriterLoad(Load):
    """Sends the staged partitions through a format's writer."""

    def __init__(
        self, format: Format, name: str, options: WriteOptions, context: Context, stack: ExitStack
    ) -> None:
        self.name = name
        self._format, self._options, self._context, self._stack = format, options, context, stack
        self._staged: list[Any] = []
        self._packer: Packer | None = None

    def _packed(self, output: Output) -> Output:
        if not self._format.codec:
            return output
        self._packer = Packer(output, self._format.codec)
        self._stack.callback(self._packer.abandon)
        return self._packer.write

    def _finish(self) -> None:
        self._writer.finish()
        if self._packer:
            self._packer.finish()

    def _start(self, scan: Scan, writer: Writer) -> None:
        self._scan, self._writer = scan, writer
        self._stack.callback(writer.abandon)

    def _unstaged(self, partitions: Sequence[Any]) -> list[Any]:
        fresh = [partition for partition in partitions if partition not in self._staged]
        self._staged += fresh
        return fresh

    def _write(self, partitions: Sequence[Any], *, is_rewrite: bool = False) -> int:
        # The rows of a rewrite were sifted as they came, and old rows are never left out.
        context = self._context.but(rejects=None) if is_rewrite else self._context
        encode = sifted(
            lambda batch: (len(batch), len(batch) and self._writer.encode(batch)), context
        )

        def encoded() -> Any:
            with closing(self._scan.batches(partitions)) as batches:
                filled = (batch for batch in batches if len(batch))
                yield from mapped(encode, filled)

        total = 0
        with closing(prefetched(encoded(), self._scan.interrupt, self._writer.ahead)) as blocks:
            for rows, block in blocks:
                if rows:
                    self._writer.write(block)
                total += rows
        return total

    def stage(self, partitions: Sequence[Any]) -> None:
        self.received += self._write(self._unstaged(partitions))


class _StreamLoad(_WriterLoad):
    irreversible = True

    def __init__(
        self,
        format: Format,
        location: Location,
        options: WriteOptions,
        context: Context,
        stack: ExitStack,
        stream: IO[Any],
    ) -> None:
        name = "stdout" if location.text == "-" else str(location)
        super().__init__(format, name, options, context, stack)
        if options.key:
            raise UsageError(f"{name} is a stream, so it takes no key")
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
        return Loaded(target=self.name, rows=self.received)


class _FileLoad(_WriterLoad):
    def __init__(
        self,
        format: Format,
        location: Location,
        options: WriteOptions,
        context: Context,
        stack: ExitStack,
        path: Path,
    ) -> None:
        super().__init__(format, str(location), options, context, stack)
        self._path = path
        self._draft, self._file = stack.enter_context(
            locked_draft(path, options.lock_timeout, context)
        )
        settle_file(path, context)
        self._old: Bytes | None = None
        self._existing: Bytes | None = None
        self._stored_names: list[str] = []
        self._rewrite: Rewrite | None = None
        if path.exists():
            if not os.access(path, os.W_OK):
                raise HeadraceError(f"{location} is read-only")
            shutil.copymode(path, self._draft)
            old = Bytes(self.name, stack.enter_context(path.open("rb")).fileno(), format.codec)
            if old.size and options.mode is Mode.REPLACE:
                format.before_replacing(old, options)
            self._existing = old
            self._old = old if old.size and options.mode in (Mode.APPEND, Mode.MERGE) else None

    def prepare(self, scan: Scan) -> None:
        format, options = self._format, self._options
        output = self._packed(_whole_writes(self._file))
        if options.mode is None and not set(self._stored_names) <= set(scan.schema.names):
            # Its one line is no header of these rows, so it may well be a row.
            raise already_filled(self.name)
        writer, strict = None, self._context.but(rejects=None)
        if self._old and not options.schema_changes:
            self._refuse_new_columns(self._old, scan)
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

    def _refuse_new_columns(self, old: Bytes, scan: Scan) -> None:
        with self._format.stored(old, self._options, Context()) as stored:
            known = stored.scan.schema.names
        for name, target in paired(scan.schema.names, known).items():
            if target not in known:
                raise schema_change(self.name, f"it has no column {name!r}")

    def stage(self, partitions: Sequence[Any]) -> None:
        if self._rewrite is None:
            super().stage(partitions)
        else:
            self.received += self._rewrite.take(self._unstaged(partitions))

    def publish(self) -> Loaded:
        updated = superseded = 0
        if self._rewrite is not None:
            self._write(self._scan.partitions, is_rewrite=True)
            updated, superseded = self._rewrite.updated, self._rewrite.superseded
        self._finish()
        os.fsync(self._file.fileno())
        rows = self.received - superseded
        loaded = Loaded(target=self.name, rows=rows, updated=updated, superseded=superseded)
        with self._context.uninterrupted():
            with renaming(self._draft, self._path, loaded, self._context):
                self._draft.replace(self._path)
            _sync_folder(self._path.parent)
        return loaded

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


def _whole_writes(file: BinaryIO) -> Output:
    def write(data: Any) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[file.write(rest) :]

    return write


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
