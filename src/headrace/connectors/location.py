"""Where rows are read from or written to."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from headrace.flow.errors import UsageError, excerpt
from headrace.flow.secrets import without_password

_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9_]+(?:\+\w+)?)://(.*)", re.DOTALL)
# These come along with a URL that was written for SQLAlchemy. Any other is taken to be meant.
_USUAL_DRIVER = re.compile(
    r"\+(?:psycopg2?|asyncpg|pysqlite|aiosqlite"
    r"|pymysql|mysqldb|mysqlconnector|mariadbconnector|cymysql|aiomysql|asyncmy)$"
)
_MISTYPED_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9]+)(?:\+\w+)?:/(?!/)")
_QUERY = re.compile(r"\?[\w-]+=")
_FILE_SCHEMES = ("sqlite", "duckdb")
REMOTE_SCHEMES = {
    "s3": "s3",
    **dict.fromkeys(["gs", "gcs"], "gcs"),
    **dict.fromkeys(["az", "abfs", "abfss"], "azure"),
    "sftp": "sftp",
}
"""Those of files that are kept elsewhere, each with its extra."""
WILDCARD = re.compile(r"[*?[]")
CODECS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd"}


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
            return Location(os.fspath(given), path=with_home(given))
        if is_file_object(given):
            name = getattr(given, "name", None)
            return Location(name if isinstance(name, str) else "the open file", file=given)
        if not isinstance(given, str) or not given.strip():
            raise UsageError(f"expected a path, a URL or an open file, got {excerpt(given)}")
        if url := _URL.fullmatch(given):
            return _url(_USUAL_DRIVER.sub("", url[1].lower()), url[2])
        if scheme := _MISTYPED_URL.match(given):  # as a file's name, it would give a password away
            raise UsageError(f"a URL begins with {scheme[1]}://")
        return Location(given, path=None if given == "-" else with_home(given))

    @property
    def suffix(self) -> str:
        """That of the format: .csv in orders.CSV.gz."""
        return self._unpacked.suffix.lower()

    @property
    def stem(self) -> str:
        return self._unpacked.stem

    @property
    def codec(self) -> str | None:
        """An open file has none, since `gzip.open` gives one that is named .gz and unpacked."""
        return None if self.file else CODECS.get(Path(self.text).suffix.lower())

    @property
    def _unpacked(self) -> Path:
        path = Path(self.text)
        return path.with_suffix("") if path.suffix.lower() in CODECS else path

    @property
    def is_remote(self) -> bool:
        return self.scheme in REMOTE_SCHEMES

    @property
    def is_folder(self) -> bool:
        return self.path is not None and self.path.is_dir()

    @property
    def is_glob(self) -> bool:
        """A file on this machine that has such a name is meant as it is."""
        if self.is_remote:
            return bool(WILDCARD.search(self.text.partition("://")[2].partition("/")[2]))
        return bool(self.path and WILDCARD.search(self.text) and not self.path.exists())

    @property
    def is_many(self) -> bool:
        return self.is_folder or self.is_glob

    def files(self) -> list[Location]:
        """Those of a glob, or in a folder and below it, in the order of their names."""
        import glob

        assert self.path is not None
        if self.is_folder:
            root, pattern, shown = self.path, "**", Path(self.text)
        else:
            given = with_home(self.text)
            root = Path(*self.path.parts[: len(self.path.parts) - len(given.parts)])
            pattern, shown = str(given), Path()
        found = set(map(Path, glob.iglob(pattern, root_dir=root, recursive=True)))  # noqa: PTH207
        in_folder = self.is_folder
        return [
            Location(str(shown / path), path=root / path)
            for path in sorted(found, key=naturally)
            if is_data(path.parts, in_folder) and (root / path).is_file()
        ]

    def within(self, folder: Path) -> Location:
        """The same location, with a relative path taken from `folder`."""
        return self if self.path is None else replace(self, path=folder / self.path)

    def __repr__(self) -> str:
        return without_password(self.text)


def with_home(path: str | os.PathLike[str]) -> Path:
    """As in a shell, ~old.csv is a file's name if there is no such user. `Path` would raise."""
    if "\0" in os.fspath(path):
        raise UsageError("a path cannot hold a NUL character")
    return Path(os.path.expanduser(path))  # noqa: PTH111


def is_file_object(given: object) -> bool:
    is_table = hasattr(given, "__arrow_c_stream__")
    return not is_table and (hasattr(given, "read") or hasattr(given, "write"))


def is_data(names: Sequence[str], in_folder: bool) -> bool:
    """In a folder, names that begin with . or _ are not, and ~$ marks a lock of Excel's."""
    is_hidden = in_folder and any(name.startswith((".", "_")) for name in names)
    return not is_hidden and not names[-1].startswith("~$")


def naturally(path: Path | str) -> tuple[list[Any], str]:
    """part-2 comes before part-10, since the last row of a key is the one that counts."""
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(path)


def _url(scheme: str, rest: str) -> Location:
    if scheme in REMOTE_SCHEMES and _QUERY.search(rest.partition("/")[2]):
        # As part of a file's name, a token would be shown, and a version would go unheeded.
        raise UsageError(f"{scheme}:// takes no ?name=value. Tokens go into storage_options")
    if scheme not in _FILE_SCHEMES:
        return Location(f"{scheme}://{rest}", scheme)
    if not rest.startswith("/") or rest in ("/", "/:memory:"):
        raise UsageError(f"write {scheme}:///relative/path or {scheme}:////absolute/path")
    return Location(rest[1:], scheme, with_home(rest[1:]))
