"""Arrow data from elsewhere, brought into the few layouts that tables use."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import pyarrow as pa

from headrace.flow.errors import HeadraceError
from headrace.flow.names import first_repeat
from headrace.table import arrays, types, uuids
from headrace.table.batch import Batch, Origin
from headrace.table.plan import Batches
from headrace.table.render import clock, render
from headrace.table.types import Type

_MOST_ROWS = 65_536
_SAME_VALUES = {
    pa.large_string(): pa.string(),
    pa.string_view(): pa.string(),
    pa.large_binary(): pa.binary(),
    pa.binary_view(): pa.binary(),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
}


def adopted_schema(schema: pa.Schema) -> pa.Schema:
    if repeated := first_repeat(schema.names):
        raise HeadraceError(f"two columns are named {repeated!r}. Give each a name of its own")
    return pa.schema([_adopted_field(field) for field in schema])


def numbered_batches(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, label: str, first: int = 1, total: int = 0
) -> Batches:
    """Arrow batches from elsewhere, as batches of a table."""
    for batch in batches:
        for start in range(0, len(batch), _MOST_ROWS):
            data = adopted_batch(batch.slice(start, _MOST_ROWS), schema)
            progress = min((first - 1 + len(data)) / total, 1) if total else None
            yield Batch(data, Origin(label, first, progress))
            first += len(data)


def adopted_batch(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    if batch.schema.equals(schema, check_metadata=True):
        return batch
    columns = [adopted(array, field.type) for array, field in zip(batch, schema, strict=True)]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def adopted(array: pa.Array, arrow: pa.DataType) -> pa.Array:
    """The array as `arrow`, which is what `adopted_schema` chose for it."""
    if isinstance(array.type, pa.UuidType):
        return uuids.to_text(array.storage)
    if isinstance(array, pa.ExtensionArray):
        return adopted(array.storage, arrow)
    if pa.types.is_dictionary(array.type):
        return adopted(
            array.cast(
                pa.dictionary(pa.int32(), _plain(array.type.value_type))
            ).dictionary_decode(),
            arrow,
        )
    if array.type.equals(arrow):
        return array
    if pa.types.is_interval(array.type):
        return _mapped(array, lambda v: f"{v.months} mons {v.days} days {clock(v.nanoseconds)}")
    if pa.types.is_decimal(array.type) and arrow == pa.string():
        return render(array)
    if pa.types.is_struct(arrow):
        children = [adopted(c, field.type) for c, field in zip(array.flatten(), arrow, strict=True)]
        return pa.StructArray.from_arrays(children, fields=list(arrow), mask=array.is_null())
    if pa.types.is_list(arrow):
        return arrays.relisted(array, lambda values: adopted(values, arrow.value_type)).cast(arrow)
    return array.cast(arrow)


def _plain(arrow: pa.DataType) -> pa.DataType:
    return _SAME_VALUES.get(arrow, arrow)


def _adopted_field(field: pa.Field) -> pa.Field:
    arrow = field.type
    if pa.types.is_dictionary(arrow):
        return _adopted_field(field.with_type(arrow.value_type))
    special = _as_text(arrow)
    if special:
        return replace(special, native=Type.of(field).native).field(field.name)
    if isinstance(arrow, pa.BaseExtensionType):
        return _adopted_field(field.with_type(arrow.storage_type))
    if pa.types.is_union(arrow) or pa.types.is_run_end_encoded(arrow):
        raise HeadraceError(f"column {field.name!r} has the type {arrow}, which is not supported")
    if pa.types.is_struct(arrow):
        arrow = pa.struct([_adopted_field(child) for child in arrow])
    elif pa.types.is_map(arrow):
        arrow = pa.map_(_plain(arrow.key_type), _plain(arrow.item_type))
    elif pa.types.is_nested(arrow):
        arrow = pa.list_(_adopted_field(arrow.value_field).with_name("item"))
    elif pa.types.is_decimal(arrow):
        arrow = types.decimal(arrow.precision, arrow.scale).arrow
    return Type.of(field.with_type(_plain(arrow))).field(field.name)


def _as_text(arrow: pa.DataType) -> Type | None:
    if isinstance(arrow, pa.UuidType):
        return types.UUID
    if isinstance(arrow, pa.JsonType):
        return types.JSON
    if pa.types.is_interval(arrow):
        return types.INTERVAL
    too_long = pa.types.is_decimal(arrow) and types.decimal(arrow.precision, arrow.scale).meaning
    return types.NUMERIC if too_long else None


def _mapped(array: pa.Array, spell: Callable[[Any], str]) -> pa.Array:
    return pa.array([v if v is None else spell(v) for v in array.to_pylist()], pa.string())
