"""Lifts the records out of a small JSON page in one pass, at half the cost of walking to them."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import msgspec

from headrace.connectors.files.source import Bytes, InMemory


class Lifter:
    def __init__(self, path: Sequence[str]) -> None:
        self._depth = len(path)
        shape = reduce(_around, reversed(path), list[msgspec.Raw])
        self._decode: Callable[[bytes], Any] = msgspec.json.Decoder(shape).decode

    def lift(self, data: Bytes) -> tuple[list[bytes], Bytes]:
        """The records, and the page with an empty list. An unusual page is left as it is."""
        if data.codec or not isinstance(data.content, InMemory):
            return [], data
        whole = data.content.data
        try:
            whole.decode()  # msgspec does not check what it leaves raw
            *others, last = records = list(map(bytes, self._records(whole)))
            start = whole.index(records[0])
            end = whole.index(last, start + sum(map(len, others))) + len(last)
            rest = whole[:start] + whole[end:]
            # Records are left if the first or the last has a double, which was found for it.
            is_clean = not self._records(rest)
        except (ValueError, RecursionError):
            is_clean = False
        return (records, Bytes(data.name, InMemory(rest))) if is_clean else ([], data)

    def _records(self, page: bytes) -> list[msgspec.Raw]:
        found: Any = self._decode(page)
        for _ in range(self._depth):
            found = found.inner
        return list(found)


def _around(inner: Any, key: str) -> Any:
    return msgspec.defstruct("Envelope", [("inner", inner)], rename={"inner": key}, gc=False)
