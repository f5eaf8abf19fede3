"""SQLAlchemy's types as table types, and back."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from headrace.table import types
from headrace.table.types import Type

SqlType = sa.types.TypeEngine[Any]

MOST_KEY_CHARACTERS = 255
_SIMPLE: list[tuple[type[SqlType], Type]] = [
    (sa.Boolean, types.BOOLEAN),
    (sa.Float, types.DOUBLE),
    (sa.Date, types.DATE),
    (sa.Uuid, types.UUID),
    (sa.JSON, types.JSON),
    *((kind, types.BYTES) for kind in (sa.LargeBinary, sa.BINARY, sa.VARBINARY)),
]


class InUtc(sa.TypeDecorator[datetime]):
    """MySQL's TIMESTAMP, which its drivers give without the session's zone."""

    impl = sa.DateTime
    cache_ok = True

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> Any:
        return value.replace(tzinfo=UTC) if isinstance(value, datetime) else value


def is_in_utc(sql: SqlType) -> bool:
    return isinstance(sql, sa.TIMESTAMP) and ".mysql." in type(sql).__module__


def type_of(sql: SqlType) -> Type | None:
    """None for one that is read and written as its text."""
    for kind, type in _SIMPLE:
        if isinstance(sql, kind):
            return type
    if isinstance(sql, sa.Integer):
        return Type(pa.uint64()) if getattr(sql, "unsigned", False) else types.INTEGER
    if isinstance(sql, sa.Numeric):
        return types.decimal(sql.precision, sql.scale or 0) if sql.precision else types.NUMERIC
    if isinstance(sql, sa.DateTime):
        return types.TIMESTAMPTZ if sql.timezone or is_in_utc(sql) else types.TIMESTAMP
    if isinstance(sql, sa.Time) and not sql.timezone:
        return types.TIME
    if isinstance(sql, sa.String) and not isinstance(sql, sa.Enum):
        return replace(types.TEXT, length=sql.length)
    return types.BYTES if sql.__visit_name__.endswith("BLOB") else None


def sql_type(type: Type, dialect: sa.Dialect, is_key: bool) -> SqlType:
    """What has no portable type is kept as text."""
    family = "text" if type.meaning and type.family not in ("uuid", "numeric") else type.family
    if is_key and family == "bytes":
        return sa.VARBINARY(MOST_KEY_CHARACTERS)
    if family in ("decimal", "uint64"):
        whole, scale = types.digits(type.arrow)
        return sa.Numeric(whole + scale, scale)
    if pa.types.is_integer(type.arrow):
        return sa.BigInteger()
    known: dict[str, SqlType] = _portable() | _of_dialect(dialect)
    found = None if family == "text" else known.get(family)
    return found or known["key" if is_key else "text"]


def _portable() -> dict[str, SqlType]:
    return {
        "text": sa.UnicodeText(),
        "key": sa.Unicode(MOST_KEY_CHARACTERS),
        "boolean": sa.Boolean(),
        **dict.fromkeys(["float32", "float64"], sa.Double()),
        "bytes": sa.LargeBinary(),
        "date": sa.Date(),
        "time": sa.Time(),
        "timestamp": sa.DateTime(),
        "timestamptz": sa.DateTime(timezone=True),
    }


def _of_dialect(dialect: sa.Dialect) -> dict[str, Any]:
    """Where SQLAlchemy's own choice is known to cut values. None stands for text."""
    match dialect.name:
        case "postgresql":
            return {"numeric": sa.Numeric(), "uuid": sa.Uuid(), "key": sa.UnicodeText()}
        case "mysql" | "mariadb":
            from sqlalchemy.dialects import mysql

            return {
                "text": mysql.LONGTEXT(charset="utf8mb4"),
                "key": mysql.VARCHAR(MOST_KEY_CHARACTERS, collation="utf8mb4_bin"),
                "bytes": mysql.LONGBLOB(),
                "time": mysql.TIME(fsp=6),
                "timestamp": mysql.DATETIME(fsp=6),
                "timestamptz": None,
            }
        case "mssql":
            from sqlalchemy.dialects import mssql

            return {"text": mssql.NVARCHAR(), "timestamp": mssql.DATETIME2()}  # type: ignore[no-untyped-call]
        case "oracle":
            zoned = sa.TIMESTAMP(timezone=True)
            return {"time": None, "timestamp": sa.TIMESTAMP(), "timestamptz": zoned}
        case "sqlite":
            return {"timestamptz": None}
    return {}
