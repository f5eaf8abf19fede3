"""How many elements are at work, how often they start, and where they run."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from headrace.flow.context import Context
from headrace.flow.errors import UsageError, amount, whole_number

if TYPE_CHECKING:
    from concurrent.futures import Executor


@dataclass(frozen=True)
class Pace:
    """The options that all four share."""

    concurrency: int = 1
    ordered: bool = True
    rate: float | None = None
    ahead: int | None = None
    executor: Executor | Literal["processes"] | None = None

    def __post_init__(self) -> None:
        whole_number("concurrency", self.concurrency)
        if self.rate is not None:
            amount("rate", self.rate)
        if self.ahead is not None and whole_number("ahead", self.ahead) < self.concurrency:
            raise UsageError(f"ahead={self.ahead} leaves no room for {self.concurrency} at a time")
        if self.executor not in (None, "processes") and not hasattr(self.executor, "submit"):
            raise UsageError(
                f"executor is 'processes' or a concurrent.futures executor, not {self.executor!r}"
            )


class RateLimit:
    """Spaces starts evenly. Time that was not used is not saved up for a burst."""

    def __init__(self, per_second: float) -> None:
        self._gap, self._next = 1 / per_second, 0.0
        self._lock = threading.Lock()

    def wait(self, context: Context) -> None:
        while True:
            with self._lock:
                now = time.monotonic()
                start = max(now, self._next)
                self._next = start + self._gap
            if start > now:
                context.sleep(start - now)
            # After a pause, all who waited would start at once.
            if time.monotonic() - start < max(self._gap, 0.05):
                return
