"""The file that says which files of a partitioned folder count. Replacing it commits a load."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from headrace.connectors.files.source import Bytes
from headrace.connectors.files.stores.store import Entry, Store
from headrace.flow.errors import HeadraceError
from headrace.table.types import Type, schema_of, types_of

NAME = "_headrace.json"
VERSION = 1

_PART = re.compile(r"part-\d+-[0-9a-f]{16}\.[a-z.]+")


class Manifest(msgspec.Struct, frozen=True):
    format: int = VERSION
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


def part_name(number: int, load: str, suffix: str) -> str:
    return f"part-{number}-{load}{suffix}"


def is_part(path: str) -> bool:
    """Whether a load wrote this file, or began to."""
    return bool(_PART.fullmatch(posixpath.basename(path).removeprefix(".").removesuffix(".draft")))
