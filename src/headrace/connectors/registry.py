"""Which connector serves a location. Each is imported only when it is used."""

from importlib import import_module

from headrace.connectors.contract import Connector
from headrace.connectors.location import CODECS, Location
from headrace.flow.errors import HeadraceError, UsageError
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


def connector_for(location: Location, format: str | None = None) -> Connector:
    """A format may name its compression too, as csv.gz does."""
    if location.scheme in ("http", "https"):
        return _loaded(_SCHEMES[location.scheme], format)
    if location.scheme and format:
        raise UsageError(f"{location} is a database, so it takes no format")
    if location.scheme:
        return _of_scheme(location.scheme)
    name, dot, packing = (format or _format_of(location)).lower().partition(".")
    name = require(_OTHER_NAMES.get(name, name), _FORMATS, "format")
    codec = CODECS[require(dot + packing, CODECS, "compression")] if dot else location.codec
    if name in _FILES:
        return _loaded(_FILES[name], codec)
    if codec:
        raise UsageError(f"{location} is a database, so it cannot be compressed")
    return _loaded(_FORMATS[name])


def format_by_suffix(suffix: str) -> str | None:
    """That of a file, and not of a database."""
    return name if (name := _EXTENSIONS.get(suffix)) in _FILES else None


def own_schemes() -> list[str]:
    """Those that no user's connector can have."""
    return list(_SCHEMES)


def _of_scheme(scheme: str) -> Connector:
    if scheme in _SCHEMES:
        return _loaded(_SCHEMES[scheme])
    from headrace.connectors.custom.registering import users_connector, users_schemes

    if connector := users_connector(scheme):
        return connector
    raise UnknownNameError("URL scheme", scheme, [*own_schemes(), *users_schemes()])


def files_of(location: Location, connector: Connector) -> tuple[list[Location], list[Location]]:
    """The files to read in a folder or of a glob, and those of a folder that are left out."""
    files = location.files()
    own = [
        file
        for file in files
        if _FILES.get(_EXTENSIONS.get(file.suffix, ""), "").endswith(f":{type(connector).__name__}")
    ]
    if location.is_folder and own:
        return own, sorted(set(files) - set(own), key=str)
    return files, []


def _loaded(found: str, *arguments: object) -> Connector:
    module, _, name = found.partition(":")
    try:
        kind = getattr(import_module(f"headrace.connectors.{module}"), name)
    except ModuleNotFoundError as error:
        extra = _EXTRAS.get((error.name or "").partition(".")[0])
        if extra is None:
            raise
        raise HeadraceError(
            f"this format needs the {extra} extra. Install it from Headrace's folder with: "
            f'pip install ".[{extra}]"'
        ) from None
    connector: Connector = kind(*arguments)
    return connector


def _format_of(location: Location) -> str:
    if location.suffix in _EXTENSIONS:
        return _EXTENSIONS[location.suffix]
    if location.path is None:
        return "csv"
    if location.suffix == ".db":
        return "duckdb" if _starts_like_duckdb(location) else "sqlite"
    if location.is_many:
        found = sorted({_EXTENSIONS.get(f.suffix, "") for f in location.files()} & set(_FILES))
        if len(found) == 1:
            return found[0]
        what = (
            f"files of several formats: {listed(found)}" if found else "no file of a known format"
        )
        raise UsageError(f"{location} holds {what}. Use a glob such as '*.csv', or set the format")
    raise UsageError(
        f"cannot tell the format of {location} from its name. "
        f"Set the format option to one of: {', '.join(_FORMATS)}"
    )


def _starts_like_duckdb(location: Location) -> bool:
    from headrace.connectors.databases.embedded import is_duckdb_file

    return location.path is not None and is_duckdb_file(location.path)
