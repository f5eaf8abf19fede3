"""Sets of offsets in a text, 64 to a word, so that their number costs nothing."""

from typing import Any

import numpy as np
import pyarrow as pa

from headrace.table import arrays


def none(length: int) -> Any:
    """There is room for at least one offset beyond a text of that length."""
    return np.zeros(length // 64 + 1, "<u8")


def where(mask: Any) -> Any:
    words, packed = none(len(mask)), np.packbits(mask, bitorder="little")
    words.view(np.uint8)[: len(packed)] = packed
    return words


def offsets(words: Any) -> Any:
    return np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little").view(bool))


def without(values: Any, words: Any) -> Any:
    kept = pa.Array.from_buffers(pa.bool_(), len(values), [None, pa.py_buffer(~words)])
    return arrays.to_numpy(arrays.from_numpy(values).filter(kept))


def after_odd_count(words: Any) -> Any:
    """The offsets before which an odd number of the given ones lie."""
    odd = words.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        odd ^= odd << shift
    odd[1:] ^= -np.bitwise_xor.accumulate(odd[:-1] >> 63)
    return odd ^ words


def after(words: Any) -> Any:
    """The offsets just after the given ones."""
    moved = words << 1
    moved[1:] |= words[:-1] >> 63
    return moved


def at(words: Any, offsets: Any) -> Any:
    return (words.view(np.uint8)[offsets >> 3] >> (offsets & 7)) & 1 == 1
