"""A table's rows as documents, made on whole columns."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from itertools import repeat
from typing import Any

import pyarrow as pa

from headrace.connectors.documents.encoding import content_hash, decoded
from headrace.connectors.documents.keys import Keying, key_text
from headrace.connectors.documents.saving import Entry
from headrace.flow.context import Context
from headrace.flow.errors import DataError, explain
from headrace.flow.rejects import attempt_at_rows
from headrace.table import arrays, types
from headrace.table.batch import BadRows, Batch
from headrace.table.plan import Scan, Table, guessing_first
from headrace.table.rejects import sifted
from headrace.table.render import json_objects, to_json
from headrace.table.rows.layout import read_rows
from headrace.table.rows.values import Seen
from headrace.table.spool import Spool, Spooled, packed
from headrace.table.threads import prefetched

_KEYS = types.schema_of({"key": types.TEXT})


def saved(
    table: Table,
    keying: Keying,
    save: Callable[[Iterable[Entry]], None],
    as_keys: bool,
    context: Context,
) -> Table:
    """Read it to its end, and only then save it. Returns its rows, or its keys."""

    def attempt(final: bool) -> Table:
        entries, rows = Spool(), Spool()
        with attempt_at_rows(context, commits=True):
            with (
                table.open(context, final=final or keying.function is not None) as scan,
                closing(prefetched(scan.batches(), scan.interrupt)) as batches,
            ):
                encode = sifted(_encoder(scan, keying), context)
                for batch, keys, documents in map(encode, filter(len, batches)):
                    entries.append((keys, documents))
                    kept = batch.project(_KEYS, {"key": arrays.strings(keys)}) if as_keys else batch
                    rows.append(packed(kept))
            context.settle_rejects()
            save(entry for some in entries for entry in zip(*some, repeat(None)))
        return Spooled(_KEYS, rows) if as_keys else Spooled(scan.schema, rows, scan.row_type)

    return guessing_first(attempt)


def _encoder(scan: Scan, keying: Keying) -> Callable[[Batch], tuple[Batch, list[str], list[bytes]]]:
    known, function = types.types_of(scan.schema), keying.function
    fields = () if function or not known else keying.fields_among(list(known))

    def encode(batch: Batch) -> tuple[Batch, list[str], list[bytes]]:
        members = {name: _json(batch, name, type) for name, type in known.items()}
        documents = json_objects(members, len(batch)).cast(pa.binary()).to_pylist()
        if function:
            rows = read_rows(batch, scan.row_type, Seen())
            keys = _each(lambda row: key_text(function(row)), rows, batch)
        elif fields:
            parts = [_values(batch.data[name], known[name], members[name]) for name in fields]
            values = parts[0] if len(parts) == 1 else list(zip(*parts, strict=True))
            keys = _each(key_text, values, batch, ", ".join(fields))
        else:
            keys = _each(content_hash, documents, batch)
        return batch, keys, documents

    return encode


def _json(batch: Batch, name: str, type: types.Type) -> pa.Array:
    """A time is spelled one way whatever its source wrote, or its row would have two hashes."""
    if type.is_number or type.family == "nested":
        return batch.json(name, type)
    return batch.checked(name, lambda values: to_json(values, type))


def _values(column: pa.Array, type: types.Type, json: pa.Array) -> list[Any]:
    if type.is_text or pa.types.is_integer(column.type) or type.family == "float64":
        return list(column.to_pylist())
    return [text and decoded(text) for text in json.to_pylist()]


def _each(
    key_of: Callable[[Any], str], values: Sequence[Any], batch: Batch, column: str | None = None
) -> list[str]:
    keys, errors = [], []
    for index, value in enumerate(values):
        try:
            keys.append(key_of(value))
        except Exception as error:
            errors.append((index, error))
            if batch.origin.original is None:  # no rejects are kept, so the first is the last
                break
    if errors:
        raise BadRows.among(
            lambda: (DataError(explain(e), batch.origin.place(n), column) for n, e in errors)
        ) from errors[0][1]
    return keys
