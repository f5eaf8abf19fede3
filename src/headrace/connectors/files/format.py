"""What a file format supplies. Opening, locking, modes and renaming are shared."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa

from headrace.connectors.contract import Connector, Load, Mode, WriteOptions
from headrace.connectors.files.options import InferringOptions
from headrace.connectors.files.source import Bytes, Input
from headrace.connectors.location import Location
from headrace.flow.context import Context
from headrace.flow.errors import UsageError
from headrace.table.batch import Batch
from headrace.table.inference import Untyped
from headrace.table.plan import Scan, Table
from headrace.table.types import Type

Output = Callable[[Any], object]
"""Takes the next bytes of a file."""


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
    write_options: ClassVar[type[WriteOptions]] = FileOptions

    @abstractmethod
    def scan(
        self, data: Bytes, options: Any, context: Context, final: bool
    ) -> AbstractContextManager[Scan]: ...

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
        return _FileTable(self, context.once("input", lambda: Input(location)), options)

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
    input: Input
    options: Any

    @contextmanager
    def open(self, context: Context, *, final: bool) -> Iterator[Scan]:
        with (
            self.input.open() as data,
            self.format.scan(data, self.options, context, final) as scan,
        ):
            yield scan
