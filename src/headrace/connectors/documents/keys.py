"""An item's key, and the name that stands for it where not every text can be one."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from typing import Any

from headrace.connectors.documents.encoding import content_hash, text_of
from headrace.flow.errors import DataError, excerpt
from headrace.flow.names import find, require

_LONGEST_NAME = 200
# A name that began with . or _ would be hidden, and one with - an option.
_UNSAFE = re.compile(rb"[^a-z0-9_.@-]|^[^a-z0-9]")


@dataclass(frozen=True)
class Keying:
    """By a function, else by named fields, else by the field `id`, else by the content."""

    function: Callable[[Any], object] | None
    fields: tuple[str, ...]

    def fields_among(self, names: Sequence[str]) -> tuple[str, ...]:
        return _found(self.fields, tuple(names))

    def key(self, item: Any, document: bytes) -> str:
        if self.function:
            return key_text(self.function(item))
        members = item if type(item) is dict else _members_of(item)
        names = _found(self.fields, tuple(members))
        if len(names) == 1:
            return key_text(members[names[0]])
        return key_text([members[name] for name in names]) if names else content_hash(document)


@lru_cache(256)
def _found(fields: tuple[str, ...], known: tuple[object, ...]) -> tuple[str, ...]:
    names = [name for name in known if isinstance(name, str)]
    if fields:
        return tuple(require(field, names, "field") for field in fields)
    return (name,) if (name := find("id", names, "field")) else ()


def _members_of(item: object) -> Mapping[str, Any]:
    from headrace.table.objects import members_of

    return members_of(item) or {}


def key_text(value: object) -> str:
    """
    >>> key_text(7), key_text(7.0), key_text(("de", 7))
    ('7', '7', '["de",7]')
    """
    if type(value) is int:
        return str(value)
    if _is_blank(value):
        raise DataError(f"its key {excerpt(value)} is blank")
    return value if type(value) is str and value.isascii() else text_of(value)


def _is_blank(value: object) -> bool:
    if isinstance(value, str | bytes):
        return not value.strip()
    if isinstance(value, list | tuple):
        return not value or any(map(_is_blank, value))
    return value is None or value != value  # NaN is how data frames say "missing"


def file_name(key: str) -> str:
    return f"{name_of(key)}.json"


def name_of(key: str) -> str:
    """Distinct for distinct keys even where case is ignored, and safe as a file's name.

    >>> name_of("ann@example.com"), name_of("../Ann")
    ('ann@example.com', '%2E.%2F%41nn')
    """
    data = key.encode()
    name = _UNSAFE.sub(lambda found: b"%%%02X" % found[0][0], data[: _LONGEST_NAME + 1]).decode()
    if len(name) <= _LONGEST_NAME:
        return name
    digest = sha256(data).hexdigest()
    return f"{name[: _LONGEST_NAME - len(digest) - 1]}~{digest}"
