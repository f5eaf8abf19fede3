"""Small tools over Arrow arrays that the rest of the package shares."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc


def strings(values: Sequence[Any]) -> pa.Array:
    """Like `pa.array`, which would spend 0.3 s importing pandas wherever that is installed.

    >>> strings(["é", None, ""]).to_pylist()
    ['é', None, '']
    """
    try:
        whole = "".join(values)
    except TypeError:
        filled = ["" if value is None else value for value in values]
        return nulled(strings(filled), from_numpy(np.array([value is None for value in values])))
    lengths = map(len, values if whole.isascii() else map(str.encode, values))
    offsets = np.fromiter(chain([0], lengths), np.int64, len(values) + 1).cumsum()
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(whole.encode())]
    return pa.Array.from_buffers(pa.large_string(), len(values), buffers).cast(pa.string())


@lru_cache(maxsize=1024)
def scalar(value: str | int) -> pa.Scalar:
    """Like `pa.scalar`, without the import of pandas."""
    text = strings([str(value)])
    return text[0] if isinstance(value, str) else text.cast(pa.int64())[0]


def from_numpy(values: npt.NDArray[Any], valid: Any = None) -> pa.Array:
    """It is null where `valid` is false."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    buffers = [None if valid is None else from_numpy(valid).buffers()[1], pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def to_numpy(array: pa.Array) -> Any:
    """Of numbers without nulls. Arrow's own method would import pandas."""
    return np.from_dlpack(array)


def joined(*parts: pa.Array | str) -> pa.Array:
    """Concatenate text, row by row. A null in any part gives null."""
    arguments = [scalar(part) if isinstance(part, str) else part for part in parts]
    return pc.binary_join_element_wise(*arguments, scalar(""))


def text_bytes(text: pa.Array) -> pa.Buffer:
    """The values of a string array, end to end, without a copy."""
    if not len(text):
        return pa.py_buffer(b"")
    bounds = offsets_of(text)
    return text.buffers()[2][int(bounds[0]) : int(bounds[-1])]


def offsets_of(text: pa.Array) -> Any:
    if not len(text):
        return np.zeros(1, np.int32)
    return np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, text.offset * 4)


def layout(text: pa.Array) -> tuple[Any, Any]:
    """For NumPy: `text_bytes`, and the offsets of the values in them. A null may have bytes too."""
    offsets = offsets_of(text)
    return np.frombuffer(text_bytes(text), np.uint8), np.subtract(
        offsets, offsets[0], dtype=np.intp
    )


def contains_any(text: pa.Array, characters: bytes) -> bool:
    """A test of the whole array that is many times faster than a match on each value."""
    data = text_bytes(text).to_pybytes()
    return any(character in data for character in characters)


def may_hold_blanks(text: pa.Array) -> bool:
    offsets = offsets_of(text)
    return bool((offsets[1:] == offsets[:-1]).any())


def matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, f"^(?:{pattern})$")


def every(mask: pa.Array) -> bool:
    """Whether no value is false. Nulls do not count."""
    return bool(mask.false_count == 0)


def some(mask: pa.Array) -> bool:
    return bool(mask.true_count)


def nulled(array: pa.Array, mask: pa.Array) -> pa.Array:
    return pc.if_else(mask, pa.nulls(1, array.type)[0], array) if some(mask) else array


def patched(text: pa.Array, mask: pa.Array, change: Callable[[str], str]) -> pa.Array:
    """Change the values under `mask` in Python, which is meant for the few odd ones."""
    if not some(mask):
        return text
    odd = text.filter(mask).dictionary_encode()
    changed = strings([change(value) for value in odd.dictionary.to_pylist()])
    return pc.replace_with_mask(text, mask, changed.take(odd.indices))


def relisted(lists: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """The same lists (or maps) with `change` applied to all their elements at once."""
    if pa.types.is_map(lists.type):
        lists = lists.view(pa.list_(lists.type.field(0)))
    lengths = pc.fill_null(pc.list_value_length(lists).cast(pa.int64()), scalar(0))
    offsets = pa.concat_arrays([from_numpy(np.zeros(1, np.int64)), pc.cumulative_sum(lengths)])
    return pa.ListArray.from_arrays(
        offsets.cast(pa.int32()), change(lists.flatten()), mask=lists.is_null()
    )


def first_failure(count: int, attempt: Callable[[int, int], object], error: type[Exception]) -> int:
    """Find by bisection the first of `count` rows for which `attempt(start, length)` raises."""
    start = 0
    while count > 1:
        half = count // 2
        try:
            attempt(start, half)
        except error:
            count = half
        else:
            start, count = start + half, count - half
    return start
