"""What object stores share. An object appears whole, and only over the version that is named."""

from __future__ import annotations

import re
import secrets
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from inspect import Parameter, signature
from typing import IO, Any, ClassVar

from headrace.connectors.files.stores.remote import Remote
from headrace.connectors.files.stores.store import Draft, Entry
from headrace.connectors.location import Location
from headrace.connectors.options import as_declared
from headrace.flow.errors import UsageError
from headrace.flow.flags import flag_of
from headrace.flow.names import UnknownNameError
from headrace.table.temporary import temporary_file

STAMP = "headrace"
"""The key in an object's metadata under which it has its draft's stamp."""


@dataclass(frozen=True)
class Bucket(Remote):
    library: ClassVar[Any]
    passes_on_to: ClassVar[Sequence[type]] = ()
    """The classes that get the options which the library does not know."""
    version_key: ClassVar[str]
    scheme: str
    options: Mapping[str, Any] = field(repr=False)

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """The libraries pass over a name that they do not know, and take "false" for true."""
        known = {
            name: parameter
            for kind in reversed([*cls.library.__mro__, *cls.passes_on_to])
            for name, parameter in signature(kind.__init__).parameters.items()
            if name not in ("self", "args", "kwargs", "storage_options")
        }
        for name in given.keys() - known.keys():
            raise UnknownNameError("storage option", name, known, cls.library.__name__)
        return {name: _as_taken(known[name], value) for name, value in given.items()}

    @property
    def fs(self) -> Any:
        # fsspec keeps one instance for the same options.
        return self.library(**{**self.options, "use_listings_cache": False})

    def copy(self, source: str, path: str) -> None:
        with self.explained(path):
            self.fs.cp_file(source, path)

    def url(self, path: str) -> str:
        return f"{self.scheme}://{path}"

    def entry(self, path: str) -> Entry | None:
        with self.explained(path), suppress(FileNotFoundError):
            info = self.fs.info(path)
            return self._entry(info) if _is_file(info) else None
        return None

    def children(self, folder: str) -> list[Entry | str]:
        with self.explained(folder), suppress(FileNotFoundError):
            infos = _below(folder, self.fs.ls(folder, detail=True))
            return [self._entry(i) if _is_file(i) else i["name"].rstrip("/") for i in infos]
        return []

    def entries(self, folder: str, depth: int | None = None) -> Iterator[Entry]:
        if depth:
            yield from super().entries(folder, depth)
            return
        infos = []
        with self.explained(folder), suppress(FileNotFoundError):
            infos = _below(folder, self.fs.find(folder, detail=True).values())
        yield from map(self._entry, filter(_is_file, infos))

    def stamp(self, entry: Entry) -> str:
        """With its size, since an upload that was cut short may be there under the same."""
        with self.explained(entry.path):
            return f"{self.metadata(entry.path).get(STAMP, entry.version)} {entry.size}"

    def metadata(self, path: str) -> Mapping[str, str]:
        return self.fs.info(path).get("metadata") or {}

    def fetch(self, entry: Entry, start: int, end: int) -> bytes | None:
        if end - start == entry.size:
            # One answer is of one version. The byte beyond the end shows a longer one.
            return bytes(self.fs.cat_file(entry.path, start=0, end=end + 1))
        data = bytes(self.fs.cat_file(entry.path, start=start, end=end))
        return data if self.entry(entry.path) == entry else None

    def put(self, path: str, data: bytes) -> None:
        with self.explained(path):
            self.fs.pipe_file(path, data)

    def remove(self, paths: Sequence[str], within: str) -> None:
        for path in paths:
            with self.explained(path), suppress(FileNotFoundError):
                self.fs.rm_file(path)

    def _entry(self, info: Mapping[str, Any]) -> Entry:
        # A listing may give an ETag without its quotes.
        return Entry(info["name"], info["size"], str(info[self.version_key]).strip('"'))


class SpoolingBucket(Bucket):
    """Its library can put a condition on the upload of a file, but not on a stream."""

    @abstractmethod
    def upload(self, file: str, path: str, stamp: str, replaced: Entry | None) -> None: ...

    @contextmanager
    def draft(self, path: str) -> Iterator[Draft]:
        with temporary_file() as file:
            yield _Spooled(self, path, file)


class _Spooled(Draft):
    def __init__(self, bucket: SpoolingBucket, path: str, file: IO[bytes]) -> None:
        self._bucket, self._path, self._file, self._stamp = bucket, path, file, new_stamp()

    def write(self, data: Any) -> None:
        self._file.write(data)

    def seal(self) -> str:
        size = self._file.tell()
        self._file.seek(0)
        return f"{self._stamp} {size}"

    def commit(self, replaced: Entry | None) -> None:
        # It has no other name, so that not even a kill leaves it behind.
        name = f"/dev/fd/{self._file.fileno()}"
        with self._bucket.explained(self._path):
            self._bucket.upload(name, self._path, self._stamp, replaced)


def new_stamp() -> str:
    return secrets.token_hex(16)


def path_of(location: Location) -> str:
    path = location.text.partition("://")[2].rstrip("/")
    bucket, *names = path.split("/")
    if not bucket or ":" in bucket or set(bucket) & set("*?[") or {"", ".", ".."} & {*names}:
        raise UsageError(
            f"write {location.scheme}://BUCKET/PATH, with no empty name, . or .. in the path. Keys "
            "go into the environment or storage_options, and a server's address into endpoint"
        )
    return path


def _as_taken(parameter: Parameter, value: Any) -> Any:
    """Text becomes the type that the parameter shows. Where it shows none, its name may."""
    name, shown = parameter.name, f"{type(parameter.default).__name__} {parameter.annotation}"
    if not isinstance(value, str):
        return value
    if name == "requester_pays":
        with suppress(ValueError):
            return flag_of(value)
        return value  # Cloud Storage also takes the project that pays
    if re.search(r"\bbool\b", shown):
        return as_declared(name, value, bool)
    is_number = re.search(r"\bint\b", shown) or name.endswith(("timeout", "size"))
    return as_declared(name, value, int) if is_number else value


def _below(folder: str, infos: Any) -> list[Any]:
    """Asked for a folder, a library may answer with a file or a placeholder of that name."""
    return [info for info in infos if info["name"].rstrip("/").startswith(f"{folder}/")]


def _is_file(info: Mapping[str, Any]) -> bool:
    return info["type"] == "file" and not info["name"].endswith("/")
