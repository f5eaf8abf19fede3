"""What the Postgres catalog says about types and tables."""

from collections.abc import Sequence
from contextlib import suppress

import psycopg

from headrace.connectors.databases.dialect import MADE_BY_US
from headrace.connectors.databases.postgres.connection import Connection
from headrace.connectors.databases.postgres.types import PgType
from headrace.connectors.databases.tables import Column, Described, Index, Reference, TableName
from headrace.flow.names import find
from headrace.table.types import Native

RELATIONS = """
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')
"""
NAMED = """unnest($1::text[], $2::text[]) wanted(schema, name)
    JOIN pg_namespace n ON nspname = wanted.schema::name
    JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = wanted.name::name"""
"""The relations whose names are given as `name_arrays`."""
_TYPE = """
    SELECT format_type(oid, $2), format_type(oid, NULL), typtype::text, typbasetype, typtypmod,
           CASE WHEN typnamespace = 'pg_catalog'::regnamespace THEN typname END,
           (SELECT e.oid FROM pg_type e WHERE e.oid = t.typelem
            AND e.typarray = t.oid AND e.typdelim = ',')
    FROM pg_type t WHERE oid = $1
"""
_NAMES = """(SELECT json_agg(attname ORDER BY place)
    FROM unnest({numbers}) WITH ORDINALITY k(number, place)
    JOIN pg_attribute ON attrelid = {table} AND attnum = number)"""
_OWN_COLUMNS = _NAMES.format(numbers="conkey", table="conrelid")
_DESCRIPTIONS = f"""
    SELECT nspname, relname, relkind IN ('v', 'm'), obj_description(c.oid, 'pg_class'),
      (SELECT json_agg(json_build_array(
          attname, format_type(atttypid, atttypmod), atttypid::int8, atttypmod, attnotnull,
          CASE WHEN atthasdef OR attidentity <> '' THEN 'DEFAULT' END,
          attgenerated <> '', attidentity = 'a') ORDER BY attnum)
       FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
      (SELECT {_OWN_COLUMNS} FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p'),
      (SELECT json_agg(json_build_array(conrelid::regclass::text, {_OWN_COLUMNS},
          {_NAMES.format(numbers="confkey", table="confrelid")}) ORDER BY oid)
       FROM pg_constraint WHERE contype = 'f' AND conrelid <> c.oid AND (confrelid = c.oid
          OR c.relkind = 'p' AND confrelid IN (SELECT relid FROM pg_partition_tree(c.oid)))),
      (SELECT json_agg(json_build_array(
          i.relname, indisunique, substring(pg_get_indexdef(i.oid) FROM ' (USING \\w+ \\(.*)$'),
          CASE WHEN indexprs IS NULL AND indpred IS NULL
          THEN {_NAMES.format(numbers="indkey[0:indnkeyatts - 1]", table="indrelid")} END)
          ORDER BY i.relname)
       FROM pg_index JOIN pg_class i ON i.oid = indexrelid
       WHERE indrelid = c.oid AND indisvalid AND NOT indisprimary)
    FROM {NAMED}
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')
"""


def name_arrays(tables: Sequence[TableName]) -> list[list[str | None]]:
    return [[table.schema for table in tables], [table.name for table in tables]]


def table_names(connection: Connection) -> list[str]:
    rows = connection.execute(
        f"SELECT CASE WHEN pg_table_is_visible(c.oid) THEN '' ELSE nspname || '.' END || relname "
        f"{RELATIONS} AND nspname !~ '^(pg_|information_schema$)' ORDER BY 1"
    )
    return [name for (name,) in rows]


def find_table(connection: Connection, wanted: TableName) -> TableName | None:
    """By its exact name, else ignoring case. Without a schema, along the search path."""
    rows = connection.execute(
        f"SELECT nspname, relname {RELATIONS} "
        'AND lower(relname::text COLLATE "default") = lower($2::text) AND '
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
    """Looks a type up once, however many tables have it."""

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

    def describe(self, tables: Sequence[TableName]) -> dict[TableName, Described]:
        """Those of these tables that exist, in one query."""
        found = {}
        for row in self._connection.execute(_DESCRIPTIONS, name_arrays(tables)).fetchall():
            schema, name, is_view, comment, columns, key, references, indexes = row
            found[TableName(schema, name)] = Described(
                TableName(schema, name),
                [
                    Column(column, declared, self.type(type, modifier).type, *rest)
                    for column, declared, type, modifier, *rest in columns or ()
                ],
                key or [],
                comment == MADE_BY_US,
                [Reference(*reference) for reference in references or ()],
                [Index(n, unique, body, on or ()) for n, unique, body, on in indexes or ()],
                is_view,
            )
        return found
