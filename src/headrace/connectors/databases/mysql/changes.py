"""Makes and alters a table so that a load still commits whole, although each DDL statement commits.

- A new table is filled as a draft. Its rows commit with its receipt or bookmark, and then it is
  renamed. For as long as the draft is there, that receipt or bookmark does not count.
- A replica that changes shape is copied, and the copy is renamed into its place before the new
  bookmark commits. The old one only makes the next sync compare.
- Any other table gets its new and wider columns just before its rows change, and loses them again
  if the load fails.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from hashlib import sha256

from headrace.connectors.databases.dialect import MARK
from headrace.connectors.databases.mysql import catalog
from headrace.connectors.databases.mysql.connection import Session
from headrace.connectors.databases.mysql.types import Declaration
from headrace.connectors.databases.state import BOOKMARK, RECEIPT, STATE_TABLE
from headrace.connectors.databases.tables import Column, TableName, definitions, name_list
from headrace.flow.names import quoted

_OF_LOADS = f"kind IN {BOOKMARK, RECEIPT}"
_TYPE = r"""\w+(?:\((?:'(?:[^'\\]|\\.)*'|[\d,])*\))?(?: unsigned)?(?: zerofill)?"""
_AS_DECLARED = rf"{_TYPE}(?: CHARACTER SET \w+)?(?: COLLATE \w+)?(?:(?: NOT| DEFAULT)? NULL)*"
_PART_OF_TYPE = rf" COMMENT '{MARK}\w+'| CHECK \(json_valid\(.*\)\)$"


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
        self._undo: list[Callable[[], object]] = []

    @property
    def are_pending(self) -> bool:
        return bool(self.draft or self._undo)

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
        self.session.rows("COMMIT")
        self._undo.clear()
        if self.draft:
            self._analyze(self.draft)
            self.session.rows(f"RENAME TABLE {self.draft.sql} TO {self.table.sql}")
            self.draft = None

    def add_column(self, table: TableName, column: Column) -> None:
        name = quoted(column.name)
        self.session.rows(f"ALTER TABLE {table.sql} ADD COLUMN {definitions([column])}")
        if table == self.table:
            filled = f"SELECT 1 FROM {table.sql} WHERE {name} IS NOT NULL"
            self._undo.append(lambda: self._alter_unless(filled, f"DROP COLUMN {name}"))

    def retype(self, table: TableName, old: Column, new: Column, keeps_values: bool) -> None:
        session, name = self.session, quoted(old.name)
        modify = f"ALTER TABLE {table.sql} MODIFY {name}"
        # MODIFY drops whatever it does not repeat, such as a default that somebody has added.
        [(_, create)] = session.rows(f"SHOW CREATE TABLE {table.sql}")
        line = re.search(rf"(?m)^  {re.escape(name)} ({_AS_DECLARED}(.*?)),?$", create)
        assert line, "the server has shown a column in a form of its own"
        if not keeps_values and session.rows(f"SELECT 1 FROM {table.sql} LIMIT 1"):
            session.rows(f"{modify} {old.declared}")
            session.change(f"UPDATE {table.sql} SET {name} = NULL")
        elif Declaration.of(old.declared).base == "float" and not new.type.family.startswith(
            "float"
        ):
            session.rows(f"{modify} double")  # as text it has only six digits
        rest = re.sub(_PART_OF_TYPE, "", line[2]) if keeps_values else ""
        session.rows(f"{modify} {new.declared}{' NOT NULL' * new.required}{rest}")
        if table == self.table:
            self._undo.append(lambda: self._narrow(old, new, line[1]))

    def undo(self) -> None:
        """Call it after the rollback."""
        while self._undo:
            self._undo[-1]()
            self._undo.pop()
        if self.draft:
            self.drop_drafts()

    def drop_drafts(self) -> None:
        """Also those that a killed load has left."""
        session, state = self.session, replace(self.table, name=STATE_TABLE)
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

    def _narrow(self, old: Column, new: Column, definition: str) -> None:
        name, table = quoted(old.name), self.table.sql
        self.session.rows("DROP TEMPORARY TABLE IF EXISTS _headrace_found")
        both = f"narrow {old.declared}, wide {new.declared}, back {new.declared}"
        self.session.rows(f"CREATE TEMPORARY TABLE _headrace_found ({both})")
        self._alter_unless(
            "SELECT 1 FROM _headrace_found WHERE NOT CAST(wide AS BINARY) <=> CAST(back AS BINARY)",
            f"MODIFY {name} {definition}",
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
