"""The five kinds of class that a row can be, behind one face."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum
from operator import attrgetter
from typing import (
    Annotated,
    Any,
    NamedTuple,
    NotRequired,
    Required,
    get_args,
    get_origin,
    get_type_hints,
)

import msgspec

from headrace.flow.errors import UsageError, excerpt


class _Absent(Enum):
    ABSENT = 0


ABSENT: Any = _Absent.ABSENT
"""Stands for a value that is left to the field's default."""


class UnresolvedError(UsageError):
    """An annotation names something that cannot be found."""


class Field(NamedTuple):
    name: str
    hint: Any
    required: bool
    alias: str | None = None
    is_argument: bool = True
    """If not, the class computes it. It is written and not read."""


def is_record(hint: Any) -> bool:
    marks = ("__dataclass_fields__", "__required_keys__", "_fields", "__struct_fields__")
    return isinstance(hint, type) and (any(hasattr(hint, m) for m in marks) or is_pydantic(hint))


def is_pydantic(kind: Any) -> bool:
    return isinstance(kind, type) and hasattr(kind, "model_validate")


class Record:
    def __init__(self, kind: Any) -> None:
        self.kind, self.name = kind, kind.__name__
        self.is_dict = issubclass(kind, dict)
        self.fields = _pydantic_fields(kind) if is_pydantic(kind) else _fields(kind, _hints(kind))
        if not self.fields:
            raise UsageError(f"{self.name} has no fields, so it cannot be a row")
        self._names = [field.name for field in self.fields]
        self._arguments = [field.name for field in self.fields if field.is_argument]
        self._make: Callable[..., Any] = kind
        if is_pydantic(kind):
            self._make = lambda **values: kind.model_validate(values, by_name=True, by_alias=False)
        self._by_position = not self.is_dict and _positional(kind) == self._arguments
        self.runs_code = (
            is_pydantic(kind)
            or hasattr(kind, "__post_init__")
            or hasattr(kind, "__pydantic_validator__")
            or self._names != self._arguments
        )

    def made(self, columns: Mapping[str, Sequence[Any]], count: int, gaps: bool) -> Iterator[Any]:
        """With `gaps`, some values are `ABSENT`."""
        if self._by_position and not gaps and list(columns) == self._arguments:
            return map(self._make, *columns.values())
        rows = zip(*columns.values(), strict=True) if columns else [()] * count
        names = list(columns)
        if gaps:
            dicts = (
                {n: v for n, v in zip(names, row, strict=True) if v is not ABSENT} for row in rows
            )
        else:
            dicts = (dict(zip(names, row, strict=False)) for row in rows)
        return dicts if self.is_dict else (self._make(**values) for values in dicts)

    def columns(self, rows: Sequence[Any]) -> list[list[Any]]:
        """The values of each field. A row of None has None in all. Raises `ValueError`."""
        if not self.is_dict and set(map(type, rows)) <= {self.kind}:
            return [list(map(attrgetter(name), rows)) for name in self._names]
        known = set(self._names)
        dicts = [self._members(row, known) for row in rows]
        return [[row.get(name) for row in dicts] for name in self._names]

    def _members(self, row: Any, known: set[str]) -> Mapping[str, Any]:
        if isinstance(row, dict):
            if not known.issuperset(row):
                extra = next(name for name in row if name not in known)
                raise ValueError(f"the result has the key {extra!r}, which {self.name} lacks")
            return row
        if row is None:
            return {}
        if self.is_dict or not isinstance(row, self.kind):
            raise ValueError(f"{excerpt(row)} is no {self.name}")
        return {name: getattr(row, name) for name in known}


def _hints(kind: Any) -> dict[str, Any]:
    try:
        return get_type_hints(kind, include_extras=True)
    except NameError:
        pass
    try:  # a class inside a function may still name itself
        return get_type_hints(kind, localns={kind.__name__: kind}, include_extras=True)
    except NameError as error:
        raise UnresolvedError(
            f"cannot resolve the annotations of {kind.__name__}: {error}. Define the classes that "
            "it names at the top of their module"
        ) from None


def _fields(kind: Any, hints: dict[str, Any]) -> list[Field]:
    if dataclasses.is_dataclass(kind):
        return [
            Field(
                f.name,
                hints[f.name],
                f.default is f.default_factory is dataclasses.MISSING,
                is_argument=f.init,
            )
            for f in dataclasses.fields(kind)
        ]
    if issubclass(kind, msgspec.Struct):
        return [
            Field(f.name, hints[f.name], f.required, f.encode_name)
            for f in msgspec.structs.fields(kind)
        ]
    if issubclass(kind, dict):
        return [_key(name, hint, name in kind.__required_keys__) for name, hint in hints.items()]
    return [Field(n, hints.get(n, Any), n not in kind._field_defaults) for n in kind._fields]


def _key(name: str, hint: Any, required: bool) -> Field:
    # Postponed annotations hide these marks from `__required_keys__`.
    if get_origin(hint) in (Required, NotRequired):
        return Field(name, get_args(hint)[0], get_origin(hint) is Required)
    return Field(name, hint, required)


def _pydantic_fields(kind: Any) -> list[Field]:
    return [
        Field(
            name,
            Annotated[(info.annotation, *info.metadata)] if info.metadata else info.annotation,
            info.is_required(),
            info.validation_alias if isinstance(info.validation_alias, str) else info.alias,
        )
        for name, info in kind.model_fields.items()
    ]


def _positional(kind: Any) -> list[str]:
    return [] if is_pydantic(kind) else list(getattr(kind, "__match_args__", ()))
