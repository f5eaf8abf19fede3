"""`headrace copy`."""

from typing import Any

from headrace.cli.arguments import pairs, sided
from headrace.cli.running import run_now
from headrace.cli.startup import start_light


def copy(
    *,
    source: str,
    target: str,
    table: str | None,
    query: str | None,
    to_table: str | None,
    where: str | None,
    mode: str | None,
    key: str | None,
    read: list[str],
    write: list[str],
    **running: Any,
) -> None:
    start_light()
    reading = pairs("--read", read, query=query)
    writing = pairs("--write", write, table=to_table, mode=mode, key=key)
    inputs = {"source": source, "target": target, "table": table, "where": where}
    run_now("copy", inputs | sided(reading, writing), kind="copy", **running)
