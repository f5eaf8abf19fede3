"""`headrace sync` and `headrace verify`."""

from typing import Any

from headrace.cli.arguments import pairs, sided
from headrace.cli.running import run_now
from headrace.cli.startup import start_light


def sync(**arguments: Any) -> None:
    _run("sync", **arguments)


def verify(**arguments: Any) -> None:
    _run("verify", **arguments)


def _run(
    kind: str,
    read: list[str],
    write: list[str],
    json: bool,
    metrics: str | None,
    every: str | None = None,
    **options: Any,
) -> None:
    start_light()
    given = {name: value for name, value in options.items() if value is not False}
    given |= sided(pairs("--read", read), pairs("--write", write))
    run_now(kind, given, kind=kind, json=json, metrics=metrics, every=every)
