"""Records as a block of columns. JSON, JSON Lines and XML all come here, each record as JSON.

A value is kept as the token that spells it, so no number meets a float. Objects and lists are
taken apart in the same way, one level at a time.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.files.options import InferringOptions
from headrace.connectors.files.tokens import BadToken, Tokens, TooManyKeys, members_of
from headrace.flow.errors import DataError, HeadraceError, excerpt
from headrace.table import arrays, types
from headrace.table.batch import BadRows, Origin
from headrace.table.cells import Block, Cells, Column, Doubt, Piece
from headrace.table.declared import Declared
from headrace.table.evidence import MOST_MEMBERS, Evidence, examine
from headrace.table.objects import MOST_NAMES
from headrace.table.rejects import BadRow, sift_rows
from headrace.table.written import Style, declared_text, written_cells

# What lies deeper stays JSON, since Parquet and DuckDB slow down with each level.
DEEPEST_STRUCTURE = 16

_JSON = Evidence.of(types.JSON)
_SPECIAL = arrays.strings(["NaN", "Infinity", "-Infinity"])  # JSON has these only as strings


@dataclass(frozen=True)
class Records:
    options: InferringOptions
    style: Style
    verbatim: bool = False
    """Whether every column is JSON, as it stands."""

    def piece(self, records: Sequence[bytes], origin: Origin) -> Piece:
        return Piece(
            records, len(records), sum(map(len, records)), origin, self._examined, self.style
        )

    def _examined(
        self, parts: Sequence[Sequence[bytes]], origin: Origin, known: Mapping[str, Evidence]
    ) -> Block:
        return self.block(list(chain.from_iterable(parts)), origin, known)

    def block_of_sound(
        self, records: Sequence[bytes], origin: Origin, known: Mapping[str, Evidence]
    ) -> Block:
        """For a run that keeps its rejects: the records that cannot be read go into `unread`."""

        def attempt(kept: pa.Array) -> Block:
            return self.block(list(compress(records, kept.to_pylist())), origin.only(kept), known)

        errors: dict[int, DataError] = {}
        block = sift_rows(attempt, origin, len(records), errors.update)
        texts = {index: bytes(records[index]).decode(errors="replace") for index in errors}
        return replace(block, unread=[BadRow(errors[n], text=texts[n]) for n in errors])

    def block(self, records: Sequence[Any], origin: Origin, known: Mapping[str, Evidence]) -> Block:
        name, cells = None, {}
        try:
            columns = members_of(records, MOST_NAMES)
            declared = self.options.declared_for(columns)
            for name, tokens in columns.items():
                if self.verbatim:
                    cells[name] = Cells.typed(tokens.text, types.JSON)
                elif name in declared:
                    cells[name] = self._declared(tokens, declared[name], name, origin)
                else:
                    cells[name] = self._cells(tokens, known.get(name), 0)
        except BadToken as bad:
            each = partial(_errors, BadToken(bad.index, bad.reason), bad.others, origin, name)
            raise BadRows.among(each) from None
        except TooManyKeys:
            reason = f"the rows from here have over {MOST_NAMES} different keys"
            raise HeadraceError(f"{origin.place(0)}: {reason}. Are they data, not names?") from None
        return Block(cells, len(records), origin)

    def _declared(self, tokens: Tokens, declared: Declared, name: str, origin: Origin) -> Cells:
        tokens = tokens.without(self.options.null_values)
        if declared.type == types.JSON and tokens.kinds != {"string"}:
            return Cells.typed(tokens.text, types.JSON)
        return declared_text(tokens.unquoted(), self.style, declared, name, origin)

    def _cells(self, tokens: Tokens, known: Evidence | None, depth: int) -> Cells:
        tokens = tokens.without(self.options.null_values)
        kinds = tokens.kinds
        if not kinds:
            return Cells(pa.nulls(len(tokens)), Evidence())
        if known and types.JSON in known.kinds:
            cells = Cells(tokens.text, _JSON)
        elif kinds == {"string"}:
            cells = written_cells(tokens.unquoted(), self.style, known)
        elif kinds == {"boolean"}:
            cells = Cells(tokens.text, *examine(tokens.text))
        elif kinds == {"number"} or (kinds == {"number", "string"} and _are_special(tokens)):
            cells = _numbers(tokens.unquoted())
        elif kinds == {"object"} and depth < DEEPEST_STRUCTURE:
            cells = self._objects(tokens, known, depth + 1)
        elif kinds == {"list"} and depth < DEEPEST_STRUCTURE:
            cells = self._lists(tokens, known, depth + 1)
        else:
            cells = Cells(tokens.text, _JSON)
        found = replace(cells.evidence, from_json=self.style.only_dates)
        doubt = partial(_doubt, tokens, cells)
        return replace(cells, evidence=found, as_json=lambda: tokens.text, doubt=doubt)

    def _objects(self, tokens: Tokens, known: Evidence | None, depth: int) -> Cells:
        try:
            members = tokens.members(MOST_MEMBERS)
        except TooManyKeys:
            return Cells(tokens.text, _JSON)
        before = dict(known.members or ()) if known else {}
        parts = {name: self._cells(part, before.get(name), depth) for name, part in members.items()}

        def settle(total: Evidence) -> Column | None:
            if total.type.family != "nested":
                return None
            absent = Cells(pa.nulls(len(tokens)), Evidence())
            columns = [_part(parts.get(name, absent), found) for name, found in total.members or ()]
            fields, mask = list(total.type.arrow), tokens.text.is_null()
            return Column(
                pa.StructArray.from_arrays(columns, fields=fields, mask=mask), tokens.text
            )

        found = Evidence(members=tuple((name, part.evidence) for name, part in parts.items()))
        return Cells(tokens.text, found, settle=settle)

    def _lists(self, tokens: Tokens, known: Evidence | None, depth: int) -> Cells:
        elements, offsets = tokens.elements()
        try:
            part = self._cells(elements, known and known.element, depth)
        except BadToken as bad:
            raise BadToken(
                int(np.searchsorted(offsets, bad.index, "right")) - 1, bad.reason
            ) from None

        def settle(total: Evidence) -> Column | None:
            if total.type.family != "nested" or total.element is None:
                return None
            values, mask = _part(part, total.element), tokens.text.is_null()
            bounds = arrays.from_numpy(offsets)
            lists = pa.ListArray.from_arrays(bounds, values, total.type.arrow, mask=mask)
            return Column(lists, tokens.text)

        return Cells(tokens.text, Evidence(element=part.evidence), settle=settle)


def _errors(
    first: BadToken, others: Iterable[BadToken], origin: Origin, name: str | None
) -> Iterator[DataError]:
    return (DataError(bad.reason, origin.place(bad.index), name) for bad in chain([first], others))


def _part(cells: Cells, total: Evidence) -> pa.Array:
    return cells.column(total, total.part).values


def _are_special(tokens: Tokens) -> bool:
    strings = tokens.unquoted().filter(arrays.from_numpy(tokens.are("string")))
    return arrays.every(pc.is_in(strings, _SPECIAL))


def _numbers(text: pa.Array) -> Cells:
    lower = pc.replace_substring(text, "E", "e") if arrays.contains_any(text, b"E") else text
    found, parsed = examine(lower)
    if found.numbers is None:
        return Cells(text, _JSON)
    return Cells(text, Evidence(numbers=replace(found.numbers, quantities=True)), parsed)


def _doubt(tokens: Tokens, cells: Cells, before: Evidence, after: Evidence) -> Doubt | None:
    if after.type != types.JSON:
        return cells.doubt(before, after) if cells.doubt else None
    usual = _kind_of(before) or max(sorted(tokens.kinds), key=lambda kind: tokens.are(kind).sum())
    for row in map(int, np.flatnonzero(~(tokens.are(usual) | tokens.are("null")))[:1]):
        shown = excerpt(tokens.unquoted()[row].as_py())
        return Doubt(row, f"{shown} stands among {usual}s. Correct it, or set null_values or types")
    return None


def _kind_of(found: Evidence) -> str | None:
    seen = {
        "number": found.numbers,
        "boolean": types.BOOLEAN in found.kinds,
        "object": found.members is not None,
        "list": found.element,
        "string": found.kinds,
    }
    return next((kind for kind, is_seen in seen.items() if is_seen), None)
