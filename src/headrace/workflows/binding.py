"""Turns the entries of `steps` into steps, by the signatures of the functions that make them."""

import operator
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from inspect import Parameter
from pathlib import Path
from typing import Any, get_args

from headrace.connectors.options import as_declared
from headrace.flow.errors import UsageError
from headrace.flow.names import UnknownNameError, closest, listed
from headrace.flow.step import Step
from headrace.workflows.combinators import AnyStep
from headrace.workflows.document import Node
from headrace.workflows.fitting import fitted
from headrace.workflows.guards import GUARDS
from headrace.workflows.inputs import Inputs, NotYetKnownError
from headrace.workflows.overrides import Overrides, changed
from headrace.workflows.registry import SETTINGS
from headrace.workflows.request import Request
from headrace.workflows.signatures import Signature, holds
from headrace.workflows.values import Values


class Binder:
    def __init__(self, inputs: Inputs, request: Request, overrides: Overrides, whole: bool) -> None:
        """Unless `whole` is set, a step that needs what only a run has is left `unchecked`."""
        self._inputs, self._overrides, self._whole = inputs, overrides, whole
        root = Path(request.confined_to) if request.confined_to else None
        self.values = Values(inputs, request.path.parent, Path(request.folder), self, root)
        self.unchecked: list[str] = []

    def chain(self, node: Node, given: Any) -> AnyStep:
        if not node.items():
            raise node.error("this list has no step")
        steps = []
        for entry in node.items():
            steps.append(self._step(entry, given))
            with entry.blamed():
                steps[-1].check_inputs(self._inputs.names)
                given = fitted(steps[-1], given)
        return reduce(operator.rshift, steps)

    def source(self, node: Node) -> AnyStep:
        return self._made(Signature.of("read"), node, Any)

    def _step(self, entry: Node, given: Any) -> AnyStep:
        if isinstance(entry.value, str):  # a step that has no options
            entry = replace(entry, value={entry.value: Node({}, entry.place)})
        entries = dict(entry.mapping("a step, such as `read: orders.csv`,"))
        codes = [key for key in entries if key not in SETTINGS]
        with entry.blamed():
            if not codes:
                raise UsageError("an entry is one step, with its options inside it; this has none")
            signature = Signature.of(codes[0])
            if len(codes) > 1:
                raise _misplaced(codes, signature)
            node = self._overridden(signature, entries)
            step = self._made(signature, node, given)
        if not step.description and step.has_state and not step.parts:
            step = step.named(step.name, _gist(node))
        if "name" in entries:
            with entries["name"].blamed():
                step = step.named(entries["name"].text("name"))
        for setting in (setting for setting in GUARDS if setting in entries):
            guard = Signature.of(setting, GUARDS[setting])
            step = self._made(guard, entries[setting], given, around=step)
        return step

    def _overridden(self, signature: Signature, entries: dict[str, Node]) -> Node:
        """The step's options. An override of a setting changes `entries`."""
        node = entries[signature.code]
        for path, value in self._overrides.take(_names(signature, entries)):
            if path[0] in GUARDS:
                guard, old = Signature.of(path[0], GUARDS[path[0]]), entries.get(path[0])
                entries[path[0]] = changed(old and _named(guard, old), path[1:], value)
            else:
                node = changed(
                    node if signature.is_one_mapping else _named(signature, node), path, value
                )
        return node

    def _made(
        self, signature: Signature, node: Node, given: Any, around: AnyStep | None = None
    ) -> AnyStep:
        nodes = _options(signature, node)
        values, unknown = {}, None
        for name, value in nodes.items():
            try:
                with value.blamed(but=NotYetKnownError):
                    values[name] = self._value(signature, name, value, given)
            except NotYetKnownError as error:
                if self._whole:
                    raise value.error(str(error)) from None
                unknown = f"{value.place}: {signature.code} is checked in part, since {error}"
        if unknown:
            self.unchecked.append(unknown)
            return around or _stand_in(signature, values, nodes)
        with node.blamed():
            return signature.maker(around, **values) if around else signature.step(values)

    def _value(self, signature: Signature, name: str, node: Node, given: Any) -> Any:
        option = signature.options.get(name) or signature.others
        assert option
        hint = option.annotation
        if hint is Any and signature.makes is None:
            hint = object if option.default in (None, option.empty) else type(option.default)
        if option.kind is not Parameter.VAR_POSITIONAL:
            return self.values.of(name, node, hint, given)
        values = [self.values.of(name, item, hint, given) for item in node.items()]
        # Names may be written with commas between them. A rule may hold commas.
        is_names = hint is str and isinstance(node.value, str)
        return as_declared(name, values[0], tuple[str, ...]) if is_names else values


def _gist(node: Node) -> str:
    """What a drawing says of a step that does not describe itself."""
    if isinstance(node.value, dict):
        return ", ".join(node.value)
    return ", ".join(item.value for item in node.items() if isinstance(item.value, str))


def _names(signature: Signature, entries: Mapping[str, Node]) -> list[str]:
    """What `--set` can call a step: its name, or else its code and the function that it calls."""
    if "name" in entries:
        return [entries["name"].text("name")]
    node = entries[signature.code]
    call = node.value.get("call") if isinstance(node.value, dict) else node
    calls = signature.first and signature.first.name in ("call", "function")
    function = call.value if call and calls and isinstance(call.value, str) else ""
    own = function.rpartition(":")[2].rpartition(".")[2]
    return list(dict.fromkeys(filter(None, [signature.code, own])))


def _named(signature: Signature, node: Node) -> Node:
    """A bare value is the first option."""
    if signature.first is None:
        if not isinstance(node.value, dict):
            raise node.error(f"{signature.code} has no options")
        return node
    if signature.is_one_mapping:
        node.mapping(f"the value of {signature.code}")
        return Node({signature.first.name: node}, node.place)
    # Where the first option is a step, a mapping that names no option is that step.
    is_step = holds(signature.first.annotation, Step)
    if (
        is_step
        and isinstance(node.value, dict)
        and not node.value.keys() & signature.options.keys()
    ):
        return Node({signature.first.name: node}, node.place)
    return node.with_first(signature.first.name)


def _options(signature: Signature, node: Node) -> dict[str, Node]:
    nodes = _named(signature, node).mapping(signature.code)
    for name, value in nodes.items():
        if signature.others is None and name not in signature.options:
            unknown = UnknownNameError("option", name, signature.options, signature.code)
            raise value.error(str(unknown))
    for name in (name for name in signature.required if name not in nodes):
        has = f", and has {listed(nodes)}" if nodes else ""
        raise node.error(f"{signature.code} needs the option {name!r}{has}")
    return nodes


def _misplaced(codes: list[str], signature: Signature) -> UsageError:
    if codes[1] not in signature.options and closest(codes[1], SETTINGS):
        return UnknownNameError("setting", codes[1], SETTINGS)
    return UsageError(f"an entry is one step, with its options inside it; this has {listed(codes)}")


def _stand_in(
    signature: Signature, values: Mapping[str, Any], nodes: Mapping[str, Node]
) -> AnyStep:
    """In place of a step that cannot be made yet."""
    missing = [name for name in nodes if name not in values]
    first = signature.first and signature.first.name
    # A place that has a table is a database, and so its other options can be checked.
    if missing == [first] and signature.code in ("read", "write") and "table" in nodes:
        try:
            return signature.step({**values, missing[0]: "postgresql://"})
        except UsageError as error:
            # Another kind of database may have an option that Postgres lacks.
            if not isinstance(error, UnknownNameError) or closest(*error.args[1:3]):
                raise nodes[missing[0]].error(str(error)) from None
    step: AnyStep = Step()
    step.name = signature.code
    step.takes, step.gives = get_args(signature.makes) or (Any, Any)
    return step
