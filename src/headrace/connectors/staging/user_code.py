"""The user's own modules behind a plan: what a resumed load compares, and what workers are sent."""

import ast
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import find_spec, resolve_name, spec_from_file_location
from pathlib import Path
from typing import Any, NamedTuple

_OURS = Path(__file__).parents[2]
_INSTALLED = {"site-packages", "dist-packages"}


class Source(NamedTuple):
    file: str
    text: bytes


def sources_behind(modules: Iterable[str]) -> dict[str, Source]:
    """Of those that are not installed as libraries, and of all such that they import."""
    found: dict[str, Source] = {}
    waiting, seen = set(modules), set[str]()
    while waiting:
        seen.add(name := waiting.pop())
        if source := _source_of(name):
            found[name] = source
            waiting |= {name.rpartition(".")[0], *_imported_by(name, source)} - seen
    return dict(sorted(found.items()))


def _source_of(name: str) -> Source | None:
    parent = name.rpartition(".")[0]
    if not name or (parent and not _source_of(parent)):
        return None
    try:
        spec = None if name in sys.modules else find_spec(name)
    except (ImportError, ValueError):  # it is a name in a module
        return None
    module = sys.modules.get(name)
    file = spec.origin if spec else getattr(module, "__file__", None)
    folders = (spec.submodule_search_locations if spec else getattr(module, "__path__", ())) or ()
    # A package may be a folder without an __init__.py.
    path = Path(file or Path(next(iter(folders), _OURS), "__init__.py"))
    is_library = _INSTALLED & set(path.parts) or path.is_relative_to(sysconfig.get_path("stdlib"))
    if is_library or path.suffix != ".py" or path.is_relative_to(_OURS):
        return None
    if file and not path.is_file():  # as in a notebook
        return None
    return Source(str(path), path.read_bytes() if file else b"")


def _imported_by(name: str, source: Source) -> Iterator[str]:
    package = name if source.file.endswith("__init__.py") else name.rpartition(".")[0]
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(source.text)):
            if isinstance(node, ast.Import):
                yield from (one.name for one in node.names)
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    yield (module := resolve_name("." * node.level + (node.module or ""), package))
                    yield from (f"{module}.{one.name}" for one in node.names)


class _Sent(MetaPathFinder):
    """On a worker, which may not have these files, or may have imported them as they were."""

    def __init__(self) -> None:
        self._sources: dict[str, Source] = {}

    def install(self, sources: Mapping[str, Source]) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        if any(self._sources.get(name) != source for name, source in sources.items()):
            self._sources |= sources
            for name in sources:
                sys.modules.pop(name, None)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if (source := self._sources.get(name)) is None:
            return None
        return spec_from_file_location(name, source.file, loader=_Loader(name, source))


class _Loader(SourceFileLoader):
    def __init__(self, name: str, source: Source) -> None:
        super().__init__(name, source.file)
        self._text = source.text

    def get_code(self, fullname: str) -> Any:
        return self.source_to_code(self._text, self.path)


install = _Sent().install
