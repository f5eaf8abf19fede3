"""A field that is kept in one column: what its annotation asks of the values there."""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from functools import partial
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin
from zoneinfo import ZoneInfo

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from headrace.flow.calls import options_of
from headrace.flow.errors import DataError, UsageError
from headrace.flow.names import listed
from headrace.table import arrays, types
from headrace.table.batch import Batch, Origin, checked
from headrace.table.convert import convert
from headrace.table.declared import Declared
from headrace.table.objects import cells_of
from headrace.table.parse import ZONE, without_blanks
from headrace.table.rows.column import Column
from headrace.table.rows.records import is_record
from headrace.table.rows.values import FIXED, Piece, Seen, builtins, each_value, python_values
from headrace.table.types import Type

Change = Callable[[Any], Any]


class Cell:
    """`hint` is bare: it has no `None` and no `Annotated` around it."""

    has_default = False
    """Whether a null can become a value, which the source's type may have no room for."""

    def __init__(
        self, name: str, label: str, hint: Any, marks: Sequence[Any], *, lenient: bool = False
    ) -> None:
        """A `lenient` field belongs to a model that makes values of any class from text."""
        column = next((mark for mark in marks if isinstance(mark, Column)), Column())
        self.name, self.label, self._hint = name, label, hint
        self._declared = None if column.type is None else Declared.named(column.type)
        self._parse: Change | None = column.parse or getattr(hint, "from_column", None)
        self._format: Change | None = column.format or getattr(hint, "to_column", None)
        self._kind = self._stored_kind(hint, lenient)
        limits = [mark for mark in marks if isinstance(mark, msgspec.Meta)]
        self._check: Change | None = None
        if limits:
            self._check = partial(msgspec.convert, type=Annotated[(hint, *limits)])
        own = types.JSON if self._kind is dict else FIXED.get(self._kind)
        self.type = self._declared.type if self._declared else None if self._has_own_code else own
        """None if only the values can tell."""

    def _stored_kind(self, hint: Any, lenient: bool) -> Any:
        self._has_own_code = bool(self._parse or self._format)
        origin = get_origin(hint) or hint
        if self._parse:
            return str
        if origin is Literal or isinstance(hint, enum.EnumMeta):
            choices = {getattr(one, "value", one): one for one in get_args(hint) or hint}
            kinds = set(map(type, choices))
            self._parse = partial(_chosen, choices)
            self._format = self._format or (lambda value: getattr(value, "value", value))
            return kinds.pop() if len(kinds) == 1 and kinds <= FIXED.keys() else Any
        if hint in FIXED or hint in (Decimal, datetime):
            return hint
        if hint in (Any, object) or len(options_of(hint)) > 1:
            return Any
        if is_record(origin) or (
            isinstance(origin, type)
            and issubclass(origin, Collection)
            and not issubclass(origin, str)
        ):
            return dict
        if lenient or self._format:
            self._format, self._has_own_code = self._format or _revealed, True
            return str
        raise UsageError(
            f"{self.label} has the type {getattr(hint, '__name__', hint)}, which no column holds. "
            "Annotate it with Column(parse=…, format=…), or give it from_column and to_column"
        )

    @property
    def runs_code(self) -> bool:
        return bool(self._parse or self._check or self._kind is dict or self._format)

    def type_from(self, source: Type) -> Type | None:
        """The column's type once it has been read from one of `source`."""
        keeps = {Decimal: ("decimal", "numeric"), datetime: ("timestamp", "timestamptz")}
        fits = self._kind is Any or source.family in keeps.get(self._kind, ())
        return self.type or (source if fits and not self._has_own_code else None)

    def stored(self, batch: Batch, name: str) -> Piece:
        """The column `name`, converted to this field's type."""
        source, array = Type.of(batch.data.schema.field(name)), batch.data.column(name)
        spelling = batch.spelling(name)
        if declared := self._declared:
            if not (source.is_text or (source.inferred and spelling is not None)):
                declared = replace(declared, format=None)  # a typed source is not spelled
            elif declared.format or declared.type.is_text:
                declared = declared.reading(source)
                array, source = batch.text(name), types.TEXT
                spelling = array if declared.format else None
            array = checked(partial(declared.convert, source=source), array, name, batch.origin)
            keeps = declared.format or source.family == declared.type.family
            return Piece.typed(array, declared.type, spelling if keeps else None)
        target = self.type_from(source) or self._type_for(batch, name, source)
        if self._kind is dict and source.is_text and not self._has_own_code:
            return Piece.typed(without_blanks(array), target)  # decoding it will check it
        if target.bare == source.bare:
            return Piece.typed(array, source, spelling)
        return Piece.typed(batch.converted(name, source, target), target)

    def _type_for(self, batch: Batch, name: str, source: Type) -> Type:
        if self._kind is not datetime:
            return types.NUMERIC if self._kind is Decimal else FIXED.get(self._kind, source)
        if source.family in ("timestamp", "timestamptz"):
            return source
        zoned = pc.match_substring_regex(batch.text(name), rf":\d\d(\.\d+)? ?({ZONE}|UTC)\s*$")
        return types.TIMESTAMPTZ if arrays.some(zoned) else types.TIMESTAMP

    def read(self, batch: Batch, name: str, seen: Seen) -> tuple[list[Any], int]:
        """The values, and how many of them are None."""
        piece = self.stored(batch, name)
        values = checked(
            partial(self._values, piece.evidence.type), piece.values, name, batch.origin
        )
        if self._parse:
            values = each_value(self._parse, values, name, batch.origin)
        if self._check:
            each_value(self._check, values, name, batch.origin)
        is_final = self._kind is not Decimal or piece.evidence.type.family == "decimal"
        if not self._has_own_code and is_final:
            seen.add(self.name, values, piece)
        if piece.evidence.type.family == "json":  # which has a null of its own
            return values, list(map(type, values)).count(NoneType)
        return values, piece.values.null_count

    def _values(self, type: Type, array: pa.Array) -> list[Any]:
        if self._kind is dict:
            return python_values(convert(array, type, types.JSON), types.JSON, self._hint | None)
        if self._kind is int and not pa.types.is_signed_integer(type.arrow):
            whole = types.decimal(types.MOST_DIGITS, 0)
            numbers = python_values(convert(array, type, whole), whole)
            return [None if number is None else int(number) for number in numbers]
        if self._kind is Any or (self._kind is Decimal and type.family == "decimal"):
            return python_values(array, type)
        wanted = FIXED.get(self._kind, types.NUMERIC)
        if self._kind is datetime:
            wanted = types.TIMESTAMPTZ if type.family == "timestamptz" else types.TIMESTAMP
        if type.meaning and type.meaning == wanted.family != wanted.meaning:
            type = types.TEXT  # such as `infinity`, which the conversion then names
        return python_values(convert(array, type, wanted), wanted)

    def write(self, values: Sequence[Any], origin: Origin, seen: Seen) -> Piece:
        name, target = self.name, self.type
        same = None if self._has_own_code else seen.unchanged(name, values)
        if same and (target is None or same.evidence.type.bare == target.bare):
            return same
        if self._check:
            each_value(self._check, values, name, origin)
        if self._format:
            values = each_value(self._format, values, name, origin)
        if self._kind is dict and not self._has_own_code:
            as_json = cells_of(each_value(builtins, values, name, origin), name, origin).as_json
            assert as_json
            piece = Piece.typed(as_json(), types.JSON)
        else:
            piece = Piece.of(values, name, origin)
        if target is None:
            return piece
        declared = self._declared
        if declared and declared.zone and piece.evidence.type == types.TIMESTAMP:
            local = partial(declared.convert, source=types.TIMESTAMP)
            piece = Piece.typed(checked(local, piece.values, name, origin), target)
        array = piece.as_type(target, name, origin)
        return Piece.typed(array, target, self._spelled(array, origin))

    def _spelled(self, array: pa.Array, origin: Origin) -> pa.Array | None:
        """Text in the declared format, so that a text file can be read back with it."""
        declared = self._declared
        if not declared or not (format := declared.format):
            return None
        moments = python_values(array, declared.type)
        if declared.zone:
            moments = [moment and moment.astimezone(ZoneInfo(declared.zone)) for moment in moments]
        text = arrays.strings([moment and moment.strftime(format) for moment in moments])
        back = checked(partial(declared.convert, source=types.TEXT), text, self.name, origin)
        for index in pc.indices_nonzero(pc.not_equal(back, array)).to_pylist()[:1]:
            reason = f"cannot be written as {format!r} without loss"
            raise DataError(reason, origin.place(index), self.name, str(moments[index]))
        return text


def _chosen(choices: dict[Any, Any], value: Any) -> Any:
    if value not in choices:
        raise UsageError(f"it is none of {listed(choices)}")
    return choices[value]


def _revealed(value: Any) -> Any:
    if hasattr(value, "get_secret_value"):
        return value.get_secret_value()
    return value if type(value) in (*FIXED, datetime, Decimal) else str(value)
