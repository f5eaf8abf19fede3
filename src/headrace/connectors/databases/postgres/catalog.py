"""What the Postgres catalog says about types and tables."""

from contextlib import suppress

import psycopg

from headrace.connectors.databases.dialect import MADE_BY_US, Column, Reference, TableName, Target
from headrace.connectors.databases.postgres.connection import Connection
from headrace.connectors.databases.postgres.types import PgType
from headrace.flow.errors import HeadraceError
from headrace.flow.names import find
from headrace.table.types import Native

_RELATIONS = """
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')
"""
_TYPE = """
    SELECT format_type(oid, $2), format_type(oid, NULL), typtype::text, typbasetype, typtypmod,
           CASE WHEN typnamespace = 'pg_catalog'::regnamespace THEN typname END,
           (SELECT e.oid FROM pg_type e WHERE e.oid = t.typelem
            AND e.typarray = t.oid AND e.typdelim = ',')
    FROM pg_type t WHERE oid = $1
"""
_COLUMNS = """
    SELECT attname, format_type(atttypid, atttypmod), atttypid, atttypmod, attnotnull,
           CASE WHEN atthasdef OR attidentity <> '' THEN 'DEFAULT' END,
           attgenerated <> '', attidentity = 'a'
    FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_NAMES = """(SELECT array_agg(attname::text ORDER BY place)
    FROM unnest({numbers}) WITH ORDINALITY k(number, place)
    JOIN pg_attribute ON attrelid = {table} AND attnum = number)"""
_OWN_COLUMNS = _NAMES.format(numbers="conkey", table="conrelid")
_KEY = f"SELECT {_OWN_COLUMNS} FROM pg_constraint WHERE conrelid = $1 AND contype = 'p'"
_REFERENCES = f"""
    SELECT conrelid::regclass::text, {_OWN_COLUMNS},
           {_NAMES.format(numbers="confkey", table="confrelid")}
    FROM pg_constraint WHERE contype = 'f' AND conrelid <> $1
    AND (confrelid = $1 OR confrelid IN (SELECT relid FROM pg_partition_tree($1::oid::regclass)))
    ORDER BY oid
"""


def table_names(connection: Connection) -> list[str]:
    rows = connection.execute(
        f"SELECT CASE WHEN pg_table_is_visible(c.oid) THEN '' ELSE nspname || '.' END || relname "
        f"{_RELATIONS} AND nspname !~ '^(pg_|information_schema$)' ORDER BY 1"
    )
    return [name for (name,) in rows]


def find_table(connection: Connection, wanted: TableName) -> TableName | None:
    """By its exact name, else ignoring case. Without a schema, along the search path."""
    rows = connection.execute(
        f"SELECT nspname, relname {_RELATIONS} AND lower(relname) = lower($2::text) AND "
        "CASE WHEN $1::text IS NULL THEN pg_table_is_visible(c.oid) "
        "ELSE lower(nspname) = lower($1) END",
        [wanted.schema, wanted.name],
    )
    tables = {f"{s}.{n}" if wanted.schema else n: TableName(s, n) for s, n in rows}
    found = find(
        f"{wanted.schema}.{wanted.name}" if wanted.schema else wanted.name, tables, "table"
    )
    return tables[found] if found else None


def identities(connection: Connection, oids: str) -> frozenset[str]:
    """Names for the relations that a query lists, the same by whichever URL they are reached."""
    return frozenset(
        name
        for (name,) in connection.execute(
            "SELECT concat_ws('/', extract(epoch FROM pg_postmaster_start_time()), "
            f"current_database(), oid::oid) FROM ({oids}) relations(oid)"
        )
    )


class Catalog:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._types: dict[tuple[int, int], PgType] = {}
        self._oids: dict[str, int | None] = {}
        self.by_native: dict[Native | None, PgType] = {}
        """The types that were looked up so far."""

    def type(self, oid: int, modifier: int) -> PgType:
        if (oid, modifier) not in self._types:
            [row] = self._connection.execute(_TYPE, [oid, modifier])
            sql, name, kind, base, base_modifier, built_in, element = row
            if kind == "d":
                found = self.type(base, base_modifier)
            else:
                inner = self.type(element, modifier) if element else None
                found = PgType(sql, name, built_in, kind, modifier, inner)
            self._types[oid, modifier] = self.by_native[found.native] = found
        return self._types[oid, modifier]

    def named(self, native: Native) -> PgType | None:
        """The server's own spelling of a type, since its name may come from a file's metadata."""
        if native.name not in self._oids:
            self._oids[native.name] = None
            with suppress(psycopg.ProgrammingError), self._connection.transaction():
                [(oid,)] = self._connection.execute("SELECT to_regtype($1)::oid", [native.name])
                self._oids[native.name] = oid
        oid = self._oids[native.name]
        found = None if oid is None else self.type(oid, native.modifier)
        return None if found is None or found.kind == "p" else found

    def describe(self, table: TableName) -> Target | None:
        execute = self._connection.execute
        found = execute(
            f"SELECT c.oid, relkind IN ('v', 'm'), obj_description(c.oid, 'pg_class') {_RELATIONS} "
            "AND nspname = $1 AND relname = $2",
            [table.schema, table.name],
        ).fetchone()
        if found is None:
            return None
        oid, is_view, comment = found
        if is_view:
            raise HeadraceError(f"{table.name} is a view, not a table")
        columns = [
            Column(name, declared, self.type(type, modifier).type, *rest)
            for name, declared, type, modifier, *rest in execute(_COLUMNS, [oid]).fetchall()
        ]
        key = execute(_KEY, [oid]).fetchone()
        references = [Reference(*row) for row in execute(_REFERENCES, [oid])]
        return Target(columns, key[0] if key else [], comment == MADE_BY_US, references)
