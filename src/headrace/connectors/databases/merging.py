"""The SQL that moves staged rows into their table. It is the same in every database."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from headrace.connectors.databases.dialect import (
    Column,
    Database,
    Index,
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

    def apply(self, staged: int, refused: Callable[[RefusedError], None] | None) -> int:
        """Update and insert, and return the number inserted.

        A row that the database refuses goes to `refused`. Without that, the first one is raised.
        """
        if refused and not self.database.has_savepoints:
            self._drop_refusable(refused)
        try:
            return self._apply_rows(0, staged)
        except RefusedError:
            if not self.database.has_savepoints:
                raise
        self.database.create_index(
            self.database.staging, Index("_headrace_rows", False, f"({ROW_NUMBER})")
        )
        if refused is None:
            return self._apply_in_halves(0, staged, None)
        refusals: dict[int, RefusedError] = {}
        inserted = self._apply_in_halves(0, staged, refusals)
        # A row may point to one that came after it.
        while True:
            waiting, refusals = refusals, {}
            inserted += sum(self._apply_in_halves(row, 1, refusals) for row in waiting)
            if len(refusals) == len(waiting):
                break
        for refusal in refusals.values():
            refused(refusal)
        return inserted

    def _drop_refusable(self, refused: Callable[[RefusedError], None]) -> None:
        """Without savepoints one refusal ends the transaction, so they must be foreseen."""
        database, names = self.database, [column.name for column in self.columns]
        key = self.key if self.updates else ()
        for query, reason in database.foreseen_refusals(self.table, names, key):
            staging = f"DELETE FROM {database.staging.sql} WHERE {ROW_NUMBER} IN ({query})"
            for (number,) in sorted(database.rows(f"{staging} RETURNING {ROW_NUMBER}")):
                refused(RefusedError(reason, number - 1))

    def _apply_in_halves(
        self, start: int, count: int, refusals: dict[int, RefusedError] | None
    ) -> int:
        try:
            return self._apply_rows(start, count)
        except RefusedError as error:
            if count <= 1:
                refusal = RefusedError(str(error), start, error.column)
                if refusals is None:
                    raise refusal from None
                refusals[start] = refusal
                return 0
        half = count // 2
        return sum(
            self._apply_in_halves(*part, refusals)
            for part in [(start, half), (start + half, count - half)]
        )

    def _apply_rows(self, start: int, count: int) -> int:
        with self.database.undoable():
            return self._apply(f"s.{ROW_NUMBER} BETWEEN {start + 1} AND {start + count}")

    def _apply(self, condition: str) -> int:
        database, table = self.database, self.table.sql
        names = [column.name for column in self.columns]
        source = f"{database.staging.sql} s"
        if self.updates:
            (self._update if self.carried is None else self._reinsert)(condition)
            source += f" LEFT JOIN {table} t ON {same_key(self.key)}"
            condition += f" AND t.{quoted(self.key[0])} IS NULL"
        order = f" ORDER BY s.{ROW_NUMBER}" if database.sorts_cheaply and self.updates else ""
        into = database.insert.format(table=table, columns=name_list(names))
        return database.change(
            f"{into} SELECT {name_list(names, 's.')} FROM {source} WHERE {condition}{order}"
        )

    def _reinsert(self, condition: str) -> None:
        database, table, staging = self.database, self.table.sql, self.database.staging.sql
        moved = replace(database.staging, name="_headrace_moved").sql
        own, old = ([column.name for column in part] for part in (self.columns, self.carried or ()))
        values = ", ".join(filter(None, [name_list(own, "s."), name_list(old, "t.")]))
        matching = f"{same_key(self.key)} AND {condition}"
        database.rows(
            f"CREATE TEMP TABLE {moved} AS "
            f"SELECT {values} FROM {staging} s, {table} t WHERE {matching}"
        )
        database.rows(f"DELETE FROM {table} AS t WHERE {among(self.key, moved)}")
        into = database.insert.format(table=table, columns=name_list([*own, *old]))
        database.rows(f"{into} SELECT * FROM {moved}")
        database.rows(f"DROP TABLE {moved}")

    def _update(self, condition: str) -> None:
        database, table, staging = self.database, self.table.sql, self.database.staging.sql
        matching = f"{same_key(self.key)} AND {condition}"
        others = [column for column in self.columns if column.name not in self.key]
        for column in others:
            differs = f"SELECT 1 FROM {table} t, {staging} s WHERE {matching} AND NOT"
            if column.identity and database.rows(f"{differs} {same_key([column.name])} LIMIT 1"):
                raise RefusedError("the row has another identity in the table", column=column.name)
        values = {c.name: f"s.{quoted(c.name)}" for c in others if not c.identity}
        values |= {c.name: c.default or "NULL" for c in self.reset if not c.identity}
        if values:
            changes = ", ".join(f"{quoted(name)} = {value}" for name, value in values.items())
            update = f"{database.update} {table} AS t SET {changes}"
            database.rows(f"{update} FROM {staging} s WHERE {matching}")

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
