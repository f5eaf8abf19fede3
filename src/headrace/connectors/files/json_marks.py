"""Finds the parts of many JSON objects or lists at once, with no Python for each value.

The text must be valid JSON values, end to end.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from headrace.connectors.files import bits
from headrace.table import arrays

_SPACE, _COLON = b" :"
_STEPS = bytes.maketrans(b"[{]},:", b"\1\1\xff\xff\0\0")
"""By how much each mark changes the depth, as a signed byte."""


class Spans(NamedTuple):
    """Stretches of a text, in order."""

    values: Any
    starts: Any
    stops: Any

    def only(self, which: Any) -> "Spans":
        return Spans(self.values, self.starts[which], self.stops[which])

    def cut(self, places: Any = None) -> pa.Array:
        """As text. `places` is true for each of them, and false where a null is to stand."""
        bounds = np.zeros(2 * len(self.starts) + 1, np.int32)
        bounds[:-1:2], bounds[1::2] = self.starts, self.stops
        # The last gap is never read. Arrow sizes its result by that end, so it is put early.
        bounds[-1] = min(bounds[0] + 2 * int((self.stops - self.starts).sum()), len(self.values))
        buffers = [None, pa.py_buffer(bounds), pa.py_buffer(self.values)]
        with_gaps = pa.Array.from_buffers(pa.string(), len(bounds) - 1, buffers)
        if places is None:
            indexes = arrays.from_numpy(np.arange(0, len(with_gaps), 2))
        else:
            indexes = arrays.from_numpy(2 * np.cumsum(places) - 2, valid=places)
        return with_gaps.take(indexes)


class Marks:
    """The brackets of the outermost values, and the commas and colons directly within them."""

    def __init__(self, data: Any) -> None:
        self._values = values = np.frombuffer(data, np.uint8)
        outside = ~bits.after_odd_count(_quotes(values))
        separators = (bits.where(values == ord(",")) | bits.where(values == _COLON)) & outside
        # Outside strings, only brackets have low bits as high as these.
        low = values & 0x1F
        brackets = bits.where(np.greater(low, 0x1A, out=low.view(bool))) & outside
        spaces = bits.where(values <= _SPACE) & outside
        self._offsets = bits.offsets(separators | brackets)
        self._marks = values.take(self._offsets)
        steps = self._marks.tobytes().translate(_STEPS)
        is_flat = b"\1\1" not in steps.translate(None, b"\0")
        self._is_spaced = bool(spaces.any())
        # Python's one space after each separator is stepped over. Any others are taken out.
        if self._is_spaced and (not is_flat or (spaces & ~bits.after(separators)).any()):
            Marks.__init__(self, bits.without(values, spaces))
        elif not is_flat:
            changes = np.frombuffer(steps, np.int8)
            own = np.flatnonzero(changes.cumsum(dtype=np.int32) + (changes < 0) == 1)
            self._offsets, self._marks = self._offsets.take(own), self._marks.take(own)

    def members(self) -> tuple[Spans, Spans, Any]:
        """Of objects: the keys, the values, and how many each object has."""
        colons = np.flatnonzero(self._marks == _COLON)
        return self._after(colons - 1), self._after(colons), self._counts(colons)

    def elements(self) -> tuple[Spans, Any]:
        """Of lists: the elements, and how many each list has."""
        firsts = np.flatnonzero(np.diff(self._offsets) > 1)
        return self._after(firsts), self._counts(firsts)

    def _after(self, marks: Any) -> Spans:
        starts = self._offsets.take(marks) + 1
        if self._is_spaced:
            starts += self._values.take(starts) <= _SPACE
        return Spans(self._values, starts, self._offsets[1:].take(marks))

    def _counts(self, marks: Any) -> Any:
        ends = np.flatnonzero(self._marks | 0x20 == ord("}"))
        return np.diff(marks.searchsorted(ends), prepend=0)


def _quotes(values: Any) -> Any:
    """Those that begin or end a string."""
    slashes = bits.where(values == ord("\\"))
    if (slashes & bits.after(slashes)).any():
        values = np.frombuffer(values.tobytes().replace(b"\\\\", b"__"), np.uint8)
        slashes = bits.where(values == ord("\\"))
    return bits.where(values == ord('"')) & ~bits.after(slashes)
