"""The commands and their arguments. A command's module is imported when it runs."""

from argparse import SUPPRESS, ArgumentParser
from collections.abc import Callable
from importlib import import_module
from typing import Any, NoReturn

import headrace
from headrace.monitoring.logs import without_secrets

Add = Callable[..., object]

_PAIRS: dict[str, Any] = {"action": "append", "default": [], "metavar": "NAME=VALUE"}
_SWITCH: dict[str, Any] = {"action": "store_true"}


class _Parser(ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)
        # On every level, so that these may stand anywhere on the line.
        add = self.add_argument_group("for every command", argument_default=SUPPRESS).add_argument
        add("--debug", **_SWITCH, help="show an error's traceback")
        levels = ["debug", "info", "warning", "error"]
        add("--log-level", type=str.lower, choices=levels, help="how much to say")
        add("--log-format", choices=["text", "json"], help="the form of what goes to stderr")
        add("--module", action="append", dest="modules", metavar="M", help="import this first")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {without_secrets(message)}. See `{self.prog} --help`\n")


def parser() -> ArgumentParser:
    root = _Parser(prog="headrace", description=headrace.__doc__)
    root.add_argument("--version", action="version", version=f"headrace {headrace.__version__}")
    commands = root.add_subparsers(metavar="COMMAND", required=True)
    _data_commands(commands)
    _workflow_commands(commands)
    history = commands.add_parser("runs", help="Look at runs, and act on them.")
    _run_commands(history.add_subparsers(metavar="COMMAND", required=True))
    return root


def _data_commands(commands: Any) -> None:
    add = _command(commands, "copy", "copy:copy", "Copy rows from a file or database to another.")
    _source(add)
    add("target", help="a path, a database URL, or - for stdout")
    add("--to-table", metavar="TABLE", help="the target's table, if its name differs")
    add("--where", metavar="EXPR", help="keep the rows that meet this SQL condition")
    add("--mode", help="append, replace or merge")
    add("--key", metavar="A,B", help="merge by these columns")
    add("--write", **_PAIRS, help="an option of the target")
    _rejects(add)
    _scaling(add)
    _watching(add)

    about = "Show a source's first rows, their types, and how it was understood."
    add = _command(commands, "preview", "preview:preview", about)
    _source(add)
    add("--rows", type=count, default=10, help="how many rows to show")

    about = "Keep a database, or a folder of files, in step with a database."
    add = _command(commands, "sync", "replication:sync", about)
    _replication(add)
    add("--every", metavar="5s", help="poll until stopped")
    add("--cursor", metavar="A,B", help="find changes by the first of these columns that there is")
    add("--lookback", metavar="1h", help="how late a cursor's value may arrive")
    add("--deletes", help="mirror, mark or ignore")
    add("--adopt", **_SWITCH, help="take over tables that this sync did not make")
    add("--dry-run", **_SWITCH, help="show what would happen")

    about = "Compare every value of a database with its replica."
    add = _command(commands, "verify", "replication:verify", about)
    _replication(add)
    add("--repair", **_SWITCH, help="mend the rows that differ")
    add("--most-keys", metavar="N", help="how many keys of each kind to list for a table")


def _workflow_commands(commands: Any) -> None:
    add = _command(commands, "run", "workflows:run", "Run a workflow, or queue it for a worker.")
    add("file", help="the workflow's YAML or Python file")
    _inputs(add)
    add("--queue", **_SWITCH, help="leave it to a worker, and print the run's id")
    add("--at", metavar="TIME", help="queue it for a time, or for after a length of time")
    add("--every", metavar="5s", help="run again and again until stopped")
    _rejects(add)
    _scaling(add)
    _watching(add)

    add = _command(commands, "check", "workflows:check", "Find mistakes without running anything.")
    add("files", nargs="+", metavar="FILE", help="a workflow file, or a folder of them")
    _inputs(add)

    about = "Draw a workflow's steps, or which of a folder's workflows feeds which."
    add = _command(commands, "graph", "workflows:graph", about)
    add("file", help="a workflow file, or a folder of them")
    _inputs(add)
    add("--format", choices=["mermaid", "dot"], default="mermaid", help="the drawing's language")

    add = _command(commands, "steps", "workflows:steps", "List the steps of workflow files.")
    add("code", nargs="?", help="show this step's options")
    add("--schema", **_SWITCH, help="print a JSON Schema of workflow files, for editors")

    add = _command(commands, "worker", "worker:worker", "Run a folder's schedules and queued runs.")
    _working(add)
    add("--until-idle", **_SWITCH, help="end when no run is due")
    add("--metrics", metavar="[HOST:]PORT", help="serve Prometheus metrics")

    add = _command(commands, "serve", "worker:serve", "Start the console, its API and a worker.")
    _working(add)
    add("--host", default="127.0.0.1", help="the address to listen on")
    add("--port", type=count, default=8470, help="0 takes any that is free")


def _working(add: Add) -> None:
    add("folder", help="where the workflow files are")
    add("--concurrency", type=count, default=4, metavar="N", help="how many runs at a time")
    add("--lease", default="20s", metavar="20s", help="how long a run may be silent")
    _tracing(add)


def _run_commands(commands: Any) -> None:
    def of_one(name: str, about: str) -> Add:
        add = _command(commands, name, f"runs:{name}", about)
        add("id", help="a run's id, or the start of it")
        return add

    add = _command(commands, "list", "runs:list_runs", "List runs, newest first.")
    _filters(add)
    add("--limit", type=count, default=50, help="how many")
    add = of_one("show", "Show a run: its attempts, its steps and their logs.")
    add("--definition", **_SWITCH, help="print the workflow as the run had it")
    add = of_one("retry", "Run a failed or cancelled run again, without what it had committed.")
    add("--queue", **_SWITCH, help="leave it to a worker")
    add("--current", **_SWITCH, help="run the file as it is now")
    add("--anyway", **_SWITCH, help="even if a later run has done the same work")
    add("--input", **_PAIRS, dest="inputs", help="a secret that was not stored")
    _watching(add)
    of_one("cancel", "Stop a run, or take it out of the queue.")
    of_one("pause", "Hold a run before its next step or batch.")
    of_one("resume", "Let a paused run go on.")
    _filters(_command(commands, "stats", "runs:stats", "Show success rates and durations."))
    add = _command(commands, "purge", "runs:purge", "Delete finished runs from the history.")
    _filters(add)
    add("--older-than", metavar="30d", help="those that ended longer ago")
    add("--all", **_SWITCH, help="all of them")
    about = "List the checkpoints of each_slice, or show the attempts in one."
    add = _command(commands, "checkpoints", "checkpoints:checkpoints", about)
    add("name", nargs="?", help="a checkpoint's name or id")
    add("--workflow", metavar="NAME", help="only this workflow's")
    about = "Delete a checkpoint, so that the next run does every slice."
    add = _command(commands, "forget", "checkpoints:forget", about)
    add("name", help="a checkpoint's name or id")
    add("--workflow", metavar="NAME", help="only this workflow's")


def count(text: str) -> int:
    if not 0 <= int(text) < 2**31:
        raise ValueError(text)
    return int(text)


def _command(commands: Any, name: str, function: str, about: str) -> Add:
    """Add a command, and return the function that adds an argument to it."""

    def command(**arguments: Any) -> Any:
        module, _, own = function.partition(":")
        return getattr(import_module(f"headrace.cli.{module}"), own)(**arguments)

    added: ArgumentParser = commands.add_parser(name, help=about, description=about)
    added.set_defaults(command=command)
    added.add_argument("--json", **_SWITCH, help="print the result as JSON")
    return added.add_argument


def _rejects(add: Add) -> None:
    add("--rejects", metavar="FILE", help="load the good rows, and keep the bad ones here")
    add("--max-rejects", metavar="N", help="fail beyond this count, or a share such as 1%%")


def _scaling(add: Add) -> None:
    add("--resume", **_SWITCH, help="keep finished parts, and do only the rest after a kill")
    add("--cluster", metavar="ADDRESS", help="do the parts on Dask, or with local on these cores")


def _inputs(add: Add) -> None:
    add("--input", **_PAIRS, dest="inputs", help="the value of an input")
    changes = {**_PAIRS, "metavar": "STEP.OPTION=VALUE"}
    add("--set", **changes, dest="overrides", help="change an option for this run")


def _watching(add: Add) -> None:
    add("--metrics", metavar="FILE", help="write Prometheus metrics to this file")
    _tracing(add)


def _tracing(add: Add) -> None:
    add("--trace", **_SWITCH, help="send OpenTelemetry spans, as the OTEL_ variables say")


def _filters(add: Add) -> None:
    add("--workflow", metavar="NAME", help="only this workflow's")
    add("--status", metavar="A,B", help="only those in these states")
    add("--since", metavar="TIME", help="made since a date, a time, or so long ago, such as 7d")
    add("--until", metavar="TIME", help="made until then")


def _replication(add: Add) -> None:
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
    _watching(add)


def _source(add: Add) -> None:
    add("source", help="a path, a database URL, or - for stdin")
    add("--table", help="the table, on whichever side is a database")
    add("--query", metavar="SQL", help="read this query's result")
    add("--read", **_PAIRS, help="an option of the source")
