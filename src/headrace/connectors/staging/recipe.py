"""Puts a plan, or a fact about it, into words that are the same in every process."""

from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cached_property, partial
from hashlib import sha256
from inspect import Parameter
from types import CodeType, FunctionType, MethodType
from typing import Any

import pyarrow as pa

from headrace.connectors.databases.reader import Reader
from headrace.connectors.files.source import Input
from headrace.connectors.location import Location
from headrace.flow.errors import UsageError
from headrace.flow.identities import fingerprint
from headrace.flow.pace import Pace
from headrace.flow.state import StepState

_PLAIN = (str, bytes, int, float, range, Enum, type(None))
_CHANGES_NO_ROW = (Pace, Parameter)
_CONTAINERS = (list, dict, set, bytearray)


def digest(text: str) -> str:
    return sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


class Words:
    def __init__(self) -> None:
        self.modules: set[str] = set()
        """Those of the functions and classes that it has come across."""
        self._under_way: set[int] = set()

    def of(self, value: Any) -> str:
        if isinstance(value, _PLAIN):
            self.modules.add(type(value).__module__)
            return repr(value)
        if id(value) in self._under_way or isinstance(value, _CHANGES_NO_ROW):
            return ""
        self._under_way.add(id(value))
        try:
            if isinstance(value, list | tuple):
                return f"[{', '.join(map(self.of, value))}]"
            if isinstance(value, Set):
                return f"{{{', '.join(sorted(map(self.of, value)))}}}"
            return self.of(self._makings(value))
        finally:
            self._under_way.discard(id(value))

    def _makings(self, value: Any) -> Any:
        match value:
            case Mapping():
                return list(value.items())
            case StepState():
                return value.name
            case Input() | Reader():
                return value.location
            case Location():
                return str(value.path or value)
            case pa.Schema():
                return value.serialize().hex()
            case pa.DataType():
                return pa.schema([("", value)])
            case partial():
                return value.func, value.args, value.keywords
            case MethodType():
                return value.__func__, value.__self__
            case CodeType():
                return value.co_code, value.co_consts, value.co_names
            case FunctionType():
                return self._named(value), value.__code__, _settings_of(value)
            case type():
                return self._named(value)
        return self._named(type(value)), _state_of(value)

    def _named(self, value: Any) -> str:
        self.modules.add(value.__module__ or "")
        return f"{value.__module__}.{value.__qualname__}"


def _settings_of(function: FunctionType) -> list[Any]:
    """What it was made with. A list or a dict among that is taken for its own notes, or a cache."""
    given = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is empty
            given.append(cell.cell_contents)
    if "__file__" not in (names := function.__globals__):  # else the file stands for them
        given += [names[name] for name in function.__code__.co_names if name in names]
    return [value for value in given if not isinstance(value, _CONTAINERS)]


def _state_of(value: Any) -> Any:
    kind = type(value)
    if is_dataclass(value):
        return [getattr(value, field.name, None) for field in fields(value) if field.compare]
    if kind.__module__.startswith("headrace.") or callable(value):
        own = getattr(value, "__dict__", {}).items()
        return {n: v for n, v in own if not isinstance(getattr(kind, n, None), cached_property)}
    with suppress(UsageError):  # a connection, for one, which its class must stand for
        return fingerprint(value)
