"""Compares two tables row by row. Only a hash of each row is joined, and that may spill to disk."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.flow.names import find, listed
from headrace.replication.canonical import canonical
from headrace.table import arrays, types
from headrace.table.duck import scratch
from headrace.table.plan import Batches, Scan, Table, guessing_first
from headrace.table.render import json_objects, json_strings
from headrace.table.spool import Spool, Spooled, packed
from headrace.table.threads import prefetched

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
class Picked(Table):
    """Some of the rows of a spool."""

    spooled: Spooled
    mask: Any
    key: Sequence[str]

    def __len__(self) -> int:
        return int(self.mask.sum())

    def __or__(self, other: Picked) -> Picked:
        return Picked(self.spooled, self.mask | other.mask, self.key)

    @contextmanager
    def open(self, context: Context, *, final: bool) -> Iterator[Scan]:
        def read(partition: None) -> Batches:
            done = 0
            for batch in scan.batches() if self.mask.any() else ():
                yield batch.filter(arrays.from_numpy(self.mask[done : (done := done + len(batch))]))

        with self.spooled.open(context, final=final) as scan:
            yield Scan(scan.schema, read)

    def keys(self, most: int) -> list[str]:
        """The first keys, each as a JSON object. Without a key, it is the whole row."""
        found: list[str] = []
        with self.open(Context(), final=True) as scan, closing(scan.batches()) as batches:
            known = types.types_of(scan.schema)
            while len(found) < most and (batch := next(batches, None)) is not None:
                batch = batch.head(most - len(found))
                members = {name: batch.json(name, known[name]) for name in self.key or known}
                found += json_objects(members, len(batch)).to_pylist()
        return found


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
            names = {name: find(name, theirs.schema.names) for name in ours.schema.names}
            their_types = types.types_of(theirs.schema)
            pairs = {
                name: (type, their_types.get(names[name] or "", types.NULL))
                for name, type in types.types_of(ours.schema).items()
            }
            their_key = [found for name in key if (found := names[name])]
            same = {name: name for name in names}
            sides = [
                _hashed(db, "source", ours, same, pairs, key, ours.schema.names, context),
                _hashed(
                    db,
                    "target",
                    theirs,
                    names,
                    pairs,
                    key,
                    their_key or theirs.schema.names,
                    context,
                ),
            ]
            if key:
                _refuse_repeats(db, key)
            queries = _BY_KEY if key else _BY_ROW
            return Difference(
                _picked(db, queries["missing"], *sides[0], key),
                _picked(db, queries["changed"], *sides[0], key),
                _picked(db, queries["extra"], *sides[1], their_key),
                sides[0][1],
            )

    return guessing_first(attempt)


def _hashed(
    db: Any,
    table: str,
    scan: Scan,
    names: Mapping[str, str | None],
    pairs: Mapping[str, tuple[types.Type, types.Type]],
    key: Sequence[str],
    kept: Sequence[str],
    context: Context,
) -> tuple[Spooled, int]:
    """Put each row's number and hashes into a table, and the kept columns into a spool."""
    schema, spool, done = pa.schema([scan.schema.field(name) for name in kept]), Spool(), 0

    def texts() -> Any:
        with closing(scan.batches()) as batches:
            for batch in filter(len, batches):
                nulls = pa.nulls(len(batch), pa.string())
                values = {
                    name: json_strings(canonical(batch, own, *pairs[name]) if own else nulls)
                    for name, own in names.items()
                }
                parts = [{str(n): values[c] for n, c in enumerate(some)} for some in (key, names)]
                yield batch, [json_objects(part, len(batch)) for part in parts]

    db.execute(f"CREATE TABLE {table} (n BIGINT, key UHUGEINT, row UHUGEINT)")
    with closing(prefetched(texts(), scan.interrupt)) as items:
        for batch, columns in items:
            context.checkpoint()
            numbers = arrays.from_numpy(np.arange(done, done := done + len(batch)))
            db.register("batch", pa.Table.from_arrays([numbers, *columns], ["n", "key", "row"]))
            db.execute(f"INSERT INTO {table} SELECT n, md5_number(key), md5_number(row) FROM batch")
            spool.append(packed(batch.project(schema, {name: name for name in kept})))
    return Spooled(schema, spool), done


def _refuse_repeats(db: Any, key: Sequence[str]) -> None:
    repeats = "SELECT key FROM {} GROUP BY key HAVING count(*) > 1"
    if db.execute(f"{repeats.format('source')} LIMIT 1").fetchall():
        raise HeadraceError(f"{listed(key)} is no key: several rows have the same")
    db.execute(f"CREATE TABLE repeated AS {repeats.format('target')}")


def _picked(db: Any, query: str, spooled: Spooled, rows: int, key: Sequence[str]) -> Picked:
    mask = np.zeros(rows, bool)
    for numbers in db.sql(query).to_arrow_reader(1 << 16):
        mask[np.asarray(np.from_dlpack(numbers.column(0).cast(pa.int64())), np.int64)] = True
    return Picked(spooled, mask, key)
