"""Finds all the staged rows that a constraint would refuse, in one query for each."""

from collections.abc import Iterator, Sequence
from itertools import count

from headrace.connectors.databases.dialect import ROW_NUMBER, RefusedError
from headrace.connectors.databases.merging import Merge, same_key
from headrace.connectors.databases.tables import Column, Constraint, name_list
from headrace.flow.context import Context
from headrace.flow.names import quoted

_GROUP_ROWS = 8_192
_MOST_ROUNDS = 8


class Foresight:
    """Of two staged rows with one unique value, the earlier gets it."""

    def __init__(self, merge: Merge) -> None:
        self._merge, self._database = merge, merge.database
        self._key = merge.key if merge.updates else ()
        self._loaded = {column.name for column in merge.columns}
        constraints = list(self._database.constraints(merge.table))
        looks = constraints or not self._database.has_savepoints
        table = self._database.describe(merge.table) if looks else None
        self._columns = {column.name: column for column in table.columns} if table else {}
        constraints += [
            Constraint("NOT NULL", [name], check=f"{quoted(name)} IS NOT NULL")
            for name, column in self._columns.items()
            if column.required and not column.default and name not in self._loaded
        ]
        self._constraints = [one for one in constraints if self._can_foresee(one)]
        self._unique = [one for one in self._constraints if one.unique]

    def first(self) -> RefusedError | None:
        found = []
        for constraint, query in self._queries():
            [(number,)] = self._database.rows(f"SELECT min({ROW_NUMBER}) FROM ({query}) s")
            found += [_refusal(constraint, number)] if number else []
        return min(found, key=lambda refusal: refusal.row or 0, default=None)

    def removed(self, context: Context) -> Iterator[list[RefusedError]]:
        """Delete them from the staging table, and give them a group at a time."""
        points_to_itself = any(one.parent == self._merge.table for one in self._constraints)
        # Only then can the loss of one row decide about another.
        interlocks = points_to_itself or len(self._unique) + bool(self._key) > 1
        # A chain of rows that depend on each other takes a round for each, and a trial is faster.
        for _ in range(_MOST_ROUNDS) if self._database.has_savepoints else count():
            groups = 0
            for constraint, query in self._queries():
                context.checkpoint()
                for numbers in self._removed(query):
                    groups += 1
                    yield [_refusal(constraint, n) for n in sorted(map(int, numbers.split(",")))]
            if not groups or not interlocks:
                return

    def _removed(self, query: str) -> list[str]:
        database = self._database
        refused = database.temporary("_headrace_refused").sql
        try:
            with database.undoable():
                database.rows(f"CREATE TEMP TABLE {refused} AS {query}")
        except RefusedError:  # a check that divides by zero, which only a trial can lay on a row
            if database.has_savepoints:
                return []
            raise
        # As text, which takes a tenth of the memory.
        groups = database.rows(
            f"SELECT string_agg(CAST({ROW_NUMBER} AS text), ',') FROM {refused} "
            f"GROUP BY {ROW_NUMBER} - {ROW_NUMBER} % {_GROUP_ROWS} ORDER BY min({ROW_NUMBER})"
        )
        if groups:
            database.rows(
                f"DELETE FROM {database.staging.sql} "
                f"WHERE {ROW_NUMBER} IN (SELECT {ROW_NUMBER} FROM {refused})"
            )
        database.rows(f"DROP TABLE {refused}")
        return [numbers for (numbers,) in groups]

    def _can_foresee(self, constraint: Constraint) -> bool:
        def is_known(column: Column) -> bool:
            default = column.default or ""
            is_made = column.computed or default == "DEFAULT" or "nextval(" in default
            return column.name in self._loaded or not is_made

        # A merge leaves one row of each key.
        keeps_itself = self._key and set(map(quoted, self._key)) <= set(constraint.unique)
        return not keeps_itself and all(is_known(self._columns[n]) for n in constraint.columns)

    def _queries(self) -> Iterator[tuple[Constraint, str]]:
        """Each gives row numbers. Those about a row alone come first."""
        for one in self._constraints:
            if one.check:
                yield one, f"SELECT {ROW_NUMBER} FROM {self._rows(one)} s WHERE NOT ({one.check})"
            elif one.parent:
                yield one, self._orphans(one)
        yield from ((one, self._taken(one)) for one in self._unique)
        yield from ((one, self._repeated(one, self._unique)) for one in self._unique)

    def _rows(self, constraint: Constraint, names: Sequence[str] = ()) -> str:
        """The staged rows as they would be in the table."""
        merge, wanted = self._merge, dict.fromkeys([*self._key, *(names or constraint.columns)])
        reset, source = {c.name for c in merge.reset}, f"{self._database.staging.sql} s"

        def value(column: Column) -> str:
            if column.name in self._loaded:
                return f"s.{quoted(column.name)}"
            new = f"CAST({column.default or 'NULL'} AS {column.declared})"
            if not self._key or column.name in reset:
                return new
            is_new = f"t.{quoted(self._key[0])} IS NULL"
            return f"CASE WHEN {is_new} THEN {new} ELSE t.{quoted(column.name)} END"

        if self._key and not wanted.keys() <= self._loaded:
            source += f" LEFT JOIN {merge.table.sql} t ON {same_key(self._key)}"
        values = "".join(f", {value(self._columns[name])} AS {quoted(name)}" for name in wanted)
        return f"(SELECT s.{ROW_NUMBER}{values} FROM {source})"

    def _orphans(self, constraint: Constraint) -> str:
        assert constraint.parent
        pairs = list(zip(constraint.columns, constraint.parent_columns, strict=True))
        filled = [f"s.{quoted(own)} IS NOT NULL" for own, _ in pairs]
        same = " AND ".join(f"s.{quoted(own)} = t.{quoted(its)}" for own, its in pairs)
        parents = [self._database.only(constraint.parent)]
        if constraint.parent == self._merge.table:
            if not set(constraint.parent_columns) <= self._loaded:
                filled.append("false")  # the parents' values are yet to be made
            else:
                parents.append(self._rows(constraint, constraint.parent_columns))
        absent = [f"NOT EXISTS (SELECT 1 FROM {parent} t WHERE {same})" for parent in parents]
        conditions = " AND ".join([*filled, *absent])
        return f"SELECT {ROW_NUMBER} FROM {self._rows(constraint)} s WHERE {conditions}"

    def _values(self, constraint: Constraint, *, staged: bool) -> str:
        """The unique values, under the names that `_names` gives, with each row's key."""
        values = [
            f"{sql} AS {n}" for sql, n in zip(constraint.unique, _names(constraint), strict=True)
        ]
        values += [ROW_NUMBER] * staged + [quoted(name) for name in self._key]
        source = self._rows(constraint) if staged else self._database.only(self._merge.table)
        return f"(SELECT {', '.join(values)} FROM {source} s WHERE {constraint.where})"

    def _taken(self, constraint: Constraint) -> str:
        """Rows whose value is held by a row of the table that keeps it."""
        names, staged = _names(constraint), self._values(constraint, staged=True)
        held, other = self._values(constraint, staged=False), "true"
        if self._key:
            key = same_key(self._key)
            held = (
                f"(SELECT * FROM {held} t "
                f"WHERE NOT EXISTS (SELECT 1 FROM {self._database.staging.sql} s WHERE {key}) "
                f"UNION ALL SELECT t.* FROM {held} t JOIN {staged} s "
                f"ON {key} AND {same_key(names)})"
            )
            other = f"({key}) IS NOT TRUE"
        return (
            f"SELECT s.{ROW_NUMBER} FROM {staged} s JOIN {held} t ON {same_key(names)} AND {other}"
        )

    def _repeated(self, constraint: Constraint, rivals: Sequence[Constraint] = ()) -> str:
        """Rows whose value an earlier one has, unless one of `rivals` may yet refuse that one."""
        names, staged = _names(constraint), self._values(constraint, staged=True)
        firsts = (
            f"SELECT {name_list(names)}, min({ROW_NUMBER}) AS {ROW_NUMBER} FROM {staged} s "
            f"GROUP BY {name_list(names)} HAVING count(*) > 1"
        )
        sure = "".join(
            f" AND NOT EXISTS (SELECT 1 FROM ({self._repeated(rival)}) r "
            f"WHERE r.{ROW_NUMBER} = t.{ROW_NUMBER})"
            for rival in rivals
            if rival is not constraint
        )
        return (
            f"SELECT s.{ROW_NUMBER} FROM {staged} s JOIN ({firsts}) t ON {same_key(names)} "
            f"WHERE s.{ROW_NUMBER} > t.{ROW_NUMBER}{sure}"
        )


def _names(constraint: Constraint) -> list[str]:
    return [f"_headrace_{index}" for index in range(len(constraint.unique))]


def _refusal(constraint: Constraint, number: int) -> RefusedError:
    column = constraint.columns[0] if len(constraint.columns) == 1 else None
    return RefusedError(f"it breaks {constraint.text}", number - 1, column)
