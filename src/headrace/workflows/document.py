"""YAML as plain text with line numbers. What a scalar means is for its option's type to say."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import yaml

from headrace.flow.errors import UsageError, explain

LARGEST_FILE = 1 << 20
MOST_VALUES = 100_000


class WorkflowError(UsageError):
    """A mistake in a workflow file, with its place."""


@dataclass(frozen=True)
class Node:
    value: str | list[Node] | dict[str, Node]
    place: str
    quoted: bool = False

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except WorkflowError:
            raise
        except UsageError as error:
            raise self.error(str(error)) from None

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


def read_document(path: Path) -> Node:
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise WorkflowError(f"{path} is over {LARGEST_FILE >> 20} MB. Is it a workflow file?")
        root = yaml.compose(path.read_text("utf-8-sig"), yaml.BaseLoader)
        if root is None:
            raise WorkflowError(f"{path} is empty")
        return _converted(root, root, path, count())
    except OSError as error:
        raise WorkflowError(explain(error)) from None
    except UnicodeDecodeError:
        raise WorkflowError(f"{path} is not UTF-8. Save it as that") from None
    except RecursionError:
        raise WorkflowError(f"{path} is nested too deeply") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = '. Put a value that holds "${", ": " or a bracket in quotes'
        raise WorkflowError(f"{path}:{line}: this is not YAML: {error.problem}{hint}") from None
    except yaml.YAMLError as error:
        raise WorkflowError(f"{path} is not YAML: {str(error).splitlines()[0]}") from None


def _converted(node: yaml.Node, start: yaml.Node, path: Path, counter: Iterator[int]) -> Node:
    """`start` is where the entry begins: its key, if it has one."""
    place = f"{path}:{start.start_mark.line + 1}"
    if next(counter) > MOST_VALUES:  # aliases can multiply a small file
        raise WorkflowError(f"{path} holds over {MOST_VALUES:,} values")
    if isinstance(node, yaml.ScalarNode):
        if not node.value and not node.style:
            raise WorkflowError(f"{place}: this entry has no value")
        return Node(node.value, place, bool(node.style))
    if isinstance(node, yaml.SequenceNode):
        return Node([_converted(item, item, path, counter) for item in node.value], place)
    entries: dict[str, Node] = {}
    for key, value in node.value:
        name = _converted(key, key, path, counter)
        if name.text("a key") in entries:
            raise name.error(f"{name.value!r} is given twice")
        entries[name.text("a key")] = _converted(value, key, path, counter)
    return Node(entries, place)
