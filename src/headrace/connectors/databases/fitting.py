"""Fits batches to a table's columns: converts each value exactly, or widens, or names the row."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from headrace.connectors.databases.dialect import ROW_NUMBER, Bulk, Database
from headrace.connectors.databases.tables import Column
from headrace.connectors.matching import refuse_codes, refuse_nulls
from headrace.flow.errors import DataError
from headrace.table import arrays, types
from headrace.table.batch import BadRows, Batch, checked
from headrace.table.refusing import refuse
from headrace.table.types import Type


@dataclass(frozen=True)
class Feed:
    """One column of the input, and the column of the table that it goes into."""

    source: str
    type: Type
    column: Column
    is_key: bool
    may_widen: bool
    keeps_text: bool = False
    """For a replica, where text must stay text even if it reads as a number, or as nothing."""


@dataclass(frozen=True, eq=False)
class Shape:
    """The table's columns for a stretch of the load. Widening one starts a new stretch."""

    feeds: Sequence[Feed]
    carriers: Sequence[Type]
    bulk: Bulk


@dataclass(frozen=True)
class Fitted:
    shape: Shape
    message: Any
    batch: Batch
    first: int
    """The number of the rows that were numbered before it."""


class Fitter:
    def __init__(self, database: Database, feeds: Sequence[Feed], numbered: bool) -> None:
        self._database, self._numbered = database, numbered
        self.shape = self._shaped(feeds)

    def fit(self, batch: Batch, first: int) -> Fitted:
        encoded: list[Any] = []
        while len(encoded) < len(self.shape.feeds):
            try:
                encoded.append(_encode(batch, self.shape, len(encoded)))
            except MisfitError:
                wider = self._widened(batch, len(encoded))
                if wider is None:
                    raise
                # From the first column again, since the new shape may take another bulk path.
                self.shape, encoded = wider, []
        return self._packed(self.shape, encoded, batch, first)

    def only(self, fitted: Fitted, kept: pa.Array) -> Fitted:
        """Some of its rows, in the shape that they had. Any thread may ask for that."""
        shape, batch = fitted.shape, fitted.batch.filter(kept)
        if batch is fitted.batch:
            return fitted
        encoded = [_encode(batch, shape, index) for index in range(len(shape.feeds))]
        return self._packed(shape, encoded, batch, fitted.first)

    def _packed(self, shape: Shape, encoded: list[Any], batch: Batch, first: int) -> Fitted:
        if self._numbered:
            numbers = arrays.from_numpy(np.arange(len(batch)) + (first + 1))
            encoded.append(shape.bulk.encoders[-1](numbers))
        return Fitted(shape, shape.bulk.pack(encoded), batch, first)

    def _shaped(self, feeds: Sequence[Feed]) -> Shape:
        columns = [feed.column for feed in feeds]
        carriers = [self._database.carrier(feed.column, feed.type) for feed in feeds]
        if self._numbered:
            columns.append(self._database.column_for(ROW_NUMBER, types.INTEGER))
            carriers.append(types.INTEGER)
        return Shape(feeds, carriers, self._database.bulk(columns, carriers))

    def _widened(self, batch: Batch, index: int) -> Shape | None:
        feeds = self.shape.feeds
        feed = feeds[index]
        for column in self._database.widenings(feed.column, feed.type) if feed.may_widen else ():
            wider = replace(feed.column, declared=column.declared, type=column.type)
            shape = self._shaped([*feeds[:index], replace(feed, column=wider), *feeds[index + 1 :]])
            with suppress(MisfitError):
                _encode(batch, shape, index)
                return shape
        return None


class MisfitError(BadRows):
    """A value that its column's type cannot hold."""


def _misfit(column: Column, error: DataError) -> DataError:
    advice = "" if ". " in error.reason else ". Correct the value, or change the column's type"
    reason = f"does not fit {column.declared}: it {error.reason}{advice}"
    return DataError(reason, error.place, error.column, error.value)


def _encode(batch: Batch, shape: Shape, index: int) -> Any:
    feed, carrier = shape.feeds[index], shape.carriers[index]
    try:
        if feed.keeps_text and feed.type.is_text and carrier.bare != feed.type.bare:
            batch.checked(feed.source, _refuse_text)
        if feed.may_widen and feed.type.is_text and carrier.is_number:
            batch.checked(feed.source, refuse_codes)
        values = batch.converted(feed.source, feed.type, carrier)
        encoded = checked(shape.bulk.encoders[index], values, feed.source, batch.origin)
    except DataError as error:
        raise MisfitError.of(error, partial(_misfit, feed.column)) from None
    if feed.is_key or feed.column.required:
        why = "it is part of the key" if feed.is_key else "the column is NOT NULL"
        refuse_nulls(values, feed.source, batch.origin, why)
    return encoded


def _refuse_text(text: pa.Array) -> None:
    refuse(text.is_valid(), "is text")
