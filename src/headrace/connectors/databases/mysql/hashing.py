"""A row's hash in MySQL's SQL."""

from collections.abc import Sequence

from pymysql.constants import FIELD_TYPE

from headrace.connectors.databases.mysql import wire
from headrace.connectors.databases.mysql.connection import Session
from headrace.connectors.databases.tables import name_list
from headrace.flow.names import quoted

_LONGEST_VALUE = 4096
_VECTOR = 242
_STRINGS = (FIELD_TYPE.BIT, _VECTOR, *range(FIELD_TYPE.TINY_BLOB, FIELD_TYPE.GEOMETRY + 1))


def row_hash(session: Session, columns: Sequence[str], source: str) -> str:
    """By SHA-256, since MySQL 9.6 has no MD5."""
    with wire.prepared(session.connection, f"SELECT {name_list(columns)} FROM {source}") as found:
        pairs = zip(columns, found[1], strict=True)
        values = ", ".join(_value(quoted(name), field) for name, field in pairs)
    return f"CAST(CONV(LEFT(SHA2(CONCAT_WS(',', {values}), 256), 15), 16, 10) AS SIGNED)"


def _value(name: str, field: wire.Field) -> str:
    if field.type_code == FIELD_TYPE.FLOAT:
        name += " + 0e0"  # as text it has only six digits
    is_bytes = field.charsetnr == wire.BINARY and field.type_code in _STRINGS
    value = name if is_bytes else f"CAST({name} AS CHAR)"
    spelled = f"QUOTE(HEX({value}))" if is_bytes else f"QUOTE({value})"
    if field.length > _LONGEST_VALUE:
        # Joined as they are, long values could pass `max_allowed_packet`, which gives null.
        spelled = f"IF(LENGTH({name}) > {_LONGEST_VALUE}, SHA2({value}, 256), {spelled})"
    return f"CAST({spelled} AS BINARY)"
