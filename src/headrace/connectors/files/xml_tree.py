"""Finds the records of an XML document, holding little more of it than one of them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from lxml import etree

from headrace.connectors.files import text
from headrace.connectors.files.source import Bytes
from headrace.flow.errors import DataError, HeadraceError
from headrace.flow.names import listed

# As a tree it takes some ten times as much.
LONGEST_RECORD = 16 << 20

_FEED_BYTES = 256 << 10
_HEAD_BYTES = 1 << 20

Path = tuple[str, ...]
Element = Any


@lru_cache(maxsize=4096)
def local(tag: str) -> str:
    return tag.rpartition("}")[2]


def growing(data: Bytes, encoding: str | None) -> Generator[tuple[Element, bool, int], None, None]:
    """The root as it grows, whether it is whole, and how many bytes have been read."""
    options: dict[str, Any] = {
        "resolve_entities": False,
        "no_network": True,
        "load_dtd": False,
        "remove_comments": True,
        "remove_pis": True,
        "encoding": "utf-8" if encoding else None,
    }
    try:
        # A parser that reports each element is slow, so one is used only to learn the root's name.
        with closing(_chunks(data, encoding)) as chunks:
            tag = _root_tag(etree.XMLPullParser(["start"], **options), chunks, data.name)
        parser: Any = etree.XMLPullParser(["start"], tag=tag, **options)
        root, size = None, 0
        with closing(_chunks(data, encoding)) as chunks:
            for chunk in chunks:
                parser.feed(chunk)
                size += len(chunk)
                for warning in parser.feed_error_log:
                    if warning.type_name == "WAR_UNDECLARED_ENTITY":
                        reason = f"{warning.message}, and entities are never expanded"
                        raise DataError(reason, f"{data.name}, line {warning.line}")
                for _, element in parser.read_events():
                    root = element if root is None else root
                if root is not None:
                    yield root, False, size
        yield parser.close(), True, size
    except etree.XMLSyntaxError as error:
        advice = "Set the encoding option" if "ncoding" in error.msg else "Is the file whole?"
        reason = f"this is not XML that can be read: {error.msg.partition(', line ')[0].strip()}"
        raise DataError(f"{reason}. {advice}", f"{data.name}, line {error.lineno or 1}") from None


def _chunks(data: Bytes, encoding: str | None) -> Generator[bytes, None, None]:
    with data.reader() as file:
        read = text.utf8_reader(file, encoding, data.name) if encoding else file.read
        while chunk := read(_FEED_BYTES):
            yield chunk


def _root_tag(parser: Any, chunks: Iterator[bytes], name: str) -> str:
    for chunk in chunks:
        # Tag by tag, so that a declaration is refused before anything refers to it.
        for piece in (found[0] for found in re.finditer(b"[^>]*>|[^>]+", chunk)):
            parser.feed(piece)
            for _, root in parser.read_events():
                declarations = root.getroottree().docinfo.internalDTD
                for entity in declarations.iterentities() if declarations is not None else ():
                    raise HeadraceError(
                        f"{name} declares the entity {entity.name!r}, and entities are never "
                        "expanded. Put their text in their place"
                    )
                return str(root.tag)
    return str(parser.close().tag)


def evident_records(data: Bytes, encoding: str | None) -> Path:
    """Judged by the start of the file. `Walk.rivals` tells whether the rest agrees."""
    with closing(growing(data, encoding)) as states:
        root = next(root for root, is_whole, size in states if is_whole or size >= _HEAD_BYTES)
    path: Path = (local(root.tag),)
    tags = {local(child.tag) for child in root.iterchildren("*")}
    if len(tags) == 1 and path[0].lower() == f"{min(tags).lower()}s":
        return (*path, *tags)
    lists = list(dict.fromkeys(_repeated(root, path)))
    if len(lists) > 1:
        raise several_lists(data.name, lists)
    if lists:
        return lists[0]
    while len(root) == 1 and _is_structured(root[0]):
        root, path = root[0], (*path, local(root[0].tag))
    tags = {local(child.tag) for child in root.iterchildren("*")}
    if len(tags) == 1 and len(root) > 1:
        return (*path, *tags)
    return path if len(root) or len(path) > 1 or (root.text or "").strip() else (*path, "row")


def several_lists(name: str, paths: list[Path]) -> HeadraceError:
    found = listed(["/".join(path[1:]) for path in paths])
    return HeadraceError(f"{name} holds several lists: {found}. Set the records option to one")


def _is_structured(element: Element) -> bool:
    return bool(len(element) or element.keys())


def _repeated(element: Element, path: Path) -> Iterator[Path]:
    children = list(element.iterchildren("*"))
    counts = Counter(child.tag for child in children)
    for child in filter(_is_structured, children):
        inner = (*path, local(child.tag))
        yield from [inner] if counts[child.tag] > 1 else _repeated(child, inner)


@dataclass
class Walk:
    """One pass through a document, which keeps note of what lies outside its records."""

    data: Bytes
    encoding: str | None
    is_record: Callable[[Path], bool]
    outside: Counter[Path] = field(default_factory=Counter)
    valued: dict[Path, None] = field(default_factory=dict)
    structured: Counter[Path] = field(default_factory=Counter)
    has_namespace: bool = False

    def records(self) -> Generator[Element, None, None]:
        last = 0
        with closing(growing(self.data, self.encoding)) as states:
            for root, is_whole, size in states:
                before = self.outside.total()
                for record in self._finished(root, (local(root.tag),), not is_whole):
                    last = size
                    yield record
                last = size if self.outside.total() > before else last
                if size - last > LONGEST_RECORD:
                    raise HeadraceError(
                        f"a record of {self.data.name} is longer than {LONGEST_RECORD >> 20} MB. "
                        "Set the records option to an element inside it"
                    )

    @property
    def rivals(self) -> list[Path]:
        return [path for path, count in self.structured.items() if count > 1]

    def _finished(self, element: Element, path: Path, is_open: bool) -> Iterator[Element]:
        if self.is_record(path):
            if not is_open:
                yield element
            return
        children = list(element.iterchildren("*"))
        for child in children:
            if child.tail and not child.tail.isspace():
                self.valued[path] = None
            inner = (*path, local(child.tag))
            yield from self._finished(child, inner, is_open and child is children[-1])
        if not is_open:
            self.outside[path] += 1
            self.has_namespace |= "}" in element.tag
            self.structured[path] += _is_structured(element)
            has_attributes = any(not key.startswith("{") for key in element.attrib)
            if has_attributes or (element.text or "").strip():
                self.valued[path] = None
        elif len(children) > 1:
            del element[: element.index(children[-1])]
