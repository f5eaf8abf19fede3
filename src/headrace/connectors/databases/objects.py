"""Scans of databases that give Python values.

A column has its declared type if every value fits that, and else the type that they do fit.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import pyarrow as pa

from headrace.flow.context import Context
from headrace.table import evidence, types
from headrace.table.batch import Origin
from headrace.table.convert import convert
from headrace.table.inference import Block, Cells, Untyped, or_else
from headrace.table.objects import cells_of
from headrace.table.plan import Scan
from headrace.table.render import render
from headrace.table.types import Type

_BATCH_VALUES = 200_000
_BATCH_BYTES = 4 << 20

_Chunk = tuple[Sequence[Any], int]


@dataclass(frozen=True)
class Fetched:
    label: str
    declared: Mapping[str, Type]
    """Null stands for any type."""
    rows: Callable[[], Generator[Sequence[Any], None, None]]

    def scan(self, context: Context, final: bool) -> AbstractContextManager[Scan]:
        return Untyped(self.label, self._chunks, self._split, workers=1).scan(context, final=final)

    def _chunks(self, partition: None) -> Generator[_Chunk, None, None]:
        return or_else(self._fetched(), ([], 1))

    def _fetched(self) -> Generator[_Chunk, None, None]:
        first = 1
        with closing(self.rows()) as rows:
            for row in rows:
                size = sum(len(value) for value in row if isinstance(value, str | bytes))
                count = min(_BATCH_VALUES // len(self.declared), _BATCH_BYTES // (size + 1))
                chunk = [row, *islice(rows, count + 1)]
                yield chunk, first
                first += len(chunk)

    def _split(self, chunk: _Chunk, known: Mapping[str, evidence.Evidence]) -> Block:
        rows, first = chunk
        origin = Origin(f"{self.label}, row", first)
        columns = zip(*rows, strict=True) if rows else [()] * len(self.declared)
        cells = {
            name: _as_declared(cells_of(values, name, origin), type)
            for (name, type), values in zip(self.declared.items(), columns, strict=True)
        }
        return Block(cells, len(rows), origin)


def _as_declared(cells: Cells, type: Type) -> Cells:
    values, found = cells.values, cells.evidence
    if type.family == "null" or (
        (values.type == pa.binary()) != (type.family == "bytes") and found != evidence.Evidence()
    ):
        return cells
    if type.family == "boolean" and values.type == pa.string():
        return cells
    try:
        typed = convert(values, Type(values.type), type)
    except ValueError:
        return cells
    # Parsing takes empty text for null and overlooks spaces. Here both are values.
    if typed.null_count != values.null_count or (typed.type == values.type and typed != values):
        return cells
    if type.meaning is types.Meaning.NUMERIC:
        text = render(values)
        return Cells(text, evidence.examine_decimals(text))
    return Cells(values, replace(found, declared=type), typed)
