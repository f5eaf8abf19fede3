"""`check`: rules that rows must keep."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial, reduce
from math import inf
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.keys import picked_by_key
from headrace.connectors.matching import refuse_nulls
from headrace.connectors.options import checked_options
from headrace.flow.context import Context
from headrace.flow.errors import DataError, HeadraceError, UsageError
from headrace.flow.hints import Sql
from headrace.flow.names import listed, require
from headrace.flow.step import Step
from headrace.table.batch import BadRows, Batch, shown_each
from headrace.table.plan import Batches, Scan, Table
from headrace.table.rejects import reject, sifted
from headrace.table.transforms import Transform


def check(
    *rules: Sql,
    not_null: str | Sequence[str] = (),
    unique: str | Sequence[str] = (),
    min_rows: int | None = None,
    max_rows: int | None = None,
) -> Step[Table, Table]:
    """State what must hold. A row that breaks a rule is a bad row, and a wrong count fails the run.

    As in SQL, a rule that comes out null is not broken, and a key that holds null repeats no other.

    >>> import headrace as hr
    >>> rows = hr.read([{"id": 1, "amount": 5}, {"id": 2, "amount": -1}])
    >>> print((rows >> hr.check("amount >= 0", unique="id", min_rows=1)).attempt().error)
    step 'check' failed: row 2: 'amount >= 0' is false where amount is '-1'
    """
    given = {"not_null": not_null, "unique": unique, "min_rows": min_rows, "max_rows": max_rows}
    options = checked_options(_Options, given, "check")
    if not rules and options == _Options():
        raise UsageError("check needs a rule")
    if not 0 <= (options.min_rows or 0) <= (inf if options.max_rows is None else options.max_rows):
        raise UsageError("min_rows must be 0 or more, and max_rows at least min_rows")
    return _Check(rules, options)


@dataclass(frozen=True)
class _Options:
    not_null: tuple[str, ...] = ()
    unique: tuple[str, ...] = ()
    min_rows: int | None = None
    max_rows: int | None = None


class _Check(Transform):
    def __init__(self, rules: Sequence[str], options: _Options) -> None:
        from headrace.table.expressions import Expression  # DuckDB takes 0.1 s to load

        self.rules, self.options = [Expression(rule) for rule in rules], options
        self.needs_all_rows = bool(options.unique)
        self.needs = {name for rule in self.rules for name in rule.parameters}

    def change(self, scan: Scan, context: Context) -> Scan:
        options, names = self.options, scan.schema.names
        required = [require(name, names) for name in options.not_null]
        key = [require(name, names) for name in options.unique]
        rules = [rule.condition(scan.schema, context.inputs, context.now) for rule in self.rules]

        def checked(batch: Batch) -> Batch:
            for name in required:
                refuse_nulls(batch.data[name], name, batch.origin, "the check says not null")
            for rule in rules:
                broken = pc.invert(rule.evaluate(batch).cast(pa.bool_()))
                if broken.true_count:
                    raise BadRows.among(partial(rule.errors, batch, "is false", broken))
            return batch

        scan = scan.through(sifted(checked, context), scan.schema)
        scan = _unique(scan, key, context) if key else scan
        return self._counted(scan) if (options.min_rows, options.max_rows) != (None, None) else scan

    def _counted(self, scan: Scan) -> Scan:
        least, most = self.options.min_rows or 0, self.options.max_rows
        counts: dict[int, int] = {}

        def refuse_too_many(rows: int) -> None:
            if most is not None and rows + sum(counts.values()) > most:
                raise HeadraceError(f"there are over {most:,} rows, which is max_rows")

        def ended(count: tuple[int, int]) -> None:
            refuse_too_many(count[1])
            counts.update([count])
            if len(counts) == len(scan.partitions) and (total := sum(counts.values())) < least:
                raise HeadraceError(f"there are {total:,} rows, and min_rows is {least:,}")

        end = scan.spread.effect("count", ended)

        def read(partition: Any) -> Batches:
            rows = 0
            with closing(scan.read(partition)) as batches:
                for batch in batches:
                    rows += len(batch)
                    refuse_too_many(rows)
                    yield batch
            end((scan.partitions.index(partition), rows))

        return replace(scan, read=read)


def _unique(scan: Scan, key: Sequence[str], context: Context) -> Scan:
    firsts = picked_by_key(scan, key, "min", context)

    reason = f"is in an earlier row too, but the check says that {listed(key)} is unique"

    def errors(batch: Batch) -> Iterator[DataError]:
        columns = [shown_each(batch.data[name]) for name in key]
        for index, values in enumerate(zip(*columns, strict=True)):
            yield DataError(reason, batch.origin.place(index), value=", ".join(map(str, values)))

    def read(partition: None) -> Batches:
        for batch, is_first in firsts.marked():
            kept = reduce(pc.or_, (batch.data[name].is_null() for name in key), is_first)
            if kept.false_count:
                reject(errors(batch.filter(pc.invert(kept))), batch.origin, context)
            yield batch.filter(kept)

    return Scan(scan.schema, read, holds=scan.holds, row_type=scan.row_type)
