"""Sends a scan's rows into one table, by the cheapest road, and remembers where each came from."""

from bisect import bisect_right
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache, partial
from itertools import groupby
from typing import Any

from headrace.connectors.databases.dialect import Column, Database, RefusedError, TableName
from headrace.connectors.databases.fitting import Feed, Fitted, Fitter
from headrace.flow.context import Context
from headrace.flow.errors import DataError
from headrace.table.batch import Batch, Origin
from headrace.table.plan import RawRows, Scan
from headrace.table.rejects import reject, sift
from headrace.table.spool import Spool
from headrace.table.threads import prefetched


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
        self.feeds = feeds
        self.sent = self.taken = 0
        self._done: list[Any] = []
        self._firsts: list[int] = []
        # With rejects, an origin holds its source's rows, which must not stay in memory.
        self._origins: list[Origin] | Spool = [] if context.rejects is None else Spool()
        self._origin_at = lru_cache(1)(self._origins.__getitem__)

    @property
    def columns(self) -> list[Column]:
        return [feed.column for feed in self.feeds]

    def send(self, partitions: Sequence[Any]) -> None:
        fresh = [partition for partition in partitions if partition not in self._done]
        self._done += fresh
        relays = (self._database.can_relay(feed.column, feed.type) for feed in self.feeds)
        if self._context.rejects is not None:
            self._sift(fresh)
        elif self._scan.relay and self.feeds and all(relays):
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
            raise self._located(error, start)[0] from None

    def reject(self, errors: Sequence[RefusedError]) -> None:
        """Keep rows that the database refused after they were sent."""
        for error in errors:
            reject(*self._located(error, 0), self._context)

    @property
    def numbered(self) -> int:
        return self.sent

    def _located(self, error: RefusedError, start: int) -> tuple[DataError, Any]:
        if error.row is None or not self._firsts:
            return self._explained(error, None), None
        index = bisect_right(self._firsts, start + error.row) - 1
        origin = self._origin_at(index)
        return self._explained(error, origin.place(start + error.row - self._firsts[index])), origin

    def _explained(self, error: RefusedError, place: str | None) -> DataError:
        sources = {feed.column.name: feed.source for feed in self.feeds}
        column = sources.get(error.column or "", error.column)
        return DataError(f"{self._name} refuses a row: {error}", place, column)

    def _sift(self, partitions: Sequence[Any]) -> None:
        """A batch at a time, so that one can be sent again without the rows that were refused."""

        def attempt(batch: Batch, is_trial: bool, kept: Any) -> tuple[Fitted, int]:
            fitted = self._fitter.fit(batch.filter(kept), self.sent)
            self.feeds = fitted.shape.feeds
            self._reshape()
            try:
                with self._database.undoable(undo=is_trial):
                    return fitted, fitted.shape.bulk.send(
                        self._table, [fitted.message][: fitted.rows]
                    )
            except RefusedError as error:
                place = None if error.row is None else fitted.origin.place(error.row)
                raise self._explained(error, place) from None

        def rejected(origin: Origin, index: int, error: DataError) -> None:
            reject(error, origin, self._context)

        with closing(prefetched(self._scan.batches(partitions), self._scan.interrupt)) as batches:
            for batch in filter(len, batches):
                for_good, trial = (partial(attempt, batch, flag) for flag in (False, True))
                fitted, taken = sift(
                    for_good, batch.origin, len(batch), partial(rejected, batch.origin), trial
                )
                if fitted.rows:
                    self._note(fitted.origin)
                self.sent, self.taken = self.sent + fitted.rows, self.taken + taken

    def _convert(self, partitions: Sequence[Any]) -> None:
        def fitted() -> Generator[Fitted, None, None]:
            with closing(self._scan.batches(partitions)) as batches:
                first = self.sent
                for batch in filter(len, batches):
                    yield self._fitter.fit(batch, first)
                    first += len(batch)

        def messages(stretch: Iterator[Fitted]) -> Iterator[Any]:
            for item in stretch:
                self._note(item.origin)
                self.sent += item.rows
                yield item.message

        with closing(prefetched(fitted(), self._scan.interrupt)) as items:
            for shape, stretch in groupby(items, lambda item: item.shape):
                self.feeds = shape.feeds
                self._reshape()
                with self.rows_named(self.sent):
                    self.taken += shape.bulk.send(self._table, messages(stretch))

    def _relay(self, partition: Any) -> None:
        def counted(pieces: Iterator[RawRows]) -> Generator[RawRows, None, None]:
            for number, piece in enumerate(pieces):
                if not number:
                    self._note(piece.origin)
                self.sent += piece.rows
                yield piece

        assert self._scan.relay
        pieces = self._scan.relay(partition, [feed.source for feed in self.feeds])
        with closing(pieces), self.rows_named(self.sent):
            self.taken += self._database.relay(self._table, self.columns, counted(pieces))

    def _note(self, origin: Origin) -> None:
        self._firsts.append(self.sent)
        self._origins.append(origin)
