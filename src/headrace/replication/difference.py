"""Compares two tables row by row. Only a hash of each row is joined, and that may spill to disk."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from headrace.connectors.databases.mirroring import ROW_HASH
from headrace.connectors.matching import paired
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.flow.names import find, listed
from headrace.replication.canonical import canonical
from headrace.table import types
from headrace.table.batch import Batch
from headrace.table.duck import scratch
from headrace.table.picking import Hashed, Picked
from headrace.table.plan import Table, guessing_first
from headrace.table.render import json_objects

# A key that the target repeats counts as changed and as extra, so a repair leaves one such row.
_BY_KEY = {
    "missing": "SELECT n FROM source ANTI JOIN target USING (key)",
    "changed": """SELECT s.n FROM source s JOIN target t USING (key)
        WHERE s.row <> t.row OR key IN (FROM repeated)""",
    "extra": """SELECT n FROM target ANTI JOIN source USING (key)
        UNION ALL SELECT n FROM target SEMI JOIN repeated USING (key)""",
}
_NUMBERED = "(SELECT n, row, row_number() OVER (PARTITION BY row ORDER BY n) AS copy FROM {})"
_SURPLUS = f"SELECT n FROM {_NUMBERED} a ANTI JOIN {_NUMBERED} b USING (row, copy)"
_BY_ROW = {
    "missing": _SURPLUS.format("source", "target"),
    "changed": "SELECT 0 LIMIT 0",
    "extra": _SURPLUS.format("target", "source"),
}


@dataclass(frozen=True)
class Difference:
    missing: Picked
    changed: Picked
    extra: Picked
    """Of the target's rows. With a key, only that is kept."""
    source_rows: int


def compare(source: Table, target: Table, key: Sequence[str], context: Context) -> Difference:
    """On the source's columns. One that the target lacks counts as null there."""

    def attempt(final: bool) -> Difference:
        with (
            source.open(context, final=final) as ours,
            target.open(context, final=final) as theirs,
            scratch() as db,
        ):
            our_types, their_types = types.types_of(ours.schema), types.types_of(theirs.schema)
            their_names = {
                name: theirs if theirs in their_types else None
                for name, theirs in paired(list(our_types), list(their_types)).items()
            }
            held_as = {n: their_types.get(their_names[n] or "", types.NULL) for n in our_types}

            def texts(names: Mapping[str, str | None], batch: Batch) -> dict[str, list[pa.Array]]:
                values = {
                    name: canonical(batch, own, our_types[name], held_as[name])
                    if own
                    else pa.nulls(len(batch), pa.string())
                    for name, own in names.items()
                }
                # A key that the target holds as text is another key there if it is spelled anew.
                keys = [
                    batch.text(own)
                    if (own := names[name]) and _is_spelled(held_as[name])
                    else values[name]
                    for name in key
                ]
                return {"key": keys, "row": list(values.values())}

            their_key = [found for name in key if (found := their_names[name])] or None
            left = Hashed.of(db, "source", ours, partial(texts, {n: n for n in our_types}), context)
            right = Hashed.of(db, "target", theirs, partial(texts, their_names), context, their_key)
            if key:
                _refuse_repeats(db, key)
            missing, changed, extra = (_BY_KEY if key else _BY_ROW).values()
            return Difference(
                left.picked(missing), left.picked(changed), right.picked(extra), left.rows
            )

    return guessing_first(attempt)


def first_keys(rows: Picked, key: Sequence[str], most: int) -> list[str]:
    """Each as a JSON object. Without a key, it is the whole row."""
    found: list[str] = []
    known = types.types_of(rows.scan.schema)
    names = [name for wanted in key if (name := find(wanted, known))] or [
        n for n in known if n != ROW_HASH
    ]
    with closing(rows.scan.batches()) as batches:
        while len(found) < most and (batch := next(batches, None)) is not None:
            batch = batch.head(most - len(found))
            members = {name: batch.json(name, known[name]) for name in names}
            found += json_objects(members, len(batch)).to_pylist()
    return found


def _is_spelled(type: types.Type) -> bool:
    return type.is_text or (type.meaning is types.Meaning.NUMERIC and type.native is None)


def _refuse_repeats(db: Any, key: Sequence[str]) -> None:
    repeats = "SELECT key FROM {} GROUP BY key HAVING count(*) > 1"
    if db.execute(f"{repeats.format('source')} LIMIT 1").fetchall():
        raise HeadraceError(f"{listed(key)} is no key: several rows have the same")
    db.execute(f"CREATE TABLE repeated AS {repeats.format('target')}")
