"""What a tap prints: the records of one stream, its schemas and keys, and the last state."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any

import msgspec

from headrace.connectors.files import text
from headrace.connectors.files.tokens import with_quoted_nan
from headrace.connectors.singer.tap import Tap
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.table.spool import Spool

_RUN_BYTES = 256 << 10
_ABSENT = msgspec.Raw(b"")


class _Message(msgspec.Struct, gc=False):
    type: str
    stream: str | None = None
    record: msgspec.Raw = _ABSENT
    value: msgspec.Raw = _ABSENT
    schema: dict[str, Any] | None = None
    key_properties: list[str] | str | None = None
    bookmark_properties: list[str] | str | None = None


_decode = msgspec.json.Decoder(_Message).decode


@dataclass
class Output:
    runs: Spool = field(default_factory=Spool)
    count: int = 0
    schemas: list[dict[str, Any]] = field(default_factory=list)
    key: tuple[str, ...] = ()
    is_incremental: bool = False
    state: str | None = None
    """As the tap spelled it."""

    def read(self, lines: IO[bytes], streams: Collection[str], tap: Tap, context: Context) -> None:
        """`streams` are the names of the one that is wanted. With a sample, it closes `lines`."""
        waiting, size = list[bytes](), 0
        for number, line in enumerate(iter(partial(lines.readline, text.LONGEST_ROW), b""), 1):
            if line.isspace():
                continue
            message = _parsed(line, number, tap, context)
            kind = message.type.upper()
            if kind == "RECORD" and message.stream in streams:
                waiting.append(bytes(message.record))
                self.count, size = self.count + 1, size + len(line)
            elif kind == "STATE":
                self.state = bytes(message.value).decode()
            elif message.stream in streams:
                self._note(kind, message, tap)
            if size >= _RUN_BYTES:
                context.checkpoint()
                context.state.rows_in = self.count
                self.runs.append(waiting)
                waiting, size = [], 0
            if self.count == tap.options.sample:
                lines.close()
                break
        self.runs.append(waiting)

    def _note(self, kind: str, message: _Message, tap: Tap) -> None:
        if kind == "BATCH":
            raise HeadraceError(
                f"{tap.name} sends its rows as BATCH files, which are not read. "
                "Take batch_config out of its config"
            )
        if kind == "SCHEMA":
            key, schema = message.key_properties or [], message.schema or {}
            self.key = (key,) if isinstance(key, str) else tuple(key)
            self.is_incremental = bool(message.bookmark_properties or tap.options.replication_key)
            self.schemas += [schema] * (schema not in self.schemas)


def _parsed(line: bytes, number: int, tap: Tap, context: Context) -> _Message:
    try:
        try:
            message = _decode(line)
        except ValueError:
            message = _decode(with_quoted_nan(line))
    except (ValueError, RecursionError) as error:
        problem = str(error)
    else:
        needed = {"RECORD": message.stream and message.record, "STATE": message.value}
        if needed.get(message.type.upper(), True):
            return message
        problem = "a part of it is missing"
    shown = "".join(tap.quote(line[: 64 << 10], context)[:1])
    raise HeadraceError(f"line {number} from {tap.name} is no Singer message ({problem}): {shown}")
