"""Checks options against their declared types. Text from YAML or a command line is converted."""

import re
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import msgspec

from headrace.flow.errors import UsageError, excerpt
from headrace.flow.flags import flag_of
from headrace.flow.names import UnknownNameError, listed

Options = TypeVar("Options")

# Commas inside brackets stay, as in decimal(12,2).
_ITEM = re.compile(r"(?:\([^)]*\)|[^,])+")
_WANTED = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def checked_options(declared: type[Options], given: Mapping[str, Any], owner: str) -> Options:
    """An instance of a dataclass of options. `owner` says in messages whose they are."""
    hints = get_type_hints(declared)
    for name in given:
        if name not in hints:
            raise UnknownNameError("option", name, hints, owner)
    return declared(**{name: as_declared(name, given[name], hints[name]) for name in given})


def as_declared(name: str, value: Any, hint: Any) -> Any:
    """
    >>> as_declared("key", "a, b", tuple[str, ...]), as_declared("skip", "2", int)
    (('a', 'b'), 2)
    >>> as_declared("types", "zip:text,price:decimal(8,2)", dict[str, str])
    {'zip': 'text', 'price': 'decimal(8,2)'}
    """
    if get_origin(hint) in (Union, UnionType):
        if value is None and NoneType in get_args(hint):
            return None
        hint = get_args(hint)[0]
    if isinstance(value, str):
        value = _from_text(name, value, hint)
    try:
        return msgspec.convert(value, hint, strict=False, dec_hook=_of_own_class)
    except msgspec.ValidationError:
        raise UsageError(f"{name} must be {_wanted(hint)}, not {excerpt(value)}") from None


def _of_own_class(kind: Any, value: Any) -> Any:
    """msgspec then checks that it is of that class."""
    return Path(value).expanduser() if kind is Path and isinstance(value, str) else value


def _from_text(name: str, text: str, hint: Any) -> Any:
    items = [item.strip() for item in _ITEM.findall(text)]
    if get_origin(hint) in (tuple, list):
        return items
    if get_origin(hint) is dict:
        pairs = [re.fullmatch(r"([^(]*|.*?)\s*:\s*(\w+(?:\(.*\))?)", item) for item in items]
        if not all(pairs):
            raise UsageError(f"{name} must be written as NAME:VALUE,NAME:VALUE, not {text!r}")
        return {pair[1]: pair[2] for pair in pairs if pair}
    with suppress(ValueError):  # the message is that of any other wrong value
        return flag_of(text) if hint is bool else text
    return text


def _wanted(hint: Any) -> str:
    if isinstance(hint, type) and issubclass(hint, Enum):
        return f"one of {listed([member.value for member in hint])}"
    if get_origin(hint) is Literal:
        return f"one of {listed(get_args(hint))}"
    if get_origin(hint) in (tuple, dict):
        return "a list of text" if get_origin(hint) is tuple else "a mapping from names"
    return _WANTED.get(hint, f"a {hint.__name__}" if type(hint) is type else str(hint))
