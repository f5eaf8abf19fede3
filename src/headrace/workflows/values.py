"""Turns what a workflow file says for an option into the value that its type asks for."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, get_args, get_origin

from headrace.connectors.location import Location
from headrace.connectors.options import as_declared
from headrace.flow.calls import options_of, without_none
from headrace.flow.hints import BRANCH, PLACE, SQL
from headrace.flow.step import Step
from headrace.workflows.calls import called
from headrace.workflows.confinement import Confined, check_place
from headrace.workflows.document import Node
from headrace.workflows.inputs import Inputs
from headrace.workflows.signatures import holds

# What they hold goes to a server or a tap, for which 5 and "5" differ.
_JSON_OPTIONS = ("query", "body", "config", "storage_options")
_PATH_OPTIONS = ("config", "catalog")


class Steps(Protocol):
    def chain(self, node: Node, given: Any) -> Step[Any, Any]: ...
    def source(self, node: Node) -> Step[Any, Any]: ...


@dataclass(frozen=True)
class Values:
    inputs: Inputs
    folder: Path
    """The file's."""
    callers_folder: Path
    steps: Steps
    root: Path | None = None
    """What confined inputs must stay in."""

    def of(self, name: str, node: Node, hint: Any, given: Any = Any) -> Any:
        """`given` is the type of what the step gets."""
        shape = get_origin(without_none(hint))
        is_special = any(holds(hint, kind) for kind in (PLACE, Step, Callable, Path))
        if is_special and shape in (Mapping, dict):
            return self._members(name, node, _inner(hint))
        if is_special and shape in (Sequence, list):
            return [self.of(name, item, _inner(hint), given) for item in node.items()]
        if holds(hint, PLACE):
            return self.place(node)
        if holds(hint, Step):
            return self.steps.chain(node, given if holds(hint, BRANCH) else Any)
        if holds(hint, Callable) and (isinstance(node.value, dict) or not holds(hint, SQL)):
            return self._function(node, is_sql_too=holds(hint, SQL))
        if hint is object or (name in _JSON_OPTIONS and isinstance(node.value, dict)):
            return self._evident(node)
        if holds(hint, Path):
            return self._base(node) / self._allowed(self.inputs.expanded(node), self._base(node))
        text = self._texts(node, is_sql=holds(hint, SQL))
        if name in _PATH_OPTIONS and isinstance(text, str):
            return self._allowed(text, self.folder)
        return text if _is_loose(hint) else self._declared(name, _plain(text), hint)

    def place(self, node: Node) -> Location:
        if node.text("this option") in self.inputs.connections:
            node = self.inputs.connections[node.text("this option")]
        text, base = self.inputs.expanded(node, is_place=True), self._base(node)
        with node.blamed():
            return Location.of(self._allowed(text, base)).within(base)

    def _base(self, node: Node) -> Path:
        return self.callers_folder if self.inputs.starts_with_given(node) else self.folder

    def _allowed(self, text: str, base: Path) -> str:
        if isinstance(text, Confined) and self.root:
            check_place(text, base, self.root)
        return str(text)

    def _members(self, name: str, node: Node, hint: Any) -> dict[str, Any]:
        members = node.mapping(name).items()
        if holds(hint, PLACE) and holds(hint, Step):
            return {key: self.steps.source(item).named(key) for key, item in members}
        return {key: self.of(key, item, hint) for key, item in members}

    def _function(self, node: Node, *, is_sql_too: bool) -> Any:
        if isinstance(node.value, dict):
            if list(node.value) != ["call"]:
                raise node.error("write " + "SQL, or " * is_sql_too + '{call: "module:function"}')
            node = node.value["call"]
        return called(node, self.folder)

    def _evident(self, node: Node) -> Any:
        if isinstance(node.value, list):
            return [self._evident(item) for item in node.value]
        if isinstance(node.value, dict):
            return {key: self._evident(item) for key, item in node.value.items()}
        return None if node.value == "null" and not node.quoted else self.inputs.value_of(node)

    def _texts(self, node: Node, *, is_sql: bool) -> Any:
        if isinstance(node.value, list):
            return [self._texts(item, is_sql=is_sql) for item in node.value]
        if isinstance(node.value, dict):
            return {key: self._texts(item, is_sql=is_sql) for key, item in node.value.items()}
        return self.inputs.expanded(node, is_sql=is_sql)

    def _declared(self, name: str, text: Any, hint: Any) -> Any:
        if get_origin(without_none(hint)) is list and isinstance(text, str):
            text = list(as_declared(name, text, tuple[str, ...]))
        return as_declared(name, text, without_none(hint))


def _plain(text: Any) -> Any:
    return "".join(text) if isinstance(text, Confined) else text


def _inner(hint: Any) -> Any:
    """The type of a collection's members."""
    arguments = get_args(without_none(hint))
    return arguments[-1] if arguments else Any


def _is_loose(hint: Any) -> bool:
    """Whether the step takes text as it is, and converts it by itself."""
    [kind, *others] = options_of(without_none(hint))
    is_open = kind in (Any, type) or isinstance(kind, str) or holds(hint, SQL)
    has_loose_members = _inner(kind) is str or (
        _inner(kind) is not kind and _is_loose(_inner(kind))
    )
    return bool(others) or is_open or (inspect.isabstract(get_origin(kind)) and has_loose_members)
