"""What the formats share that state their own types."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import pyarrow as pa

from headrace.connectors.contract import WriteOptions
from headrace.connectors.files.format import Format, Stored
from headrace.connectors.files.many import opened, partitions_of
from headrace.connectors.files.source import Bytes, Input, changed
from headrace.connectors.matching import paired
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.table import types
from headrace.table.batch import Batch
from headrace.table.convert import united_type, wider
from headrace.table.gathering import Gathered, runs
from headrace.table.plan import Batches, Scan
from headrace.table.spread import spread_of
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
        def surveyed() -> tuple[pa.Schema, list[_Shape]]:
            columns = _Columns(context)
            with closing(opened(files, range(len(files)))) as contents:
                for _, data in contents:
                    with self.scan(data, options, context, final) as scan:
                        columns.add(scan.schema, data.name)
            return types.schema_of(columns.types), columns.shapes

        schema, shapes = spread_of(context).agreed("columns", surveyed)
        spread_of(context).depends_on(schema)

        def batches(data: Bytes, expected: pa.Schema) -> Batches:
            with self.scan(data, options, context, final) as scan:
                if not scan.schema.equals(expected):
                    raise changed(data.name)
                yield from scan.batches()

        def parts(partition: range) -> Generator[_Part, None, None]:
            with closing(opened(files, partition)) as contents:
                for index, data in contents:
                    with closing(batches(data, shapes[index].schema)) as own:
                        yield from (_Part(index, batch) for batch in own)

        def read(partition: range) -> Batches:
            with closing(parts(partition)) as own:
                found = runs(own, _Part.size, lambda part: id(shapes[part.file]))
                for run in found if len(partition) > 1 else ([part] for part in own):
                    batch = _together(run) if len(partition) > 1 else run[0].batch
                    yield _fitted(schema, shapes[run[0].file].sources, batch)

        yield Scan(schema, read, partitions_of(files, context))

    @contextmanager
    def explained(self, data: Bytes) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise HeadraceError(
                f"{data.name} cannot be read as {self.name}. Is it whole? {error}"
            ) from None


class _Shape(NamedTuple):
    schema: pa.Schema
    sources: dict[str, str]
    """The file's own name for each column of the table that it has."""


class _Columns:
    """Those of all the files, each of a type that has room for every file's values."""

    def __init__(self, context: Context) -> None:
        self.types: dict[str, Type] = {}
        self.shapes: list[_Shape] = []
        self._context = context

    def add(self, schema: pa.Schema, file: str) -> None:
        if self.shapes and schema.equals(self.shapes[-1].schema, check_metadata=True):
            self.shapes.append(self.shapes[-1])
            return
        names = paired(schema.names, list(self.types))
        self.shapes.append(_Shape(schema, {column: own for own, column in names.items()}))
        for own, type in types.types_of(schema).items():
            old = self.types.get(names[own])
            self.types[names[own]] = common = united_type(old, type)
            if old and old.family not in (common.family, "null") and not common.is_number:
                self._context.notice(
                    f"{file}: column {names[own]!r} is {type} here and {old} before, "
                    f"so it is read as {common}"
                )


class _Part(NamedTuple):
    file: int
    batch: Batch

    def size(self) -> int:
        return int(self.batch.data.get_total_buffer_size())


def _together(run: Sequence[_Part]) -> Batch:
    files, batches = zip(*run, strict=True)
    origin = Gathered.of([b.origin for b in batches], [len(b) for b in batches], files)
    return Batch(pa.concat_batches([batch.data for batch in batches]), origin)


def _fitted(schema: pa.Schema, sources: dict[str, str], batch: Batch) -> Batch:
    def column(name: str, target: Type) -> pa.Array:
        if name not in sources:
            return pa.nulls(len(batch), target.arrow)
        source = Type.of(batch.data.schema.field(sources[name]))
        if target.meaning is types.Meaning.JSON:
            return batch.json(sources[name], source)
        return batch.converted(sources[name], source, target)

    return batch.project(schema, {n: column(n, t) for n, t in types.types_of(schema).items()})
