"""How a conversion of a whole array says which values it refuses, and how those are found."""

from collections.abc import Callable, Iterator, Sequence
from itertools import repeat

import pyarrow as pa
import pyarrow.compute as pc

from headrace.table import arrays

Change = Callable[[pa.Array], object]


class Refused(ValueError):
    """A `ValueError` that also tells which values are meant, and so spares a search for them."""

    def __init__(self, mask: pa.Array, reasons: str | Sequence[str]) -> None:
        """`reasons` is one for them all, or one for each."""
        super().__init__(reasons if isinstance(reasons, str) else reasons[0])
        self.mask, self._reasons = mask, reasons

    def by_index(self) -> Iterator[tuple[int, str]]:
        reasons = repeat(self._reasons) if isinstance(self._reasons, str) else self._reasons
        return zip(pc.indices_nonzero(self.mask).to_pylist(), reasons, strict=False)


def refuse(mask: pa.Array, reason: str) -> None:
    if arrays.some(mask):
        raise Refused(mask, reason)


def require(text: pa.Array, pattern: str, complaint: str) -> pa.Array:
    refuse(pc.invert(arrays.matches(text, pattern)), complaint)
    return text


def amended(text: pa.Array, mask: pa.Array, change: Callable[[str], str]) -> pa.Array:
    """Like `arrays.patched`, for a change that may refuse values."""
    reasons: dict[str, str] = {}

    def tried(value: str) -> str:
        try:
            return change(value)
        except ValueError as error:
            reasons[value] = str(error)
            return ""

    changed = arrays.patched(text, mask, tried)
    if reasons:
        refused = pc.is_in(text, arrays.strings(list(reasons)))
        raise Refused(refused, [reasons[value] for value in text.filter(refused).to_pylist()])
    return changed


def told_refusals(
    change: Change, values: pa.Array, error: ValueError | None
) -> tuple[dict[int, str], pa.Array | None]:
    """Go on from the `error` that `change` raised, for as long as it tells which values it means.

    Returns their reasons by index, and the other values if there are bad ones among those too.
    """
    found: dict[int, str] = {}
    while isinstance(error, Refused) and _is_about(error, change, values):
        found.update(error.by_index())
        values = arrays.nulled(values, pc.and_kleene(error.mask, error.mask.is_valid()))
        error = _refusal(change, values)
    return found, None if error is None else values


def searched_refusals(
    change: Change, values: pa.Array, first: int = 0
) -> Iterator[tuple[int, str]]:
    """By bisection, in order."""
    if (error := _refusal(change, values)) is None:
        return
    if half := len(values) // 2:
        yield from searched_refusals(change, values.slice(0, half), first)
        yield from searched_refusals(change, values.slice(half), first + half)
    elif len(values):
        yield first, str(error)


def _is_about(error: Refused, change: Change, values: pa.Array) -> bool:
    """A mask may be of the elements of lists, and as long as `values` by chance.

    Only a mask of the values themselves grows with one more null.
    """
    if len(error.mask) != len(values) or not arrays.some(pc.and_(error.mask, values.is_valid())):
        return False
    longer = _refusal(change, pa.concat_arrays([values, pa.nulls(1, values.type)]))
    return isinstance(longer, Refused) and len(longer.mask) == len(values) + 1


def _refusal(change: Change, values: pa.Array) -> ValueError | None:
    try:
        change(values)
    except ValueError as error:
        return error.with_traceback(None)
    return None
