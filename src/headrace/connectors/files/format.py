"""What a file format supplies. Opening, locking, modes and renaming are shared."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa

from headrace.connectors.contract import Connector, Load, Mode, ReadOptions, WriteOptions
from headrace.connectors.files.compression import Output as Output
from headrace.connectors.files.options import FileReadOptions, InferringOptions
from headrace.connectors.files.source import Bytes, Input
from headrace.connectors.files.storage_options import StorageOptions
from headrace.connectors.files.stores import refuse_storage_options
from headrace.connectors.files.table import FileTable
from headrace.connectors.location import Location
from headrace.flow.context import Context
from headrace.flow.errors import UsageError
from headrace.table import types
from headrace.table.batch import Batch
from headrace.table.inference import Untyped
from headrace.table.plan import Scan, Table
from headrace.table.types import Type


@dataclass(frozen=True, kw_only=True)
class FileOptions(StorageOptions, WriteOptions):
    def __post_init__(self) -> None:
        if self.mode is Mode.MERGE and not self.key:
            raise UsageError("merging into a file needs a key")


@dataclass(frozen=True, kw_only=True)
class PartitioningOptions(FileOptions):
    partition_by: tuple[str, ...] = ()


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
    guarantee = "A file or a partitioned folder changes in one step. A stream is at least once."
    read_options: ClassVar[type[ReadOptions]] = FileReadOptions
    write_options: ClassVar[type[WriteOptions]] = FileOptions

    suffix: ClassVar[str]
    """That of the files in a partitioned folder, for a format that can fill one."""
    verbatim: ClassVar[Mapping[str, Any]] = {}
    """The read options by which those files can be written again unchanged."""

    def __init__(self, codec: str | None = None) -> None:
        self.codec = codec

    @property
    def keeps_types(self) -> bool:
        return self.common_type(None, types.INTEGER) == types.INTEGER

    def reading(self, options: Any) -> dict[str, Any]:
        """The options that read a file as these write it, with nothing left to be found out."""
        return {}

    def like(self, options: Any, reading: Mapping[str, Any]) -> Any:
        """The options that write more files of that kind."""
        return options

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
        if location.is_many or location.is_remote:
            from headrace.connectors.files.folder import FolderTable

            return FolderTable(self, location, options)
        refuse_storage_options(location, options.storage)
        file = context.once("input", lambda: Input(location, self.codec))
        return FileTable(self, file.name, [file], options)

    def before_replacing(self, data: Bytes, options: Any) -> None:
        """Refuse if the file holds more than the user can have meant to replace."""

    def begin(
        self, location: Location, options: Any, context: Context
    ) -> AbstractContextManager[Load]:
        from headrace.connectors.files.load import begin

        return begin(self, location, options, context)


class Inferring(Format):
    """A format whose types are found from its values."""

    has_lines: ClassVar[bool] = False
    """Whether its chunks are blocks of lines, which cost little until they are split."""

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
