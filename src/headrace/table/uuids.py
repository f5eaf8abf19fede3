"""UUIDs between their text, which is how tables carry them, and their 16 bytes."""

from binascii import hexlify, unhexlify
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.table import arrays

PATTERN = "-".join(f"[0-9a-f]{{{count}}}" for count in (8, 4, 4, 4, 12))
_LENGTH = 36
_BYTES = pa.binary(16)
# The digits as whole numbers, which are copied several times faster than runs of bytes.
_GROUPS: Any = {"names": list("abcdef"), "formats": ["u8", "u4", "u4", "u4", "u4", "u8"]}
_PLAIN, _DASHED = np.dtype(_GROUPS), np.dtype(_GROUPS | {"offsets": [0, 9, 14, 19, 24, 28]})
_FORM = b"-".join(b"0" * count for count in (8, 4, 4, 4, 12))
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789abcdef", b"0" * 15)


def are_canonical(text: pa.Array) -> bool:
    """Whether all match `PATTERN`, in a fifth of the time that matching takes."""
    forms = arrays.text_bytes(text).to_pybytes().translate(_DIGITS_AS_ZERO)
    fit = pc.equal(pc.binary_length(text), arrays.scalar(_LENGTH))
    return arrays.every(fit) and forms == _FORM * fit.true_count


def to_text(array: pa.Array) -> pa.Array:
    count = len(array)
    data = memoryview(array.buffers()[1] or b"")[array.offset * 16 : (array.offset + count) * 16]
    dashed = np.full(count * _LENGTH, ord("-"), np.uint8)
    _copy_groups(np.frombuffer(hexlify(data), _PLAIN), dashed.view(_DASHED))
    offsets = np.arange(count + 1, dtype=np.int32) * _LENGTH
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(dashed)]
    return arrays.nulled(pa.Array.from_buffers(pa.string(), count, buffers), array.is_null())


def to_bytes(text: pa.Array) -> pa.Array:
    filled = pc.fill_null(text, arrays.scalar(_FORM.decode()))
    data, offsets = arrays.layout(filled)
    if (np.diff(offsets) == _LENGTH).all() and np.count_nonzero(data == ord("-")) == 4 * len(text):
        digits = np.empty(len(text), _PLAIN)
        _copy_groups(data.view(_DASHED), digits)
    else:  # as SQLite may hold them
        digits, offsets = arrays.layout(pc.replace_substring(filled, "-", ""))
        if (np.diff(offsets) != _PLAIN.itemsize).any():
            raise ValueError("is not a UUID")
    buffers = [None, pa.py_buffer(unhexlify(digits.tobytes()))]
    return arrays.nulled(pa.Array.from_buffers(_BYTES, len(text), buffers), text.is_null())


def _copy_groups(source: Any, target: Any) -> None:
    for name in _GROUPS["names"]:
        target[name] = source[name]
