"""XML elements as JSON values: attributes as `@name`, and repeated children as lists."""

from __future__ import annotations

import re
from collections import Counter
from copy import deepcopy
from functools import cached_property
from html import escape
from typing import Any

from lxml import etree

from headrace.connectors.files.xml_tree import Element, local
from headrace.flow.errors import DataError
from headrace.table.objects import MOST_NAMES

SCHEMA_INSTANCE = "http://www.w3.org/2001/XMLSchema-instance"
TEXT = "#text"

_NIL = f"{{{SCHEMA_INSTANCE}}}nil"
# The way that SQL/XML spells a character that a name cannot hold.
_ESCAPE = re.compile(r"_x((?!D[89A-F])[0-9A-F]{4}|(?:0[0-9A-F]|10)[0-9A-F]{4})_")
_LETTERS = r"A-Za-z_\xc0-\xd6\xd8-\xf6\xf8-\u02ff\u0370-\u037d\u037f-\u1fff\u3001-\ud7ff"
_NO_NAME = re.compile(rf"^[^{_LETTERS}]|_(?=x[0-9A-F]{{4}})|[^-.0-9{_LETTERS}]")
_has_text = etree.XPath("boolean(text()[normalize-space()])")


def escaped_name(name: str) -> str:
    """
    >>> escaped_name("Fee $"), escaped_name("1st")
    ('Fee_x0020__x0024_', '_x0031_st')
    """
    return _NO_NAME.sub(lambda c: f"_x{ord(c[0]):0{4 if ord(c[0]) < 1 << 16 else 6}X}_", name)


class Shape:
    """What the elements at one place in the records have been, over the whole file.

    One record alone does not show that its only child is a list, or its plain text an object.
    """

    def __init__(self, name: str = "", prefix: str | None = None) -> None:
        self.name = _ESCAPE.sub(lambda found: chr(int(found[1], 16)), name)
        self.key = self.name
        if prefix:
            self.key = re.sub("^@?", lambda at: f"{at[0]}{prefix}:", self.name)
        self.is_list = self.is_object = False
        self._parts: dict[str, Shape] = {}

    @property
    def is_flat(self) -> bool:
        """Whether records are final as they were first read."""
        parts = self._parts.values()
        return not any(part.is_list or part.is_object or part.key != part.name for part in parts)

    def record(self, element: Element) -> dict[str, Any]:
        value = self._value(element)
        if isinstance(value, dict):
            return value
        name = Shape(local(element.tag)).name
        return {name: value} if value and value.strip() else {}

    def settled(self, record: dict[str, Any]) -> dict[str, Any]:
        """The record in the shape of all records. A prefix stays only to tell names apart."""
        result = {}
        for key, value in record.items():
            name, part = self._by_key.get(key) or (key, None)
            if part and part.is_list:
                value = [part._whole(v) for v in (value if isinstance(value, list) else [value])]
            elif part:
                value = part._whole(value)
            result[name] = value
        return result

    @cached_property
    def _by_key(self) -> dict[str, tuple[str, Shape]]:
        parts = {part.key: part for part in self._parts.values()}
        counts = Counter(part.name for part in parts.values())
        return {key: (key if counts[p.name] > 1 else p.name, p) for key, p in parts.items()}

    def _whole(self, value: Any) -> Any:
        if not self.is_object or value is None:
            return value
        if isinstance(value, dict):
            return self.settled(value)
        return {TEXT: value} if value.strip() else None

    def _value(self, element: Element) -> Any:
        members: dict[str, Any] = {}
        for tag, value in element.items():
            if tag != _NIL:
                members[(self._parts.get(f"@{tag}") or self._new(element, tag, "@")).key] = value
        own, parts = element.text, self._parts
        if not len(element) and not members:
            return own or (None if element.get(_NIL) in ("true", "1") else "")
        self.is_object = True
        if len(element) and _has_text(element):
            # Text with markup in it keeps its order only as a whole.
            inner = (etree.tostring(deepcopy(child), encoding="unicode") for child in element)
            return {**members, TEXT: escape(own or "", quote=False) + "".join(inner)}
        for child in element:
            part = parts.get(child.tag) or self._new(child, child.tag)
            value = part._value(child) if len(child) or child.keys() else child.text or ""
            if part.key not in members:
                members[part.key] = value
            elif isinstance(members[part.key], list):
                members[part.key].append(value)
            else:
                part.is_list, members[part.key] = True, [members[part.key], value]
        if own and not len(element) and not own.isspace():
            members[TEXT] = own
        return members

    def _new(self, element: Element, tag: str, mark: str = "") -> Shape:
        prefix = element.prefix
        if mark:
            prefixes = {uri: prefix for prefix, uri in element.nsmap.items() if prefix}
            prefix = prefixes.get(tag[1:].partition("}")[0], "xml") if "}" in tag else None
        part = Shape(mark + local(tag), prefix)
        known = (other for other in self._parts.values() if other.key == part.key)
        self._parts[mark + tag] = part = next(known, part)
        if len(self._parts) > MOST_NAMES:
            raise DataError(f"the elements up to here have over {MOST_NAMES} different names")
        return part
