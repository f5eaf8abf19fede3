"""UUIDs between their text, which is how tables carry them, and their 16 bytes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.table import arrays

PATTERN = "-".join(f"[0-9a-f]{{{count}}}" for count in (8, 4, 4, 4, 12))
_LENGTH = 36
_BYTES = pa.binary(16)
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
    digits = np.frombuffer(data.hex().encode(), np.uint8).reshape(count, 32)
    dashed = np.full((count, _LENGTH), ord("-"), np.uint8)
    for group, (start, end) in enumerate([(0, 8), (8, 12), (12, 16), (16, 20), (20, 32)]):
        dashed[:, start + group : end + group] = digits[:, start:end]
    offsets = np.arange(count + 1, dtype=np.int32) * _LENGTH
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(dashed.reshape(-1))]
    return arrays.nulled(pa.Array.from_buffers(pa.string(), count, buffers), array.is_null())


def to_bytes(text: pa.Array) -> pa.Array:
    filled = pc.fill_null(text, arrays.scalar("0" * 32))
    data = bytes.fromhex(arrays.text_bytes(filled).to_pybytes().replace(b"-", b"").decode())
    if len(data) != 16 * len(text):
        raise ValueError("is not a UUID")
    packed = pa.Array.from_buffers(_BYTES, len(text), [None, pa.py_buffer(data)])
    return arrays.nulled(packed, text.is_null())
