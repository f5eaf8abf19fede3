"""MySQL and MariaDB."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from headrace.connectors.databases.connector import DatabaseConnector, Transactions
from headrace.connectors.databases.mysql.connection import Server
from headrace.connectors.databases.mysql.reader import MySqlReader
from headrace.connectors.databases.mysql.writer import Writer
from headrace.connectors.databases.reader import Reader
from headrace.connectors.location import Location
from headrace.flow.context import Context


class MySql(DatabaseConnector):
    name = "MySQL"
    guarantee = (
        "A load's rows, receipt and bookmark are one transaction, and a new table appears with "
        "them. A kill can leave a new column empty, or a column wider."
    )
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
