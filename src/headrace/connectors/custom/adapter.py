"""The connector that stands for a user's class."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterator, Mapping, Set
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from hashlib import sha256
from inspect import isawaitable
from pathlib import Path
from typing import Any, ClassVar

from headrace.connectors.contract import Connector, Load, Mode, WriteOptions
from headrace.connectors.custom.endpoints import Sink, Source
from headrace.connectors.custom.options import (
    SinkOptions,
    SourceOptions,
    declared_by,
    extended,
    secrets_among,
    without_secrets,
)
from headrace.connectors.location import Location
from headrace.connectors.locks import locked_draft
from headrace.connectors.options import as_declared, checked_options
from headrace.flow.calls import settled
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, UsageError, excerpt
from headrace.flow.streams import synchronous
from headrace.table.plan import Scan, Table


@dataclass(frozen=True, repr=False)
class Bound:
    """A user's class, with a location and the values of its options."""

    kind: type[Source] | type[Sink]
    location: Location
    values: Mapping[str, Any]

    def instance(self, context: Context) -> Any:
        context.secrets.update(secrets_among(self.values))
        return self.kind(self.location.text, context, **self.values)

    @property
    def identity(self) -> str:
        """The same for each of its tables, and with a new credential. A bookmark holds it."""
        chosen = {
            name: value
            for name, value in without_secrets(self.values).items()
            if name != "table" and value != getattr(self.kind, name, None)
        }
        digest = sha256(json.dumps(chosen, sort_keys=True, default=_spelled).encode()).hexdigest()
        return str(self.location) + f" with the options {digest[:12]}" * bool(chosen)

    def at(self, table: str) -> Bound:
        has_tables = "table" in self.values
        return replace(self, values={**self.values, "table": table}) if has_tables else self

    def tables(self, context: Context) -> list[str]:
        """One without the option `table` is a table itself, named after its scheme."""
        if "table" not in self.values:
            return [self.location.scheme]
        if self.kind.tables is Source.tables:  # type: ignore[union-attr]
            raise UsageError(f"{self.kind.__name__} needs a method `tables` for this")
        return list(synchronous(self.call("tables", context), context))

    def key(self, context: Context) -> tuple[str, ...]:
        given = self.call("primary_key", context)
        key: tuple[str, ...] = as_declared("primary_key", given, tuple[str, ...])
        return key

    def call(self, method: str, context: Context, *arguments: object) -> Any:
        result = getattr(self.instance(context), method)(*arguments)
        return settled(result, context) if isawaitable(result) else result

    def rows(self, context: Context) -> Table:
        """What is not in memory is read now, to its end."""
        from headrace.table.memory import in_memory

        data = self._read(context)
        if hasattr(data, "__arrow_c_stream__") or isinstance(data, list | tuple):
            return in_memory(data)
        with _closed(synchronous(data, context, owned=True)) as rows:
            return in_memory(_stoppable(rows, context))

    def holds_rows(self, context: Context) -> bool | None:
        told: bool | None = self.call("holds_rows", context)
        if told is not None or not issubclass(self.kind, Source):
            return told
        data = self._read(context)
        if hasattr(data, "__arrow_c_stream__"):
            import pyarrow as pa

            data = filter(len, pa.RecordBatchReader.from_stream(data))
        with _closed(synchronous(data, context, owned=True)) as rows:
            return next(rows, None) is not None

    def _read(self, context: Context) -> Any:
        data = self.call("read", context)
        ways = ("__arrow_c_stream__", "__iter__", "__aiter__")
        if isinstance(data, Mapping | str | bytes) or not any(hasattr(data, way) for way in ways):
            name = self.kind.__name__
            raise HeadraceError(f"{name}.read must give rows or Arrow data, not {excerpt(data)}")
        return data

    def __repr__(self) -> str:
        return (
            f"{self.values['table']} in {self.location}"
            if self.values.get("table")
            else str(self.location)
        )


class Custom(Connector):
    guarantee = "Its class writes once, when every row has been read. A load is as atomic as that."
    kind: ClassVar[type[Source] | type[Sink]]

    @property
    def has_tables(self) -> bool:
        return "table" in declared_by(self.kind)

    def bound(self, location: Location, options: object) -> Bound:
        values = {name: getattr(options, name) for name in declared_by(self.kind)}
        return Bound(self.kind, location, values)

    def for_all_tables(self, location: Location, given: Mapping[str, Any]) -> Bound:
        if "table" in given:
            raise UsageError("a sync chooses its tables by `tables`")
        given = {**given, "table": ""} if self.has_tables else given
        return self.bound(location, checked_options(self.read_options, given, str(location)))

    def read(self, location: Location, options: Any, context: Context) -> Table:
        return _Planned(self.bound(location, options))

    def begin(
        self, location: Location, options: Any, context: Context
    ) -> AbstractContextManager[Load]:
        return self.loading(self.bound(location, options), options, context)

    @contextmanager
    def loading(self, sink: Bound, options: WriteOptions, context: Context) -> Iterator[Load]:
        from headrace.connectors.custom.load import SinkLoad

        # One lock for all of its tables, which may well share a file.
        digest = sha256(f"{os.getuid()} {sink.location}".encode()).hexdigest()[:16]
        lock = Path(tempfile.gettempdir(), f"{self.name}-{digest}")
        with locked_draft(lock, options.lock_timeout, context):
            yield SinkLoad(sink, self.modes, options, context)


def adapted(scheme: str, kind: type[Source] | type[Sink]) -> Custom:
    modes = as_declared("modes", kind.modes, tuple[str, ...]) if issubclass(kind, Sink) else ()
    members = {
        "name": scheme,
        "kind": kind,
        "can_read": issubclass(kind, Source),
        "modes": tuple(as_declared("each of modes", mode, Mode) for mode in modes),
        "read_options": extended(SourceOptions, kind),
        "write_options": extended(SinkOptions, kind),
    }
    connector: Custom = type(kind.__name__, (Custom,), members)()
    return connector


@dataclass(frozen=True)
class _Planned(Table):
    source: Bound

    @contextmanager
    def open(self, context: Context, *, final: bool) -> Iterator[Scan]:
        # Only a retry asks the source again. A wrong guess at its types does not.
        rows = context.once((id(self), context.attempt), lambda: (self, self.source.rows(context)))
        with rows[1].open(context, final=final) as scan:
            yield replace(scan, key=self.source.key(context))


def _spelled(value: object) -> object:
    """The same in each process, which the order of a set is not."""
    return sorted(map(str, value)) if isinstance(value, Set) else str(value)


def _stoppable(rows: Iterator[Any], context: Context) -> Iterator[Any]:
    for row in rows:
        context.checkpoint()
        yield row


@contextmanager
def _closed(rows: Iterator[Any]) -> Iterator[Iterator[Any]]:
    try:
        yield rows
    finally:
        getattr(rows, "close", lambda: None)()
