"""One table of the source, in the snapshot, as it is to arrive."""

from __future__ import annotations

import hmac
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from hashlib import sha256
from typing import Any
from weakref import WeakKeyDictionary

import pyarrow as pa

from headrace.connectors.databases.reader import OvertakenError, Reader
from headrace.connectors.databases.tables import Column, Described, TableName, name_list
from headrace.connectors.replicas.replica import BLANK
from headrace.connectors.steps import read
from headrace.flow.context import Context
from headrace.flow.errors import StepError, UsageError
from headrace.flow.names import find
from headrace.flow.step import Step
from headrace.replication.settings import Settings, columns_matching
from headrace.table import types
from headrace.table.batch import Batch
from headrace.table.plan import Changed, Scan, Table, require_table

# What a user's step does cannot be read from it, so only the very same step counts as the same.
_TOKENS: WeakKeyDictionary[Step[Any, Any], bytes] = WeakKeyDictionary()


@dataclass(frozen=True)
class Side:
    """A table's rows that meet a condition, in a database that can select and hash them."""

    reader: Reader
    name: str
    sql: str
    condition: str = "1 = 1"
    streams: bool = True

    def select(self, columns: Sequence[str], condition: str = "1 = 1", more: str = "") -> Table:
        query = f"SELECT {name_list(columns)}{more and ', '}{more} {self.clauses(condition)}"
        return self.reader.select(query, self.name, streams=self.streams)

    def clauses(self, condition: str = "1 = 1") -> str:
        return f"FROM {self.sql} WHERE ({self.condition}) AND ({condition})"


class SourceTable:
    def __init__(
        self,
        reader: Reader,
        name: TableName,
        described: Described,
        settings: Settings,
        context: Context,
    ) -> None:
        self.name, self.described = name, described
        self._salt, self._context = settings.salt, context
        self.side = Side(
            reader, str(name), reader.source_sql(described), streams=not described.is_view
        )
        names, schema = [column.name for column in described.columns], reader.usual_schema
        excluded = columns_matching(settings.exclude_columns, name, names, schema)
        self.columns = {c.name: c for c in described.columns if c.name not in excluded}
        if not self.columns:
            raise UsageError("it has no column that is not excluded")
        self.hashed = columns_matching(settings.hash_columns, name, list(self.columns), schema)
        self.transform: Step[Any, Any] | None = settings.transform_of(name, schema)

    @property
    def is_blank(self) -> bool:
        return list(self.columns) == [BLANK]

    @cached_property
    def own_key(self) -> Sequence[str]:
        """Its primary key, or else a unique index on columns that cannot be null."""
        required = {name for name, column in self.columns.items() if column.required}
        unique = (
            i.columns for i in self.described.indexes if i.unique and set(i.columns) <= required
        )
        keys = [self.described.key, *unique]
        return next((list(key) for key in keys if key and set(key) <= set(self.columns)), [])

    @property
    def key(self) -> Sequence[str]:
        """The key of its rows as they arrive."""
        if self.transform is None:
            return self.own_key
        found = [find(name, self.names) for name in self.own_key]
        return [name for name in found if name] if all(found) else []

    @property
    def names(self) -> list[str]:
        return list(self.columns) if self.transform is None else self._transformed.schema.names

    @property
    def untouched(self) -> dict[str, Column]:
        """The columns that arrive as they are."""
        if self.transform is not None:
            return {}
        return {name: column for name, column in self.columns.items() if name not in self.hashed}

    @property
    def recipe(self) -> str:
        """Differs whenever the same source rows might arrive differently."""
        step = self.transform and (
            _TOKENS.setdefault(self.transform, os.urandom(8)),
            dict(self._context.inputs),
        )
        return sha256(repr((self.hashed, self.hashed and self._salt, step)).encode()).hexdigest()[
            :16
        ]

    def rows(self, condition: str = "1 = 1", columns: Sequence[str] | None = None) -> Table:
        """With a transform, it is always all of them."""
        if self.transform is not None:
            return _Shaped(self._transformed)
        return self.shaped(self.side.select(columns or list(self.columns), condition))

    def all_rows(self) -> Table:
        """Like `rows`, and in partitions where the database can cut the table."""
        if self.transform is not None or self.described.is_view:
            return self.rows()
        side = self.side
        query = f"SELECT {name_list(self.columns)} {side.clauses()}"
        return self.shaped(side.reader.select(query, side.name, None, True, self.described.table))

    def shaped(self, rows: Table) -> Table:
        return _Shaped(rows, self.hashed, self._salt)

    @cached_property
    def _transformed(self) -> Table:
        assert self.transform is not None
        rows = self.shaped(self.side.select(list(self.columns)))
        try:
            result = (read(rows) >> self.transform).run(inputs=self._context.inputs)
        except StepError as error:
            if isinstance(error.__cause__, OvertakenError):
                raise error.__cause__ from None
            raise
        return require_table(result, "sync")


def as_text(rows: Table) -> Table:
    return _Shaped(rows, as_text=True)


@dataclass(frozen=True)
class _Shaped(Changed):
    hashed: Sequence[str] = ()
    salt: str = ""
    as_text: bool = False

    @contextmanager
    def open(self, context: Context, *, final: bool) -> Iterator[Scan]:
        with self.source.open(context, final=final) as scan:
            known = types.types_of(scan.schema)
            made = {
                name: partial(_hashes, name, self.salt)
                if name in self.hashed
                else partial(Batch.text, name=name)
                for name in known
                if self.as_text or name in self.hashed
            }
            schema = types.schema_of(known | dict.fromkeys(made, types.TEXT))

            def shaped(batch: Batch) -> Batch:
                return batch.project(schema, {n: made[n](batch) if n in made else n for n in known})

            yield _checking(scan.through(shaped, schema) if made else scan, context)


def _checking(scan: Scan, context: Context) -> Scan:
    """The scan, stopping when the run is cancelled."""

    def checked(stream: Any, *arguments: Any) -> Any:
        with closing(stream(*arguments)) as pieces:
            for piece in pieces:
                context.checkpoint()
                yield piece

    return replace(
        scan, read=partial(checked, scan.read), relay=scan.relay and partial(checked, scan.relay)
    )


def _hashes(name: str, salt: str, batch: Batch) -> pa.Array:
    def digest(text: bytes) -> str:
        return (hmac.new(salt.encode(), text, sha256) if salt else sha256(text)).hexdigest()

    texts = batch.text(name).cast(pa.binary()).to_pylist()
    return pa.array([None if text is None else digest(text) for text in texts], pa.string())
