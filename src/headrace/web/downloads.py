"""A run's rejected rows, as a file."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

Rows = Callable[[], Iterator[dict[str, Any]]]

_ROWS_AT_ONCE = 1000
_FORMULA = re.compile(r"\s*[=+@-]|[\t\r]")
_NUMBER = re.compile(r"-\d+(?:\.\d+)?")


def value_columns(rows: Iterable[dict[str, Any]]) -> list[str]:
    names = {name: None for row in rows for name in row}
    return [name for name in names if not name.startswith("_reject_")]


def _as_csv(rows: Rows) -> Iterator[str]:
    """For a spreadsheet, which must take no value for a formula."""
    names = list({name: None for row in rows() for name in row})
    lines = (list(map(row.get, names)) for row in rows())
    yield "\ufeff"
    some: list[Any] = [names]
    while some:
        csv.writer(text := io.StringIO()).writerows(map(_inert, line) for line in some)
        yield text.getvalue()
        some = list(islice(lines, _ROWS_AT_ONCE))


def _inert(value: str | None) -> str | None:
    return (
        f"'{value}" if value and _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value
    )


def _as_json_lines(rows: Rows) -> Iterator[str]:
    lines = (f"{json.dumps(row)}\n" for row in rows())
    while some := "".join(islice(lines, _ROWS_AT_ONCE)):
        yield some


FORMATS = {"csv": (_as_csv, "text/csv"), "jsonl": (_as_json_lines, "application/x-ndjson")}
