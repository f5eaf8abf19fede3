"""Dates and timestamps as Python values, many times faster than by `to_pylist`."""

from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.table import arrays
from headrace.table.render import check_years

# MessagePack's array and its timestamp, which msgspec decodes in UTC. NumPy knows no zones.
_ARRAY_MARK, _TIMESTAMP_MARK = b"\xdd", b"\xc7\x0c\xff"
_TIMESTAMP = np.dtype([("mark", "S3"), ("nanoseconds", ">u4"), ("seconds", ">i8")])


def moments(array: pa.Array) -> list[Any]:
    """Those with a zone are in UTC. Raises `ValueError` for one that Python has no room for."""
    if pa.types.is_date(check_years(array).type):
        values: list[Any] = _ticks(array.view(pa.int32())).astype("datetime64[D]").tolist()
    else:
        ticks = _ticks(array.cast(pa.timestamp("us", array.type.tz)))
        values = _in_utc(ticks) if array.type.tz else ticks.astype("datetime64[us]").tolist()
    for index in pc.indices_nonzero(array.is_null()).to_pylist() if array.null_count else ():
        values[index] = None
    return values


def _ticks(array: pa.Array) -> Any:
    filled = pc.fill_null(array.cast(pa.int64()), arrays.scalar(0))
    return np.from_dlpack(filled) if len(filled) else np.zeros(0, np.int64)


def _in_utc(microseconds: Any) -> Any:
    packed = np.empty(len(microseconds), _TIMESTAMP)
    packed["seconds"], rest = np.divmod(microseconds, 10**6)
    packed["mark"], packed["nanoseconds"] = _TIMESTAMP_MARK, rest * 1000
    return msgspec.msgpack.decode(_ARRAY_MARK + len(packed).to_bytes(4) + packed.tobytes())
