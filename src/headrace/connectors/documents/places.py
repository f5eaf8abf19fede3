"""Which kind of place a location is. Each is imported only when it is used."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from importlib import import_module
from pathlib import Path
from typing import Any

from headrace.connectors.documents import contract
from headrace.connectors.lineage import note_written
from headrace.connectors.location import Location
from headrace.connectors.options import checked_options
from headrace.flow.context import Context
from headrace.flow.errors import UsageError
from headrace.flow.extras import missing_extra
from headrace.flow.secrets import passwords_in

_Opener = Callable[[Location, Any, Context], AbstractContextManager[contract.Store]]

# By the module that serves it: what a message calls each kind, and its options.
KINDS: dict[str, tuple[str, type[contract.StoreOptions]]] = {
    "memory": ("memory", contract.StoreOptions),
    "folder": ("a folder", contract.FolderOptions),
    "bucket": ("a bucket", contract.BucketOptions),
    "sql": ("a database", contract.SqlOptions),
    "redis": ("Redis", contract.RedisOptions),
}


class Place:
    def __init__(self, given: object, options: Mapping[str, Any]) -> None:
        self.location = Location.of(given)
        kind = _kind_of(self.location)
        name, declared = KINDS[kind]
        self._options = checked_options(declared, options, f"a store in {name}")
        self.secrets = passwords_in(self.location.text) | self._options.secrets
        try:
            self._opened: _Opener = import_module(f"{__package__}.{kind}").opened
        except ModuleNotFoundError as error:
            if error.name != "redis":
                raise
            raise missing_extra("redis", "Redis") from None

    def announced(self, context: Context) -> str:
        """Its name for messages and records."""
        context.secrets.update(self.secrets)
        table = getattr(self._options, "table", None)
        note_written(self.location, context, table)
        return context.mask(f"{table} in {self.location}" if table else str(self.location))

    def opened(self, context: Context) -> AbstractContextManager[contract.Store]:
        return self._opened(self.location.within(Path.cwd()), self._options, context)


def _kind_of(location: Location) -> str:
    if location.scheme in ("memory", "redis", "rediss"):
        return "memory" if location.scheme == "memory" else "redis"
    if location.is_remote:
        return "bucket"
    from headrace.connectors.replicas import database_connector, is_folder

    if is_folder(location):
        return "folder"
    try:
        database_connector(location)
    except UsageError:
        raise UsageError(
            f"cannot store documents in {location}. Give a folder (with a closing / if its name "
            "has a dot), a bucket, a database, redis://host or memory://name"
        ) from None
    return "sql"
