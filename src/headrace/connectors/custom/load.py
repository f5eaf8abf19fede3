"""A load into a user's sink. The rows wait in a spool, so that a failed source touches nothing."""

from collections.abc import Sequence
from contextlib import closing
from inspect import isasyncgen, isgenerator
from typing import Any

from headrace.connectors.contract import Load, Loaded, Mode, WriteOptions
from headrace.connectors.custom.adapter import Bound
from headrace.connectors.keys import picked_by_key, with_key
from headrace.connectors.matching import key_columns
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, UsageError
from headrace.table.plan import Scan, Table
from headrace.table.spool import Spool, Spooled, packed
from headrace.table.threads import prefetched


class SinkLoad(Load):
    def __init__(
        self, sink: Bound, modes: Sequence[Mode], options: WriteOptions, context: Context
    ) -> None:
        self.name = str(sink)
        self._sink, self.modes, self._options, self._context = sink, modes, options, context
        self._spool, self._staged = Spool(), list[Any]()
        self._mode = options.mode or self._mode_for_empty_target()

    def _mode_for_empty_target(self) -> Mode:
        for mode in (Mode.APPEND, Mode.REPLACE):
            if mode in self.modes:
                return mode
        raise UsageError(f"{self.name} can only merge, so it needs a key")

    def holds_rows(self) -> bool:
        told = self._sink.holds_rows(self._context)
        if told is None and self._options.mode is None and self._mode is Mode.REPLACE:
            raise UsageError(
                f"{self.name} cannot tell whether it holds rows. "
                f"Choose a mode: {' or '.join(self.modes)}"
            )
        return self._mode is Mode.REPLACE if told is None else told

    def prepare(self, scan: Scan) -> None:
        key = self._options.key or (scan.key if self._mode is Mode.MERGE else ())
        if self._mode is Mode.MERGE and not key:
            raise UsageError(f"merging into {self.name} needs a key")
        self._scan, self._key = scan, key_columns(key, scan.schema.names)

    def stage(self, partitions: Sequence[Any]) -> None:
        fresh = [partition for partition in partitions if partition not in self._staged]
        self._staged += fresh
        scan = with_key(self._scan, self._key, self._context)
        with closing(prefetched(scan.batches(fresh), scan.interrupt)) as batches:
            for batch in batches:
                self._spool.append(packed(batch))
                self.received += len(batch)

    def publish(self) -> Loaded:
        data: Table = Spooled(self._scan.schema, self._spool, self._scan.row_type)
        rows = self.received
        if self._key:
            with data.open(self._context, final=True) as scan:
                data = last = picked_by_key(scan, self._key, "max", self._context)
            rows = len(last)
        updated = self._write(data, rows) if rows or self._mode is Mode.REPLACE else 0
        superseded = self.received - rows
        return Loaded(target=self.name, rows=rows, updated=updated, superseded=superseded)

    def _write(self, data: Table, rows: int) -> int:
        with self._context.made_current():
            told = self._sink.call("write", self._context, data, self._mode.value, tuple(self._key))
        if isgenerator(told) or isasyncgen(told):
            raise HeadraceError(f"{self._sink.kind.__name__}.write yields, so it wrote nothing")
        return min(told, rows) if self._mode is Mode.MERGE and type(told) is int else 0
