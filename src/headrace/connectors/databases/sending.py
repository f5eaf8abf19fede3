"""Sends a scan's rows into one table, by the cheapest road, and remembers where each came from."""

from bisect import bisect_right
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import groupby
from typing import Any

from headrace.connectors.databases.dialect import Column, Database, RefusedError, TableName
from headrace.connectors.databases.fitting import Feed, Fitted, Fitter
from headrace.flow.errors import DataError
from headrace.table.batch import Origin
from headrace.table.plan import RawRows, Scan
from headrace.table.threads import prefetched


class Sender:
    def __init__(
        self,
        database: Database,
        scan: Scan,
        feeds: Sequence[Feed],
        table: TableName,
        name: str,
        reshape: Callable[[], object] = lambda: None,
    ) -> None:
        """`reshape` is called to give the table the `columns` that the next rows need."""
        self._database, self._scan, self._table, self._name = database, scan, table, name
        self._reshape = reshape
        self._fitter = Fitter(database, feeds, numbered=table == database.staging)
        self.feeds = feeds
        self.sent = self.taken = 0
        self._done: list[Any] = []
        self._firsts: list[int] = []
        self._origins: list[Origin] = []

    @property
    def columns(self) -> list[Column]:
        return [feed.column for feed in self.feeds]

    def send(self, partitions: Sequence[Any]) -> None:
        fresh = [partition for partition in partitions if partition not in self._done]
        self._done += fresh
        relays = (self._database.can_relay(feed.column, feed.type) for feed in self.feeds)
        if self._scan.relay and self.feeds and all(relays):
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
            place = None
            if error.row is not None and self._firsts:
                index = bisect_right(self._firsts, start + error.row) - 1
                place = self._origins[index].place(start + error.row - self._firsts[index])
            sources = {feed.column.name: feed.source for feed in self.feeds}
            column = sources.get(error.column or "", error.column)
            raise DataError(f"{self._name} refuses a row: {error}", place, column) from None

    def _convert(self, partitions: Sequence[Any]) -> None:
        def fitted() -> Generator[Fitted, None, None]:
            with closing(self._scan.batches(partitions)) as batches:
                yield from (self._fitter.fit(batch) for batch in batches if len(batch))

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
