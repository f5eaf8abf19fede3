"""Which file format a reply is in, and the options that it is read with."""

from email.message import Message
from typing import Any

from headrace.connectors.files.format import Format
from headrace.connectors.http.client import Reply
from headrace.connectors.http.options import ReplyOptions
from headrace.connectors.location import Location
from headrace.connectors.options import checked_options
from headrace.connectors.registry import connector_for, format_by_suffix
from headrace.flow.errors import HeadraceError, UsageError

DESCRIBING = ("content-type", "content-disposition")

# By the last part of the media type, as in application/vnd.api+json and text/x-csv.
_SUBTYPES = {
    **{name: name for name in ("json", "jsonl", "ndjson", "xml", "csv", "parquet")},
    "jsonlines": "jsonl",
    "comma-separated-values": "csv",
    "tab-separated-values": "tsv",
    "vnd.apache.parquet": "parquet",
    "vnd.apache.arrow.file": "arrow",
    "vnd.apache.arrow.stream": "arrows",
    "vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
    "vnd.oasis.opendocument.spreadsheet": "ods",
}
_ACCEPTED = 202
_READABLE_ENCODINGS = ("identity", "gzip", "x-gzip", "zstd")


def format_named(name: str) -> Format:
    found = connector_for(Location("-"), name)
    if not isinstance(found, Format):
        raise UsageError(f"a reply cannot be a {name} database")
    return found


def require_data(reply: Reply) -> None:
    name = reply.data.name
    if reply.status == _ACCEPTED:
        raise HeadraceError(f"{name} answered 202, so its data is not ready yet")
    if reply.headers.get("content-encoding", "identity").lower() not in _READABLE_ENCODINGS:
        raise HeadraceError(f"{name} is packed in a way that was not asked for")
    if reply.is_html:
        raise HeadraceError(
            f"{name} answered {reply.status} with an HTML page, not with data. "
            "Is it an error page, or one to log in?"
        )


def format_of(reply: Reply, given: str | None) -> Format:
    """By the user's word, else the media type, else the name of the file."""
    name, described = reply.data.name, _described(reply)
    if given is None and described.get_content_type() == "text/html":
        raise HeadraceError(
            f"{name} answered {reply.status} with an HTML page, as its Content-Type says. "
            "If it is data, set the format option"
        )
    subtype = described.get_content_subtype().rpartition("+")[2].removeprefix("x-")
    if named := given or _SUBTYPES.get(subtype):
        return format_named(named)
    for file in (described.get_filename(), reply.url.path, name.partition(", page ")[0]):
        if named := format_by_suffix(Location(file or "-").suffix):
            return format_named(named)
    raise UsageError(
        f"cannot tell the format of {name} from its Content-Type, "
        f"{reply.headers.get('content-type', 'which is absent')}. Set the format option"
    )


def options_for(format: Format, reply: Reply, options: ReplyOptions) -> Any:
    given, charset = options.given(), _described(reply).get_content_charset()
    # JSON is UTF-8 whatever a server is set up to say, and XML has its own declaration.
    if charset and charset != "us-ascii" and hasattr(format.read_options, "delimiter"):
        given.setdefault("encoding", charset)
    return checked_options(format.read_options, given, f"a {format.name} reply")


def _described(reply: Reply) -> Message:
    message = Message()
    for name in DESCRIBING:
        message[name] = reply.headers.get(name, "")
    return message
