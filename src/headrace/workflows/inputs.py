"""A workflow's inputs, and `${input.name}`, `${connection.name}` and `${env.NAME}` in its text."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from urllib.parse import quote

from headrace.flow.errors import UsageError, excerpt
from headrace.flow.flags import flag_of
from headrace.flow.names import UnknownNameError, require
from headrace.flow.secrets import is_secret_name, passwords_in, without_password
from headrace.workflows.confinement import Confined, joined
from headrace.workflows.document import Node

_REFERENCE = re.compile(r"\$\$\{|\$\{(?P<name>[^}]*)(?P<end>\}?)")
INPUT_SETTINGS = ["default", "type", "required", "help", "anywhere"]
_MOST_DIGITS = 38
_MOST_REFERENCES = 1000
_NUMBER = r"-?(?:0|[1-9]\d{0,17})(?:\.\d+)?"


def _number(text: str) -> int | Decimal:
    number = Decimal(text)
    if not number.is_finite():
        raise ValueError(text)
    exponent = int(number.as_tuple().exponent)
    if max(number.adjusted() + 1, 0) + max(-exponent, 0) > _MOST_DIGITS:  # SQL would round it
        raise UsageError(f"has over {_MOST_DIGITS} digits")
    number = Decimal(f"{number:f}")
    return int(text) if re.fullmatch(r"[+-]?\d+", text) else number


def _timestamp(text: str) -> datetime:
    if re.search(r"[.,]\d{6}\d*[1-9]", text):  # Python would cut the nanoseconds off
        raise ValueError(text)
    return datetime.fromisoformat(text)


TYPES: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(["text", "secret"], lambda text: "".join(text)),  # no longer confined
    "integer": lambda text: int(_number(str(int(text)))),
    "number": _number,
    "boolean": flag_of,
    "date": date.fromisoformat,
    "timestamp": _timestamp,
}


class NotYetKnownError(UsageError):
    """A value that only a run has. A check goes on without it."""


def evident_type(node: Node) -> str:
    """The type of a value that has no declared one. `00501` and `NO` are text."""
    text = node.text("a value")
    if not node.quoted and re.fullmatch(_NUMBER, text):
        return "number"
    return "boolean" if not node.quoted and text.lower() in ("true", "false") else "text"


def typed(name: str, text: str, type: str) -> Any:
    try:
        return TYPES[type](text)
    except UsageError as error:
        raise UsageError(f"{name} {error}") from None
    except (ValueError, ArithmeticError):
        raise UsageError(f"{name} is of type {type}, and {excerpt(text)} is not") from None


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value  # as it is, since it may be confined
    return str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)


@dataclass(frozen=True)
class Input:
    """One that a workflow declares."""

    node: Node
    type: str
    default: Node | None
    required: bool
    """One that is not, and has no default, may be null."""
    help: str = ""
    anywhere: bool = False
    """Whether a caller of the API may point it to any location."""

    @staticmethod
    def of(name: str, node: Node) -> Input:
        given = node.with_first("default").settings("an input", INPUT_SETTINGS)
        default, type, required, help, anywhere = map(given.get, INPUT_SETTINGS)
        is_required = required.flag("required") if required else default is None
        if is_required and default:
            raise node.error("an input that has a default cannot be required")
        with node.blamed():
            evident = evident_type(default) if default else "text"
            evident = "secret" if is_secret_name(name) and evident != "boolean" else evident
            kind = require(type.text("type"), TYPES, "type") if type else evident
        about = help.text("help") if help else ""
        return Input(
            node, kind, default, is_required, about, bool(anywhere and anywhere.flag("anywhere"))
        )


def check_given(declared: Mapping[str, Input], given: Mapping[str, str], *, whole: bool) -> None:
    """With `whole`, none that is required may be missing."""
    for name, text in given.items():
        if name not in declared:
            raise UnknownNameError("input", name, declared, "this workflow")
        typed(f"input {name!r}", text, declared[name].type)
    for name, one in declared.items():
        if whole and name not in given and one.required:
            raise one.node.error(f"input {name!r} has no default. Give it: --input {name}=…")


@dataclass
class Inputs:
    """The values of one run."""

    values: dict[str, Any] = field(default_factory=dict)
    given: set[str] = field(default_factory=set)
    """The names of those that the caller gave."""
    unknown: dict[str, str] = field(default_factory=dict)
    """Those that a check does without, each with the reason."""
    confined: dict[str, str] = field(default_factory=dict)
    """The text of those that must not lead to just any location."""
    connections: Mapping[str, Node] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict)

    def settle(self, declared: Mapping[str, Input], given: Mapping[str, str], whole: bool) -> None:
        for text in given.values():
            self.secrets |= passwords_in(text)
        check_given(declared, given, whole=whole)
        self.given = set(given)
        for name, one in declared.items():
            if name not in given and one.default is None and not one.required:
                self.values[name] = None
                continue
            try:
                # What a caller gives is never expanded.
                text = given[name] if name in given else self._default(name, one)
            except NotYetKnownError as error:
                if whole:
                    raise one.node.error(str(error)) from None
                self.unknown[name] = str(error)
                continue
            self.secrets = passwords_in(text) | self.secrets
            if one.type == "secret":
                self.secrets.setdefault(text, "***")
            with one.node.blamed():
                self.values[name] = typed(f"input {name!r}", text, one.type)
            if isinstance(text, Confined) and not one.anywhere:
                plain = as_text(self.values[name])
                self.confined[name] = text if plain == text else Confined.given(plain)

    @property
    def names(self) -> list[str]:
        return [*self.values, *self.unknown]

    def expanded(self, node: Node, *, is_sql: bool = False, is_place: bool = False) -> str:
        def replaced(found: re.Match[str]) -> str:
            if found["name"] is None:
                return "${"
            if not found["end"]:
                raise UsageError(f"{excerpt(found[0])} lacks its }}. For a plain ${{, write $${{")
            kind, _, name = found["name"].partition(".")
            if kind == "env":
                return self._from_environment(name, found[0])
            if kind not in ("input", "connection"):
                raise UsageError(f"{found[0]} is none of ${{input…}}, ${{connection…}}, ${{env…}}")
            if is_sql:
                raise UsageError(f"{found[0]} would be pasted into SQL. Write ${name} to bind it")
            return as_text(self._input(name)) if kind == "input" else self._connection(name)

        text, pieces, at = node.text("this option"), list[str](), 0
        with node.blamed(but=NotYetKnownError):
            references = [] if node.is_callers else list(_REFERENCE.finditer(text))
            if len(references) > _MOST_REFERENCES:
                raise UsageError(f"this value has over {_MOST_REFERENCES:,} of ${{…}}")
            for found in references:
                pieces.append(text[at : found.start()])
                at, value = found.end(), replaced(found)
                if is_place and found[0].startswith("${input."):
                    value = _encoded(value, "".join(pieces))
                pieces.append(value)
        return joined([*pieces, text[at:]])

    def value_of(self, node: Node) -> Any:
        """A value that no option declares a type for."""
        name = self._leading_input(node)
        if name in self.values and node.value == f"${{input.{name}}}":
            return self.values[name]
        return typed("the value", self.expanded(node), evident_type(node))

    def starts_with_given(self, node: Node) -> bool:
        return node.is_callers or self._leading_input(node) in self.given

    def _default(self, name: str, declared: Input) -> str:
        if declared.default is None:
            raise NotYetKnownError(f"the input {name!r} is not given")
        return self.expanded(declared.default)

    def _input(self, name: str) -> Any:
        name = require(name, self.names, "input", "this workflow")
        if name in self.unknown:
            raise NotYetKnownError(self.unknown[name])
        return self.confined.get(name, self.values[name])

    def _connection(self, name: str) -> str:
        node = self.connections[require(name, self.connections, "connection", "this workflow")]
        if "${connection." in node.text("a connection"):
            raise node.error("a connection cannot be made of another")
        return self.expanded(node, is_place=True)

    def _leading_input(self, node: Node) -> str:
        found = re.match(r"\$\{input\.([^}]*)\}", node.text("this option"))
        return found[1] if found and not node.is_callers else ""

    def _from_environment(self, name: str, reference: str) -> str:
        if name not in os.environ:
            raise NotYetKnownError(f"the environment variable {name} is not set")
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
        encoded = quote(text, safe="")
        return Confined.given(encoded) if isinstance(text, Confined) else encoded
    if not re.fullmatch(r"[\w.:-]+" if before.endswith("://") else r"[\w-]+", text):
        raise UsageError(f"{text!r} cannot be a part of a URL's host")
    return text
