"""What a sync keeps in step: a database, or a folder of files."""

from contextlib import AbstractContextManager

from headrace.connectors.databases.connector import DatabaseConnector
from headrace.connectors.location import Location
from headrace.connectors.registry import connector_for
from headrace.connectors.replicas.database import DatabaseReplica
from headrace.connectors.replicas.replica import Replica
from headrace.flow.context import Context
from headrace.flow.errors import UsageError


def database_connector(location: Location) -> DatabaseConnector:
    connector = connector_for(location)
    if not isinstance(connector, DatabaseConnector):
        raise UsageError(f"{location} is a {connector.name} file, not a database")
    return connector


def is_folder(location: Location) -> bool:
    path = location.path
    if path is None or location.scheme:
        return False
    return path.is_dir() or not location.suffix or location.text.endswith("/")


def open_replica(
    location: Location, format: str | None, lock_timeout: float, context: Context
) -> AbstractContextManager[Replica]:
    if is_folder(location):
        from headrace.connectors.replicas.folder import FolderReplica

        return FolderReplica.opened(location, format, lock_timeout, context)
    return DatabaseReplica.opened(database_connector(location), location, lock_timeout, context)
