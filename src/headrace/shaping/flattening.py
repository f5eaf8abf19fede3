"""`flatten`: objects into columns, and lists into rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.flow.context import Context
from headrace.flow.errors import UsageError, excerpt
from headrace.flow.names import first_repeat, require
from headrace.flow.step import Step
from headrace.table import arrays, types
from headrace.table.batch import Batch, Origin
from headrace.table.plan import Scan, Table
from headrace.table.transforms import Transform, column_names
from headrace.table.types import Type


def flatten(*columns: str, separator: str = "_") -> Step[Table, Table]:
    """Turn objects into columns, and the lists that are named into rows.

    With no names, every object is flattened. A row whose list is empty stays, with null for it.

    >>> import headrace as hr
    >>> orders = hr.read([{"id": 1, "to": {"zip": "00501"}, "lines": [{"n": 2}, {"n": 3}]}])
    >>> (orders >> hr.flatten("to", "lines")).run().to_pylist()
    [{'id': 1, 'to_zip': '00501', 'lines_n': 2}, {'id': 1, 'to_zip': '00501', 'lines_n': 3}]
    """
    if not isinstance(separator, str):
        raise UsageError(f"separator must be text, not {excerpt(separator)}")
    return _Flatten(column_names("flatten", columns), separator)


class _Flatten(Transform):
    def __init__(self, columns: Sequence[str], separator: str) -> None:
        self.columns, self.separator = columns, separator

    def change(self, scan: Scan, context: Context) -> Scan:
        if not self.columns:
            known = types.types_of(scan.schema)
            texts = [name for name in known if known[name].family == "json"]
            scan = _decoded(scan, texts, context, strict=False)
            for name in scan.schema.names:
                scan = self._spread(scan, name)
        for wanted in self.columns:
            name = require(wanted, scan.schema.names)
            arrow = scan.schema.field(name).type
            if arrow == pa.string() or pa.types.is_map(arrow):
                scan = _decoded(scan, [name], context, strict=True)
            type = Type.of(scan.schema.field(name))
            if not (type.is_list or pa.types.is_struct(type.arrow) or type.family == "null"):
                raise UsageError(f"column {name!r} is {type}, and holds no objects or lists")
            context.state.details["reshapes"] = True
            scan = self._spread(_exploded(scan, name) if type.is_list else scan, name)
        return scan

    def _spread(self, scan: Scan, name: str) -> Scan:
        arrow = scan.schema.field(name).type
        if not pa.types.is_struct(arrow):
            return scan
        members = [field.with_name(f"{name}{self.separator}{field.name}") for field in arrow]
        schema = pa.schema(
            [new for old in scan.schema for new in (members if old.name == name else [old])]
        )
        if repeated := first_repeat(schema.names):
            raise UsageError(f"two columns would be named {repeated!r}. Set another separator")

        def spread(batch: Batch) -> Batch:
            made = dict(
                zip((field.name for field in members), batch.data[name].flatten(), strict=True)
            )
            return batch.project(
                schema, {column: made.get(column, column) for column in schema.names}
            )

        scan = scan.through(spread, schema)
        for field in members:
            scan = self._spread(scan, field.name)
        return scan


def _decoded(scan: Scan, names: Sequence[str], context: Context, *, strict: bool) -> Scan:
    from headrace.shaping.decoding import decoded

    return decoded(scan, names, context, strict=strict) if names else scan


@dataclass(frozen=True)
class _Repeated(Origin):
    """Each row stands for the row of `before` that `taken` says, and an element of its list."""

    before: Origin | None = None
    taken: Any = None

    def place(self, index: int) -> str:
        assert self.before is not None
        own = self.position(index)
        row = int(self.taken[own])
        return f"{self.before.place(row)}, element {own - self.taken.searchsorted(row) + 1}"

    def indexes(self, places: Sequence[str | None], count: int) -> Any:
        assert self.before is not None
        parts = [(place or "").rpartition(", element ") for place in places]
        rows = self.before.indexes([row for row, _, _ in parts], int(self.taken[-1]) + 1)
        elements = [int(number) - 1 if number.isdecimal() else 0 for _, _, number in parts]
        own = np.where(rows < 0, -1, self.taken.searchsorted(rows) + elements)
        return super().indexes([f"{self.label} {position}" for position in own], count)


def _exploded(scan: Scan, name: str) -> Scan:
    element = Type.of(scan.schema.field(name).type.value_field)
    schema = types.schema_of({**types.types_of(scan.schema), name: element})
    return scan.through(partial(_explode, name, schema), schema)


def _explode(name: str, schema: pa.Schema, batch: Batch) -> Batch:
    lists = batch.data[name]
    sizes = pc.fill_null(pc.list_value_length(lists).cast(pa.int64()), arrays.scalar(0))
    lengths = np.asarray(np.from_dlpack(sizes), np.int64) if len(batch) else np.zeros(0, np.int64)
    rows = np.repeat(np.arange(len(batch)), np.maximum(lengths, 1))
    is_empty = lengths[rows] == 0
    slots = arrays.nulled(arrays.from_numpy(np.cumsum(~is_empty) - 1), arrays.from_numpy(is_empty))
    taken = arrays.from_numpy(rows)
    columns = [
        lists.flatten().take(slots) if column == name else batch.data[column].take(taken)
        for column in schema.names
    ]
    kept = batch.origin.kept
    spellings = {
        column: (text if kept is None else text.filter(kept)).take(taken)
        for column, text in batch.spellings.items()
        if column != name
    }
    old = batch.origin
    # Without the source's row, which would bring the other elements again with a rejected one.
    origin = _Repeated(old.label, 0, old.progress, before=replace(old, original=None), taken=rows)
    return Batch(pa.RecordBatch.from_arrays(columns, schema=schema), origin, spellings)
