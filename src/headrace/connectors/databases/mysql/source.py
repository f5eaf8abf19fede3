"""Reads MySQL: one stream of binary rows, decoded a block at a time."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pymysql.constants import FIELD_TYPE

from headrace.connectors.databases.mysql import catalog, wire
from headrace.connectors.databases.mysql.connection import Session
from headrace.connectors.databases.mysql.decoding import DATES, Decoded, decode, number_type
from headrace.connectors.databases.mysql.types import type_of
from headrace.connectors.databases.selected import Selected, Selecting
from headrace.connectors.databases.tables import TableName
from headrace.flow.context import Context
from headrace.flow.errors import DataError, HeadraceError
from headrace.table import arrays, types
from headrace.table.batch import Batch, Origin, checked
from headrace.table.plan import Scan, wrong_guess
from headrace.table.refusing import refuse
from headrace.table.rejects import without_unread
from headrace.table.render import render
from headrace.table.threads import prefetched
from headrace.table.types import Type

_UNREAL = "\0unreal "
"""Begins the name of the column that carries another's unreal dates until they are dealt with."""
_BY_CODE = {
    FIELD_TYPE.DATE: types.DATE,
    FIELD_TYPE.TIME: types.TIME,
    FIELD_TYPE.DATETIME: types.TIMESTAMP,
    FIELD_TYPE.TIMESTAMP: types.TIMESTAMPTZ,
    FIELD_TYPE.NEWDECIMAL: types.NUMERIC,
    FIELD_TYPE.JSON: types.JSON,
    FIELD_TYPE.NULL: types.NULL,
}
# What a column is read as if it holds 838:59:59, or a boolean of ours holds 5.
_ROOMIER = {"time": types.INTERVAL, "boolean": Type(pa.int8())}
_DAY = 86_400_000_000


def result_types(
    session: Session, fields: Sequence[wire.Field], derived: Mapping[str, Type]
) -> list[Type]:
    """A column that is one of a table's has the type that the table declares."""

    @cache
    def declared(schema: bytes, table: str) -> dict[str, Type]:
        columns = catalog.columns_of(session, TableName(schema.decode(), table))
        return {column.name: column.type for column in columns}

    def of(field: wire.Field) -> Type:
        sent = _type_sent(field)
        found = derived.get(field.name)
        if found is None and field.db:
            found = declared(field.db, field.org_table).get(field.org_name)
        # In a derived table, MariaDB gives the alias for the table's name, which may be another's.
        is_alike = found and found.native and _is_sent_as(found, field, sent)
        return replace(found, length=None) if found and is_alike else sent

    return [of(field) for field in fields]


def _type_sent(field: wire.Field) -> Type:
    if kind := number_type(field):
        return Type(pa.from_numpy_dtype(kind))
    if field.type_code == FIELD_TYPE.BIT:
        return type_of(f"bit({field.length})").bare
    other = types.BYTES if field.charsetnr == wire.BINARY else types.TEXT
    return _BY_CODE.get(field.type_code, other)


def _is_sent_as(declared: Type, field: wire.Field, sent: Type) -> bool:
    if declared.family == "decimal":
        return sent == types.NUMERIC and field.scale == declared.arrow.scale
    marked = {"boolean": "int8", "timestamptz": "timestamp"}.get(declared.family)
    is_text = declared.arrow == pa.string() and sent.is_text
    return is_text or sent.family in (declared.family, marked)


@dataclass(frozen=True)
class Query:
    session: Session
    sql: str
    label: str
    expected_rows: int
    derived: Mapping[str, Type]
    """The types of the derived table that it selects from."""


@contextmanager
def scan(query: Query, context: Context, final: bool) -> Iterator[Scan]:
    session, label = query.session, query.label
    with wire.prepared(session.connection, query.sql) as (statement, fields):
        if not fields:
            raise HeadraceError(f"{label} gives no rows. To change something, use execute")
        # The server sends some of those as digits, and nothing tells which.
        for field in (f for f in fields if f.type_code == FIELD_TYPE.BIT and not f.org_table):
            raise HeadraceError(f"{label} computes the bits of {field.name!r}. Add 0 to them")
        stream = _Stream(
            session, statement, fields, result_types(session, fields, query.derived), label, final
        )
        if final:
            stream.settle()
        dates = [field.name for field in fields if field.type_code in DATES]
        columns = [
            *(Selected(f.name, "", "", t) for f, t in zip(fields, stream.types, strict=True)),
            *(Selected(_UNREAL + name, "", "", types.TEXT) for name in dates),
        ]
        selecting = Selecting(
            label, columns, [None], stream.fetch, lambda _: (), query.expected_rows
        )
        with selecting.scan(context, final) as opened:
            schema = pa.schema(list(opened.schema)[: len(fields)])
            real = _Calendar(schema, dates, label, session.server.nulls_zero_dates, context)
            yield replace(opened.through(real.only_real, schema), interrupt=stream.cancel)
        real.report()


@dataclass
class _Stream:
    session: Session
    statement: int
    fields: list[wire.Field]
    types: list[Type]
    label: str
    final: bool
    is_running: bool = False

    def settle(self) -> None:
        """Look at every value of the columns whose type may have no room for one."""
        doubtful = [n for n, type in enumerate(self.types) if _is_doubtful(type)]
        for decoded in prefetched(self._decoded(), self.cancel) if doubtful else ():
            for n in (n for n in doubtful if _is_odd(decoded[n].values, self.types[n])):
                old = self.types[n]
                native = old.native if old.family == "time" else None
                self.types[n] = replace(_ROOMIER[old.family], native=native)

    def fetch(self, select: str, partition: None) -> Generator[pa.RecordBatch, None, None]:
        # In a thread, so that Ctrl-C reaches us while it waits for a slow query.
        return prefetched(self._batches(), self.cancel)

    def cancel(self) -> None:
        if self.is_running:
            self.session.kill("QUERY")

    def _decoded(self) -> Generator[list[Decoded], None, None]:
        self.is_running = True
        blocks = wire.executed(self.session.connection, self.statement)
        try:
            with self.session.server.explained(), closing(blocks):
                yield from map(decode, blocks)
        finally:
            self.is_running = False

    def _batches(self) -> Generator[pa.RecordBatch, None, None]:
        first = 1
        with closing(self._decoded()) as blocks:
            for decoded in blocks:
                origin, rows = Origin(f"{self.label}, row", first), len(decoded[0].values)
                columns, unreal = [], []
                for field, type, found in zip(self.fields, self.types, decoded, strict=True):
                    if _is_odd(found.values, type):
                        raise wrong_guess(self.final, self.label)
                    typed = partial(_typed, type, field)
                    columns.append(checked(typed, found.values, field.name, origin))
                    if field.type_code in DATES:
                        unreal.append(found.unreal or pa.nulls(rows, pa.string()))
                yield pa.RecordBatch.from_arrays(columns + unreal, [""] * len(columns + unreal))
                first += rows


def _is_doubtful(type: Type) -> bool:
    return type.family in _ROOMIER and type.meaning is None


def _is_odd(values: pa.Array, type: Type) -> bool:
    if not _is_doubtful(type) or values.null_count == len(values):
        return False
    least, most = pc.min_max(values.cast(pa.int64())).as_py().values()
    return bool(least < 0 or most >= (_DAY if type.family == "time" else 2))


def _typed(type: Type, field: wire.Field, values: pa.Array) -> pa.Array:
    if values.null_count == len(values):
        return pa.nulls(len(values), type.arrow)
    if pa.types.is_duration(values.type):
        return render(values) if type.meaning else values.view(type.arrow)
    if values.type != pa.binary() or type.family == "bytes":
        is_stamp = pa.types.is_timestamp(values.type) and pa.types.is_timestamp(type.arrow)
        return values.view(type.arrow) if is_stamp else values.cast(type.arrow)
    if field.type_code == FIELD_TYPE.BIT:
        size = arrays.scalar((field.length + 7) // 8)
        refuse(pc.not_equal(pc.binary_length(values), size), "is not sent as bits. Add 0 to it")
        bits: list[Any] = values.to_pylist()
        return pa.array([None if v is None else int.from_bytes(v) for v in bits], type.arrow)
    try:
        text = values.cast(pa.string())
    except pa.ArrowInvalid:
        raise ValueError("is not valid Unicode") from None
    return text.cast(type.arrow)


@dataclass
class _Calendar:
    """Deals with dates such as 0000-00-00 and 2024-02-30, which MySQL can hold."""

    schema: pa.Schema
    dates: Sequence[str]
    label: str
    are_null: bool
    context: Context
    nulled: int = 0

    def only_real(self, batch: Batch) -> Batch:
        unreal = {name: batch.data[_UNREAL + name] for name in self.dates}
        unreal = {name: texts for name, texts in unreal.items() if texts.null_count < len(batch)}
        batch = batch.project(self.schema, {name: name for name in self.schema.names})
        if self.are_null or not unreal:
            self.nulled += sum(len(texts) - texts.null_count for texts in unreal.values())
            return batch
        reason = "is not a day of the calendar. To read it as null, add zero_dates=null to the URL"
        errors = [
            DataError(reason, batch.origin.place(row), name, texts[row].as_py())
            for name, texts in unreal.items()
            for row in pc.indices_nonzero(texts.is_valid()).to_pylist()
        ]
        if self.context.rejects is None:
            raise errors[0]
        return without_unread(batch, errors, self.context)

    def report(self) -> None:
        if self.nulled:
            self.context.count("zero_dates", self.nulled)
            self.context.notice(f"{self.label}: {self.nulled:,} zero dates were read as null")
