"""A user's SQL in a run that may be tried again. What it changed is changed once.

Were it repeated, a DELETE before a load would empty the table whose load is then skipped.
"""

import json
import re
from dataclasses import replace
from hashlib import sha256
from typing import Any, NoReturn

from headrace.connectors.databases.dialect import Database
from headrace.connectors.databases.pruning import prune, refuse_if_pruned
from headrace.connectors.databases.queries import statements
from headrace.connectors.databases.state import RECEIPT, State
from headrace.connectors.databases.tables import TableName
from headrace.connectors.repeats import note_commit, refuse_if_stranger
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError

_SCRIPTS = "_headrace_script"
_ASKS = re.compile(r"[\s(]*(?:SELECT|WITH|VALUES|FROM|TABLE|SHOW|DESCRIBE|SET)\b", re.IGNORECASE)
_CHANGES = re.compile(r"\b(?:INSERT|UPDATE|DELETE|MERGE|INTO)\b", re.IGNORECASE)


def run_once(database: Database, name: str, script: str, context: Context) -> list[Any]:
    """Run it and commit, with a receipt. That is the step's, even if its SQL has been edited."""
    if not (context.receipts.outlive_the_process or context.may_be_retried):
        rows = database.script(script, context.inputs)
        database.commit()
        return rows
    occasion, only_asks = f"{context.occasion} in {name}", all(map(_only_asks, statements(script)))
    # The name of no table. Its lock keeps a frozen attempt and a later one apart.
    mark = sha256(context.occasion.encode()).hexdigest()[:16]
    has_place = database.has_usual_schema and not only_asks
    own = database.lock(f"{_SCRIPTS}_{mark}") if has_place else None
    context.receipts.confirm()
    facts = context.receipts.find(occasion) if context.attempt > 1 else None
    if context.attempt > 1 and own:
        if kept := (state := _state(database, own)).get(RECEIPT, mark):
            facts = json.loads(kept)
        elif facts is None:
            refuse_if_pruned(state, name, context)
    if facts is None:
        refuse_if_stranger(name, context)
        rows = database.script(script, context.inputs)
        facts = {"rows": len(rows)}
        if own:
            prune(state := _state(database, own))
            state.put(RECEIPT, mark, json.dumps(facts))
        with context.uninterrupted():
            database.commit()
            context.receipts.keep(occasion, facts)
    elif only_asks:  # for its rows, and never committed, since a function in it may change things
        rows = database.script(script, context.inputs)
    else:
        context.notice(f"{context.state.name}: an earlier attempt committed this SQL already")
        rows = _Gone() if facts["rows"] else []
    note_commit(name, context)
    return rows


def _state(database: Database, lock: TableName) -> State:
    """All scripts share it, so that one removes the old receipts of the others."""
    return State(database, replace(lock, name=_SCRIPTS))


def _only_asks(statement: str) -> bool:
    return bool(_ASKS.match(statement)) and not _CHANGES.search(statement)


class _Gone(list[Any]):
    """The rows that an earlier attempt got. A step that needs them must not take them for none."""

    def _refuse(self, *_: object) -> NoReturn:
        raise HeadraceError("an earlier attempt ran this SQL, and its rows were not kept")

    __iter__ = __getitem__ = __len__ = _refuse
