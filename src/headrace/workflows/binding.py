"""Turns an entry of `steps` into a step, by the signature of the function that makes it."""

import inspect
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

from headrace.connectors.location import Location
from headrace.connectors.options import as_declared
from headrace.flow.hints import PLACE, SQL
from headrace.flow.names import UnknownNameError, listed
from headrace.flow.step import Step, as_step
from headrace.replication.steps import Transforms
from headrace.shaping.querying import Sources
from headrace.table.transforms import Formula
from headrace.workflows.calls import called
from headrace.workflows.document import Node
from headrace.workflows.inputs import Inputs
from headrace.workflows.registry import PER_ELEMENT, STEPS, StepMaker

_SETTINGS = ["name", "timeout", "retry"]
# What they hold goes to a server or a tap, for which 5 and "5" differ.
_JSON_OPTIONS = ("query", "body", "config")
_PER_ELEMENT_OPTIONS = {
    "concurrency": int,
    "ordered": bool,
    "rate": float,
    "ahead": int,
    "executor": str,
}
_RETRY_OPTIONS = {
    "attempts": int,
    **dict.fromkeys(["delay", "backoff", "max_delay", "jitter"], float),
}


@dataclass(frozen=True)
class Binder:
    inputs: Inputs
    folder: Path

    def step(self, entry: Node) -> Step[Any, Any]:
        entries = entry.mapping("a step, such as `read: orders.csv`,")
        codes = [key for key in entries if key not in _SETTINGS]
        with entry.blamed():
            if codes and codes[0] not in STEPS:
                raise UnknownNameError("step", codes[0], STEPS)
            if len(codes) != 1:
                found = f"this one has {listed(codes)}" if codes else "this one has none"
                raise entry.error(f"an entry is one step, with its options inside it; {found}")
            maker = STEPS[codes[0]]
            make = self._per_element if maker in PER_ELEMENT else self._made
            return self._with_settings(make(maker, entries[codes[0]]), entries)

    def place(self, node: Node) -> Location:
        location = Location.of(self.inputs.expanded(node, is_place=True))
        return location if self.inputs.starts_with_given(node) else location.within(self.folder)

    def _chain(self, steps: Node) -> Step[Any, Any]:
        if not isinstance(steps.value, list) or not steps.value:
            raise steps.error("a table's transforms are a list of steps")
        with steps.blamed():
            return reduce(operator.rshift, map(self.step, steps.value))

    def _with_settings(self, step: Step[Any, Any], entries: Mapping[str, Node]) -> Step[Any, Any]:
        if "name" in entries:
            step = step.named(entries["name"].text("name"))
        if timeout := entries.get("timeout"):
            with timeout.blamed():
                step = step.timeout(
                    **self._options({"seconds": timeout}, {"seconds": float}, "timeout")
                )
        if retry := entries.get("retry"):
            given = retry.value if isinstance(retry.value, dict) else {"attempts": retry}
            with retry.blamed():
                step = step.retry(**self._options(given, _RETRY_OPTIONS, "retry"))
        return step

    def _options(
        self, nodes: Mapping[str, Node], hints: Mapping[str, Any], owner: str
    ) -> dict[str, Any]:
        options = {}
        for name, node in nodes.items():
            with node.blamed():
                if name not in hints:
                    raise UnknownNameError("option", name, hints, owner)
                options[name] = as_declared(name, self.inputs.expanded(node), hints[name])
        return options

    def _per_element(self, maker: StepMaker, node: Node) -> Step[Any, Any]:
        code = maker.__name__
        nodes = dict(node.mapping(f'the value of {code}, such as {{call: "module:function"}},'))
        sized = {"size": int} if code == "each_slice" else {}
        call = nodes.pop("call", None)
        options = self._options(nodes, {"call": str} | _PER_ELEMENT_OPTIONS | sized, code)
        if call is None or not sized.keys() <= options.keys():
            raise node.error(f"{code} needs the option {'call' if call is None else 'size'!r}")
        leading = [options.pop(name) for name in sized]
        return as_step(maker(*leading, called(call, self.folder), **options))

    def _made(self, maker: StepMaker, node: Node) -> Step[Any, Any]:
        parameters = list(inspect.signature(maker).parameters.values())
        hints = get_type_hints(maker, include_extras=True)
        first, rest = parameters[0], next((p for p in parameters if p.kind is p.VAR_KEYWORD), None)
        # A bare value is the first option. So is a mapping, where that option is one.
        takes_mapping = any(get_origin(part) is Mapping for part in _parts(hints[first.name]))
        if takes_mapping:
            node.mapping(f"the value of {maker.__name__}")
        nodes = (
            node.value if isinstance(node.value, dict) and not takes_mapping else {first.name: node}
        )
        required = (
            p
            for p in parameters
            if p.default is p.empty and p.kind is not p.VAR_POSITIONAL and p is not rest
        )
        for name in (p.name for p in required if p.name not in nodes):
            raise node.error(f"{maker.__name__} needs the option {name!r}, and has {listed(nodes)}")
        options = {}
        for name, value in nodes.items():
            if rest is None and name not in (p.name for p in parameters):
                raise UnknownNameError("option", name, [p.name for p in parameters], maker.__name__)
            is_named = name in hints and name not in ("return", rest and rest.name)
            with value.blamed():
                options[name] = self._value(
                    name, value, hints[name if is_named or not rest else rest.name]
                )
        leading = options.pop(first.name, None)
        if first.kind is first.VAR_POSITIONAL:
            # A rule may hold commas.
            is_rule = SQL in _parts(hints[first.name]) and isinstance(leading, str)
            listed_values = [leading] if is_rule else leading or []
            return as_step(
                maker(*as_declared(first.name, listed_values, tuple[str, ...]), **options)
            )
        return as_step(maker(leading, **options))

    def _value(self, name: str, node: Node, hint: Any) -> Any:
        parts = list(_parts(hint))
        if Sources in parts:
            return {
                table: self._made(STEPS["read"], source).named(table)
                for table, source in node.mapping(name).items()
            }
        if PLACE in parts:
            return self.place(node)
        if Transforms in parts:
            return {table: self._chain(steps) for table, steps in node.mapping(name).items()}
        if hint is object:
            if isinstance(node.value, list):
                return [self.inputs.value_of(item) for item in node.value]
            return self.inputs.value_of(node)
        if isinstance(node.value, dict) and Any in parts and name in _JSON_OPTIONS:
            return self._json(node)
        if isinstance(node.value, list):
            return [self._value(name, item, hint) for item in node.value]
        if isinstance(node.value, dict) and hint == Formula:
            if list(node.value) != ["call"]:
                raise node.error('a column is SQL, or {call: "module:function"}')
            return called(node.value["call"], self.folder)
        if isinstance(node.value, dict):
            hint = Formula if Formula in parts else hint
            return {key: self._value(name, item, hint) for key, item in node.value.items()}
        return self.inputs.expanded(node, is_sql=SQL in parts)

    def _json(self, node: Node) -> Any:
        if isinstance(node.value, dict):
            return {key: self._json(item) for key, item in node.value.items()}
        if isinstance(node.value, list):
            return [self._json(item) for item in node.value]
        return None if node.value == "null" and not node.quoted else self.inputs.value_of(node)


def _parts(hint: Any) -> Iterator[Any]:
    yield hint
    for argument in get_args(hint):
        yield from _parts(argument)
