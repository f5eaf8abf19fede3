"""Finds the rows and values that Postgres refuses, many to a query."""

from collections.abc import Callable, Sequence
from typing import Any

from headrace.connectors.databases.dialect import RefusedError
from headrace.connectors.databases.postgres.connection import Connection
from headrace.connectors.databases.postgres.copying import QUOTES_THE_ROW
from headrace.connectors.databases.tables import Constraint, TableName, literal
from headrace.flow.names import quoted

# A trigger or rule may change a row before it is checked, and a policy hides rows from our queries.
_IS_PLAIN = """
    SELECT 1 FROM pg_class c WHERE oid = $1::regclass AND NOT relhasrules
    AND NOT row_security_active(oid) AND NOT EXISTS (
        SELECT FROM pg_trigger WHERE tgtype & 2 > 0 AND tgtype & 20 > 0
        AND (tgrelid = c.oid OR tgrelid IN (SELECT relid FROM pg_partition_tree(c.oid))))
"""
# Those that behave in the staging table as they do in their own.
_COLUMNS = """
    SELECT attnum, attname, CASE
        WHEN atttypid IN ('int2'::regtype, 'int4'::regtype) THEN 'int8'::regtype
        WHEN atttypid = 'varchar'::regtype THEN 'text'::regtype ELSE atttypid::regtype END::text
    FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
    WHERE attrelid = $1::regclass AND attnum > 0 AND attcollation = typcollation
    AND typdefault IS NULL
"""
_CHECKS = """
    SELECT conname, pg_get_constraintdef(oid, true), conkey, pg_get_expr(conbin, conrelid)
    FROM pg_constraint WHERE conrelid = $1::regclass AND contype = 'c' AND convalidated
    ORDER BY conname
"""
_FOREIGN_KEYS = """
    SELECT conname, pg_get_constraintdef(k.oid, true), conkey, nspname, p.relname, confkey
    FROM pg_constraint k JOIN pg_class p ON p.oid = confrelid
    JOIN pg_namespace n ON n.oid = p.relnamespace JOIN pg_class i ON i.oid = conindid
    WHERE conrelid = $1::regclass AND contype = 'f' AND convalidated AND conparentid = 0
    AND i.relam = (SELECT oid FROM pg_am WHERE amname = 'btree')
    AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(p.oid, 'SELECT')
    AND NOT row_security_active(p.oid)
    AND (SELECT bool_and(pg_operator_is_visible(equal)) FROM unnest(conpfeqop) equal)
    ORDER BY conname
"""
_UNIQUE = """
    SELECT relname,
        ARRAY(SELECT unnest(indkey[0:indnkeyatts - 1]) EXCEPT SELECT 0 UNION
              SELECT refobjsubid FROM pg_depend WHERE classid = 'pg_class'::regclass
              AND objid = indexrelid AND refobjid = indrelid AND refobjsubid > 0 ORDER BY 1),
        ARRAY(SELECT coalesce('"' || replace(attname, '"', '""') || '"',
                              pg_get_indexdef(indexrelid, n, false))
              FROM generate_series(1, indnkeyatts) n
              LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[n - 1] ORDER BY n),
        coalesce(pg_get_expr(indpred, indrelid), 'true')
    FROM pg_index JOIN pg_class c ON c.oid = indexrelid
    WHERE indrelid = $1::regclass AND indisunique AND indisvalid AND NOT indisexclusion
    AND has_table_privilege(indrelid, 'SELECT')
    AND (SELECT bool_and(opcdefault) FROM pg_opclass WHERE oid = ANY(indclass))
    ORDER BY indisprimary DESC, relname
"""
_TRYING = """
    #variable_conflict use_column
    DECLARE _headrace_changed int8; _headrace_total int8 := 0; _headrace_detail text;
    BEGIN
        FOR _headrace_at IN 1 .. cardinality($1) LOOP
            BEGIN
                {statements};
                GET DIAGNOSTICS _headrace_changed = ROW_COUNT;
                _headrace_total := _headrace_total + _headrace_changed;
            EXCEPTION WHEN data_exception OR integrity_constraint_violation
                    OR program_limit_exceeded OR plpgsql_error THEN
                GET STACKED DIAGNOSTICS _headrace_detail = PG_EXCEPTION_DETAIL;
                RETURN NEXT ARRAY[_headrace_at::text, SQLSTATE, SQLERRM, _headrace_detail];
            END;
        END LOOP;
        RETURN NEXT ARRAY[_headrace_total::text];
    END
"""
_FUNCTION = "pg_temp._headrace_try"


def constraints_of(connection: Connection, table: TableName) -> list[Constraint]:
    """Only those of which a query gives the server's own verdict."""

    def rows(query: str, of: TableName = table) -> list[Any]:
        return connection.execute(query, [of.sql]).fetchall()

    if not rows(_IS_PLAIN):
        return []
    columns = {number: (name, type) for number, name, type in rows(_COLUMNS)}

    def names(numbers: Sequence[int] | None) -> list[str]:
        is_known = columns.keys() >= set(numbers or ())
        return [columns[number][0] for number in numbers or ()] if is_known else []

    found = [
        Constraint(f"{quoted(name)}, {text}", names(numbers), check=check)
        for name, text, numbers, check in rows(_CHECKS)
    ]
    for name, text, numbers, *parent_name, parent_numbers in rows(_FOREIGN_KEYS):
        parent = TableName(*parent_name)
        theirs = {number: (name, type) for number, name, type in rows(_COLUMNS, parent)}
        pairs = [
            (columns.get(a), theirs.get(b)) for a, b in zip(numbers, parent_numbers, strict=True)
        ]
        if all(own and its and own[1] == its[1] for own, its in pairs):
            pointed_to = [theirs[number][0] for number in parent_numbers]
            text = f"{quoted(name)}, {text}"
            found.append(Constraint(text, names(numbers), parent=parent, parent_columns=pointed_to))
    for name, numbers, values, where in rows(_UNIQUE):
        text = f"{quoted(name)}, UNIQUE ({', '.join(values)})"
        found.append(Constraint(text, names(numbers), unique=values, where=where))
    return [constraint for constraint in found if constraint.columns]


def one_by_one(
    connection: Connection, statements: Callable[[str], Sequence[str]], numbers: Sequence[int]
) -> tuple[int, list[RefusedError]]:
    connection.execute("SET CONSTRAINTS ALL IMMEDIATE")
    body = "; ".join(statements("$1[_headrace_at]"))
    changed, reasons = _tried(connection, "int8", list(numbers), body)
    connection.execute("SET CONSTRAINTS ALL DEFERRED")
    return changed, [RefusedError(reason, numbers[at] - 1) for at, reason in reasons.items()]


def refused_values(connection: Connection, type: str, texts: Sequence[str]) -> dict[str, str]:
    body = f"DECLARE value {type} := $1[_headrace_at]; BEGIN END"
    _, reasons = _tried(connection, "text", list(texts), body)
    return {texts[at]: reason for at, reason in reasons.items()}


def _tried(
    connection: Connection, type: str, values: list[Any], statements: str
) -> tuple[int, dict[int, str]]:
    """Run statements for each value. Returns the rows changed, and the reasons by position."""
    body = literal(_TRYING.format(statements=statements))
    connection.execute(
        f"CREATE FUNCTION {_FUNCTION}({type}[]) RETURNS SETOF text[] LANGUAGE plpgsql "
        f"SET plan_cache_mode = force_generic_plan AS {body}"
    )
    *refused, ([changed],) = connection.execute(f"SELECT {_FUNCTION}($1::{type}[])", [values])
    connection.execute(f"DROP FUNCTION {_FUNCTION}")
    return int(changed), {
        int(at) - 1: f"{message}. {detail}" if detail and state not in QUOTES_THE_ROW else message
        for ((at, state, message, detail),) in refused
    }
