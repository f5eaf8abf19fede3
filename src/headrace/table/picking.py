"""Work on all rows in flat memory: rows go to a spool, and SQL over their hashes picks some."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Decimal
from decimal import Context as Arithmetic
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.flow.context import Context
from headrace.table import arrays
from headrace.table.batch import Batch
from headrace.table.duck import read_out
from headrace.table.plan import Batches, Scan, Table
from headrace.table.render import json_objects, json_strings, render
from headrace.table.room import Room
from headrace.table.spool import Spool, Spooled, packed
from headrace.table.threads import prefetched
from headrace.table.types import Meaning, Type

_EXACTLY = Arithmetic(MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX)

Texts = Callable[[Batch], Mapping[str, Sequence[pa.Array]]]
"""For each hash that is wanted: the text columns that it is made of."""


@dataclass(frozen=True)
class Picked(Table):
    """Some of the rows of a spool."""

    spooled: Spooled
    mask: Any

    def __len__(self) -> int:
        return int(self.mask.sum())

    def __or__(self, other: Picked) -> Picked:
        return Picked(self.spooled, self.mask | other.mask)

    @contextmanager
    def open(self, context: Context, *, final: bool) -> Iterator[Scan]:
        yield self.scan

    @property
    def scan(self) -> Scan:
        def read(partition: None) -> Batches:
            for batch, mask in self.marked() if self.mask.any() else ():
                yield batch.filter(mask)

        return Scan(self.spooled.final_schema, read)

    def marked(self) -> Iterator[tuple[Batch, pa.Array]]:
        """Every batch of the spool, with its part of the mask."""
        done = 0
        with self.spooled.open(Context(), final=True) as scan:
            for batch in scan.batches():
                yield batch, arrays.from_numpy(self.mask[done : (done := done + len(batch))])


@dataclass(frozen=True)
class Hashed:
    """A spool, and a DuckDB table with each row's number `n` and its hashes."""

    room: Room
    spooled: Spooled
    rows: int

    @staticmethod
    def of(
        db: Any,
        table: str,
        scan: Scan,
        texts: Texts,
        context: Context,
        kept: Sequence[str] | None = None,
    ) -> Hashed:
        same = {name: name for name in (scan.schema.names if kept is None else kept)}
        schema, spool, done = pa.schema([scan.schema.field(name) for name in same]), Spool(), 0

        def joined() -> Generator[tuple[Batch, dict[str, pa.Array]], None, None]:
            with closing(scan.batches()) as batches:
                for batch in filter(len, batches):
                    yield batch, {n: _as_one(some, len(batch)) for n, some in texts(batch).items()}

        room, names = Room(db), list(texts(Batch.empty(scan.schema)))
        db.execute(f"CREATE TABLE {table} (n BIGINT, {', '.join(f'{n} UHUGEINT' for n in names)})")
        with closing(prefetched(joined(), scan.interrupt)) as items:
            for batch, columns in items:
                context.checkpoint()
                numbers = arrays.from_numpy(np.arange(done, done := done + len(batch)))
                db.register(
                    "batch", pa.Table.from_arrays([numbers, *columns.values()], ["n", *names])
                )
                hashes = ", ".join(f"md5_number({name})" for name in names)
                room.execute(f"INSERT INTO {table} SELECT n, {hashes} FROM batch")
                spool.append(packed(batch.project(schema, same)))
        room.end_filling()
        return Hashed(room, Spooled(schema, spool), done)

    def picked(self, query: str) -> Picked:
        """The rows whose numbers a query gives."""
        return Picked(self.spooled, self.room.retried(lambda: self._mask(query)))

    def _mask(self, query: str) -> Any:
        mask = np.zeros(self.rows, bool)
        for numbers in read_out(self.room.db.sql(query).to_arrow_reader(1 << 16)):
            mask[np.asarray(np.from_dlpack(numbers.column(0).cast(pa.int64())), np.int64)] = True
        return mask


def key_text(batch: Batch, name: str) -> pa.Array:
    """The same text for values that are equal: 1.0 and 1.00, or 0 and -0."""
    values, type = batch.data[name], Type.of(batch.data.schema.field(name))
    if pa.types.is_date(values.type) or pa.types.is_timestamp(values.type):
        return values.view(pa.int32() if values.type.bit_width == 32 else pa.int64()).cast(
            pa.string()
        )
    if pa.types.is_floating(values.type):
        return pc.replace_substring_regex(render(values), "^-0$", "0")
    if type.meaning is Meaning.NUMERIC:
        return arrays.patched(values, values.is_valid(), _shortest)
    return batch.checked(name, render)


def _shortest(spelled: str) -> str:
    number = Decimal(spelled)
    return str(number.normalize(_EXACTLY)) if number else "0"


def _as_one(columns: Sequence[pa.Array], rows: int) -> pa.Array:
    return json_objects({str(n): json_strings(text) for n, text in enumerate(columns)}, rows)
