"""A tap's catalog, and the choice of one stream in it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from headrace.connectors.mappings import decode_exactly, encode_exactly
from headrace.connectors.singer.options import json_object_in
from headrace.connectors.singer.tap import Tap
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, UsageError
from headrace.flow.names import listed, require

Entry = dict[str, Any]

_SETS_A_METHOD = {"replication-method", "forced-replication-method", "valid-replication-keys"}


@dataclass(frozen=True)
class Catalog:
    tap: Tap
    document: dict[str, Any]

    @staticmethod
    def of(tap: Tap, context: Context) -> Catalog:
        if tap.options.catalog:
            document = json_object_in(Path(tap.options.catalog).expanduser())
        else:
            with tap.running(context, {}, "--discover") as output:
                said = output.read()
            try:
                document = decode_exactly(said)
            except ValueError:
                document = {}
        streams = document.get("streams") if isinstance(document, dict) else None
        if not isinstance(streams, list) or not all(map(_is_entry, streams)):
            raise HeadraceError(
                f"{tap.options.catalog or f'what {tap.name} --discover prints'} is no catalog. "
                "For a tap that has none, set catalog_flag=none"
            )
        return Catalog(tap, document)

    @property
    def names(self) -> list[str]:
        return [name_of(entry) for entry in self.document["streams"]]

    def entry(self) -> Entry:
        """That of the stream to read, by its id or else by its name."""
        wanted, streams = self.tap.options.table, self.document["streams"]
        if wanted is None and len(streams) != 1:
            names = listed(self.names) or "none"
            raise UsageError(f"name a stream as the table. {self.tap.name} has: {names}")
        named = [name_of(entry) for entry in streams if entry.get("stream") == wanted]
        if wanted not in self.names and len(named) == 1:
            wanted = named[0]
        name = require(wanted or self.names[0], self.names, "stream", self.tap.name)
        found: Entry = streams[self.names.index(name)]
        return found

    def selecting(self, chosen: Entry) -> bytes:
        """The catalog with that stream selected, and those that it hangs on."""
        entries = {name_of(entry): entry for entry in self.document["streams"]}
        needed = [name_of(chosen)]
        for name in needed:
            parent = about(entries[name]).get("parent-tap-stream-id")
            needed += [parent] if parent in entries and parent not in needed else []
        for name, entry in entries.items():
            about(entry)["selected"] = name in needed
            entry["schema"].pop("selected", None)
        for name in needed:
            _select_fields(entries[name])
        self._set_method(chosen)
        return encode_exactly(self.document)

    def _set_method(self, entry: Entry) -> None:
        if key := self.tap.options.replication_key:
            key = require(key, entry["schema"].get("properties", {}), within=name_of(entry))
            about(entry).update({"replication-method": "INCREMENTAL", "replication-key": key})
            entry.update(replication_method="INCREMENTAL", replication_key=key)
        elif not entry.get("replication_method") and not _SETS_A_METHOD & about(entry).keys():
            about(entry)["replication-method"] = "FULL_TABLE"  # a database's tap needs to be told


def name_of(entry: Entry) -> str:
    return str(entry.get("tap_stream_id") or entry["stream"])


def about(entry: Entry) -> dict[str, Any]:
    """The metadata of the stream as a whole."""
    metadata = entry["metadata"] = entry.get("metadata") or []
    if all(one["breadcrumb"] for one in metadata):
        metadata.append({"breadcrumb": [], "metadata": {}})
    found: dict[str, Any] = next(one["metadata"] for one in metadata if not one["breadcrumb"])
    return found


class _Metadata(msgspec.Struct):
    breadcrumb: list[Any] | None
    metadata: dict[str, Any]


class _Shape(msgspec.Struct):
    schema: dict[str, Any]
    stream: str | None = None
    metadata: list[_Metadata] | None = None


def _is_entry(entry: Any) -> bool:
    try:
        msgspec.convert(entry, _Shape)
    except msgspec.ValidationError:
        return False
    return bool(entry.get("tap_stream_id") or entry.get("stream"))


def _select_fields(entry: Entry) -> None:
    for field in (one["metadata"] for one in entry["metadata"] if one["breadcrumb"]):
        if field.get("inclusion") != "unsupported":
            field.setdefault("selected", field.get("selected-by-default", True))
