"""The SQL that moves staged rows into their table. It is the same in every database."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from headrace.connectors.databases.dialect import (
    Column,
    Database,
    Reference,
    RefusedError,
    TableName,
    name_list,
)
from headrace.connectors.databases.fitting import ROW_NUMBER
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

    def drop_superseded(self) -> int:
        staging, key = self.database.staging.sql, name_list(self.key)
        repeated = f"SELECT {key}, max({ROW_NUMBER}) AS {ROW_NUMBER} FROM {staging} GROUP BY {key}"
        return self.database.change(
            f"DELETE FROM {staging} WHERE {ROW_NUMBER} IN (SELECT s.{ROW_NUMBER} FROM {staging} s "
            f"JOIN ({repeated} HAVING count(*) > 1) t ON {same_key(self.key)} "
            f"WHERE s.{ROW_NUMBER} < t.{ROW_NUMBER})"
        )

    def drop_absent(self, references: Sequence[Reference]) -> None:
        """Delete the rows that are not staged, unless another table still points to one."""
        staged = {column.name for column in self.columns}
        for reference in references:
            self._refuse_orphans(reference, set(reference.columns) <= staged)
        kept = self._is_staged(self.key) if self.key else "1 = 0"
        self.database.rows(f"DELETE FROM {self.database.only(self.table)} AS t WHERE NOT ({kept})")

    def apply(self, condition: str) -> int:
        """Update and insert the staged rows that meet a condition. Returns the number inserted."""
        database, table, staging = self.database, self.table.sql, self.database.staging.sql
        differs = f"SELECT 1 FROM {table} t, {staging} s WHERE {same_key(self.key)} AND {condition}"
        for name in self.identities:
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
        database, table = self.database, self.table.sql
        names = [column.name for column in self.columns]
        source, updates = f"{database.staging.sql} s", []
        if self.updates:
            updates = (self._update if self.carried is None else self._reinsert)(condition)
            source += f" LEFT JOIN {table} t ON {same_key(self.key)}"
            condition += f" AND t.{quoted(self.key[0])} IS NULL"
        order = f" ORDER BY s.{ROW_NUMBER}" if database.sorts_cheaply and self.updates else ""
        into = database.insert.format(table=table, columns=name_list(names))
        insert = f"{into} SELECT {name_list(names, 's.')} FROM {source} WHERE {condition}{order}"
        return [*updates, insert]

    def _reinsert(self, condition: str) -> list[str]:
        database, table, staging = self.database, self.table.sql, self.database.staging.sql
        moved = replace(database.staging, name="_headrace_moved").sql
        own, old = ([column.name for column in part] for part in (self.columns, self.carried or ()))
        values = ", ".join(filter(None, [name_list(own, "s."), name_list(old, "t.")]))
        matching = f"{same_key(self.key)} AND {condition}"
        into = database.insert.format(table=table, columns=name_list([*own, *old]))
        return [
            f"CREATE TEMP TABLE {moved} AS "
            f"SELECT {values} FROM {staging} s, {table} t WHERE {matching}",
            f"DELETE FROM {table} AS t WHERE {among(self.key, moved)}",
            f"{into} SELECT * FROM {moved}",
            f"DROP TABLE {moved}",
        ]

    def _update(self, condition: str) -> list[str]:
        database, table, staging = self.database, self.table.sql, self.database.staging.sql
        matching = f"{same_key(self.key)} AND {condition}"
        others = [column for column in self.columns if column.name not in self.key]
        values = {c.name: f"s.{quoted(c.name)}" for c in others if not c.identity}
        values |= {c.name: c.default or "NULL" for c in self.reset if not c.identity}
        changes = ", ".join(f"{quoted(name)} = {value}" for name, value in values.items())
        update = f"{database.update} {table} AS t SET {changes}"
        return [f"{update} FROM {staging} s WHERE {matching}"] if values else []

    def _refuse_orphans(self, reference: Reference, is_staged: bool) -> None:
        pairs = zip(reference.child_columns, reference.columns, strict=True)
        points = " AND ".join(f"c.{quoted(child)} = t.{quoted(parent)}" for child, parent in pairs)
        kept = self._is_staged(reference.columns) if is_staged else "1 = 0"
        for row in self.database.rows(
            f"SELECT {name_list(reference.columns, 't.')} FROM {self.table.sql} t "
            f"WHERE NOT ({kept}) AND EXISTS (SELECT 1 FROM {reference.child} c WHERE {points}) "
            "LIMIT 1"
        ):
            key = ", ".join(f"{n} = {v}" for n, v in zip(reference.columns, row, strict=True))
            raise HeadraceError(
                f"replacing would delete the row with {key}, which {reference.child} points to. "
                "Keep that row in the input, or use merge"
            )

    def _is_staged(self, key: Sequence[str]) -> str:
        return f"EXISTS (SELECT 1 FROM {self.database.staging.sql} s WHERE {same_key(key)})"


def among(key: Sequence[str], table: str) -> str:
    """Whether the key of `t` is one of another table's, in the form that uses the index of `t`."""
    return f"({name_list(key, 't.')}) IN (SELECT {name_list(key)} FROM {table})"


def same_key(key: Sequence[str]) -> str:
    return " AND ".join(f"t.{quoted(name)} = s.{quoted(name)}" for name in key)
