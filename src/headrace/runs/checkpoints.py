"""Keeps a checkpoint of `each_slice` in the run store: a row for each attempt at a slice."""

import json
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from shlex import quote
from types import GeneratorType
from typing import Any

from headrace.flow.checkpoints import Purpose, Slice
from headrace.flow.context import Context
from headrace.flow.errors import blame, explain
from headrace.flow.identities import digest
from headrace.flow.state import now
from headrace.flow.story import shortened
from headrace.runs.checkpoint_lease import Lease
from headrace.runs.database import PATIENCE_SECONDS, StoreError
from headrace.runs.kept_results import packed, unpacked
from headrace.runs.receipts import RunReceipts, SliceReceipts
from headrace.runs.store import Store, Where, open_store

_SECONDS_BETWEEN_TRIES = 0.2
_COLUMNS = ", ".join(Slice._fields)
_IS_THE_SLICE = "checkpoint = ? AND collection = ? AND content = ? AND twin = ?"


class StoredCheckpoint:
    def __init__(self, purpose: Purpose, context: Context) -> None:
        receipts = context.session.receipts
        if isinstance(receipts, RunReceipts):
            self._store = receipts.store
        else:
            self._store = context.session.resources.enter_context(open_store())
        self._database, self._context = self._store.database, context
        self._name = context.state.details["checkpoint"] = context.mask(purpose.name)
        owner = _owner(self._store, purpose, context)
        self._id = digest(json.dumps([purpose.name, purpose.work, owner])).hex()
        self._lease = Lease(self._database, self._id, self._name)
        self._met: set[str] = set()
        has_waited = self._lease.take({"name": self._name, **owner}, context)
        context.session.resources.callback(self._lease.let_lapse)
        if not has_waited:  # what a completed run left is only for those that overlapped it
            with self._database.transaction():
                forget_slices(self._store, Where("checkpoint = ? AND spent = 1", (self._id,)))
        self._tell_what_it_has()

    def attempted(self, collection: str) -> Iterator[tuple[Slice, bool]]:
        sql = f"SELECT {_COLUMNS}, done FROM slices WHERE checkpoint = ? AND collection = ?"
        for row in self._database.rows(sql, self._id, collection):
            is_done = row.pop("done")
            yield Slice(**row), bool(is_done)

    def _tell_what_it_has(self) -> None:
        held = self._database.rows(
            "SELECT id, count(*) AS slices FROM checkpoints JOIN slices ON checkpoint = id "
            "WHERE name = ? AND done = 1 GROUP BY id",
            self._name,
        )
        if count := sum(row["slices"] for row in held if row["id"] == self._id):
            self._context.notice(
                f"skipping what the checkpoint {self._name!r} has as done: {count:,} "
                f"slice{'s' * (count > 1)}. To start over: headrace runs forget {quote(self._name)}"
            )
        elif held:
            self._context.notice(
                f"there is a checkpoint {self._name!r} of another workflow, step or inputs, which "
                "this run does not use. See `headrace runs checkpoints`"
            )

    def once(self, slice: Slice, work: Callable[[Context], Any], context: Context) -> Any:
        key = (self._id, slice.collection, slice.content, slice.twin)
        earlier = self._database.rows(
            f"SELECT * FROM slices WHERE {_IS_THE_SLICE} ORDER BY attempt", *key
        )
        token = earlier[0]["token"] if earlier else os.urandom(8).hex()
        self._met.add(token)
        for done in [row for row in earlier if row["done"]][-1:]:
            try:
                result = unpacked(done["result"], context)
            except Exception as error:
                why = explain(error)
                context.notice(f"a slice is done again, since its result cannot be read: {why}")
            else:
                context.count("skipped")
                return result
        _tell_of(earlier, context)
        attempt = len(earlier) + 1
        begun = {"checkpoint": self._id, **slice._asdict(), "attempt": attempt, "token": token}
        self._begin(begun | {"run_id": context.run.id, "started_at": now()})
        end = partial(self._end, (*key, attempt), context)
        receipts = SliceReceipts(self._store, token, context.receipts, self._lease.confirm)
        try:
            result = work(context.but(attempt=max(attempt, context.attempt), own_receipts=receipts))
            if isinstance(result, GeneratorType):  # its work is done only once it has been read
                with context.state.blamed():
                    result = iter(list(result))
            kept = packed(result, context)
        except Exception as error:
            end(None, shortened(context.mask(blame(context.state.name, error).reason)))
            raise
        end(kept, None)
        # By this, a retry knows that its run has done a part of the work.
        context.receipts.keep("checkpoint", {})
        return result

    def _begin(self, row: dict[str, Any]) -> None:
        def write() -> None:
            # Durable, since the receipts in a target are found by its token.
            with self._database.transaction():
                self._lease.confirm()
                self._database.rows(
                    f"INSERT INTO slices ({', '.join(row)}) VALUES ({', '.join('?' * len(row))}) "
                    "ON CONFLICT DO NOTHING",
                    *row.values(),
                )

        _patiently(write)

    def _end(
        self, key: tuple[Any, ...], context: Context, result: bytes | None, error: str | None
    ) -> None:
        def write() -> None:
            with self._database.transaction():
                self._database.rows(
                    "UPDATE slices SET finished_at = ?, done = ?, result = ?, error = ? "
                    f"WHERE {_IS_THE_SLICE} AND attempt = ?",
                    *(now(), result is not None, result, error, *key),
                )

        with context.uninterrupted():
            _patiently(write)

    def close(self, *, forget: bool) -> None:
        receipts = self._context.session.receipts
        if isinstance(receipts, RunReceipts):
            # Or a kill in between would have a retry do every slice again.
            receipts.with_the_end.append(partial(self._release, forget))
            return
        try:
            _patiently(partial(self._release, forget))
        except StoreError as error:
            self._context.notice(f"the checkpoint {self._name!r} stays as it is: {error}")

    def _release(self, forget: bool) -> None:
        database, own = self._database, Where("checkpoint = ?", (self._id,))
        with database.transaction():
            if (lease := self._lease.renew()) is None:
                return
            if forget:
                met = [[token] for token in self._met]
                database.each("UPDATE slices SET spent = 1 WHERE token = ?", met)
            if forget and not lease["is_wanted"]:
                # Slices that another collection has done are still of use to a rerun of that.
                is_needed = self._has(own.also("done = 1 AND spent = 0"))
                forget_slices(self._store, own.also("spent = 1") if is_needed else own)
            if self._has(own):
                database.rows("UPDATE checkpoints SET holder = NULL WHERE id = ?", self._id)
            else:
                database.rows("DELETE FROM checkpoints WHERE id = ?", self._id)

    def _has(self, where: Where) -> bool:
        sql = f"SELECT 1 FROM slices WHERE {where.sql} LIMIT 1"
        return bool(self._database.rows(sql, *where.values))


def forget_slices(store: Store, where: Where) -> None:
    theirs = f"owner IN (SELECT token FROM slices WHERE {where.sql})"
    store.database.rows(f"DELETE FROM receipts WHERE {theirs}", *where.values)
    store.database.rows(f"DELETE FROM slices WHERE {where.sql}", *where.values)


def _owner(store: Store, purpose: Purpose, context: Context) -> dict[str, str]:
    """The inputs are masked, so a new password or token keeps its checkpoint."""
    run, step = context.run, context.state.name
    lanes = store.database.rows("SELECT lane FROM runs WHERE id = ? AND home IS NOT NULL", run.id)
    file = Path(purpose.file).name if store.database.spans_machines else purpose.file
    # A chain that has no name goes by its steps, and mending a failure may well add one.
    is_named = bool(lanes) or not (" >> " in run.workflow or run.workflow == step)
    return {
        "workflow": run.workflow if is_named else "",
        "home": lanes[0]["lane"] if lanes else file,
        "step": step,
        "inputs": json.dumps(run.inputs, sort_keys=True),
    }


def _tell_of(earlier: list[dict[str, Any]], context: Context) -> None:
    """In the step's own record, which outlasts the checkpoint."""
    for row in (row for row in earlier if not row["done"]):
        told = {name: row[name] for name in ("attempt", "started_at", "finished_at")}
        error = f"{row['error'] or 'it was cut short'} (in run {row['run_id']})"
        context.state.story.tries.append({**told, "element": [*context.element], "error": error})


def _patiently(write: Callable[[], None]) -> None:
    """A slice that is done and not on record would be done again."""
    end = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return write()
        except StoreError:
            if time.monotonic() > end:
                raise
            time.sleep(_SECONDS_BETWEEN_TRIES)
