"""How bad rows are written: six facts, and then their values, as CSV or as JSON Lines."""

from __future__ import annotations

import json
import mmap
import os
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import IO, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from headrace.connectors.locks import locked_draft
from headrace.flow.context import Context
from headrace.table.rejects import BadRow
from headrace.table.types import types_of

FACTS = [f"_reject_{name}" for name in ("run", "step", "source", "line", "reason", "text")]
SOURCE, REASON, TEXT = FACTS[2], FACTS[4], FACTS[5]
JSON_MARK = "_reject_json:"
"""CSV cannot tell JSON from text, so an empty column of this name and the other's tells."""

FAILED = " (failed)"
"""Follows the run's id in the rows of a load that was not committed."""

_LOCK_SECONDS = 600
_FIELD = re.compile(r'(?:"((?:[^"]++|"")*+)"|([^,\n]*))[,\n]')
_needs_quotes = re.compile(r'^$|^\s|[",\r\n]').search


class Kept(NamedTuple):
    start: str
    """The first three facts, as they are written."""
    line: int | None
    reason: str
    text: str | None
    names: Sequence[str]
    values: Sequence[str | None]
    """As text, or as JSON for a file of JSON Lines."""


Values = tuple[str | None, Sequence[str], Sequence[str | None]]
"""The last three of `Kept`."""


class Format(ABC):
    is_json: bool

    @abstractmethod
    def start(self, run: str, step: str, source: str | None) -> str: ...

    @abstractmethod
    def header(self, names: Sequence[str]) -> str: ...

    @abstractmethod
    def line(self, row: Kept, names: Sequence[str]) -> str: ...

    @abstractmethod
    def rows(self, file: IO[bytes]) -> Iterator[bytes]: ...

    @abstractmethod
    def cells(self, row: str) -> list[str]:
        """Those of a row that was written, with its values as `Kept` has them."""

    @abstractmethod
    def of_text(self, text: str | None) -> str | None:
        """Text as one of `Kept.values`."""

    def marks(self, schema: pa.Schema) -> list[str]:
        known = types_of(schema)
        nested = [name for name in known if known[name].family in ("json", "nested")]
        return [] if self.is_json else [JSON_MARK + name for name in nested]

    def of_unread(self, bad: BadRow) -> Values:
        """For a row that its source could not read."""
        if bad.names and (len(bad.names) == len(bad.fields) or not self.is_json):
            text = None if len(bad.names) == len(bad.fields) else bad.text
            return text, bad.names, [*map(self.of_text, bad.fields)]
        try:
            members = msgspec.json.decode(bad.text or "", type=dict[str, msgspec.Raw])
            pairs = json.loads(bad.text or "", object_pairs_hook=list, parse_int=str)
            tokens = [re.sub(rb"[\r\n]", b" ", bytes(raw)).decode() for raw in members.values()]
        except (ValueError, RecursionError):
            return bad.text, (), ()
        if len(members) < len(pairs):  # a key is given twice
            return bad.text, (), ()
        return None, list(members), tokens if self.is_json else [*map(_unquoted, tokens)]


class Csv(Format):
    is_json = False

    def start(self, run: str, step: str, source: str | None) -> str:
        return _fields([run, step, source]) + ","

    def header(self, names: Sequence[str]) -> str:
        return _fields([*FACTS, *names]) + "\n"

    def line(self, row: Kept, names: Sequence[str]) -> str:
        text, values, own = row.text, row.values, len(row.names)
        if len(values) != own and row.names == names[:own]:
            # It stays ragged, so that it cannot be loaded before it is corrected.
            text, values = None, [*values, *[None] * (len(names) - own)]
        elif text is not None or row.names != names:
            by_name = dict(zip(row.names, values, strict=True)) if text is None else {}
            values = [*map(by_name.get, names)]
        return f"{row.start}{row.line or ''},{_fields([row.reason, text, *values])}\n"

    def rows(self, file: IO[bytes]) -> Iterator[bytes]:
        lines, quotes = [], 0
        for line in file:
            lines.append(line)
            if not (quotes := (quotes + line.count(b'"')) % 2):
                yield b"".join(lines)
                lines = []
        yield b"".join(lines)

    def cells(self, row: str) -> list[str]:
        return [quoted.replace('""', '"') or bare for quoted, bare in _FIELD.findall(row)]

    def of_text(self, text: str | None) -> str | None:
        return text


class JsonLines(Format):
    is_json = True

    def start(self, run: str, step: str, source: str | None) -> str:
        return "{" + _members(FACTS[:3], map(json.dumps, (run, step, source))) + ","

    def header(self, names: Sequence[str]) -> str:
        return ""

    def line(self, row: Kept, names: Sequence[str]) -> str:
        facts = [json.dumps(fact) for fact in (row.line, row.reason, row.text)]
        return f"{row.start}{_members([*FACTS[3:], *row.names], [*facts, *row.values])}}}\n"

    def rows(self, file: IO[bytes]) -> Iterator[bytes]:
        return iter(file)

    def cells(self, row: str) -> list[str]:
        members = msgspec.json.decode(row, type=dict[str, msgspec.Raw])
        return [bytes(token).decode() for token in members.values()]

    def of_text(self, text: str | None) -> str | None:
        return json.dumps(text)


FORMATS = {".csv": Csv(), ".jsonl": JsonLines()}


def numbered_paths(first: Path) -> Iterator[Path]:
    """bad.csv, bad.2.csv, and so on."""
    yield first
    yield from (first.with_stem(f"{first.stem}.{number}").resolve() for number in count(2))


def append(path: Path, header: str, lines: Iterable[str], context: Context) -> bool:
    """Whole or not at all. False if the file holds anything but rejects with this header."""
    with locked_draft(path, _LOCK_SECONDS, context) as (draft, _), draft.open("wb") as file:
        if path.exists() and path.stat().st_size:
            with path.open("rb") as old:
                start = _encoded(header or f'{{"{FACTS[0]}"')
                if old.read(len(start)) != start:
                    return False
                old.seek(0)
                shutil.copyfileobj(old, file)
                old.seek(-1, os.SEEK_END)
                file.write(b"\n" * (old.read() != b"\n"))
            shutil.copymode(path, draft)
        else:
            file.write(_encoded(header))
        file.writelines(map(_encoded, lines))
        _publish(file, draft, path)
    return True


def written(path: Path, format: Format, starts: Collection[str]) -> Iterator[list[str]]:
    """The cells of the rows that begin like this."""
    wanted = tuple(map(_encoded, starts))
    with path.open("rb") as file:
        for row in (row for row in format.rows(file) if row.startswith(wanted)):
            with suppress(ValueError):  # somebody is in the middle of correcting it
                yield format.cells(row.decode())


def withdraw(path: Path, format: Format, starts: Collection[str], context: Context) -> None:
    """Take out the rows that begin like this."""
    stale = tuple(map(_encoded, starts))
    _remove(path, format, lambda row: row.startswith(stale), context)


def supersede(path: Path, format: Format, lines: Iterable[str], context: Context) -> None:
    """Take out the rows of failed runs that these repeat, or a correction would load twice."""
    mark = _encoded(FAILED)
    if not path.exists() or not path.stat().st_size:
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content.find(mark) < 0:
            return
    ends = (line.partition(context.run.id)[2].removeprefix(FAILED) for line in lines)
    repeated = np.sort(np.fromiter((hash(_encoded(end)) for end in ends), np.int64))

    def is_repeated(row: bytes) -> bool:
        wanted = hash(row.partition(mark)[2])
        return bool(wanted in repeated[repeated.searchsorted(wanted) :][:1])

    _remove(path, format, is_repeated, context)


def _remove(path: Path, format: Format, is_gone: Callable[[bytes], bool], context: Context) -> None:
    """A file that held no other rows goes with them."""
    left = gone = 0
    with locked_draft(path, _LOCK_SECONDS, context) as (draft, _), draft.open("wb") as file:
        with path.open("rb") as old:
            for row in filter(None, format.rows(old)):
                if is_gone(row):
                    gone += 1
                else:
                    file.write(row)
                    left += 1
        if gone and left <= bool(format.header(())):
            path.unlink()
        elif gone:
            shutil.copymode(path, draft)
            _publish(file, draft, path)


def _publish(file: IO[bytes], draft: Path, path: Path) -> None:
    file.flush()
    os.fsync(file.fileno())
    draft.replace(path)


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _fields(values: Iterable[str | None]) -> str:
    return ",".join(
        [
            ""
            if text is None
            else '"' + text.replace('"', '""') + '"'
            if _needs_quotes(text)
            else text
            for text in values
        ]
    )


def _members(names: Iterable[str], values: Iterable[str | None]) -> str:
    pairs = zip(map(json.dumps, names), values, strict=True)
    return ",".join([f"{name}:{value or 'null'}" for name, value in pairs])


def _unquoted(token: str) -> str | None:
    return json.loads(token) if token[:1] == '"' or token == "null" else token
