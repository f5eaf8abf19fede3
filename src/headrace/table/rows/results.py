"""Makes a table of a function's results. Types that no annotation gives come from all of them."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial, reduce
from itertools import starmap
from typing import Any

import numpy as np
import pyarrow as pa

from headrace.flow.context import Context
from headrace.flow.errors import DataError, HeadraceError, excerpt
from headrace.flow.scope import Scope
from headrace.table import arrays, types
from headrace.table.batch import Batch, Origin
from headrace.table.convert import wider
from headrace.table.evidence import Evidence
from headrace.table.objects import columns_of, members_of
from headrace.table.plan import Batches, Scan
from headrace.table.rows.layout import Pieces, row_layout
from headrace.table.rows.records import UnresolvedError, is_record
from headrace.table.rows.values import Piece, Seen
from headrace.table.spread import Kept
from headrace.table.threads import prefetched
from headrace.table.types import Type

Results = Generator[tuple[Pieces, Origin], None, None]
Known = Mapping[str, Type | None]
"""Columns that there will be, each with its type unless the values must tell."""


def known_columns(kind: type) -> Known:
    return {cell.name: cell.type for cell, _ in row_layout(kind).slots()}


def pieces_of(rows: Sequence[Any], kind: type | None, origin: Origin, seen: Seen) -> Pieces:
    """With no `kind`, rows that are all of one class are written as that."""
    if kind is None and len(kinds := set(map(type, rows))) == 1:
        kind = usable(kinds.pop())
    if kind is not None:
        return row_layout(kind).write(rows, origin, seen)
    dicts = [
        row if type(row) is dict else named_values(row, origin, n) for n, row in enumerate(rows)
    ]
    pieces = {}
    for name, values in columns_of(dicts, origin).items() if dicts else ():
        pieces[column_name(name)] = seen.unchanged(name, values) or Piece.of(values, name, origin)
    if dicts and not pieces:
        raise DataError("the row has no columns", origin.place(0))
    return pieces


def usable(kind: type) -> type | None:
    try:
        return kind if is_record(kind) and row_layout(kind) else None
    except UnresolvedError:
        return None


def named_values(row: Any, origin: Origin, index: int) -> Mapping[str, Any]:
    members = members_of(row)
    if members is None:
        reason = f"{excerpt(row)} has no named fields. Use a dict, a dataclass or a named tuple"
        raise DataError(reason, origin.place(index))
    return members


def column_name(name: object) -> str:
    if not isinstance(name, str):
        raise HeadraceError(f"a column's name must be text, and {excerpt(name)} is not")
    return name


def pieces_in(batch: Batch) -> Pieces:
    return {
        name: Piece.typed(batch.data.column(name), type, batch.spelling(name))
        for name, type in types.types_of(batch.data.schema).items()
    }


def stoppable(scan: Scan, context: Context) -> tuple[Scan, Context]:
    """A consumer that leaves must not have to wait for a slow function to finish its batch."""

    def interrupt() -> None:
        scope.cancel()
        scan.interrupt()

    scope = Scope(context.scope)
    return replace(scan, interrupt=interrupt), context.but(scope=scope)


def scan_of(
    source: Scan, results: Callable[[Any], Results], known: Known | None, kind: type | None = None
) -> Scan:
    """The results for each partition of `source`. If a type is unknown, they are made now."""
    if known is not None and all(known.values()):
        schema = types.schema_of({name: type for name, type in known.items() if type})
        read = partial(_batches_of, results, schema)
        return replace(source, schema=schema, read=read, relay=None, row_type=kind)
    spread, gathered = source.spread, Gathered(known or {})
    spread.depends_on(source.schema)
    merge = spread.effect("types of results", gathered.merge)

    def make(partitions: Sequence[Any]) -> Results:
        own = Gathered({})
        for partition in partitions:
            with closing(prefetched(results(partition), source.interrupt)) as some:
                yield from starmap(own.add, some)
        merge(own.facts)

    def made() -> tuple[Kept, pa.Schema]:
        return spread.keep(source.partitions, make), gathered.schema(source.schema)

    kept, schema = spread.agreed("results", made)
    return Scan(
        schema,
        lambda partition: batches(kept.read(partition), schema),
        kept.partitions,
        holds=source.holds,
        row_type=kind,
        spread=spread,
    )


def _batches_of(results: Callable[[Any], Results], schema: pa.Schema, partition: Any) -> Batches:
    with closing(results(partition)) as some:
        yield from batches(some, schema)


def batches(results: Iterable[tuple[Pieces, Origin]], schema: pa.Schema) -> Batches:
    wanted = types.types_of(schema)
    for pieces, origin in results:
        if count := max((len(piece.values) for piece in pieces.values()), default=0):
            columns, spellings = [], {}
            for name, type in wanted.items():
                piece = pieces.get(name) or Piece.typed(pa.nulls(count), types.NULL)
                columns.append(piece.as_type(type, name, origin))
                if piece.spelling is not None and type.arrow != pa.string():
                    spellings[name] = _for_all_read(piece.spelling, origin)
            yield Batch(pa.RecordBatch.from_arrays(columns, schema=schema), origin, spellings)


def _for_all_read(spelling: pa.Array, origin: Origin) -> pa.Array:
    """A batch keeps its spellings with a place for each row that was filtered out."""
    if origin.kept is None:
        return spelling
    positions = np.cumsum(origin.kept.to_numpy(zero_copy_only=False)) - 1
    return spelling.take(arrays.from_numpy(np.maximum(positions, 0)))


class Gathered:
    """What the results so far say about their columns."""

    def __init__(self, known: Known) -> None:
        self._declared = {name: {type: None} if type else {} for name, type in known.items()}
        self._evidence: dict[str, Evidence] = {}

    def add(self, pieces: Pieces, origin: Origin) -> tuple[Pieces, Origin]:
        """Returns them ready to be spooled."""
        for name, piece in pieces.items():
            declared = self._declared.setdefault(name, {})
            if piece.evidence.declared:
                declared[piece.evidence.declared] = None
            else:
                self._evidence[name] = self._evidence.get(name, Evidence()) | piece.evidence
        return {name: _compact(piece) for name, piece in pieces.items()}, origin

    @property
    def facts(self) -> tuple[Any, ...]:
        return self._declared, self._evidence

    def merge(self, facts: tuple[Any, ...]) -> None:
        """Those of later results."""
        declared, evidence = facts
        for name, own in declared.items():
            self._declared.setdefault(name, {}).update(own)
        for name, own in evidence.items():
            self._evidence[name] = self._evidence.get(name, Evidence()) | own

    def schema(self, source: pa.Schema) -> pa.Schema:
        """Where the results say nothing, a column is as it was in `source`."""
        before = types.types_of(source)
        settled = {}
        for name, declared in self._declared.items():
            found = replace(self._evidence.get(name, Evidence()).type, inferred=True)
            seen = [type for type in (*declared, found) if type.family != "null"]
            settled[name] = reduce(_common, seen) if seen else before.get(name, found)
        return types.schema_of(settled or before)


def _common(one: Type, other: Type) -> Type:
    if one.bare == other.bare:
        return one
    if {"json", "nested"} & {one.family, other.family}:
        return types.JSON
    return replace(wider(one, other) or wider(other, one) or types.TEXT, inferred=True)


def _compact(piece: Piece) -> Piece:
    # Pickling a slice would take all that it was cut from.
    if piece.values.get_total_buffer_size() <= 2 * piece.values.nbytes:
        return piece
    return replace(piece, values=pa.concat_arrays([piece.values]))
