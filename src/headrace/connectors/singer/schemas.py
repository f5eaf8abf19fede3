"""The types of a stream's columns, from its JSON Schemas."""

from collections.abc import Iterable, Iterator
from typing import Any

NUMBER = "number"
"""It has no declared type: its values decide, so that each stays exact."""
EXACT = "numeric"

_TYPES = {"integer": "integer", "boolean": "boolean", "object": "json", "array": "json"}
_TYPES |= {"string": "text", "number": NUMBER}
_FORMATS = {"date-time": "timestamptz('UTC')", "date": "date", "singer.decimal": EXACT}


def column_types(schemas: Iterable[dict[str, Any]]) -> dict[str, str | None]:
    """By name, in order. None where the schemas leave the type open.

    >>> column_types([{"properties": {"n": {"type": ["integer", "null"]}, "any": {}}}])
    {'n': 'integer', 'any': None}
    """
    found: dict[str, set[str | None]] = {}
    for schema in schemas:
        properties = schema.get("properties")
        for name, property in properties.items() if isinstance(properties, dict) else ():
            found.setdefault(name, set()).update(_allowed(property))
    return {name: _one_of(allowed) for name, allowed in found.items()}


def _allowed(property: Any) -> Iterator[str | None]:
    if not isinstance(property, dict):
        yield None
    elif isinstance(choices := property.get("anyOf") or property.get("oneOf"), list):
        for choice in choices:
            yield from _allowed(choice)
    else:
        kinds = property.get("type")
        for kind in kinds if isinstance(kinds, list) else [kinds]:
            if kind in ("string", "number") and str(property.get("format")) in _FORMATS:
                yield _FORMATS[property["format"]]
            elif kind != "null":
                yield _TYPES.get(str(kind))


def _one_of(allowed: set[str | None]) -> str | None:
    if allowed == {"integer", NUMBER}:
        return NUMBER
    return next(iter(allowed)) if len(allowed) == 1 else None
