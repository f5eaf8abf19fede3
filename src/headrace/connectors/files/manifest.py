"""The file that says which files of a partitioned folder count. Replacing it commits a load."""

from __future__ import annotations

import posixpath
import re
import secrets
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from headrace.connectors.files.source import Bytes
from headrace.connectors.files.stores.store import Entry, Store, above
from headrace.flow.errors import HeadraceError
from headrace.table.types import Type, schema_of, types_of

NAME = "_headrace.json"
VERSION = 1

_PART = re.compile(r"(?:.*/)?\.?part-\d+-([0-9a-f]{12})-[0-9a-f]{12}\.[a-z.]+", re.DOTALL)


class Manifest(msgspec.Struct, frozen=True):
    format: int = VERSION
    id: str = ""
    """It is in the names of its files, and tells them from those of any other folder."""
    suffix: str = ""
    """That of its files, such as .csv.gz."""
    reading: dict[str, Any] = {}
    """The options that read them as they were written."""
    partition_by: tuple[str, ...] = ()
    arrow_schema: bytes = b""
    files: tuple[str, ...] = ()
    """Their paths from the folder, the oldest first."""

    @property
    def schema(self) -> pa.Schema:
        stored = self.arrow_schema
        return pa.ipc.read_schema(pa.py_buffer(stored)) if stored else pa.schema([])

    @property
    def partition_types(self) -> dict[str, Type]:
        found = types_of(self.schema)
        return {name: found[name] for name in self.partition_by if name in found}

    def owns(self, path: str) -> bool:
        """Whether a load into this folder wrote the file, or began to."""
        return owner_of(path) == self.id

    def part_name(self, number: int, load: str) -> str:
        return f"part-{number}-{self.id}-{load}{self.suffix}"

    def with_types(self, types: Mapping[str, Type]) -> Manifest:
        schema = schema_of({name: type.stored for name, type in types.items()})
        return msgspec.structs.replace(self, arrow_schema=schema.serialize().to_pybytes())

    def encoded(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


class Found(NamedTuple):
    manifest: Manifest
    entry: Entry


def manifest_in(store: Store, folder: str) -> Found | None:
    if (entry := store.entry(posixpath.join(folder, NAME))) is None:
        return None
    name = store.url(entry.path)
    with store.opened(entry) as content:
        text = Bytes(name, content).reader().read()
    try:
        version = msgspec.json.decode(text, type=dict[str, Any]).get("format")
        if version == VERSION:
            return Found(msgspec.json.decode(text, type=Manifest), entry)
    except msgspec.DecodeError as error:
        raise HeadraceError(f"{name} is damaged: {error}") from None
    raise HeadraceError(f"{name} has format {version}, and this Headrace reads only {VERSION}")


def manifest_around(store: Store, folder: str, levels: int) -> tuple[Found | None, int]:
    """The nearest, in the folder or so many levels above it, and how far up it is."""
    for level in range(levels + 1):
        if found := manifest_in(store, above(folder, level)):
            return found, level
    return None, levels


def new_id() -> str:
    return secrets.token_hex(6)


def owner_of(path: str) -> str | None:
    return found[1] if (found := _PART.fullmatch(path)) else None
