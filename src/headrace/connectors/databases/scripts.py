"""A user's SQL in a run that may be tried again. What it changed is changed once.

Were it repeated, a DELETE before a load would empty the table whose load is then skipped.
"""

import json
import re
from hashlib import sha256
from typing import Any, NoReturn

from headrace.connectors.databases.dialect import Database
from headrace.connectors.databases.queries import statements
from headrace.connectors.databases.state import RECEIPT, State
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError

_ASKS = re.compile(r"[\s(]*(?:SELECT|WITH|VALUES|FROM|TABLE|SHOW|DESCRIBE|SET)\b", re.IGNORECASE)
_CHANGES = re.compile(r"\b(?:INSERT|UPDATE|DELETE|MERGE|INTO)\b", re.IGNORECASE)


def run_once(database: Database, script: str, context: Context) -> list[Any]:
    """Run it and commit, with a receipt."""
    may_repeat = context.receipts.outlive_the_process or context.may_be_retried
    if not may_repeat or all(_only_asks(statement) for statement in statements(script)):
        rows = database.script(script, context.inputs)
        database.commit()
        return rows
    occasion = f"{context.occasion} {sha256(script.encode()).hexdigest()[:16]}"
    # The name of no table. Its lock keeps a frozen attempt and a later one apart.
    name = f"_headrace_script_{sha256(occasion.encode()).hexdigest()[:16]}"
    own = database.lock(name) if database.has_usual_schema else None
    context.receipts.confirm()
    if context.attempt > 1:
        kept = own and State(database, own).get(RECEIPT, occasion)
        if facts := (json.loads(kept) if kept else context.receipts.find(occasion)):
            context.notice(f"{context.state.name}: an earlier attempt committed this SQL already")
            return _Gone() if facts["rows"] else []
    rows = database.script(script, context.inputs)
    facts = {"rows": len(rows)}
    if own:
        State(database, own).put(RECEIPT, occasion, json.dumps(facts))
    with context.uninterrupted():
        database.commit()
        context.receipts.keep(occasion, facts)
    return rows


def _only_asks(statement: str) -> bool:
    return bool(_ASKS.match(statement)) and not _CHANGES.search(statement)


class _Gone(list[Any]):
    """The rows that an earlier attempt got. A step that needs them must not take them for none."""

    def _refuse(self, *_: object) -> NoReturn:
        raise HeadraceError("an earlier attempt ran this SQL, and its rows were not kept")

    __iter__ = __getitem__ = __len__ = _refuse
