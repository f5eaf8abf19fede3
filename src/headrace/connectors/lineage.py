"""Notes what a step reads and writes, so that the history shows which workflow feeds which."""

from hashlib import blake2b
from pathlib import Path
from urllib.parse import urlsplit

from headrace.connectors.location import Location
from headrace.flow.context import Context
from headrace.flow.secrets import passwords_in, without_password
from headrace.flow.story import MOST_DATASETS

_LONGEST_SQL = 50_000
_SAME_SCHEME = {"postgres": "postgresql", "mariadb": "mysql"}
_USUAL_PORTS = {"postgresql": ":5432", "mysql": ":3306"}


def note_read(
    location: Location, context: Context, table: str | None = None, sql: str | None = None
) -> None:
    _note(context.state.story.reads, location, context, table, sql)


def note_written(
    location: Location, context: Context, table: str | None = None, sql: str | None = None
) -> None:
    """The tables of `sql` are found when the lineage is asked for."""
    _note(context.state.story.writes, location, context, table, sql)


def _note(
    noted: list[dict[str, str]],
    location: Location,
    context: Context,
    table: str | None,
    sql: str | None,
) -> None:
    if not (location.path or location.scheme) or len(noted) >= MOST_DATASETS:
        return
    context.secrets.update(passwords_in(location.text))
    place, shown = _plain(location), context.mask(location.text)
    # The key matches a place from the environment, which is not stored, with one written out.
    dataset = {
        "key": blake2b(place.encode(errors="backslashreplace"), digest_size=8).hexdigest(),
        "place": context.mask(place) if shown == without_password(location.text) else shown,
        **({"table": context.mask(table)} if table else {}),
        **({"sql": context.mask(sql)} if sql and len(sql) <= _LONGEST_SQL else {}),
    }
    if dataset not in noted:
        noted.append(dataset)


def _plain(location: Location) -> str:
    """
    >>> _plain(Location.of("postgres://ann:s3cret@DB:5432/shop?sslmode=require"))
    'postgresql://db/shop'
    """
    if location.path:
        return str(Path(location.path).resolve())
    scheme = _SAME_SCHEME.get(location.scheme, location.scheme)
    try:
        parts = urlsplit(without_password(location.text))
    except ValueError:  # the connector will say what is wrong with it
        return f"{scheme}://"
    host = parts.netloc.rpartition("@")[2].lower().removesuffix(_USUAL_PORTS.get(scheme, ""))
    return f"{scheme}://{host}{parts.path}"
