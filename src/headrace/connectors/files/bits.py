"""Sets of offsets in a text, 64 to a word, so that their number costs nothing."""

from typing import Any

import numpy as np


def marking(data: bytes, characters: bytes, *, and_beyond: bool = False) -> Any:
    """Where any of the characters stand. There is room for at least one offset beyond the text."""
    values = np.frombuffer(data, np.uint8)
    words = np.zeros(len(data) // 64 + 1, "<u8")
    for character in characters:
        if character in data:
            packed = np.packbits(values == character, bitorder="little")
            words.view(np.uint8)[: len(packed)] |= packed
    if and_beyond:
        words[-1] |= np.uint64(1 << len(data) % 64)
    return words


def after_odd_count(words: Any) -> Any:
    """The offsets before which an odd number of the given ones lie."""
    odd = words.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        odd ^= odd << shift
    odd[1:] ^= -np.bitwise_xor.accumulate(odd[:-1] >> 63)
    return odd ^ words


def beside(words: Any) -> Any:
    """The offsets just before and just after the given ones."""
    near = (words << 1) | (words >> 1)
    near[1:] |= words[:-1] >> 63
    near[:-1] |= words[1:] << 63
    return near


def at(words: Any, offsets: Any) -> Any:
    return (words.view(np.uint8)[offsets >> 3] >> (offsets & 7)) & 1 == 1
