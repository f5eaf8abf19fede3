"""What the formats share that state their own types."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import pyarrow as pa

from headrace.connectors.contract import WriteOptions
from headrace.connectors.files.format import Format, Stored
from headrace.connectors.files.source import Bytes, Input
from headrace.connectors.matching import paired
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.table import types
from headrace.table.batch import Batch
from headrace.table.convert import united_type, wider
from headrace.table.plan import Batches, Scan
from headrace.table.types import Type


class Typed(Format):
    @contextmanager
    def stored(self, data: Bytes, options: WriteOptions, context: Context) -> Iterator[Stored]:
        with self.scan(data, self.read_options(), context, final=True) as scan:
            yield Stored(scan, options)

    def common_type(self, old: Type | None, new: Type | None) -> Type:
        if old is None or new is None or old.family == "null":
            return new or old or types.NULL
        grows = (old.is_number and new.is_number) or old.family == new.family == "nested"
        if old.bare == new.bare or not grows:
            return old
        return wider(old, new) or old

    @contextmanager
    def united(
        self, name: str, files: Sequence[Input], options: Any, context: Context, final: bool
    ) -> Iterator[Scan]:
        @contextmanager
        def opened(file: Input) -> Iterator[Scan]:
            with file.open() as data, self.scan(data, options, context, final) as scan:
                yield scan

        found: dict[str, Type] = {}
        names = []
        for file in files:
            with opened(file) as scan:
                names.append(paired(scan.schema.names, list(found)))
                for own, type in types.types_of(scan.schema).items():
                    column = names[-1][own]
                    old = found.get(column)
                    found[column] = common = united_type(old, type)
                    if old and old.family not in (common.family, "null") and not common.is_number:
                        context.notice(
                            f"{file.name}: column {column!r} is {type} here and {old} before, "
                            f"so it is read as {common}"
                        )
        schema = types.schema_of(found)

        def read(index: int) -> Batches:
            sources = {column: own for own, column in names[index].items()}
            with opened(files[index]) as scan, closing(scan.batches()) as batches:
                yield from map(partial(_fitted, schema, sources), batches)

        yield Scan(schema, read, range(len(files)))

    @contextmanager
    def explained(self, data: Bytes) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise HeadraceError(
                f"{data.name} cannot be read as {self.name}. Is it whole? {error}"
            ) from None


def _fitted(schema: pa.Schema, sources: dict[str, str], batch: Batch) -> Batch:
    def column(name: str, target: Type) -> pa.Array:
        if name not in sources:
            return pa.nulls(len(batch), target.arrow)
        source = Type.of(batch.data.schema.field(sources[name]))
        if target.meaning is types.Meaning.JSON:
            return batch.json(sources[name], source)
        return batch.converted(sources[name], source, target)

    return batch.project(schema, {n: column(n, t) for n, t in types.types_of(schema).items()})
