"""Pickles the user's functions and values for a worker, where cloudpickle alone would lose some."""

import dataclasses
import io
import sys
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any, get_type_hints

import cloudpickle

from headrace.flow.base import Base

LARGEST_VARIABLE = 16 << 20
_CACHED = type(lru_cache(len))


def packed(value: Any) -> bytes:
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def as_variable(value: Any) -> bytes | None:
    """None for one that a worker must get from its own import of the module."""
    if isinstance(value, ModuleType | Base):
        return None
    with suppress(Exception):
        _Pickler(file := _Limited()).dump(value)
        return file.getvalue()
    return None


class _Limited(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > LARGEST_VARIABLE:
            raise OverflowError
        return super().write(data)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if value is dataclasses.MISSING:  # a copy would be taken for a field's default
            return getattr, (dataclasses, "MISSING")
        if not isinstance(value, FunctionType | type | _CACHED):
            return super().reducer_override(value)
        module, name = value.__module__, value.__qualname__
        found = None if module == "__main__" else getattr(sys.modules.get(module), name, None)
        # Pickle finds a function by its name, which `@step` has given to the step.
        if isinstance(found, Base) and getattr(found, "function", None) is value:
            return _decorated, (module, name)
        if isinstance(value, _CACHED) and found is not value:
            return _cached, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, type) and module == "__main__":
            _resolve_annotations(value)
        return super().reducer_override(value)


def _resolve_annotations(kind: type) -> None:
    """As text they would be looked up in the worker's own script."""
    with suppress(NameError):
        hints = get_type_hints(kind, include_extras=True)
        if own := kind.__annotations__:
            kind.__annotations__ = {name: hints[name] for name in own}


def _decorated(module: str, name: str) -> Any:
    return getattr(import_module(module), name).function


def _cached(function: Any, parameters: Any) -> Any:
    return lru_cache(**parameters)(function)
