"""The workflows that `copy`, `sync` and `verify` stand for. Their arguments are the inputs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from headrace.connectors import steps
from headrace.connectors.location import Location
from headrace.flow.errors import UsageError
from headrace.flow.step import Step
from headrace.workflows.header import Header
from headrace.workflows.request import Request
from headrace.workflows.workflow import Workflow


def command_workflow(request: Request) -> Workflow:
    given = dict(request.inputs)
    source, target = (Location.of(given.pop(side)) for side in ("source", "target"))
    step: Step[Any, Any]
    if request.kind == "copy":
        step = _copy(source, target, given)
    else:
        from headrace.replication import steps as replication

        sides = {side: _options_of(f"{side}.", given) for side in ("read", "write")}
        plain = {name: value for name, value in given.items() if "." not in name}
        step = getattr(replication, request.kind)(source, target, **plain, **sides)
    folder = Path(request.folder)
    header = Header(name=request.kind, overlap=True)
    return Workflow(header, step, folder=None if folder == Path.cwd() else folder)


def _copy(source: Location, target: Location, given: Mapping[str, str]) -> Step[None, Any]:
    reading, writing = (_options_of(side, given) for side in ("read.", "write."))
    table = given.get("table")
    from_database = steps.is_database(source, reading.get("format"))
    to_database = steps.is_database(target, writing.get("format"))
    if table is not None and from_database and "query" not in reading:
        if reading.setdefault("table", table) is not table:
            raise UsageError("table is given twice")
    elif table is not None and ("table" in writing or not to_database):
        raise UsageError("--table has nothing to name here: it is for a side that is a database")
    if to_database and "table" not in writing:
        is_named = not from_database and (source.path or source.is_remote) and not source.is_glob
        writing["table"] = table or reading.get("table") or (source.stem if is_named else None)
        if writing["table"] is None:
            raise UsageError("name the table to write to, with --table or --to-table")
    step = steps.read(source, **reading)
    if "where" in given:
        from headrace.table import transforms

        step >>= transforms.where(given["where"])
    return step >> steps.write(target, **writing)


def _options_of(side: str, given: Mapping[str, str]) -> dict[str, Any]:
    return {name.removeprefix(side): given[name] for name in given if name.startswith(side)}
