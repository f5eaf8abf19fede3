"""MySQL and MariaDB."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from headrace.connectors.databases.connector import DatabaseConnector, Transactions
from headrace.connectors.databases.mysql.connection import Server
from headrace.connectors.databases.mysql.queries import parameters_in
from headrace.connectors.databases.mysql.reader import MySqlReader
from headrace.connectors.databases.mysql.writer import Writer
from headrace.connectors.databases.reader import QueryOptions, Reader
from headrace.connectors.location import Location
from headrace.flow.context import Context


@dataclass(frozen=True, kw_only=True)
class _Options(QueryOptions):
    @property
    def needs(self) -> set[str]:
        return parameters_in(self.query or "")


class MySql(DatabaseConnector):
    name = "MySQL"
    guarantee = (
        "A load's rows, receipt and bookmark are one transaction, and a new table appears with "
        "them. After a kill, the next load takes back new and wider columns."
    )
    read_options = _Options
    dialect = MySqlReader.dialect
    writers = 4
    has_schemas = False

    @contextmanager
    def reader(self, location: Location, lock_timeout: float, context: Context) -> Iterator[Reader]:
        server = Server(location, lock_timeout)
        with server.explained(), closing(server.connect()) as session:
            yield MySqlReader(session)

    @contextmanager
    def writer(
        self, location: Location, lock_timeout: float, context: Context
    ) -> Iterator[Transactions]:
        with closing(Writer(Server(location, lock_timeout), context)) as writer:
            yield writer.transaction
