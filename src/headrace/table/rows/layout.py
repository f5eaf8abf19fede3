"""Where the values of a type lie in a table: in one column, under a prefix, or spread out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from typing import Annotated, Any, get_args, get_origin

import pyarrow.compute as pc

from headrace.flow.errors import DataError, UsageError, excerpt, explain
from headrace.flow.names import find, loosely, require
from headrace.table.batch import BadRows, Batch, Origin
from headrace.table.rows.cells import Cell
from headrace.table.rows.hints import column_of, refuse_recursion, unwrapped
from headrace.table.rows.records import ABSENT, Record, is_pydantic, is_record
from headrace.table.rows.values import Piece, Seen, failures_from

Pieces = dict[str, Piece]


class Layout(ABC):
    runs_code: bool
    """Whether reading does more than convert each column."""

    @abstractmethod
    def slots(self) -> Iterator[tuple[Cell, bool]]:
        """Each column, and whether it may hold nulls."""

    @abstractmethod
    def check(self, names: Collection[str]) -> None:
        """Refuse a table that lacks a column for which there is no default."""

    def found(self, names: Collection[str]) -> list[str]:
        return [name for cell, _ in self.slots() if (name := find(cell.name, names))]

    @abstractmethod
    def read(self, batch: Batch, seen: Seen) -> tuple[list[Any], int]:
        """A value for each row, and how many of them are None."""

    @abstractmethod
    def write(self, values: Sequence[Any], origin: Origin, seen: Seen) -> Pieces: ...


@dataclass(frozen=True)
class Member:
    """A field of a row, an element of a spread list, or a parameter of a function."""

    layout: Layout
    label: str
    nullable: bool
    required: bool = True

    def check(self, names: Collection[str]) -> None:
        if self.required or self.layout.found(names):
            self.layout.check(names)

    def read(self, batch: Batch, seen: Seen) -> tuple[list[Any], bool]:
        """The values, and whether some are `ABSENT`."""
        columns = self.layout.found(batch.data.schema.names)
        if not columns and not self.required:
            return [ABSENT] * len(batch), True
        if isinstance(self.layout, _Nested) and columns and (self.nullable or not self.required):
            values, nulls = _where_present(self.layout, batch, columns)
        else:
            values, nulls = self.layout.read(batch, seen)
        if not nulls or self.nullable:
            return values, False
        if not self.required:
            return [ABSENT if value is None else value for value in values], True
        raise self.empty(batch, [n for n, value in enumerate(values) if value is None])

    def empty(self, batch: Batch, indexes: Sequence[int]) -> DataError:
        reason = f"it is empty, and {self.label} needs a value. Add `| None` to allow that"
        column = next(iter(self.layout.found(batch.data.schema.names)), None)
        places = map(batch.origin.place, indexes)
        return BadRows.among([DataError(reason, place, column) for place in places].copy)


def _where_present(layout: Layout, batch: Batch, columns: list[str]) -> tuple[list[Any], int]:
    """A nested row whose columns are all null is None."""
    present = reduce(pc.or_, (batch.data.column(name).is_valid() for name in columns))
    values = iter(layout.read(batch.filter(present), Seen())[0])
    return [next(values) if there else None for there in present.to_pylist()], present.false_count


class _Single(Layout):
    def __init__(self, cell: Cell, nullable: bool) -> None:
        self._cell, self._nullable, self.runs_code = cell, nullable, cell.runs_code

    def slots(self) -> Iterator[tuple[Cell, bool]]:
        yield self._cell, self._nullable

    def check(self, names: Collection[str]) -> None:
        require(self._cell.name, names, within=f"the table, for {self._cell.label}")

    def read(self, batch: Batch, seen: Seen) -> tuple[list[Any], int]:
        return self._cell.read(batch, require(self._cell.name, batch.data.schema.names), seen)

    def write(self, values: Sequence[Any], origin: Origin, seen: Seen) -> Pieces:
        return {self._cell.name: self._cell.write(values, origin, seen)}


class _Nested(Layout):
    def __init__(self, kind: type, prefix: str, whole: Cell | None = None) -> None:
        """`whole` reads it from a JSON or struct column, where a table has that instead."""
        self._record = record = Record(kind)
        self._whole = whole
        self._members: dict[str, Member] = {}
        for field in record.fields:
            label = f"{record.name}.{field.name}"
            if not column_of(field.hint).skip:
                name = field.alias or field.name
                made = member(field.hint, name, label, prefix, lenient=is_pydantic(kind))
                self._members[field.name] = replace(made, required=field.required)
                for cell, _ in made.layout.slots():
                    cell.has_default |= not (field.required or made.nullable)
            elif field.required and field.is_argument:
                raise UsageError(f"{label} is skipped, so it needs a default")
        arguments = {field.name for field in record.fields if field.is_argument}
        self._read = {name: one for name, one in self._members.items() if name in arguments}
        self.runs_code = record.runs_code or any(m.layout.runs_code for m in self._read.values())

    def slots(self) -> Iterator[tuple[Cell, bool]]:
        return (slot for one in self._members.values() for slot in one.layout.slots())

    def _as_whole(self, names: Collection[str]) -> str | None:
        return None if not self._whole or super().found(names) else find(self._whole.name, names)

    def found(self, names: Collection[str]) -> list[str]:
        if whole := self._as_whole(names):
            return [whole]
        return [name for one in self._members.values() for name in one.layout.found(names)]

    def check(self, names: Collection[str]) -> None:
        for one in () if self._as_whole(names) else self._read.values():
            one.check(names)

    def read(self, batch: Batch, seen: Seen) -> tuple[list[Any], int]:
        if self._whole and (whole := self._as_whole(batch.data.schema.names)):
            return self._whole.read(batch, whole, Seen())
        read = {name: one.read(batch, seen) for name, one in self._read.items()}
        columns = {name: values for name, (values, _) in read.items()}
        rows: list[Any] = []
        has_gaps = any(gaps for _, gaps in read.values())

        def made(index: int) -> list[Any]:
            own = {name: values[index : index + 1] for name, values in columns.items()}
            return list(self._record.made(own, 1, has_gaps))

        def refusal(index: int, error: Exception) -> DataError:
            reason = f"it is no valid {self._record.name}: {_complaint(error)}"
            return DataError(reason, batch.origin.place(index))

        try:
            rows.extend(self._record.made(columns, len(batch), has_gaps))
        except Exception as error:
            rest = range(len(rows) + 1, len(batch))
            raise failures_from(refusal(len(rows), error), rest, made, refusal) from error
        return rows, 0

    def write(self, values: Sequence[Any], origin: Origin, seen: Seen) -> Pieces:
        def refusals() -> Iterator[DataError]:
            for index, value in enumerate(values):
                try:
                    self._record.columns([value])
                except ValueError as error:
                    yield DataError(str(error), origin.place(index))

        try:
            columns = self._record.columns(values)
        except ValueError:
            if next(refusals(), None) is None:
                raise
            raise BadRows.among(refusals) from None
        pieces: Pieces = {}
        for field, column in zip(self._record.fields, columns, strict=True):
            if field.name in self._members:
                pieces |= self._members[field.name].layout.write(column, origin, seen)
        return pieces


def _complaint(error: Exception) -> str:
    if not hasattr(error, "error_count") or not hasattr(error, "errors"):
        return explain(error)
    return "; ".join(f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors())


class _Spread(Layout):
    runs_code = True

    def __init__(self, elements: Sequence[Member], container: type, name: str) -> None:
        self._elements, self._container, self._name = elements, container, name

    def slots(self) -> Iterator[tuple[Cell, bool]]:
        return ((cell, True) for one in self._elements for cell, _ in one.layout.slots())

    def check(self, names: Collection[str]) -> None:
        self._elements[0].layout.check(names)
        if beyond := find(f"{self._name}_{len(self._elements) + 1}", names):
            raise UsageError(f"column {beyond!r} would be lost. Give its field a larger spread")

    def read(self, batch: Batch, seen: Seen) -> tuple[list[Any], int]:
        optional = [replace(one, required=False, nullable=False) for one in self._elements]
        lists = []
        columns = [one.read(batch, seen)[0] for one in optional]
        for index, row in enumerate(map(list, zip(*columns, strict=True))):
            while row and row[-1] is ABSENT:
                row.pop()
            for one, value in zip(self._elements, row, strict=False):
                if value is ABSENT and not one.nullable:
                    raise one.empty(batch, [index])
            lists.append(self._container(None if value is ABSENT else value for value in row))
        return lists, 0

    def write(self, values: Sequence[Any], origin: Origin, seen: Seen) -> Pieces:
        room = len(self._elements)
        for index, some in enumerate(values):
            if some is not None and (not isinstance(some, list | tuple) or len(some) > room):
                reason = f"{excerpt(some)} is no list of at most {room}"
                raise DataError(reason, origin.place(index), self._name)
        pieces: Pieces = {}
        for n, one in enumerate(self._elements):
            column = [some[n] if some and n < len(some) else None for some in values]
            pieces |= one.layout.write(column, origin, seen)
        return pieces


def member(hint: Any, name: str, label: str, prefix: str = "", *, lenient: bool = False) -> Member:
    bare, marks, nullable = unwrapped(hint)
    column = column_of(hint)
    name = prefix + (column.name or name)
    layout: Layout
    if column.spread:
        container = get_origin(bare) or bare
        if container not in (list, tuple, Sequence):
            raise UsageError(f"{label} is no list, so it cannot be spread")
        element: Any = Annotated[
            next(iter(get_args(bare)), Any), replace(column, name=None, spread=None)
        ]
        numbers = range(1, column.spread + 1)
        elements = [member(element, f"{name}_{n}", label, lenient=lenient) for n in numbers]
        layout = _Spread(elements, tuple if container is tuple else list, name)
    elif is_record(bare) and not (column.parse or column.type or hasattr(bare, "from_column")):
        refuse_recursion(bare, ())
        start = f"{name}_" if column.prefix is None else prefix + column.prefix
        layout = _Nested(bare, start, Cell(name, label, bare, ()))
    else:
        layout = _Single(Cell(name, label, bare, [column, *marks], lenient=lenient), nullable)
    return Member(layout, label, nullable)


@lru_cache(maxsize=256)
def row_layout(kind: type) -> Layout:
    if not is_record(kind):
        raise UsageError(
            f"{excerpt(kind)} is no class of rows. Use a dataclass, a TypedDict, a NamedTuple, "
            "or a msgspec or pydantic model"
        )
    refuse_recursion(kind, ())
    layout = _Nested(kind, "")
    owners: dict[str, Cell] = {}
    for cell, _ in layout.slots():
        if (other := owners.setdefault(loosely(cell.name), cell)) is not cell:
            raise UsageError(f"{other.label} and {cell.label} are both on column {cell.name!r}")
    if not owners:
        raise UsageError(f"{kind.__name__} skips all its fields")
    return layout


def read_dicts(batch: Batch, seen: Seen) -> list[dict[str, Any]]:
    names = batch.data.schema.names
    columns = [Cell(name, name, Any, ()).read(batch, name, seen)[0] for name in names]
    return [dict(zip(names, row, strict=False)) for row in zip(*columns, strict=True)]


def read_rows(batch: Batch, kind: type | None, seen: Seen) -> list[Any]:
    return read_dicts(batch, seen) if kind is None else row_layout(kind).read(batch, seen)[0]
