"""Cuts the usual records, flat and all of the same keys, into columns, with no Python per value."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from headrace.table import arrays

_SPACE = ord(" ")
_NESTED = re.compile(rb'": ?[\[{]')
_decode_elements = msgspec.json.Decoder(list[msgspec.Raw]).decode


def flat_columns(objects: Sequence[bytes], keys: Sequence[str]) -> list[tuple[bytes, Any]] | None:
    """For each key: its values end to end, each followed by NUL, and their offsets.

    None unless each record is exactly its keys, in order, with one plain value after each.
    """
    if _NESTED.search(objects[0]):  # which spares such records a pass in vain
        return None
    data = b"[%s]" % b",\n".join(objects)
    values = np.frombuffer(data, np.uint8)
    lengths = np.fromiter(map(len, objects), np.int32, len(objects))
    ends = np.cumsum(lengths + 2) - 2  # those of the closing braces
    separators = _separators(values, ends)
    if separators is None or len(separators) != len(objects) * (len(keys) - 1):
        return None
    gap = b" " * (data[data.find(b'":') + 2] == _SPACE)
    labels = [b"%s%s:%s" % (b"," + gap, msgspec.json.encode(key), gap) for key in keys]
    labels[0] = b"{" + labels[0][1 + len(gap) :]
    starts = np.column_stack([ends - lengths + 1, separators.reshape(len(objects), -1)])
    firsts = starts + [len(label) for label in labels]
    stops = np.column_stack([starts[:, 1:], ends])
    if (firsts >= stops).any() or (values[ends] != ord("}")).any():
        return None
    edges = values[firsts]
    if ((edges | 0x20) == ord("{")).any() or min(edges.min(), values[stops - 1].min()) <= _SPACE:
        return None
    if _cut(values, starts.ravel(), firsts.ravel())[0] != b"".join(labels) * len(objects):
        return None
    if len(_decode_elements(data)) != len(objects):  # raises unless it is all JSON
        return None
    ended = values.copy()
    ended[stops] = 0
    return [_cut(ended, firsts[:, n], stops[:, n] + 1) for n in range(len(keys))]


def _separators(values: Any, ends: Any) -> Any:
    """The commas before a quote. None if other spacing could hide one of them."""
    is_comma = values == ord(",")
    is_comma[ends + 1] = False
    commas = np.flatnonzero(is_comma)
    following = values.take(commas + 1 + (values.take(commas + 1) == _SPACE))
    return None if (following <= _SPACE).any() else commas[following == ord('"')]


def _cut(values: Any, starts: Any, stops: Any) -> tuple[bytes, Any]:
    bounds = np.column_stack([starts, stops]).astype(np.int32).ravel()
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(values)]
    with_gaps = pa.Array.from_buffers(pa.binary(), len(bounds) - 1, buffers)
    parts = with_gaps.take(arrays.from_numpy(np.arange(0, len(bounds), 2)))
    offsets = np.frombuffer(parts.buffers()[1], np.int32, len(parts) + 1)
    return arrays.text_bytes(parts).to_pybytes(), offsets
