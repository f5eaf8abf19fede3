"""Rows of the binary protocol as Arrow arrays, a column of all the rows at a time."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pymysql.constants import FIELD_TYPE, FLAG

from headrace.connectors.databases.mysql.wire import Field, Rows
from headrace.table import arrays
from headrace.table.render import clock

DATES = (FIELD_TYPE.DATE, FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP)

_NUMBERS = {
    FIELD_TYPE.TINY: "i1",
    FIELD_TYPE.SHORT: "i2",
    FIELD_TYPE.YEAR: "i2",
    FIELD_TYPE.INT24: "i4",
    FIELD_TYPE.LONG: "i4",
    FIELD_TYPE.LONGLONG: "i8",
    FIELD_TYPE.FLOAT: "f4",
    FIELD_TYPE.DOUBLE: "f8",
}
_BITMAP = 5  # after the packet's header and the row's first byte
_UNUSED_BITS = 2
_LENGTH_BYTES = {252: 2, 253: 3, 254: 8}
_MICROSECONDS = 1_000_000


class Decoded(NamedTuple):
    values: pa.Array
    """Numbers, timestamps, durations, or else bytes."""
    unreal: pa.Array | None = None
    """The text of dates that are in no calendar, such as 0000-00-00. Their values are null."""


def number_type(field: Field) -> Any:
    """None unless the protocol gives the column as numbers."""
    kind = _NUMBERS.get(field.type_code)
    is_unsigned = field.flags & FLAG.UNSIGNED and field.type_code != FIELD_TYPE.YEAR
    return kind and np.dtype("<" + (kind.replace("i", "u") if is_unsigned else kind))


def decode(rows: Rows) -> list[Decoded]:
    cursor = _Cursor(rows)
    return [cursor.column(index, field) for index, field in enumerate(rows.fields)]


class _Cursor:
    """A place in each row, which moves on from column to column."""

    def __init__(self, rows: Rows) -> None:
        self._data = rows.data
        self._bitmaps = np.array(rows.starts) + _BITMAP
        self._at = self._bitmaps + (len(rows.fields) + _UNUSED_BITS + 7) // 8

    def column(self, index: int, field: Field) -> Decoded:
        byte, bit = divmod(index + _UNUSED_BITS, 8)
        present = self._read("u1", self._bitmaps + byte) & (1 << bit) == 0
        if kind := number_type(field):
            values = self._read(kind, self._at)
            self._at = self._at + present * kind.itemsize
            return Decoded(_array(values, present))
        starts, lengths = self._span(present)
        if field.type_code in DATES:
            return self._moments(starts, lengths, present, field.type_code == FIELD_TYPE.DATE)
        if field.type_code == FIELD_TYPE.TIME:
            return Decoded(_array(self._times(starts, lengths), present).view(pa.duration("us")))
        # Every second value of this array lies between two of ours.
        offsets = pa.py_buffer(np.stack([starts, self._at], 1).astype(np.int32))
        buffers = [None, offsets, pa.py_buffer(self._data)]
        spans = pa.Array.from_buffers(pa.binary(), 2 * len(starts) - 1, buffers)
        return Decoded(spans.take(_array(np.arange(0, len(spans), 2), present)))

    def _read(self, kind: Any, places: Any) -> Any:
        count = len(self._data) - np.dtype(kind).itemsize + 1
        return np.ndarray((count,), kind, self._data, strides=(1,))[places]

    def _span(self, present: Any) -> tuple[Any, Any]:
        """Move past values that begin with their length."""
        first = self._read("u1", self._at) * present
        starts, lengths = self._at + present, first.astype(np.int64)
        for mark, size in _LENGTH_BYTES.items() if first.max() >= min(_LENGTH_BYTES) else ():
            long = np.flatnonzero(first == mark)
            lengths[long] = self._read("<u8", starts[long]) & np.uint64(256**size - 1)
            starts[long] += size
        self._at = starts + lengths
        return starts, lengths

    def _moments(self, starts: Any, lengths: Any, present: Any, is_date: bool) -> Decoded:
        # The parts that are zero are left off the end.
        date = self._read("<u4", starts).astype(np.int64) * (lengths > 0)
        year, month, day = date & 0xFFFF, date >> 16 & 0xFF, date >> 24
        firsts, months = _first_days(), np.clip(year * 12 + month - 1, 0, 12 * 10_000 - 1)
        days = firsts[months] + day - 1
        is_real = (year > 0) & (month > 0) & (day > 0) & (days < firsts[months + 1])
        if is_date:
            values = _array(days.astype(np.int32), is_real).view(pa.date32())
        else:
            clock = self._clock(starts + 4, lengths - 4)
            moments = days * (86_400 * _MICROSECONDS) + clock
            values = _array(moments, is_real).view(pa.timestamp("us"))
        unreal = present & ~is_real
        if not unreal.any():
            return Decoded(values)
        texts = [
            f"{year[n]:04}-{month[n]:02}-{day[n]:02}" + ("" if is_date else _clock_text(clock[n]))
            for n in np.flatnonzero(unreal)
        ]
        return Decoded(values, arrays.strings(texts).take(_array(unreal.cumsum() - 1, unreal)))

    def _times(self, starts: Any, lengths: Any) -> Any:
        days = self._read("<u4", starts + 1).astype(np.int64) * (lengths > 0)
        size = days * (86_400 * _MICROSECONDS) + self._clock(starts + 5, lengths - 5)
        return np.where(self._read("u1", starts), -size, size)

    def _clock(self, starts: Any, lengths: Any) -> Any:
        """Hours, minutes, seconds and microseconds, as microseconds."""
        parts = self._read("<i8", starts) * (lengths > 0)
        seconds = (parts & 0xFF) * 3600 + (parts >> 8 & 0xFF) * 60 + (parts >> 16 & 0xFF)
        return seconds * _MICROSECONDS + (parts >> 24 & 0xFFFFFFFF) * (lengths > 3)


def _array(values: Any, present: Any) -> pa.Array:
    validity = None if present.all() else pa.py_buffer(np.packbits(present, bitorder="little"))
    buffers = [validity, pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


@cache
def _first_days() -> Any:
    """That of each month from the year 0, in days since 1970."""
    return np.arange("0000-01", "10000-02", dtype="datetime64[M]").astype("M8[D]").view(np.int64)


def _clock_text(microseconds: int) -> str:
    return f" {clock(int(microseconds) * 1000)}"
