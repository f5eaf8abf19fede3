"""Cuts documents into batches, and saves each by the rule for a repeated key."""

from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from hashlib import sha256
from typing import Any

import msgspec

from headrace.connectors.documents.contract import Store
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, excerpt
from headrace.flow.receipts import Receipts
from headrace.flow.state import lock

Entry = tuple[str, bytes, Any]
"""A key, its document, and the item if that is to be passed on."""

_MOST_BYTES = 8 << 20


class OnRepeat(StrEnum):
    OVERWRITE = "overwrite"
    SKIP = "skip"
    FAIL = "fail"


def batches(entries: Iterable[Entry], size: int) -> Iterator[list[Entry]]:
    batch, weight = list[Entry](), 0
    for entry in entries:
        batch.append(entry)
        weight += len(entry[1])
        if len(batch) == size or weight >= _MOST_BYTES:
            yield batch
            batch, weight = [], 0
    if batch:
        yield batch


class Saver:
    def __init__(self, target: str, on_repeat: OnRepeat, context: Context) -> None:
        self._target, self._on_repeat, self._context = target, on_repeat, context
        # Only to `fail` does it matter whether a key was stored by an earlier process of the run.
        is_recorded = on_repeat is OnRepeat.FAIL and context.receipts.outlive_the_process
        self._saved = context.receipts if is_recorded else context.once("saved", Receipts)
        self._remembers = is_recorded or context.may_be_retried
        self._batches = self.written = 0
        self._count(0, 0)

    def save(self, store: Store, batch: Sequence[Entry]) -> None:
        self._context.checkpoint()
        self._context.receipts.confirm()
        self._batches += 1
        # A retry passes over what an earlier attempt saved, whose keys are no repeats.
        name = f"{self._context.occasion} batch {self._batches} into {self._target}"
        name += f" of {_digest(batch)}" if self._remembers else ""
        if not (saved := self._saved.find(name)):
            saved = {"rows": self._write(store, batch)}
            self._count(saved["rows"], len(batch) - saved["rows"])
            if self._remembers:
                self._saved.keep(name, saved)
        self.written += saved["rows"]

    def _write(self, store: Store, batch: Sequence[Entry]) -> int:
        if self._on_repeat is OnRepeat.OVERWRITE:
            store.put({key: document for key, document, _ in batch})
            return len(batch)
        fails, firsts = self._on_repeat is OnRepeat.FAIL, dict[str, bytes]()
        for key, document, _ in batch:
            if fails and key in firsts:
                raise HeadraceError(f"the key {excerpt(key)} comes twice, and on_repeat is fail")
            firsts.setdefault(key, document)
        taken = store.add(firsts, all_or_none=fails)
        if fails and taken:
            key = excerpt(min(taken))
            raise HeadraceError(f"{self._target} has the key {key} already, and on_repeat is fail")
        return len(firsts) - len(taken)

    def _count(self, written: int, skipped: int) -> None:
        state = self._context.state
        with lock:
            state.details["target"] = self._target
            for name, count in {"rows": written, "skipped": skipped}.items():
                state.details[name] = state.details.get(name, 0) + count
            state.rows_in = state.rows_out = state.details["rows"] + state.details["skipped"]
            if written and self._target not in state.committed:
                state.committed.append(self._target)


def _digest(batch: Sequence[Entry]) -> str:
    return sha256(msgspec.msgpack.encode([entry[:2] for entry in batch])).hexdigest()
