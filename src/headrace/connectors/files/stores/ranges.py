"""A remote file, fetched a range at a time."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

BLOCK_BYTES = 4 << 20
_AHEAD = 2
_KEPT = 4


class Ranges:
    """A reader that goes from front to back gets blocks that were fetched ahead of it.

    One that jumps gets just what it asks for.
    """

    is_remote = True

    def __init__(self, size: int, fetch: Callable[[int, int], bytes]) -> None:
        self.size, self._fetch = size, fetch
        self._blocks: dict[int, Future[bytes]] = {}
        self._reached = 0
        self._lock = threading.Lock()
        self._pool = ThreadPoolExecutor(_AHEAD + 1, "headrace-fetch")

    def read_into(self, buffer: Any, offset: int) -> int:
        room = memoryview(buffer).cast("B")[: max(self.size - offset, 0)]
        done = 0
        while done < len(room):
            part = self._from(offset + done, len(room) - done)
            room[done : done + len(part)] = part
            done += len(part)
            self._reached = offset + done
        return done

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _from(self, offset: int, most: int) -> memoryview:
        index, within = divmod(offset, BLOCK_BYTES)
        with self._lock:
            if index == 0 or offset == self._reached:
                for ahead in range(index, index + 1 + _AHEAD * bool(offset)):
                    self._ask_for(ahead)
            block = self._blocks.get(index)
        if block is None:
            return memoryview(self._fetch(offset, offset + min(most, BLOCK_BYTES)))
        return memoryview(block.result())[within : within + most]

    def _ask_for(self, index: int) -> None:
        start = index * BLOCK_BYTES
        if start < self.size:
            end = min(start + BLOCK_BYTES, self.size)
            known = self._blocks.pop(index, None)
            self._blocks[index] = known or self._pool.submit(self._fetch, start, end)
            if len(self._blocks) > _KEPT:
                del self._blocks[next(iter(self._blocks))]
