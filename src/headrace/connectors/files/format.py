"""What a file format supplies. Opening, locking, modes and renaming are shared."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import pyarrow as pa

from headrace.connectors.contract import Connector, Load, Mode, ReadOptions, WriteOptions
from headrace.connectors.files.compression import Output as Output
from headrace.connectors.files.options import FileReadOptions, InferringOptions
from headrace.connectors.files.source import Bytes, Input
from headrace.connectors.location import Location
from headrace.connectors.registry import files_of
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, UsageError
from headrace.flow.names import find, listed
from headrace.flow.rejects import Ignored
from headrace.table import arrays, types
from headrace.table.batch import Batch
from headrace.table.inference import Untyped
from headrace.table.plan import Scan, Table
from headrace.table.types import Type


@dataclass(frozen=True, kw_only=True)
class FileOptions(WriteOptions):
    def __post_init__(self) -> None:
        if self.mode is Mode.MERGE and not self.key:
            raise UsageError("merging into a file needs a key")


class Writer(ABC):
    ahead = 2
    """How many batches are made ready while it writes."""

    @abstractmethod
    def encode(self, batch: Batch) -> Any:
        """Called from several threads at once."""

    @abstractmethod
    def write(self, encoded: Any) -> None: ...

    def finish(self) -> None:  # noqa: B027 (most formats have no ending)
        """End the file."""

    def abandon(self) -> None:  # noqa: B027
        """Let go without writing any more."""


@dataclass(frozen=True)
class Stored:
    """A file that is to be added to."""

    scan: Scan
    """Its rows, typed so that writing them again changes nothing."""
    options: Any
    """The options that write it as it is written now."""


class Format(Connector):
    guarantee = "A file is written beside its target and renamed. A stream is at least once."
    read_options: ClassVar[type[ReadOptions]] = FileReadOptions
    write_options: ClassVar[type[WriteOptions]] = FileOptions

    def __init__(self, codec: str | None = None) -> None:
        self.codec = codec

    @abstractmethod
    def scan(
        self, data: Bytes, options: Any, context: Context, final: bool
    ) -> AbstractContextManager[Scan]: ...

    @abstractmethod
    def united(
        self, name: str, files: Sequence[Input], options: Any, context: Context, final: bool
    ) -> AbstractContextManager[Scan]:
        """The files as one table, with columns matched by name. See `partitions_of`."""

    @abstractmethod
    def writer(self, output: Output, schema: pa.Schema, options: Any) -> Writer: ...

    @abstractmethod
    def stored(self, data: Bytes, options: Any, context: Context) -> AbstractContextManager[Stored]:
        """Open a target that exists, given the options of the load."""

    @abstractmethod
    def common_type(self, old: Type | None, new: Type | None) -> Type:
        """The type of a column in a file that is written again with new rows."""

    def continued(
        self, data: Bytes, output: Output, schema: pa.Schema, options: Any, context: Context
    ) -> Writer | None:
        """Copy the file as it is and return a writer that goes on from there, if that can be."""
        return None

    def read(self, location: Location, options: Any, context: Context) -> Table:
        if not location.is_many:
            file = context.once("input", lambda: Input(location, self.codec))
            return _FileTable(self, file.name, [file], options)
        files, others = context.once("files", lambda: files_of(location, self))
        if rejects := context.rejects:
            files = [f for f in files if not (f.path and rejects.owns(f.path))] or files
        if not files:
            raise HeadraceError(f"there is no file {'in ' * location.is_folder}{location}")
        if others:
            names = listed([file.text for file in others])
            context.notice(f"{location}: left out, as no {self.name} files: {names}")
        context.state.details["files"] = len(files)
        inputs = [Input(file, file.codec or self.codec) for file in files]
        return _FileTable(self, str(location), inputs, options)

    def before_replacing(self, data: Bytes, options: Any) -> None:
        """Refuse if the file holds more than the user can have meant to replace."""

    def begin(
        self, location: Location, options: Any, context: Context
    ) -> AbstractContextManager[Load]:
        from headrace.connectors.files.load import begin

        return begin(self, location, options, context)


class Inferring(Format):
    """A format whose types are found from its values."""

    @abstractmethod
    def untyped(self, data: Bytes, options: Any, context: Context) -> Untyped[Any]: ...

    def scan(
        self, data: Bytes, options: Any, context: Context, final: bool
    ) -> AbstractContextManager[Scan]:
        return inferred(self.untyped(data, options, context), options, context, final)

    def united(
        self, name: str, files: Sequence[Input], options: Any, context: Context, final: bool
    ) -> AbstractContextManager[Scan]:
        from headrace.connectors.files.many import United

        united = United(files, lambda data: self.untyped(data, options, context))
        return inferred(united.source(name, context), options, context, final)


@contextmanager
def inferred(
    source: Untyped[Any], options: InferringOptions, context: Context, final: bool
) -> Iterator[Scan]:
    with source.scan(context, final=final) as scan:
        options.require_declared(scan.schema.names, source.name)
        yield scan


@dataclass(frozen=True)
class _FileTable(Table):
    format: Format
    name: str
    files: Sequence[Input]
    options: Any

    @contextmanager
    def open(self, context: Context, *, final: bool) -> Iterator[Scan]:
        if not self.options.only_new:
            with self._scanned(context, final) as scan:
                yield scan
            return
        from headrace.connectors.files.news import new_among

        new = list(new_among(self.files))
        context.state.details["files"] = len(new)
        # With nothing new, the last file still tells the later steps their columns.
        quiet = Context(rejects=Ignored())
        with replace(self, files=new or self.files[-1:])._scanned(
            context if new else quiet, final
        ) as scan:
            yield (
                scan
                if new
                else Scan(scan.schema, lambda _: (batch for batch in [Batch.empty(scan.schema)]))
            )

    @contextmanager
    def _scanned(self, context: Context, final: bool) -> Iterator[Scan]:
        format, files, options = self.format, self.files, self.options
        with ExitStack() as stack:
            if len(files) > 1:
                scan = stack.enter_context(format.united(self.name, files, options, context, final))
            else:
                data = stack.enter_context(files[0].open())
                scan = stack.enter_context(format.scan(data, options, context, final))
            if options.source_column:
                scan = self._with_source_column(scan, options.source_column, context)
            yield scan

    def _with_source_column(self, scan: Scan, column: str, context: Context) -> Scan:
        from headrace.connectors.files.many import with_file_columns
        from headrace.connectors.rejects_format import SOURCE
        from headrace.connectors.reloading import with_first_source

        if SOURCE in scan.schema.names:
            return with_first_source(scan, column, context)
        if find(column, scan.schema.names):
            raise UsageError(
                f"there is a column {column!r} already. Give source_column another name"
            )
        names = arrays.strings([f.name.encode(errors="replace").decode() for f in self.files])
        return with_file_columns(
            scan, pa.record_batch([names], types.schema_of({column: types.TEXT}))
        )
