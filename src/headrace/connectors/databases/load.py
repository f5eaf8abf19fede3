"""A load into a database table, in one transaction.

Rows go straight into the table where they can. With a key, or when other tables point to the
rows that are being replaced, they go through a staging table.
"""

from bisect import bisect_right
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import groupby
from typing import Any

from headrace.connectors.contract import Load, Loaded, Mode, WriteOptions
from headrace.connectors.databases.dialect import (
    Column,
    Database,
    RefusedError,
    TableName,
    definitions,
)
from headrace.connectors.databases.evolution import evolve, plan_feeds
from headrace.connectors.databases.fitting import ROW_NUMBER, Feed, Fitted, Fitter
from headrace.connectors.databases.merging import Merge
from headrace.connectors.databases.state import STATE_TABLE, State
from headrace.connectors.matching import key_columns
from headrace.flow.context import Context
from headrace.flow.errors import DataError, HeadraceError, UsageError
from headrace.flow.names import UnknownNameError
from headrace.table.batch import Origin
from headrace.table.plan import RawRows, Scan
from headrace.table.threads import prefetched


class DatabaseLoad(Load):
    def __init__(
        self, database: Database, table: str, name: str, options: WriteOptions, context: Context
    ) -> None:
        self.name = name
        self._database, self._options, self._context = database, options, context
        self._table = database.lock(table)
        self._target = database.describe(self._table)
        self._state = State(database, self._table)
        self.blocked_by = database.holds(self._table)
        # An append does not ask, so that a role that may only insert can do it.
        asks = self._target is not None and options.mode is not Mode.APPEND
        self._held_rows = asks and bool(database.rows(f"SELECT 1 FROM {self._table.sql} LIMIT 1"))
        self._columns = {c.name: c for c in self._target.columns} if self._target else {}
        replaces = self._target is not None and options.mode is Mode.REPLACE
        self._references = self._target.references if self._target and replaces else ()
        self._staging: dict[str, Column] | None = None
        self._staged: list[Any] = []
        self._taken = 0
        self._firsts: list[int] = []
        self._origins: list[Origin] = []

    def holds_rows(self) -> bool:
        return self._held_rows

    def receipt(self) -> Loaded | None:
        return self._state.receipt(self._context.occasion, self.name)

    def prepare(self, scan: Scan) -> None:
        database, self._scan = self._database, scan
        if not scan.schema.names and self._target is None:
            raise HeadraceError(f"the input is empty, so {self.name} cannot be made from it")
        key = key_columns(self._wanted_key(), scan.schema.names)
        self._feeds: Sequence[Feed] = plan_feeds(
            database, self._target, scan.schema, key, self.name, self._context
        )
        self._key = self._key_in_table(key)
        if self._feeds and (self._key or self._references):
            self._staging = {feed.column.name: feed.column for feed in self._feeds}
            columns = [
                definitions([c]) + " NOT NULL" * (c.name in self._key)
                for c in self._staging.values()
            ]
            columns.append(f"{ROW_NUMBER} {database.counter}")
            database.rows(f"CREATE TEMP TABLE {database.staging.sql} ({', '.join(columns)})")
        else:
            self._shape_table()
            self._clear_if_replacing()
        self._fitter = Fitter(database, self._feeds, numbered=self._staging is not None)

    def stage(self, partitions: Sequence[Any]) -> None:
        fresh = [partition for partition in partitions if partition not in self._staged]
        self._staged += fresh
        relays = all(self._database.can_relay(feed.column, feed.type) for feed in self._feeds)
        if self._scan.relay and self._feeds and relays:
            for partition in fresh:
                self._relay(partition)
        else:
            self._send(fresh)

    def publish(self) -> Loaded:
        database, superseded, inserted = self._database, 0, self.received
        self._account_for(self.received - self._taken)
        if self._staging is not None:
            self._shape_table()
            superseded, inserted = self._merge()
        if self._target is None and self._key:
            database.add_key(self._table, self._key)
        if self._target is not None and self.received:
            database.advance_counters(self._table, [feed.column for feed in self._feeds])
        rows = self.received - superseded
        loaded = Loaded(target=self.name, rows=rows, updated=rows - inserted, superseded=superseded)
        if not self._state.keep_receipt(self._context.occasion, loaded):
            self._context.notice(
                f"{self.name}: this role may not write {STATE_TABLE}, so the load has no receipt "
                "and a retry of it would load again"
            )
        with self._context.uninterrupted():
            database.commit()
        return loaded

    def _wanted_key(self) -> Sequence[str]:
        if self._options.key or self._options.mode is not Mode.MERGE:
            return self._options.key
        if self._target is None or not self._target.key:
            raise UsageError(f"merging needs a key, and {self.name} has no primary key. Name one")
        return self._target.key

    def _key_in_table(self, key: Sequence[str]) -> list[str]:
        names = {feed.source: feed.column.name for feed in self._feeds}
        for computed in (name for name in key if name not in names):
            raise UsageError(f"column {computed!r} is computed in {self.name}, so it is no key")
        if self._options.mode is Mode.MERGE and self._held_rows:
            for new in (names[name] for name in key if names[name] not in self._columns):
                raise UnknownNameError("column", new, self._columns, self.name)
        return [names[name] for name in key]

    def _shape_table(self) -> None:
        columns = [feed.column for feed in self._feeds]
        if not self._columns:
            self._database.create(self._table, columns, self._key)
            self._columns = {column.name: column for column in columns}
        for change in evolve(self._database, self._table, self._columns, columns):
            if self._target is not None:
                self._context.notice(f"{self.name}: {change}")

    def _clear_if_replacing(self) -> None:
        if self._references:
            Merge(self._database, self._table, [], [], False).drop_absent(self._references)
        elif self._target is not None and self._options.mode is Mode.REPLACE:
            self._database.clear(self._table)

    def _send(self, partitions: Sequence[Any]) -> None:
        def fitted() -> Generator[Fitted, None, None]:
            with closing(self._scan.batches(partitions)) as batches:
                yield from (self._fitter.fit(batch) for batch in batches if len(batch))

        def messages(stretch: Iterator[Fitted]) -> Iterator[Any]:
            for item in stretch:
                self._note(item.rows, item.origin)
                yield item.message

        with closing(prefetched(fitted(), self._scan.interrupt)) as items:
            for shape, stretch in groupby(items, lambda item: item.shape):
                self._feeds = shape.feeds
                if self._staging is None:
                    self._shape_table()
                else:
                    columns = [feed.column for feed in self._feeds]
                    evolve(self._database, self._database.staging, self._staging, columns)
                with self._rows_named(self.received):
                    self._taken += shape.bulk.send(self._destination, messages(stretch))

    def _relay(self, partition: Any) -> None:
        def counted(chunks: Iterator[RawRows]) -> Generator[RawRows, None, None]:
            for chunk in chunks:
                if not self._firsts or self._firsts[-1] < start:
                    self._note(0, chunk.origin)
                self.received += chunk.rows
                yield chunk

        assert self._scan.relay
        start, columns = self.received, [feed.column for feed in self._feeds]
        chunks = self._scan.relay(partition, [feed.source for feed in self._feeds])
        with closing(chunks), self._rows_named(start):
            self._taken += self._database.relay(self._destination, columns, counted(chunks))

    @property
    def _destination(self) -> TableName:
        return self._table if self._staging is None else self._database.staging

    def _merge(self) -> tuple[int, int]:
        columns = [feed.column for feed in self._feeds]
        loaded = {column.name for column in columns}
        key, reset = self._key, []
        updates = self._options.mode is Mode.MERGE and self._target is not None
        if self._references:
            pointed_to = (r.columns for r in self._references if set(r.columns) <= loaded)
            key = list(next(pointed_to, key))
            reset = [c for n, c in self._columns.items() if n not in loaded and not c.computed]
            updates = bool(key)
        merge = Merge(self._database, self._table, columns, key, updates, reset)
        if updates:
            self._database.before_merge(self._table)
        superseded = merge.drop_superseded() if key else 0
        if self._references:
            merge.drop_absent(self._references)
        else:
            self._clear_if_replacing()
        with self._rows_named(0):
            inserted = merge.apply(self.received)
        if updates:
            return superseded, inserted
        self._account_for(self.received - superseded - inserted)
        return superseded, self.received - superseded

    def _account_for(self, missing: int) -> None:
        if missing and not (self._target and self._database.has_triggers(self._table)):
            raise HeadraceError(f"{self.name} did not take {missing:,} of the rows sent to it")
        if missing:
            self._context.notice(f"{self.name}: its triggers or rules diverted {missing:,} rows")

    def _note(self, rows: int, origin: Origin) -> None:
        self._firsts.append(self.received)
        self._origins.append(origin)
        self.received += rows

    @contextmanager
    def _rows_named(self, start: int) -> Iterator[None]:
        """Turn the database's number for a row that it refused into that row's place."""
        try:
            yield
        except RefusedError as error:
            place = None
            if error.row is not None and self._firsts:
                index = bisect_right(self._firsts, start + error.row) - 1
                place = self._origins[index].place(start + error.row - self._firsts[index])
            sources = {feed.column.name: feed.source for feed in self._feeds}
            column = sources.get(error.column or "", error.column)
            raise DataError(f"{self.name} refuses a row: {error}", place, column) from None
