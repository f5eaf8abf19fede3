"""A workflow's inputs, and `${input.name}` and `${env.NAME}` in its text."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from urllib.parse import quote

from headrace.connectors.options import as_declared
from headrace.flow.errors import UsageError
from headrace.flow.names import UnknownNameError, require
from headrace.flow.secrets import passwords_in, without_password
from headrace.workflows.document import Node

_REFERENCE = re.compile(r"\$(\$?)\{([^}]*)\}")
_NUMBER = r"-?(?:0|[1-9]\d{0,17})(?:\.\d+)?"
_SETTINGS = ["default", "type", "required", "help"]


def _number(text: str) -> int | Decimal:
    number = Decimal(text)
    if not number.is_finite():
        raise ValueError(text)
    return int(text) if re.fullmatch(r"[+-]?\d+", text) else number


_TYPES: dict[str, Callable[[str], Any]] = {
    "text": str,
    "integer": int,
    "number": _number,
    "boolean": lambda text: as_declared("", text, bool),
    "date": date.fromisoformat,
    "timestamp": datetime.fromisoformat,
}


def evident_type(node: Node) -> str:
    """The type of a value that has no declared one. `00501` and `NO` are text."""
    text = node.text("a value")
    if not node.quoted and re.fullmatch(_NUMBER, text):
        return "number"
    return "boolean" if not node.quoted and text.lower() in ("true", "false") else "text"


def typed(name: str, text: str, type: str) -> Any:
    try:
        return _TYPES[type](text)
    except (ValueError, ArithmeticError):
        raise UsageError(f"{name} is of type {type}, and {text!r} is not") from None


@dataclass
class Inputs:
    """The values of one run."""

    values: dict[str, Any] = field(default_factory=dict)
    given: set[str] = field(default_factory=set)
    """The names of those that the caller gave."""
    secrets: dict[str, str] = field(default_factory=dict)

    def settle(self, declared: Mapping[str, Node], given: Mapping[str, str]) -> None:
        for name in given:
            if name not in declared:
                raise UnknownNameError("input", name, declared, "this workflow")
            self.secrets |= passwords_in(given[name])
        self.given = set(given)
        for name, node in declared.items():
            with node.blamed():
                default, type = _declaration(node)
                if name not in given and default is None:
                    raise UsageError(f"input {name!r} has no default. Give it: --input {name}=…")
            # What a caller gives is never expanded.
            text = given[name] if default is None or name in given else self.expanded(default)
            self.values[name] = typed(f"input {name!r}", text, type)

    def expanded(self, node: Node, *, is_sql: bool = False, is_place: bool = False) -> str:
        def replaced(found: re.Match[str]) -> str:
            kind, _, name = found[2].partition(".")
            if found[1]:
                return found[0][1:]
            if kind == "env":
                return self._from_environment(name, found[0])
            if kind != "input":
                raise UsageError(f"{found[0]} is neither ${{input.NAME}} nor ${{env.NAME}}")
            if is_sql:
                raise UsageError(f"{found[0]} would be pasted into SQL. Write ${name} to bind it")
            value = self.values[require(name, self.values, "input", "this workflow")]
            return str(value).lower() if isinstance(value, bool) else str(value)

        with node.blamed():
            text, done, at = node.text("this option"), "", 0
            for found in _REFERENCE.finditer(text):
                done, at, value = done + text[at : found.start()], found.end(), replaced(found)
                is_given = is_place and found[0].startswith("${input.")
                done += _encoded(value, done) if is_given else value
            return done + text[at:]

    def value_of(self, node: Node) -> Any:
        """A value that no option declares a type for."""
        name = self._leading_input(node)
        if name in self.values and node.value == f"${{input.{name}}}":
            return self.values[name]
        return typed("the value", self.expanded(node), evident_type(node))

    def starts_with_given(self, node: Node) -> bool:
        return self._leading_input(node) in self.given

    def _leading_input(self, node: Node) -> str:
        found = re.match(r"\$\{input\.([^}]*)\}", node.text("this option"))
        return found[1] if found else ""

    def _from_environment(self, name: str, reference: str) -> str:
        if name not in os.environ:
            raise UsageError(f"the environment variable {name} is not set")
        value = os.environ[name]
        self.secrets |= passwords_in(value) | {value: reference, without_password(value): reference}
        return value


def _encoded(text: str, before: str) -> str:
    """An input within a web address stays one value, and leads to no other host or path."""
    if not re.match("https?://", before, re.IGNORECASE):
        return text
    if "?" not in before and before.endswith("/") and text in ("", ".", ".."):
        raise UsageError(f"{text!r} cannot be a part of a URL's path")
    if re.search("[/?]", before.partition("://")[2]):
        return quote(text, safe="")
    if not re.fullmatch(r"[\w.:-]+" if before.endswith("://") else r"[\w-]+", text):
        raise UsageError(f"{text!r} cannot be a part of a URL's host")
    return text


def _declaration(node: Node) -> tuple[Node | None, str]:
    if not isinstance(node.value, dict):
        return node, evident_type(node)
    for setting in node.value:
        if setting not in _SETTINGS:
            raise UnknownNameError("setting", setting, _SETTINGS, "an input")
    default, type, required = (node.value.get(name) for name in _SETTINGS[:3])
    if required and as_declared("required", required.value, bool) != (default is None):
        raise UsageError("an input is required exactly when it has no default")
    if type:
        return default, require(type.text("type"), _TYPES, "type")
    return default, evident_type(default) if default else "text"
