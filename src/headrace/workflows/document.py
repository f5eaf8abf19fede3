"""YAML as plain text with line numbers. What a scalar means is for its option's type to say."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headrace.flow.errors import UsageError, explain
from headrace.flow.flags import flag_of
from headrace.flow.names import UnknownNameError

if TYPE_CHECKING:
    import yaml

LARGEST_FILE = 1 << 20
MOST_VALUES = 100_000


class WorkflowError(UsageError):
    """A mistake in a workflow file, with its place."""


@dataclass(frozen=True)
class Node:
    value: str | list[Node] | dict[str, Node]
    place: str
    quoted: bool = False
    is_callers: bool = False
    """Given with a run, and so never expanded."""

    @staticmethod
    def of(value: Any, place: str) -> Node:
        """A Python value, as if it had been written in YAML."""
        if isinstance(value, dict):
            return Node({name: Node.of(one, place) for name, one in value.items()}, place)
        if isinstance(value, list | tuple):
            return Node([Node.of(one, place) for one in value], place)
        return Node(str(value), place, quoted=isinstance(value, str))

    @contextmanager
    def blamed(self, but: type[Exception] = WorkflowError) -> Iterator[None]:
        try:
            yield
        except (WorkflowError, but):
            raise
        except (UsageError, OSError) as error:
            raise self.error(explain(error)) from None

    def error(self, message: str) -> WorkflowError:
        return WorkflowError(f"{self.place}: {message}")

    def text(self, what: str) -> str:
        if not isinstance(self.value, str):
            raise self.error(f"{what} must be a single value")
        return self.value

    def mapping(self, what: str) -> dict[str, Node]:
        if not isinstance(self.value, dict):
            raise self.error(f"{what} must be a mapping of names to values")
        return self.value

    def flag(self, what: str) -> bool:
        text = self.text(what)
        try:
            return flag_of(text)
        except ValueError:
            raise self.error(f"{what} must be true or false") from None

    def items(self) -> list[Node]:
        """One value stands for a list of it."""
        return self.value if isinstance(self.value, list) else [self]

    def with_first(self, name: str) -> Node:
        """A bare value stands for a mapping of it under this name."""
        return self if isinstance(self.value, dict) else Node({name: self}, self.place)

    def settings(self, what: str, known: Collection[str], kind: str = "setting") -> dict[str, Node]:
        for name, node in self.mapping(what).items():
            if name not in known:
                within = "" if kind == "key" else what
                raise node.error(str(UnknownNameError(kind, name, known, within)))
        return self.mapping(what)


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise WorkflowError(f"{path} is over {LARGEST_FILE >> 20} MB. Is it a workflow file?")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise WorkflowError(explain(error)) from None
    except UnicodeDecodeError:
        raise WorkflowError(f"{path} is not UTF-8. Save it as that") from None


def parsed(text: str, path: Path) -> Node:
    import yaml

    try:
        root = yaml.compose(text, yaml.BaseLoader)
        if root is None:
            raise WorkflowError(f"{path} is empty")
        return _converted(root, root, path, count())
    except RecursionError:
        raise WorkflowError(f"{path} is nested too deeply") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = '. Put a value that holds "${", ": " or a bracket in quotes'
        problem = str(error.problem)
        hint = ". Indent with spaces" if "\\t" in problem else hint * ("document" not in problem)
        raise WorkflowError(f"{path}:{line}: this is not YAML: {problem}{hint}") from None
    except yaml.YAMLError as error:
        raise WorkflowError(f"{path} is not YAML: {str(error).splitlines()[0]}") from None


def _converted(node: yaml.Node, start: yaml.Node, path: Path, counter: Iterator[int]) -> Node:
    """`start` is where the entry begins: its key, if it has one."""
    place = f"{path}:{start.start_mark.line + 1}"
    if next(counter) > MOST_VALUES:  # aliases can multiply a small file
        raise WorkflowError(f"{path} holds over {MOST_VALUES:,} values")
    if isinstance(node.value, str):
        style = getattr(node, "style", None)
        if not node.value and not style:
            raise WorkflowError(f"{place}: this entry has no value")
        return Node(node.value, place, bool(style))
    if getattr(node, "id", "") == "sequence":
        return Node([_converted(item, item, path, counter) for item in node.value], place)
    entries: dict[str, Node] = {}
    for key, value in node.value:
        name = _converted(key, key, path, counter)
        if name.text("a key") in entries:
            raise name.error(f"{name.value!r} is given twice")
        entries[name.text("a key")] = _converted(value, key, path, counter)
    merged = entries.pop("<<", Node([], place)).items()
    inherited = {name: one for base in reversed(merged) for name, one in base.mapping("<<").items()}
    return Node(inherited | entries, place)
