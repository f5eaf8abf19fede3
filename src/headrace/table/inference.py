"""Scans of sources whose types must be found from their values.

The schema is that of the whole input. To spare a second pass, it is guessed from the first blocks
and checked against every later one.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, Generic, TypeVar

import pyarrow as pa

from headrace.flow.context import Context
from headrace.flow.errors import StepError
from headrace.flow.names import UnknownNameError
from headrace.table import types
from headrace.table.batch import Batch, Origin, checked
from headrace.table.convert import convert
from headrace.table.declared import Declared
from headrace.table.evidence import Evidence, parse_examined
from headrace.table.plan import Batches, Scan, WrongGuess, wrong_guess
from headrace.table.threads import WORKERS, mapped
from headrace.table.types import Type

Chunk = TypeVar("Chunk")


class DependsOnTypes:
    """Marks an error that a wrongly guessed type may have caused."""


@dataclass(frozen=True)
class Cells:
    """One column of one block, before its type is settled."""

    values: pa.Array
    evidence: Evidence
    parsed: pa.Array | None = None
    """The values as the type of their own evidence, if they have been parsed already."""
    as_json: Callable[[], pa.Array] | None = None
    """The values as JSON, in case other blocks hold values of other kinds."""

    @staticmethod
    def typed(values: pa.Array, type: Type) -> Cells:
        return Cells(values, Evidence(declared=type))

    def as_type(self, type: Type) -> pa.Array:
        if self.as_json and type.meaning is types.Meaning.JSON and not self.evidence.declared:
            return self.as_json()
        if self.parsed is not None and self.parsed.type == type.arrow:
            return self.parsed
        if self.values.type == type.arrow and (self.evidence.declared or type.is_text):
            return self.values
        if self.values.type != pa.string() or self.evidence.declared:
            return convert(self.values, Type(self.values.type), type)
        if type.family == "null":
            return pa.nulls(len(self.values))
        return parse_examined(self.values, type)


@dataclass(frozen=True)
class Block:
    columns: Mapping[str, Cells]
    rows: int
    origin: Origin


@dataclass(frozen=True)
class Untyped(Generic[Chunk]):
    """A source as inference needs it: cut into chunks in order, and each chunk into columns."""

    name: str
    chunks: Callable[[Any], Generator[Chunk, None, None]]
    split: Callable[[Chunk, Mapping[str, Evidence]], Block]
    """Gets the evidence so far, so that it need not examine what is known to be text."""
    partitions: Sequence[Any] = (None,)
    open_columns: bool = False
    """Whether a later block may bring a new column."""
    workers: int = WORKERS

    @contextmanager
    def scan(self, context: Context, *, final: bool) -> Iterator[Scan]:
        with closing(self.chunks(self.partitions[0])) as rest:
            head = [self.split(chunk, {}) for chunk in islice(rest, 2)]
            known = _gathered(head, {})
            is_whole = len(head) < 2 and len(self.partitions) == 1
            if final and not is_whole:
                others = chain(rest, *map(self.chunks, self.partitions[1:]))
                with closing(
                    mapped(lambda c: self.split(c, known), others, self.workers)
                ) as blocks:
                    known = _gathered(blocks, known, context.checkpoint)
            started = None if final and not is_whole else (head, rest)
            reader = _Reader(self, known, final or is_whole, started)
            try:
                yield Scan(reader.schema, reader.read, self.partitions)
            except Exception as error:
                if not reader.final and self._may_stem_from_guess(error):
                    raise WrongGuess from None
                raise

    def _may_stem_from_guess(self, error: BaseException | None) -> bool:
        cause = error.__cause__ if isinstance(error, StepError) else error
        if isinstance(cause, UnknownNameError):
            return self.open_columns and cause.kind == "column"
        return isinstance(cause, DependsOnTypes)


def or_else(chunks: Generator[Chunk, None, None], empty: Chunk) -> Generator[Chunk, None, None]:
    """The chunks, or one empty one, so that a source without rows still has its columns."""
    with closing(chunks):
        yield next(chunks, empty)
        yield from chunks


def _gathered(
    blocks: Iterable[Block], known: Mapping[str, Evidence], check: Callable[[], None] = lambda: None
) -> dict[str, Evidence]:
    found = dict(known)
    for block in blocks:
        check()
        for name, cells in block.columns.items():
            found[name] = found.get(name, cells.evidence) | cells.evidence
    return found


class _Reader(Generic[Chunk]):
    def __init__(
        self,
        source: Untyped[Chunk],
        known: Mapping[str, Evidence],
        final: bool,
        started: tuple[list[Block], Iterator[Chunk]] | None,
    ) -> None:
        self.final = final
        self._source, self._known, self._started = source, known, started
        self._types = {name: evidence.type for name, evidence in known.items()}
        self.schema = types.schema_of(
            {
                name: type if known[name].declared else replace(type, inferred=True)
                for name, type in self._types.items()
            }
        )
        self._sum = dict(known)

    def read(self, partition: Any) -> Batches:
        source = self._source
        if self._started and partition == source.partitions[0]:
            (head, rest), self._started = self._started, None
            yield from self._typed(head, rest)
        else:
            with closing(source.chunks(partition)) as chunks:
                yield from self._typed([], chunks)

    def _typed(self, head: list[Block], chunks: Iterator[Chunk]) -> Batches:
        def work(chunk: Chunk) -> tuple[Block, Batch]:
            block = self._source.split(chunk, self._known)
            self._check(block, dict(self._known))
            return block, self._batch(block)

        while head:
            yield self._batch(head.pop(0))
        with closing(mapped(work, chunks, self._source.workers)) as results:
            for block, batch in results:
                # Two blocks may each fit the guess and still not fit it together.
                self._check(block, self._sum)
                yield batch

    def _check(self, block: Block, total: dict[str, Evidence]) -> None:
        for name, cells in block.columns.items():
            if name not in total:
                raise wrong_guess(self.final, self._source.name)
            if cells.evidence != total[name]:
                total[name] |= cells.evidence
                if total[name].type != self._types[name]:
                    raise wrong_guess(self.final, self._source.name)

    def _batch(self, block: Block) -> Batch:
        columns, spellings = [], {}
        for name, type in self._types.items():
            cells = block.columns.get(name)
            if cells is None:
                columns.append(pa.nulls(block.rows, type.arrow))
                continue
            columns.append(cells.as_type(type))
            if cells.values.type == pa.string() != type.arrow:
                spellings[name] = cells.values
            elif type.family == "decimal" and pa.types.is_integer(cells.values.type):
                spellings[name] = cells.values.cast(pa.string())
        data = pa.RecordBatch.from_arrays(columns, schema=self.schema)
        return Batch(data, block.origin, spellings)


def declared_cells(cells: Cells, declared: Declared, name: str, origin: Origin) -> Cells:
    """Cells of the type that the user declared. A value that does not fit it is a bad row."""
    values = cells.values
    if cells.as_json and declared.type == types.JSON and cells.evidence.type != types.TEXT:
        return Cells.typed(cells.as_json(), declared.type)
    typed = checked(lambda v: declared.convert(v, Type(v.type)), values, name, origin)
    return Cells.typed(typed, declared.type)
