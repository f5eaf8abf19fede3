"""A source's first rows, its types, and how it was understood."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from headrace.connectors.location import Location
from headrace.connectors.registry import connector_for
from headrace.connectors.steps import is_database, read
from headrace.flow.context import Context
from headrace.flow.step import step
from headrace.table.batch import Batch
from headrace.table.plan import Table, guessing_first
from headrace.table.render import json_objects
from headrace.table.types import Type, types_of


@dataclass(frozen=True)
class Preview:
    format: str
    details: Mapping[str, Any]
    notices: list[str]
    types: Mapping[str, Type]
    texts: Mapping[str, list[str | None]]
    records: list[str]
    """Each row as a JSON object."""

    def as_json(self) -> str:
        columns = [{"name": name, "type": str(type)} for name, type in self.types.items()]
        rows = [msgspec.Raw(record.encode()) for record in self.records]
        facts = {"format": self.format, **self.details, "notices": self.notices}
        encoded = msgspec.json.encode({**facts, "columns": columns, "rows": rows})
        return msgspec.json.format(encoded).decode()


def preview_of(source: str, rows: int, rejects: Path | None = None, /, **options: Any) -> Preview:
    """A file is read to its end, so that its types are final. A database is not."""
    location, format = Location.of(source), options.get("format")
    if hasattr(connector_for(location, format).read_options, "sample"):  # an API or a tap
        options.setdefault("sample", max(rows, 1))

    def preview(table: Table, context: Context) -> Preview:
        def attempt(final: bool) -> Preview:
            with table.open(context, final=final) as scan, closing(scan.batches()) as batches:
                types, details = types_of(scan.schema), context.run.steps[0].details
                name = details.pop("format", None) or connector_for(location, format).name
                found = Preview(
                    name, details, context.run.notices, types, {n: [] for n in types}, []
                )
                while len(found.records) < rows and (batch := next(batches, None)) is not None:
                    _add(found, batch.head(rows - len(found.records)))
            return found

        return guessing_first(attempt) if is_database(location, format) else attempt(True)

    return (read(location, **options) >> step(preview)).run(rejects=rejects)


def _add(preview: Preview, batch: Batch) -> None:
    for name in preview.types:
        preview.texts[name].extend(batch.plain_text(name).to_pylist())
    members = {name: batch.json(name, type) for name, type in preview.types.items()}
    preview.records.extend(json_objects(members, len(batch)).to_pylist())
