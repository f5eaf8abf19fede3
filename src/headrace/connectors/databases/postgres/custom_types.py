"""Enums, domains and composite types, read from one database and made in another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from headrace.connectors.databases.postgres.catalog import NAMED, name_arrays
from headrace.connectors.databases.postgres.connection import Connection
from headrace.connectors.databases.tables import TableName, literal
from headrace.flow.names import quoted

# A domain's NOT NULL is left out, or no column of it could be added to a table with rows.
_DEFINITION = """
    format_type(t.oid, NULL), nspname, typtype::text, CASE typtype
    WHEN 'e' THEN (SELECT json_agg(enumlabel ORDER BY enumsortorder)
                   FROM pg_enum WHERE enumtypid = t.oid)
    WHEN 'd' THEN (SELECT json_agg(json_build_array(conname, pg_get_constraintdef(oid))
                       ORDER BY conname)
                   FROM pg_constraint WHERE contypid = t.oid AND contype = 'c')
    ELSE (SELECT json_agg(json_build_array(attname, format_type(atttypid, atttypmod))
              ORDER BY attnum)
          FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped) END,
    format_type(typbasetype, typtypmod)
    FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace
"""
_USED = f"""
    WITH RECURSIVE used(oid, depth) AS (
        SELECT atttypid, 0 FROM pg_attribute
        WHERE attrelid IN (SELECT c.oid FROM {NAMED}) AND attnum > 0 AND atttypid >= 16384
        UNION SELECT part, depth + 1 FROM used JOIN pg_type t USING (oid), LATERAL (
            SELECT typbasetype UNION SELECT typelem
            UNION SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid) parts(part)
        WHERE part >= 16384)
    SELECT {_DEFINITION}
    JOIN (SELECT oid, max(depth) AS depth FROM used GROUP BY 1) u ON u.oid = t.oid
    WHERE typtype IN ('e', 'd') OR (SELECT relkind FROM pg_class WHERE oid = typrelid) = 'c'
    ORDER BY depth DESC, t.oid
"""


@dataclass(frozen=True)
class CustomType:
    name: str
    schema: str
    kind: str
    parts: Sequence[Any] | None
    """Its labels, its checks or its members."""
    base: str

    def statements(self, target: Connection) -> Iterator[str]:
        """Those that make it in `target`, or that bring it up to date there."""
        row = target.execute(f"SELECT {_DEFINITION} WHERE t.oid = to_regtype($1)", [self.name])
        found = row.fetchone()
        if found is None:
            what = {"e": "TYPE {} AS ENUM ()", "d": "DOMAIN {} AS {}", "c": "TYPE {} AS ()"}
            yield "CREATE " + what[self.kind].format(self.name, self.base)
        elif found[2] != self.kind:
            return
        wanted, have = self.parts or [], (found and found[3]) or []
        if self.kind == "e":
            yield from self._labels(wanted, have)
        elif self.kind == "d":
            yield from self._checks(wanted, have)
        else:
            for name, type in (member for member in wanted if member[0] not in dict(have)):
                yield f"ALTER TYPE {self.name} ADD ATTRIBUTE {quoted(name)} {type}"

    def _labels(self, wanted: Sequence[str], have: Sequence[str]) -> Iterator[str]:
        for index, label in enumerate(wanted):
            if label not in have:
                later = next((other for other in wanted[index:] if other in have), None)
                place = "" if later is None else f" BEFORE {literal(later)}"
                yield f"ALTER TYPE {self.name} ADD VALUE {literal(label)}{place}"

    def _checks(self, wanted: Sequence[Any], have: Sequence[Any]) -> Iterator[str]:
        old, new = (
            {n: sql.removesuffix(" NOT VALID") for n, sql in part} for part in (have, wanted)
        )
        for name in (name for name in old if old[name] != new.get(name)):
            yield f"ALTER DOMAIN {self.name} DROP CONSTRAINT {quoted(name)}"
        for name in (name for name in new if new[name] != old.get(name)):
            # The rows that are here may be older than the check.
            yield f"ALTER DOMAIN {self.name} ADD CONSTRAINT {quoted(name)} {new[name]} NOT VALID"


def custom_types(connection: Connection, tables: Sequence[TableName]) -> list[CustomType]:
    """Those that these tables use, each after the ones that it is built on."""
    return [CustomType(*row) for row in connection.execute(_USED, name_arrays(tables))]
