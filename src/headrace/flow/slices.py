"""How `each_slice` cuts a collection when it has a checkpoint, and finds earlier runs' slices."""

from __future__ import annotations

import sys
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from headrace.flow.base import Base, checked_name
from headrace.flow.checkpoints import Checkpoint, Purpose, Slice, keepers
from headrace.flow.context import Context
from headrace.flow.errors import UsageError, excerpt
from headrace.flow.identities import digest, fingerprint
from headrace.flow.state import Status
from headrace.flow.step import Function
from headrace.flow.streams import Stream

Key = Callable[[Any], object] | None
"""Gives what an element is known by, if that is not all of it."""

# So short that the store cannot be asked whether it has seen some value.
_HEAD_BYTES = 3


@dataclass(frozen=True)
class Recovery:
    """The options that only `each_slice` has."""

    checkpoint: str | None = None
    keep_going: bool = False
    keep_checkpoint: bool = False

    def __post_init__(self) -> None:
        if self.checkpoint is not None:
            checked_name(self.checkpoint)
        for name in ("keep_going", "keep_checkpoint"):
            if not isinstance(value := getattr(self, name), bool):
                raise UsageError(f"{name} is true or false, not {excerpt(value)}")
        if self.keep_checkpoint and self.checkpoint is None:
            raise UsageError("keep_checkpoint needs checkpoint, the name to keep it under")


class Checkpointed:
    """One way through one collection."""

    def __init__(self, recovery: Recovery, inner: Base, context: Context) -> None:
        if not context.session.is_open:
            raise UsageError("a checkpoint lasts for a run, and this step is outside of one")
        self._held = context.session.once(
            (context.state, "checkpoint"), partial(_Held, recovery, inner)
        )
        self._context = context
        self._collection = digest("/".join([*map(str, context.identity), *context.branch])).hex()
        self._attempted: Counter[str] = Counter()
        self._sizes: dict[str, set[int]] = defaultdict(set)
        self._met: Counter[str] = Counter()
        self.cut: deque[Slice] = deque()
        """Those that `slices` has made, for whoever takes them up."""

    def slices(self, items: Iterator[Any], size: int, key: Key) -> Iterator[list[Any]]:
        """An earlier run's slice is cut as it was then, wherever it has moved.

        Or else one row that is taken out would make all the slices after it look new.
        """
        self._held.unfinished.add(self._collection)
        for old, is_done in self._held.taken(self._context).attempted(self._collection):
            if is_done or old.size <= size:
                self._attempted[old.content] = max(self._attempted[old.content], old.twin)
                self._sizes[old.head].add(old.size)
        ahead, position = _Ahead(items, key), 0
        while ahead.has(1):
            count = self._attempted_at(ahead, 0) or next(
                n
                for n in range(1, size + 1)
                if n == size or not ahead.has(n + 1) or self._attempted_at(ahead, n)
            )
            content = ahead.content(0, count)
            self._met[content] += 1
            found = content, self._met[content], ahead.head(0), count, position
            self.cut.append(Slice(self._collection, *found))
            position += 1
            yield ahead.take(count)

    def _attempted_at(self, ahead: _Ahead, start: int) -> int:
        """The size of the longest such slice that starts there, or 0."""
        for size in sorted(self._sizes.get(ahead.head(start), ()), reverse=True):
            if ahead.has(start + size):
                content = ahead.content(start, size)
                if self._met[content] < self._attempted[content]:
                    return size
        return 0

    def once(self, slice: Slice, work: Callable[[Context], Any], context: Context) -> Any:
        return self._held.taken(context).once(slice, work, context)

    def to_the_end(self, results: Stream) -> Stream:
        yield from results
        self._held.unfinished.discard(self._collection)


class _Ahead:
    """The elements that have been read and not yet cut off, with their fingerprints."""

    def __init__(self, source: Iterator[Any], key: Key) -> None:
        self._source, self._key = source, key
        self._items: list[Any] = []
        self._prints: list[bytes] = []

    def has(self, count: int) -> bool:
        for item in islice(self._source, max(count - len(self._items), 0)):
            self._items.append(item)
            self._prints.append(fingerprint(self._key(item) if self._key else item))
        return len(self._items) >= count

    def head(self, start: int) -> str:
        return self._prints[start][:_HEAD_BYTES].hex()

    def content(self, start: int, count: int) -> str:
        return digest(b"".join(self._prints[start : start + count])).hex()

    def take(self, count: int) -> list[Any]:
        taken = self._items[:count]
        del self._items[:count], self._prints[:count]
        return taken


class _Held:
    """A step's checkpoint, from its first use to the run's end."""

    def __init__(self, recovery: Recovery, inner: Base) -> None:
        self._recovery, self._inner = recovery, inner
        self._lock = threading.Lock()
        self._checkpoint: Checkpoint | None = None
        self.unfinished: set[str] = set()
        """A run may complete without them, by `recover` or since its caller has had enough."""

    def taken(self, context: Context) -> Checkpoint:
        def close(checkpoint: Checkpoint) -> None:
            is_over = context.run.status is Status.COMPLETED and not self.unfinished
            checkpoint.close(forget=is_over and not self._recovery.keep_checkpoint)

        with self._lock:
            if self._checkpoint is None:
                purpose = _purpose(self._recovery.checkpoint or "", self._inner)
                self._checkpoint = keepers[0](purpose, context)
                context.session.resources.callback(close, self._checkpoint)
            return self._checkpoint


def _purpose(name: str, inner: Base) -> Purpose:
    # Any other step may be edited or added, to mend a failure.
    work = [one.name for one in inner.steps if one.calls or one.is_users]
    work += [one.description for one in inner.steps if one.commits]  # it tells of the target
    own = (one.function for one in inner.steps if isinstance(one, Function))
    modules = (getattr(getattr(one, "func", one), "__module__", None) for one in own)
    files = (getattr(sys.modules.get(m or ""), "__file__", None) for m in (*modules, "__main__"))
    return Purpose(name, ", ".join(work), str(Path(next(filter(None, files), ".")).absolute()))
