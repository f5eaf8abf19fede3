"""The bookmark of a source that keeps a JSON object in it, and the hashes of loaded records."""

import base64
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from hashlib import blake2b, sha256
from typing import Any

import msgspec
import pyarrow as pa

from headrace.connectors.contract import Load
from headrace.connectors.spooled_records import members
from headrace.flow.errors import HeadraceError

FORMAT = 1
MOST_REMEMBERED = 500_000
DIGEST_BYTES = 12


@dataclass(frozen=True)
class Bookmark:
    load: Load
    name: str

    @staticmethod
    def of(load: Load, kind: str, identity: object) -> "Bookmark":
        """`identity` tells the source from others that feed the table. Only its hash is stored."""
        spelled = json.dumps(identity, default=str, sort_keys=True)
        return Bookmark(load, f"{kind} {sha256(spelled.encode()).hexdigest()[:16]}")

    def read(self) -> dict[str, Any]:
        found: dict[str, Any] = msgspec.json.decode(self.load.bookmark(self.name) or "{}")
        if found.pop("format", FORMAT) > FORMAT:
            raise HeadraceError(f"the bookmark of {self.load.name} is a newer Headrace's. Upgrade")
        return found

    def keep(self, value: dict[str, Any]) -> None:
        self.load.keep_bookmark(self.name, json.dumps({"format": FORMAT, **value}))


def with_schema(value: dict[str, Any], schema: pa.Schema) -> dict[str, Any]:
    """Later steps need their columns in a run that has no rows to show them, too."""
    return {**value, "schema": packed(schema.serialize().to_pybytes())}


def schema_in(value: dict[str, Any]) -> pa.Schema:
    stored = base64.b64decode(value.get("schema", ""))
    return pa.ipc.read_schema(pa.py_buffer(stored)) if stored else pa.schema([])


def digest_of(record: bytes) -> bytes:
    """The same whichever order the record's fields come in."""
    with suppress(ValueError, RecursionError):  # its reader will say what is wrong with it
        found = members(record)
        record = b"\0".join(b"%s\0%s" % (key.encode(), found[key]) for key in sorted(found))
    return blake2b(record, digest_size=DIGEST_BYTES).digest()


def packed(digests: bytes | bytearray) -> str:
    return base64.b64encode(digests).decode()


def unpacked(text: str) -> Iterator[bytes]:
    digests = base64.b64decode(text)
    return (digests[at : at + DIGEST_BYTES] for at in range(0, len(digests), DIGEST_BYTES))
