"""Finds the function that `call` names. Nothing else in a workflow file runs code."""

import re
import sys
from importlib import import_module, invalidate_caches
from operator import attrgetter
from pathlib import Path
from typing import Any

from headrace.flow.errors import explain
from headrace.flow.names import UnknownNameError
from headrace.flow.step import Step
from headrace.workflows.document import Node

_DOTTED = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"

_homes: dict[str, str] = {}
"""The modules that were found beside a workflow, each with its folder."""


def called(node: Node, folder: Path) -> Any:
    """`${…}` is not expanded here, so whoever gives an input cannot pick the code."""
    found = re.fullmatch(f"({_DOTTED}):({_DOTTED})", text := node.text("call"))
    if not found:
        raise node.error(f'call is written as "module:function", not {text!r}')
    _look_first_in(str(folder), found[1].partition(".")[0])
    try:
        module = import_module(found[1])
    except Exception as error:
        raise node.error(f"cannot import {found[1]} from {folder}: {explain(error)}") from error
    try:
        function = attrgetter(found[2])(module)
    except AttributeError:
        public = [name for name in vars(module) if not name.startswith("_")]
        where = f"{found[1]} ({getattr(module, '__file__', None) or 'built in'})"
        raise node.error(str(UnknownNameError("function", found[2], public, where))) from None
    if not callable(function) and not isinstance(function, Step):
        raise node.error(f"{text} is neither a function nor a step")
    return function


def _look_first_in(folder: str, package: str) -> None:
    """The folder stays on the path, for late imports and for worker processes."""
    if sys.path[:1] != [folder]:
        sys.path.insert(0, folder)
    invalidate_caches()
    # Another workflow's module of the same name must not stand in for this one's.
    if _homes.get(package, folder) != folder:
        del _homes[package]
        for name in [name for name in sys.modules if name.partition(".")[0] == package]:
            del sys.modules[name]
    is_beside = Path(folder, package).is_dir() or Path(folder, f"{package}.py").exists()
    if is_beside and package not in sys.modules:
        _homes[package] = folder
