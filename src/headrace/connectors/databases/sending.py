"""Sends a scan's rows into one table, by the cheapest road, and remembers where each came from."""

from bisect import bisect_right
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import pyarrow as pa

from headrace.connectors.databases.dialect import ROW_NUMBER, Database, RefusedError
from headrace.connectors.databases.fitting import Feed, Fitted, Fitter
from headrace.connectors.databases.tables import Column, TableName
from headrace.flow.context import Context
from headrace.flow.errors import DataError
from headrace.table import types
from headrace.table.batch import BadRows, Batch, Origin
from headrace.table.plan import RawRows, Scan
from headrace.table.rejects import reject, sift_rows, sifted
from headrace.table.render import render
from headrace.table.spool import Spool
from headrace.table.threads import prefetched

Share = tuple[list[int], int, int, int]
"""What one part has sent: the number before each of its origins, its last, and its two counts."""


class Sender:
    def __init__(
        self,
        database: Database,
        scan: Scan,
        feeds: Sequence[Feed],
        table: TableName,
        name: str,
        context: Context,
        reshape: Callable[[], object] = lambda: None,
    ) -> None:
        """`reshape` is called to give the table the `columns` that the next rows need."""
        self._database, self._scan, self._table, self._name = database, scan, table, name
        self._reshape, self._context = reshape, context
        self._fitter = Fitter(database, feeds, numbered=table == database.staging)
        self._sources: dict[str | None, str] = {feed.column.name: feed.source for feed in feeds}
        self.feeds = feeds
        self.sent = self.taken = 0
        self.numbered = 0
        """The highest number of a row. Those that were refused on the way leave gaps."""
        self._done: list[Any] = []
        self._firsts: list[int] = []
        # Then an origin holds its source's rows, which must not stay in memory.
        self._rejects_later = context.rejects is not None and table == database.staging
        self.origins: Any = Spool() if self._rejects_later else []
        self._is_part = self._counts = False

    @property
    def columns(self) -> list[Column]:
        return [feed.column for feed in self.feeds]

    def number_from(self, number: int, *, is_new: bool) -> None:
        """For one part of a load, whose other parts go into the same table by other senders."""
        self.numbered, self._is_part = number, True
        self._counts = not is_new or any(feed.is_key for feed in self.feeds)
        if is_new:  # then nothing can refuse a row later
            self._rejects_later, self.origins = False, []

    @property
    def share(self) -> Share:
        return self._firsts, self.numbered, self.sent, self.taken

    def stand_for(self, shares: Sequence[Share], origins: Sequence[Origin]) -> None:
        """As if it had itself sent what those others have."""
        self.origins = origins
        for firsts, numbered, sent, taken in shares:
            self._firsts += firsts
            self.numbered = numbered
            self.sent, self.taken = self.sent + sent, self.taken + taken

    def send(self, partitions: Sequence[Any]) -> None:
        fresh = [partition for partition in partitions if partition not in self._done]
        self._done += fresh
        relays = (self._database.can_relay(feed.column, feed.type) for feed in self.feeds)
        if self._context.rejects is not None and self._database.has_savepoints:
            with closing(self._fitted(fresh)) as items:
                for item in items:
                    self._sift(item)
        elif self._context.rejects is None and self._scan.relay and self.feeds and all(relays):
            for partition in fresh:
                self._relay(partition)
        else:
            self._convert(fresh)

    @contextmanager
    def rows_named(self, start: int = 0) -> Iterator[None]:
        """Turn the database's number for a row that it refused into that row's place."""
        try:
            yield
        except RefusedError as error:
            if error.row is None or not self._firsts:
                raise self._explained(error, None) from None
            index = bisect_right(self._firsts, start + error.row) - 1
            place = self.origins[index].place(start + error.row - self._firsts[index])
            raise self._explained(error, place) from None

    def reject(self, errors: Sequence[RefusedError]) -> None:
        """Keep rows that the database refused after they were sent. They come in order."""
        for after, own in groupby(errors, lambda error: bisect_right(self._firsts, error.row or 0)):
            origin, first = self.origins[after - 1], self._firsts[after - 1]
            placed = (self._explained(one, origin.place((one.row or 0) - first)) for one in own)
            reject(placed, origin, self._context)

    def _explained(self, error: RefusedError, place: str | None) -> DataError:
        column = self._sources.get(error.column, error.column)
        return DataError(f"{self._name} refuses a row: {error}", place, column)

    def _fitted(self, partitions: Sequence[Any]) -> Generator[Fitted, None, None]:
        def fitted(first: int) -> Generator[Fitted, None, None]:
            with closing(self._scan.batches(partitions)) as batches:
                for batch in filter(len, batches):
                    item = sifted(partial(self._fitter.fit, first=first), self._context)(batch)
                    first += len(item.batch)
                    if len(item.batch):
                        yield item

        return prefetched(fitted(self.numbered), self._scan.interrupt)

    def _convert(self, partitions: Sequence[Any]) -> None:
        def messages(stretch: Iterator[Fitted]) -> Iterator[Any]:
            for item in stretch:
                self._note(item.batch.origin, item.first, len(item.batch))
                yield item.message

        with closing(self._fitted(partitions)) as items:
            for shape, stretch in groupby(items, lambda item: item.shape):
                self.feeds = shape.feeds
                self._reshape()
                with self.rows_named(self.numbered):
                    self.taken += shape.bulk.send(self._table, messages(stretch))

    def _sift(self, item: Fitted) -> None:
        """One batch, which can be sent again without the rows that were refused."""

        def attempt(is_trial: bool, kept: pa.Array) -> tuple[Batch, int]:
            fitted = self._fitter.only(item, kept)
            try:
                with self._database.undoable(undo=is_trial):
                    messages = [fitted.message] if len(fitted.batch) else []
                    return fitted.batch, fitted.shape.bulk.send(self._table, messages)
            except RefusedError as error:
                raise self._with_its_like(error, fitted) from None

        def rejected(errors: Mapping[int, DataError]) -> None:
            reject(errors.values(), item.batch.origin, self._context)

        self.feeds = item.shape.feeds
        self._reshape()
        for_good, trial = partial(attempt, False), partial(attempt, True)
        batch, taken = sift_rows(for_good, item.batch.origin, len(item.batch), rejected, trial)
        self._note(batch.origin, item.first, len(batch))
        self.taken += taken

    def _with_its_like(self, error: RefusedError, fitted: Fitted) -> DataError:
        """The refusal, or those of all the values that its column's type refuses."""
        batch, shape = fitted.batch, fitted.shape
        for feed, carrier in zip(shape.feeds, shape.carriers, strict=False):
            if feed.column.name == error.column:
                texts = render(batch.converted(feed.source, feed.type, carrier))
                distinct = texts.unique().drop_null().to_pylist()
                if reasons := self._database.refused_values(feed.column, distinct):
                    refusals = [
                        self._explained(RefusedError(why, n, error.column), batch.origin.place(n))
                        for n, why in enumerate(map(reasons.get, texts.to_pylist()))
                        if why
                    ]
                    return BadRows.among(refusals.copy)
        return self._explained(error, None if error.row is None else batch.origin.place(error.row))

    def _relay(self, partition: Any) -> None:
        def counted(pieces: Iterator[RawRows]) -> Generator[RawRows, None, None]:
            for number, piece in enumerate(pieces):
                self._note(None if number else piece.origin, self.numbered, piece.rows)
                yield piece

        assert self._scan.relay
        names, columns = [feed.source for feed in self.feeds], self.columns
        columns += [Column(ROW_NUMBER, "bigint", types.INTEGER)] * self._is_part
        # Where nothing asks for a row's own number, that of its part costs less.
        number = f"{self.numbered}::bigint" + " + row_number() OVER ()" * self._counts
        pieces = self._scan.relay(partition, names, [number] * self._is_part)
        with closing(pieces), self.rows_named(self.numbered):
            self.taken += self._database.relay(self._table, columns, counted(pieces))

    def _note(self, origin: Origin | None, first: int, rows: int) -> None:
        """With no origin, the rows go on from those before."""
        self.sent, self.numbered = self.sent + rows, first + rows
        if origin is not None:
            self._firsts.append(first)
            self.origins.append(origin if self._rejects_later else replace(origin, original=None))
