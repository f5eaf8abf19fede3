"""Batches and facts as bytes. Reading them runs no code, whoever has written to the area."""

import io
import pickle
import sys
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from enum import Enum
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa

from headrace.flow.errors import HeadraceError
from headrace.table.batch import Origin
from headrace.table.notation import Notation

_TABLE = "headrace.table."


def encode(value: Any, write: Callable[[Any], object]) -> None:
    """Large buffers are handed on as they are."""
    _Pickler(SimpleNamespace(write=write), pickle.HIGHEST_PROTOCOL).dump(value)


def encoded(value: Any) -> bytes:
    encode(value, (file := io.BytesIO()).write)
    return file.getvalue()


def decoded(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data)).load()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # In Arrow's own form, since pickling a slice would take all that it was cut from.
        if isinstance(value, pa.RecordBatch):
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), value.schema) as stream:
                stream.write_batch(value)
            return _batch, (pickle.PickleBuffer(memoryview(sink.getvalue()).toreadonly()),)
        if isinstance(value, pa.Array):
            return _array, (pa.record_batch([value], [""]),)
        if isinstance(value, pa.DataType):
            return _type, (pa.schema([("", value)]).serialize().to_pybytes(),)
        if isinstance(value, np.ndarray):
            return _numbers, (value.dtype.str, value.tobytes())
        if isinstance(value, np.generic):
            return _same, (value.item(),)
        if is_dataclass(value) and not isinstance(value, type):
            return _made, (type(value), {f.name: getattr(value, f.name) for f in fields(value)})
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        home = import_module(module) if module.startswith(_TABLE) else sys.modules.get(module)
        found = getattr(home, name, None)
        if found in (_batch, _array, _type, _numbers, _same, _made) or _is_plain_data(found):
            return found
        raise HeadraceError(f"a staged part is damaged: it names {module}.{name}")


def _is_plain_data(kind: Any) -> bool:
    if not isinstance(kind, type):
        return False
    is_plain = is_dataclass(kind) or issubclass(kind, tuple | Enum)
    return issubclass(kind, Origin | Notation) or (is_plain and kind.__module__.startswith(_TABLE))


def _batch(stream: bytes) -> pa.RecordBatch:
    return pa.ipc.open_stream(stream).read_next_batch()


def _array(batch: pa.RecordBatch) -> pa.Array:
    return batch.column(0)


def _type(schema: bytes) -> pa.DataType:
    return pa.ipc.read_schema(pa.py_buffer(schema))[0].type


def _numbers(kind: str, data: bytes) -> Any:
    return np.frombuffer(data, kind)


def _same(value: Any) -> Any:
    return value


def _made(kind: type, values: dict[str, Any]) -> Any:
    return kind(**values)
