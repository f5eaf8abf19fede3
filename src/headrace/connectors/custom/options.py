"""The options of a user's class, from its annotations."""

import re
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, fields, make_dataclass
from typing import Any, ClassVar, TypeVar, get_origin, get_type_hints

from headrace.connectors.contract import ReadOptions, WriteOptions
from headrace.flow.errors import UsageError
from headrace.flow.secrets import SECRET_NAME, masks, may_be_secret

Options = TypeVar("Options", bound=ReadOptions | WriteOptions)

_REQUIRED: Any = object()
_SECRET = re.compile(f"{SECRET_NAME}|credential", re.IGNORECASE)
_TAKEN = {"url", "address", "context", "format", "schema", "source", "to", "needs", "secrets"}
_TAKEN |= {option.name for option in fields(WriteOptions)}


class _WithSecrets:
    @property
    def secrets(self) -> dict[str, str]:
        return secrets_among(vars(self))


@dataclass(frozen=True, kw_only=True)
class SourceOptions(_WithSecrets, ReadOptions):
    def __post_init__(self) -> None:
        _require_all(self)


@dataclass(frozen=True, kw_only=True)
class SinkOptions(_WithSecrets, WriteOptions):
    def __post_init__(self) -> None:
        _require_all(self)
        if not self.schema_changes:
            raise UsageError("this target sees to its own columns, so it has no schema_changes")


def declared_by(kind: type) -> dict[str, Any]:
    """Each option's type."""
    try:
        hints = get_type_hints(kind)
    except NameError as error:
        raise UsageError(f"an option of {kind.__name__} has an unknown type: {error}") from None
    declared = {
        name: hint
        for name, hint in hints.items()
        if ClassVar not in (hint, get_origin(hint)) and name != "modes" and name[0] != "_"
    }
    for name in sorted(_TAKEN.intersection(declared)):
        raise UsageError(f"{kind.__name__} cannot call an option {name!r}, which Headrace uses")
    return declared


def extended(base: type[Options], kind: type) -> type[Options]:
    """`base`, with the options of a user's class."""
    members = [
        (name, hint, _field(getattr(kind, name, _REQUIRED)))
        for name, hint in declared_by(kind).items()
    ]
    return make_dataclass(kind.__name__, members, bases=(base,), frozen=True, kw_only=True)


def secrets_among(values: Mapping[str, Any]) -> dict[str, str]:
    """The texts that no message may show, each with its mask."""
    found = masks(value for name, value in values.items() if _is_secret(name, value))
    for inner in (value for value in values.values() if isinstance(value, Mapping)):
        found |= masks(value for name, value in inner.items() if _may_be_secret(name, value))
    return found


def without_secrets(values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: {n: v for n, v in value.items() if not _may_be_secret(n, v)}
        if isinstance(value, Mapping)
        else value
        for name, value in values.items()
        if not _is_secret(name, value)
    }


def _is_secret(name: str, value: object) -> bool:
    return isinstance(value, str) and bool(_SECRET.search(name))


def _may_be_secret(name: object, value: object) -> bool:
    """In a mapping, such as one of headers, whose names the class did not choose."""
    return isinstance(value, str) and may_be_secret(str(name), value)


def _field(default: Any) -> Any:
    is_mutable = isinstance(default, list | dict | set)
    return field(default_factory=lambda: copy(default)) if is_mutable else field(default=default)


def _require_all(options: object) -> None:
    for name in (name for name, value in vars(options).items() if value is _REQUIRED):
        raise UsageError(f"{type(options).__name__} needs the option {name!r}")
