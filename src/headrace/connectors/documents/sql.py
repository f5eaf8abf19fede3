"""A row for each document. A batch is an ordinary load that merges."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.contract import Loaded, Mode, WriteOptions
from headrace.connectors.databases.connector import DatabaseConnector, Transactions
from headrace.connectors.databases.dialect import Database
from headrace.connectors.databases.load import DatabaseLoad
from headrace.connectors.databases.reader import Reader
from headrace.connectors.databases.tables import TableName, literal
from headrace.connectors.documents.contract import Documents, SqlOptions, Store, fresh
from headrace.connectors.documents.keys import name_of
from headrace.connectors.loading import run_load
from headrace.connectors.location import Location
from headrace.connectors.replicas import database_connector
from headrace.flow.context import Context
from headrace.flow.elements import slices
from headrace.flow.errors import HeadraceError
from headrace.flow.names import listed
from headrace.table import arrays
from headrace.table.memory import in_memory

# The document is text, since jsonb has no NUL and MySQL's JSON rounds long numbers.
_COLUMNS = ["name", "id", "document"]
_LONGEST_LIST = 1_000  # Oracle's limit for IN


@contextmanager
def opened(location: Location, options: SqlOptions, context: Context) -> Iterator[Store]:
    connector = database_connector(location)
    with connector.writer(location, options.lock_timeout, context) as transaction:
        yield _Sql(connector, location, transaction, options, context.but(attempt=1, rejects=None))


class _Batch(DatabaseLoad):
    def refuse_others_table(self) -> None:
        if self._target and not set(_COLUMNS) <= set(self._columns):
            raise HeadraceError(
                f"{self.name} is no table of documents, which has the columns {listed(_COLUMNS)}"
            )

    def taken(self, keys: Collection[str]) -> set[str]:
        return set(_looked_up(self._database, self._table, "name", keys if self._target else ()))

    def write(self, documents: Documents) -> None:
        keys = arrays.strings(list(documents))
        columns = [
            arrays.strings([name_of(key) for key in documents]),
            arrays.nulled(keys, pc.match_substring(keys, "\0")),
            arrays.strings([document.decode() for document in documents.values()]),
        ]
        rows = pa.Table.from_arrays(columns, _COLUMNS)
        run_load(in_memory(rows), lambda: nullcontext(self), self._options, self._context)

    def _keep_receipt(self, loaded: Loaded) -> None:
        """Storing a batch again does no harm."""


@dataclass
class _Sql(Store):
    connector: DatabaseConnector
    location: Location
    transaction: Transactions
    options: SqlOptions
    context: Context

    def put(self, documents: Documents) -> None:
        with self._begun() as batch:
            batch.write(documents)

    def add(self, documents: Documents, *, all_or_none: bool) -> Collection[str]:
        with self._begun() as batch:
            taken = batch.taken(documents)
            if new := fresh(documents, taken, all_or_none):
                batch.write(new)
        return taken

    def get(self, keys: Collection[str]) -> Documents:
        seconds = self.options.lock_timeout
        with self.connector.reader(self.location, seconds, self.context) as reader:
            [table] = reader.describe([reader.find(self.options.table)]).values()
            found = _looked_up(reader, table.table, "document", keys)
        return {key: document.encode() for key, document in found.items()}

    @contextmanager
    def _begun(self) -> Iterator[_Batch]:
        table, options = self.options.table, WriteOptions(mode=Mode.MERGE, key=("name",))
        with ExitStack() as until_ended, self.transaction() as database:
            name = f"{table} in {self.location}"
            batch = _Batch(database, table, name, options, self.context, until_ended)
            batch.refuse_others_table()
            yield batch


def _looked_up(
    database: Database | Reader, table: TableName, column: str, keys: Collection[str]
) -> dict[str, str]:
    """A column's value for each of the keys that the table has."""
    by_name, found = {name_of(key): key for key in keys}, dict[str, str]()
    for names in slices(map(literal, by_name), _LONGEST_LIST):
        source = f"{database.spelled(table)} WHERE name IN ({', '.join(names)})"
        rows = database.rows(f"SELECT name, {column} AS found FROM {source}")
        found.update((by_name[name], value) for name, value in rows)
    return found
