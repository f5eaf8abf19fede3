"""Tables of typed rows: `read(schema=…)`, and instances in memory."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa

from headrace.flow.context import Context
from headrace.flow.names import find, listed
from headrace.table import types
from headrace.table.batch import Batch, Origin
from headrace.table.plan import Changed, Scan, Table
from headrace.table.rejects import sifted
from headrace.table.rows.layout import Layout, Pieces, row_layout
from headrace.table.rows.results import (
    Gathered,
    Results,
    batches,
    known_columns,
    pieces_of,
    scan_of,
)
from headrace.table.rows.values import Seen
from headrace.table.spool import Spool

_BATCH_ROWS = 16_384


@dataclass(frozen=True)
class Typed(Changed):
    """The columns of a class of rows, with every row checked against it."""

    kind: type

    @contextmanager
    def open(self, context: Context, *, final: bool) -> Iterator[Scan]:
        layout = row_layout(self.kind)
        # Only a plain conversion may start over, and only one that spools nothing is worth it.
        may_guess = not layout.runs_code and all(known_columns(self.kind).values())
        with self.source.open(context, final=final or not may_guess) as scan:
            names, before = scan.schema.names, types.types_of(scan.schema)
            layout.check(names)
            used = set(layout.found(names))
            if left := [name for name in names if name not in used]:
                context.notice(f"{self.kind.__name__} has no field for {listed(left)}: left out")
            known = {}
            for cell, _ in layout.slots():
                name = None if layout.runs_code else find(cell.name, names)
                is_copied = name and not cell.has_default
                known[cell.name] = cell.type_from(before[name]) if name and is_copied else cell.type

            made = sifted(
                lambda b: (_converted(layout, b) or _remade(layout, b), b.origin), context
            )

            def results(partition: Any) -> Results:
                with closing(scan.read(partition)) as some:
                    for batch in some:
                        yield made(batch)

            yield scan_of(scan, results, known, self.kind)


def _converted(layout: Layout, batch: Batch) -> Pieces | None:
    """The columns without a Python value made, if no row needs a default or is at fault."""
    pieces = {}
    for cell, nullable in () if layout.runs_code else layout.slots():
        if (name := find(cell.name, batch.data.schema.names)) is None:
            return None
        piece = pieces[cell.name] = cell.stored(batch, name)
        if piece.values.null_count and not nullable:
            return None
        if piece.evidence.type.meaning not in (None, types.Meaning.UUID):
            return None  # it may hold a value that its field has no room for
    return pieces


def _remade(layout: Layout, batch: Batch) -> Pieces:
    seen = Seen()
    return layout.write(layout.read(batch, seen)[0], batch.origin, seen)


@dataclass(frozen=True)
class Instances(Table):
    """Rows that were objects in memory."""

    final_schema: pa.Schema
    spool: Spool
    kind: type | None

    @staticmethod
    def of(rows: Iterable[Any], kind: type) -> Instances:
        # A generator may hand out one object again and again.
        rest = map(copy.copy, rows) if isinstance(rows, Iterator) else iter(rows)
        spool, gathered, first, kinds = Spool(), Gathered(known_columns(kind)), 1, set()
        while chunk := list(islice(rest, _BATCH_ROWS)):
            origin = Origin("row", first)
            spool.append(gathered.add(pieces_of(chunk, None, origin, Seen()), origin))
            first += len(chunk)
            kinds |= set(map(type, chunk))
        return Instances(gathered.schema(pa.schema([])), spool, kind if kinds <= {kind} else None)

    @contextmanager
    def open(self, context: Context, *, final: bool) -> Iterator[Scan]:
        schema = self.final_schema
        yield Scan(schema, lambda _: batches(self.spool, schema), row_type=self.kind)
