"""JSON values as they are spelled, a column at a time. msgspec checks them and takes them apart."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.files.flat_records import flat_columns
from headrace.flow.errors import excerpt
from headrace.flow.names import first_repeat
from headrace.table import arrays

_KINDS = {
    "null": b"n\0",
    "string": b'"',
    "number": b"-0123456789",
    "boolean": b"tf",
    "object": b"{",
    "list": b"[",
}
_KIND_OF_FIRST_BYTE = np.zeros(256, np.uint8)
for _number, _firsts in enumerate(_KINDS.values()):
    _KIND_OF_FIRST_BYTE[list(_firsts)] = _number

_ESCAPES = dict(zip('\\"/bfnrt', '\0"/\b\f\n\r\t', strict=True))
_ABSENT = msgspec.Raw(b"")
_RECORDS_FOR_KEYS = 20
_NOT_FINITE = re.compile(rb'"(?:[^"\\]++|\\.)*+"|(NaN|-?Infinity)', re.DOTALL)

_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_elements = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_string = msgspec.json.Decoder(str).decode


class BadToken(Exception):
    def __init__(self, index: int, reason: str, others: Iterable[BadToken] = ()) -> None:
        """`others` are the later ones that are bad in a like way. They are found on demand."""
        self.index, self.reason, self.others = index, reason, others


class TooManyKeys(Exception):
    pass


class Tokens:
    """Each is followed by NUL, which JSON never holds. An absent member's token is empty."""

    def __init__(self, data: bytes, offsets: Any) -> None:
        self._data, self._offsets = data, offsets
        self._firsts = np.frombuffer(data, np.uint8)[offsets[:-1]]
        self._kinds = _KIND_OF_FIRST_BYTE[self._firsts]

    @staticmethod
    def of(spelled: Iterable[Any]) -> Tokens:
        data = b"\0".join([*spelled, b""])
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == 0) + 1
        return Tokens(data, np.concatenate([[0], ends]).astype(np.int32))

    def colons(self, key: str) -> int:
        """Those in the members that these are the values of."""
        return _colons(self._data) + int(np.count_nonzero(self._firsts)) * (1 + key.count(":"))

    def __len__(self) -> int:
        return len(self._kinds)

    @cached_property
    def kinds(self) -> set[str]:
        counts = np.bincount(self._kinds)
        return {kind for kind, count in zip(_KINDS, counts, strict=False) if count} - {"null"}

    def are(self, kind: str) -> Any:
        return self._kinds == list(_KINDS).index(kind)

    @cached_property
    def text(self) -> pa.Array:
        return self._trimmed(0)

    def each(self, null: bytes) -> list[bytes]:
        tokens = self._data.split(b"\0")[:-1]
        for index in np.flatnonzero(self.are("null")).tolist():
            tokens[index] = null
        return tokens

    def unquoted(self) -> pa.Array:
        """Strings as the text that they stand for, and other values as they are spelled."""
        if "string" not in self.kinds:
            return self.text
        is_string = arrays.from_numpy(self.are("string"))
        escapes = _escapes(self._data)
        text = _unescaped(self._trimmed(1), escapes)
        if self.kinds != {"string"}:
            text = pc.if_else(is_string, text, self.text)
        if "u" not in escapes:
            return text
        coded = pc.and_kleene(is_string, pc.match_substring(self.text, r"\u"))
        decoded: list[str] = []
        try:
            decoded.extend(map(_decode_string, self.text.filter(coded).to_pylist()))
        except ValueError:
            index = pc.indices_nonzero(coded)[len(decoded)].as_py()
            raise BadToken(index, "the text has half of a surrogate pair") from None
        return pc.replace_with_mask(text, coded, arrays.strings(decoded))

    def elements(self) -> tuple[Tokens, Any]:
        """Those of all the lists, and the offset at which each list begins among them."""
        lists = list(map(_decode_elements, self.each(null=b"[]")))
        offsets = np.cumsum([0, *map(len, lists)], dtype=np.int32)
        return Tokens.of(chain.from_iterable(lists)), offsets

    def compact(self) -> Tokens:
        """The same values without the spaces that a file has for the eye."""
        is_nested = self.kinds & {"object", "list"}
        if not is_nested or not any(space in self._data for space in b" \t\r\n"):
            return self
        together = b"[%s]" % b",".join(self.each(null=b"null"))
        return Tokens.of(_decode_elements(msgspec.json.format(together, indent=-1)))

    def without(self, marks: Sequence[str]) -> Tokens:
        """With null for each value that is one of these marks."""
        if not marks:
            return self
        spellings = {s for mark in marks for s in (mark.encode(), msgspec.json.encode(mark))}
        return Tokens.of(b"" if token in spellings else token for token in self.each(null=b""))

    def _trimmed(self, count: int) -> pa.Array:
        valid = np.packbits(self._kinds, bitorder="little")
        buffers = [pa.py_buffer(part) for part in (valid, self._offsets, self._data)]
        ended = pa.Array.from_buffers(pa.binary(), len(self), buffers)
        return pc.binary_slice(ended, count, -1 - count).view(pa.string())


def _escapes(data: bytes) -> set[str]:
    """The characters that follow a backslash."""
    if b"\\" not in data:
        return set()
    values = np.frombuffer(data, np.uint8)
    counts = np.bincount(values[np.flatnonzero(values == ord("\\")) + 1])
    return set(map(chr, np.flatnonzero(counts)))


def _unescaped(text: pa.Array, escapes: set[str]) -> pa.Array:
    """All but the escapes by number. NUL stands in for a backslash until the others are done."""
    for letter, meaning in _ESCAPES.items():
        if letter in escapes:
            text = pc.replace_substring(text, "\\" + letter, meaning)
    return pc.replace_substring(text, "\0", "\\") if "\\" in escapes else text


def members_of(objects: Sequence[Any], most: int) -> dict[str, Tokens]:
    """The members of JSON objects, in the order in which their keys first appear."""
    try:
        keys = _keys(map(_decode_members, objects[:_RECORDS_FOR_KEYS]), most)
        if flat := keys and flat_columns(objects, keys):
            return {key: Tokens(*column) for key, column in zip(keys, flat, strict=True)}
        columns = _of_known_keys(objects, keys)
    except (ValueError, RecursionError):
        columns = _of_any_keys(objects, most)
    # A key that is given twice loses a value, and then the colons do not add up.
    if sum(tokens.colons(key) for key, tokens in columns.items()) != _colons(b"".join(objects)):
        for first in (repeats := _with_repeated_keys(objects)):
            raise BadToken(first.index, first.reason, repeats)
    return columns


def _with_repeated_keys(objects: Sequence[Any]) -> Iterator[BadToken]:
    for index, spelled in enumerate(objects):
        pairs = json.loads(spelled, object_pairs_hook=list, parse_int=str, parse_float=str)
        if (key := first_repeat(key for key, _ in pairs)) is not None:
            yield BadToken(index, f"the key {key!r} is given twice, and a column holds one value")


def with_quoted_nan(spelled: bytes) -> bytes:
    """Python writes NaN and Infinity bare, which JSON does not allow."""
    return _NOT_FINITE.sub(lambda found: b'"%s"' % found[1] if found[1] else found[0], spelled)


def _of_known_keys(objects: Sequence[Any], keys: tuple[str, ...]) -> dict[str, Tokens]:
    """Twice as fast as the other way, but only for the keys that the first objects have."""
    rows = list(map(_decoder(keys), objects))
    return {key: Tokens.of(map(attrgetter(f"m{n}"), rows)) for n, key in enumerate(keys)}


@lru_cache(maxsize=256)
def _decoder(keys: tuple[str, ...]) -> Callable[[Any], Any]:
    names = {f"m{n}": key for n, key in enumerate(keys)}
    fields = [(name, msgspec.Raw, _ABSENT) for name in names]
    shape = msgspec.defstruct("Members", fields, rename=names, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(shape).decode


def _of_any_keys(objects: Sequence[Any], most: int) -> dict[str, Tokens]:
    try:
        rows = [_members(index, spelled) for index, spelled in enumerate(objects)]
    except BadToken as bad:
        raise BadToken(bad.index, bad.reason, _broken(objects, bad.index + 1)) from None
    return {key: Tokens.of([row.get(key, _ABSENT) for row in rows]) for key in _keys(rows, most)}


def _broken(objects: Sequence[Any], start: int) -> Iterator[BadToken]:
    for index in range(start, len(objects)):
        try:
            _members(index, objects[index])
        except BadToken as bad:
            yield BadToken(index, bad.reason)


def _members(index: int, spelled: bytes) -> dict[str, msgspec.Raw]:
    try:
        try:
            return _decode_members(spelled)
        except ValueError:
            if b"NaN" not in spelled and b"Infinity" not in spelled:
                raise
        return _decode_members(with_quoted_nan(spelled))
    except RecursionError:
        raise BadToken(index, "the record is nested too deeply") from None
    except ValueError as error:
        if not spelled.strip():
            raise BadToken(index, "a comma has no record after it") from None
        shown = excerpt(b" ".join(spelled[:400].split()).decode(errors="replace"))
        why = "" if isinstance(error, msgspec.ValidationError) else f" ({error})"
        raise BadToken(index, f"{shown} is not one whole JSON object{why}") from None


def _keys(rows: Iterable[dict[str, Any]], most: int) -> tuple[str, ...]:
    keys = tuple(dict.fromkeys(chain.from_iterable(rows)))
    if len(keys) > most:
        raise TooManyKeys
    return keys


def _colons(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(":")))
