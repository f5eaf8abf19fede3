"""The arguments that several commands take."""

from typing import Annotated, Any

from typer import Argument, Option

from headrace.flow.errors import UsageError

_PAIR = "NAME=VALUE"

Source = Annotated[str, Argument(help="A path, a database URL, or - for stdin.")]
TableName = Annotated[
    str | None, Option("--table", help="The table, on whichever side is a database.")
]
Query = Annotated[str | None, Option("--query", metavar="SQL", help="Read this query's result.")]
ReadOptions = Annotated[
    list[str] | None, Option("--read", metavar=_PAIR, help="An option of the source.")
]
WriteOptions = Annotated[
    list[str] | None, Option("--write", metavar=_PAIR, help="An option of the target.")
]
Inputs = Annotated[
    list[str] | None, Option("--input", metavar=_PAIR, help="The value of an input.")
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]


def pairs(flag: str, texts: list[str] | None, **flags: Any) -> dict[str, Any]:
    """NAME=VALUE arguments, together with the flags of their own that were given."""
    found = {name: value for name, value in flags.items() if value is not None}
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not equals or not name:
            raise UsageError(f"{flag} takes {_PAIR}, not {text!r}")
        if name in found:
            raise UsageError(f"{name} is given twice")
        found[name] = value
    return found
