"""Which connector serves a location. Each is imported only when it is used."""

from importlib import import_module

from headrace.connectors.contract import Connector
from headrace.connectors.location import Location
from headrace.flow.errors import UsageError
from headrace.flow.names import require

_FORMATS = {
    "csv": "files.csv:Csv",
    "tsv": "files.csv:Tsv",
    "jsonl": "files.jsonl:JsonLines",
    "parquet": "files.parquet:Parquet",
    "sqlite": "databases.sqlite:Sqlite",
    "duckdb": "databases.duckdb:DuckDb",
}
_SCHEMES = {
    **dict.fromkeys(["postgresql", "postgres"], "databases.postgres:Postgres"),
    "sqlite": _FORMATS["sqlite"],
    "duckdb": _FORMATS["duckdb"],
}
_EXTENSIONS = {
    **{f".{name}": name for name in _FORMATS},
    ".ndjson": "jsonl",
    ".pq": "parquet",
    ".sqlite3": "sqlite",
    ".ddb": "duckdb",
}


def connector_for(location: Location, format: str | None = None) -> Connector:
    if location.scheme and format:
        raise UsageError(f"{location} is a database, so it takes no format")
    if location.scheme:
        found = _SCHEMES[require(location.scheme, _SCHEMES, "URL scheme")]
    else:
        found = _FORMATS[require(format or _format_of(location), _FORMATS, "format")]
    module, _, name = found.partition(":")
    connector: Connector = getattr(import_module(f"headrace.connectors.{module}"), name)()
    return connector


def _format_of(location: Location) -> str:
    if location.suffix in _EXTENSIONS:
        return _EXTENSIONS[location.suffix]
    if location.path is None:
        return "csv"
    if location.suffix == ".db":
        return "duckdb" if _starts_like_duckdb(location) else "sqlite"
    raise UsageError(
        f"cannot tell the format of {location} from its name. "
        f"Set the format option to one of: {', '.join(_FORMATS)}"
    )


def _starts_like_duckdb(location: Location) -> bool:
    from headrace.connectors.databases.embedded import is_duckdb_file

    return location.path is not None and is_duckdb_file(location.path)
