"""Takes a JSON reply apart into its records and the signs beside them, in one pass."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from headrace.connectors.files import json_stream
from headrace.connectors.files.json import evident_records, whole_object
from headrace.connectors.files.json_stream import JsonStream
from headrace.connectors.files.source import Bytes
from headrace.connectors.http.cutting import LineCutter
from headrace.connectors.http.lifting import Lifter
from headrace.connectors.http.requests import steps_of
from headrace.connectors.http.signs import Signs, Value
from headrace.connectors.spooled_records import members
from headrace.flow.errors import DataError, HeadraceError
from headrace.flow.names import UnknownNameError

_PLAIN_PATH = re.compile(r"[-\w/@.:]*")
_DEEPEST_SIGN = 8
_MOST_KEYS_KEPT = 100
_LITERALS: dict[bytes, Value] = {b"null": None, b"true": True, b"false": False}
_ERRORS = ("/error", "/errors")
_SUCCESSES = ("/success", "/ok")
_LEFT_OUT = "/_embedded"
"""Where HAL would have the records of a page that has none."""
_LINKS = ("/link", "/links")
_ASIDES = (*_ERRORS, *_LINKS, "/warnings")
_USUAL = ("/data", "/items", "/results", "/records", "/value", "/rows", "/entries")


class JsonCutter(LineCutter):
    _pointer: str | None = None
    """None for JSON Lines by another name."""
    _is_list = False
    _lifter: Lifter | None = None

    def cut(self, data: Bytes, options: Any, signs: Signs) -> Iterator[list[bytes]]:
        pointer = self._pointer if self.reader else options.records
        if pointer is None and not self.reader:
            pointer = self._evident(data, options.encoding)
        if pointer is None:
            yield from super().cut(data, options, signs)
            return
        if self._lifter:
            records, data = self._lifter.lift(data)
            yield records
        with json_stream.opened(data, options.encoding) as stream:
            walk = _Walk(stream, data.name, signs)
            yield from walk.records(steps_of(pointer), "")
            if stream.peek():
                raise stream.error("the end of the reply")
        if not walk.opener:
            raise UnknownNameError("key", pointer, walk.keys, f"{data.name}, where records points")
        signs.is_one_record = walk.opener == b"{"
        if signs.is_one_record and not pointer:
            has_id = _surveyed(data, options.encoding, signs).has_id
            # Then the error is one of the record's own values.
            signs.error = None if has_id or options.records is not None else signs.error
        if signs.is_one_record and self._is_list:
            signs.error = signs.error or "an object stands where the first reply had a list"
        if not self.reader:
            self._pointer, self._is_list = pointer, walk.opener == b"["
            if self._is_list and options.encoding == "utf-8" and _PLAIN_PATH.fullmatch(pointer):
                self._lifter = Lifter(steps_of(pointer))
            self.reader = options.reader()
            self._context.state.details.update({"records": pointer} if pointer else {})

    def _evident(self, data: Bytes, encoding: str) -> str | None:
        with json_stream.opened(data, encoding) as stream:
            if stream.peek() != b"{":
                return ""
        found = _surveyed(data, encoding, Signs())
        if found.goes_on:
            return None
        if self._is_record(found):
            return ""
        usual = [place for place in found.lists if place.endswith(_USUAL)]
        asides = [place for place in found.lists if place.endswith(_ASIDES)]
        if asides and len(usual) == 1 == len(found.lists) - len(asides):
            return usual[0]
        if found.signs.total == 0 and found.null:
            return found.null
        if found.signs.counts_pages and not (found.lists or found.has_id):
            return _LEFT_OUT
        return evident_records(data, encoding, self._context)

    def _is_record(self, found: "_Walk") -> bool:
        return bool(found.signs.error) and not found.has_id


class DetailCutter(JsonCutter):
    """For the replies about single rows, where an object with an id is a record, lists and all."""

    def _is_record(self, found: "_Walk") -> bool:
        return found.has_id or bool(found.signs.error)


def reported_error(data: Bytes) -> str | None:
    """What a reply that may be anything says under `error` or `errors`."""
    try:
        found = _surveyed(data, "utf-8", Signs())
    except DataError:
        return None
    return None if found.has_id else found.signs.error


def _surveyed(data: Bytes, encoding: str, signs: Signs) -> "_Walk":
    with json_stream.opened(data, encoding) as stream:
        walk = _Walk(stream, data.name, signs)
        walk.note("")
        walk.goes_on = stream.peek() == b"{"
    return walk


@dataclass
class _Walk:
    stream: JsonStream
    name: str
    signs: Signs
    opener: bytes = b""
    """The first character of the value that holds the records. Empty if there is none."""
    keys: list[str] = field(default_factory=list)
    """Those of the innermost object on the way to it."""
    lists: list[str] = field(default_factory=list)
    null: str | None = None
    """The place of a null that has a usual name for records."""
    has_id: bool = False
    goes_on: bool = False

    def records(self, path: Sequence[str], place: str) -> Iterator[list[bytes]]:
        stream = self.stream
        opener = stream.peek()
        if opener not in (b"[", b"{"):
            if stream.scalar() != b"null":
                raise HeadraceError(f"{self.name} has a single value where records should be")
            self.opener = opener
        elif not path:
            self.opener = opener
            if opener == b"[":
                yield from stream.pieces(is_long=True)
            else:
                yield [whole_object(stream, self.name)]
        else:
            self.keys = keys = list[str]()
            for key in stream.children():
                keys += [key] * (len(keys) < _MOST_KEYS_KEPT)
                if key == path[0]:
                    yield from self.records(path[1:], _within(place, key))
                else:
                    self.note(_within(place, key))

    def note(self, place: str) -> None:
        stream = self.stream
        opener = stream.peek()
        self.has_id |= place == "/id"
        if opener == b"[" and len(self.lists) < _MOST_KEYS_KEPT:
            self.lists.append(place)
        if opener not in (b"[", b"{"):
            self._note_value(place, value_of(stream.scalar()))
        elif place in _ERRORS:
            for pieces in stream.pieces():
                self.signs.error = self.signs.error or b", ".join(pieces).decode()
        elif opener == b"{" and place.count("/") < _DEEPEST_SIGN:
            for key in stream.children():
                self.note(_within(place, key))
        elif opener == b"[" and place.endswith(_LINKS):
            for piece in (piece for pieces in stream.pieces() for piece in pieces):
                self._note_link(place, piece)
        else:
            stream.skip()

    def _note_value(self, place: str, value: Value) -> None:
        self.signs.note(place, value)
        if place in _ERRORS and value and value != "0":
            self.signs.error = str(value)
        if place in _SUCCESSES and value is False:
            self.signs.error = self.signs.error or f"{place[1:]} is false"
        if value is None and place.endswith(_USUAL):
            self.null = place

    def _note_link(self, place: str, spelled: bytes) -> None:
        try:
            link = msgspec.json.decode(spelled, type=_Link)
        except ValueError:
            return
        self.signs.note(_within(place, link.rel or link.relation), link.href or link.url)


class _Link(msgspec.Struct):
    rel: str = ""
    relation: str = ""
    href: str | None = None
    url: str | None = None


def value_of(token: bytes) -> Value:
    if token.startswith(b'"'):
        return msgspec.json.decode(token, type=str)
    return _LITERALS.get(token, token.decode())


def member_of(record: bytes, name: str) -> bytes | None:
    """The token of a record's field, which may be given as a JSON Pointer."""
    try:
        for step in steps_of(name) if name.startswith("/") else [name]:
            record = bytes(members(record)[step])
    except (KeyError, ValueError, RecursionError):
        return None
    return record


def _within(place: str, key: str) -> str:
    return f"{place}/{key.replace('~', '~0').replace('/', '~1')}"
