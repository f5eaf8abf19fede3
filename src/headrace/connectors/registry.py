"""Which connector serves a location. Each is imported only when it is used."""

from collections.abc import Iterable
from importlib import import_module

from headrace.connectors.contract import Connector
from headrace.connectors.location import CODECS, REMOTE_SCHEMES, Location
from headrace.flow.errors import UsageError
from headrace.flow.extras import missing_extra
from headrace.flow.names import UnknownNameError, listed, require

_FILES = {
    "csv": "files.csv:Csv",
    "tsv": "files.csv:Tsv",
    "json": "files.json:Json",
    "jsonl": "files.jsonl:JsonLines",
    "xml": "files.xml:Xml",
    "xlsx": "files.excel:Excel",
    "xls": "files.excel:OtherWorkbook",
    "ods": "files.excel:OtherWorkbook",
    "parquet": "files.parquet:Parquet",
    "arrow": "files.arrow:Arrow",
    "arrows": "files.arrow:ArrowStream",
}
_FORMATS = {**_FILES, "sqlite": "databases.sqlite:Sqlite", "duckdb": "databases.duckdb:DuckDb"}
_SCHEMES = {
    **dict.fromkeys(["postgresql", "postgres"], "databases.postgres:Postgres"),
    **dict.fromkeys(["mysql", "mariadb"], "databases.mysql:MySql"),
    "sqlite": _FORMATS["sqlite"],
    "duckdb": _FORMATS["duckdb"],
    **dict.fromkeys(["http", "https"], "http.connector:Http"),
    "singer": "singer:Singer",
}
_EXTENSIONS = {
    **{f".{name}": name for name in _FORMATS},
    ".ndjson": "jsonl",
    ".geojson": "json",
    **dict.fromkeys([".xlsm", ".xlsb"], "xls"),
    ".pq": "parquet",
    **dict.fromkeys([".feather", ".ipc"], "arrow"),
    ".sqlite3": "sqlite",
    ".ddb": "duckdb",
}
_OTHER_NAMES = {"excel": "xlsx", "ndjson": "jsonl", "feather": "arrow", "ipc": "arrow"}
_EXTRAS = {"httpx": "http", "lxml": "xml", "python_calamine": "excel", "xlsxwriter": "excel"}
_EXTRAS |= {"pymysql": "mysql", "sqlalchemy": "sqlalchemy"}
_IN_SQLALCHEMY = ["mariadb", "mssql", "mysql", "oracle", "postgresql", "sqlite"]


def connector_for(location: Location, format: str | None = None) -> Connector:
    """A format may name its compression too, as csv.gz does."""
    if location.scheme in ("http", "https"):
        return _loaded(_SCHEMES[location.scheme], format)
    if location.scheme and not location.is_remote:
        if format:
            raise UsageError(f"{location} is a database, so it takes no format")
        return _of_scheme(location.scheme)
    if not (format := format or _format_of(location)):
        return _loaded("files.any_format:AnyFormat")
    name, dot, packing = format.lower().partition(".")
    name = require(_OTHER_NAMES.get(name, name), _FORMATS, "format")
    codec = CODECS[require(dot + packing, CODECS, "compression")] if dot else location.codec
    if name in _FILES:
        return _loaded(_FILES[name], codec)
    if location.is_remote:
        raise UsageError(f"{location} is a database, so it must be on this machine")
    if codec:
        raise UsageError(f"{location} is a database, so it cannot be compressed")
    return _loaded(_FORMATS[name])


def format_by_suffix(suffix: str) -> str | None:
    """That of a file, and not of a database."""
    return name if (name := _EXTENSIONS.get(suffix)) in _FILES else None


def own_schemes() -> list[str]:
    """Those that no user's connector can have."""
    return [*_SCHEMES, *REMOTE_SCHEMES]


def _of_scheme(scheme: str) -> Connector:
    if scheme in _SCHEMES:
        return _loaded(_SCHEMES[scheme])
    from headrace.connectors.custom.registering import users_connector, users_schemes

    if connector := users_connector(scheme):
        return connector
    from importlib.metadata import entry_points

    added = entry_points(group="sqlalchemy.dialects").names
    dialects = [*_IN_SQLALCHEMY, *sorted(name.partition(".")[0] for name in added)]
    if (name := scheme.partition("+")[0]) in dialects:
        return _loaded("databases.generic:Generic")
    known = dict.fromkeys([*own_schemes(), *users_schemes(), *dialects])
    raise UnknownNameError("URL scheme", name, known)


def is_file_of(file: Location, connector: Connector) -> bool:
    return _FILES.get(format_by_suffix(file.suffix) or "", "").endswith(
        f":{type(connector).__name__}"
    )


def format_among(files: Iterable[Location], location: Location) -> str | None:
    """The one format of the files in a folder, or of a glob, if any has a known one."""
    found = sorted({name for file in files if (name := format_by_suffix(file.suffix))})
    if len(found) > 1:
        raise UsageError(
            f"{location} holds files of several formats: {listed(found)}. "
            "Use a glob such as '*.csv', or set the format"
        )
    return found[0] if found else None


def _loaded(found: str, *arguments: object) -> Connector:
    module, _, name = found.partition(":")
    try:
        kind = getattr(import_module(f"headrace.connectors.{module}"), name)
    except ModuleNotFoundError as error:
        extra = _EXTRAS.get((error.name or "").partition(".")[0])
        if extra is None:
            raise
        raise missing_extra(extra, "this location") from None
    connector: Connector = kind(*arguments)
    return connector


def _format_of(location: Location) -> str | None:
    """None if only the run can tell: for a remote folder, or one that is new or empty."""
    if location.suffix in _EXTENSIONS:
        return _EXTENSIONS[location.suffix]
    if location.is_remote:
        return None
    if location.path is None:
        return "csv"
    if location.suffix == ".db":
        return "duckdb" if _starts_like_duckdb(location) else "sqlite"
    if location.is_many:
        return format_among(location.files(), location)
    if location.text.endswith("/"):
        return None
    raise UsageError(
        f"cannot tell the format of {location} from its name. "
        f"Set the format option to one of: {', '.join(_FORMATS)}"
    )


def _starts_like_duckdb(location: Location) -> bool:
    from headrace.connectors.databases.embedded import is_duckdb_file

    return location.path is not None and is_duckdb_file(location.path)
