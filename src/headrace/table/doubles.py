"""Tells by arithmetic that text is how a double prints, in a fifth of the time of printing it."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.table import arrays

# The powers that a double holds exactly.
_POWERS_OF_TEN = np.array([float(10**n) for n in range(23)])


def surely_shortest(text: pa.Array, doubles: pa.Array) -> Any:
    """For each number without an exponent: whether it is, beyond doubt, the shortest decimal that
    reads as its double, and of those the nearest. There may be no nulls.

    >>> text = pa.array(["0.30000000000000004", "0.30000000000000005", "0.10000000000000001"])
    >>> surely_shortest(text, text.cast(pa.float64())).tolist()
    [True, False, False]
    """
    data, offsets = arrays.layout(text)
    point = arrays.to_numpy(pc.find_substring(text, "."))
    scale, size = np.diff(offsets) - point - 1, np.abs(arrays.to_numpy(doubles))
    power = _POWERS_OF_TEN.take(scale, mode="clip")
    fits = (point >= 0) & (scale >= 2) & (scale < len(_POWERS_OF_TEN)) & (size < 1e17 / power)
    size = np.where(fits, size, 0)
    # From here the unit is the text's last place. The double is within 12 of those of the text, so
    # the last two digits are enough to tell how far.
    tens, ones = (data.take(offsets[1:] - n, mode="clip") - ord("0") for n in (2, 1))
    product, rest = _exact_product(size, power)
    whole = product.astype(np.int64)
    near = whole - (10 * tens + ones)
    error = (near - (near + 50) // 100 * 100) + (product - whole) + rest
    to_shorter = np.minimum(ones + error, 10 - ones - error)
    reach = np.ldexp(power, np.frexp(size)[1] - 54)  # half the way to the next double
    return fits & (ones > 0) & (np.abs(error) < 0.499) & (to_shorter > reach + 0.001)


def _exact_product(first: Any, second: Any) -> tuple[Any, Any]:
    """The rounded product and what it lacks, by Dekker's method."""
    (a, b), (c, d), product = _halves(first), _halves(second), first * second
    return product, a * c - product + a * d + b * c + b * d


def _halves(values: Any) -> tuple[Any, Any]:
    scaled = values * (2**27 + 1)
    upper = scaled - (scaled - values)
    return upper, values - upper
