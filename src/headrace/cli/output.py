"""Data for stdout: as JSON, or in columns."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from headrace.monitoring.logs import harmless


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=_plain))


def _plain(value: object) -> str:
    return value.isoformat() if isinstance(value, datetime) else str(value)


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
