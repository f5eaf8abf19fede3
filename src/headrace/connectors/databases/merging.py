"""The SQL that moves staged rows into their table."""

from collections.abc import Sequence
from dataclasses import dataclass

from headrace.connectors.databases.dialect import ROW_NUMBER, Database, RefusedError
from headrace.connectors.databases.tables import Column, Reference, TableName, name_list
from headrace.flow.errors import HeadraceError
from headrace.flow.names import quoted


@dataclass(frozen=True)
class Merge:
    """Staged rows are `s` and the table's are `t`."""

    database: Database
    table: TableName
    columns: Sequence[Column]
    key: Sequence[str]
    updates: bool
    """Whether a staged row takes the place of the row with its key."""
    reset: Sequence[Column] = ()
    """Columns that an updated row gets the default of."""
    carried: Sequence[Column] | None = None
    """If given, a row is updated by deleting it and inserting it again, with these columns as they
    were. So rows can exchange unique values, which an UPDATE checks too early."""
    in_order: bool = False
    """Whether the staged rows may lie in another order than they came in, and that would show."""

    @property
    def same_key(self) -> str:
        return same_key(self.key, self.database)

    @property
    def both(self) -> str:
        """The two tables, to be joined by their key."""
        return f"{self.database.staging.sql} s, {self.table.sql} t"

    def drop_superseded(self) -> int:
        staging, key = self.database.staging.sql, name_list(self.key)
        repeated = f"SELECT {key}, max({ROW_NUMBER}) AS {ROW_NUMBER} FROM {staging} GROUP BY {key}"
        return self.database.change(
            f"DELETE FROM {staging} WHERE {ROW_NUMBER} IN (SELECT s.{ROW_NUMBER} FROM {staging} s "
            f"JOIN ({repeated} HAVING count(*) > 1) t ON {self.same_key} "
            f"WHERE s.{ROW_NUMBER} < t.{ROW_NUMBER})"
        )

    def drop_absent(self, references: Sequence[Reference]) -> None:
        """Delete the rows that are not staged, unless another table still points to one."""
        staged = {column.name for column in self.columns}
        for reference in references:
            self._refuse_orphans(reference, set(reference.columns) <= staged)
        kept = self._is_staged(self.key) if self.key else "1 = 0"
        delete = self.database.delete.format(table=self.database.only(self.table))
        self.database.rows(f"{delete} WHERE NOT ({kept})")

    def apply(self, condition: str) -> int:
        """Update and insert the staged rows that meet a condition. Returns the number inserted."""
        database = self.database
        for name in self.identities:
            differs = f"SELECT 1 FROM {self.both} WHERE {self.same_key} AND {condition}"
            if database.rows(f"{differs} AND NOT {same_key([name])} LIMIT 1"):
                raise RefusedError("the row has another identity in the table", column=name)
        *updates, insert = self.statements(condition)
        for statement in updates:
            database.rows(statement)
        return database.change(insert)

    @property
    def identities(self) -> list[str]:
        """The loaded columns that an update cannot change."""
        if not self.updates or self.carried is not None:
            return []
        return [c.name for c in self.columns if c.identity and c.name not in self.key]

    def statements(self, condition: str) -> list[str]:
        """Those that update, and last the one that inserts."""
        if not self.updates:
            return [self._insert(f"WHERE {condition}")]
        updates = (self._update if self.carried is None else self._reinsert)(condition)
        return [*updates, *self._insert_new(condition)]

    def _insert_new(self, condition: str) -> list[str]:
        is_new = f"t.{quoted(self.key[0])} IS NULL"
        joined = f"LEFT JOIN {self.table.sql} t ON {self.same_key}"
        return [self._insert(f"{joined} WHERE {condition} AND {is_new}")]

    def _insert(self, clauses: str) -> str:
        database, names = self.database, [column.name for column in self.columns]
        sorts = self.in_order or (database.sorts_cheaply and self.updates)
        order = f" ORDER BY s.{ROW_NUMBER}" if sorts else ""
        into = database.insert.format(table=self.table.sql, columns=name_list(names))
        return (
            f"{into} SELECT {name_list(names, 's.')} FROM {database.staging.sql} s {clauses}{order}"
        )

    def _reinsert(self, condition: str) -> list[str]:
        database, table = self.database, self.table.sql
        moved = database.temporary("_headrace_moved").sql
        own, old = ([column.name for column in part] for part in (self.columns, self.carried or ()))
        values = ", ".join(filter(None, [name_list(own, "s."), name_list(old, "t.")]))
        matching = f"{self.same_key} AND {condition}"
        into = database.insert.format(table=table, columns=name_list([*own, *old]))
        return [
            f"CREATE TEMPORARY TABLE {moved} AS SELECT {values} FROM {self.both} WHERE {matching}",
            f"{database.delete.format(table=table)} WHERE {among(self.key, moved, database)}",
            f"{into} SELECT * FROM {moved}",
            f"{database.drop_temporary} {moved}",
        ]

    def _update(self, condition: str) -> list[str]:
        others = [column for column in self.columns if column.name not in self.key]
        values = {c.name: f"s.{quoted(c.name)}" for c in others if not c.identity}
        values |= {c.name: c.default or "NULL" for c in self.reset if not c.identity}
        changes = [f"{quoted(name)} = {value}" for name, value in values.items()]
        return [f"{self._setting(changes)} WHERE {self.same_key} AND {condition}"] if values else []

    def _setting(self, changes: Sequence[str]) -> str:
        update = f"{self.database.update} {self.table.sql} AS t"
        return f"{update} SET {', '.join(changes)} FROM {self.database.staging.sql} s"

    def _refuse_orphans(self, reference: Reference, is_staged: bool) -> None:
        pairs = zip(reference.child_columns, reference.columns, strict=True)
        points = " AND ".join(f"c.{quoted(child)} = t.{quoted(parent)}" for child, parent in pairs)
        kept = self._is_staged(reference.columns) if is_staged else "1 = 0"
        for row in self.database.rows(
            f"SELECT {name_list(reference.columns, 't.')} FROM {self.table.sql} t "
            f"WHERE NOT ({kept}) AND EXISTS (SELECT 1 FROM {reference.child} c WHERE {points}) "
            "LIMIT 1"
        ):
            raise orphaning(reference, row)

    def _is_staged(self, key: Sequence[str]) -> str:
        same = same_key(key, self.database)
        return f"EXISTS (SELECT 1 FROM {self.database.staging.sql} s WHERE {same})"


def orphaning(reference: Reference, row: Sequence[object]) -> HeadraceError:
    key = ", ".join(f"{name} = {value}" for name, value in zip(reference.columns, row, strict=True))
    return HeadraceError(
        f"replacing would delete the row with {key}, which {reference.child} points to. "
        "Keep that row in the input, or use merge"
    )


def among(key: Sequence[str], table: str, database: Database | None = None) -> str:
    """Whether the key of `t` is one of another table's, in the form that uses the index of `t`."""
    ours, theirs = (", ".join(_values(key, prefix, database)) for prefix in ("t.", ""))
    return f"({ours}) IN (SELECT {theirs} FROM {table})"


def same_key(key: Sequence[str], database: Database | None = None) -> str:
    """Given the database, it is exact also where a collation takes two keys for one."""
    pairs = zip(_values(key, "t.", database), _values(key, "s.", database), strict=True)
    return " AND ".join(f"{ours} = {theirs}" for ours, theirs in pairs)


def _values(key: Sequence[str], prefix: str, database: Database | None) -> list[str]:
    if database is None:
        return [prefix + quoted(name) for name in key]
    return [value for name in key for value in database.key_values(name, prefix)]
