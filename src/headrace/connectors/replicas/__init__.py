"""What a sync keeps in step: a database, a folder of files, or a user's sink."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from headrace.connectors.custom.adapter import Custom
from headrace.connectors.databases.connector import DatabaseConnector
from headrace.connectors.databases.reader import Reader
from headrace.connectors.location import Location
from headrace.connectors.registry import connector_for
from headrace.connectors.replicas.database import DatabaseReplica
from headrace.connectors.replicas.replica import Replica
from headrace.flow.context import Context
from headrace.flow.errors import UsageError


def database_connector(location: Location) -> DatabaseConnector:
    connector = connector_for(location)
    if not isinstance(connector, DatabaseConnector):
        kind = "connector" if location.scheme else "file"
        raise UsageError(f"{location} is a {connector.name} {kind}, not a database")
    return connector


def custom_connector(location: Location) -> Custom | None:
    connector = connector_for(location) if location.scheme else None
    return connector if isinstance(connector, Custom) else None


def open_source(
    location: Location, options: Mapping[str, Any], lock_timeout: float, context: Context
) -> AbstractContextManager[Reader]:
    if custom := custom_connector(location):
        from headrace.connectors.replicas.staged import StagedReader

        return StagedReader.opened(custom.for_all_tables(location, options), context)
    return database_connector(location).sync_reader(location, lock_timeout, context)


def is_folder(location: Location) -> bool:
    path = location.path
    if path is None or location.scheme:
        return False
    return path.is_dir() or not location.suffix or location.text.endswith("/")


def open_replica(
    location: Location,
    format: str | None,
    lock_timeout: float,
    context: Context,
    options: Mapping[str, Any] = {},
) -> AbstractContextManager[Replica]:
    if custom := custom_connector(location):
        from headrace.connectors.replicas.sink import SinkReplica

        return nullcontext(SinkReplica(custom, location, options, lock_timeout, context))
    if is_folder(location):
        from headrace.connectors.replicas.folder import FolderReplica

        return FolderReplica.opened(location, format, lock_timeout, context)
    connector = database_connector(location)
    if not connector.can_be_replica:
        raise UsageError(
            f"{location} is reached through {connector.name}, so it cannot be the target of a "
            "sync or a verify. Copy each table with a key"
        )
    return DatabaseReplica.opened(connector, location, lock_timeout, context)
