"""A run's rejected rows, from the files that they were kept in."""

import csv
import io
import json
import mmap
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from headrace.runs.record import Record

_LARGEST_FIELD = 2**31 - 1


def rejects_files(run: Record) -> list[Path]:
    """Those that this machine has."""
    attempts = [*run.earlier, run.attempt_json()]
    named = (
        f for one in attempts for s in one["steps"] for f in s["details"].get("rejects_files", ())
    )
    return [path for path in map(Path, dict.fromkeys(named)) if path.is_file()]


def rejected_rows(run: Record) -> Iterator[dict[str, Any]]:
    """Each value is text, and a nested one is its JSON."""
    for path in rejects_files(run):
        with path.open("rb") as file, suppress(ValueError, csv.Error):  # it may have been edited
            rows = (
                _of_csv(file, run.id) if path.suffix.lower() == ".csv" else _of_jsonl(file, run.id)
            )
            yield from (row for row in rows if (row.get("_reject_run") or "").startswith(run.id))


def _from_first(file: io.BufferedReader, start: str) -> Iterator[str]:
    """The lines from the run's first one, without reading all that earlier runs left."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        is_first = data[: len(start)] == start.encode()
        found = 0 if is_first else data.find(f"\n{start}".encode()) + 1
    file.seek(found)
    return (line.decode() for line in file) if found or is_first else iter(())


def _of_csv(file: io.BufferedReader, id: str) -> Iterator[dict[str, Any]]:
    csv.field_size_limit(_LARGEST_FIELD)
    names = next(csv.reader(line.decode("utf-8-sig") for line in file), [])
    for row in csv.DictReader(_from_first(file, id), names):
        row["_reject_text"] = row.get("_reject_text") or ", ".join(row.pop(None, None) or ())
        yield {name: row[name] for name in names if not name.startswith("_reject_json:")}


def _of_jsonl(file: io.BufferedReader, id: str) -> Iterator[dict[str, Any]]:
    import msgspec

    for line in _from_first(file, f'{{"_reject_run":"{id}'):
        members = msgspec.json.decode(line, type=dict[str, msgspec.Raw])
        tokens = {name: bytes(raw).decode() for name, raw in members.items()}
        yield {n: json.loads(t) if t == "null" or t[0] == '"' else t for n, t in tokens.items()}
