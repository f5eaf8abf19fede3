"""`headrace copy`."""

from headrace.cli.arguments import pairs
from headrace.cli.running import run_workflow
from headrace.cli.startup import start_light
from headrace.flow.errors import UsageError
from headrace.workflows.workflow import Workflow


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
    rejects: str | None,
    max_rejects: str | None,
    json: bool,
) -> None:
    """Copy rows from a file or database to another."""
    start_light()
    from headrace.connectors import steps
    from headrace.connectors.location import Location

    reading = pairs("--read", read, query=query)
    writing = pairs("--write", write, table=to_table, mode=mode, key=key)
    start, end = Location.of(source), Location.of(target)
    from_database = steps.is_database(start, reading.get("format"))
    to_database = steps.is_database(end, writing.get("format"))
    if table is not None and from_database and query is None:
        reading = pairs("--read", read, table=table)
    elif table is not None and ("table" in writing or not to_database):
        raise UsageError("--table has nothing to name here: it is for a side that is a database")
    if to_database and "table" not in writing:
        is_named = not from_database and start.path and (start.is_folder or not start.is_many)
        file_name = start.stem if is_named else None
        writing["table"] = table or reading.get("table") or file_name
        if writing["table"] is None:
            raise UsageError("name the table to write to, with --table or --to-table")
    step = steps.read(start, **reading)
    if where is not None:
        from headrace.table import transforms

        step >>= transforms.where(where)
    whole = step >> steps.write(end, **writing)
    run_workflow(Workflow("copy", whole, rejects=rejects, max_rejects=max_rejects), json)
