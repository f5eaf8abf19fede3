"""Knows elements by their content, since a retry may find a collection changed or reordered."""

from collections import Counter
from collections.abc import Mapping, Set
from dataclasses import fields, is_dataclass
from hashlib import blake2b
from typing import Any

from headrace.flow.state import lock

_DEEPEST = 8
_PLAIN = (str, bytes, int, float, type(None))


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
            content = _content(self._item, _DEEPEST).encode(errors="backslashreplace")
            digest = blake2b(content, digest_size=12).hexdigest()
            with lock:
                if not self._text:
                    self._seen[digest] += 1
                    self._text = f"{digest}.{self._seen[digest]}"
        return self._text


def _content(value: Any, depth: int) -> str:
    """Like `repr`, but the same in every process: without addresses, and with sets in order."""
    kind = type(value)
    if isinstance(value, _PLAIN):
        return repr(value)
    if not depth or callable(value):
        return str(getattr(value, "__qualname__", kind.__qualname__))
    if isinstance(value, Mapping | Set):
        items = value.items() if isinstance(value, Mapping) else value
        return str(sorted(_content(item, depth - 1) for item in items))
    if isinstance(value, list | tuple):
        return ", ".join(_content(item, depth - 1) for item in value).join("[]")
    if is_dataclass(value):
        return _content({one.name: getattr(value, one.name, None) for one in fields(value)}, depth)
    if " at 0x" not in (text := repr(value)):
        return text
    names = [*getattr(value, "__dict__", ()), *getattr(kind, "__slots__", ())]
    own = {name: getattr(value, name, None) for name in names if not name.startswith("__")}
    return kind.__qualname__ + _content(own, depth)
