"""Reading a rejects file in the place of its source, with the same options and steps."""

from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.files.source import Bytes
from headrace.connectors.rejects_format import FACTS, JSON_MARK, SOURCE, TEXT
from headrace.flow.context import Context
from headrace.flow.errors import DataError
from headrace.flow.names import find
from headrace.table import types
from headrace.table.arrays import from_numpy
from headrace.table.batch import Batch, checked
from headrace.table.notation import Formatted
from headrace.table.parse import parse
from headrace.table.plan import Scan
from headrace.table.rejects import BadRow, keep, remembered
from headrace.table.transforms import with_column

Options = TypeVar("Options")

_STARTS = (f"{FACTS[0]},".encode(), f'{{"{FACTS[0]}"'.encode())
_LAYOUT = {
    "encoding": "utf-8",
    "delimiter": ",",
    "quote": '"',
    "escape": None,
    "decimal": None,
    "header": True,
    "header_rows": 1,
    "skip": 0,
    "skip_footer": 0,
}


def options_for(data: Bytes, options: Options) -> Options:
    """A rejects file has a layout and a notation of its own, whatever those of its source were."""
    start = bytearray(max(map(len, _STARTS)))
    data.content.read_into(start, 0)
    if not start.startswith(_STARTS):
        return options
    given: Any = options
    own = {name: value for name, value in _LAYOUT.items() if hasattr(given, name)}
    if given.date_format and Formatted(given.date_format).may_fit("2001-02-03"):
        own["date_format"] = None  # %Y-%d-%m would misread it
    changed: Options = replace(given, **own)
    return changed


def with_first_source(scan: Scan, column: str, context: Context) -> Scan:
    """For `source_column`: the file that each row came from before it was rejected."""
    known = find(column, scan.schema.names)

    def sources(batch: Batch) -> pa.Array:
        return pc.coalesce(*(batch.text(name) for name in (known, SOURCE) if name))

    return with_column(scan, known or column, types.TEXT, sources, context)


def corrected(scan: Scan, context: Context) -> Scan:
    """The rows without their facts. One that still has its text has not been corrected."""
    marks = [name for name in scan.schema.names if name.startswith(JSON_MARK)]
    schema = pa.schema([field for field in scan.schema if field.name not in (*FACTS, *marks)])
    reason = "is not corrected yet. Move its values into their columns, and empty this one"

    def change(batch: Batch) -> Batch:
        if TEXT in scan.schema.names and batch.data[TEXT].null_count < len(batch):
            texts = batch.text(TEXT).to_pylist()
            rows = (
                BadRow(DataError(reason, batch.origin.place(index), TEXT), text=text)
                for index, text in enumerate(texts)
                if text
            )
            keep(rows, context)
            batch = batch.filter(from_numpy(np.array([not text for text in texts])))
        # With its marks, in case it is rejected again.
        batch = batch if context.rejects is None else remembered(batch)
        return batch.project(schema, {name: name for name in schema.names})

    own = scan.through(change, schema)
    for name in (mark.removeprefix(JSON_MARK) for mark in marks):
        if name in schema.names:
            own = with_column(own, name, types.JSON, partial(_as_json, name), context)
    return own


def _as_json(name: str, batch: Batch) -> pa.Array:
    return checked(lambda text: parse(text, types.JSON), batch.text(name), name, batch.origin)
