"""Puts a plan, or a fact about it, into words that are the same in every process."""

from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cached_property, partial
from hashlib import sha256
from inspect import Parameter
from types import CodeType, FunctionType, MethodType, ModuleType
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


def digest(text: str) -> str:
    return sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


class Words:
    def __init__(self) -> None:
        self.modules: set[str] = set()
        """Those of the functions and classes that it has come across."""
        self._met: dict[int, tuple[int, object]] = {}

    def of(self, value: Any) -> str:
        if isinstance(value, _PLAIN):
            self.modules.add(type(value).__module__)
            return repr(value)
        if isinstance(value, tuple):
            return f"({', '.join(map(self.of, value))})"
        if isinstance(value, Set):
            return f"{{{', '.join(sorted(Words().of(one) for one in value))}}}"
        if isinstance(value, _CHANGES_NO_ROW):
            return ""
        if met := self._met.get(id(value)):
            return f"#{met[0]}"
        self._met[id(value)] = len(self._met), value  # it is held, or another could get its id
        return self.of(self._makings(value))

    def _makings(self, value: Any) -> Any:
        match value:
            case list():
                return tuple(value)
            case Mapping():
                return tuple(value.items())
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
            case ModuleType():
                self.modules.add(value.__name__)
                return value.__name__
            case type():
                return self._named(value)
        return self._named(type(value)), _state_of(value)

    def _named(self, value: Any) -> str:
        self.modules.add(value.__module__ or "")
        return f"{value.__module__}.{value.__qualname__}"


def _settings_of(function: FunctionType) -> list[Any]:
    """What it was made with."""
    given = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is empty
            given.append(cell.cell_contents)
    if "__file__" not in (names := function.__globals__):  # else the file stands for them
        given += [names[name] for name in function.__code__.co_names if name in names]
    return given


def _state_of(value: Any) -> Any:
    kind = type(value)
    if is_dataclass(value):
        own = (field.name for field in fields(value) if field.compare)
        # Keys to a bucket may be renewed, and its files have their stamps.
        return [getattr(value, name, None) for name in own if name != "storage_options"]
    if not (kind.__module__.startswith("headrace.") or callable(value)):
        with suppress(UsageError):  # it holds something like a lock, for which its class stands
            return fingerprint(value)
    names = [*getattr(value, "__dict__", ()), *getattr(kind, "__slots__", ())]
    kept = (name for name in names if not isinstance(getattr(kind, name, None), cached_property))
    return {name: getattr(value, name, None) for name in kept}
