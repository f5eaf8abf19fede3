"""Imports the user's code. Only `call` and its kin, and `modules`, run any from a workflow file."""

import re
import sys
from importlib import import_module, invalidate_caches
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from headrace.flow.errors import explain
from headrace.flow.names import UnknownNameError
from headrace.flow.step import Step
from headrace.workflows.document import Node

_DOTTED = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"

_homes: dict[str, Path] = {}
"""The modules that were found beside a workflow, each with its folder."""


def called(node: Node, folder: Path) -> Any:
    """`${…}` is not expanded here, so whoever gives an input cannot pick the code."""
    found = re.fullmatch(f"({_DOTTED}):({_DOTTED})", text := node.text("call"))
    if not found:
        raise node.error(f'call is written as "module:function", not {text!r}')
    module = imported(node, found[1], folder)
    try:
        function = attrgetter(found[2])(module)
    except AttributeError:
        public = [name for name in vars(module) if not name.startswith("_")]
        where = f"{found[1]} ({getattr(module, '__file__', None) or 'built in'})"
        raise node.error(str(UnknownNameError("function", found[2], public, where))) from None
    if not callable(function) and not isinstance(function, Step):
        raise node.error(f"{text} is neither a function nor a step")
    return function


def imported(node: Node, name: str, folder: Path) -> ModuleType:
    look_in(folder, name.partition(".")[0])
    try:
        return import_module(name)
    except (Exception, SystemExit) as error:
        raise node.error(f"cannot import {name} from {folder}: {explain(error)}") from error


def imported_anew(path: Path) -> ModuleType:
    """From its source, since bytecode is kept by the second and would miss a quick edit."""
    look_in(path.parent, path.stem)
    module = ModuleType(path.stem)
    module.__file__ = str(path)
    # Under its own name, pickle and worker processes find its functions. Not if that is taken.
    if path.stem not in sys.modules or _homes.get(path.stem) == path.parent:
        sys.modules[path.stem] = module
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    return module


def look_in(folder: Path, package: str = "") -> None:
    """The folder stays on the path, for late imports and for worker processes."""
    if sys.path[:1] != [str(folder)]:
        sys.path.insert(0, str(folder))
    invalidate_caches()
    # Another workflow's module of the same name must not stand in for this one's.
    if _homes.get(package, folder) != folder:
        del _homes[package]
        for name in [name for name in sys.modules if name.partition(".")[0] == package]:
            del sys.modules[name]
    is_beside = Path(folder, package).is_dir() or Path(folder, f"{package}.py").exists()
    if package and is_beside and package not in sys.modules:
        _homes[package] = folder
