"""`headrace copy`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from headrace.cli.arguments import Json, Query, ReadOptions, Source, TableName, WriteOptions, pairs
from headrace.cli.running import run_workflow
from headrace.cli.startup import without_pandas
from headrace.flow.errors import UsageError
from headrace.workflows.workflow import Workflow


def copy(
    source: Source,
    target: Annotated[str, Argument(help="A path, a database URL, or - for stdout.")],
    table: TableName = None,
    query: Query = None,
    to_table: Annotated[str | None, Option(help="The target's table, if its name differs.")] = None,
    where: Annotated[
        str | None, Option(metavar="EXPR", help="Keep the rows that meet this.")
    ] = None,
    mode: Annotated[str | None, Option(help="append, replace or merge.")] = None,
    key: Annotated[str | None, Option(metavar="A,B", help="Merge by these columns.")] = None,
    read: ReadOptions = None,
    write: WriteOptions = None,
    json: Json = False,
) -> None:
    """Copy rows from a file or database to another."""
    without_pandas()
    from headrace.connectors import steps
    from headrace.connectors.location import Location

    reading = pairs("--read", read, query=query)
    writing = pairs("--write", write, table=to_table, mode=mode, key=key)
    start, end = Location.of(source), Location.of(target)
    if table is not None and steps.is_database(start, reading.get("format")) and query is None:
        reading = pairs("--read", read, table=table)
    elif table is not None and (
        "table" in writing or not steps.is_database(end, writing.get("format"))
    ):
        raise UsageError("--table has nothing to name here: it is for a side that is a database")
    if steps.is_database(end, writing.get("format")):
        is_file = start.path is not None and not steps.is_database(start, reading.get("format"))
        writing.setdefault(
            "table", table or reading.get("table") or (Path(source).stem if is_file else None)
        )
        if writing["table"] is None:
            raise UsageError("name the table to write to, with --table or --to-table")
    step = steps.read(start, **reading)
    if where is not None:
        from headrace.table import transforms

        step >>= transforms.where(where)
    run_workflow(Workflow("copy", step >> steps.write(end, **writing)), json)
