"""The commands and their arguments. A command imports what it needs when it runs."""

from argparse import SUPPRESS, ArgumentParser
from collections.abc import Callable
from typing import Any, NoReturn

import headrace
from headrace.cli import runs
from headrace.cli.copy import copy
from headrace.cli.output import secrets
from headrace.cli.preview import preview
from headrace.cli.replication import sync, verify
from headrace.cli.workflows import graph, run
from headrace.flow.secrets import masked

_PAIRS: dict[str, Any] = {"action": "append", "default": [], "metavar": "NAME=VALUE"}


class _Parser(ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)
        # On every level, so that these two may stand anywhere on the line.
        add = self.add_argument_group("logging").add_argument
        add("--debug", action="store_true", default=SUPPRESS, help="show an error's traceback")
        levels = ["debug", "info", "warning", "error"]
        add("--log-level", type=str.lower, choices=levels, default=SUPPRESS, help="how much to say")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {masked(message, secrets)}. See `{self.prog} --help`\n")


def parser() -> ArgumentParser:
    root = _Parser(prog="headrace", description=headrace.__doc__)
    root.add_argument("--version", action="version", version=f"headrace {headrace.__version__}")
    commands = root.add_subparsers(metavar="COMMAND", required=True)

    add = _command(commands, "copy", copy)
    _source(add)
    add("target", help="a path, a database URL, or - for stdout")
    add("--to-table", metavar="TABLE", help="the target's table, if its name differs")
    add("--where", metavar="EXPR", help="keep the rows that meet this SQL condition")
    add("--mode", help="append, replace or merge")
    add("--key", metavar="A,B", help="merge by these columns")
    add("--write", **_PAIRS, help="an option of the target")
    _rejects(add)

    add = _command(commands, "preview", preview)
    _source(add)
    add("--rows", type=count, default=10, help="how many rows to show")

    add = _command(commands, "run", run)
    _workflow(add)
    add("--every", metavar="5s", help="run again and again until stopped")
    _rejects(add)

    add = _command(commands, "graph", graph)
    _workflow(add)
    add("--format", choices=["mermaid", "dot"], default="mermaid", help="the drawing's language")

    add = _command(commands, "sync", sync)
    _replication(add)
    add("--every", metavar="5s", help="poll until stopped")
    add("--cursor", metavar="A,B", help="find changes by the first of these columns that there is")
    add("--lookback", metavar="1h", help="how late a cursor's value may arrive")
    add("--deletes", help="mirror, mark or ignore")
    add("--adopt", action="store_true", help="take over tables that this sync did not make")
    add("--dry-run", action="store_true", help="show what would happen")

    add = _command(commands, "verify", verify)
    _replication(add)
    add("--repair", action="store_true", help="mend the rows that differ")
    add("--most-keys", metavar="N", help="how many keys of each kind to list for a table")

    history = commands.add_parser("runs", help="Look at the history of runs.")
    queries = history.add_subparsers(metavar="COMMAND", required=True)
    _command(queries, "list", runs.list_runs)("--limit", type=count, default=50, help="how many")
    _command(queries, "show", runs.show)("id", help="a run's id, or the start of it")
    return root


def count(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def _command(commands: Any, name: str, function: Callable[..., object]) -> Callable[..., object]:
    """Add a command, and return the function that adds an argument to it."""
    added: ArgumentParser = commands.add_parser(
        name, help=function.__doc__, description=function.__doc__
    )
    added.set_defaults(command=function)
    added.add_argument("--json", action="store_true", help="print the result as JSON")
    return added.add_argument


def _rejects(add: Callable[..., object]) -> None:
    add("--rejects", metavar="FILE", help="load the good rows, and keep the bad ones here")
    add("--max-rejects", metavar="N", help="fail beyond this count, or a share such as 1%%")


def _workflow(add: Callable[..., object]) -> None:
    add("file", help="the workflow's YAML file")
    add("--input", **_PAIRS, dest="inputs", help="the value of an input")


def _replication(add: Callable[..., object]) -> None:
    add("source", help="a database")
    add("target", help="a database or a folder")
    add("--tables", metavar="A,B", help="names or patterns, such as sales.*")
    add("--exclude", metavar="A,B", help="tables to leave out")
    add("--exclude-columns", metavar="T.A,B", help="columns to leave out")
    add("--hash-columns", metavar="T.A,B", help="columns to replace with their SHA-256")
    add("--format", help="for a folder: parquet or csv")
    add("--lock-timeout", metavar="SECONDS", help="how long to wait for a lock")
    add("--read", **_PAIRS, help="an option of a source of your own")
    add("--write", **_PAIRS, help="an option of a sink of your own")


def _source(add: Callable[..., object]) -> None:
    add("source", help="a path, a database URL, or - for stdin")
    add("--table", help="the table, on whichever side is a database")
    add("--query", metavar="SQL", help="read this query's result")
    add("--read", **_PAIRS, help="an option of the source")
