"""Where rows are read from or written to."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from headrace.flow.errors import UsageError, excerpt
from headrace.flow.secrets import without_password

_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9]+)(?:\+\w+)?://(.*)", re.DOTALL)
_FILE_SCHEMES = ("sqlite", "duckdb")


@dataclass(frozen=True, repr=False)
class Location:
    """A path, a URL, `-` or an open file. It prints without its password.

    >>> Location.of("postgresql://ann:s3cret@db/shop")
    postgresql://ann:***@db/shop
    >>> Location.of("sqlite:///data/shop.db").path.as_posix()
    'data/shop.db'
    """

    text: str
    scheme: str = ""
    path: Path | None = None
    file: IO[Any] | None = field(default=None, compare=False)

    @staticmethod
    def of(given: Any) -> Location:
        if isinstance(given, Location):
            return given
        if isinstance(given, os.PathLike):
            return Location(os.fspath(given), path=Path(given).expanduser())
        if is_file_object(given):
            name = getattr(given, "name", None)
            return Location(name if isinstance(name, str) else "the open file", file=given)
        if not isinstance(given, str) or not given.strip():
            raise UsageError(f"expected a path, a URL or an open file, got {excerpt(given)}")
        if url := _URL.fullmatch(given):
            return _url(url[1].lower(), url[2])
        return Location(given, path=None if given == "-" else Path(given).expanduser())

    @property
    def suffix(self) -> str:
        return Path(self.text).suffix.lower()

    def within(self, folder: Path) -> Location:
        """The same location, with a relative path taken from `folder`."""
        return self if self.path is None else replace(self, path=folder / self.path)

    def __repr__(self) -> str:
        return without_password(self.text)


def is_file_object(given: object) -> bool:
    is_table = hasattr(given, "__arrow_c_stream__")
    return not is_table and (hasattr(given, "read") or hasattr(given, "write"))


def _url(scheme: str, rest: str) -> Location:
    if scheme not in _FILE_SCHEMES:
        return Location(f"{scheme}://{rest}", scheme)
    if not rest.startswith("/") or rest in ("/", "/:memory:"):
        raise UsageError(f"write {scheme}:///relative/path or {scheme}:////absolute/path")
    return Location(rest[1:], scheme, Path(rest[1:]).expanduser())
