"""The file that bad rows go to. Once corrected, it can be loaded as their source was."""

from __future__ import annotations

import json
import os
import re
import shutil
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from headrace.connectors.location import Location
from headrace.connectors.locks import locked_draft
from headrace.flow.context import Context
from headrace.flow.errors import DataError, HeadraceError, UsageError, excerpt
from headrace.flow.scope import Scope
from headrace.table.batch import Batch, refuse_rows
from headrace.table.plan import Scan, Table
from headrace.table.rejects import BadRow, remembered
from headrace.table.spool import Spool

_FACTS = [f"_reject_{name}" for name in ("run", "step", "source", "line", "reason", "text")]
_REASON, _TEXT = _FACTS[-2:]
_LOCK_SECONDS = 600


class _Kept(NamedTuple):
    facts: list[Any]
    names: Sequence[str]
    values: Sequence[str | None]
    """As text, or as JSON for a file of JSON Lines."""


class RejectsFile:
    def __init__(self, place: Any, limit: Any) -> None:
        location = Location.of(place).within(Path.cwd())
        if location.path is None or location.suffix not in (".csv", ".jsonl"):
            raise UsageError(f"rejects must be a .csv or .jsonl file, not {location}")
        found = re.fullmatch(r"(\d+)|(\d+(?:\.\d+)?) ?%", "0" if limit is None else str(limit))
        if not found:
            raise UsageError(
                f"max_rejects is a count or a share, such as 100 or 1%, not {excerpt(limit)}"
            )
        self.path, self._name, self._limit = location.path.resolve(), str(location), limit
        self._most = int(found[1]) if found[1] and limit is not None else None
        self._share = float(found[2]) / 100 if found[2] else None
        self._is_json = location.suffix == ".jsonl"
        self._lock = threading.RLock()
        self._waiting = Spool()
        self._names: dict[str, None] = {}
        self._known: set[int] = set()
        self.rows_read: Counter[str] = Counter()
        self.rejected: Counter[str] = Counter()
        """Both by occasion. The rows read are those that their reader did not refuse."""
        self._unread = 0

    def add(self, bad: BadRow, context: Context) -> None:
        error, step = bad.error, context.state
        place = re.fullmatch(r"(?:(.*), )?\w+ (\d+)", error.place or "", re.DOTALL)
        source, line = (place[1], int(place[2])) if place else (error.place, None)
        reason = str(DataError(error.reason, None, error.column, error.value))
        facts = [
            context.run.id,
            step.name,
            source and context.mask(source),
            line,
            context.mask(reason),
        ]
        names, values, text = self._values(bad, line)
        if _REASON in names:  # it comes from a rejects file
            values = [v for name, v in zip_longest(names, values) if name not in _FACTS]
            names = [name for name in names if name not in _FACTS]
        with self._lock:
            # A source is read twice to find its types, and again for a retry.
            if (identity := hash((context.occasion, error.place, text, *values))) in self._known:
                return
            self._known.add(identity)
            self.rejected[context.occasion] += 1
            self._unread += bad.origin is None or bool(bad.unread)
            self._names |= dict.fromkeys(names)
            self._waiting.append(_Kept([*facts, text], names, values))
            step.details["rejected"] = step.details.get("rejected", 0) + 1
            if self._most is not None and len(self._known) > self._most:
                raise self._too_many(f"The last is {error}")

    def settle(self, context: Context, *, replaces: bool = False) -> None:
        self.flush(context)
        total, read = len(self._known), self.rows_read.total() + self._unread
        if self._share is not None and total > self._share * read:
            raise self._too_many(f"{read:,} rows were read")
        if replaces and total and self._limit is None:
            raise HeadraceError(
                f"{total:,} rows were rejected, and a replace would leave the target without them. "
                f"See {self._name}, or set max_rejects to allow that"
            )

    def flush(self, context: Context) -> None:
        with self._lock:
            waiting, self._waiting = self._waiting, Spool()
            if len(waiting):
                name = self._append(waiting, context.but(scope=Scope()))
                context.notice(f"rejected rows are kept in {name}")

    def _too_many(self, detail: str) -> HeadraceError:
        return HeadraceError(
            f"{len(self._known):,} rows were rejected, and max_rejects is {self._limit}. {detail}"
        )

    def _values(
        self, bad: BadRow, line: int | None
    ) -> tuple[Sequence[str], Sequence[Any], str | None]:
        original = bad.origin.original if bad.origin else None
        if original is not None and line is not None:
            row = dict(zip(original.names, original.row(line, self._is_json), strict=True))
            row |= {n: json.dumps(v) if self._is_json else v for n, v in bad.unread.items()}
            return list(row), list(row.values()), None
        if bad.names and len(bad.names) == len(bad.fields):
            return bad.names, [json.dumps(v) if self._is_json else v for v in bad.fields], None
        if bad.names and not self._is_json:
            return bad.names, bad.fields, bad.text
        try:
            members = msgspec.json.decode(bad.text or "", type=dict[str, msgspec.Raw])
            if len(members) < len(
                json.loads(bad.text or "", object_pairs_hook=list, parse_int=str)
            ):
                return [], [], bad.text  # a key is given twice
        except (ValueError, RecursionError):
            return [], [], bad.text
        tokens = [re.sub(rb"[\r\n]", b" ", bytes(raw)).decode() for raw in members.values()]
        return list(members), tokens if self._is_json else [*map(_unquoted, tokens)], None

    def _append(self, rows: Spool, context: Context) -> str:
        """To the file, or if that has other columns, to the first one beside it that has not."""
        header = "" if self._is_json else _csv_line([*_FACTS, *self._names])
        for number in count(1):
            path = self.path.with_stem(self.path.stem + f".{number}" * (number > 1)).resolve()
            with locked_draft(path, _LOCK_SECONDS, context) as (draft, _), draft.open("wb") as file:
                if path.exists() and path.stat().st_size:
                    with path.open("rb") as old:
                        start = (header or f'{{"{_FACTS[0]}"').encode()
                        if old.read(len(start)) != start:
                            continue
                        old.seek(0)
                        shutil.copyfileobj(old, file)
                        old.seek(-1, os.SEEK_END)
                        file.write(b"\n" * (old.read() != b"\n"))
                    shutil.copymode(path, draft)
                else:
                    file.write(header.encode())
                file.writelines(self._line(row).encode(errors="backslashreplace") for row in rows)
                file.flush()
                os.fsync(file.fileno())
                draft.replace(path)
            return self._name if number == 1 else path.name
        raise AssertionError

    def _line(self, row: _Kept) -> str:
        if self._is_json:
            pairs = [
                *zip(_FACTS, map(json.dumps, row.facts), strict=True),
                *zip(row.names, row.values, strict=True),
            ]
            return "{" + ",".join(f"{json.dumps(name)}:{v or 'null'}" for name, v in pairs) + "}\n"
        if len(row.names) != len(row.values) and list(row.names) == list(self._names):
            # It stays ragged, so that it cannot be loaded before it is corrected.
            return _csv_line([*row.facts[:-1], None, *row.values])
        values = dict(zip(row.names, row.values, strict=True)) if row.facts[-1] is None else {}
        return _csv_line([*row.facts, *map(values.get, self._names)])


def _csv_line(values: Sequence[Any]) -> str:
    def field(text: str) -> str:
        return '"' + text.replace('"', '""') + '"' if re.search(r'^$|^\s|[",\r\n]', text) else text

    return ",".join("" if value is None else field(str(value)) for value in values) + "\n"


def _unquoted(token: str) -> str | None:
    return json.loads(token) if token[:1] == '"' or token == "null" else token


@dataclass(frozen=True)
class Source(Table):
    """What a `read` gives: without the facts of a rejects file, and ready for its own rejects."""

    table: Table

    @contextmanager
    def open(self, context: Context, *, final: bool) -> Iterator[Scan]:
        rejects = context.rejects
        # A row must not be rejected for a type that was only guessed.
        with self.table.open(context, final=final or rejects is not None) as scan:
            if _REASON in scan.schema.names:
                scan = _without_facts(scan, context)
            if not isinstance(rejects, RejectsFile):
                yield scan
                return
            rows = 0

            def counted(batch: Batch) -> Batch:
                nonlocal rows
                rows += len(batch)
                rejects.rows_read[context.occasion] = rows
                return remembered(batch)

            yield scan.through(counted, scan.schema)


def _without_facts(scan: Scan, context: Context) -> Scan:
    schema = pa.schema([field for field in scan.schema if field.name not in _FACTS])

    def corrected(batch: Batch) -> Batch:
        if _TEXT in scan.schema.names:
            reason = "is not corrected yet. Move its values into their columns, and empty this one"
            unread = batch.data[_TEXT].is_valid()
            refuse_rows(unread, lambda index: DataError(reason, batch.origin.place(index), _TEXT))
        return batch.project(schema, {name: name for name in schema.names})

    return scan.through(corrected, schema)
