"""JSON values as they are spelled, a column at a time. msgspec checks them."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.files.json_marks import Marks, Spans
from headrace.flow.errors import excerpt
from headrace.flow.names import first_repeat
from headrace.table import arrays

_KINDS = {
    "null": b"n",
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
_NOT_FINITE = re.compile(rb'"(?:[^"\\]++|\\.)*+"|(NaN|-?Infinity)', re.DOTALL)

_check_object = msgspec.json.Decoder(msgspec.defstruct("Anything", [], gc=False)).decode
_decode_string = msgspec.json.Decoder(str).decode


class BadToken(Exception):
    def __init__(self, index: int, reason: str, others: Iterable[BadToken] = ()) -> None:
        """`others` are the later ones that are bad in a like way. They are found on demand."""
        self.index, self.reason, self.others = index, reason, others


class TooManyKeys(Exception):
    pass


class Tokens:
    """A value for each row. Objects and lists have no spaces between their parts."""

    def __init__(self, spans: Spans, kinds: Any) -> None:
        """`spans` are those of the rows that are not null."""
        self._spans, self._kinds, present = spans, kinds, kinds.tobytes()
        self.kinds = {kind for number, kind in enumerate(_KINDS) if number and number in present}
        self._text: pa.Array | None = None

    @staticmethod
    def of(spans: Spans, rows: Any = None, count: int = 0) -> Tokens:
        """With `rows`, they stand in those of `count` rows."""
        kinds = _KIND_OF_FIRST_BYTE.take(spans.values.take(spans.starts))
        spans = spans if kinds.all() else spans.only(np.flatnonzero(kinds))
        if rows is None:
            return Tokens(spans, kinds)
        spread = np.zeros(count, np.uint8)
        spread[rows] = kinds
        return Tokens(spans, spread)

    def __len__(self) -> int:
        return len(self._kinds)

    def are(self, kind: str) -> Any:
        return self._kinds == list(_KINDS).index(kind)

    @property
    def text(self) -> pa.Array:
        # In Python 3.11 a cached_property would let one thread in at a time.
        if self._text is None:
            self._text = self._spans.cut(self._places)
        return self._text

    def unquoted(self) -> pa.Array:
        """Strings as the text that they stand for, and other values as they are spelled."""
        if "string" not in self.kinds:
            return self.text
        values, starts, stops = self._spans
        text = Spans(values, starts + 1, np.maximum(stops - 1, starts + 1)).cut(self._places)
        if escapes := _escapes(text):
            text = _unescaped(text, escapes)
        elif self.kinds == {"string"}:
            return text
        is_string = arrays.from_numpy(self.are("string"))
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

    def members(self, most: int) -> dict[str, Tokens]:
        """Those of objects."""
        return _members(Marks(arrays.text_bytes(self.text)), self._rows, len(self), most)

    def elements(self) -> tuple[Tokens, Any]:
        """Those of all the lists, and the offset at which each list begins among them."""
        spans, counts = Marks(arrays.text_bytes(self.text)).elements()
        lengths = np.zeros(len(self) + 1, np.int32)
        lengths[self._rows + 1] = counts
        return Tokens.of(spans), lengths.cumsum(dtype=np.int32)

    def without(self, marks: Sequence[str]) -> Tokens:
        """With null for each value that is one of these marks."""
        if not marks:
            return self
        spellings = arrays.strings([*marks, *(msgspec.json.encode(m).decode() for m in marks)])
        kept = arrays.to_numpy(pc.invert(pc.is_in(self.text, spellings)).cast(pa.uint8()))
        return Tokens(self._spans.only(kept[self._rows] > 0), self._kinds * kept)

    @property
    def _rows(self) -> Any:
        return np.flatnonzero(self._kinds)

    @property
    def _places(self) -> Any:
        return None if len(self._spans.starts) == len(self) else self._kinds > 0


def _escapes(text: pa.Array) -> set[str]:
    """The characters that follow a backslash."""
    values = np.frombuffer(arrays.text_bytes(text), np.uint8)
    letters = values[1:].take(np.flatnonzero(values[:-1] == ord("\\"))).tobytes()
    return {letter for letter in (*_ESCAPES, "u") if ord(letter) in letters}


def _unescaped(text: pa.Array, escapes: set[str]) -> pa.Array:
    """All but the escapes by number. NUL stands in for a backslash until the others are done."""
    for letter, meaning in _ESCAPES.items():
        if letter in escapes:
            text = pc.replace_substring(text, "\\" + letter, meaning)
    return pc.replace_substring(text, "\0", "\\") if "\\" in escapes else text


def members_of(objects: Sequence[Any], most: int) -> dict[str, Tokens]:
    """The members of JSON objects, in the order in which their keys first appear."""
    try:
        deque(map(_check_object, objects), maxlen=0)
    except (ValueError, RecursionError):
        try:
            objects = [_mended(index, spelled) for index, spelled in enumerate(objects)]
        except BadToken as bad:
            raise BadToken(bad.index, bad.reason, _broken(objects, bad.index + 1)) from None
    return _members(Marks(b"".join(objects)), np.arange(len(objects)), len(objects), most)


def _members(marks: Marks, rows: Any, count: int, most: int) -> dict[str, Tokens]:
    """`rows` tells in which of `count` rows each object stands."""
    keys, values, counts = marks.members()
    spelled = keys.cut()
    if not len(spelled):
        return {}
    first = spelled[: counts[0]]
    if (counts == len(first)).all() and len(first) <= most and _repeats(spelled, first):
        names = list(map(_decode_string, first.to_pylist()))
        if first_repeat(names) is None:
            return {
                name: Tokens.of(values.only(slice(n, None, len(names))), rows, count)
                for n, name in enumerate(names)
            }
    distinct = spelled.dictionary_encode()
    codes: dict[str, int] = {}  # a key has many spellings
    spellings = [
        codes.setdefault(_decode_string(s), len(codes)) for s in distinct.dictionary.to_pylist()
    ]
    if len(codes) > most:
        raise TooManyKeys
    columns = np.array(spellings, np.uint16).take(arrays.to_numpy(distinct.indices))
    owners, order = rows.repeat(counts), columns.argsort(kind="stable")
    _refuse_repeats(owners[order], columns[order], list(codes))
    parts = np.split(order, np.bincount(columns).cumsum()[:-1])
    return {
        name: Tokens.of(values.only(own), owners[own], count)
        for name, own in zip(codes, parts, strict=True)
    }


def _repeats(text: pa.Array, first: pa.Array) -> bool:
    once = np.frombuffer(arrays.text_bytes(first), np.uint8)
    whole = np.frombuffer(arrays.text_bytes(text), np.uint8)
    return not len(whole) % len(once) and bool((whole.reshape(-1, len(once)) == once).all())


def _refuse_repeats(rows: Any, columns: Any, names: Sequence[str]) -> None:
    """They are sorted by column, and then by row."""
    twice = np.flatnonzero((rows[1:] == rows[:-1]) & (columns[1:] == columns[:-1]))
    keys = dict(zip(rows[twice].tolist(), columns[twice].tolist(), strict=True))
    repeats = (
        BadToken(row, f"the key {names[column]!r} is given twice, and a column holds one value")
        for row, column in sorted(keys.items())
    )
    for first in repeats:
        raise BadToken(first.index, first.reason, repeats)


def with_quoted_nan(spelled: bytes) -> bytes:
    """Python writes NaN and Infinity bare, which JSON does not allow."""
    return _NOT_FINITE.sub(lambda found: b'"%s"' % found[1] if found[1] else found[0], spelled)


def _broken(objects: Sequence[Any], start: int) -> Iterator[BadToken]:
    for index in range(start, len(objects)):
        try:
            _mended(index, objects[index])
        except BadToken as bad:
            yield BadToken(index, bad.reason)


def _mended(index: int, spelled: bytes) -> bytes:
    try:
        try:
            _check_object(spelled)
        except ValueError:
            if b"NaN" not in spelled and b"Infinity" not in spelled:
                raise
            _check_object(spelled := with_quoted_nan(spelled))
    except RecursionError:
        raise BadToken(index, "the record is nested too deeply") from None
    except ValueError as error:
        if not spelled.strip():
            raise BadToken(index, "a comma has no record after it") from None
        shown = excerpt(b" ".join(spelled[:400].split()).decode(errors="replace"))
        why = "" if isinstance(error, msgspec.ValidationError) else f" ({error})"
        raise BadToken(index, f"{shown} is not one whole JSON object{why}") from None
    return spelled
