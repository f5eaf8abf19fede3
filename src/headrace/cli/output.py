"""Data goes to stdout. Progress, notices and errors go to stderr."""

import json
import logging
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

say = logging.getLogger("headrace")
secrets: dict[str, str] = {}
"""What this command must not print, even in a traceback."""

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since the progress bar puts a stream of its own there.
        print(harmless(record.getMessage()), file=sys.stderr)


def say_on_stderr(level: str) -> None:
    say.setLevel(level.upper())
    say.addHandler(_Stderr())
    say.propagate = False


def harmless(text: str) -> str:
    """Text from the data, with the characters that would steer a terminal spelled out."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=str))


def aligned(rows: Iterable[Sequence[str]]) -> list[str]:
    """Rows as lines whose columns line up."""
    from rich.cells import cell_len

    cells = [[harmless(c).replace("\n", r"\n").replace("\t", r"\t") for c in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(c + " " * (w - cell_len(c)) for c, w in zip(row, widths, strict=True)).rstrip()
        for row in cells
    ]


def counted(number: int, noun: str = "row") -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
