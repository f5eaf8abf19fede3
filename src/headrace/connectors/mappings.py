"""Options whose value is a mapping of any values, such as a query or a tap's config."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any
from urllib.parse import parse_qsl

import msgspec

from headrace.flow.errors import UsageError

decode_exactly = msgspec.json.Decoder(float_hook=Decimal).decode
encode_exactly = msgspec.json.Encoder(decimal_format="number").encode


def as_mapping(name: str, given: Any) -> dict[str, Any]:
    """From text too: a JSON object, or a=1&b=2. A message never shows it, as it may be secret."""
    if isinstance(given, str) and not given.lstrip().startswith("{"):
        found: dict[str, list[str]] = {}
        for key, value in parse_qsl(given, keep_blank_values=True):
            found.setdefault(key, []).append(value)
        return {key: values if values[1:] else values[0] for key, values in found.items()}
    try:
        given = decode_exactly(given) if isinstance(given, str) else given
    except ValueError as error:
        raise UsageError(f"{name} begins as a JSON object, but {error}") from None
    if not isinstance(given, Mapping):
        raise UsageError(f"{name} must be a mapping of names to values")
    return {str(key): value for key, value in given.items()}
