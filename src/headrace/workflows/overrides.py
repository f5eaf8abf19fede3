"""`--set step.option=value`: one run's changes to the options that a file gives its steps."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from headrace.flow.errors import UsageError
from headrace.flow.names import UnknownNameError
from headrace.workflows.document import Node


class Overrides:
    def __init__(self, given: Mapping[str, str]) -> None:
        for target in given:
            if "." not in target.strip("."):
                raise UsageError(f"--set takes STEP.OPTION=VALUE, and {target!r} names no option")
        self._unused = dict(given)
        self._seen: Counter[str] = Counter()
        self._steps: list[str] = []

    def take(self, names: Sequence[str]) -> list[tuple[list[str], Node]]:
        """For the next step in the file, which goes by these names: each path and its value."""
        self._seen.update(names)
        found = []
        for name in names:
            own = name if self._seen[name] == 1 else f"{name}_{self._seen[name]}"
            self._steps.append(own)
            for target in [target for target in self._unused if target.startswith(f"{own}.")]:
                value = Node(self._unused.pop(target), f"--set {target}", is_callers=True)
                found.append((target.removeprefix(f"{own}.").split("."), value))
        return found

    def refuse_unused(self) -> None:
        for target in self._unused:
            unknown = UnknownNameError("step", target.partition(".")[0], self._steps)
            raise UsageError(f"--set {target}: {unknown}")


def changed(node: Node | None, path: Sequence[str], value: Node) -> Node:
    if not path:
        return value
    node = node or Node({}, value.place)
    entries = node.mapping(f"what holds {path[0]!r}")
    inner = changed(entries.get(path[0]), path[1:], value)
    return replace(node, value=entries | {path[0]: inner})
