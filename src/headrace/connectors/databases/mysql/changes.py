"""Makes and alters a table so that a load still commits whole, although each DDL statement commits.

- A new table is filled as a draft. Its rows commit with its receipt or bookmark, and then it is
  renamed. For as long as the draft is there, that receipt or bookmark does not count.
- A replica that changes shape is copied, and the copy is renamed into its place before the new
  bookmark commits. The old one only makes the next sync compare.
- Any other table gets its new and wider columns just before its rows change, and loses them again
  if the load fails. Each is noted in the state table, so that the next load does so after a kill.
"""

import json
import re
from dataclasses import replace
from hashlib import sha256
from typing import NamedTuple

import pymysql

from headrace.connectors.databases.dialect import MARK
from headrace.connectors.databases.mysql import catalog
from headrace.connectors.databases.mysql.connection import DENIED, Session, code_of
from headrace.connectors.databases.mysql.types import Declaration, own_declaration, type_of
from headrace.connectors.databases.state import BOOKMARK, FORMAT, RECEIPT, STATE_TABLE
from headrace.connectors.databases.tables import Column, TableName, definitions, name_list
from headrace.flow.names import quoted
from headrace.flow.state import now

_NOTE = "undo"
_IS_CHANGED = "NOT CAST(wide AS BINARY) <=> CAST(back AS BINARY)"
_OF_LOADS = f"kind IN {BOOKMARK, RECEIPT}"
_TYPE = r"""\w+(?:\((?:'(?:[^'\\]|\\.)*'|[\d,])*\))?(?: unsigned)?(?: zerofill)?"""
_AS_DECLARED = rf"{_TYPE}(?: CHARACTER SET \w+)?(?: COLLATE \w+)?(?:(?: NOT| DEFAULT)? NULL)*"
_PART_OF_TYPE = rf" COMMENT '{MARK}\w+'| CHECK \(json_valid\(.*\)\)$"


class _Altered(NamedTuple):
    name: str
    declared: str
    before: str | None = None
    """None for a column that was added."""
    was_required: bool = False


class Changes:
    """Those of one load, which holds the lock named `lock` while it makes them."""

    def __init__(self, session: Session, table: TableName) -> None:
        self.session, self.table = session, table
        digest = sha256(table.sql.casefold().encode()).hexdigest()[:24]
        self.lock = f"'headrace {digest}'"
        own = sha256(table.name.encode()).hexdigest()[:24]
        self._new, self._copy, self._old = (
            replace(table, name=f"{catalog.DRAFT}{kind}_{own}") for kind in ("new", "copy", "old")
        )
        self.draft: TableName | None = None
        self._state = replace(table, name=STATE_TABLE)
        self._altered: list[_Altered] = []
        self._has_notes = False

    @property
    def are_pending(self) -> bool:
        return bool(self.draft or self._altered)

    def try_lock(self, seconds: int = 0) -> bool:
        is_ours = self.session.rows(f"SELECT GET_LOCK({self.lock}, {seconds})") == [(1,)]
        self.session.rows("COMMIT")  # so that the snapshot is younger than the lock
        return is_ours

    def new_table(self) -> TableName:
        self.draft = self._new
        return self.draft

    def copy(self, with_rows: bool) -> TableName:
        session, self.draft = self.session, self._copy
        session.rows(f"CREATE TABLE {self.draft.sql} LIKE {self.table.sql}")
        if with_rows:
            names = name_list(
                c.name for c in catalog.columns_of(session, self.table) if not c.computed
            )
            rows = f"SELECT {names} FROM {self.table.sql}"
            session.change(f"INSERT INTO {self.draft.sql} ({names}) {rows}")
        return self.draft

    def swap_in(self) -> None:
        if self.draft == self._copy:
            table, old = self.table.sql, self._old.sql
            self._analyze(self._copy)
            self.session.rows(f"RENAME TABLE {table} TO {old}, {self._copy.sql} TO {table}")
            self.session.rows(f"DROP TABLE {old}")
            self.draft = None

    def commit(self) -> None:
        self._forget()
        self.session.rows("COMMIT")
        self._altered.clear()
        if self.draft:
            self._analyze(self.draft)
            self.session.rows(f"RENAME TABLE {self.draft.sql} TO {self.table.sql}")
            self.draft = None

    def add_column(self, table: TableName, column: Column) -> None:
        self._note(table, _Altered(column.name, column.declared))
        self.session.rows(f"ALTER TABLE {table.sql} ADD COLUMN {definitions([column])}")

    def retype(self, table: TableName, old: Column, new: Column, keeps_values: bool) -> None:
        session, name = self.session, quoted(old.name)
        modify = f"ALTER TABLE {table.sql} MODIFY {name}"
        rest = self._beside_type(table, old.name) if keeps_values else ""
        self._note(table, _Altered(old.name, new.declared, old.declared, old.required))
        is_float = Declaration.of(old.declared).base == "float"
        if not keeps_values and session.rows(f"SELECT 1 FROM {table.sql} LIMIT 1"):
            session.rows(f"{modify} {old.declared}")
            session.change(f"UPDATE {table.sql} SET {name} = NULL")
        elif is_float and not new.type.family.startswith("float"):
            session.rows(f"{modify} double")  # as text it has only six digits
        session.rows(f"{modify} {new.declared}{' NOT NULL' * new.required}{rest}")

    def undo(self) -> None:
        """Call it after the rollback."""
        while self._altered:
            self._take_back(self._altered[-1])
            self._altered.pop()
        self._forget()
        self.session.rows("COMMIT")
        if self.draft:
            self._drop_drafts()

    def undo_killed(self) -> None:
        """Take back what a killed load has left, as far as this user may."""
        self._drop_drafts()
        if self._may_keep_notes():
            notes = f"SELECT value FROM {self._state.sql} WHERE {self._noted} ORDER BY name"
            self._altered = [_Altered(*json.loads(note)) for (note,) in self.session.rows(notes)]
        if self._altered:
            self._has_notes = True
            try:
                self.undo()
            except pymysql.Error as error:
                if code_of(error) not in DENIED:
                    raise
                self._altered.clear()  # this load's commit removes their notes

    def _forget(self) -> None:
        if self._has_notes:
            delete_state(self.session, self._state, self._noted)

    def _drop_drafts(self) -> None:
        session, state = self.session, self._state
        left = [d for d in (self._new, self._copy, self._old) if catalog.exists(session, d)]
        if self._new in left and catalog.exists(session, state):
            delete_state(
                session, state, f"target = {session.literal(self.table.name)} AND {_OF_LOADS}"
            )
        for draft in left:
            session.rows(f"DROP TABLE {draft.sql}")

    def _analyze(self, draft: TableName) -> None:
        """After a rename the server would go on taking the table for all but empty."""
        self.session.may(f"ANALYZE TABLE {draft.sql}")

    @property
    def _noted(self) -> str:
        return f"target = {self.session.literal(self.table.name)} AND kind = '{_NOTE}'"

    def _may_keep_notes(self) -> bool:
        """One that could not be removed would have a later load undo what was committed."""
        nothing = f"DELETE FROM {self._state.sql} WHERE FALSE AND kind = ''"
        return catalog.exists(self.session, self._state) and self.session.may(nothing)

    def _note(self, table: TableName, altered: _Altered) -> None:
        """The ALTER that follows commits it, and the load's own commit removes it."""
        if table != self.table:
            return
        self._altered.append(altered)
        if self._may_keep_notes():
            key = table.name, _NOTE, f"{len(self._altered):06}"
            texts = map(self.session.literal, [*key, json.dumps(altered), now().isoformat()])
            into = f"{self._state.sql} (target, kind, name, value, written_at, format)"
            self._has_notes |= self.session.may(
                f"REPLACE INTO {into} VALUES ({', '.join(texts)}, {FORMAT})"
            )

    def _beside_type(self, table: TableName, column: str) -> str:
        """MODIFY drops whatever it does not repeat, such as a default that somebody has added."""
        [(_, create)] = self.session.rows(f"SHOW CREATE TABLE {table.sql}")
        line = re.search(rf"(?m)^  {re.escape(quoted(column))} {_AS_DECLARED}(.*?),?$", create)
        assert line, "the server has shown a column in a form of its own"
        return re.sub(_PART_OF_TYPE, "", line[1])

    def _take_back(self, altered: _Altered) -> None:
        name, table = quoted(altered.name), self.table.sql
        columns = {c.name: c for c in catalog.columns_of(self.session, self.table)}
        column = columns.get(altered.name)
        if column is None or column.type.bare != type_of(altered.declared).bare:
            return  # the ALTER never ran, or somebody has changed the column since
        if altered.before is None:
            filled = f"SELECT 1 FROM {table} WHERE {name} IS NOT NULL"
            self._alter_unless(filled, f"DROP COLUMN {name}")
        elif before := own_declaration(type_of(altered.before)):  # others can write a note too
            definition = before + " NOT NULL" * altered.was_required
            self.session.rows("DROP TEMPORARY TABLE IF EXISTS _headrace_found")
            both = f"narrow {before}, wide {column.declared}, back {column.declared}"
            self.session.rows(f"CREATE TEMPORARY TABLE _headrace_found ({both})")
            self._alter_unless(
                f"SELECT 1 FROM _headrace_found WHERE {_IS_CHANGED}",
                f"MODIFY {name} {definition}{self._beside_type(self.table, altered.name)}",
                f"INSERT INTO _headrace_found SELECT {name}, {name}, NULL FROM {table}",
                "UPDATE _headrace_found SET back = narrow",
            )

    def _alter_unless(self, loss: str, change: str, *preparations: str) -> None:
        """Somebody else may have used the column meanwhile, and then it stays."""
        session = self.session
        session.rows(f"LOCK TABLES {self.table.sql} WRITE")
        try:
            for statement in preparations:
                session.change(statement)
            if not session.rows(f"{loss} LIMIT 1"):
                session.rows(f"ALTER TABLE {self.table.sql} {change}")
        finally:
            session.rows("UNLOCK TABLES")


def delete_state(session: Session, table: TableName, condition: str) -> None:
    """Row by row, since a range would lock gaps, and two loads could then wait for each other."""
    for kind, name in session.rows(f"SELECT kind, name FROM {table.sql} WHERE {condition}"):
        own = f"kind = {session.literal(kind)} AND name = {session.literal(name)}"
        session.change(f"DELETE FROM {table.sql} WHERE {condition} AND {own}")
