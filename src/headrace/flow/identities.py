"""Knows elements by their content, since a later run may find a collection changed or reordered."""

import copyreg
import os
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from hashlib import blake2b
from pickle import PickleError
from types import FunctionType, ModuleType, NoneType
from typing import Any
from uuid import UUID

from headrace.flow.errors import UsageError
from headrace.flow.state import lock
from headrace.flow.streams import Deferred

_TOLD_BY_REPR = {str, int, float, bool, NoneType, complex, range, Decimal, UUID, date, timedelta}


class Identity:
    """It is worked out when it is first put into words, which most elements never are."""

    __slots__ = ("_item", "_seen", "_text")

    def __init__(self, item: object, seen: Counter[str]) -> None:
        """`seen` belongs to the collection, and tells equal elements apart.

        >>> seen, again = Counter(), Counter()
        >>> a, b, second_a = (str(Identity(item, seen)) for item in "aba")
        >>> [str(Identity(item, again)) for item in "baa"] == [b, a, second_a] and a != second_a
        True
        """
        self._item, self._seen, self._text = item, seen, ""

    def __str__(self) -> str:
        if not self._text:
            content = digest(_Lenient().content(self._item)).hex()
            with lock:
                if not self._text:
                    self._seen[content] += 1
                    self._text = f"{content}.{self._seen[content]}"
        return self._text


def fingerprint(value: object) -> bytes:
    """Of all its content, and the same in every process. A value that hides some is refused."""
    return digest(_Exact().content(value))


def digest(content: str | bytes) -> bytes:
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    return blake2b(data, digest_size=16).digest()


class _Exact:
    """Like `repr`, but with nothing cut short, no addresses, and sets and keys in order."""

    def __init__(self) -> None:
        self._met: dict[int, tuple[object, str]] = {}

    def content(self, value: Any) -> str:
        kind = type(value)
        if kind in _TOLD_BY_REPR:
            return repr(value)
        if kind in (datetime, time):
            return f"{kind.__name__}({value.isoformat()})"
        if met := self._met.get(id(value)):
            return met[1]
        # The value is held, or another could get its id. This text stands if it contains itself.
        self._met[id(value)] = value, f"itself({len(self._met)})"
        try:
            text = digest(self._of_whole(value)).hex()
        except (TypeError, PickleError, RecursionError):
            text = self._of_opaque(value)
        self._met[id(value)] = value, text
        return text

    def _of_whole(self, value: Any) -> str:
        content, kind = self.content, type(value)
        if isinstance(value, Mapping):
            return str(sorted([f"{content(key)}: {content(one)}" for key, one in value.items()]))
        if isinstance(value, bytes | bytearray | memoryview):
            return f"bytes({digest(bytes(value)).hex()})"
        if isinstance(value, Set):
            return f"set({sorted(map(content, value))})"
        if isinstance(value, Sequence) and not isinstance(value, str):
            return f"list({', '.join(map(content, value))})"
        if isinstance(value, type | ModuleType):
            return f"name({getattr(value, '__qualname__', value.__name__)})"
        if is_dataclass(value) and not isinstance(value, Deferred):
            parts = [content(getattr(value, one.name, None)) for one in fields(value)]
            return f"{kind.__qualname__}({', '.join(parts)})"
        return kind.__qualname__ + self._of_object(value)

    def _of_object(self, value: Any) -> str:
        if isinstance(value, FunctionType) and "<" not in value.__qualname__:
            return f"{value.__module__}:{value.__qualname__}"
        if isinstance(value, FunctionType | Deferred):
            raise TypeError
        if isinstance(value, os.PathLike):
            return self.content(os.fspath(value))
        if hasattr(value, "to_pylist"):  # Arrow's buffers also hold what a slice was cut from
            return self.content([str(getattr(value, "schema", None)), value.to_pylist()])
        reduce = copyreg.dispatch_table.get(type(value))
        made = reduce(value) if reduce else value.__reduce_ex__(2)
        if isinstance(made, str):
            return made
        # The last two, where there are that many, are iterators over its items.
        return self.content([made[:3], [list(items or ()) for items in made[3:5]]])

    def _of_opaque(self, value: object) -> str:
        raise UsageError(
            f"a checkpoint knows a slice by its content, and cannot see that of a "
            f"{type(value).__qualname__}. Give it plain values, such as paths or keys"
        )


class _Lenient(_Exact):
    """For a run's own retries. Elements that look alike are told apart by their order."""

    def _of_object(self, value: Any) -> str:
        if hasattr(value, "__array__") or hasattr(value, "to_pylist"):
            with suppress(UsageError):
                return _Exact().content(value)
        # It leaves out what changes from one attempt to the next, such as a reply's headers.
        text = repr(value)
        is_whole = not any(sign in text for sign in (" at 0x", "...", "…"))
        return text if is_whole else super()._of_object(value)

    def _of_opaque(self, value: object) -> str:
        return str(getattr(value, "__qualname__", type(value).__qualname__))
