"""Gives a checkpoint to one run at a time, and takes it from a run that has died."""

import os
import threading
import time
from contextlib import suppress
from typing import Any

from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError
from headrace.runs.database import Database, StoreError
from headrace.runs.machine import LEASE_SECONDS, is_gone, machine

_LONGEST_WAIT_SECONDS = 600
_POLL_SECONDS = 0.1
_BEAT_SECONDS = 2
_WANTED_SECONDS = 5


def holder_is_alive(row: dict[str, Any]) -> bool:
    """For a row of `checkpoints`, with the seconds for which it has been `silent`."""
    is_held = row["holder"] is not None and row["silent"] < LEASE_SECONDS
    return is_held and not is_gone(row["machine"], row["pid"])


class Lease:
    def __init__(self, database: Database, id: str, name: str) -> None:
        self._database, self._id, self._name = database, id, name
        self._holder = os.urandom(8).hex()
        self._ended = threading.Event()
        self._beating = threading.Thread(target=self._beat, name="headrace-lease", daemon=True)

    def take(self, columns: dict[str, Any], context: Context) -> bool:
        """Whether it had to wait. `columns` are for a checkpoint that is new."""
        end, has_waited = time.monotonic() + _LONGEST_WAIT_SECONDS, False
        while other := self._try(columns, context.run.id):
            if time.monotonic() > end:
                raise HeadraceError(
                    f"run {other} still has the checkpoint {self._name!r} after "
                    f"{_LONGEST_WAIT_SECONDS} s. Try again when it has ended"
                )
            context.notice(f"waiting for run {other}, which has the checkpoint {self._name!r}")
            context.sleep(_POLL_SECONDS)
            has_waited = True
        self._beating.start()
        return has_waited

    def _try(self, columns: dict[str, Any], run: str) -> str | None:
        """The run that has it, if that is another."""
        database, clock, new = self._database, self._database.clock, {"id": self._id, **columns}
        with database.transaction(durable=False):
            [row] = database.rows(
                f"INSERT INTO checkpoints ({', '.join(new)}) VALUES ({', '.join('?' * len(new))}) "
                f"ON CONFLICT (id) DO UPDATE SET wanted = {clock} "
                f"RETURNING holder, run_id, machine, pid, {clock} - beat AS silent",
                *new.values(),
            )
            if holder_is_alive(row):
                return str(row["run_id"])
            database.rows(
                "UPDATE checkpoints SET holder = ?, run_id = ?, machine = ?, pid = ?, "
                f"beat = {clock}, wanted = 0 WHERE id = ?",
                *(self._holder, run, machine(), os.getpid(), self._id),
            )
        return None

    def renew(self) -> dict[str, Any] | None:
        """Within a transaction, for which it locks the row. None if another run has taken it."""
        clock = self._database.clock
        found = self._database.rows(
            f"UPDATE checkpoints SET beat = {clock} WHERE id = ? AND holder = ? "
            f"RETURNING wanted > {clock} - {_WANTED_SECONDS} AS is_wanted",
            *(self._id, self._holder),
        )
        return found[0] if found else None

    def confirm(self) -> None:
        with self._database.transaction(durable=False):
            is_lost = self.renew() is None
        if is_lost:
            raise HeadraceError(
                f"this run was silent for over {LEASE_SECONDS:g} s, and another has taken the "
                f"checkpoint {self._name!r}"
            )

    def let_lapse(self) -> None:
        self._ended.set()
        self._beating.join()

    def _beat(self) -> None:
        while not self._ended.wait(_BEAT_SECONDS):
            with suppress(StoreError), self._database.transaction(durable=False):
                self.renew()
