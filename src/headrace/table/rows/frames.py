"""Whole batches and columns, for a function that asks for Arrow, Polars or pandas."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import pyarrow as pa

from headrace.flow.errors import HeadraceError, excerpt
from headrace.table import types
from headrace.table.batch import Batch
from headrace.table.foreign import adopted, adopted_schema
from headrace.table.rows.layout import Pieces
from headrace.table.rows.results import column_name, pieces_in
from headrace.table.rows.values import Piece

_FRAMES = {"RecordBatch", "Table", "DataFrame", "LazyFrame"}
_SERIES = {"Array", "ChunkedArray", "Series"}


def _library(hint: Any) -> str | None:
    library = hint.__module__.partition(".")[0] if isinstance(hint, type) else None
    return library if library in ("pyarrow", "polars", "pandas") else None


def is_frame(hint: Any) -> bool:
    return bool(_library(hint)) and hint.__name__ in _FRAMES


def is_series(hint: Any) -> bool:
    return bool(_library(hint)) and any(base.__name__ in _SERIES for base in hint.__mro__)


def as_asked(data: pa.RecordBatch | pa.Array, hint: Any) -> Any:
    match _library(hint), hint.__name__:
        case "pandas", _:
            # NumPy's types would turn integers into floats wherever there is a null.
            return data.to_pandas(types_mapper=import_module("pandas").ArrowDtype)
        case "polars", "Series":
            return hint(data)
        case "polars", _:
            frame = import_module("polars").DataFrame(data)
            return frame.lazy() if hint.__name__ == "LazyFrame" else frame
        case _, "Table":
            return pa.Table.from_batches([data])
        case _, "ChunkedArray":
            return pa.chunked_array([data])
    return data


def frame_pieces(frame: Any, given: Batch) -> Pieces:
    """A column that comes back as it was given keeps its type and its spelling."""
    if type(frame).__name__ == "LazyFrame":
        frame = frame.collect()
    if _library(type(frame)) == "pandas" and is_frame(type(frame)):
        for name in frame.columns:
            column_name(name)
        table = pa.Table.from_pandas(frame, preserve_index=any(frame.index.names))
    elif hasattr(frame, "__arrow_c_stream__"):
        table = pa.table(frame)
    else:
        raise HeadraceError(f"a function of batches must return one, and gave {excerpt(frame)}")
    before, pieces = pieces_in(given), {}
    for field, column in zip(adopted_schema(table.schema), table.columns, strict=True):
        array, old = _joined(column, field), before.get(field.name)
        is_same = old is not None and array.equals(old.values)
        # Arrow keeps a field's metadata through a change that makes it untrue.
        own = types.Type.of(adopted_schema(pa.schema([(field.name, column.type)]))[0])
        pieces[field.name] = old if old and is_same else Piece.typed(array, own)
    return pieces


def series_piece(series: Any, count: int) -> Piece:
    if hasattr(series, "__arrow_c_stream__") and _library(type(series)) != "pandas":
        column = pa.chunked_array(series)
    else:
        column = pa.chunked_array([pa.array(series)])
    if len(column) != count:
        raise HeadraceError(f"the function gave {len(column)} values for {count} rows")
    field = adopted_schema(pa.schema([("values", column.type)]))[0]
    return Piece.typed(_joined(column, field), types.Type.of(field))


def _joined(column: pa.ChunkedArray, field: pa.Field) -> pa.Array:
    chunks = [adopted(chunk, field.type) for chunk in column.chunks]
    return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks or [pa.nulls(0, field.type)])
