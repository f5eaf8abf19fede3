"""A block of a source whose types are not settled yet."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pyarrow as pa

from headrace.table import types
from headrace.table.batch import Origin
from headrace.table.convert import convert
from headrace.table.evidence import Evidence, parse_examined
from headrace.table.rejects import BadRow
from headrace.table.types import Type


class Column(NamedTuple):
    values: pa.Array
    spelling: pa.Array | None = None


class Doubt(NamedTuple):
    """The value that keeps a column from the type that most of it has."""

    row: int
    reason: str


@dataclass(frozen=True, eq=False)
class Cells:
    """One column of one block, before its type is settled."""

    values: pa.Array
    evidence: Evidence
    parsed: pa.Array | None = None
    """The values as the type of their own evidence, if they have been parsed already."""
    as_json: Callable[[], pa.Array] | None = None
    """The values as JSON, in case other blocks hold values of other kinds."""
    settle: Callable[[Evidence], Column | None] | None = None
    """Reads the values where that takes the evidence of the whole column, not only its type."""
    doubt: Callable[[Evidence, Evidence], Doubt | None] | None = None
    """Explains the column's evidence with this block, given that without it."""
    has_format: bool = False
    """Whether a declared format reads the values, and will read those of rejected rows again."""

    @staticmethod
    def typed(values: pa.Array, type: Type) -> Cells:
        return Cells(values, Evidence(declared=type))

    def column(self, total: Evidence, type: Type) -> Column:
        if self.settle and (settled := self.settle(total)):
            return settled
        values = self.as_type(type)
        if self.values.type == pa.string() != type.arrow:
            return Column(values, self.values)
        if type.family == "decimal" and pa.types.is_integer(self.values.type):
            return Column(values, self.values.cast(pa.string()))
        return Column(values)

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


@dataclass(frozen=True, eq=False)
class Block:
    columns: Mapping[str, Cells]
    rows: int
    origin: Origin
    remarks: Sequence[str] = ()
    """What the user should know about these rows."""
    blank: Sequence[tuple[Origin, Sequence[int]]] = ()
    """The positions of the blank rows that were skipped, for each source that has some."""
    unread: Sequence[BadRow] = ()
    """The rows that could not be cut into columns, in a run that keeps its rejects."""


@dataclass(frozen=True, eq=False)
class Piece:
    """Rows that are cut out of their source, and not examined yet."""

    values: Any
    rows: int
    size: int
    origin: Origin
    examine: Callable[[Sequence[Any], Origin, Mapping[str, Evidence]], Block]
    """Takes the values of one piece, or of several of the same `kind`."""
    kind: object = None
    remarks: Sequence[str] = ()
    blank: Sequence[int] = ()
    unread: Sequence[BadRow] = ()

    def block(self, known: Mapping[str, Evidence]) -> Block:
        return Piece.together([self], self.origin, known)

    @staticmethod
    def together(pieces: Sequence[Piece], origin: Origin, known: Mapping[str, Evidence]) -> Block:
        block = pieces[0].examine([piece.values for piece in pieces], origin, known)
        remarks = [remark for piece in pieces for remark in piece.remarks]
        blank = [(piece.origin, piece.blank) for piece in pieces if len(piece.blank)]
        unread = [row for piece in pieces for row in piece.unread]
        return replace(block, remarks=[*remarks, *block.remarks], blank=blank, unread=unread)
