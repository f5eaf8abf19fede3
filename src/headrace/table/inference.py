"""Scans of sources whose types must be found from their values.

The schema is that of the whole input. To spare a second pass, it is guessed from the first blocks
and checked against every later one.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any, Generic, TypeVar

import pyarrow as pa

from headrace.flow.context import Context
from headrace.flow.errors import DataError, StepError
from headrace.flow.names import UnknownNameError
from headrace.table import types
from headrace.table.batch import BadRows, Batch
from headrace.table.cells import Block as Block
from headrace.table.cells import Cells as Cells
from headrace.table.cells import Piece
from headrace.table.evidence import Evidence
from headrace.table.findings import Findings
from headrace.table.plan import Batches, Scan, WrongGuess, wrong_guess
from headrace.table.rejects import in_plain_notation, keep, remembered, without_unread
from headrace.table.spread import spread_of
from headrace.table.threads import WORKERS, mapped

Chunk = TypeVar("Chunk")


class DependsOnTypes:
    """Marks an error that a wrongly guessed type may have caused."""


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
    cut: Callable[[Chunk], Piece] | None = None
    """The first half of `split`, by which the rows of small sources are examined together."""
    paired: Callable[[Sequence[str], Sequence[str]], Mapping[str, str]] = lambda new, known: {}
    """The names by which a block's columns are known from the blocks before it."""

    @contextmanager
    def scan(self, context: Context, *, final: bool) -> Iterator[Scan]:
        spread, head = spread_of(context), list[Block]()
        with closing(self.chunks(self.partitions[0])) as rest:
            findings, is_whole = spread.agreed("first types", partial(self._guess, rest, head))
            if final and not is_whole:
                survey = partial(self._survey, rest if head else None, findings, context)
                findings, head = spread.agreed("types", survey), []
            started = (head, rest) if head else None
            reader = _Reader(self, findings, final or is_whole, started, context)
            # What a guess has found may not hold, so it is told only once it has lasted.
            if reader.final:
                findings.report(context)
            try:
                yield Scan(reader.schema, reader.read, self.partitions)
            except Exception as error:
                if not reader.final and self._may_stem_from_guess(error):
                    raise WrongGuess from None
                findings.report(context)
                raise
            findings.report(context)

    def matched(self, block: Block, known: Mapping[str, Evidence]) -> Block:
        if not (names := self.paired(list(block.columns), list(known))):
            return block
        return replace(block, columns={names[name]: cells for name, cells in block.columns.items()})

    def merge(self, findings: Findings, later: Findings) -> list[str]:
        return findings.merge(later, self.paired(list(later.evidence), list(findings.evidence)))

    def _guess(self, chunks: Iterator[Chunk], head: list[Block]) -> tuple[Findings, bool]:
        """From the first blocks, which go into `head`. Also whether those are all."""
        findings = Findings(self.name)
        for chunk in islice(chunks, 2):
            head.append(self.matched(self.split(chunk, {}), findings.evidence))
            findings.add(head[-1])
        return findings, len(head) < 2 and len(self.partitions) == 1

    def _survey(self, rest: Iterator[Chunk] | None, first: Findings, context: Context) -> Findings:
        """`rest` is what the guess has left of the first partition."""
        spread, known = spread_of(context), dict(first.evidence)
        merge = spread.effect("survey", partial(self.merge, first))

        def chunks(partition: Any) -> Iterator[Chunk]:
            return rest if rest and partition == self.partitions[0] else self.chunks(partition)

        def look_through(partitions: Sequence[Any]) -> None:
            own, every = Findings(self.name, dict(known)), map(chunks, partitions)
            split = mapped(lambda c: self.split(c, known), chain.from_iterable(every), self.workers)
            with closing(split) as blocks:
                for block in blocks:
                    context.checkpoint()
                    own.add(self.matched(block, own.evidence))
            merge(own)

        spread.look(self.partitions, look_through, known)
        return first

    def _may_stem_from_guess(self, error: BaseException | None) -> bool:
        cause = error.__cause__ if isinstance(error, StepError) else error
        if isinstance(cause, UnknownNameError):
            return self.open_columns and cause.kind == "column"
        return isinstance(cause, DependsOnTypes)


def _is_doubtful(found: Evidence) -> bool:
    """Whether a later conversion to a number could misread it."""
    return found.is_ambiguous or (found.wary and found.type.is_text)


def or_else(chunks: Generator[Chunk, None, None], empty: Chunk) -> Generator[Chunk, None, None]:
    """The chunks, or one empty one, so that a source without rows still has its columns."""
    with closing(chunks):
        yield next(chunks, empty)
        yield from chunks


class _Reader(Generic[Chunk]):
    def __init__(
        self,
        source: Untyped[Chunk],
        findings: Findings,
        final: bool,
        started: tuple[list[Block], Iterator[Chunk]] | None,
        context: Context,
    ) -> None:
        self.final, self._context = final, context
        self._source, self._findings, self._started = source, findings, started
        self._known = known = dict(findings.evidence)
        self._verdicts = {name: evidence.verdict for name, evidence in known.items()}
        spread_of(context).depends_on(self._verdicts)
        self._merge = spread_of(context).effect("findings", self._merged)
        self._types = {name: evidence.type for name, evidence in known.items()}
        self.schema = types.schema_of(
            {
                name: type
                if known[name].declared
                else replace(type, inferred=True, ambiguous=_is_doubtful(known[name]))
                for name, type in self._types.items()
            }
        )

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
            block = self._source.matched(self._source.split(chunk, self._known), self._known)
            for name, cells in block.columns.items():
                known = self._known.get(name)
                total = known if cells.evidence == known else known and known | cells.evidence
                if total is None or total != known:
                    self._check(name, total)
            return block, self._batch(block)

        while head:
            yield self._batch(head.pop(0))
        own = self._findings.following()
        try:
            with closing(mapped(work, chunks, self._source.workers)) as results:
                for block, batch in results:
                    # Two blocks may each fit the guess and still not fit it together.
                    for name in own.add(block):
                        self._check(name, own.evidence[name])
                    yield batch
        finally:
            self._merge(own)

    def _merged(self, later: Findings) -> None:
        for name in self._source.merge(self._findings, later):
            self._check(name, self._findings.evidence[name])

    def _check(self, name: str, total: Evidence | None) -> None:
        if total is None or total.verdict != self._verdicts.get(name):
            raise wrong_guess(self.final, self._source.name)

    def _batch(self, block: Block) -> Batch:
        if block.rows and not self._types:
            if not self.final:
                raise WrongGuess
            raise DataError("no record has a value, so there are no columns", block.origin.place(0))
        columns, spellings = [], {}
        refused: list[DataError] = []
        for name, type in self._types.items():
            cells = block.columns.get(name)
            if cells is None:
                columns.append(pa.nulls(block.rows, type.arrow))
                continue
            try:
                values, spelling = cells.column(self._known[name], type)
            except BadRows as error:
                if self._context.rejects is None:
                    raise
                refused += error.each()
                values, spelling = error.as_nulls(), None
            columns.append(values)
            if spelling is not None:
                spellings[name] = spelling
        data = pa.RecordBatch.from_arrays(columns, schema=self.schema)
        batch = Batch(data, block.origin, spellings)
        if block.unread:
            notations = {name: own.notation for name, own in self._known.items() if own.notation}
            keep(in_plain_notation(block.unread, notations), self._context)
        written = {name: own.values for name, own in block.columns.items() if own.has_format}
        if written and self._context.rejects is not None:
            batch = remembered(batch, written)
        return without_unread(batch, refused, self._context) if refused else batch
