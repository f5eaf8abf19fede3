"""Keeping on disk what can be read only once, or must be read to its end first."""

from __future__ import annotations

import os
import pickle
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from headrace.flow.context import Context
from headrace.flow.state import StepState
from headrace.table.batch import Batch
from headrace.table.plan import Batches, Scan, Table
from headrace.table.temporary import temporary_file
from headrace.table.threads import prefetched


class Spool:
    """A list of values in a temporary file without a name, which not even a kill leaves behind."""

    def __init__(self, values: Iterable[Any] = ()) -> None:
        self._file = temporary_file()
        weakref.finalize(self, self._file.close)
        self._ends: list[int] = []
        for value in values:
            self.append(value)

    def append(self, value: Any) -> None:
        pickle.dump(value, self._file, pickle.HIGHEST_PROTOCOL)
        self._file.flush()
        self._ends.append(self._file.tell())

    def __len__(self) -> int:
        return len(self._ends)

    def __getitem__(self, index: int) -> Any:
        start = self._ends[index - 1] if index else 0
        return pickle.loads(os.pread(self._file.fileno(), self._ends[index] - start, start))

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool, (list(self),)


@dataclass(frozen=True)
class Spooled(Table):
    """A table whose work is done. Its rows still know their lines and their spelling."""

    final_schema: pa.Schema
    spool: Spool
    row_type: type | None = None
    last_step: StepState | None = None

    @staticmethod
    def of(scan: Scan, last_step: StepState | None = None) -> Spooled:
        with closing(prefetched(scan.batches(), scan.interrupt)) as batches:
            return Spooled(scan.schema, Spool(map(packed, batches)), scan.row_type, last_step)

    @property
    def made_by(self) -> StepState | None:
        return self.last_step

    def finished(self, context: Context) -> Table:
        return self

    @contextmanager
    def open(self, context: Context, *, final: bool) -> Iterator[Scan]:
        yield Scan(self.final_schema, self._read, row_type=self.row_type)

    def _read(self, partition: None) -> Batches:
        for values in self.spool:
            yield unpacked(values, self.final_schema)

    def __repr__(self) -> str:
        return f"<Table of {', '.join(self.final_schema.names)}>"


class OnDemand(Table):
    """A table that is spooled when it is first opened, so that its work is never done twice."""

    def __init__(self, table: Table) -> None:
        self._table, self._lock = table, threading.Lock()

    def latest(self) -> Table:
        return self._table

    @property
    def made_by(self) -> StepState | None:
        return self._table.made_by

    def finished(self, context: Context) -> Table:
        with self._lock:
            self._table = self._table.finished(context)
            return self._table

    def open(self, context: Context, *, final: bool) -> AbstractContextManager[Scan]:
        return self.finished(context).open(context, final=final)

    def __repr__(self) -> str:
        return "<Table>"


def packed(batch: Batch) -> tuple[Any, ...]:
    # In Arrow's own form, since pickling a slice would take all that it was cut from.
    return batch.data.serialize(), batch.origin, batch.spellings


def unpacked(values: tuple[Any, ...], schema: pa.Schema) -> Batch:
    data, origin, spellings = values
    return Batch(pa.ipc.read_record_batch(data, schema), origin, spellings)
