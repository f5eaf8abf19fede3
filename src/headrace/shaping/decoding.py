"""Columns of JSON text as the nested type that all their values have."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.files.jsonl import JsonLinesOptions
from headrace.flow.context import Context
from headrace.flow.errors import UsageError
from headrace.table import arrays, types
from headrace.table.batch import Batch, Origin, checked
from headrace.table.cells import Block
from headrace.table.evidence import MOST_MEMBERS, Evidence
from headrace.table.plan import Batches, Scan
from headrace.table.refusing import refuse
from headrace.table.rejects import sifted
from headrace.table.render import json_objects
from headrace.table.spool import Spool, packed, unpacked
from headrace.table.threads import mapped, prefetched

_KINDS = {"{": "an object", "[": "a list"}


def decoded(scan: Scan, names: Sequence[str], context: Context, *, strict: bool) -> Scan:
    """A column of several kinds of values stays as it is. With `strict`, the odd rows are bad."""
    decoder, spool = _Decoder(scan.schema, names, strict), Spool()
    with closing(prefetched(scan.batches(), scan.interrupt)) as batches:
        for batch, objects in map(sifted(decoder.examined, context), filter(len, batches)):
            context.checkpoint()
            if len(batch):
                spool.append((packed(batch), objects))
    nested = decoder.nested_types()
    schema = types.schema_of(types.types_of(scan.schema) | nested)

    def typed(spooled: tuple[Any, pa.Array]) -> Batch:
        batch = unpacked(spooled[0], scan.schema)
        columns = decoder.block(spooled[1], batch.origin).columns
        made = {
            name: pa.nulls(len(batch))
            if type == types.NULL
            else columns[name].column(decoder.evidence[name], type).values
            for name, type in nested.items()
        }
        return batch.project(schema, {name: made.get(name, name) for name in schema.names})

    def read(partition: None) -> Batches:
        yield from mapped(typed, spool)

    return Scan(schema, read, holds=scan.holds)


class _Decoder:
    def __init__(self, schema: pa.Schema, names: Sequence[str], strict: bool) -> None:
        self._types = {name: types.Type.of(schema.field(name)) for name in names}
        self._strict = strict
        self._records = JsonLinesOptions().reader()
        self._openers: dict[str, str] = {}
        self.evidence = dict.fromkeys(names, Evidence())

    def examined(self, batch: Batch) -> tuple[Batch, pa.Array]:
        """The batch, and for each row one JSON object of the columns that are decoded."""
        texts = {
            name: batch.converted(name, type, types.JSON) for name, type in self._types.items()
        }
        for name, text in texts.items() if self._strict else ():
            checked(partial(self._refuse_other_kinds, name), text, name, batch.origin)
        objects = json_objects(texts, len(batch))
        for name, cells in self.block(objects, batch.origin).columns.items():
            self.evidence[name] |= cells.evidence
        return batch, objects

    def block(self, objects: pa.Array, origin: Origin) -> Block:
        return self._records.block(objects.cast(pa.binary()).to_pylist(), origin, self.evidence)

    def nested_types(self) -> dict[str, types.Type]:
        found = {}
        for name, evidence in self.evidence.items():
            if evidence.type.family in ("nested", "null"):
                found[name] = evidence.type
            elif self._strict and evidence.members == ():
                found[name] = types.NULL
            elif self._strict:
                raise UsageError(
                    f"the objects in column {name!r} have over {MOST_MEMBERS} different keys, or "
                    "a key that is empty or differs from another only in case. Take the members "
                    f"that you need with derive, as in {name}->>'key'"
                )
        return found

    def _refuse_other_kinds(self, name: str, text: pa.Array) -> None:
        """The column is of the kind that most of its first values have."""
        firsts = pc.utf8_slice_codeunits(pc.ascii_ltrim_whitespace(text), 0, 1)
        counts = {opener: pc.equal(firsts, arrays.scalar(opener)).true_count for opener in _KINDS}
        if any(counts.values()):
            self._openers.setdefault(name, max(counts, key=counts.__getitem__))
        opener = self._openers.get(name, "n")
        is_odd = pc.and_not(firsts.is_valid(), pc.is_in(firsts, arrays.strings(["n", opener])))
        kind = _KINDS.get(opener, "an object or a list")
        refuse(is_odd, f"is not {kind}, so it cannot be flattened with the column's other values")
