"""Pairs the input's columns with those that a target has."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from headrace.flow.context import Context
from headrace.flow.errors import DataError, HeadraceError, UsageError
from headrace.flow.names import closest, find, first_repeat, listed, require
from headrace.table import arrays
from headrace.table.batch import Origin, refuse_rows
from headrace.table.refusing import refuse


def paired(incoming: Sequence[str], existing: Sequence[str]) -> dict[str, str]:
    """Each incoming column's name in the target: exact, else but for case and spaces, else new.

    >>> paired(["ID ", "note"], ["id"])
    {'ID ': 'id', 'note': 'note'}
    """
    exact = set(incoming) & set(existing)
    others = [name for name in existing if name not in exact]
    pairs = {name: name if name in exact else find(name, others) or name for name in incoming}
    if repeated := first_repeat(pairs.values()):
        rivals = [name for name, target in pairs.items() if target == repeated]
        raise UsageError(f"the columns {listed(rivals)} both match {repeated!r}. Rename one")
    return pairs


def key_columns(key: Sequence[str], incoming: Sequence[str]) -> list[str]:
    """An empty file has no columns, and no rows that would need a key."""
    found = (require(name, incoming, within="the input") for name in key if incoming)
    return list(dict.fromkeys(found))


def report_drift(
    pairs: dict[str, str], existing: Sequence[str], target: str, context: Context
) -> None:
    used = set(pairs.values())
    absent = [name for name in existing if name not in used]
    for name in pairs.values():
        if existing and name not in existing:
            similar = closest(name, absent)
            hint = f". Did you mean {similar!r}? Then rename it" if similar else ""
            context.notice(f"{target}: column {name!r} is new{hint}")
    if absent:
        context.notice(f"{target}: the input has no column {listed(absent)}")


def refuse_nulls(values: pa.Array, column: str, origin: Origin, why: str) -> None:
    if values.null_count:
        reason = f"is empty, but {why}"
        refuse_rows(values.is_null(), lambda index: DataError(reason, origin.place(index), column))


def schema_change(target: str, change: str) -> HeadraceError:
    return HeadraceError(f"{target}: {change}, and schema_changes is false")


def refuse_codes(text: Any) -> None:
    """A number column that we made was our own guess, which must not turn 00501 into 501."""
    is_code = arrays.matches(text, r"\s*(?:\+|-?0\d)\d*\s*")
    refuse(is_code, "is a code, which a number would not keep. Make the column text")
