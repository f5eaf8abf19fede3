"""Which type holds all the numbers of a column."""

from __future__ import annotations

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from headrace.table import types
from headrace.table.types import Type

# Prices and rates stop before this; more digits after the point come from printing a double.
_MOST_DECIMAL_PLACES = 9


@dataclass(frozen=True)
class Numbers:
    """The numbers of a column, summed up."""

    whole: int = 0
    scale: int = 0
    beyond_int64: bool = False
    floats: bool = False
    """Some have an exponent, are NaN or infinite, or came as floats."""
    beyond_double: bool = False
    padded: bool = False
    """Some fractions end in a zero, which a printed double never does."""
    quantities: bool = False
    """The source says that they are numbers, so a long one is no code."""
    exact: bool = False
    """The source says that they are decimals."""

    @staticmethod
    def of_integers(integers: pa.Array) -> Numbers:
        largest = max(map(abs, pc.min_max(integers).as_py().values()))
        return Numbers(len(str(largest)), beyond_double=largest > 2**53)

    def __or__(self, other: Numbers) -> Numbers:
        return Numbers(*map(max, vars(self).values(), vars(other).values()))

    @property
    def type(self) -> Type:
        if not (self.scale or self.floats or self.exact):
            if not self.beyond_int64:
                return types.INTEGER
            if not self.quantities:
                return types.TEXT
        printed = self.floats or (self.scale > _MOST_DECIMAL_PLACES and not self.padded)
        if printed and not (self.beyond_double or self.exact):
            return types.DOUBLE
        return types.NUMERIC if self.floats else types.roomy_decimal(self.whole, self.scale)
