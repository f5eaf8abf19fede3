"""Imports the user's code. Only `call` and its kin, and `modules`, run any from a workflow file."""

import re
import sys
from importlib import import_module, invalidate_caches
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from headrace.flow.errors import explain
from headrace.flow.names import UnknownNameError
from headrace.flow.step import Step
from headrace.workflows.document import Node

_DOTTED = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"

_folders: set[Path] = set()
"""Those of the workflows that this process has loaded."""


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
    look_in(folder)
    try:
        return import_module(name)
    except (Exception, SystemExit) as error:
        raise node.error(f"cannot import {name} from {folder}: {explain(error)}") from error


def imported_anew(path: Path) -> ModuleType:
    """From its source, since bytecode is kept by the second and would miss a quick edit."""
    look_in(path.parent)
    spec = spec_from_loader(path.stem, SourceFileLoader(path.stem, str(path)))
    assert spec
    module = module_from_spec(spec)
    # Under its own name, pickle and worker processes find its functions. Not if that is taken.
    if path.stem not in sys.modules or _home_of(path.stem) == path.parent:
        sys.modules[path.stem] = module
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    return module


def look_in(folder: Path) -> None:
    """The folder stays on the path, for late imports and for worker processes."""
    invalidate_caches()
    if sys.path[:1] == [str(folder)] and folder in _folders:
        return
    sys.path.insert(0, str(folder))
    _folders.add(folder)
    # Another workflow's module of the same name must not stand in for this one's.
    beside = {path.stem for path in folder.iterdir() if path.suffix == ".py" or path.is_dir()}
    others = {name for name in beside if _home_of(name) in _folders - {folder}}
    for name in [name for name in sys.modules if name.partition(".")[0] in others]:
        del sys.modules[name]


def _home_of(package: str) -> Path | None:
    """The folder that an imported module or package was found in."""
    module = sys.modules.get(package)
    # A package without an __init__.py would look its path up anew, so its modules are asked.
    inner = (one for name, one in list(sys.modules.items()) if name.startswith(f"{package}."))
    for one in [module, *inner] if module else ():
        if file := getattr(one, "__file__", None):
            depth = one.__name__.count(".") + (Path(file).stem == "__init__")
            return Path(file).parents[depth]
    return None
