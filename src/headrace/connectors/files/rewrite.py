"""A file's old rows and a load's new ones as one table: for merges, and for new columns."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import pyarrow as pa

from headrace.connectors.contract import Mode, WriteOptions
from headrace.connectors.files.format import Format
from headrace.connectors.files.merging import Merge
from headrace.connectors.matching import (
    key_columns,
    paired,
    refuse_codes,
    refuse_nulls,
    report_drift,
)
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.table import types
from headrace.table.batch import Batch, Origin
from headrace.table.plan import Batches, Scan
from headrace.table.rejects import sifted
from headrace.table.spool import Spool, packed, unpacked
from headrace.table.threads import prefetched
from headrace.table.types import Type


class Rewrite:
    def __init__(
        self,
        format: Format,
        old: Scan | None,
        new: Scan,
        options: WriteOptions,
        name: str,
        context: Context,
    ) -> None:
        self._old, self._new, self._name, self._mode = old, new, name, options.mode
        old_types = types.types_of(old.schema) if old else {}
        pairs = paired(new.schema.names, list(old_types))
        report_drift(pairs, list(old_types), name, context)
        self._sources = {target: source for source, target in pairs.items()}
        new_types = {pairs[name]: type for name, type in types.types_of(new.schema).items()}
        self._types = {
            column: format.common_type(old_types.get(column), new_types.get(column))
            for column in {**old_types, **new_types}
        }
        if not options.schema_changes:
            self._types |= {n: format.common_type(type, None) for n, type in old_types.items()}
        self._context = context
        self._key = [pairs[column] for column in key_columns(options.key, new.schema.names)]
        self._keeps_types = format.keeps_types
        self._spool = Spool()
        self.updated = self.superseded = 0
        self.result = Scan(types.schema_of(self._types), self._read)

    def fitted(self, batch: Batch) -> Batch:
        """New rows, with the columns of the result."""
        return self._fitted(batch, self._sources)

    def take(self, partitions: Sequence[Any]) -> int:
        def with_key(batch: Batch) -> Batch:
            fitted = self.fitted(batch)
            for column in self._key:
                why = "it is part of the key"
                refuse_nulls(fitted.data[column], self._sources[column], batch.origin, why)
            return fitted

        total = 0
        with closing(prefetched(self._new.batches(partitions), self._new.interrupt)) as batches:
            for fitted in map(sifted(with_key, self._context), batches):
                self._spool.append(packed(fitted))
                total += len(fitted)
        return total

    def _fitted(self, batch: Batch, sources: Mapping[str, str]) -> Batch:
        def column(name: str, target: Type) -> pa.Array:
            if name not in sources:
                return pa.nulls(len(batch), target.arrow)
            source = Type.of(batch.data.schema.field(sources[name]))
            if target.meaning is types.Meaning.JSON and source.is_text:
                return batch.json(sources[name], source)
            if target.is_text and not self._keeps_types:
                return batch.plain_text(sources[name])
            if source.is_text and target.is_number:
                batch.checked(sources[name], refuse_codes)
            return batch.converted(sources[name], source, target)

        return batch.project(self.result.schema, {n: column(n, t) for n, t in self._types.items()})

    def _old_rows(self) -> Batches:
        if self._old:
            same = {name: name for name in self._old.schema.names}
            yield from (self._fitted(batch, same) for batch in self._old.batches())

    def _new_rows(self) -> Batches:
        yield from (unpacked(values, self.result.schema) for values in self._spool)

    def _read(self, partition: None) -> Batches:
        if self._key:
            yield from self._merged()
        else:
            yield from self._old_rows()
            yield from self._new_rows()

    def _merged(self) -> Batches:
        merge = Merge(self._old_rows, self._new_rows, self._key)
        self.updated, self.superseded = merge.updated, merge.superseded
        if self.updated and self._mode is Mode.APPEND:
            raise HeadraceError(f"{self._name} already holds some of these keys. Use merge")
        first = 1
        for data in merge.rows(self._sources):
            yield Batch(data, Origin(f"{self._name}, row", first))
            first += len(data)
