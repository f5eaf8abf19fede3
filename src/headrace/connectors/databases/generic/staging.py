"""Inserts rows into the staging table, and reads them back.

Nothing tells what an unknown database does to a value on its way in. So each one is compared with
what was sent, and a row that was rounded, cut or respelled is refused.
"""

import json
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from hashlib import sha256
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from headrace.connectors.databases.dialect import ROW_NUMBER, RefusedError
from headrace.connectors.databases.generic.catalog import Catalog, clause, readable
from headrace.connectors.databases.generic.connection import refusals
from headrace.connectors.databases.generic.types import SqlType, type_of
from headrace.connectors.databases.tables import Column, TableName
from headrace.flow.errors import excerpt
from headrace.table.refusing import refuse
from headrace.table.render import check_years
from headrace.table.types import Type

DIGEST = "headrace_key"
"""The staging column that tells keys apart, whatever their collation."""

_ROWS = 2000


def encoder(carrier: Type, sql: SqlType, dialect: sa.Dialect) -> Callable[[pa.Array], list[Any]]:
    """It refuses the values for which the database's own error would name no column."""
    is_typed = not isinstance(sql, sa.String)

    def encode(values: pa.Array) -> list[Any]:
        if pa.types.is_date(values.type) or pa.types.is_timestamp(values.type):
            check_years(values)
        if values.type == pa.string() and dialect.name == "postgresql":
            refuse(pc.match_substring(values, "\0"), "holds a NUL character")
        if pa.types.is_floating(values.type) and dialect.name in ("mysql", "mariadb", "mssql"):
            refuse(pc.invert(pc.is_finite(values)), "is not finite")
        plain: list[Any] = values.to_pylist()
        if make := {"numeric": Decimal, "uuid": uuid.UUID}.get(carrier.family if is_typed else ""):
            return [None if value is None else make(value) for value in plain]
        return plain

    return encode


@dataclass(frozen=True)
class Stager:
    """The last of the columns numbers the rows."""

    connection: sa.Connection
    catalog: Catalog
    columns: Sequence[Column]
    key: Sequence[str]
    undoable: Callable[[], AbstractContextManager[None]]

    def send(self, table: TableName, messages: Iterable[list[Any]]) -> int:
        sent = 0
        for rows in messages:
            for start in range(0, len(rows), _ROWS):
                self._halved(table, rows[start : start + _ROWS], sent + start)
            sent += len(rows)
        return sent

    def _halved(self, table: TableName, rows: list[Any], first: int) -> None:
        try:
            with self.undoable():
                self._insert(table, rows)
        except RefusedError as error:
            if len(rows) == 1 or not self.connection.in_transaction():
                raise RefusedError(str(error), first if len(rows) == 1 else None) from None
            half = len(rows) // 2
            self._halved(table, rows[:half], first)
            self._halved(table, rows[half:], first + half)
        else:
            self._compare(table, rows, first)

    def _insert(self, table: TableName, rows: list[Any]) -> None:
        # Under made-up keys, since a name such as a.b or %s cannot be a parameter's.
        columns = [
            sa.Column(column.name, _bound_as(self.catalog.sql_type(column)), key=f"v{n}")
            for n, column in enumerate(self.columns)
        ]
        keys = [column.key for column in columns]
        values = [dict(zip(keys, row, strict=True)) for row in rows]
        if places := [n for n, column in enumerate(self.columns) if column.name in self.key]:
            columns.append(sa.Column(DIGEST, sa.String))
            for row, value in zip(rows, values, strict=True):
                value[DIGEST] = _digest([row[n] for n in places])
        into = sa.Table(table.name, sa.MetaData(), *columns, schema=table.schema)
        insert: Any = into.insert()
        if self.connection.dialect.name == "postgresql":
            # Only then does SQLAlchemy send many rows in a statement, whatever the driver.
            insert = insert.returning(columns[0])
        with refusals():
            self.connection.execute(insert, values)

    def _compare(self, table: TableName, rows: list[Any], first: int) -> None:
        source = clause(table, *(column.name for column in self.columns))
        number, kinds = (
            source.c[ROW_NUMBER],
            [self.catalog.sql_type(column) for column in self.columns],
        )
        values = (
            readable(*pair).label(f"v{n}")
            for n, pair in enumerate(zip(source.c, kinds, strict=True))
        )
        query = sa.select(*values).where(number.between(rows[0][-1], rows[-1][-1])).order_by(number)
        for index, pair in enumerate(zip(rows, self.connection.execute(query).all(), strict=True)):
            if pair[0] != pair[1]:
                for column, kind, sent, kept in zip(self.columns, kinds, *pair, strict=True):
                    if not _is_same(sent, kept, kind):
                        change = f"{excerpt(str(sent))} into {excerpt(str(kept))}"
                        reason = f"{column.declared} would turn {change}"
                        raise RefusedError(reason, first + index, column.name)


def _bound_as(sql: SqlType) -> SqlType:
    """What is read as text is sent as text, for the database to parse."""
    type = type_of(sql)
    return sa.types.NullType() if type is None or type.family == "json" else sql


def _digest(values: Sequence[Any]) -> str:
    """Of 1.5 and 1.50 it is the same."""
    plain = (_without_zeros(v) if isinstance(v, Decimal) else str(v) for v in values)
    return sha256(repr(list(plain)).encode()).hexdigest()


def _without_zeros(number: Decimal) -> str:
    text = f"{number:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def _is_same(sent: Any, kept: Any, sql: SqlType) -> bool:
    if sent is None or kept is None:
        return sent is kept
    if isinstance(sql, sa.JSON):
        parsed = partial(json.loads, parse_float=Decimal)
        return bool(parsed(sent) == parsed(kept))
    return bool(sent == kept or (sent != sent and kept != kept))
