"""The files that a folder, a glob or a remote location stands for."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

from headrace.connectors.files.source import Input, StoredInput
from headrace.connectors.files.stores import store_of
from headrace.connectors.files.stores.store import above
from headrace.connectors.location import WILDCARD, Location, is_data, naturally, with_home


class Listing:
    def __init__(self, location: Location, options: Mapping[str, Any], codec: str | None) -> None:
        """`codec` is for the files whose names do not give one."""
        self._location, self._codec = location, codec
        self.store, path = store_of(location, options)
        self.file: Input | None = None
        """The one that the location names, if it does."""
        if location.path is None:
            entry = None if location.text.endswith("/") else self.store.entry(path)
            self.file = entry and StoredInput(self.store, entry, codec)
            given: Sequence[str] = path.split("/")
        else:
            given, path = with_home(location.text).parts, str(location.path.absolute())
        self.fixed = list(takewhile(lambda n: not (location.is_glob and WILDCARD.search(n)), given))
        """The names that the user gave before the first wildcard."""
        self._pattern = given[len(self.fixed) :]
        self.root = above(path, len(self._pattern))
        self.is_folder = not self._pattern

    def files(self) -> dict[str, Input]:
        """By their paths from the root, in the order in which they are read."""
        files = self._named()
        return {path: files[path] for path in self._each_once(list(files))}

    def _each_once(self, paths: Sequence[str]) -> Sequence[str]:
        """Links may lead to a folder by several ways. Its own name counts, or else the shortest."""
        if len(set(map(posixpath.dirname, paths))) < 2:
            return paths

        @cache
        def real(folder: str) -> str:
            """A name at a time, since a server resolves only so many links in one path."""
            parent, name = posixpath.split(folder)
            return self.store.real(posixpath.join(real(parent), name) if folder else self.root)

        def detour(path: str) -> tuple[bool, int]:
            folder = posixpath.dirname(path)
            return Path(real(folder)) != Path(real(""), folder), len(folder)

        chosen: dict[tuple[str, str], str] = {}
        for path in sorted(paths, key=detour):
            folder, name = posixpath.split(path)
            chosen.setdefault((real(folder), name), path)
        kept = set(chosen.values())
        return [path for path in paths if path in kept]

    def _named(self) -> dict[str, Input]:
        if not self._location.is_remote:
            depth, found = len(Path(self.root).parts), self._location.files()
            return {
                "/".join(file.path.absolute().parts[depth:]): Input(file, file.codec or self._codec)
                for file in found
                if file.path
            }
        pattern = self._pattern
        listed = self.store.entries(self.root, None if "**" in pattern else len(pattern) or None)
        entries = {entry.path[len(self.root) :].lstrip("/"): entry for entry in listed}
        paths = filter(_matcher(pattern).match, entries) if pattern else entries
        return {
            path: StoredInput(self.store, entries[path], self._codec)
            for path in sorted(paths, key=naturally)
            if is_data(path.split("/"), self.is_folder)
        }


def _matcher(pattern: Sequence[str]) -> re.Pattern[str]:
    """As on disk, a wildcard does not match a name's leading dot."""
    from fsspec.utils import glob_translate

    shown = "" if any(part.startswith(".") for part in pattern) else r"(?!(?:.*/)?\.)"
    # Within a name, two stars are as good as one.
    parts = (part if part == "**" else re.sub(r"\*+", "*", part) for part in pattern)
    return re.compile(shown + glob_translate("/".join(parts)))
