"""A tap's stream as a table. The tap runs to its end first, so a failure loads nothing."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace

import pyarrow as pa

from headrace.connectors.contract import Mode
from headrace.connectors.files.format import inferred
from headrace.connectors.files.jsonl import JsonLinesOptions
from headrace.connectors.loading import current_load
from headrace.connectors.singer.catalog import Catalog, about, name_of
from headrace.connectors.singer.messages import Output
from headrace.connectors.singer.progress import Progress
from headrace.connectors.singer.schemas import EXACT, NUMBER, column_types
from headrace.connectors.singer.tap import Tap
from headrace.connectors.spooled_records import Chunk, Kept, in_blocks
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, UsageError
from headrace.table import arrays, types
from headrace.table.batch import Origin
from headrace.table.cells import Block, Cells
from headrace.table.declared import Declared
from headrace.table.evidence import Evidence, examine
from headrace.table.inference import Untyped, or_else
from headrace.table.plan import Scan, Table


@dataclass(frozen=True)
class Stream(Table):
    tap: Tap
    kept: Kept = field(default_factory=Kept)
    discovered: Kept = field(default_factory=Kept)

    @contextmanager
    def open(self, context: Context, *, final: bool) -> Iterator[Scan]:
        tap, catalog = self.tap, self._catalog(context)
        name = name_of(catalog.entry()) if catalog else tap.options.table
        if name is None:
            raise UsageError("name a stream as the table, since there is no catalog")
        context.state.details["table"] = name
        progress, mode = self._progress(name, context)
        state = progress.state if progress else None
        if progress and progress.is_loaded:
            output = _described(Output(), catalog)
        else:
            output = self.kept.once(state, lambda: self._run(catalog, name, state, context))
        if progress:
            output = progress.advance(output)
        elif output.state not in (None, "{}") and mode in (Mode.APPEND, Mode.MERGE):
            context.notice(f"only a database keeps the state of {tap.name}, so all was read")
        with _Typing(f"{name} of {tap.name}", output, tap).scan(context, final) as scan:
            yield replace(scan, key=output.key)

    def _catalog(self, context: Context) -> Catalog | None:
        if self.tap.options.catalog_flag == "none":
            return None
        return self.discovered.once(None, lambda: Catalog.of(self.tap, context))

    def _progress(self, stream: str, context: Context) -> tuple[Progress | None, Mode | None]:
        if (receiving := current_load.get(None)) is None or self.tap.options.sample:
            return None, None
        load, mode = receiving[0], receiving[1].mode
        try:
            return Progress(self.tap, stream, load, mode, context), mode
        except UsageError:  # this target keeps no bookmark
            return None, mode

    def _run(
        self, catalog: Catalog | None, name: str, state: str | None, context: Context
    ) -> Output:
        tap, output, names = self.tap, Output(), {name}
        files = {} if state is None else {"--state": state.encode()}
        if catalog:
            entry = catalog.entry()
            files[f"--{tap.options.catalog_flag}"] = catalog.selecting(entry)
            names.add(entry.get("stream") or name)
        with tap.running(context, files) as lines:
            output.read(lines, names, tap, context)
        if not (output.schemas or output.count or state):
            raise HeadraceError(
                f"{tap.name} sent nothing of {name!r}, not even its schema. "
                "An older tap needs catalog_flag=properties"
            )
        return _described(output, catalog)


def _described(output: Output, catalog: Catalog | None) -> Output:
    """Without a SCHEMA message, the catalog gives the columns and the key."""
    if output.schemas or catalog is None:
        return output
    entry = catalog.entry()
    key = entry.get("key_properties") or about(entry).get("table-key-properties") or ()
    return replace(output, schemas=[entry["schema"]], key=tuple(key))


@dataclass(frozen=True, kw_only=True)
class _SchemaOptions(JsonLinesOptions):
    """The user's types come before those of the schema."""

    of_schema: Mapping[str, Declared] = field(default_factory=dict)

    def declared_for(self, names: Iterable[str]) -> dict[str, Declared]:
        return {**self.of_schema, **super().declared_for(names)}


class _Typing:
    def __init__(self, name: str, output: Output, tap: Tap) -> None:
        self._name, self._output, self._columns = name, output, column_types(output.schemas)
        declared = {
            name: Declared(types.NUMERIC) if type == EXACT else Declared.named(type)
            for name, type in self._columns.items()
            if type not in (None, NUMBER)
        }
        self._options = _SchemaOptions(types=tap.options.types, of_schema=declared)
        self._declared = self._options.declared_for(self._columns)

    def scan(self, context: Context, final: bool) -> AbstractContextManager[Scan]:
        source = Untyped(self._name, self._chunks, self._split, open_columns=True)
        return inferred(source, self._options, context, final)

    def _chunks(self, partition: None) -> Generator[Chunk, None, None]:
        blocks = in_blocks(self._name, enumerate(self._output.runs), self._output.count)
        return or_else(blocks, Chunk([], Origin(f"{self._name}, record", 1), []))

    def _split(self, chunk: Chunk, known: Mapping[str, Evidence]) -> Block:
        block = self._options.reader().block(chunk.records, chunk.origin, known)
        columns = {name: self._cells(name, block) for name in self._columns}
        others = {name: cells for name, cells in block.columns.items() if name not in columns}
        return replace(block, columns=columns | others)

    def _cells(self, name: str, block: Block) -> Cells:
        """A column of the schema has its type even where no record has a value for it."""
        cells = block.columns.get(name, Cells(pa.nulls(block.rows), Evidence()))
        if declared := self._declared.get(name):
            nulls = pa.nulls(block.rows, declared.type.arrow)
            return cells if name in block.columns else Cells.typed(nulls, declared.type)
        if self._columns[name] == NUMBER and cells.evidence.is_empty and not cells.evidence.blanks:
            return Cells(pa.nulls(block.rows), examine(arrays.strings(["0"])).evidence)
        return cells
