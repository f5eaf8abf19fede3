"""`headrace preview`."""

import shutil
from typing import TYPE_CHECKING

from headrace.cli.arguments import pairs
from headrace.cli.output import aligned
from headrace.cli.startup import start_light
from headrace.monitoring.logs import harmless

if TYPE_CHECKING:
    from headrace.connectors.preview import Preview

_WIDEST_CELL = 36


def preview(
    *, source: str, table: str | None, query: str | None, read: list[str], rows: int, json: bool
) -> None:
    start_light()
    from headrace.connectors.preview import preview_of

    found = preview_of(source, rows, **pairs("--read", read, table=table, query=query))
    print(found.as_json() if json else "\n".join(_lines(found)))


def _lines(found: "Preview") -> list[str]:
    details = dict(found.details)
    source, notations = details.pop("source"), details.pop("notations", {})
    facts = (f"{name.replace('_', ' ')} {value!r}" for name, value in details.items())
    title = ", ".join([f"{source}: {found.format}", *facts])
    decisions = [f"  {name!r} holds {notation}" for name, notation in notations.items()]
    columns = [
        [name, str(type), *map(_cell, found.texts[name])] for name, type in found.types.items()
    ]
    lines = aligned(zip(*columns, strict=True))
    width = shutil.get_terminal_size((200, 0)).columns
    if any(len(line) > width for line in lines):
        # Too wide: a line for each column instead.
        lines = [line[:width] for line in aligned(columns)]
    return [*map(harmless, [title, *decisions]), "", *lines]


def _cell(text: str | None) -> str:
    if not text:
        return "NULL" if text is None else '""'
    return text if len(text) <= _WIDEST_CELL else f"{text[: _WIDEST_CELL - 1]}…"
