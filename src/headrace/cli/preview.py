"""`headrace preview`."""

import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from headrace.cli.arguments import pairs
from headrace.cli.output import aligned
from headrace.cli.startup import start_light
from headrace.flow.errors import DataError, StepError
from headrace.monitoring.logs import harmless, say

if TYPE_CHECKING:
    from headrace.connectors.preview import Preview

_WIDEST_CELL = 36


def preview(
    *, source: str, table: str | None, query: str | None, read: list[str], rows: int, json: bool
) -> None:
    start_light()
    from headrace.connectors.preview import preview_of

    options = pairs("--read", read, table=table, query=query)
    try:
        found = preview_of(source, rows, **options)
    except StepError as error:
        # To mend a file or its options, one has to see how the rest of it is read.
        if isinstance(error.__cause__, DataError) and Path(source).is_file() and not json:
            with suppress(StepError), TemporaryDirectory() as folder:
                say.addFilter(lambda record: folder not in record.getMessage())
                _show(preview_of(source, rows, Path(folder, "bad.csv"), **options))
        raise
    if json:
        print(found.as_json())
    else:
        _show(found)


def _show(found: "Preview") -> None:
    details = {name: value for name, value in found.details.items() if name != "rejects_files"}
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
    print(*map(harmless, [title, *decisions]), "", *lines, sep="\n")


def _cell(text: str | None) -> str:
    if not text:
        return "NULL" if text is None else '""'
    return text if len(text) <= _WIDEST_CELL else f"{text[: _WIDEST_CELL - 1]}…"
