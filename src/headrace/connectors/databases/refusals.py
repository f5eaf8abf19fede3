"""Moves staged rows into their table, and finds those that the database refuses."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from headrace.connectors.databases.dialect import ROW_NUMBER, OneByOne, RefusedError
from headrace.connectors.databases.foresight import Foresight
from headrace.connectors.databases.merging import Merge
from headrace.connectors.databases.sending import Sender
from headrace.connectors.databases.tables import Index, name_list
from headrace.flow.context import Context

_FEW_ROWS = 1024
# A row may be refused only until a later one is there, so this many wait to be tried again.
_MOST_WAITING = 100_000


def apply_staged(merge: Merge, sender: Sender, context: Context) -> tuple[int, int]:
    """The numbers of rows that were inserted and rejected."""
    return _Search(merge, sender, context).run()


class _Search:
    def __init__(self, merge: Merge, sender: Sender, context: Context) -> None:
        self._merge, self._database = merge, merge.database
        self._sender, self._context = sender, context
        self._all = range(1, sender.numbered + 1)
        self._inserted = self._rejected = 0
        self._waiting: list[RefusedError] = []

    def run(self) -> tuple[int, int]:
        with self._sender.rows_named():
            if not self._database.has_savepoints:
                self._at_one_go()
            elif self._tried(self._all) and (not self._reject_foreseen() or self._tried(self._all)):
                self._by_trial()
        return self._inserted, self._rejected

    def _at_one_go(self) -> None:
        """One refusal ends the transaction, so each must be foreseen."""
        self._reject_foreseen()
        keeps = self._context.rejects is not None
        foreseen = None if keeps else Foresight(self._merge).first()
        if refusal := self._tried(self._all):
            raise foreseen or refusal

    def _reject_foreseen(self) -> int:
        before = self._rejected
        if self._context.rejects is not None:
            for refusals in Foresight(self._merge).removed(self._context):
                self._reject(refusals)
        return self._rejected - before

    def _by_trial(self) -> None:
        database, merge = self._database, self._merge
        database.create_index(database.staging, Index("_headrace_rows", False, f"({ROW_NUMBER})"))
        is_plain = not merge.identities and merge.carried is None
        keeps = self._context.rejects is not None
        singly = database.one_by_one(merge.table) if keeps and is_plain else None
        with self._key_indexed(wanted=singly is not None):
            self._halved(self._all, singly)
            self._retry_waiting(singly)
        self._reject(sorted(self._waiting, key=lambda refusal: refusal.row or 0))

    def _halved(self, numbers: range, singly: OneByOne | None) -> None:
        self._context.checkpoint()
        refusal = self._tried(numbers)
        if refusal is None:
            return
        if len(numbers) <= 1:
            self._wait([RefusedError(str(refusal), numbers.start - 1, refusal.column)])
        elif singly and len(numbers) <= _FEW_ROWS:
            self._singly(numbers, singly)
        else:
            half = len(numbers) // 2
            self._halved(numbers[:half], singly)
            self._halved(numbers[half:], singly)

    def _singly(self, numbers: Sequence[int], singly: OneByOne) -> None:
        inserted, refusals = singly(
            lambda number: self._merge.statements(f"s.{ROW_NUMBER} = {number}"), numbers
        )
        self._inserted += inserted
        self._wait(refusals)

    def _wait(self, refusals: Sequence[RefusedError]) -> None:
        if refusals and self._context.rejects is None:
            raise refusals[0]
        self._waiting += refusals
        if len(self._waiting) > _MOST_WAITING:
            self._reject(self._waiting[:_FEW_ROWS])
            del self._waiting[:_FEW_ROWS]

    def _retry_waiting(self, singly: OneByOne | None) -> None:
        """Back and forth, so that a chain of rows that wait for each other takes one round."""
        while waiting := self._waiting:
            self._waiting = []
            numbers = [(refusal.row or 0) + 1 for refusal in reversed(waiting)]
            if singly:
                self._singly(numbers, singly)
            for number in () if singly else numbers:
                self._halved(range(number, number + 1), None)
            if len(self._waiting) == len(waiting):
                return

    def _tried(self, numbers: range) -> RefusedError | None:
        try:
            with self._database.undoable():
                inserted = self._merge.apply(
                    f"s.{ROW_NUMBER} BETWEEN {numbers.start} AND {numbers.stop - 1}"
                )
        except RefusedError as error:
            return error.with_traceback(None)
        self._inserted += inserted
        return None

    def _reject(self, refusals: Sequence[RefusedError]) -> None:
        self._rejected += len(refusals)
        self._sender.reject(refusals)

    @contextmanager
    def _key_indexed(self, *, wanted: bool) -> Iterator[None]:
        """Or the merge of each single row would read the whole table."""
        database, merge = self._database, self._merge
        found = database.describe(merge.table) if wanted and merge.updates else None
        indexed = [found.key, *(index.columns for index in found.indexes)] if found else []
        if not found or any(columns and set(columns) <= set(merge.key) for columns in indexed):
            yield
            return
        name = f"_headrace_key_{self._context.run.id}"
        database.create_index(merge.table, Index(name, False, f"({name_list(merge.key)})"))
        yield
        database.drop_index(merge.table, name)
