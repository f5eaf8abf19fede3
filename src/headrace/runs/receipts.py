"""Receipts that later attempts find in the run store: a recorded run's, and a slice's."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from hashlib import sha256

from headrace.flow.errors import Cancelled, HeadraceError
from headrace.flow.receipts import Facts, Receipts
from headrace.flow.state import RunState
from headrace.runs.database import StoreError
from headrace.runs.store import NOW, Store, this_attempt

_PUT = """INSERT INTO receipts
    (owner, occasion, facts, committed, target, old_version, new_version)
    VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (owner, occasion) DO UPDATE SET
    facts = excluded.facts, committed = excluded.committed, target = excluded.target,
    old_version = excluded.old_version, new_version = excluded.new_version"""


class _Stored(Receipts):
    """Occasions and targets are stored as hashes, since they may hold a secret."""

    outlive_the_process = True

    def __init__(self, store: Store, owner: str) -> None:
        super().__init__()
        self.store, self._database, self.owner = store, store.database, owner
        self._unsaved: dict[str, Facts] = {}

    def find(self, occasion: str) -> Facts | None:
        if (facts := super().find(occasion)) is not None:
            return facts
        own = "SELECT facts, committed FROM receipts WHERE owner = ? AND occasion = ?"
        for row in self._database.rows(own, self.owner, _hashed(occasion)):
            if row["committed"] is None:
                raise HeadraceError(
                    "an earlier attempt died as it committed, and another program has changed the "
                    "target since. Look whether the rows are there. If not, start a new run"
                )
            return json.loads(row["facts"]) if row["committed"] else None
        return None

    def keep(self, occasion: str, facts: Facts) -> None:
        if super().find(occasion) == facts:
            return
        super().keep(occasion, dict(facts))
        self._unsaved[occasion] = facts
        # The work is done, and trouble with the store must not make it look failed.
        with suppress(StoreError), self._database.transaction(durable=False):
            self.catch_up()

    def catch_up(self) -> None:
        """Within a transaction: save those that could not be saved before."""
        for occasion, facts in self._unsaved.copy().items():
            self._put(occasion, facts, True, None, None, None)
            self._database.after_commit(partial(self._saved, occasion, facts))

    def _saved(self, occasion: str, facts: Facts) -> None:
        if self._unsaved.get(occasion) is facts:
            del self._unsaved[occasion]

    def announce(self, occasion: str, facts: Facts, target: str, before: str, after: str) -> None:
        with self._database.transaction():
            self.confirm()
            self._put(occasion, facts, None, _hashed(target), before, after)

    def settle(self, target: str, version: str) -> None:
        with self._database.transaction(durable=False):
            self._database.rows(
                "UPDATE receipts SET committed = CASE ? WHEN new_version THEN 1 "
                "WHEN old_version THEN 0 END WHERE target = ? AND committed IS NULL",
                version,
                _hashed(target),
            )

    def _put(self, occasion: str, facts: Facts, *rest: object) -> None:
        self._database.rows(_PUT, self.owner, _hashed(occasion), json.dumps(facts), *rest)


class RunReceipts(_Stored):
    def __init__(self, store: Store, run: RunState) -> None:
        super().__init__(store, run.id)
        self._run = run
        self.with_the_end: list[Callable[[], None]] = []
        """Changes that commit together with the run's end."""

    def find(self, occasion: str) -> Facts | None:
        return self._kept.get(occasion) if self._run.attempt == 1 else super().find(occasion)

    def confirm(self) -> None:
        with self._database.transaction(durable=False):
            if not self.store.update(this_attempt(self._run), beat=NOW):
                raise Cancelled


class SliceReceipts(_Stored):
    """They pass from run to run with a checkpoint. What is about the whole run stays with that."""

    def __init__(
        self, store: Store, token: str, outer: Receipts, confirm: Callable[[], None]
    ) -> None:
        super().__init__(store, token)
        self._outer, self._confirm = outer, confirm

    def find(self, occasion: str) -> Facts | None:
        find = super().find if occasion.startswith(self.owner) else self._outer.find
        return find(occasion)

    def keep(self, occasion: str, facts: Facts) -> None:
        keep = super().keep if occasion.startswith(self.owner) else self._outer.keep
        keep(occasion, facts)

    def confirm(self) -> None:
        self._outer.confirm()
        self._confirm()


def _hashed(text: str) -> str:
    return sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]
